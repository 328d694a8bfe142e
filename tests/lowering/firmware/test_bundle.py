"""The C of firmware.zip, compiled and run."""

import ctypes
import io
import re
import subprocess
import zipfile

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from tflite_micro import runtime

from ir import ops
from ir.types import quantized
from lowering.firmware import SelfTest, firmware_zip, micro_runtime
from lowering.firmware.arena import arena_for
from lowering.firmware.model_file import read_model
from lowering.targets import TARGETS
from lowering.targets.vela import compile_model, with_interface
from tests.lowering.firmware.models import convolutions, ports_of
from tests.lowering.tflite.bench import LiteBench
from tests.tflite_files import LiteFile, options

PROBE = """
#include "vectors.h"
size_t arena_bytes(void) { return TOSAQ_ARENA_BYTES; }
size_t ram_bytes(void) { return TOSAQ_RAM_BYTES; }
size_t alignment(void) { return TOSAQ_ARENA_ALIGNMENT; }
size_t model_bytes(void) { return TOSAQ_MODEL_BYTES; }
size_t state_bytes(void) { return sizeof(tosaq_state); }
size_t cache_bytes(void) { return TOSAQ_NPU_CACHE_BYTES; }
const void *model(void) { return tosaq_model; }
const void *port(int i) { return &tosaq_inputs[i]; }
const void *name(int i) { return tosaq_inputs[i].name; }
const void *given(int v, int i) { return tosaq_vectors[v].inputs[i]; }
const void *expected(int v, int i) { return tosaq_vectors[v].outputs[i]; }
"""


def build(folder, model, ports, vectors=(), accelerator=None):
    content, again = (
        firmware_zip(micro_runtime(model, accelerator), ports, SelfTest(vectors)) for _ in range(2)
    )
    assert content == again
    zipfile.ZipFile(io.BytesIO(content)).extractall(folder)
    return compile_c(folder)


def compile_c(folder):
    (folder / "probe.c").write_text(PROBE)
    flags = "-std=c99 -Wall -Wextra -Werror -pedantic -shared -fPIC -o firmware.so"
    subprocess.run(["cc", *flags.split(), *folder.glob("*.c"), "-lm"], cwd=folder, check=True)
    library = ctypes.CDLL(str(folder / "firmware.so"))
    for function in ("model", "port", "name", "given", "expected"):
        getattr(library, function).restype = ctypes.c_void_p
    return library


def port(name, shape, dtype="int8", scale=0.5, zero_point=0, **more):
    return {
        "name": name,
        "shape": shape,
        "dtype": dtype,
        "scale": scale,
        "zero_point": zero_point,
    } | more


def read(address, port):
    empty = np.empty(port["shape"], port["dtype"])
    return np.frombuffer(ctypes.string_at(address, empty.nbytes), empty.dtype).reshape(empty.shape)


def test_the_vectors_pass_on_micro_in_the_headers_arena(tmp_path):
    model = convolutions()
    ports, vectors = ports_of(model), []
    lite = Interpreter(
        model_content=model, experimental_op_resolver_type=OpResolverType.BUILTIN_REF
    )
    lite.allocate_tensors()
    for x in np.random.default_rng(0).integers(-128, 128, (3, 1, 12, 12, 3), "int8"):
        lite.set_tensor(lite.get_input_details()[0]["index"], x)
        lite.invoke()
        vectors.append(([x], [lite.get_tensor(lite.get_output_details()[0]["index"])]))
    c = build(tmp_path, model, ports, vectors)

    assert c.model() % 16 == 0
    linked = ctypes.string_at(c.model(), c.model_bytes())
    assert linked == model
    micro = runtime.Interpreter.from_bytes(linked, arena_size=c.arena_bytes())
    for index in range(3):
        micro.set_input(read(c.given(index, 0), ports["inputs"][0]), 0)
        micro.invoke()
        expected = read(c.expected(index, 0), ports["outputs"][0])
        np.testing.assert_array_equal(micro.get_output(0), expected)
    assert re.findall(r"resolver\.(Add\w+)", (tmp_path / "invoke.cc").read_text()) == ["AddConv2D"]


def test_a_compiled_model_has_velas_arena_and_the_npus_op(tmp_path):
    source = convolutions(dequantize=True)
    compiled, ports = compile_model(source, TARGETS["ethos-u85"]), ports_of(source)
    c = build(tmp_path, linked := with_interface(compiled.model, ports), ports, (), "ethos-u85-256")
    assert c.cache_bytes() == compiled.sram_kib * 1024 > 0
    assert 0 < c.arena_bytes() - compiled.arena_kib * 1024 < 8192
    assert c.alignment() == 32 and c.arena_bytes() % 32 == 0
    assert c.ram_bytes() == micro_runtime(linked, "ethos-u85-256").arena_bytes + c.cache_bytes()
    methods = re.findall(r"resolver\.(Add\w+)", (tmp_path / "invoke.cc").read_text())
    assert methods == ["AddDequantize", "AddEthosU"]


def test_an_npus_op_may_have_no_result():
    """Vela writes such ops into some models that it splits with the CPU."""
    model = read_model(compile_model(convolutions(), TARGETS["ethos-u55"]).model)
    whole = arena_for(model).size
    model.subgraphs[0].operators[0].outputs = None
    assert whole - 64 <= arena_for(model).size <= whole


def test_the_helpers_round_as_we_do(tmp_path):
    channels = {"channel_scales": [8, 0.001], "channel_offsets": [1013, 0.002]}
    inputs = [
        port("halves", [4000], "int8", 0.5, -3),
        port("bytes", [4000], "uint8", 0.1234567891, 100),
        port("wide", [4000], "int16", 0.0017),
        port("sensors", [2000, 2], "int8", 0.03, 5, **channels),
    ]
    c = build(tmp_path, convolutions(), {"inputs": inputs, "outputs": [], "states": []})
    for index, each in enumerate(inputs):
        type = quantized(each["shape"], each["dtype"], each["scale"], each["zero_point"])
        scales, offsets = (np.array(each.get(k, v)) for k, v in zip(channels, (1, 0), strict=True))
        steps = np.arange(-2000, 2000).reshape(type.shape) / 2  # with ties, and past both ends
        steps.flat[:2] = np.inf, -1e30
        real = (steps * type.scale * scales + offsets).astype("float32")
        codes, back = np.empty(type.shape, type.dtype), np.empty_like(real)
        c.tosaq_quantize(ctypes.c_void_p(c.port(index)), real.ctypes, codes.ctypes)
        c.tosaq_dequantize(ctypes.c_void_p(c.port(index)), codes.ctypes, back.ctypes)
        scaled = (real - np.float32(offsets)) / np.float32(scales)
        expected = np.rint(scaled / np.float32(type.scale)) + type.zero_point
        np.testing.assert_array_equal(codes, expected.clip(*type.code_range))
        assert np.abs(codes - type.encode((real - offsets) / scales).astype(int)).max() <= 1
        np.testing.assert_allclose(back, type.decode(codes) * scales + offsets, 2e-7, 1e-9)


def test_indices_are_rounded_and_saturate(tmp_path):
    inputs = [port(dtype, [7], dtype, None, None) for dtype in ("int32", "int64")]
    c = build(tmp_path, convolutions(), {"inputs": inputs, "outputs": [], "states": []})
    real = np.float32([2.5, -3.5, 2**23 - 0.5, -(2**30), np.nan, 1e30, -np.inf])
    for index, each in enumerate(inputs):
        codes, limits = np.empty(7, each["dtype"]), np.iinfo(each["dtype"])
        c.tosaq_quantize(ctypes.c_void_p(c.port(index)), real.ctypes, codes.ctypes)
        assert codes.tolist() == [2, -4, 2**23, -(2**30), 0, limits.max, limits.min]


def test_the_helpers_need_no_double_and_no_library_on_a_cortex_m4(tmp_path):
    model = convolutions()
    build(tmp_path, model, ports_of(model))
    flags = "-mcpu=cortex-m4 -mfloat-abi=hard -O2 -std=c99 -Wdouble-promotion -Werror"
    only_helpers = "-ffunction-sections -nostdlib -r -Wl,--gc-sections,-u,tosaq_quantize"
    command = f"arm-none-eabi-gcc {flags} {only_helpers},-u,tosaq_dequantize model.c -o helpers.o"
    subprocess.run(command.split(), cwd=tmp_path, check=True)
    listing = subprocess.check_output(["arm-none-eabi-objdump", "-r", tmp_path / "helpers.o"])
    # Only the conversions of int64 indices are left to the compiler's own library.
    assert set(re.findall(r"CALL\s+(?!encode)(\w+)", listing.decode())) == {
        "__aeabi_f2lz",
        "__aeabi_l2f",
    }


def test_states_start_right_and_survive_ports_that_share_memory(tmp_path):
    inputs = [port("x", [1]), port("h", [3], "int16"), port("c", [3], "int16")]
    outputs = [port("c'", [3], "int16"), port("h'", [3], "int16")]
    states = [
        {"input": "h", "output": "h'", "initial": -300},
        {"input": "c", "output": "c'", "initial": [1, 2, 3]},
    ]
    c = build(tmp_path, convolutions(), {"inputs": inputs, "outputs": outputs, "states": states})
    state, arena = ctypes.create_string_buffer(c.state_bytes()), np.zeros((3, 3), "int16")
    taken, given = ((ctypes.c_void_p * 3)(*[x.ctypes.data for x in arena[i:]]) for i in (0, 1))
    c.tosaq_state_reset(state)
    c.tosaq_state_load(state, taken)
    assert arena.tolist() == [[0] * 3, [-300] * 3, [1, 2, 3]]
    arena[1:] = [[4, 5, 6], [7, 8, 9]]
    c.tosaq_state_save(state, given)
    c.tosaq_state_load(state, taken)
    assert arena.tolist() == [[0] * 3, [7, 8, 9], [4, 5, 6]]


def test_names_stay_text_and_every_type_has_its_literals(tmp_path):
    names = [
        'a"*/b\\',
        "??/\n#error",
        "é1\x01",
        "a.b",
        "a/b",
        "A_B_2",
        "",
        "COUNT",
        "$x",
        "y" * 5000,
    ]
    values = [np.array([np.nan, -np.inf, 1e-45, 0.1, 3e38], "float32"), np.array(True)]
    values += [np.array([np.iinfo(t).min, np.iinfo(t).max], t) for t in ("int32", "int64") * 4]
    inputs = [
        port(name, list(x.shape), x.dtype.name, None, None)
        for name, x in zip(names, values, strict=True)
    ]
    ports = {"inputs": inputs, "outputs": inputs, "states": []}
    c = build(tmp_path, convolutions(), ports, [(values, values)])
    for index, each in enumerate(inputs):
        assert ctypes.string_at(c.name(index)).decode() == each["name"][:4095]
        np.testing.assert_array_equal(read(c.given(0, index), each), values[index])
    macros = re.findall(r"#define (TOSAQ_IN_\w+)", (tmp_path / "model.h").read_text())
    assert len(set(macros)) == len(names)


def long_chain():
    file, codes = LiteFile(), {"shape": (1, 4), "dtype": "int8", "scale": 0.1}
    values = [file.input("x", **codes)]
    for step in range(300):
        values.append(
            file.op("ADD", values[-1], values[step // 2], options=options("Add"), **codes)
        )
    file.returns(values[-1])
    return file.content()


@pytest.mark.parametrize(
    "make",
    [
        long_chain,
        lambda: convolutions(channels=(700, 4, 300)),
        lambda: convolutions(channels=(40, 90), dtype="int16"),
    ],
)
def test_the_arena_is_enough_for_micro_and_not_far_more(make):
    model = make()
    size = arena_for(read_model(model), on_host=True).size
    runtime.Interpreter.from_bytes(model, arena_size=size).invoke()
    assert not fits(model, size // 3)


def one_layer(op, shapes, kernel=None, repeats=1):
    bench = LiteBench()
    for _ in range(repeats):
        xs = [bench.input(shape, "int8") for shape in shapes]
        bench.case(op, *xs, *(bench.weights(xs[0], kernel) if kernel else ()), out="int8")
    return bench.write().content


DEPTHWISE = ops.Conv((1, 1), (1, 1), ((0, 0), (0, 0)), 8)


@pytest.mark.parametrize(
    ("layer", "used"),
    [
        ((DEPTHWISE, [(1, 30, 6, 8)], (8, 5, 5, 1)), 14_752),
        ((DEPTHWISE, [(1, 30, 6, 8)], (8, 29, 1, 1)), 16_416),
        ((ops.Matmul(), [(2, 16, 24), (2, 24, 16)], None, 6), 16_776),
    ],
)
def test_the_arena_is_what_cmsis_nn_used_on_an_emulated_m55(layer, used):
    """`used` is what Micro 90b983c reported on QEMU. Its interpreter and resolver come on top."""
    assert used + 256 <= micro_runtime(one_layer(*layer)).arena_bytes <= 1.1 * used


def fits(model, size):
    try:
        runtime.Interpreter.from_bytes(model, arena_size=size)
    except RuntimeError:
        return False
    return True


def test_an_op_that_micro_lacks_is_named():
    file = LiteFile()
    file.returns(file.op("SIGN", file.input("x", (2,)), shape=(2,)))
    assert '#error "TFLite Micro lacks SIGN' in micro_runtime(file.content()).files["invoke.cc"]
