"""Fourier transforms and complex arithmetic."""

import numpy as np
import tensorflow as tf

from tests.tensorflow_cases.case import case
from tests.tensorflow_models import reals

raw = tf.raw_ops


def parts(*tensors):
    return [part(z) for z in tensors for part in (tf.math.real, tf.math.imag)]


@case(x=reals(2, 6, 16))
def fourier_transforms(rng, x):
    z = tf.complex(x[..., :7], x[..., 9:])
    return [
        *parts(tf.signal.rfft(x), tf.signal.rfft(x, [11]), tf.signal.rfft(x, [32])),
        *parts(tf.signal.rfft2d(x, [4, 16]), tf.signal.fft(z), tf.signal.ifft(z)),
        tf.abs(tf.signal.fft(tf.cast(x, tf.complex64))),
        tf.signal.irfft(z, [12]),
        tf.signal.irfft(z, [9]),
        tf.signal.dct(x),
    ]


@case(x=reals(3, 4), y=reals(3, 4, low=1, high=2), int8_db=24)
def complex_arithmetic(rng, x, y):
    z, w = tf.complex(x, y), tf.complex(y, 0.5)
    moved = tf.concat(tf.unstack(tf.transpose(z)[1:], axis=1), 0)
    return [
        *parts(z * w - tf.math.conj(z), z / w + np.complex64(1 - 2j), tf.exp(z), tf.square(z)),
        *parts(tf.reshape(moved, [tf.shape(z)[0], -1]), tf.reduce_sum(-z, 0)),
        tf.math.angle(w),
        tf.cast(z, tf.float32),
    ]


@case(x=reals(400, 2), int8_db=15)
def speech_features(rng, x):
    power = raw.AudioSpectrogram(input=x, window_size=100, stride=60, magnitude_squared=True)
    return [
        raw.AudioSpectrogram(input=x, window_size=64, stride=64),
        raw.Mfcc(spectrogram=power, sample_rate=8000, filterbank_channel_count=14),
        raw.Mfcc(
            spectrogram=power,
            sample_rate=16000,
            lower_frequency_limit=340,
            upper_frequency_limit=7000,
            filterbank_channel_count=8,
            dct_coefficient_count=5,
        ),
    ]
