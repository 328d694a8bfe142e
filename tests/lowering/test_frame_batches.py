import numpy as np
import pytest

from ir import ops
from ir.importers.decompositions import fourier
from lowering.tosa.frame_batches import batch_frames
from tests.graphs import after, build, dense, noise

FRAMES = 49


def bands(b, x, between=lambda b, power: power):
    frames = b.mul(fourier.frames(b, x, 200, 80), np.hanning(200))
    power = between(b, fourier.power(b, fourier.rfft(b, frames, 256)))
    return dense(b, b.narrow(b.emit(ops.Log(), b.add(power, 1)), -1, 2, 100), 16)


def test_frames_are_batched_up_to_an_op_that_mixes_them():
    def forward(b, x):
        levels = bands(b, x)
        return b.sub(levels, b.reduce(ops.ReduceMean, levels, [1]))

    left = after(batch_frames, build(forward, (1, 4040)))
    assert left.count("dense") == left.count("gather") == 4
    assert left[-4:] == ["concat", "reshape", "reduce_mean", "sub"]


@pytest.mark.parametrize(
    "between",
    [
        lambda b, power: b.mul(power, np.abs(noise(FRAMES, 1))),
        lambda b, power: b.pad(b.narrow(power, 1, 1, FRAMES - 1), [(0, 0), (0, 1), (0, 0)]),
        lambda b, power: b.emit(ops.Reverse(1), power),
    ],
)
def test_no_batch_reaches_past_an_op_that_tells_frames_apart(between):
    graph = build(lambda b, x: bands(b, x, between), (1, 4040))
    assert after(batch_frames, graph).count("dense") == 1
