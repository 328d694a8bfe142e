"""Broken, unsupported and oversized files get a refusal that names the node and the cause."""

import numpy as np
import onnx
import pytest

from ir.errors import TosaqError
from ir.evaluator import Evaluator
from ir.importers.onnx.accepted import write_accepted
from ir.importers.onnx.runtime import RuntimeModel
from ir.limits import Limits
from tests.ir.importers.onnx.cases import CASES
from tests.onnx_files import assert_as_on_runtime, imported, model_of, sample_for, save

DENSE = "(float[1,4] x) => (float[] y) { [first] a = MatMul(x, w) [second] y = Relu(a) }"
SMALL = Limits(graph_ops=2000, tensor_bytes=1 << 20, loop_steps=200)


def refusal(path, **options):
    with pytest.raises(TosaqError) as caught:
        imported(path, **options)
    return caught.value


@pytest.mark.parametrize(
    ("nodes", "code", "words"),
    [
        ("[mine] y = own.Magic(x)", "unsupported_ops", "own.Magic at 'mine': it is a custom op"),
        ("[noise] y = RandomNormalLike(x)", "unsupported_ops", "at 'noise': it draws random"),
        ("[where] y = NonZero(x)", "unsupported_ops", "'where': its result's shape is known only"),
        ("[cast] y = Cast<to=8>(x)", "unsupported_ops", "'cast': TOSA has no string tensors"),
        ("[dot] y = MatMul(x, x)", "invalid_model", "MatMul at 'dot' is invalid: the shapes"),
        ("[act] y = Relu<slope=1>(x)", "invalid_model", "'act' is invalid: its opset has no attr"),
        ('[act] y = Softmax<axis="a">(x)', "invalid_model", "'axis' has the wrong type"),
        ("[sum] y = Add(x)", "invalid_model", "'sum' is invalid: it cannot take 1 operands"),
        ("y = Add(x, nowhere)", "invalid_model", "'nowhere' is read, but has no source"),
        ("a = Add(x, y) y = Relu(a)", "invalid_model", "reads its own result"),
        ("y = Relu(x) y = Tanh(x)", "invalid_model", "'y' has two sources"),
        ("[big] y = Expand(x, huge)", "limit_exceeded", "The tensor 'big' of shape"),
        ("[big] y = Range(zero, many, one)", "limit_exceeded", "The tensor 'big' of shape"),
    ],
)
def test_a_refusal_names_the_node_and_the_cause(tmp_path, nodes, code, words):
    weights = {"huge": [2**40, 4], "zero": 0, "one": 1, "many": 2**40}
    model = model_of(f"(float[1,4] x) => (float[] y) {{ {nodes} }}", **weights)
    error = refusal(save(tmp_path, model))
    assert (error.code, words in error.detail) == (code, True), error.detail


@pytest.mark.parametrize("opset", [8, 99])
def test_other_opsets(tmp_path, opset):
    error = refusal(save(tmp_path, model_of(DENSE, opset, w=(4, 4))))
    assert error.code == "unsupported_format" and f"opset {opset}" in error.detail


def test_unsorted_nodes_and_weights_among_the_inputs(tmp_path):
    model = model_of(DENSE.replace(" x)", " x, float[4,4] w)", 1), w=(4, 4))
    model.graph.node.reverse()
    assert assert_as_on_runtime(save(tmp_path, model)).input_names == ["x"]


def test_the_suggested_cut_converts(tmp_path):
    text = """(string[1] words) => (int64[] kept) {
        [embed] x = own.Embed(words) [first] a = MatMul(x, w) b = Relu(a) kept = NonZero(b) }"""
    path = save(tmp_path, model_of(text.replace("NonZero", "own.Pick"), w=(4, 4)))
    cut = refusal(path).suggestion
    assert cut == {"inputs": ["x"], "outputs": ["b"]}
    graph, selection = imported(path, **cut, input_shapes={"x": [1, 4]})
    sample = sample_for(graph)
    truth = RuntimeModel(selection, graph, tmp_path).run(sample)
    np.testing.assert_allclose(Evaluator(graph).run(sample), truth, atol=1e-6)
    assert imported(path, inputs=["embed"], outputs=["first"], input_shapes={"embed": [1, 4]})
    assert "Did you mean one of ['first']" in refusal(path, outputs=["frist"]).detail


def test_the_runtime_sees_nothing_that_was_not_converted(tmp_path):
    text = """(float[4] x) => (float[] y) {
        unread = own.Dead(x)
        y = If(yes) <then_branch = a () => (float[] p) { idle = own.Idle(x) p = Relu(x) },
                     else_branch = b () => (float[] q) { q = own.Untaken(x) }>
    }
    <domain: "own", opset_import: ["": 17]> Uncalled (x) => (y) { y = Relu(x) }"""
    graph, selection = imported(save(tmp_path, model_of(text, yes=True)))
    assert b"own" not in write_accepted(selection, tmp_path).read_bytes()
    (x,) = sample_for(graph)
    np.testing.assert_array_equal(RuntimeModel(selection, graph, tmp_path).run([x])[0], x.clip(0))


def with_external_data(folder, location, **more):
    model = model_of(DENSE, w=(4, 4))
    (weights,) = model.graph.initializer
    (folder / "model").mkdir(exist_ok=True)
    for place in (folder / "secret", folder / "model" / "data"):
        place.write_bytes(b"12345678" + weights.raw_data)
    onnx.external_data_helper.set_external_data(weights, location, **{"offset": 8} | more)
    weights.ClearField("raw_data")
    return save(folder / "model", model)


def test_external_data_beside_the_model(tmp_path):
    path = with_external_data(tmp_path, "data")
    graph, selection = imported(path, has_folder=True)
    plain, _ = imported(save(tmp_path, model_of(DENSE, w=(4, 4))))
    sample = sample_for(graph)
    expected = Evaluator(plain).run(sample)
    np.testing.assert_array_equal(Evaluator(graph).run(sample), expected)
    np.testing.assert_allclose(
        RuntimeModel(selection, graph, tmp_path).run(sample), expected, atol=1e-6
    )


def test_a_file_alone_reads_only_what_bears_its_name(tmp_path):
    assert "did not come with it" in refusal(with_external_data(tmp_path, "data")).detail
    path = with_external_data(tmp_path, "model.onnx.data")
    path.with_name("data").rename(path.with_name("model.onnx.data"))
    assert imported(path)[1].weights.files == {path.with_name("model.onnx.data")}


@pytest.mark.parametrize(
    ("location", "words"),
    [
        ("../secret", "outside the model's folder"),
        ("{tmp}/secret", "outside the model's folder"),
        ("link", "a link that leaves"),
        ("missing", "did not come with it"),
        ("x" * 300, "did not come with it"),
        ("", "did not come with it"),
        ("a\0b", "did not come with it"),
    ],
)
def test_external_data_stays_inside_the_upload(tmp_path, location, words):
    path = with_external_data(tmp_path, location.format(tmp=tmp_path))
    (path.parent / "link").symlink_to(tmp_path / "secret")
    error = refusal(path, has_folder=True)
    assert error.code == "invalid_model" and words in error.detail and "'w'" in error.detail


def test_external_data_that_is_cut_short(tmp_path):
    path = with_external_data(tmp_path, "data", offset=9)
    assert "past the end of 'data'" in refusal(path, has_folder=True).detail


def functions(count, body):
    header = '<domain: "own", opset_import: ["": 17, "own": 1]>'
    written = [f"{header} F{i} (x) => (y) {{ {body.format(i + 1)} }}" for i in range(count)]
    written.append(f"{header} F{count} (x) => (y) {{ y = Relu(x) }}")
    return model_of("(float[4] x) => (float[] y) { y = own.F0(x) }" + " ".join(written))


@pytest.mark.parametrize(
    ("count", "body", "words"),
    [
        (30, "a = own.F{0}(x) y = own.F{0}(a)", "200000 ops"),
        (40, "y = own.F{0}(x)", "32 levels of nesting"),
        (1, "y = own.F0(x)", "32 levels of nesting"),
    ],
)
def test_functions_that_multiply_or_never_end(tmp_path, count, body, words):
    error = refusal(save(tmp_path, functions(count, body)))
    assert error.code == "limit_exceeded" and words in error.detail


def mutated_bytes(model, rng):
    data = bytearray(model.SerializeToString())
    for place in rng.integers(0, len(data), rng.integers(1, 4)):
        data[place] = rng.choice([0, 1, 2, 127, 255, rng.integers(256)])
    return bytes(data)


def mutated_fields(model, rng):
    """Changes that still parse, and so reach the converters."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    graph, numbers = model.graph, [0, 1, -1, 2, 3, -7, 1000, 2**31, 2**62, -(2**63)]
    node = graph.node[rng.integers(len(graph.node))]
    names = ["", *(x.name for x in (*graph.input, *graph.initializer))]
    integers = [x for x in graph.initializer if x.data_type == x.INT64]
    if (choice := rng.integers(3)) == 0 and node.input:
        node.input[rng.integers(len(node.input))] = rng.choice(names)
    elif choice == 1 and integers:
        tensor = integers[rng.integers(len(integers))]
        data = onnx.numpy_helper.to_array(tensor).copy()
        data.flat[: rng.integers(1, 3)] = rng.choice(numbers)
        tensor.raw_data = data.tobytes()
    for attribute in node.attribute if choice == 2 else ():
        attribute.i = rng.choice(numbers)
        attribute.ints[:] = [rng.choice([x, *numbers]) for x in attribute.ints]
    return model.SerializeToString()


@pytest.mark.parametrize("mutate", [mutated_bytes, mutated_fields])
def test_a_mutated_file_imports_or_is_refused(tmp_path, mutate):
    rng, outcomes, path = np.random.default_rng(0), set(), tmp_path / "mutant.onnx"
    for model in CASES.values():
        for _ in range(40):
            path.write_bytes(mutate(model, rng))
            try:
                imported(path, limits=SMALL)
                outcomes.add("imported")
            except TosaqError as error:
                outcomes.add(error.code)
    assert outcomes >= {"imported", "invalid_model", "unsupported_ops"}
