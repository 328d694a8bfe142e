"""Moves a dense layer over a whole sequence into the loop that reads it a step at a time.

The importers project a recurrent layer's input before its loop. That suits an NPU, but the result
is the largest tensor of such a model. Here gather(dense(x), i) becomes dense(gather(x, i)).
"""

from dataclasses import replace

from lowering.c.expressions import Load, with_loads
from lowering.c.fusion import layers_with_one_reader
from lowering.c.layers import FEWEST_PIXELS_FOR_TILES, row_kernel
from lowering.c.steps import Layer, Loop, RowKernel, Step, TileKernel, While, Windows
from lowering.c.translate import Network
from lowering.c.views import Buffer, View


def _is_dense(layer: Layer) -> bool:
    """Whether each pixel of its result depends on that pixel of its input, and on nothing else."""
    kernel, finish = layer.kernel, layer.finish
    windows = kernel.windows
    return (
        isinstance(kernel, TileKernel | RowKernel)
        and kernel.weights.buffer.data is not None
        and not (isinstance(kernel, RowKernel) and kernel.batches > 1)
        and windows.reads_each_pixel
        and windows.input.is_contiguous
        and all(x.buffer is kernel.sums or _is_by_channel(x) for x in finish.loads)
    )


def _is_by_channel(view: View) -> bool:
    return view.values is not None and view.strides[0] == 0


def _gathered_row(step: Step) -> View | None:
    """What a step copies, if that is one whole row of a buffer, by an index."""
    if not isinstance(step, Loop) or not isinstance(step.value, Load) or not step.target.is_whole:
        return None
    view = step.value.view
    if len(view.lookups) != 1 or any(view.lookups[0].indices.strides):
        return None
    is_row = replace(view, lookups=()).is_contiguous and view.lookups[0].stride == view.size
    return view if is_row and not view.offset else None


def _on_rows(layer: Layer, rows: View, target: View) -> Layer:
    windows, shape = Windows.of_rows(rows), (rows.shape[0], layer.finish.target.shape[1])
    kernel = replace(layer.kernel, windows=windows)
    if isinstance(kernel, TileKernel) and windows.pixels < FEWEST_PIXELS_FOR_TILES:
        kernel = row_kernel(windows, kernel.matrix, 0, 0)

    def moved(view: View) -> Load:
        is_sums = view.buffer is layer.kernel.sums
        return Load(kernel.sums_as(shape) if is_sums else replace(view, shape=shape))

    value = with_loads(layer.finish.value, moved)
    return Layer(kernel, Loop(target.reshaped(shape), value, layer.name))


def _sunk(body: list[Step], layers: dict[Buffer, Layer], block: list[Step]) -> list[Step]:
    steps: list[Step] = []
    copies: dict[View, View] = {}  # the gates of a cell share their row
    for step in body:
        row = _gathered_row(step)
        layer = layers.get(row.buffer) if row else None
        if not row or not layer or row.size % layer.finish.target.shape[1]:
            steps.append(step)
            continue
        assert isinstance(step, Loop)
        x, (lookup,) = layer.kernel.windows.input, row.lookups
        shape = row.size // layer.finish.target.shape[1], x.shape[-1]
        indices = replace(lookup.indices, shape=shape, strides=(0, 0))
        lookup = replace(lookup, indices=indices, stride=shape[0] * shape[1])
        source = View(x.buffer, shape, (shape[1], 1), x.offset, (lookup,))
        if source not in copies:
            copies[source] = View.new(x.dtype, shape)
            steps.append(Loop(copies[source], Load(source), layer.name))
        steps.append(_on_rows(layer, copies[source], step.target))
        block.remove(layer)
    return steps


def sink_dense_layers(network: Network) -> None:
    for block, layers in layers_with_one_reader(network):
        dense = {result: layer for result, layer in layers.items() if _is_dense(layer)}
        for loop in [step for step in block if isinstance(step, While)]:
            loop.blocks[1][:] = _sunk(loop.blocks[1], dense, block)
