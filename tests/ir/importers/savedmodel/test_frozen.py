"""Frozen graphs, held against TensorFlow."""

import random

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from ir.errors import TosaqError
from ir.importers.savedmodel.frozen import write_saved_model
from ir.limits import Limits
from tests.ir.importers.savedmodel.importing import evaluate, imported

X = np.float32([[1, -2, 3, 4]])


def thawed(content, folder, **limits):
    (folder / "frozen.pb").write_bytes(content)
    write_saved_model(folder / "frozen.pb", folder, Limits(**limits))
    return imported(folder, limits=Limits(**limits))


def from_tf1(weight=tf.constant):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, (None, 4), "net/input")
        tf.compat.v1.placeholder(tf.int32, name="labels")
        tf.square(tf.constant(3.0), name="idle")
        hidden = tf.nn.relu(x * weight(2.0))
        tf.split(hidden, 2, axis=1, name="halves")
        ones = tf.ones(1)
        image = tf.reshape(hidden, (1, 2, 2, 1))
        tf.compat.v1.nn.fused_batch_norm(image, *[ones] * 4, is_training=False, name="norm")
    return graph.as_graph_def().SerializeToString()


def test_the_ports_are_the_placeholders_and_what_nothing_reads(tmp_path):
    graph = thawed(from_tf1(), tmp_path)
    assert graph.input_names == ["net/input"]
    found = evaluate(graph, **{"net/input": X})
    assert list(found) == ["halves:0", "halves:1", "norm"]
    assert found["halves:0"].tolist() == [[2, 0]] and found["halves:1"].tolist() == [[6, 8]]


@pytest.mark.parametrize("lower_control_flow", [True, False])
def test_a_functions_loop_leaves_no_further_outputs(lower_control_flow, tmp_path):
    weight = tf.Variable(0.5)

    @tf.function
    def repeat(x):
        _, y = tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, tf.tanh(y) * weight), (0, x))
        return y, x + 1

    function = repeat.get_concrete_function(tf.TensorSpec(X.shape, name="x"))
    frozen = convert_variables_to_constants_v2(function, lower_control_flow)
    found = evaluate(thawed(frozen.graph.as_graph_def().SerializeToString(), tmp_path), x=X)
    assert list(found) == ["Identity", "Identity_1"]
    np.testing.assert_allclose(list(found.values()), repeat(X), atol=1e-6)


@pytest.mark.parametrize(
    ("content", "limits", "code", "words"),
    [
        (lambda: from_tf1(tf.Variable), {}, "missing_variables", "not frozen: 'Variable'"),
        (lambda: from_tf1()[:-40], {}, "invalid_model", "cut short"),
        (lambda: b"", {}, "invalid_model", "computes nothing"),
        (from_tf1, {"graph_ops": 5}, "limit_exceeded", "5 ops"),
    ],
)
def test_a_refusal_names_its_cause(content, limits, code, words, tmp_path):
    with pytest.raises(TosaqError, match=words) as caught:
        thawed(content(), tmp_path, **limits)
    assert caught.value.code == code


def test_damage_ends_in_a_graph_or_a_refusal(tmp_path):
    clean, rng, codes = from_tf1(), random.Random(0), set()
    for _ in range(300):
        damaged = bytearray(clean)
        damaged[rng.randrange(len(clean))] = rng.randrange(128)
        try:
            thawed(bytes(damaged), tmp_path, tensor_bytes=1 << 20)
        except TosaqError as error:
            codes.add(error.code)
    assert "invalid_model" in codes
