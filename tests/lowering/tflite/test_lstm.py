"""Loops that are plain LSTMs become the fused operator, and near misses stay loops."""

import numpy as np
import pytest
import tensorflow as tf

import tosaq
from ir import ops
from ir.builder import Builder
from ir.evaluator import Evaluator
from ir.graph import Graph
from ir.rewrite import apply_rules
from ir.types import TensorType, quantized
from lowering.firmware.model_file import read_model
from lowering.firmware.resolver import used_ops
from lowering.targets.tflite import TFLITE
from lowering.tflite.lstm_pattern import plain_lstm
from quant.plan.plan import Plan, Policy
from quant.plan.weights import weight_scales
from tests.lowering.tflite.bench import run_on_micro, run_without_xnnpack

STEPS, UNITS, FEATURES = 5, 4, 3


def loop_of(first_cell=0.0, squash=ops.Tanh, stride=1, returns_cell=False, forget_bias=1.0):
    """The gates in TensorFlow 1's order: input, cell, forget, output."""
    rng, graph = np.random.default_rng(0), Graph()
    b, x = Builder(graph), graph.add_input("x", TensorType((STEPS, 2, FEATURES)))
    w, r, bias = (b.const(rng.normal(size=(4 * UNITS, *k))) for k in ([FEATURES], [UNITS], []))

    def body(b, carried):
        time, hidden, cell = carried
        row = b.emit(ops.Gather(0), x, time)
        sums = b.add(b.emit(ops.Dense(), row, w, bias), b.emit(ops.Dense(), hidden, r, bias))
        i, g, f, o = (b.narrow(sums, 1, gate * UNITS, UNITS) for gate in range(4))
        i, f, o = (b.emit(ops.Sigmoid(), z) for z in (i, b.add(f, forget_bias), o))
        cell = b.add(b.mul(b.emit(squash(), g), i), b.mul(cell, f))
        return [b.add(time, stride), b.mul(o, b.emit(ops.Tanh(), cell)), cell]

    first = [b.const(0), *(b.const(np.full((2, UNITS), z)) for z in (0.0, first_cell))]
    _, hidden, cell = b.loop(first, lambda b, carried: [b.greater(STEPS, carried[0])], body)
    graph.add_output("y", cell if returns_cell else hidden)
    return graph, hidden.op


def test_the_gates_that_are_found_compute_what_the_loop_does():
    graph, loop = loop_of()
    x = np.random.default_rng(1).normal(size=(STEPS, 2, FEATURES)).astype("float32")
    lstm, hidden, cell = plain_lstm(loop), np.zeros((2, UNITS)), 0
    for row in x:
        i, f, g, o = (
            row @ gate.input_weights.T + hidden @ gate.recurrent_weights.T + gate.bias
            for gate in lstm.gates
        )
        cell = cell / (1 + np.exp(-f)) + np.tanh(g) / (1 + np.exp(-i))
        hidden = np.tanh(cell) / (1 + np.exp(-o))
    np.testing.assert_allclose(Evaluator(graph).run([x])[0], hidden, atol=1e-5)
    assert list(lstm.results.values()) == [[STEPS - 1]]


@pytest.mark.parametrize(
    "change", [{"first_cell": 0.5}, {"squash": ops.Abs}, {"stride": 2}, {"returns_cell": True}]
)
def test_a_near_miss_is_no_plain_lstm(change):
    assert plain_lstm(loop_of(**change)[1]) is None


def test_the_plan_gives_each_gate_the_one_scale_that_the_kernel_takes():
    graph, loop = loop_of()
    apply_rules(graph, TFLITE.early_rewrites)
    layer = next(op for op in loop.regions[1].ops if isinstance(op, ops.Dense))
    layer.x.type = quantized(layer.x.shape, "int8", 0.1)
    peaks = np.abs(ops.constant(layer.weights)).reshape(4, -1).max(1)
    np.testing.assert_allclose(
        weight_scales(layer, Plan(Policy())), peaks.repeat(UNITS) / 127, 1e-6
    )


@pytest.fixture(scope="module")
def keras_lstms(tmp_path_factory):
    layers, path = tf.keras.layers, tmp_path_factory.mktemp("lstm") / "model"
    tf.keras.utils.set_random_seed(0)
    both_ways = layers.Bidirectional(layers.LSTM(8, return_sequences=True))
    model = tf.keras.Sequential([layers.Input((7, 3), name="x"), both_ways, layers.LSTM(6)])
    model.export(path, verbose=False)
    return model, path


@pytest.mark.parametrize(
    ("scheme", "kind"), [("int8", "UNIDIRECTIONAL_SEQUENCE_LSTM"), ("int16x8", "WHILE")]
)
def test_keras_lstms_are_fused_in_int8_and_every_call_starts_afresh(keras_lstms, scheme, kind):
    (model, path), rng = keras_lstms, np.random.default_rng(0)
    samples = rng.uniform(-2, 2, (40, 2, 7, 3)).astype("float32")
    options = {"target": "tflite", "scheme": scheme, "effort": "fast", "import_check": False}
    options["input_shapes"] = {"x": [2, 7, 3]}
    result = tosaq.quantize(path, samples, options)
    content, report = result.artifacts["model.tflite"], result.report
    assert {"UNIDIRECTIONAL_SEQUENCE_LSTM", "WHILE"} & {*used_ops(read_model(content))} == {kind}

    (into,), (out,), truth = report["inputs"], report["outputs"], model(samples[0]).numpy()
    codes = (np.rint(samples[0] / into["scale"]) + into["zero_point"]).astype(into["dtype"])
    for (found,) in (run_on_micro(content, [codes], 1), run_without_xnnpack(content, [codes])):
        error = (found.astype(float) - out["zero_point"]) * out["scale"] - truth
        assert 20 * np.log10(truth.std() / error.std()) > 28

    if kind != "WHILE":  # whose variables are no state to whoever reads the file again
        again = tosaq.quantize(content, options={"target": "tflite"}, evaluation=samples).report
        assert again["states"] == [] and again["verification"]["worst"]["sqnr_db"] > 60
        assert "state_not_carried" not in {warning["code"] for warning in again["warnings"]}
