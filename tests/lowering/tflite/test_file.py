import inspect
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from ir import ops
from ir.errors import TosaqError
from ir.evaluator import Evaluator
from ir.graph import Op
from ir.printer import print_graph
from ir.types import quantized
from lowering.firmware.model_file import read_model
from lowering.firmware.resolver import used_ops
from lowering.targets import TARGETS
from lowering.targets.vela import compile_model
from lowering.tflite import LiteFile, check_tflite, ops_micro_lacks, write_tflite_with_layers
from lowering.tflite.convert import conversion_for
from tests.lowering.bench import CODES
from tests.lowering.test_control_flow import recurrent_bench
from tests.lowering.tflite.bench import KINDS, LiteBench, run_on_micro


def test_ports_keep_their_names_order_and_types():
    bench = LiteBench()
    x, unused = bench.input((2, 3), "int8"), bench.plain([1, 2])
    bench.b.layer = "in0"
    total = bench.case(ops.Add(), x, x, out="int8")
    for value in (total, x, bench.const([4, 5])):  # none of these has a tensor of its own
        bench.expect(value, bench.reals[value], 1.05)
    bench.graph.input_names, bench.graph.output_names = ["z", "a"], ["y", "é", "b", "a:0"]
    before = print_graph(bench.graph)
    lite = Interpreter(model_content=bench.check().content)
    assert print_graph(bench.graph) == before
    ports = [*lite.get_input_details(), *lite.get_output_details()]
    assert [port["name"] for port in ports] == ["z", "a", "y", "é", "b", "a:0"]
    for port, value in zip(ports, [x, unused, *bench.graph.body.outputs], strict=True):
        type = value.type
        assert (tuple(port["shape"]), np.dtype(port["dtype"]).name) == (type.shape, type.dtype)
        assert port["quantization"] == ((type.scale, type.zero_point) if type.quant else (0, 0))
    (signature,) = bench.model.signatureDefs
    assert [port.name for port in signature.inputs] == [b"z", b"a"]
    results = lite.get_signature_runner("serving_default")(z=bench.feeds[0], a=bench.feeds[1])
    np.testing.assert_equal(results["b"], bench.feeds[0])


def test_tensors_are_named_after_layers_and_weights_are_stored_once():
    bench = LiteBench()
    x = bench.input((1, 1, 1, 64), "int8")
    weights, bias = bench.weights(x, (64, 64))
    for layer in ("first", "second", "second", "last"):
        bench.b.layer = layer
        copy = bench.const(weights.op.data.copy(), weights.type)
        x = bench.b.emit(ops.Dense(), x, copy, bias, like=x.type)
    bench.graph.add_output("y", x)
    main = bench.write().model.subgraphs[0]
    names = [main.tensors[op.outputs[0]].name for op in main.operators]
    assert names == [b"first", b"second", b"second_1", b"y"]
    assert write_tflite_with_layers(bench.graph)[1].items() >= {
        ("second_1", "second"),
        ("y", "last"),
    }
    assert len(bench.content) < 2 * 64 * 64


@pytest.mark.parametrize(("kind", "versions"), [("int8", [3, 2, 2]), ("int16", [8, 3, 5])])
def test_versions_follow_the_types(kind, versions):
    bench = LiteBench()
    x = bench.input((1, 4, 4, 2), kind)
    conv = ops.Conv((1, 1), (1, 1), ((0, 0), (0, 0)))
    bench.case(conv, x, *bench.weights(x, (2, 1, 1, 2)), out=kind)
    bench.case(ops.Add(), x, x, out=kind)
    bench.case(ops.Sub(), x, x, out=x.type)
    found = {KINDS[code.builtinCode]: code.version for code in bench.write().model.operatorCodes}
    assert found == dict(zip(["CONV_2D", "ADD", "SUB"], versions, strict=True))


@pytest.mark.parametrize("kind", CODES)
@pytest.mark.parametrize("steps", [0, 4])
def test_nested_loops_and_branches_that_capture_values(kind, steps):
    source, bench = recurrent_bench(kind), LiteBench()
    bench.graph, bench.feeds = source.graph, [source.feeds[0], np.array(steps, "int32")]
    wanted = Evaluator(bench.graph).run([source.reals[bench.graph.body.args[0]], bench.feeds[1]])
    for value, truth in zip(bench.graph.body.outputs, wanted, strict=True):
        bench.expected.append((value.name, value.type, truth, 0.02 / value.type.scale))
    assert "WHILE" in bench.check().kinds()


def test_threads_share_a_file():
    bench = LiteBench()
    x = bench.input((64, 64), "int8")
    bench.case(ops.Dense(), x, *bench.weights(x, (64, 64)), out="int8")
    file = LiteFile(bench.write().content)
    samples = [[np.roll(bench.feeds[0], shift)] for shift in range(40)]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(file.run, samples)), list(map(file.run, samples)))


def test_every_op_is_converted_or_gone_before_lowering():
    kinds = [k for k in vars(ops).values() if inspect.isclass(k) and issubclass(k, Op)]
    leaves = [kind for kind in kinds if not any(kind in other.__mro__[1:] for other in kinds)]
    missing = {k for k in leaves if not (conversion_for(k, True) or conversion_for(k, False))}
    expanded = {ops.BatchNorm, ops.LogSoftmax, ops.Pow, ops.SpaceToBatch, ops.BatchToSpace}
    assert missing == {ops.Const, ops.If, ops.While, ops.Remainder, ops.Rfft, *expanded}


def test_refusals_name_every_layer_with_or_without_scales():
    for kind, refuse in (("float32", lambda b: check_tflite(b.graph)), ("int8", LiteBench.write)):
        bench = LiteBench()
        x = bench.input((2, 3), kind, 0.1, 2)
        for bench.b.layer, op, operands in [
            ("fine", ops.Tanh(), [x]),
            ("power", ops.Pow(), [x, x]),
            ("empty", ops.Slice((0, 0), (0, 3)), [x]),
        ]:
            bench.case(op, *operands, out=kind)
        with pytest.raises(TosaqError, match=r"pow at 'power'.*slice at 'empty'") as caught:
            refuse(bench)
        assert caught.value.code == "unsupported_on_target" and "fine" not in str(caught.value)


def test_float_is_refused():
    bench = LiteBench()
    bench.case(ops.Tanh(), bench.input((3,), "float32"))
    with pytest.raises(TosaqError, match=r"'in0'.*float.*tanh at 'layer'"):
        bench.write()


@pytest.mark.parametrize(
    ("op", "dtype", "lacking"),
    [
        (ops.Gather(0), "int16", "GATHER (int16)"),
        (ops.Gather(0), "int32", "GATHER (int32)"),
        (ops.Gather(0), "bool", "GATHER (bool)"),
        (ops.Transpose((1, 0)), "int32", "TRANSPOSE (int32)"),
        (ops.Transpose((1, 0)), "bool", "TRANSPOSE (bool)"),
        (ops.ReduceSum((0,)), "int32", "SUM (int32)"),
        (ops.ReduceMax((0,)), "int32", "REDUCE_MAX (int32)"),
        (ops.ReduceMin((0,)), "int32", "REDUCE_MIN (int32)"),
        (ops.ReduceProduct((0,)), "int32", "REDUCE_PROD"),
        (ops.ArgMax((0,)), "int32", "ARG_MAX (int32)"),
        (ops.Xor(), "int32", "BITWISE_XOR"),
        (ops.ShiftRight(), "int32", "RIGHT_SHIFT"),
        (ops.Gelu(), "codes", "GELU"),
        (ops.Exp(), "codes", "EXP"),
    ],
)
def test_micro_fails_on_what_we_say_it_lacks(op, dtype, lacking):
    """Every other test runs on Micro the files of which we say that it lacks nothing."""
    bench, type = LiteBench(), quantized((2, 2), "int8", 0.1)
    x = bench.feed(np.eye(2), type) if dtype == "codes" else bench.plain(np.eye(2), dtype)
    more = [bench.plain([1, 0])] if isinstance(op, ops.Gather | ops.Binary) else []
    bench.case(op, x, *more, out=type if dtype == "codes" else None)
    assert ops_micro_lacks(bench.check([lacking], for_npu=True).content) == [lacking]
    with pytest.raises(RuntimeError):
        run_on_micro(bench.content, bench.feeds, 1)


@pytest.mark.parametrize("target", ["ethos-u85", "ethos-u55"])
def test_vela_takes_what_is_computed_in_int32_and_leaves_nothing_that_micro_lacks(target):
    bench = LiteBench()
    for kind in ("int8", "int16"):
        x, y = bench.input((4, 8), kind), bench.input((4, 8), kind, 0.5, 3)
        steps = 1.05 if kind == "int8" else 6
        bench.case(ops.Div(), x, y, out=kind, steps=steps)
        bench.case(ops.Cast("float32"), bench.plain([-70_000, 3, 12_345]), out=kind, steps=steps)
        for function, operand in ((ops.Sqrt(), y), (ops.Exp(), x), (ops.Gelu(), x)):
            bench.case(function, operand, out=kind, steps=steps if kind == "int8" else 70)
    compiled = compile_model(bench.check(["EXP", "GELU"], for_npu=True).content, TARGETS[target])
    assert ops_micro_lacks(compiled.model) == []


def test_vela_takes_a_file_with_scalars():
    bench = LiteBench()
    for x in (bench.input((1, 1), "int8"), bench.input((1,), "int16"), bench.plain([7])):
        bench.case(ops.Reshape(()), x, out=x.type.with_shape(()))
    bench.expect(flag := bench.plain(True, "bool"), bench.reals[flag])
    compiled = compile_model(bench.check(for_npu=True).content, TARGETS["ethos-u55"])
    assert len(schema.ModelT.InitFromPackedBuf(compiled.model).subgraphs[0].outputs) == 4


def test_vela_takes_truth_values_at_the_ports_for_a_u55():
    """Nothing here goes to the NPU, so Micro can run what Vela gives."""
    bench = LiteBench()
    keep, x = bench.plain([True, False, True], "bool"), bench.plain([1, 5, 7])
    bench.case(ops.And(), keep, bench.case(ops.Greater(), x, bench.const(4)))
    compiled = compile_model(bench.check(for_npu=True).content, TARGETS["ethos-u55"])
    found = run_on_micro(compiled.model, bench.feeds, 2)
    assert [each.dtype for each in found] == [bool, bool]
    np.testing.assert_equal(found, [[False, True, True], [False, False, True]])


def test_vela_takes_a_loop_of_unknown_length_for_a_u55():
    bench = LiteBench()
    bench.graph = recurrent_bench("int8").graph
    compiled = compile_model(bench.write(for_npu=True).content, TARGETS["ethos-u55"])
    assert {"WHILE", "ethos-u"} <= set(used_ops(read_model(compiled.model)))
    for before, after in zip(
        bench.model.subgraphs, read_model(compiled.model).subgraphs, strict=True
    ):
        types = [[g.tensors[i].type for i in (*g.inputs, *g.outputs)] for g in (before, after)]
        assert types[0] == types[1]
