"""Which ops make a front end, and that the two parts together compute what the whole did."""

import numpy as np
import pytest
from scipy.signal import get_window

from ir import ops
from ir.evaluator import Evaluator
from ir.graph import State
from ir.importers.decompositions import fourier
from ir.types import quantized
from ir.verifier import verify
from quant.prepare.front_end import find_front_end, split_off
from tests.graphs import NO_PADDING, build, dense, inputs_for, kinds, noise

AUDIO = (1, 400)
WAVES = np.exp(-2j * np.pi * np.outer(np.arange(33), np.arange(48)) / 64) * get_window("hann", 48)


def layer(b, op, x, weights):
    return b.apply(op, x, weights, np.zeros(len(weights)))


def filtered(b, x, rows, step=16, axis=2):
    """[1, samples] to [1, frames, filters], by a convolution along that axis."""

    def along(size):
        return (1, size) if axis == 2 else (size, 1)

    op = ops.Conv(along(step), (1, 1), NO_PADDING)
    y = layer(b, op, b.reshape(x, (1, *along(-1), 1)), rows.reshape(len(rows), *along(-1), 1))
    return b.reshape(y, (1, -1, len(rows)))


def by_fft(b, x):
    return fourier.rfft(b, fourier.frames(b, x, 48, 16), 64)


def by_convolutions(b, x, waves=WAVES, axis=2):
    imag, real = (filtered(b, x, rows, axis=axis) for rows in (-waves.imag, waves.real))
    return fourier.Complex(real, imag)


def by_one_convolution(b, x):
    both = filtered(b, x, np.vstack([WAVES.real, WAVES.imag]))
    return fourier.Complex(b.narrow(both, -1, 0, 33), b.narrow(both, -1, 33, 33))


def by_products(b, x):
    frames = fourier.frames(b, x, 48, 16)
    return fourier.Complex(*(layer(b, ops.Dense(), frames, w) for w in (WAVES.real, WAVES.imag)))


def log_mel(b, spectrum):
    power = fourier.power(b, spectrum)
    bands = layer(b, ops.Dense(), power, np.abs(noise(8, power.shape[-1])))
    return b.emit(ops.Log(), b.add(bands, 1e-3))


def network(b, x):
    return dense(b, dense(b, x, 16, clamp=(0, np.inf)))


def split(graph):
    """The front end, once both parts are shown to give the model's results."""
    sample = inputs_for(graph)
    known, expected = (
        dict(zip(graph.input_names, sample, strict=True)),
        Evaluator(graph).run(sample),
    )
    front_end = split_off(graph, find_front_end(graph))
    for part in (front_end, graph):
        verify(part)
        found = Evaluator(part).run([known[name] for name in part.input_names])
        known |= dict(zip(part.output_names, found, strict=True))
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3)
    return front_end


@pytest.mark.parametrize(
    "transform",
    [
        by_fft,
        by_convolutions,
        lambda b, x: by_convolutions(b, x, axis=1),
        lambda b, x: by_convolutions(b, x, np.fft.rfft(np.diag(np.hamming(60)), axis=0)),
        by_one_convolution,
        by_products,
    ],
)
def test_any_fourier_transform_is_split_after_the_log_and_becomes_an_fft(transform):
    graph = build(lambda b, x: network(b, log_mel(b, transform(b, x))), AUDIO)
    front_end = split(graph)
    assert kinds(graph) == ["dense", "dense"] and graph.input_names == ["features"]
    assert kinds(front_end)[-1] == "log" and kinds(front_end).count("dense") == 1
    assert "rfft" in kinds(front_end) and "conv" not in kinds(front_end)


def test_trained_filters_are_split_off_as_they_are():
    trained = WAVES + 0.01 * (noise(33, 48) + 1j * noise(33, 48, seed=1))
    graph = build(lambda b, x: network(b, log_mel(b, by_convolutions(b, x, trained))), AUDIO)
    assert not find_front_end(graph, filters=False)
    assert kinds(split(graph)).count("conv") == 2


def test_the_cut_follows_a_floor_in_decibels_but_comes_before_the_features_grow():
    def forward(b, x):
        levels = log_mel(b, by_fft(b, x))
        levels = b.emit(ops.Maximum(), levels, b.sub(b.reduce(ops.ReduceMax, levels, (1, 2)), 3))
        return network(b, b.concat([levels, b.mul(levels, levels)], -1))

    graph = build(forward, AUDIO)
    assert kinds(split(graph))[-1] == "maximum"


def test_other_inputs_and_readers_of_the_audio_stay_with_the_network():
    def forward(b, x, extra):
        return [b.add(network(b, log_mel(b, by_fft(b, x))), extra), dense(b, x)]

    graph = build(forward, AUDIO, (4,))
    assert split(graph).input_names == ["x0"]
    assert graph.input_names == ["features", "x0", "x1"]


def test_an_fft_without_a_log_is_split_after_its_magnitude():
    graph = build(lambda b, x: network(b, fourier.magnitude(b, by_fft(b, x))), AUDIO)
    assert kinds(split(graph))[-1] == "sqrt"


def test_a_spectrogram_is_made_smaller_before_it_is_handed_over():
    def forward(b, x):
        image = b.reshape(fourier.magnitude(b, by_fft(b, x)), (1, -1, 33, 1))
        return network(b, b.emit(ops.Resize((8, 8), "bilinear"), image))

    assert kinds(split(build(forward, AUDIO)))[-1] == "resize"


def test_audio_that_the_model_rounds_is_rounded_in_the_front_end():
    def forward(b, x):
        codes = b.emit(ops.Mul(), x, b.const(0.5), like=quantized((), "int8", 0.01, 3))
        return network(b, log_mel(b, by_fft(b, codes)))

    front_end = split(build(forward, quantized(AUDIO, "int8", 0.03, -5)))
    assert not any(value.type.quant for value in front_end.values())


def test_filters_that_resample_in_cascade_are_split_on_request():
    def forward(b, x):
        for _ in range(2):
            x = b.reshape(filtered(b, x, noise(1, 8), step=2), (1, -1))
        return network(b, log_mel(b, by_convolutions(b, x)))

    graph = build(forward, AUDIO)
    assert find_front_end(graph) and not find_front_end(graph, cascades=False)


def log_of_square(b, x):
    return b.emit(ops.Log(), b.add(b.mul(x, x), 1))


NO_FRONT_END = {
    "a log of the input": lambda b, x: network(b, log_of_square(b, x)),
    "a log of a dense layer": lambda b, x: network(b, log_of_square(b, dense(b, x, 32))),
    "short filters": lambda b, x: network(b, log_of_square(b, filtered(b, x, noise(16, 9)))),
    "filters without a log": lambda b, x: network(b, fourier.power(b, by_convolutions(b, x))),
    "a log past the network": lambda b, x: log_of_square(b, network(b, by_convolutions(b, x).real)),
    "an fft inside": lambda b, x: network(b, log_mel(b, by_fft(b, dense(b, x, 96)))),
    "an fft alone": lambda b, x: list(by_fft(b, x)),
}


@pytest.mark.parametrize("name", NO_FRONT_END)
def test_other_models_are_left_whole(name):
    assert not find_front_end(build(NO_FRONT_END[name], AUDIO))


def test_a_transform_of_remembered_audio_is_left_inside():
    def forward(b, old, new):
        return [network(b, log_mel(b, by_fft(b, b.concat([old, new], -1)))), new]

    graph = build(forward, AUDIO, AUDIO)
    assert find_front_end(graph)
    graph.states.append(State("x0", "y1", np.zeros(AUDIO, "float32")))
    assert not find_front_end(graph)
