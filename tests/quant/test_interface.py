import numpy as np
import pytest

from ir import ops
from ir.errors import TosaqError
from ir.evaluator import Evaluator
from ir.types import TensorType, quantized
from ir.verifier import verify
from quant.prepare.interface import channels_last, declare_states, likely_states, scale_channels
from quant.prepare.prepare_lifting import prepare_lifting
from tests.graphs import build, conv, dense, inputs_for, kinds, noise

SAME = ((1, 1), (1, 1))
MEANS, SPREADS = np.array([1013, 0.002, -40, 0]), np.array([8, 0.001, 3, 100])


def lstm(b, x, h, c):
    gates = [b.emit(ops.Sigmoid(), dense(b, b.concat([x, h], 1))) for _ in range(4)]
    c = b.add(b.mul(c, gates[0]), b.mul(gates[1], gates[2]))
    h = b.mul(b.emit(ops.Tanh(), c), gates[3])
    return [dense(b, h), c, h]


def test_an_lstms_states_are_told_from_each_other_and_from_its_signal():
    graph = build(lstm, (1, 4), (1, 4), (1, 4))
    pairs = likely_states(graph)
    assert pairs == [{"input": "x1", "output": "y2"}, {"input": "x2", "output": "y1"}]
    assert declare_states(graph, pairs) == {"declared_state": 2}
    assert [(s.input, s.output, s.initial.tolist()) for s in graph.states] == [
        ("x1", "y2", [[0] * 4]),
        ("x2", "y1", [[0] * 4]),
    ]
    assert likely_states(graph) == []


def test_an_output_that_ignores_an_input_is_not_its_state():
    assert (
        likely_states(build(lambda b, x, y: [dense(b, x, 3), dense(b, y, 2)], (1, 2), (1, 3))) == []
    )
    assert likely_states(build(dense, (1, 4))) == []


@pytest.mark.parametrize(
    ("pairs", "words"),
    [
        ([("h", "y1")], r"input 'h'.*\['x0', 'x1', 'x2'\]"),
        ([("x1", "h")], "output 'h'"),
        ([("x0", "y1")], "'x0'.*1x3xf32 and the other 1x4xf32"),
        ([("x1", "y1"), ("x2", "y1")], "already belongs"),
    ],
)
def test_bad_states_are_refused(pairs, words):
    graph = build(lstm, (1, 3), (1, 4), (1, 4))
    with pytest.raises(TosaqError, match=words) as refusal:
        declare_states(graph, [{"input": x, "output": y} for x, y in pairs])
    assert refusal.value.code == "invalid_options"


def test_a_quantized_state_gets_one_scale():
    taken, given = quantized((4,), "int8", 0.1, 3), quantized((4,), "int8", 0.05, -7)
    graph = build(lambda b, x, h: [b.emit(ops.Add(), x, h, like=given)] * 2, taken, taken)
    declare_states(graph, [{"input": "x1", "output": "y1"}])
    verify(graph)
    assert [y.type for y in graph.body.outputs] == [given, taken]
    kept, state = Evaluator(graph).run(inputs_for(graph))
    np.testing.assert_allclose(state, kept, atol=0.051)


def first_conv(b, x, **attributes):
    """As a converter from ONNX writes it."""
    return b.move_axis(conv(b, b.move_axis(x, 1, -1), padding=SAME, **attributes), -1, 1)


def first_conv1d(b, x):
    y = first_conv(b, b.reshape(x, (*x.shape[:2], 1, -1)))
    return b.reshape(y, (*y.shape[:2], -1))


def normalized(b, x):
    x = b.pad(b.mul(b.sub(x, noise(3, 1, 1)), 0.5), [(0, 0), (0, 0), (1, 2), (0, 1)])
    return b.emit(ops.Sigmoid(), first_conv(b, x))


def halves(b, x):
    y = first_conv(b, x)
    return first_conv(b, b.mul(b.narrow(y, 1, 0, 2), b.narrow(y, 1, 2, 2)))


IMAGE = (1, 3, 5, 6)
CHANNELS_FIRST = {
    "normalized": (normalized, [IMAGE], "x0 y0"),
    "residual": (lambda b, x: b.add(x, first_conv(b, x, filters=3)), [IMAGE], "x0 y0"),
    "joined": (lambda b, x, y: first_conv(b, b.concat([x, y], 1)), [IMAGE] * 2, "x0 x1 y0"),
    "halves": (halves, [IMAGE], "x0 y0"),
    "flattened": (lambda b, x: dense(b, b.reshape(first_conv(b, x), (1, -1))), [IMAGE], "x0"),
    "boxes": (lambda b, x: b.reshape(first_conv(b, x), (1, 4, -1)), [IMAGE], "x0 y0"),
    "sequence": (
        lambda b, x: first_conv1d(b, b.emit(ops.Tanh(), first_conv1d(b, x))),
        [(1, 3, 9)],
        "x0 y0",
    ),
    "gray": (lambda b, x: conv(b, b.reshape(x, (1, 5, 6, 1))), [(1, 1, 5, 6)], "x0"),
    "mixed": (lambda b, x, y: [first_conv(b, x), conv(b, y)], [IMAGE] * 2, "x0 y0"),
}


@pytest.mark.parametrize("case", CHANNELS_FIRST)
def test_channels_last_leaves_no_transpose(case):
    forward, shapes, names = CHANNELS_FIRST[case]
    graph = build(forward, *shapes)
    sample = inputs_for(graph)
    expected = Evaluator(graph).run(sample)
    _, permuted = channels_last(graph)
    verify(graph)
    prepare_lifting(graph)
    orders = permuted.inputs | permuted.outputs
    assert list(orders) == names.split()
    assert "transpose" not in kinds(graph)

    def turned(names, values):
        return [
            x.transpose(orders[k]) if k in orders else x for k, x in zip(names, values, strict=True)
        ]

    found = Evaluator(graph).run(turned(graph.input_names, sample))
    for new, old in zip(found, turned(graph.output_names, expected), strict=True):
        np.testing.assert_allclose(new, old, atol=1e-4, strict=True)


def test_both_ends_of_a_state_are_permuted():
    graph = build(lambda b, x, h: [first_conv(b, h), b.mul(x, 2)], IMAGE, IMAGE)
    declare_states(graph, [{"input": "x1", "output": "y1"}])
    channels_last(graph)
    assert graph.body.args[1].shape == graph.body.outputs[1].shape == (1, 5, 6, 3)
    assert graph.states[0].initial.shape == (1, 5, 6, 3)


def test_a_channels_last_model_is_refused():
    with pytest.raises(TosaqError, match=r"'x0'.*channels first"):
        channels_last(build(conv, IMAGE))


def standardized(b, x):
    return b.div(b.sub(x, MEANS), b.emit(ops.Sqrt(), b.const(SPREADS**2)))


def raw_conv(b, x, padding=((0, 0), (0, 0))):
    """Trained on raw features, so that its weights and bias undo their scales."""
    weights = noise(6, 1, 3, 4) / SPREADS
    layer = ops.Conv((1, 1), (1, 1), padding)
    return b.emit(layer, x, b.const(weights), b.const(-(weights * MEANS).sum((1, 2, 3))))


ROW = (1, 1, 8, 4)
SENSORS = {
    "normalization": (lambda b, x: dense(b, standardized(b, x)), (1, 4), "dense"),
    "flatten": (
        lambda b, x: dense(b, b.reshape(standardized(b, x), (1, -1))),
        ROW,
        "reshape dense",
    ),
    "padded": (lambda b, x: conv(b, standardized(b, x), padding=SAME), ROW, "conv"),
    "depthwise": (
        lambda b, x: conv(b, standardized(b, x), 8, groups=4, padding=SAME),
        ROW,
        "depthwise_conv",
    ),
    "raw": (raw_conv, ROW, "conv"),
    "raw_padded": (lambda b, x: raw_conv(b, x, ((0, 0), (1, 1))), ROW, "conv add"),
    "raw_pad": (
        lambda b, x: raw_conv(b, b.pad(x, [(0, 0), (0, 0), (2, 0), (0, 0)])),
        ROW,
        "conv add",
    ),
    "pooled": (lambda b, x: raw_conv(b, b.reduce(ops.ReduceMax, x, [1])), ROW, "reduce_max conv"),
    "joined": (
        lambda b, x: dense(b, b.concat([y := standardized(b, x), b.emit(ops.Tanh(), y)], 1)),
        (1, 4),
        "tanh concat dense",
    ),
}


def sqnr_in_int8(graph, samples, truth):
    """With every activation rounded to 256 levels over its own range."""
    ranges = {}

    def note(value, real):
        low, high = ranges.get(value, (0, 0))
        ranges[value] = min(low, real.min()), max(high, real.max())
        return real

    def round_off(value, real):
        step = (ranges[value][1] - ranges[value][0]) / 255
        return real if isinstance(value.op, ops.Const) else np.rint(real / step) * step

    for hook in (note, round_off):
        found = np.array([Evaluator(graph).run([x], hook)[0] for x in samples])
    return 10 * np.log10(np.sum(truth**2) / np.sum((found - truth) ** 2))


@pytest.mark.parametrize("case", SENSORS)
def test_sensor_features_quantize_well_with_a_scale_each(case):
    forward, shape, left = SENSORS[case]
    raw = (noise(32, *shape) * SPREADS + MEANS).astype("float32")
    scaled = ((raw - MEANS) / SPREADS).astype("float32")
    plain, graph = build(forward, shape), build(forward, shape)
    truth = np.array([Evaluator(plain).run([x])[0] for x in raw])
    assert "left_unfolded" not in scale_channels(graph, "x0", SPREADS, MEANS)
    verify(graph)
    prepare_lifting(graph)
    prepare_lifting(plain)

    assert kinds(graph) == left.split()
    found = [Evaluator(graph).run([x])[0] for x in scaled]
    np.testing.assert_allclose(found, truth, atol=5e-4, rtol=1e-5)
    assert sqnr_in_int8(graph, scaled, truth) > 35
    if "add" not in left:  # whose border dwarfs the signal
        assert sqnr_in_int8(plain, raw, truth) < 15


@pytest.mark.parametrize(
    ("forward", "left"),
    [
        (lambda b, x: b.emit(ops.Tanh(), x), "mul add tanh"),
        (lambda b, x: [x, dense(b, x)], "mul add dense"),
        (lambda b, x: conv(b, x, padding=SAME), "add conv"),
    ],
)
def test_what_cannot_be_folded_stays_in_front(forward, left):
    graph, scales, offsets = build(forward, ROW), np.array([1, 2, 3, 4]), np.array([0.5, -1, 0, 2])
    (x,) = inputs_for(graph)
    expected = Evaluator(graph).run([x])
    counts = scale_channels(graph, "x0", scales, offsets)
    verify(graph)
    assert (kinds(graph), counts["left_unfolded"]) == (left.split(), "mul" in left)
    found = Evaluator(graph).run([((x - offsets) / scales).astype("float32")])
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("type", "scales", "words"),
    [
        (TensorType((1, 2)), [1], "2 channels, for 1 scales"),
        (TensorType((1, 2)), [1, 0], "positive"),
        (TensorType((1, 2), "int32"), [1, 1], "real numbers"),
        (quantized((1, 2), "int8", 1), [1, 1], "scale of its own"),
    ],
)
def test_bad_scales_are_refused(type, scales, words):
    with pytest.raises(TosaqError, match=f"'x0'.*{words}"):
        scale_channels(build(lambda b, x: x, type), "x0", scales, [0, 0])
