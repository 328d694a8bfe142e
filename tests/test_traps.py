"""Kinds of graphs and data on which quantizers are known to go wrong, each end to end."""

import numpy as np
import pytest
import tensorflow as tf

import tosaq
from tests.tensorflow_models import (
    draw,
    flags,
    integers,
    reals,
    run_artifact,
    run_tensorflow,
    save_function,
    save_graph,
    sqnr_db,
    v1,
    weights,
)

BORDER = [[0, 0], [2, 1], [1, 2], [0, 0]]
WIDE = {"scheme": "int16x8"}


class Trial:
    """One job, judged on samples that it did not see."""

    def __init__(self, path, inputs, options=None, calibrated=True):
        self.result = tosaq.quantize(path, draw(inputs, 128) if calibrated else None, options)
        unseen = draw(inputs, 8, seed=1)
        self.truth, self.got = run_tensorflow(path, unseen), run_artifact(self.result, unseen)

    @property
    def worst_db(self):
        return min(sqnr_db(truth, self.got[name]) for name, truth in self.truth.items())

    @property
    def worst_channel_db(self):
        return min(
            sqnr_db(truth[..., channel], self.got[name][..., channel])
            for name, truth in self.truth.items()
            for channel in range(truth.shape[-1])
        )

    def count(self, op, artifact="model.scf.mlir"):
        return self.result.artifacts[artifact].decode().count(f'"{op}"')


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture
def trial(tmp_path):
    def run(forward, options=None, calibrated=True, **inputs):
        return Trial(save_graph(tmp_path / "model", forward, inputs), inputs, options, calibrated)

    return run


def normalized(x, rng):
    gain, shift, mean, variance = rng.uniform(0.5, 2, (4, x.shape[-1])).astype("float32")
    return v1.nn.fused_batch_norm(x, gain, shift - 1, mean - 1, variance, is_training=False)[0]


def test_a_bias_too_large_for_the_scale_of_its_weights(trial, rng):
    kernel = weights(rng, 12, 3) * 1e-10
    found = trial(lambda x: x @ kernel + [3.0, -7, 6], x=reals(2, 12, high=200))
    assert found.worst_channel_db > 30


def test_filters_that_are_zero_or_vanishing(trial, rng):
    kernel = weights(rng, 3, 3, 4, 1) * np.float32([1, 0, 1e-30, 1])[:, None]

    def forward(x):
        return tf.nn.depthwise_conv2d(x, kernel, [1] * 4, "SAME") + np.float32([0.2, 0.9, -1.1, 0])

    assert trial(forward, x=reals(1, 9, 9, 4)).worst_channel_db > 25


def test_an_activation_that_is_always_zero(trial, rng):
    def forward(x):
        silent = tf.nn.relu6(x @ weights(rng, 10, 6) - 50)
        return silent @ weights(rng, 6, 10) + x

    assert trial(forward, x=reals(3, 10)).worst_db > 35


@pytest.mark.parametrize("fill", [-1e30, -np.inf])
def test_padding_that_stands_for_minus_infinity(trial, fill):
    def forward(x):
        return tf.nn.max_pool2d(tf.pad(x, BORDER, constant_values=fill), 3, 2, "VALID")

    assert trial(forward, x=reals(1, 7, 7, 3)).worst_db > 35


@pytest.mark.parametrize(
    "masked",
    [
        lambda x, keep: x - 1e4 * (1 - tf.cast(keep, tf.float32)),
        lambda x, keep: x + tf.cast(~keep, tf.float32) * tf.float32.min,
        lambda x, keep: tf.where(keep, x, -1e9),
    ],
)
def test_a_mask_before_softmax(trial, masked):
    def forward(x, keep):
        return tf.nn.softmax(masked(x, tf.pad(keep, [[1, 0]], constant_values=True)))

    assert trial(forward, x=reals(2, 6, 20, low=-2, high=2), keep=flags(19)).worst_db > 25


def test_a_16_bit_sum_past_32_bits(trial):
    ones = np.ones((3, 3, 256, 2), "float32")
    found = trial(lambda x: tf.nn.conv2d(x, ones, 1, "VALID"), WIDE, x=reals(1, 3, 3, 256, low=0.8))
    assert found.worst_db > 60


def test_a_16_bit_mean_past_32_bits(trial):
    assert trial(lambda x: tf.reduce_mean(x, 1), WIDE, x=reals(1, 70_000, low=0.95)).worst_db > 60


def test_ports_bind_by_name_whatever_their_order(trial):
    def forward(small, large):
        return {"z": small * 2, "a": tf.abs(large)}

    assert trial(forward, small=reals(16), large=reals(16, low=-500, high=500)).worst_db > 35


def test_a_wrapped_dilated_convolution_takes_in_its_batch_norm(trial, rng):
    def forward(x):
        y = tf.nn.depthwise_conv2d(x, weights(rng, 3, 3, 4, 2), [1] * 4, "SAME", dilations=[3, 3])
        return tf.nn.relu6(normalized(y, rng))

    found = trial(forward, x=reals(None, 17, 14, 4))
    assert found.worst_db > 30
    assert not any(found.count(f"tosa.{op}") for op in ("transpose", "mul", "add", "pad"))


def test_a_gain_folds_into_the_columns_of_a_square_matrix(trial, rng):
    gain, shift = rng.uniform(0.1, 3, (2, 24)).astype("float32")
    found = trial(lambda x: (x @ weights(rng, 24, 24) - shift) * gain, x=reals(24, 24))
    assert found.worst_db > 30 and not found.count("tosa.mul") + found.count("tosa.sub")


def test_folding_leaves_shared_weights_alone(trial, rng):
    def forward(x, y):
        kernel = tf.Variable(weights(rng, 1, 1, 5, 6))
        first, second = (tf.nn.conv2d(each, kernel, 1, "VALID") for each in (x, y))
        return normalized(first, rng), normalized(second, rng), first

    found = trial(forward, x=reals(1, 4, 4, 5), y=reals(1, 4, 4, 5, low=-60, high=60))
    assert found.worst_db > 30


def test_shapes_computed_from_an_open_batch(trial):
    def forward(x):
        sizes = tf.shape(x)
        return tf.reshape(tf.tanh(x), [sizes[0] * sizes[1] // 2, -1])

    found = trial(forward, x=reals(None, 6, 5))
    assert found.worst_db > 30
    assert "batch_assumed" in [warning["code"] for warning in found.result.report["warnings"]]


def test_explicit_padding_counts_in_an_average_and_same_padding_does_not(trial):
    def forward(x):
        return tf.nn.avg_pool2d(tf.pad(x, BORDER), 4, 1, "VALID"), tf.nn.avg_pool2d(x, 4, 1, "SAME")

    assert trial(forward, x=reals(1, 5, 5, 2, low=0.6)).worst_db > 35


def test_strides_that_leave_an_edge_unused(trial, rng):
    def forward(x):
        y = tf.nn.conv2d(x, weights(rng, 2, 4, 2, 5), 3, "VALID")
        return tf.nn.avg_pool2d(y, 3, 3, "VALID"), tf.nn.max_pool2d(y, 2, 4, "SAME")

    assert trial(forward, x=reals(1, 25, 18, 2)).worst_db > 28


def test_transposed_convolutions_that_crop_and_that_add_a_border(trial, rng):
    def forward(x):
        return [
            tf.nn.conv2d_transpose(x, weights(rng, 5, 4, 3, 2), [1, 8, 5, 3], 2, "SAME"),
            tf.nn.conv2d_transpose(x, weights(rng, 2, 1, 3, 2), [1, 13, 9, 3], 3, "VALID"),
        ]

    assert trial(forward, x=reals(1, 4, 3, 2)).worst_db > 30


def test_each_convention_of_resizing(trial):
    def forward(x):
        return [
            resize(x, (9, 4), **convention)
            for resize in (v1.image.resize_bilinear, v1.image.resize_nearest_neighbor)
            for convention in ({}, {"align_corners": True}, {"half_pixel_centers": True})
        ]

    assert trial(forward, x=reals(1, 5, 6, 3)).worst_db > 30


def test_trained_ranges_are_kept_and_need_no_samples(trial, rng):
    fake = tf.quantization.fake_quant_with_min_max_vars

    def forward(x):
        kernel = fake(weights(rng, 12, 9), -0.8, 0.8, narrow_range=True)
        return fake(tf.nn.relu(fake(x, -1.0, 1.0) @ kernel + 0.25), 0.0, 5.1)

    found = trial(forward, calibrated=False, x=reals(4, 12))
    assert found.result.report["outputs"][0]["scale"] == pytest.approx(0.02)
    assert found.worst_db > 38


def test_layer_norm_of_rows_of_unlike_size_then_gelu(trial):
    def forward(x):
        y = x * np.float32([0.4, 1, 2, 4])[:, None]
        centred = y - tf.reduce_mean(y, -1, keepdims=True)
        spread = tf.sqrt(tf.reduce_mean(tf.square(centred), -1, keepdims=True) + 1e-6)
        return tf.nn.gelu(centred / spread, approximate=True)

    assert trial(forward, x=reals(4, 48)).worst_db > 26


def test_branches_with_unlike_ranges(trial, rng):
    def forward(x, loud):
        return tf.cond(loud, lambda: x @ weights(rng, 6, 6) * 4, lambda: tf.sigmoid(x))

    found = trial(forward, x=reals(3, 6), loud=flags())
    assert found.worst_db > 28
    assert (found.count("scf.if"), found.count("tosa.cond_if")) == (1, 0)


def test_a_sum_that_grows_for_as_long_as_an_input_says(trial):
    def forward(x, count):
        return tf.while_loop(lambda i, _: i < count, lambda i, y: (i + 1, y + x), (0, x))[1]

    found = trial(forward, x=reals(12), count=integers(high=7))
    assert found.worst_db > 24
    assert (found.count("scf.while"), found.count("tosa.while_loop")) == (1, 0)


def test_scattering_values_of_another_range(trial):
    def forward(x, at, new):
        return tf.tensor_scatter_nd_update(x, at, new)

    found = trial(forward, x=reals(5, 3), at=integers(1, 1, high=5), new=reals(1, 3, high=4))
    assert found.worst_db > 30
    assert found.count("scf.for") and not found.count("tosa.scatter")


def _variables_of(model):
    return [variable.value for variable in model.variables]


def test_keras_recurrent_layers_in_both_directions(tmp_path):
    layers, inputs = tf.keras.layers, {"x": reals(None, 6, 5)}
    tf.keras.utils.set_random_seed(7)
    stack = [layers.Bidirectional(layers.LSTM(8, return_sequences=True))]
    stack += [layers.SimpleRNN(8, return_sequences=True), layers.GRU(12, dropout=0.2)]
    model = tf.keras.Sequential([layers.Input((6, 5)), *stack])
    path = save_function(tmp_path, lambda x: model(x), inputs, _variables_of(model))
    assert Trial(path, inputs, {"scheme": "float32"}, calibrated=False).worst_db > 80
    found = Trial(path, inputs)
    assert found.worst_db > 22 and not found.result.report["states"]


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_poisoned_sample_is_named(tmp_path, poison):
    inputs = {"sensor": reals(1, 3)}
    samples = draw(inputs, 60)
    samples["sensor"][41, 0, 2] = poison
    with pytest.raises(tosaq.TosaqError, match=r"(?=.*sensor)(?=.*41)"):
        tosaq.quantize(save_graph(tmp_path / "m", lambda sensor: -sensor, inputs), samples)


def test_an_unsupported_op_is_named_before_missing_samples(trial):
    with pytest.raises(tosaq.TosaqError, match="MatrixInverse at 'undo'"):
        trial(lambda x: tf.linalg.inv(x, name="undo"), calibrated=False, x=reals(3, 3))


def test_a_model_never_gets_to_write_a_file(tmp_path):
    def forward(x):
        tf.io.write_file(str(tmp_path / "written"), "by the model")
        return -x

    path = save_function(tmp_path / "model", forward, {"x": reals(2)})
    with pytest.raises(tosaq.TosaqError, match="WriteFile"):
        tosaq.quantize(path, options={"scheme": "float32"})
    assert not (tmp_path / "written").exists()
