"""GridSample, as in spatial transformers, optical flow and deformable attention."""

from ir import ops
from ir.builder import Builder
from ir.errors import Unsupported
from ir.graph import Value
from ir.importers.decompositions import indexing
from ir.importers.onnx.converters.layers import channels_first, channels_last
from ir.importers.onnx.node import Node, Table
from ir.ops.base import require


def _places(n: Node, coordinates: Value, size: int, margin: int) -> Value:
    """In pixels. Past the `margin` of zeros nothing changes, so they stop there."""
    half = (size - 1) / 2 if n.get("align_corners") else size / 2
    return n.b.clamp(
        n.b.add(n.b.mul(coordinates, half), (size - 1) / 2), -margin, size - 1 + margin
    )


def _between(b: Builder, first: Value, second: Value, share: Value) -> Value:
    return b.add(first, b.mul(b.sub(second, first), share))


def _grid_sample(n: Node) -> Value:
    b, grid = n.b, n.input(1)
    if len(n.shape(0)) != 4:
        raise Unsupported("it samples no plane")
    batch, channels, height, width = n.shape(0)
    require(grid.rank == 4 and grid.shape[::3] == (batch, 2), "its grid does not suit its input")
    is_nearest = n.choice("mode", "linear", "bilinear", "nearest") == "nearest"
    margin = int(n.choice("padding_mode", "zeros", "border") == "zeros")
    edges = (margin, margin + 1)  # the last place has a neighbour too, whose share is zero
    x = b.pad(channels_last(b, n.input(0)), [(0, 0), edges, edges, (0, 0)])
    pixels, stride = b.reshape(x, (batch, -1, channels)), x.shape[2]

    places = [
        _places(n, b.narrow(grid, 3, axis, 1), size, margin)
        for axis, size in enumerate((width, height))
    ]
    whole = [b.emit(ops.Round() if is_nearest else ops.Floor(), each) for each in places]
    column, row = (b.cast(each, "int32") for each in whole)
    first = b.reshape(b.add(b.mul(row, stride), column), grid.shape[:3])

    def pixel(down: int, right: int) -> Value:
        offset = (margin + down) * stride + margin + right
        return indexing.gather(b, pixels, b.add(first, offset), 1, 1)

    if is_nearest:
        return channels_first(b, pixel(0, 0), 4)
    across, downward = map(b.sub, places, whole)
    upper, lower = (_between(b, pixel(down, 0), pixel(down, 1), across) for down in (0, 1))
    return channels_first(b, _between(b, upper, lower, downward), 4)


CONVERTERS: Table = {"GridSample": _grid_sample}
