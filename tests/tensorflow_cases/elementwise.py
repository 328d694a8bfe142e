"""Pointwise math, comparisons, casts, reductions and trained ranges."""

import inspect

import numpy as np
import tensorflow as tf

from tests.tensorflow_cases.case import case
from tests.tensorflow_models import among, flags, integers, reals, weights

raw = tf.raw_ops
BETWEEN_STEPS = np.arange(-3.75, 4, 0.5)


def each_of(names, *operands):
    """By op name, so that Python's wrappers cannot choose another op."""
    ops = {name: getattr(raw, name) for name in names.split()}
    return {
        name: op(**dict(zip(inspect.signature(op).parameters, operands, strict=False)))
        for name, op in ops.items()
    }


@case(x=reals(3, 17, low=-3, high=3))
def activations(rng, x):
    names = "Abs Elu Erf Erfc Neg Relu Relu6 Selu Sigmoid Softplus Softsign Square Tanh"
    return each_of(names, x) | {
        "leaky": tf.nn.leaky_relu(x, rng.uniform(0.05, 0.5)),
        "steep": tf.nn.leaky_relu(x, 1.5),
        "swish": tf.nn.silu(x),
        "gelu": tf.nn.gelu(x),
        "gelu_tanh": tf.nn.gelu(x, approximate=True),
        "hard_swish": x * tf.nn.relu6(x + 3) / 6,
        "mish": x * tf.tanh(tf.nn.softplus(x)),
    }


@case(x=reals(40, low=-0.9, high=0.9))
def trigonometry(rng, x):
    return each_of("Acos Asin Asinh Atan Atanh Cos Cosh Exp Expm1 Log1p Sin Sinh Tan", x)


@case(x=reals(2, 3, 7, low=1.1, high=6))
def on_positive_numbers(rng, x):
    return each_of("Acosh Inv Log Reciprocal Rsqrt Sqrt", x) | {"power": x**1.7, "base": 1.5**x}


@case(x=among(BETWEEN_STEPS, 5, 9))
def steps(rng, x):
    whole = tf.cast(x, tf.int32)
    return each_of("Ceil Floor Rint Round Sign IsFinite IsInf IsNan", x) | {
        "bucket": raw.Bucketize(input=x, boundaries=[-2, 0, 0.5]),
        "cut": whole,
        "back": tf.cast(whole, tf.float32),
        "nonzero": tf.cast(whole, tf.bool),
        "pixels": tf.cast(x * 2 + 8, tf.uint8),
    }


@case(x=reals(2, 1, 6), y=reals(4, 1, low=0.5, high=2))
def arithmetic(rng, x, y):
    names = "Add AddV2 Atan2 Div DivNoNan Maximum Mul MulNoNan RealDiv SquaredDifference Sub"
    return each_of(f"{names} Xdivy Xlog1py Xlogy", x, y) | {
        "minimum": tf.minimum(x, y - 1),
        "sum": tf.add_n([x, x * x, tf.abs(x)]),
        "clip": raw.ClipByValue(t=x, clip_value_min=-0.3, clip_value_max=0.6),
        "power": y**x,
        "cube": x**3,
        "inverse_square": y**-2,
        "by_zero": tf.math.divide_no_nan(x, [1.0, 0, 2, 0, 4, 0.5]),
    }


@case(x=among([-7.5, -4.5, -1.5, 1.5, 4.5, 7.5], 24), y=among([-2.2, 2.2], 24), int8_db=20)
def real_remainders(rng, x, y):
    return each_of("FloorDiv FloorMod Mod TruncateDiv TruncateMod", x, y)


@case(x=integers(3, 8, low=-99, high=99), y=among([-7, -2, 1, 3, 16], 8, dtype="int32"))
def integer_arithmetic(rng, x, y):
    names = "AddV2 Sub Mul Div FloorDiv FloorMod Mod TruncateDiv TruncateMod Maximum Minimum"
    return each_of(f"{names} BitwiseAnd BitwiseOr BitwiseXor SquaredDifference", x, y) | {
        **each_of("LeftShift RightShift", x, tf.abs(y)),
        **each_of("Abs Invert Neg Relu Relu6 Sign Square", x),
        "cube": x**3,
        "wrapped": tf.cast(x * 5, tf.int8),
        "long": tf.minimum(tf.cast(x, tf.int64), 2**40) + 1,
        "product": x @ tf.transpose(x),
    }


@case(
    x=among([-1, 0, 1, 2], 4, 6),
    y=among([-1, 0, 1, 2], 4, 6),
    i=integers(4, 6, high=3),
    p=flags(4),
    q=flags(4),
)
def comparisons(rng, x, y, i, p, q):
    names = "Equal Greater GreaterEqual Less LessEqual NotEqual"
    on_integers = each_of(names, i, tf.ones_like(i))
    return {
        **each_of(names, x, y),
        **{f"{name}_int": result for name, result in on_integers.items()},
        **each_of("LogicalAnd LogicalOr", p, q),
        "near": raw.ApproximateEqual(x=x, y=y, tolerance=1.5),
        "not": ~p,
        "rows": raw.Select(condition=p, x=x, y=y),
        "where": tf.where(i > 0, x, 0.5),
        "where_int": tf.where(p[:, None], i, 7),
        "ones": tf.cast(p, tf.float32),
    }


@case(x=reals(3, 4, 5, 6, low=-1, high=2))
def reductions(rng, x):
    outputs = [tf.nn.l2_loss(x), tf.math.l2_normalize(x, 2), tf.nn.softmax(x, 1)]
    outputs += [tf.nn.log_softmax(x), tf.nn.softmax(x)]
    for op in (raw.Sum, raw.Mean, raw.Max, raw.Min, raw.EuclideanNorm):
        for count in (1, 2):
            axes = rng.choice(4, count, replace=False) - rng.choice([0, 4])
            outputs.append(op(input=x, axis=axes, keep_dims=bool(rng.integers(2))))
    for exclusive, reverse in np.ndindex(2, 2):
        outputs.append(tf.cumsum(x, rng.integers(-4, 4), bool(exclusive), bool(reverse)))
    return outputs


@case(x=reals(3, 5, low=0.7, high=1.3), i=integers(3, 5, low=-4, high=5), p=flags(6, 2))
def other_reductions(rng, x, i, p):
    over_integers = [op(input=i, axis=1) for op in (raw.Sum, raw.Mean, raw.Max, raw.Min, raw.Prod)]
    segments = tf.math.unsorted_segment_sum(x, tf.abs(i[:, 0]), 5)
    return tf.reduce_prod(x, 1), tf.reduce_all(p, 1), tf.reduce_any(p, -1), over_integers, segments


@case(x=among(np.arange(8.0), 3, 4, 9))
def extremes(rng, x):
    ties_go_first = [op(x, axis) for op in (tf.argmax, tf.argmin) for axis in (0, -1)]
    tops = [tuple(tf.math.top_k(*each)) for each in ((x, 1), (x, 3), (tf.reshape(x, [3, -1]), 2))]
    return ties_go_first, tops, tf.argmax(x > 5, 1, tf.int32)


@case(x=reals(2, 5, 3, low=-2, high=2))
def trained_ranges(rng, x):
    fake, lows, highs = tf.quantization, [-1.0, -2, -0.5], [2.0, 1, 1.5]
    given = {"input": x, "input_min": -1.5, "input_max": 1.0, "range_given": True}
    return [
        fake.fake_quant_with_min_max_args(x, -1.1, 1.7),
        fake.fake_quant_with_min_max_args(x, 0, 1.7, narrow_range=True),
        fake.fake_quant_with_min_max_vars(x, -2.0, 2.1, num_bits=7),
        fake.fake_quant_with_min_max_vars_per_channel(x, lows, highs),
        raw.QuantizeAndDequantizeV2(**given, narrow_range=True),
        raw.QuantizeAndDequantizeV3(**given, num_bits=8, signed_input=False),
        raw.QuantizeAndDequantizeV4(**given),
        x[0] * fake.quantize_and_dequantize_v2(weights(rng, 5, 3), [0] * 5, [0] * 5, axis=0),
        x * fake.quantize_and_dequantize_v2(np.float32([0.3, -0.9, 0.5]), 0, 0, num_bits=4),
    ]


@case(
    pixels=integers(1, 4, 4, 3, high=256, dtype="uint8"),
    sound=integers(16, low=-3000, high=3000, dtype="int16"),
    half=among(np.arange(-8, 8) / 4, 8, dtype="float16"),
    double=reals(8, dtype="float64"),
)
def other_types(rng, pixels, sound, half, double):
    image = tf.cast(pixels, tf.float32)
    return [
        image / 127.5 - 1,
        tf.image.resize(pixels, (7, 5)),
        tf.pad(image, [[0, 0], [1, 0], [0, 1], [0, 0]], constant_values=-40),
        tf.cast(pixels, tf.int32) + 1,
        pixels // 16,
        tf.cast(sound, tf.float32) / 32768,
        half * np.arange(8, dtype="float16"),
        tf.cast(tf.cast(half, tf.bfloat16) * 2, tf.float32),
        double * np.arange(8.0),
    ]


@case(x=reals(2, 6))
def ops_that_change_nothing(rng, x):
    x = raw.Snapshot(input=raw.DeepCopy(x=raw.PreventGradient(input=tf.stop_gradient(x))))
    x = tf.ensure_shape(tf.debugging.check_numerics(x, "finite"), (2, 6))
    x, gain = tf.identity_n([x, tf.guarantee_const(tf.constant(3.0))])
    check = tf.debugging.Assert(True, ["never", x])
    with tf.control_dependencies([check, tf.no_op(), tf.print(end="")]):
        x = raw.Print(input=x, data=[gain], first_n=0)
    return x * gain + tf.compat.v1.placeholder_with_default(0.5, ())
