"""Files that TFLiteConverter wrote, through the whole pipeline."""

import numpy as np
import pytest
import tensorflow as tf

import tosaq
from tests.test_tflite_ops import sqnr_db
from tests.tflite_files import run_on_litert
from tosaq.runtime.artifact import Artifact

SHAPE = (1, 8, 8, 3)
SAMPLES = np.random.default_rng(0).uniform(0, 1, (8, *SHAPE)).astype("float32")
WIDE = tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8


def weights(*shape):
    spread = np.sqrt(2 / np.prod(shape[:-1]))
    return np.random.default_rng(shape).normal(0, spread, shape).astype("float32")


def image_net(x):
    y = tf.nn.conv2d(x, weights(3, 3, 3, 16), 2, "SAME") + 0.1
    y = y * tf.nn.relu6(y + 3) * (1 / 6)
    y = tf.nn.depthwise_conv2d(y, weights(3, 3, 16, 1), [1] * 4, "SAME", dilations=[2, 2])
    y = y * tf.sigmoid(tf.reduce_mean(y, [1, 2], keepdims=True))
    up = tf.nn.conv2d_transpose(y, weights(3, 3, 8, 16), (1, 8, 8, 8), 2)
    return tf.concat([up, tf.image.resize(y, (8, 8))], -1)


def attention(x):
    rows = tf.reshape(x, (1, 8, 24)) @ weights(24, 48)
    query, key, value = tf.split(rows, 3, -1)
    y = tf.nn.softmax(tf.matmul(query, key, transpose_b=True) / 4) @ value + query
    mean, variance = tf.nn.moments(y, -1, keepdims=True)
    return tf.nn.gelu((y - mean) * tf.math.rsqrt(variance + 1e-3))


def recurrent(x):
    def step(state, row):
        return tf.tanh(tf.concat([state, row], -1) @ weights(56, 32))

    return tf.scan(step, tf.reshape(x, (8, 1, 24)), tf.zeros((1, 32)))


def trained(x):
    fake, kernel = tf.quantization.fake_quant_with_min_max_args, weights(3, 3, 3, 8)
    peaks = np.abs(kernel).max((0, 1, 2))
    kernel = tf.quantization.fake_quant_with_min_max_vars_per_channel(
        kernel, -peaks, peaks, narrow_range=True
    )
    return fake(tf.nn.relu(tf.nn.conv2d(fake(x, 0, 1), kernel, 1, "SAME")), 0, 3)


def converted(function, form):
    traced = tf.function(function, autograph=False)
    concrete = traced.get_concrete_function(tf.TensorSpec(SHAPE, name="x"))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([concrete], tf.Module())
    converter.optimizations = [] if form == "float" else [tf.lite.Optimize.DEFAULT]
    if form in ("int8", "uint8", "16x8"):
        converter.representative_dataset = lambda: ([x] for x in SAMPLES)
    if form == "uint8":
        converter.inference_input_type = converter.inference_output_type = tf.uint8
    if form == "16x8":
        converter.target_spec.supported_ops = [WIDE, tf.lite.OpsSet.TFLITE_BUILTINS]
    if form == "float16":
        converter.target_spec.supported_types = [tf.float16]
    return converter.convert()


@pytest.mark.filterwarnings("ignore:Statistics for quantized inputs")
@pytest.mark.parametrize(
    ("function", "form", "scheme", "floor_db"),
    [
        (image_net, "uint8", "int8", 38),
        (image_net, "16x8", "int8", 55),
        (image_net, "float16", "float32", 100),
        (attention, "int8", "int8", 35),
        (recurrent, "float", "float32", 100),
        (recurrent, "dynamic_range", "float32", 35),  # LiteRT rounds the activations too
        (trained, "float", "int8", 45),
    ],
)
def test_needs_no_samples_and_agrees_with_litert(tmp_path, function, form, scheme, floor_db):
    path = tmp_path / "model.tflite"
    path.write_bytes(converted(function, form))
    result = tosaq.quantize(path, options={"scheme": scheme, "verify_samples": 1}, threads=1)
    (given,), (made,) = result.report["inputs"], result.report["outputs"]
    samples = [{given["name"]: x} for x in SAMPLES]
    runs = (
        run_on_litert(path, samples),
        Artifact(result.artifacts["model.tosa"], result.report).run(samples),
    )
    assert result.report["verification"]["reference"] == "litert"
    assert sqnr_db(*(np.stack([row[made["name"]] for row in rows]) for rows in runs)) >= floor_db
