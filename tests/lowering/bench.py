"""A graph of many small cases, each with what it should give, checked in one run."""

import math

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.evaluator import evaluate_op
from ir.graph import Graph
from ir.types import Quantization, TensorType, quantized
from ir.verifier import verify
from lowering.targets import TARGETS
from lowering.tosa.chunks import ChunkedModel
from lowering.tosa.cleanup import clean_up
from lowering.tosa.executor import Executor
from lowering.tosa.flatbuffer import write_flatbuffer
from lowering.tosa.legalize import legalize
from lowering.tosa.mlir import write_mlir
from tests.lowering import consumers

CODES = ("int8", "int16")
MIXES = [(source, result) for source in CODES for result in CODES]
KINDS = [("float32", "float32"), *MIXES]


class Bench:
    def __init__(self, seed=0, target="tosa"):
        self.rng, self.target = np.random.default_rng(seed), TARGETS[target]
        self.graph = Graph()
        self.b = Builder(self.graph, layer="layer")
        self.feeds, self.reals, self.expected = [], {}, []

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def sizes(self, count, low, high):
        return tuple(self.rng.integers(low, high + 1, count).tolist())

    def type_for(self, shape, kind, low, high):
        if kind == "float32":
            return TensorType(shape)
        low, high = min(low, 0), max(high, 0)
        if kind == "int16":
            return quantized(shape, kind, np.float32(max(-low, high) / 32767 or 1))
        scale = np.float32((high - low) / 255 or 1)
        return quantized(shape, kind, scale, round(-128 - low / scale))

    def feed(self, stored, type):
        stored = np.asarray(stored, type.dtype).reshape(type.shape)
        value = self.graph.add_input(f"in{len(self.feeds)}", type)
        self.feeds.append(stored)
        self.reals[value] = type.decode(stored)
        return value

    def plain(self, data, dtype="int32"):
        return self.feed(data, TensorType(np.shape(data), dtype))

    def input(self, shape, kind, low=None, high=None):
        """Random reals, in a type that just holds their range."""
        low = -self.rng.uniform(0.5, 4) if low is None else low
        high = self.rng.uniform(0.5, 4) if high is None else high
        type = self.type_for(shape, kind, low, high)
        return self.feed(type.encode(self.rng.uniform(low, high, shape)), type)

    def all_codes(self, kind, low, high):
        limits = np.iinfo(kind)
        codes = np.arange(limits.min, limits.max + 1)
        return self.feed(codes, self.type_for(codes.shape, kind, low, high))

    def const(self, stored, type=None):
        value = self.b.const(stored, type)
        self.reals[value] = ops.constant(value)
        return value

    def weights(self, x, shape, per_channel=True, zero_point=0):
        """Weights and a bias for an input."""
        if not x.type.quant:
            return self.const(self.rng.normal(size=shape)), self.const(
                self.rng.normal(size=shape[0])
            )
        scales = self.rng.uniform(0.002, 0.01, shape[0] if per_channel else 1).astype("float32")
        quant = Quantization(tuple(scales.tolist()), zero_point)
        weights = self.const(self.rng.integers(-127, 128, shape), TensorType(shape, "int8", quant))
        return weights, self.bias(x, weights, self.rng.integers(-50, 50, shape[0]) / x.type.scale)

    def bias(self, x, weights, codes):
        scales = tuple(scale * x.type.scale for scale in weights.type.quant.scales)
        dtype = "int32" if x.type.dtype == "int8" else "int64"
        return self.const(codes, TensorType(weights.shape[:1], dtype, Quantization(scales)))

    def truth(self, op, operands):
        reals = [self.reals[x] for x in operands]
        exact = isinstance(op, ops.Pointwise | ops.Cast | ops.Comparison)
        wide = [x.astype("float64") if x.dtype.kind == "f" and not exact else x for x in reals]
        return evaluate_op(op, wide)

    def case(self, op, *operands, out=None, steps=0.52):
        """`out` is a type, or a kind whose range then clips the largest results a little.

        A result of codes may be `steps` from the unrounded truth.
        """
        truth = self.truth(op, operands)
        if isinstance(out, str):
            finite = truth[np.isfinite(truth)] * 0.9
            out = self.type_for(truth.shape, out, finite.min(initial=0), finite.max(initial=0))
        value = self.b.emit(op.detached(), *operands, like=out)
        self.reals[value] = truth
        return self.expect(value, truth, steps)

    def expect(self, value, truth, steps=0.52):
        label = f"{value.op and value.op.attributes()} {value.op and value.op.operands} -> {value}"
        self.graph.add_output(f"out{len(self.expected)}", value)
        self.expected.append((f"{value.op and value.op.name} {label}", value.type, truth, steps))
        return value

    def lower(self, rounding="auto", source_quantized=False, clean=True):
        legalize(self.graph, self.target, rounding, source_quantized)
        verify(self.graph)
        self.rewrites = clean_up(self.graph, self.target) if clean else None
        verify(self.graph)
        self.flatbuffer, self.mlir = write_flatbuffer(self.graph), write_mlir(self.graph)
        return self

    def run(self):
        integer_only = all(value.type.dtype != "float32" for value in self.graph.values())
        for text in (self.mlir, consumers.read_back(self.flatbuffer)):
            consumers.validate(text, integer_only)
        whole = consumers.run_reference(self.flatbuffer, self.feeds)
        in_pieces = ChunkedModel(self.flatbuffer, ops_a_piece=5).run(
            consumers.run_reference, self.feeds
        )
        np.testing.assert_equal(in_pieces, whole)
        executor = Executor(self.flatbuffer)
        twice = executor.run([np.stack([x, x]) for x in self.feeds])
        for index, (got, wanted) in enumerate(zip(twice, whole, strict=True)):
            for row in got:
                consumers.assert_same(row, wanted, executor.is_exact, f"output {index}")
        return whole

    def check(self, **options):
        """Gives what the reference model computed."""
        has_floats = any(v.type.dtype == "float32" for v in self.graph.values())
        results = self.lower(**options).run()
        assert has_floats or b"f32>" not in self.mlir
        faults = [
            f"{label}: {fault}"
            for (label, type, truth, steps), got in zip(self.expected, results, strict=True)
            if (fault := _fault(type, truth, np.asarray(got), steps))
        ]
        assert not faults, "\n".join(faults)
        return results

    def kinds(self):
        return [op.name.removeprefix("tosa.") for op in self.graph.body.ops if op.name != "const"]


def _fault(type, truth, got, steps):
    if got.shape != type.shape:
        return f"shape {got.shape}"
    if not type.is_real:
        return None if np.array_equal(got, truth) else f"{got} for {truth}"
    defined = np.isfinite(truth) if type.dtype == "float32" else ~np.isnan(truth)
    truth, got = truth[defined].astype("float64"), got[defined].astype("float64")
    if type.quant:
        wanted = (truth / type.scale + type.zero_point).clip(*type.code_range)
        error = np.abs(got - wanted).max(initial=0)
        return None if error <= steps else f"{error:.2f} steps off"
    noise, signal = np.sum((got - truth) ** 2), np.sum(truth**2)
    return None if noise <= signal * 1e-10 else f"{10 * math.log10(signal / noise):.1f} dB"
