"""Draws one model in float, then again with codes whose ranges come from the float one."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.tflite_files import LiteFile, Tensor, run_on_litert

SAMPLES = 4
BUILTIN = "BUILTIN_WITHOUT_DEFAULT_DELEGATES"  # where reference kernels are missing or wrong
FLOAT = ("float32",)
SIGNED = ("float32", "int8", "int16")
BYTES = ("float32", "int8", "uint8")
ANY = ("float32", "int8", "uint8", "int16")


@dataclass
class Made:
    path: Path
    samples: list[dict]
    expected: list[dict]  # by LiteRT
    steps: dict  # each output's scale, or None
    ops: set[str]


@dataclass(frozen=True)
class Case:
    draw: Callable  # (Sketch) -> the outputs
    storages: tuple[str, ...] = FLOAT  # those that LiteRT has a kernel for
    kernels: str | None = None
    steps: int = 1  # how far a quantized result may lie from LiteRT's

    def make(self, folder, name, storage="float32", seed=0):
        ranges = {}
        for each in dict.fromkeys(("float32", storage)):
            sketch = Sketch(np.random.default_rng([zlib.crc32(name.encode()), seed]), each, ranges)
            outputs = self.draw(sketch)
            outputs = outputs if isinstance(outputs, list) else [outputs]
            path = sketch.file.save(folder / f"{each}.tflite", *outputs)
            samples = [{k: v[i] for k, v in sketch.fed.items()} for i in range(SAMPLES)]
            kernels = BUILTIN if sketch.is_float else "BUILTIN_REF"
            streams = "ASSIGN_VARIABLE" in sketch.file.kinds
            expected = run_on_litert(path, samples, self.kernels or kernels, streams)
            ranges = {key: np.stack([row[key] for row in expected]) for key in expected[0]}
        steps = {x.record.name: x.record.quantization and scale_of(x) for x in outputs}
        return Made(path, samples, expected, steps, sketch.file.kinds)


def scale_of(tensor):
    scales = tensor.record.quantization.scale
    return scales if len(scales) > 1 else float(scales[0])


class Sketch:
    def __init__(self, rng, storage, ranges):
        self.rng, self.storage, self.file, self.fed = rng, storage, LiteFile(), {}
        self.is_float, self._ranges, self._results = storage == "float32", ranges, 0

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def flag(self):
        return bool(self.number(0, 1))

    def one_of(self, *choices):
        return choices[self.number(0, len(choices) - 1)]

    def shape(self, least=1, most=4):
        return tuple(self.number(2, 5) for _ in range(self.number(least, most)))

    def axis(self, shape):
        return self.number(-len(shape), len(shape) - 1)

    def broadcastable(self, shape):
        return tuple(self.one_of(n, n, 1) for n in shape)[self.number(0, len(shape) - 1) :]

    def covering(self, values):
        """How to store values like these."""
        low, high = min(np.min(values), 0), max(np.max(values), 0)
        high = high if high > low else 1
        if self.is_float:
            return {}
        if self.storage == "int16":
            return {"dtype": "int16", "scale": max(-low, high) / 32767}
        scale = (high - low) / 255
        zero_point = round(-low / scale) - 128 * (self.storage == "int8")
        return {"dtype": self.storage, "scale": scale, "zero_point": zero_point}

    def fixed(self, low, high):
        """The power-of-two grid that some kernels insist on."""
        if self.storage == "int16":
            return {"dtype": "int16", "scale": max(-low, high) / 32768}
        return self.covering([low, high - (high - low) / 256])

    def like(self, tensor):
        grid = tensor.record.quantization
        stored = {"scale": grid.scale, "zero_point": grid.zeroPoint[0]} if grid else {}
        return {"dtype": tensor.dtype, **stored}

    def feed(self, values, **stored):
        """An input that takes those values, a sample for each index of axis 0."""
        name = f"x{len(self.fed)}"
        self.fed[name] = values
        return self.file.input(name, values.shape[1:], **{"dtype": values.dtype.name} | stored)

    def x(self, shape, low=-2.0, high=3.0, **stored):
        values = self.rng.uniform(low, high, (SAMPLES, *shape)).astype("float32")
        return self.feed(values, **stored or self.covering([low, high]))

    def among(self, shape, levels):
        """Reals far from the edges of a step function, which rounding would cross."""
        values = self.rng.choice(np.float32(levels), (SAMPLES, *shape))
        values.flat[:2] = min(levels), max(levels)
        return self.feed(values, **self.covering(levels))

    def ids(self, shape, low, high, dtype="int32"):
        return self.feed(self.rng.integers(low, high + 1, (SAMPLES, *shape)).astype(dtype))

    def truths(self, shape):
        return self.feed(self.rng.random((SAMPLES, *shape)) < 0.5)

    def normal(self, *shape, spread=0.5):
        return self.rng.normal(0, spread, shape).astype("float32")

    def const(self, real, **stored):
        stored = stored or self.covering(real)
        if "scale" not in stored:
            return self.file.constant(np.float32(real))
        limits = np.iinfo(stored["dtype"])
        codes = np.round(real / np.squeeze(stored["scale"])) + stored.get("zero_point", 0)
        codes = np.clip(codes.astype(float), limits.min, limits.max)
        return self.file.constant(np.asarray(codes).astype(stored["dtype"]), **stored)

    def weights(self, *shape, axis=None):
        """With one scale for each index of `axis`, where the storage allows that."""
        real = self.normal(*shape)
        if self.storage in ("float32", "uint8"):
            return self.const(real)
        others = tuple(a for a in range(len(shape)) if a != axis)
        scales = np.abs(real).max(others, keepdims=True) / 127
        codes = np.round(real / scales).astype("int8")
        return self.file.constant(codes, scale=scales, axis=axis or 0)

    def bias(self, size, x, weights):
        real = self.normal(size)
        if self.is_float:
            return self.const(real)
        dtype = "int64" if self.storage == "int16" else "int32"
        return self.const(real, dtype=dtype, scale=scale_of(x) * scale_of(weights))

    def result(self, **stored):
        name, self._results = f"y{self._results}", self._results + 1
        return self.file.tensor(name, **stored or self.covering(self._ranges.get(name, 0)))

    def op(self, kind, *operands, options=None, intermediates=(), **stored):
        """An op whose one result is an output."""
        more = {"options": options, "intermediates": intermediates}
        return self.file.op(kind, *operands, results=[self.result(**stored)], **more)[0]

    def move(self, kind, *operands, options=None, count=None):
        """An op whose results are stored like its first real operand."""
        tensors = [x for x in operands if isinstance(x, Tensor)]
        first = next((x for x in tensors if x.dtype == self.storage), tensors[0])
        results = [self.result(**self.like(first)) for _ in range(count or 1)]
        return self.file.op(kind, *operands, options=options, results=results)
