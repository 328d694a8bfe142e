"""Where a near miss of TensorFlow's arithmetic is another result altogether."""

import re

import keras
import numpy as np
import pytest
import tensorflow as tf

import tosaq
from ir.importers.savedmodel.converters import CONVERTERS
from tests.ir.importers.savedmodel.importing import editing, evaluate, imported, refusal
from tests.tensorflow_models import (
    among,
    integers,
    reals,
    run_artifact,
    run_tensorflow,
    save_function,
    save_graph,
    sqnr_db,
    weights,
)

raw = tf.raw_ops


def agree(path, x, within=0.0):
    truth = run_tensorflow(path, {"x": x[None]})
    for name, ours in evaluate(imported(path), x=x).items():
        assert ours.shape == truth[name][0].shape, name
        np.testing.assert_allclose(ours, truth[name][0], within, err_msg=name)
    return truth


def test_ranges_of_floats(tmp_path):
    bounds = [(0, 1, 0.01), (0, 0.3, 0.1), (1, 1.3, 0.1), (-1, 1.1, 0.3), (2, 0.2, -0.3)]

    def forward(x):
        types = (tf.float32, tf.float64)
        return [
            raw.Range(
                **{
                    k: tf.constant(n, t)
                    for k, n in zip(("start", "limit", "delta"), each, strict=True)
                }
            )
            for each in bounds
            for t in types
        ]

    agree(save_graph(tmp_path / "m", forward, {"x": reals(1)}), np.float32([0]), 1e-7)


def test_nearest_resizing_takes_the_kernels_rows(tmp_path):
    def forward(x):
        modes = [(False, False), (False, True), (True, False)]
        return [
            raw.ResizeNearestNeighbor(
                images=x, size=(n, n + 1), align_corners=a, half_pixel_centers=h
            )
            for n in range(1, 100, 3)
            for a, h in modes
        ]

    x = np.arange(28 * 26, dtype="float32").reshape(1, 28, 26, 1)
    agree(save_graph(tmp_path / "m", forward, {"x": reals(*x.shape)}), x)


def test_constants_are_worked_out_in_their_own_type(tmp_path):
    def forward(x):
        big = tf.constant([5000, -7], tf.int64) * 1000003
        ones = tf.cast(tf.constant(-1), tf.uint32)
        return [
            big % 97,
            (big * big)[1:] // 2**30,
            tf.cast(big, tf.float32),
            tf.cast(big, tf.int32),
            big > 2**32,
            tf.bitwise.right_shift(tf.bitwise.left_shift(tf.constant(5, tf.int64), 40), 39),
            tf.constant(3, tf.int64) ** 70 % 11,
            tf.reduce_prod(tf.constant([70000, 70000], tf.int64)) // 70001,
            tf.bitwise.right_shift(ones, 28),
            tf.bitwise.right_shift(tf.constant(0xFFFFFFFF, tf.uint32), 28),
            ones + 2,
            tf.minimum(tf.cast(x, tf.int64), 2**40),
        ]

    agree(save_graph(tmp_path / "m", forward, {"x": integers(2, high=9)}), np.int32([1, 2]))


@pytest.mark.parametrize(
    "forward",
    [
        lambda x: tf.cast(x, tf.int64) + tf.constant(5000, tf.int64) * 1000003,
        lambda x: (x, tf.constant(5000, tf.int64) * 1000003),
        lambda x: tf.bitwise.right_shift(tf.cast(x, tf.uint32), 28),
    ],
)
def test_what_int32_cannot_hold_at_run_time_is_refused(forward, tmp_path):
    error = refusal(save_graph(tmp_path / "m", forward, {"x": integers(2, high=9)}))
    assert error.code == "unsupported_ops" and "32" in error.detail


def rolling_hash(x):
    steps = lambda i, h: (i + 1, h * 31 + x)  # noqa: E731
    return tf.while_loop(lambda i, h: i < tf.cast(x[0], tf.int32), steps, (0, x))[1] % 1000


@pytest.mark.parametrize(
    "forward",
    [
        lambda x: tf.gather(tf.range(1000.0), (x * 1000003 + 7) % 1000),
        lambda x: x * 5003 // 7,
        lambda x: tf.cast(x * x * x, tf.float32),
        lambda x: tf.bitwise.left_shift(x, 20),
        rolling_hash,
    ],
)
def test_an_int64_that_can_outgrow_int32_is_refused_by_name(forward, tmp_path):
    ids = {"x": integers(2, high=9, dtype="int64")}
    error = refusal(save_function(tmp_path / "m", forward, ids))
    assert error.code == "unsupported_ops" and "can outgrow" in error.detail
    assert re.search(r"at '[^']*(mul|LeftShift)", error.detail)


def test_int64_arithmetic_that_stays_small_is_kept(tmp_path):
    def forward(x):
        return [
            (((x % 1000) * 1000003 + 7) % 1000 * 31 + x) % 97,
            tf.clip_by_value(x, 0, 2000) * 1000003 % 1000,
            tf.cast((1 - x) * -10000, tf.float32),
            tf.cast(tf.reduce_sum(tf.tile(x, [256])), tf.float32),
            x % (x[::-1] + 1),
        ]

    ids = {"x": integers(2, high=9, dtype="int64")}
    path, x = save_graph(tmp_path / "m", forward, ids), np.int64([30000, 17])
    truth = run_tensorflow(path, {"x": x[None]})
    for name, ours in evaluate(imported(path), x=x.astype("int32")).items():
        np.testing.assert_array_equal(ours, truth[name][0], name)


def test_short_integers_wrap_around(tmp_path):
    def forward(x):
        short = [tf.cast(x, dtype) for dtype in (tf.int8, tf.int16, tf.uint16)]
        shifts = (tf.bitwise.left_shift, tf.bitwise.right_shift)
        return [[y * y, y + y, tf.bitwise.invert(y), *(f(y, 20) for f in shifts)] for y in short]

    x = np.int32([-128, 127, 30001, 65535])
    agree(save_graph(tmp_path / "m", forward, {"x": integers(4, high=9)}), x)


def test_remainders_and_halves_as_far_as_the_artifact(tmp_path):
    def forward(x):
        grid = {"input_min": -128, "input_max": 127, "range_given": True}
        return [
            [raw.FloorMod(x=y, y=0.1) + x * 0 for y in (x, 1.0)],
            raw.FloorMod(x=x, y=-0.1),
            raw.Mod(x=x, y=0.1),
            raw.FloorMod(x=tf.round(x * 1e6), y=0.1),
            raw.FloorMod(x=tf.round(x * 10), y=x[::-1] / 2),
            [
                tf.quantization.quantize_and_dequantize_v2(x, round_mode=mode, **grid)
                for mode in ("HALF_UP", "HALF_TO_EVEN")
            ],
            raw.QuantizeAndDequantizeV3(input=x, num_bits=8, **grid),
        ]

    x = np.float32([1, -1, 0.5, 2.5, -0.5, -1.5, 0.2, 0.37])
    path = save_graph(tmp_path / "m", forward, {"x": reals(8)})
    truth = agree(path, x, 1e-6)
    result = tosaq.quantize(path, None, {"scheme": "float32", "verify_samples": 0})
    for name, ours in run_artifact(result, {"x": x[None]}).items():
        np.testing.assert_allclose(ours, truth[name], atol=1e-6, err_msg=name)


def test_ranges_that_training_has_not_opened_give_zeros(tmp_path):
    def forward(x):
        low, high = np.float32([0, -1]), np.float32([0, 2])
        return [
            tf.quantization.fake_quant_with_min_max_vars(x, 0.0, 0.0),
            tf.quantization.fake_quant_with_min_max_vars_per_channel(x, low, high),
            raw.QuantizeAndDequantizeV3(input=x, input_min=low, input_max=high, num_bits=8, axis=0),
        ]

    x = np.float32([[0.3, 0.7], [-0.4, 1.9]])
    agree(save_graph(tmp_path / "m", forward, {"x": among([0], 2, 2)}), x, 1e-5)


def test_a_transposed_convolution_in_groups(tmp_path):
    rng = np.random.default_rng(0)
    kernel, x = weights(rng, 3, 3, 2, 6), weights(rng, 1, 4, 4, 6)
    forward = tf.function(
        lambda x: tf.nn.conv2d_transpose(x, kernel, (1, 8, 8, 4), 2), jit_compile=True
    )
    (ours,) = evaluate(
        imported(save_function(tmp_path, forward, {"x": reals(*x.shape)})), x=x
    ).values()
    assert sqnr_db(forward(x).numpy(), ours) > 100


def test_a_checkpoint_in_bounded_shards(tmp_path):
    module = tf.Module()
    module.kernel = tf.Variable(np.arange(600, dtype="float32").reshape(20, 30))
    module.f = tf.function(lambda x: x + module.kernel, input_signature=[tf.TensorSpec(())])
    policy = tf.train.experimental.MaxShardSizePolicy(1000)
    options = tf.saved_model.SaveOptions(experimental_sharding_callback=policy)
    tf.saved_model.save(module, str(tmp_path), module.f, options)
    (ours,) = evaluate(imported(tmp_path), x=np.float32(0)).values()
    np.testing.assert_array_equal(ours, module.kernel)


def test_keras_int4_weights(tmp_path):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((9,), name="x"), keras.layers.Dense(7)])
    model.quantize("int4")
    model.export(str(tmp_path), verbose=False)
    x = np.random.default_rng(0).normal(size=(8, 1, 9)).astype("float32")
    result = tosaq.quantize(tmp_path, x, {"effort": "fast"}, evaluation=x)
    (ours,) = run_artifact(result, {"x": x}).values()
    assert sqnr_db(np.asarray(model(x[:, 0])), ours[:, 0]) > 30


def test_an_attribute_that_no_converter_reads_must_be_at_its_default(tmp_path, monkeypatch):
    def forward(x):
        return tf.nn.leaky_relu(x, 0.2, "usual"), tf.nn.leaky_relu(x, 0.3, "steep")

    path = save_graph(tmp_path / "m", forward, {"x": reals(2)})
    monkeypatch.setitem(CONVERTERS, "LeakyRelu", lambda b, x: x)
    assert "LeakyRelu at 'steep': its attribute alpha is 0.3" in refusal(path).detail
    with editing(path) as model:
        next(n for n in model.graph_def.node if n.name == "usual").attr["novelty"].b = True
    assert "'usual': its attributes ['novelty'] are from a newer" in refusal(path).detail
