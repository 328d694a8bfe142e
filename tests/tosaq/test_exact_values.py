"""Whole numbers, masks, thresholds and sentinels, each held against TensorFlow."""

from tempfile import mkdtemp

import numpy as np
import pytest
import tensorflow as tf

import tosaq
from tests.tensorflow_models import (
    Input,
    among,
    draw,
    integers,
    reals,
    run_artifact,
    save_function,
    sqnr_db,
    stacked,
    weights,
)
from tests.tosaq.models import warned

WIDE, U85, U55 = {"scheme": "int16x8"}, {"target": "ethos-u85"}, {"target": "ethos-u55"}
KERNEL = weights(np.random.default_rng(0), 4, 4)


def whole(*shape, low=0, high):
    return integers(*shape, low=low, high=high, dtype="float32")


def padded(filler, low=-1.0):
    """Sequences of 2 to 5 steps of 4 features, filled up to 6."""

    def sequences(rng, size):
        is_kept = np.arange(6)[:, None] < rng.integers(2, 6, (size[0], 1, 1, 1))
        return np.where(is_kept, rng.uniform(low, 1, size), filler)

    return Input((1, 6, 4), "float32", sequences)


class Job:
    def __init__(self, folder, function, x, options=None, unseen=None, keep=()):
        def named(x):
            return {f"y{index}": y for index, y in enumerate(tf.nest.flatten(function(x)))}

        path = save_function(mkdtemp(dir=folder), named, {"x": x}, keep)
        chosen = {"import_check": False, "verify_samples": 4} | (options or {})
        self.result = tosaq.quantize(path, draw({"x": x}, 64), chosen)
        samples = draw({"x": unseen or x}, 16, seed=1)
        # Eagerly, since TensorFlow's graph optimizer turns quotients into inexact products.
        self.truth = stacked([named(tf.constant(sample)) for sample in samples["x"]])
        self.got = run_artifact(self.result, samples)
        self.port, self.warnings = self.result.report["inputs"][0], warned(self.result)
        if chosen.get("scheme", "int8") == "int8":
            assert b"xi48>" not in self.result.artifacts["model.tosa.mlir"]

    @property
    def worst_db(self):
        return min(sqnr_db(truth, self.got[name]) for name, truth in self.truth.items())

    def assert_exact(self):
        for name, truth in self.truth.items():
            np.testing.assert_array_equal(self.got[name].reshape(truth.shape), truth, name)
        assert "exactness_lost" not in self.warnings


def roundings(x):
    floor = tf.floor(x)
    return {
        "cast": tf.cast(floor, tf.int32),
        "ceil": tf.math.ceil(x),
        "round": tf.round(x),
        "sign": tf.sign(x),
        "moved": tf.reduce_sum(tf.concat([floor, -tf.reverse(floor, [1])[:, :2]], 1), 1),
        "scaled": tf.cast(floor * 3 + 1, tf.int32),
        "is_three": tf.equal(floor, 3.0),
        "counted": tf.reduce_sum(tf.cast(floor >= 2, tf.float32), 1),
    }


@pytest.mark.parametrize("options", [{}, WIDE, U85])
def test_what_is_rounded_stays_whole(tmp_path, options):
    Job(tmp_path, roundings, among(np.arange(-7, 14, 0.5), 1, 6), options).assert_exact()


@pytest.mark.parametrize("options", [{}, WIDE, {"scheme": "float32"}])
def test_whole_numbers_divide_without_an_error(tmp_path, options):
    def digits(x):
        return tf.cast(x / 41, tf.int32), tf.cast(x - tf.floor(x / 41) * 41, tf.int32)

    Job(tmp_path, digits, whole(1, 64, high=900), options).assert_exact()


def test_integers_that_pass_through_floats_keep_all_their_bits(tmp_path):
    def shifted(x):
        real = tf.cast(x, tf.float32)
        return tf.cast(tf.transpose(real) * 2 + 1, tf.int32), tf.equal(real, 0.0)

    Job(tmp_path, shifted, among([0, 1, 70001, 999999], 2, 8, dtype="int32")).assert_exact()


@pytest.mark.parametrize(
    ("rows", "dtype", "options"),
    [(200, "int8", {}), (5000, "int16", U85), (40000, "int32", {}), (40000, "int32", WIDE)],
)
def test_float_ids_reach_rows_that_no_sample_did(tmp_path, rows, dtype, options):
    table = np.random.default_rng(0).normal(size=(rows, 4)).astype("float32")

    def lookup(x):
        kept = tf.cast(tf.not_equal(x, 0.0), tf.float32)
        return tf.gather(table, tf.cast(x, tf.int32)) * kept[..., None]

    unseen = among([0, 1, 2, 101, rows - 2, rows - 1], 1, 8)
    job = Job(tmp_path, lookup, whole(1, 8, high=150), options, unseen)
    assert job.worst_db > 28
    assert job.port["dtype"] == dtype
    assert ("input_widened" in job.warnings) == (dtype != "int8")
    assert "exactness_lost" not in job.warnings


@pytest.mark.parametrize("rows", [3000, 40000])
def test_ids_may_be_read_as_reals_too(tmp_path, rows):
    table = np.random.default_rng(0).normal(size=(rows, 4)).astype("float32")

    def both(x):
        return tf.gather(table, tf.cast(x, tf.int32)), x @ KERNEL, tf.tanh(x / rows)

    assert Job(tmp_path, both, whole(1, 4, high=rows)).worst_db > 30


def test_one_hot_of_float_ids(tmp_path):
    job = Job(tmp_path, lambda x: tf.one_hot(tf.cast(x, tf.int32), 300), whole(1, 4, high=300))
    job.assert_exact()


@pytest.mark.parametrize("options", [{}, WIDE])
def test_a_threshold_is_decided_as_in_float(tmp_path, options):
    near = among([0.3, 0.2999, 0.3001, 0.299, 0.301, -0.9, 0.9], 1, 16)
    for test in (lambda x: x > 0.3, lambda x: x >= 0.3):

        def steps(x, test=test):
            return tf.cast(test(x), tf.float32)

        Job(tmp_path, steps, reals(1, 16), options, near).assert_exact()


@pytest.mark.parametrize(("options", "least_db"), [({}, 40), (WIDE, 75)])
def test_a_constant_is_equal_to_itself(tmp_path, options, least_db):
    job = Job(tmp_path, lambda x: tf.where(x != -1.0, x, 0.0), padded(-1, low=0), options)
    assert job.worst_db > least_db


def masked_dense(filler):
    def forward(x):
        kept = tf.reduce_any(x != filler, -1, keepdims=True)
        return ((x * 0.5 + 0.25) * tf.cast(kept, tf.float32)) @ KERNEL

    return forward


@pytest.mark.parametrize(
    ("filler", "options"), [(-1, {}), (-999, {}), (999, U85), (-999, WIDE | {"effort": "best"})]
)
def test_a_sentinel_leaves_the_range_to_the_data(tmp_path, filler, options):
    job = Job(tmp_path, masked_dense(float(filler)), padded(filler), options)
    assert job.worst_db > 32
    assert "exactness_lost" not in job.warnings


def masked_lstm(folder, filler, options=None):
    tf.keras.utils.set_random_seed(0)
    layers = [tf.keras.Input((6, 4), 1), tf.keras.layers.Masking(filler), tf.keras.layers.LSTM(4)]
    model = tf.keras.Sequential(layers)
    return Job(folder, model, padded(filler), options, keep=model)


@pytest.mark.parametrize("filler", [-1, -999])
def test_keras_masking_before_an_lstm(tmp_path, filler):
    assert masked_lstm(tmp_path, filler).worst_db > 28


def test_a_sentinel_costs_an_unrolled_lstm_no_more_than_zeros_do(tmp_path):
    zeros, sentinel = (masked_lstm(tmp_path, n, U85 | {"effort": "fast"}) for n in (0, -999))
    assert sentinel.worst_db > zeros.worst_db - 1.5


def test_a_sentinel_that_reaches_an_output_keeps_its_value(tmp_path):
    def forward(x):
        return masked_dense(-999.0)(x), x * 2

    strict, auto = (Job(tmp_path, forward, padded(-999), {"scheme": s}) for s in ("int8", "auto"))
    for job in (strict, auto):
        assert min(each.min() for each in job.got.values()) == pytest.approx(-1998, rel=0.01)
    assert "-999" in strict.warnings["exactness_lost"]["detail"]
    assert auto.worst_db > 25


def test_a_mask_of_what_is_not_zero_needs_no_comparison_on_a_u55(tmp_path):
    job = Job(tmp_path, lambda x: tf.cast(x != 0, tf.float32), whole(1, 16, low=-3, high=90), U55)
    job.assert_exact()


def test_the_way_out_of_a_coarse_rounding_is_named_and_works(tmp_path):
    def buckets(x):
        return tf.cast(x, tf.int32)

    coarse = Job(tmp_path, buckets, reals(1, 16, low=0, high=60))
    assert "Give 'x' int16" in coarse.warnings["exactness_lost"]["detail"]
    rule = {"rules": [{"match": "x", "precision": "int16"}]}
    fine = Job(tmp_path, buckets, reals(1, 16, low=0, high=60), rule)
    assert "exactness_lost" not in fine.warnings
    assert fine.worst_db > coarse.worst_db + 10


def test_whole_pixels_that_only_layers_read_keep_their_usual_type(tmp_path):
    job = Job(tmp_path, lambda x: tf.floor(x @ KERNEL), whole(1, 4, high=100))
    assert job.port["scale"] == pytest.approx(99 / 255)


def test_a_keras_embedding_takes_float_ids_and_masks_zero(tmp_path):
    tf.keras.utils.set_random_seed(0)
    layers = tf.keras.layers
    embedding = layers.Embedding(40000, 4, "random_normal", mask_zero=True)
    model = tf.keras.Sequential(
        [tf.keras.Input((8,), 1), embedding, layers.GlobalAveragePooling1D()]
    )
    job = Job(tmp_path, model, among([0, 0, *range(1, 40000, 3333)], 1, 8), keep=model)
    assert job.worst_db > 30
    assert (job.port["dtype"], job.port["scale"]) == ("int32", None)


def test_a_remainder_is_right_or_refused(tmp_path):
    assert Job(tmp_path, lambda x: x % 360.0, reals(1, 64, low=-720, high=720), WIDE).worst_db > 60
    assert Job(tmp_path, lambda x: x % 7.0, whole(1, 64, high=20000), WIDE).worst_db > 100
    with pytest.raises(tosaq.TosaqError, match=r"the remainder at '.*mod'") as refusal:
        Job(tmp_path, lambda x: x % 0.1, reals(1, 64, low=0, high=1e4))
    assert refusal.value.code == "unsupported_ops"
