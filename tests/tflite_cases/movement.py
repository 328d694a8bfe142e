"""Ops that rearrange, pick or place elements."""

import numpy as np

from tests.tflite_cases.plain import LEVELS
from tests.tflite_cases.sketch import ANY, BYTES, SAMPLES, SIGNED, Case
from tests.tflite_files import options


def reshape(s):
    x, wanted = s.x(shape := s.shape(2)), [shape[-1], -1]
    if s.flag():
        return s.move("RESHAPE", x, wanted)
    return s.move("RESHAPE", x, options=options("Reshape", newShape=wanted))


def pack(s):
    shape, count = s.shape(1, 3), s.number(1, 3)
    chosen = options("Pack", valuesCount=count, axis=s.axis((1, *shape)))
    return s.move("PACK", *(s.x(shape) for _ in range(count)), options=chosen)


def unpack(s):
    axis = s.axis(shape := s.shape())
    chosen = options("Unpack", num=shape[axis], axis=axis)
    return s.move("UNPACK", s.x(shape), options=chosen, count=shape[axis])


def concatenation(s):
    shape, parts = list(s.shape()), []
    axis = s.axis(shape)
    for high in (3.0, 9.0 if s.storage == "uint8" else 3.0, 3.0):  # only uint8 may be rescaled
        shape[axis] = s.number(1, 3)
        parts.append(s.x(shape, -2.0, high))
    return s.move("CONCATENATION", *parts, options=options("Concatenation", axis=axis))


def padding(s, shape, most=2):
    return [[s.number(0, most), s.number(0, most)] for _ in shape]


def pad_v2(s):
    x = s.x(shape := s.shape())
    fill = s.x(()) if s.flag() else s.const(np.float32(1.5), **s.like(x))
    return s.move("PADV2", x, padding(s, shape), fill)


def mirror_pad(s):
    shape, mode = s.shape(), s.number(0, 1)
    edges = padding(s, shape, 1 + mode)
    return s.move("MIRROR_PAD", s.x(shape), edges, options=options("MirrorPad", mode=mode))


def stablehlo_pad(s):
    shape = [n + 2 for n in s.shape()]
    vectors = ([s.number(low, 2) for _ in shape] for low in (-1, -1, 0))
    names = ("edgePaddingLow", "edgePaddingHigh", "interiorPadding")
    chosen = options("StablehloPad", **dict(zip(names, vectors, strict=True)))
    return s.move("STABLEHLO_PAD", s.x(shape), [0.5], options=chosen)


def slice_(s):
    shape = s.shape()
    starts = [s.number(0, n - 1) for n in shape]
    sizes = [s.one_of(-1, s.number(1, n - at)) for n, at in zip(shape, starts, strict=True)]
    return s.move("SLICE", s.x(shape), starts, sizes)


def strided_slice(s):
    shape = [n + 3 for n in s.shape(2, 3)]
    strides = [s.one_of(1, 2, 3, -1, -2) for _ in shape]
    spans = [(s.one_of(0, 1, -99), s.one_of(-1, 4, 99))[:: np.sign(step)] for step in strides]
    masks = {key: s.number(0, 2 ** len(shape) - 1) for key in ("beginMask", "endMask")}
    special = s.one_of("shrinkAxisMask", "ellipsisMask", "newAxisMask", None)
    if special:
        at = s.number(0, len(shape) - 1)
        spans[at], strides[at] = (s.number(-3, 3), 0), 1
        masks = {key: mask & ~(1 << at) for key, mask in masks.items()} | {special: 1 << at}
    begin, end = map(list, zip(*spans, strict=True))
    chosen = options("StridedSlice", **masks)
    return s.move("STRIDED_SLICE", s.x(shape), begin, end, strides, options=chosen)


def strided_window(s):
    """x[i : i + 2]"""
    x, start = s.x((6, 3)), s.ids((1,), 0, 4)
    stop = s.file.op("ADD", start, [2], options=options("Add"), dtype="int32")
    return s.move("STRIDED_SLICE", x, start, stop, [1], options=options("StridedSlice"))


def strided_offset(s):
    chosen = options("StridedSlice", offset=True)
    return s.move("STRIDED_SLICE", s.x((6, 5)), [1, 2], [4, 2], [2, 1], options=chosen)


def dynamic_update_slice(s):
    shape = s.shape()
    patch = s.x([s.number(1, n) for n in shape])
    return s.move("DYNAMIC_UPDATE_SLICE", s.x(shape), patch, s.ids([len(shape)], -1, 4))


def gather(s):
    shape = s.shape(2)
    axis = s.number(0, len(shape) - 1)
    batch = s.number(0, axis)
    picks = s.ids((*shape[:batch], *s.shape(0, 2)), 0, shape[axis] - 1, s.one_of("int32", "int64"))
    chosen = options("Gather", axis=axis - s.one_of(0, len(shape)), batchDims=batch)
    return s.move("GATHER", s.x(shape), picks, options=chosen)


def gather_nd(s):
    shape = s.shape(2)
    return s.move("GATHER_ND", s.x(shape), s.ids((*s.shape(1, 2), s.number(1, len(shape))), 0, 1))


def scatter_nd(s):
    depth = s.number(1, 2)
    places = (
        s.ids((3, depth), 0, 2) if s.flag() else [[2, 0][:depth], [0, 1][:depth], [1, 1][:depth]]
    )
    return s.op("SCATTER_ND", places, s.x((3, *(3, 4, 2)[depth:])), [3, 4, 2])


def sparse_to_dense(s):
    places = np.stack([s.rng.permutation(12)[:4] for _ in range(SAMPLES)])
    pairs = s.feed(np.stack(np.divmod(places, 4), -1).astype("int32"))
    values, unchecked = s.x(s.one_of((4,), ())), options("SparseToDense")
    return s.op("SPARSE_TO_DENSE", pairs, [3, 4], values, 0.5, options=unchecked)


def one_hot(s):
    chosen = options("OneHot", axis=s.number(-1, len(shape := s.shape(1, 2))))
    return s.op("ONE_HOT", s.ids(shape, -1, 4), 5, 2.0, -0.5, options=chosen)


def reverse_sequence(s):
    batch, steps = map(int, s.rng.permutation(len(shape := s.shape(2)))[:2])
    chosen = options("ReverseSequence", seqDim=steps, batchDim=batch)
    return s.move(
        "REVERSE_SEQUENCE", s.x(shape), s.ids([shape[batch]], 0, shape[steps]), options=chosen
    )


def segments(kind):
    def draw(s):
        ids = s.feed(np.int32([s.rng.permutation([0, 1, 1, 2, 2, -1]) for _ in range(SAMPLES)]))
        return s.op(kind, s.x((6, *s.shape(0, 2)), 0.5, 2.0), ids, 3)

    return Case(draw)


def top_k(s, size=7):
    x = s.among((*s.shape(0, 2), size), LEVELS)
    results = [s.result(**s.like(x)), s.result(dtype="int32")]
    return s.file.op("TOPK_V2", x, s.number(1, 4), results=results)


def space_to_batch(s):
    count = s.number(1, 2)
    x = s.x((s.number(1, 2), *(5, 4)[:count], 3))
    return s.move("SPACE_TO_BATCH_ND", x, [2, 3][:count], [[1, 0], [0, 2]][:count])


def batch_to_space(s):
    count = s.number(1, 2)
    x = s.x((12, *(3, 2)[:count], 3))
    return s.move("BATCH_TO_SPACE_ND", x, [2, 3][:count], padding(s, range(count)))


def blocks(kind, table, shape):
    return Case(
        lambda s: s.move(kind, s.x(shape), options=options(table, blockSize=s.number(2, 3))), BYTES
    )


def shape_arithmetic(s):
    """x * range(rank) spread to the shape of x, plus a fill of that shape."""
    f, ids = s.file, {"dtype": "int32"}
    x = s.x((s.number(1, 3), 2, 3))
    shape = f.op("SHAPE", x, options=options("Shape", outType=2), **ids)
    ramp = f.op("CAST", f.op("RANGE", 0, f.op("RANK", x, **ids), 1, **ids))
    spread = f.op("BROADCAST_TO", ramp, f.op("BROADCAST_ARGS", shape, [1, 3], **ids))
    scaled = f.op("MUL", x, spread, options=options("Mul"))
    return s.op("ADD_N", scaled, f.op("FILL", shape, 0.25), f.op("ZEROS_LIKE", x))


CASES = {
    "batch_to_space": Case(batch_to_space, ANY),
    "broadcast_to": Case(lambda s: s.move("BROADCAST_TO", s.x((3, 1)), [2, 3, 4]), ANY),
    "concatenation": Case(concatenation, ANY),
    "depth_to_space": blocks("DEPTH_TO_SPACE", "DepthToSpace", (2, 2, 3, 36)),
    "dilate": Case(
        lambda s: s.move("DILATE", s.x(z := s.shape()), [s.number(1, 3) for _ in z], 1.5)
    ),
    "dynamic_update_slice": Case(dynamic_update_slice, SIGNED),
    "expand_dims": Case(lambda s: s.move("EXPAND_DIMS", s.x(z := s.shape()), s.axis((1, *z))), ANY),
    "fill": Case(lambda s: s.move("FILL", [2, 3], s.x(())), SIGNED),
    "gather": Case(gather, ANY),
    "gather_nd": Case(gather_nd, ANY),
    "matrix_diag": Case(lambda s: s.move("MATRIX_DIAG", s.x(s.shape(1, 3)))),
    "matrix_set_diag": Case(
        lambda s: s.move("MATRIX_SET_DIAG", s.x(z := s.shape(2)), s.x((*z[:-2], min(z[-2:])))),
        BYTES,
    ),
    "mirror_pad": Case(mirror_pad, ANY),
    "one_hot": Case(one_hot),
    "pack": Case(pack, ANY),
    "pad": Case(lambda s: s.move("PAD", s.x(z := s.shape()), padding(s, z)), ANY),
    "pad_v2": Case(pad_v2, ANY),
    "reshape": Case(reshape, ANY),
    "reverse": Case(
        lambda s: s.move("REVERSE_V2", s.x(s.shape(3)), s.one_of([0], [-1], [1, 2])), ANY
    ),
    "reverse_sequence": Case(reverse_sequence),
    "scatter_nd": Case(scatter_nd),
    "segment_sum": Case(lambda s: s.op("SEGMENT_SUM", s.x((5, *s.shape(0, 2))), [0, 0, 1, 2, 2])),
    "shape_arithmetic": Case(shape_arithmetic),
    "slice": Case(slice_, ANY),
    "slice_at_run_time": Case(
        lambda s: s.move("SLICE", s.x((5, 4, 3)), s.ids((3,), 0, 1), [2, 3, 1]), ANY
    ),
    "space_to_batch": Case(space_to_batch, ANY),
    "space_to_depth": blocks("SPACE_TO_DEPTH", "SpaceToDepth", (2, 6, 12, 2)),
    "sparse_to_dense": Case(sparse_to_dense),
    "split": Case(
        lambda s: s.move(
            "SPLIT", s.axis(range(2)), s.x((6, 3)), options=options("Split", numSplits=3), count=3
        ),
        ANY,
    ),
    "split_v": Case(
        lambda s: s.move(
            "SPLIT_V",
            s.x((6, 6)),
            [1, -1, 3],
            s.axis(range(2)),
            options=options("SplitV", numSplits=3),
            count=3,
        ),
        ANY,
    ),
    "squeeze": Case(
        lambda s: s.move(
            "SQUEEZE",
            s.x((1, 3, 1, 2)),
            options=options("Squeeze", squeezeDims=s.one_of([], [-2], [0, 2])),
        ),
        ANY,
    ),
    "stablehlo_pad": Case(stablehlo_pad),
    "strided_offset": Case(strided_offset),
    "strided_slice": Case(strided_slice, ANY),
    "strided_window": Case(strided_window),
    "tile": Case(lambda s: s.move("TILE", s.x(z := s.shape()), [s.number(1, 3) for _ in z]), ANY),
    "top_k": Case(top_k, BYTES),
    "top_k_of_many": Case(lambda s: top_k(s, 40), BYTES),
    "transpose": Case(
        lambda s: s.move("TRANSPOSE", s.x(z := s.shape(2, 5)), s.rng.permutation(len(z)).tolist()),
        ANY,
    ),
    "unpack": Case(unpack, ANY),
    "unsorted_segment_max": segments("UNSORTED_SEGMENT_MAX"),
    "unsorted_segment_min": segments("UNSORTED_SEGMENT_MIN"),
    "unsorted_segment_prod": segments("UNSORTED_SEGMENT_PROD"),
    "unsorted_segment_sum": segments("UNSORTED_SEGMENT_SUM"),
}
