"""Random programs with few outputs, so that steps are fused and buffers reused in many ways."""

import numpy as np
import pytest

from lowering.tosa.flatbuffer import write_flatbuffer
from tests.lowering.c.machines import assert_agrees
from tests.lowering.executor.graphs import Cases

MOST_ELEMENTS = 3000


class Program(Cases):
    """Every value is int8 or int16, has four axes, and keeps codes of many sizes."""

    def scaled(self, x, dtype, bits):
        """Drops about that many bits."""
        shift = (14 if x.type.dtype == "int64" else 30) + bits
        count, one = self.pick(1, x.shape[-1]), 2**14 if x.type.dtype == "int64" else 2**30
        return self.inner(
            "rescale",
            [x],
            dtype,
            multiplier=self.rng.integers(one, one * 3 // 2, count),
            shift=self.rng.integers(shift, shift + 2, count),
            input_zp=0,
            output_zp=self.zero_point(dtype) // 8,
            rounding_mode="DOUBLE_ROUND" if one > 2**14 and self.pick(0, 1) else "SINGLE_ROUND",
        )

    def narrowed(self, x, source, bits):
        dtype = self.pick("int8", "int8", "int16")
        return self.scaled(x, dtype, bits + np.iinfo(source).bits - np.iinfo(dtype).bits)

    def add(self, x, earlier):
        fits = [
            y for y in earlier if all(m in (1, n) for m, n in zip(y.shape, x.shape, strict=True))
        ]
        y = self.pick(*fits[-3:])
        wide = [self.scaled(z, "int32", np.iinfo(z.type.dtype).bits - 16) for z in (x, y)]
        return self.narrowed(self.inner(self.pick("add", "sub", "maximum"), wide), "int16", 0)

    def convolve(self, x, _):
        kernel, pad, counts = self.sizes(2, 1, 3), [], []
        stride = tuple(self.pick(1, 1, 2) if n % 2 else 1 for n in x.shape[1:3])
        for size, k, step in zip(x.shape[1:3], kernel, stride, strict=True):
            before = int(self.rng.integers(k))
            pad += [before, k - 1 - before]
            counts.append((size - 1) // step + 1)
        depth, dtype = x.shape[-1], x.type.dtype
        channels = self.pick(depth, depth, 3, 8, 16)
        kind, stored = "conv2d", (channels, *kernel, depth)
        if self.pick(False, True):
            kind, stored, channels = "depthwise_conv2d", (*kernel, depth, 1), depth
        wide = "int32" if dtype == "int8" else "int64"
        operands = [x, self.const(stored, "int8"), self.const((channels,), wide, -99, 99)]
        geometry = {"pad": tuple(pad), "stride": stride, "dilation": (1, 1)}
        origins = {"input_zp": self.zero_point(dtype) // 8, "weight_zp": 0}
        total = self.inner(
            kind, operands, wide, (x.shape[0], *counts, channels), **geometry, **origins
        )
        return self.narrowed(total, dtype, 6 + int(np.log2(np.prod(stored) / channels) / 2))

    def move(self, x, _):
        shape, axis = np.array(x.shape), int(self.rng.integers(4))
        order = tuple(self.rng.permutation(4).tolist())
        start = [int(self.rng.integers(n)) // 3 for n in shape]
        size = (shape - start - (shape > 4) * self.pick(0, 1)).tolist()
        padding = np.array([0, 0, *self.sizes(4, 0, 1), 0, self.pick(0, 0, 3)])
        doubled = shape * (1 + (np.arange(4) == axis))
        kind, operands, result, attributes = self.pick(
            ("transpose", [x], shape[list(order)], {"perms": order}),
            ("reshape", [x], shape[list(order)], {"shape": tuple(shape[list(order)].tolist())}),
            ("reverse", [x], shape, {"axis": axis}),
            ("slice", [x], np.array(size), {"start": start, "size": size}),
            (
                "pad",
                [x],
                shape + padding[::2] + padding[1::2],
                {"padding": padding, "pad_const": 5},
            ),
            ("concat", [x, self.inner("bitwise_not", [x])], doubled, {"axis": axis}),
        )
        return self.inner(kind, operands, x.type.dtype, result.tolist(), **attributes)

    def pool(self, x, _):
        kernel = tuple(min(n, self.pick(2, 3)) for n in x.shape[1:3])
        left = [n - k for n, k in zip(x.shape[1:3], kernel, strict=True)]
        stride = tuple(1 if n % 2 else 2 for n in left)
        counts = [n // step + 1 for n, step in zip(left, stride, strict=True)]
        shape = (x.shape[0], *counts, x.shape[3])
        geometry = {"kernel": kernel, "stride": stride, "pad": (0,) * 4}
        return self.inner("max_pool2d", [x], x.type.dtype, shape, **geometry)

    def center(self, x, _):
        axis = int(self.rng.integers(4))
        shape = [1 if i == axis else n for i, n in enumerate(x.shape)]
        peak = self.inner("reduce_max", [x], x.type.dtype, shape, axis=axis)
        return self.inner("bitwise_xor", [x, peak])

    def chain(self, length):
        values = [self.input((self.pick(1, 2), 7, 5, self.pick(4, 8, 9)), "int8")]
        while len(values) <= length:
            usual = [self.add, self.convolve, self.move]
            step = self.pick(*usual, *usual, self.pool, self.center)
            x = step(values[-1], values)
            if x.type.size <= MOST_ELEMENTS:
                values.append(x)
        self.graph.add_output(values[-1].name, values[-1])


@pytest.mark.parametrize("seed", range(2))
def test_random_programs(seed):
    program = Program(seed)
    for _ in range(5):
        program.chain(8)
    assert_agrees(write_flatbuffer(program.graph), program.feeds, ["host"], "-O0")
