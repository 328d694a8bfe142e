"""Time and peak memory at a usual size and at ten times it, and with long attention.

python -m benchmarks.growth [--effort fast] [--scheme float32] [--threads 16]
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measure import measure
from ir.types import Shape
from tests.onnx_files import model_of, save
from tests.tflite_files import LiteFile, options


def write_chain(folder: Path, layers: int, channels: int, side: int) -> tuple[Path, Shape]:
    """1x1 convolutions that each rotate the channels, so that no depth makes the signal fade."""
    rng, file, shape = np.random.default_rng(0), LiteFile(), (1, side, side, channels)
    rotation = np.linalg.qr(rng.normal(size=(channels, channels)))[0].astype("float32")
    x, how = file.input("x", shape), options("Conv2D", strideW=1, strideH=1)
    for _ in range(layers):
        weights = rng.permutation(rotation).reshape(channels, 1, 1, channels)
        x = file.op("CONV_2D", x, weights, np.zeros(channels, "float32"), options=how, shape=shape)
    return file.save(folder / "model.tflite", x), shape


def write_onnx_chain(folder: Path, layers: int, channels: int, side: int) -> tuple[Path, Shape]:
    """The same chain with channels first, so that each layer comes with two transposes."""
    rng, shape = np.random.default_rng(0), (1, channels, side, side)
    rotation = np.linalg.qr(rng.normal(size=(channels, channels)))[0].astype("float32")
    weights = {f"w{i}": rng.permutation(rotation)[..., None, None] for i in range(layers)}
    nodes = " ".join(f"x{i + 1} = Conv(x{i}, w{i})" for i in range(layers))
    text = f"(float{list(shape)} x0) => (float[] x{layers}) {{ {nodes} }}"
    return save(folder, model_of(text, **weights)), shape


def write_encoder(folder: Path, layers: int, heads: int, tokens: int) -> tuple[Path, Shape]:
    """A SavedModel of a transformer's encoder, with random weights and heads of 64."""
    import keras  # late: it loads TensorFlow

    keras.utils.set_random_seed(0)
    width = 64 * heads
    x = first = keras.Input((tokens, width), batch_size=1)
    for _ in range(layers):
        normed = keras.layers.LayerNormalization()(x)
        x += keras.layers.MultiHeadAttention(heads, 64)(normed, normed)
        hidden = keras.layers.Dense(4 * width, "gelu")(keras.layers.LayerNormalization()(x))
        x += keras.layers.Dense(width)(hidden)
    model = keras.Model(first, keras.layers.LayerNormalization()(x))
    model.export(folder / "model", verbose=False)
    return folder / "model", (1, tokens, width)


# name: (what writes the model, its sizes, samples)
SIZES = {
    "100 samples": (write_chain, (10, 32, 96), 100),
    "1,000 samples": (write_chain, (10, 32, 96), 1000),
    "500 ops": (write_chain, (500, 16, 8), 100),
    "5,000 ops": (write_chain, (5000, 16, 8), 100),
    "50 MB of weights": (write_chain, (2, 2500, 1), 100),
    "500 MB of weights": (write_chain, (20, 2500, 1), 100),
    "500 ONNX ops": (write_onnx_chain, (500, 16, 8), 100),
    "5,000 ONNX ops": (write_onnx_chain, (5000, 16, 8), 100),
    "50 MB of ONNX": (write_onnx_chain, (2, 2500, 1), 100),
    "500 MB of ONNX": (write_onnx_chain, (20, 2500, 1), 100),
    "1,500 tokens": (write_encoder, (4, 6, 1500), 8),  # the shape of Whisper-tiny
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--effort", default="balanced")
    parser.add_argument("--scheme", default="int8")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="*", default=list(SIZES))
    given = parser.parse_args()
    for name in given.only:
        write, sizes, count = SIZES[name]
        with tempfile.TemporaryDirectory() as folder:
            (model, shape), samples = write(Path(folder), *sizes), Path(folder, "samples.npy")
            rng = np.random.default_rng(1)
            np.save(samples, rng.standard_normal((count, *shape[1:]), np.float32))
            chosen = {"effort": given.effort, "scheme": given.scheme}
            rounds = [
                measure(model, samples, chosen, threads=given.threads) for _ in range(given.rounds)
            ]
        seconds, peak = statistics.median(r.in_all for r in rounds), max(r.peak_gb for r in rounds)
        cpu = statistics.median(r.cpu_seconds for r in rounds)
        print(f"{name:18} {seconds:6.1f} s {cpu:6.1f} CPU s {peak:5.2f} GB", flush=True)


if __name__ == "__main__":
    main()
