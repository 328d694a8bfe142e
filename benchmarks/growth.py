"""Time and peak memory at a usual size and at ten times it, in samples, ops and weights.

python -m benchmarks.growth [--effort fast] [--scheme float32]
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measure import measure
from tests.tflite_files import LiteFile, options

# name: (layers, channels, image side, samples)
SIZES = {
    "100 samples": (10, 32, 96, 100),
    "1,000 samples": (10, 32, 96, 1000),
    "500 ops": (500, 16, 8, 100),
    "5,000 ops": (5000, 16, 8, 100),
    "50 MB of weights": (2, 2500, 1, 100),
    "500 MB of weights": (20, 2500, 1, 100),
}


def write_chain(path: Path, layers: int, channels: int, side: int) -> None:
    """1x1 convolutions that each rotate the channels, so that no depth makes the signal fade."""
    rng, file, shape = np.random.default_rng(0), LiteFile(), (1, side, side, channels)
    rotation = np.linalg.qr(rng.normal(size=(channels, channels)))[0].astype("float32")
    x, how = file.input("x", shape), options("Conv2D", strideW=1, strideH=1)
    for _ in range(layers):
        weights = rng.permutation(rotation).reshape(channels, 1, 1, channels)
        x = file.op("CONV_2D", x, weights, np.zeros(channels, "float32"), options=how, shape=shape)
    file.save(path, x)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--effort", default="balanced")
    parser.add_argument("--scheme", default="int8")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="*", default=list(SIZES))
    given = parser.parse_args()
    for name in given.only:
        layers, channels, side, count = SIZES[name]
        with tempfile.TemporaryDirectory() as folder:
            model, samples = Path(folder, "model.tflite"), Path(folder, "samples.npy")
            write_chain(model, layers, channels, side)
            shape = (count, side, side, channels)
            np.save(samples, np.random.default_rng(1).standard_normal(shape, np.float32))
            chosen = {"effort": given.effort, "scheme": given.scheme}
            rounds = [measure(model, samples, chosen) for _ in range(given.rounds)]
        seconds, peak = statistics.median(r.in_all for r in rounds), max(r.peak_gb for r in rounds)
        print(f"{name:18} {seconds:6.1f} s {peak:5.2f} GB", flush=True)


if __name__ == "__main__":
    main()
