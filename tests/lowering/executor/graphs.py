"""Graphs of bare TOSA ops, whose batches are run on the executor and on the reference model."""

import numpy as np
import pytest

from ir.builder import Builder
from ir.errors import TosaqError
from ir.graph import Graph
from ir.types import TensorType
from lowering.tosa.dialect import Tosa
from lowering.tosa.executor import Executor
from lowering.tosa.flatbuffer import write_flatbuffer
from lowering.tosa.reference_model import ReferenceModel
from tests.lowering import consumers

SAMPLES = 3
INTEGERS = ("int8", "int16", "int32")
RESCALE = {"input_zp": 0, "output_zp": 0, "rounding_mode": "SINGLE_ROUND"}


class Cases:
    """Every op that it is given becomes an output."""

    def __init__(self, seed=0):
        self.rng, self.graph, self.feeds = np.random.default_rng(seed), Graph(), []
        self.b = Builder(self.graph, layer="layer")
        self.int48_shift = 4

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def sizes(self, count, low, high):
        return tuple(self.rng.integers(low, high + 1, count).tolist())

    def random(self, shape, dtype, low=None, high=None):
        """A fifth of the integers are the ends of their range, and others are of every size."""
        if dtype == "bool":
            return self.rng.random(shape) < 0.5
        if dtype == "float32":
            return self.rng.uniform(-4 if low is None else low, high or 4, shape).astype(dtype)
        low = np.iinfo(dtype).min if low is None else low
        high = np.iinfo(dtype).max if high is None else high
        even = self.rng.integers(low, high + 1, shape)
        small = (even >> self.rng.integers(0, int(high).bit_length() + 1, shape)).clip(low, high)
        way = self.rng.choice(4, shape, p=[0.5, 0.3, 0.1, 0.1])
        return np.asarray(np.choose(way, [even, small, low, high]), dtype)

    def feed(self, samples):
        self.feeds.append(samples)
        type = TensorType(samples.shape[1:], samples.dtype.name)
        return self.graph.add_input(f"in{len(self.feeds)}", type)

    def input(self, shape, *kind):
        return self.feed(self.random((SAMPLES, *shape), *kind))

    def const(self, shape, dtype, *bounds):
        return self.b.const(self.random(shape, dtype, *bounds), TensorType(shape, dtype))

    def either(self, *description):
        return self.pick(self.input, self.const)(*description)

    def zero_point(self, dtype):
        return int(self.random((), dtype)) if dtype == "int8" else 0

    def inner(self, kind, operands, dtype=None, result=None, **attributes):
        """By default its result is of the last operand's type, and of their broadcast shape."""
        if result is None:
            result = np.broadcast_shapes(*(x.shape for x in operands))
        type = TensorType(tuple(result), dtype or operands[-1].type.dtype)
        return self.b.insert(Tosa(f"tosa.{kind}", attributes), operands, [type], hint=kind)[0]

    def op(self, *description, **attributes):
        shown = value = self.inner(*description, **attributes)
        if value.type.dtype == "int64":  # which the reference model cannot hand out
            factor = {"multiplier": [1], "shift": [self.int48_shift]}
            shown = self.inner("rescale", [value], "int32", **factor, **RESCALE)
        self.graph.add_output(value.name, shown)
        return value

    def rescale(self, x, dtype, shifts, make=None):
        count, bits = self.pick(1, x.shape[-1]), 15 if x.type.dtype == "int64" else 31
        return (make or self.op)(
            "rescale",
            [x],
            dtype,
            multiplier=self.random((count,), "int32", 0, 2**bits - 1),
            shift=self.rng.integers(shifts[0], shifts[1] + 1, count),
            input_zp=self.zero_point(x.type.dtype),
            output_zp=self.zero_point(dtype),
            rounding_mode=self.pick(
                "SINGLE_ROUND", "DOUBLE_ROUND" if bits == 31 else "SINGLE_ROUND"
            ),
        )

    def check(self):
        assert_agrees(write_flatbuffer(self.graph), self.feeds, self.graph.body.outputs)

    def check_undefined(self):
        """Only the last sample is."""
        flatbuffer = write_flatbuffer(self.graph)
        assert_agrees(flatbuffer, [x[:-1] for x in self.feeds])
        # Some divisions and indices abort the reference model before it can say so.
        refused = pytest.raises(TosaqError, match=r"TOSA_UNPREDICTABLE|status -[68]")
        with ReferenceModel(flatbuffer) as reference, refused:
            reference.run([x[-1] for x in self.feeds])
        with pytest.raises(TosaqError, match=r"no defined result .*layer") as refusal:
            Executor(flatbuffer).run(self.feeds)
        assert refusal.value.code == "verification_failed"


def assert_agrees(flatbuffer, feeds, outputs=None):
    before = [x.copy() for x in feeds]
    executor = Executor(flatbuffer)
    found = executor.run(feeds)
    np.testing.assert_equal(feeds, before)
    for sample in range(len(feeds[0])):
        wanted = consumers.run_reference(flatbuffer, [x[sample] for x in feeds])
        for index, (got, one) in enumerate(zip(found, wanted, strict=True)):
            op = outputs and outputs[index].op
            label = f"{op.name} {op.attrs} {op.operands}" if op else f"output {index}"
            consumers.assert_same(got[sample], one, executor.is_exact, label)
