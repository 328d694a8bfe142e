import csv
import dataclasses
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from pydantic import ValidationError
from tflite_micro import runtime

from ir import ops
from ir.errors import TosaqError
from lowering.firmware.arena import offline_plan
from lowering.firmware.model_file import op_name, read_model
from lowering.targets import TARGETS, vela_process
from lowering.targets.vela import VelaSettings, compile_model, configure, with_interface
from tests.lowering.bench import Bench
from tests.lowering.firmware.models import convolutions, ports_of
from tests.tflite_files import LiteFile
from tosaq.compile.interface import interface
from tosaq.options.vela import VelaOptions

LAYERS = ['first "conv", \\é\n', "second/conv"]
BOARD = """
[System_Config.My_Board]  ; a vendor's file
core_clock=400e6
axi0_port=Sram
axi1_port=OffChipFlash
Sram_clock_scale=1.0
OffChipFlash_clock_scale=0.02
OffChipFlash_burst_length=32

[Memory_Mode.Base]
const_mem_area=Axi1
arena_mem_area=Axi0
cache_mem_area=Axi0

[Memory_Mode.Mine]
inherit=Memory_Mode.Base
arena_cache_size=40000
"""


def two_layers(target, size=32, channels=(16, 48), kernel=3):
    bench = Bench(target=target)
    x = bench.input((1, size, size, 8), "int8")
    for bench.b.layer, count in zip(LAYERS, channels, strict=False):
        conv = ops.Conv((1, 1), (1, 1), ((0, 0), (0, 0)), clamp=(0, 6))
        weights = bench.weights(x, (count, kernel, kernel, x.shape[-1]))
        x = bench.b.emit(conv, x, *weights, like=bench.type_for((), "int8", 0, 6))
    bench.graph.add_output("y", x)
    return bench.lower().flatbuffer


@pytest.mark.parametrize(
    ("target", "settings", "flags"),
    [
        ("ethos-u55-64", {}, ""),
        ("ethos-u65-512", {}, ""),
        ("ethos-u85-512", {}, ""),
        ("ethos-u55", {"optimise": "size"}, "--optimise Size"),
        ("ethos-u85", {"arena_cache_size": 9000}, "--arena-cache-size 9000"),
        ("ethos-u55", {"memory_mode": "Sram_Only"}, "--memory-mode Sram_Only"),
        (
            "ethos-u55",
            {"ini": BOARD, "memory_mode": "Mine"},
            "--config board.ini --system-config My_Board --memory-mode Mine",
        ),
    ],
)
def test_it_is_what_velas_command_line_gives(tmp_path, target, settings, flags):
    model = two_layers(target)
    found = compile_model(model, TARGETS[target], VelaSettings(**settings))
    (tmp_path / "model.tosa").write_bytes(model)
    (tmp_path / "board.ini").write_text(BOARD.replace("  ; a vendor's file", ""))
    command = [sys.executable, "-m", "ethosu.vela", "model.tosa", "--output-dir", "."]
    command += ["--accelerator-config", found.accelerator, *flags.split()]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    (row,) = csv.DictReader(next(tmp_path.glob("*summary*.csv")).read_text().splitlines())

    assert found.model == (tmp_path / "model_vela.tflite").read_bytes()
    assert found.cycles == round(float(row["cycles_total"]))
    assert found.sram_kib == float(row["sram_memory_used"])
    assert (found.system_config, found.memory_mode) == (row["system_config"], row["memory_mode"])
    stores = sum(
        float(row[f"{x}_memory_used"]) for x in ("dram", "on_chip_flash", "off_chip_flash")
    )
    in_dram = found.arena_kib if row["feature_map_storage_area"] == "DRAM" else 0
    assert found.weights_kib + in_dram == stores
    assert found.weights_kib < found.flash_kib < len(found.model) / 1024
    assert [layer["name"] for layer in found.layers] == LAYERS
    assert sum(layer["cycles"] for layer in found.layers) == found.cycles
    weights = sum(layer["weight_bytes"] for layer in found.layers)
    assert weights + 10 * (16 + 48) == found.weights_kib * 1024  # a scale and a bias take 10 bytes


def test_activations_in_dram_are_not_flash():
    found = compile_model(two_layers("ethos-u85", 256, [8], 1), TARGETS["ethos-u85"])
    assert found.flash_kib < 2
    assert found.arena_kib >= 512


def assert_has(content, ports):
    model = read_model(content)
    graph = model.subgraphs[0]
    for side in ("inputs", "outputs"):
        for port, index in zip(ports[side], getattr(graph, side), strict=True):
            tensor = graph.tensors[index]
            assert (tensor.name.decode(), tensor.shape.tolist()) == (port["name"], port["shape"])
            if port["scale"]:
                assert tensor.quantization.scale == [np.float32(port["scale"])]
                assert tensor.quantization.zeroPoint == [port["zero_point"]]
    plan = offline_plan(model).data.view("<i4")
    assert plan[2] == len(plan) - 3 == len(graph.tensors)


@pytest.mark.parametrize("target", ["ethos-u55", "ethos-u85"])
def test_odd_ports_of_a_tosa_file(target):
    bench = Bench(target=target)
    shapes = [(3,), (2, 5), (1, 2, 3, 2, 2), (), (7,)]
    _, x, passed, scalar, _ = (bench.input(shape, "int8") for shape in shapes)
    bench.expect(bench.case(ops.Tanh(), x, out="int8"), None)
    bench.expect(passed, None)
    bench.case(ops.Tanh(), scalar, out="int8")
    bench.expect(bench.b.const(np.arange(6)), None)
    ports = interface(bench.graph, {})
    compiled = compile_model(bench.lower().flatbuffer, TARGETS[target]).model
    content = with_interface(compiled, ports)
    assert_has(content, ports)
    for old, new in zip(read_model(compiled).buffers, read_model(content).buffers, strict=True):
        np.testing.assert_array_equal(old.data, new.data)


def test_ports_that_share_a_tensor_still_run_on_micro():
    """Vela leaves floats to the CPU, so the file runs here, under Vela's memory plan."""
    model = LiteFile()
    _, x, passed = (model.input(name, (1, 40)) for name in ("unused", "x", "passed"))
    y = model.op("NEG", model.op("ABS", x, shape=(1, 40)), shape=(1, 40))
    model.returns(y, passed, y, x)
    ports = ports_of(model.content())
    for index, port in enumerate(ports["outputs"]):
        port["name"] = f"out{index}"
    content = with_interface(compile_model(model.content(), TARGETS["ethos-u55"]).model, ports)
    assert_has(content, ports)

    micro = runtime.Interpreter.from_bytes(content, arena_size=1 << 14)
    feeds = np.random.default_rng(0).normal(size=(3, 1, 40)).astype("float32")
    for index, feed in enumerate(feeds):
        micro.set_input(feed, index)
    micro.invoke()
    expected = [-abs(feeds[1]), feeds[2], -abs(feeds[1]), feeds[1]]
    np.testing.assert_array_equal([micro.get_output(i) for i in range(4)], expected)


def test_what_is_left_to_the_cpu_is_named_with_its_reason():
    source = convolutions(dequantize=True)
    names = {"real": "the user's layer"}
    found = compile_model(source, TARGETS["ethos-u55"], layer_names=names)
    assert found.cpu_layers == [
        {"name": "the user's layer", "op": "DEQUANTIZE", "reason": "Unsupported opType"}
    ]
    assert [layer["name"] for layer in found.layers] == ["conv0", "conv1"]
    model = read_model(with_interface(found.model, ports_of(source)))
    assert [op_name(model, op) for op in model.subgraphs[0].operators] == ["ethos-u", "DEQUANTIZE"]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"system_config": "--help"}, "no system_config '--help'.*Ethos_U55_Deep_Embedded"),
        ({"ini": BOARD, "memory_mode": "mine"}, "Shared_Sram.*'Mine'"),
        ({"ini": BOARD}, r"Name one of \['Base', 'Mine'\]"),
        ({"ini": "board.ini"}, "not the text of an .ini"),
        ({"ini": "[scheduler]\noptimize=Size"}, "no System_Config or Memory_Mode"),
        ({"ini": "[Memory_Mode.A]\ninherit=Memory_Mode.A"}, "inherits from itself"),
        ({"ini": "[Memory_Mode.A]\ninherit=B"}, "'B' is inherited but is missing"),
        ({"ini": "[Memory_Mode.A]\nspeed=1"}, "the key 'speed'"),
        ({"ini": "[System_Config.A]\ncore_clock=1\n [vela]"}, "must be a positive number"),
        ({"ini": "[System_Config.A]\ncore_clock=0.0"}, "must be a positive number"),
        ({"memory_mode": "Dedicated_Sram"}, "the arena in OffChipFlash"),
        ({"optimise": "size", "arena_cache_size": 1}, "ignores 'arena_cache_size'"),
    ],
)
def test_bad_settings_are_refused_without_a_model(settings, words):
    with pytest.raises(TosaqError, match=words) as refusal:
        configure(TARGETS["ethos-u55"], VelaSettings(**VelaOptions(**settings).model_dump()))
    assert refusal.value.code == "invalid_options"


def test_the_option_is_bounded_and_light():
    assert VelaOptions().model_dump() == dataclasses.asdict(VelaSettings())
    with pytest.raises(ValidationError):
        VelaOptions(ini=";" * 100_000)
    script = "import sys, tosaq.options.vela; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize(
    ("name", "deaths", "code"),
    [("SIGKILL", 2, None), ("SIGTERM", 3, "crashed"), ("SIGABRT", 1, "unsupported_on_target")],
)
def test_a_killed_vela_runs_again_and_one_that_aborts_has_refused(
    tmp_path, monkeypatch, name, deaths, code
):
    script = tmp_path / "mortal.py"
    script.write_text(
        "import os, runpy, signal\n"
        f"if len(os.listdir({str(tmp_path)!r})) <= {deaths}:\n"
        f"    open(f'{tmp_path}/{{os.getpid()}}', 'w').close()\n"
        f"    signal.raise_signal(signal.{name})\n"
        f"runpy.run_path({vela_process.__file__!r}, run_name='__main__')"
    )
    monkeypatch.setattr(vela_process, "__file__", str(script))
    if code is None:
        assert compile_model(convolutions(), TARGETS["ethos-u55"]).cycles > 0
        return
    with pytest.raises(TosaqError) as refusal:
        compile_model(convolutions(), TARGETS["ethos-u55"])
    assert refusal.value.code == code
    assert ("another target" in refusal.value.detail) == (code != "crashed")


def test_vela_ends_with_a_job_that_is_killed(tmp_path):
    """The stand-in for the compiler says when it has started, and then never ends."""
    (tmp_path / "ethosu").mkdir()
    started = tmp_path / "started"
    (tmp_path / "ethosu/regor.py").write_text(
        f"import time\nopen({str(started)!r}, 'w').close()\ntime.sleep(60)"
    )
    script = (
        "import sys; from lowering.targets import TARGETS, vela; "
        "sys.path.insert(0, sys.argv[1]); "
        "vela._run(b'', '', vela.Configuration('', '', 1, False, '', '', ''))"
    )
    with subprocess.Popen([sys.executable, "-c", script, tmp_path]) as job:
        while not started.exists():
            assert job.poll() is None
            time.sleep(0.02)
        (compiler,) = psutil.Process(job.pid).children()
        job.kill()
    deadline = time.monotonic() + 20
    with pytest.raises(psutil.NoSuchProcess):
        while time.monotonic() < deadline:
            if compiler.status() == psutil.STATUS_ZOMBIE:
                raise psutil.ZombieProcess(compiler.pid)
            time.sleep(0.02)
