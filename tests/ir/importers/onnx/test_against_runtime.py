"""The imported graph beside ONNX Runtime, on written cases and on seeded random attributes."""

import numpy as np
import pytest

from ir import ops
from ir.evaluator import Evaluator
from ir.importers.onnx.runtime import RuntimeModel
from ir.simplify import canonicalize
from quant.prepare.prepare_lifting import prepare_lifting
from tests.ir.importers.onnx.cases import CASES
from tests.onnx_files import assert_as_on_runtime, imported, model_of, on_runtime, sample_for, save

ROUNDS = 60


@pytest.mark.parametrize("name", CASES)
def test_case(tmp_path, name):
    path = save(tmp_path, CASES[name])
    assert_as_on_runtime(path)
    graph, selection = imported(path)
    sample = sample_for(graph, 1)
    truths = RuntimeModel(selection, graph, tmp_path).run(sample)  # on the copy that a job makes
    for ours, truth in zip(Evaluator(graph).run(sample), truths, strict=True):
        np.testing.assert_allclose(ours, truth, rtol=1e-4, atol=1e-4)


def test_large_weights_reach_the_runtime(tmp_path):
    text = "(float[1,150] x) => (float[] y) { a = MatMul(x, w) y = MatMul(a, v) }"
    graph, selection = imported(path := save(tmp_path, model_of(text, w=(150, 151), v=(151, 152))))
    sample = sample_for(graph)
    found = RuntimeModel(selection, graph, tmp_path).run(sample)
    np.testing.assert_allclose(found, on_runtime(path, {"x": sample[0]}), atol=1e-4)


def kinds(graph):
    return [type(op) for op in graph.walk()]


def test_loops_stay_loops_unless_they_grow(tmp_path):
    for name, count in (("counted_loop_with_rows", 1), ("loop_that_appends", 0)):
        assert kinds(imported(save(tmp_path, CASES[name]))[0]).count(ops.While) == count


def test_an_assignment_to_a_slice_needs_no_scatter(tmp_path):
    assert ops.Scatter not in kinds(imported(save(tmp_path, CASES["assignment_to_a_slice"]))[0])


@pytest.mark.parametrize("name", ["group_norm_from_pytorch", "every_other_pixel"])
def test_only_the_ports_need_transposes(tmp_path, name):
    graph, _ = imported(save(tmp_path, CASES[name]))
    canonicalize(graph), prepare_lifting(graph)
    assert kinds(graph).count(ops.Transpose) == 2


def spelled(attributes):
    def spell(value):
        return f'"{value}"' if isinstance(value, str) else str(np.asarray(value).tolist())

    return ", ".join(f"{name}={spell(value)}" for name, value in attributes.items()).replace(
        "'", '"'
    )


def one_op(folder, kind, shape, attributes, opset=19, results="y", **weights):
    outputs = ", ".join(f"float[] {name}" for name in results.split(", "))
    operands = ", ".join(["x", *('""' if v is None else k for k, v in weights.items())])
    given = {name: value for name, value in weights.items() if value is not None}
    text = f"(float{list(map(int, shape))} x) => ({outputs})"
    text += f"{{ {results} = {kind}<{spelled(attributes)}>({operands}) }}"
    return save(folder, model_of(text, opset, **given))


def random_window(rng, may_dilate=True):
    count = rng.integers(1, 4)
    kernel = rng.integers(1, 4, count)
    attributes = {"kernel_shape": kernel, "strides": rng.integers(1, 4, count)}
    if rng.random() < 0.3:
        attributes["auto_pad"] = str(rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]))
        attributes["strides"] = np.minimum(attributes["strides"], kernel)
    else:
        attributes["pads"] = rng.integers(0, np.tile(kernel, 2))
        attributes["dilations"] = rng.integers(1, 2 + may_dilate, count)
    return rng.integers(5, 9, count), attributes


@pytest.mark.parametrize("kind", ["Conv", "ConvTranspose"])
def test_random_convolutions(tmp_path, kind):
    rng = np.random.default_rng(0)
    for _ in range(ROUNDS):
        sizes, attributes = random_window(rng)
        attributes["group"] = groups = int(rng.choice([1, 2, 4]))
        if kind == "ConvTranspose" and "pads" in attributes:
            attributes["output_padding"] = rng.integers(0, attributes["strides"])
        channels = (8, 4 // groups) if kind == "Conv" else (4, 8 // groups)
        weights = {"w": (*channels, *attributes["kernel_shape"]), "b": (8,)}
        assert_as_on_runtime(one_op(tmp_path, kind, (2, 4, *sizes), attributes, **weights))


@pytest.mark.parametrize("kind", ["MaxPool", "AveragePool"])
def test_random_pools(tmp_path, kind):
    rng = np.random.default_rng(0)
    for _ in range(ROUNDS):
        sizes, attributes = random_window(rng)
        attributes["ceil_mode"] = rng.integers(2)
        if kind == "AveragePool":
            attributes["count_include_pad"] = rng.integers(2)
        assert_as_on_runtime(one_op(tmp_path, kind, (1, 2, *sizes), attributes))


def test_random_resizing(tmp_path):
    rng = np.random.default_rng(0)
    transforms = ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
    for _ in range(3 * ROUNDS):
        attributes = {
            "mode": str(rng.choice(["nearest", "linear", "cubic"])),
            "coordinate_transformation_mode": (transform := str(rng.choice(transforms))),
            "nearest_mode": str(
                rng.choice(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
            ),
            "exclude_outside": 0,
        }
        size = {"roi": None, "scales": None, "sizes": [1, 2, *rng.integers(1, 20, 2)]}
        if transform != "align_corners" and rng.random() < 0.5:
            size = {"roi": None, "scales": [1.0, 1, *rng.choice([0.5, 0.7, 1, 1.5, 2, 3], 2)]}
        path = one_op(tmp_path, "Resize", (1, 2, *rng.integers(3, 9, 2)), attributes, **size)
        assert_as_on_runtime(path)


@pytest.mark.parametrize(
    ("mode", "transform"),
    [("nearest", "asymmetric"), ("linear", "pytorch_half_pixel"), ("linear", "align_corners")],
)
def test_pytorchs_upsampling_is_one_resize(tmp_path, mode, transform):
    how = {"mode": mode, "coordinate_transformation_mode": transform, "nearest_mode": "floor"}
    path = one_op(tmp_path, "Resize", (1, 2, 5, 6), how, roi=None, scales=[1.0, 1, 2, 2])
    assert ops.Resize in kinds(assert_as_on_runtime(path))


@pytest.mark.parametrize(("kind", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_random_recurrent_layers(tmp_path, kind, gates):
    rng = np.random.default_rng(0)
    for _ in range(ROUNDS // 3):
        direction = str(rng.choice(["forward", "reverse", "bidirectional"]))
        ways, steps = 1 + (direction == "bidirectional"), rng.integers(1, 5)
        attributes = {"direction": direction, "hidden_size": 5}
        if rng.random() < 0.3:
            attributes["clip"] = 0.5
        weights = {"w": (ways, gates * 5, 3), "r": (ways, gates * 5, 5), "b": (ways, gates * 10)}
        weights["lengths"] = np.int32(rng.integers(1, steps + 1, 2)) if rng.random() < 0.5 else None
        weights["h"] = (ways, 2, 5)
        if kind == "GRU":
            attributes["linear_before_reset"] = rng.integers(2)
        if kind == "LSTM":
            attributes["input_forget"] = rng.integers(2)
            weights |= {"c": (ways, 2, 5), "peepholes": (ways, 15)}
        results = "y, last, cell" if kind == "LSTM" else "y, last"
        path = one_op(tmp_path, kind, (steps, 2, 3), attributes, 17, results, **weights)
        assert_as_on_runtime(path)
