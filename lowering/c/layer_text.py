"""Writes a layer as C: for each tile, a kernel makes the sums, and the fused loop finishes them.

Each part is a function with its sizes fixed, which all layers of those sizes share.
"""

from dataclasses import astuple

from lowering.c import code_size
from lowering.c.expressions import Load, with_loads
from lowering.c.layers import rounded_up
from lowering.c.loop_text import Level, LoopWriter
from lowering.c.steps import Kernel, Layer, Loop, RowKernel, TileKernel, Windows
from lowering.c.unit import C_TYPES, Pointers, Unit, braced
from lowering.c.views import Buffer, View

Lines = list[str]
_MOST_UNROLLED_NODES = 24
_FEWEST_SUMS_FOR_A_CALL = 128  # fewer are finished in line, which is quicker and takes more flash


def _window(windows: Windows) -> Lines:
    x, width = windows.input, windows.input.buffer.itemsize
    axes = [
        "    {" + ", ".join(map(str, (size, stride * width, *astuple(axis)))) + "},"
        for axis, size, stride in zip(windows.axes, x.shape[1:4], x.strides[1:4], strict=True)
    ]
    rest = f"    {x.shape[0]}, {x.strides[0] * width}, {x.shape[-1] * width}, {windows.fill}"
    return ["static const window w = {", *axes, rest, "};"]


def _weights(unit: Unit, kernel: Kernel, depth: int) -> tuple[Lines, str]:
    """What prepares the weights from channel `first` on, and where they are then."""
    if kernel.is_int4:
        unit.headers.add("int4.h")
        size = kernel.weights.shape[1]
        block = f"weights + first / {kernel.channels} * {size}"
        return [f"widen_int4({block}, {size}, widened);"], "widened"
    start = f"weights + {kernel.weights.offset}" if kernel.weights.offset else "weights"
    if isinstance(kernel, RowKernel) and kernel.batches > 1:
        rows = kernel.windows.pixels // kernel.batches
        start += f" + pixel / {rows} * {kernel.weights.size // kernel.batches}"
    return [], f"{start} + first * {depth}"


def _tiles(unit: Unit, kernel: TileKernel) -> tuple[Lines, Lines]:
    """What runs for each tile of pixels, and then for each block of its channels."""
    unit.headers.add("tiles.h")
    windows = kernel.windows
    depth, width = rounded_up(windows.depth, 4), windows.input.buffer.itemsize
    pack = unit.helper(
        "pack",
        "const i8 *input, int pixel, int pixels, i8 *patches, i8 *staging",
        [*_window(windows), f"pack_tile(&w, input, {width}, pixel, pixels, patches, staging);"],
        code_size.of_windows(kernel),
    )
    sums = unit.helper(
        "sums",
        "const i8 *patches, const i8 *weights, int channels, i32 *sums",
        [f"tile_sums(patches, {width}, weights, {depth}, channels, sums, {kernel.channels});"],
        code_size.of_sums(kernel),
    )
    widen, weights = _weights(unit, kernel, depth)
    for_tile = [f"{pack}(input, pixel, pixels, patches, staging);"]
    return for_tile, [*widen, f"{sums}(patches, {weights}, channels, sums);"]


def _rows(unit: Unit, kernel: RowKernel) -> tuple[Lines, Lines]:
    unit.headers.add("rows.h")
    windows = kernel.windows
    source, weight = C_TYPES[windows.input.dtype], C_TYPES[kernel.weights.dtype]
    if source == "i8":
        start = f"row_sums_i8(x, {kernel.input_zero}, weights, {kernel.weight_zero}"
    elif weight == "i8":
        start = f"row_sums_i16_i8(x, weights, {kernel.weight_zero}"
    else:
        start = f"row_sums_{source}(x, weights"
    operands = f"const {source} *x, const {weight} *weights"
    sums = unit.helper(
        "sums",
        f"{operands}, int channels, {C_TYPES[kernel.sums.dtype]} *sums",
        [f"{start}, {windows.depth}, channels, sums);"],
        code_size.of_sums(kernel),
    )
    for_tile = _window(windows)
    if windows.is_pointwise:
        for_tile.append("const void *const row = input + corner_of(&w, pixel).offset;")
    else:
        lines = [*for_tile, "gather_window(&w, input, pixel, row);"]
        size = code_size.of_windows(kernel)
        gather = unit.helper("gather", "const i8 *input, int pixel, void *row", lines, size)
        for_tile = [f"{gather}(input, pixel, row);"]
    widen, weights = _weights(unit, kernel, windows.depth)
    return for_tile, [*widen, f"{sums}(row, {weights}, channels, sums);"]


def _depthwise(unit: Unit, kernel: Kernel) -> tuple[Lines, Lines]:
    unit.headers.add("depthwise.h")
    windows = kernel.windows
    width, type = windows.input.buffer.itemsize, C_TYPES[kernel.sums.dtype]
    codes = f"x, {width}" if type == "i32" else "x"
    rest = f"const {C_TYPES[kernel.weights.dtype]} *weights, int channels, {type} *sums"
    sums = unit.helper(
        "sums",
        f"const i8 *x, const i32 *taps, {rest}",
        [f"depthwise_sums_{type}({codes}, taps, {windows.taps}, weights, channels, sums);"],
        code_size.of_sums(kernel),
    )
    one_pixel = [
        "list_taps(&w, corner_of(&w, pixel + p), outside, taps);",
        f"{sums}(x, taps, weights, channels, sums + p * {kernel.channels});",
    ]
    tile = unit.helper(
        "depthwise",
        f"const i8 *x, int outside, int pixel, int pixels, i32 *taps, {rest}",
        [*_window(windows), *braced("for (int p = 0; p < pixels; p++)", one_pixel)],
        code_size.of_windows(kernel),
    )
    _, weights = _weights(unit, kernel, windows.taps)
    source = f"input + first * {width}, (int)((const i8 *)outside - input)"
    return [], [f"{tile}({source}, pixel, pixels, taps, {weights}, channels, sums);"]


def _finish(unit: Unit, layer: Layer, pointers: Pointers, pixels: int) -> str:
    """The call that finishes a tile. Pixels are its inner loop, to share a channel's constants."""
    kernel, total = layer.kernel, layer.finish.target.shape[1]
    names: dict[Buffer, str] = {}
    parameters, arguments = [], []

    def as_parameter(view: View, name: str = "") -> View:
        is_sums, buffer = view.buffer is kernel.sums, Buffer(view.dtype, view.size)
        names[buffer] = name or ("sums" if is_sums else f"x{len(names)}")
        parameters.append(f"{'' if name else 'const '}{C_TYPES[view.dtype]} *{names[buffer]}")
        moves = zip(("pixel", "first"), view.strides, strict=True)
        terms = [f"{index} * {stride}" for index, stride in moves if stride and not is_sums]
        offset = " + ".join([*terms, str(view.offset)] if view.offset else terms)
        start = pointers.name(view.buffer)
        arguments.append(f"opaque({start} + ({offset}))" if offset else start)
        return View(buffer, view.shape, view.strides)

    target = as_parameter(layer.finish.target, "out")
    loop = Loop(target, with_loads(layer.finish.value, lambda view: Load(as_parameter(view))))
    channels: int | str = kernel.channels
    if total % kernel.channels:
        channels = "channels"
        parameters.append("int channels")
        arguments.append("channels")
    unrolls = pixels == kernel.pixels > 1 and len(loop.nodes) <= _MOST_UNROLLED_NODES
    levels = [Level(1, "c", channels), Level(0, "p", pixels, unrolls)]
    lines = LoopWriter(unit, loop, levels, Pointers(unit, names)).statement(layer.accumulates)
    linkage = "INLINE" if kernel.sums.size < _FEWEST_SUMS_FOR_A_CALL else "OUTLINED"
    size = code_size.of_loop(loop, unrolls)
    name = unit.helper("finish", ", ".join(parameters), lines, size, linkage)
    return f"{name}({', '.join(arguments)});"


def _pieces(index: str, name: str, total: int, size: int, lines: Lines) -> Lines:
    count = f"at_most({total} - {index}, {size})" if total % size else size
    opening = f"for (int {index} = 0; {index} < {total}; {index} += {size})"
    return braced(opening, [f"const int {name} = {count};", *lines])


def layer_lines(unit: Unit, layer: Layer) -> Lines:
    kernel, pointers, x = layer.kernel, Pointers(unit), layer.kernel.windows.input
    start = unit.arena.offsets[x.buffer] + x.offset * x.buffer.itemsize
    lines = [f"const i8 *const input = (const i8 *)at(arena, {start});"]
    named = {"weights": kernel.weights.buffer, "sums": kernel.sums, **kernel.scratch}
    for name, buffer in named.items():
        pointers.name(buffer, name)
    if isinstance(kernel, TileKernel):
        for_tile, for_block = _tiles(unit, kernel)
    elif isinstance(kernel, RowKernel):
        for_tile, for_block = _rows(unit, kernel)
    else:
        for_tile, for_block = _depthwise(unit, kernel)
        lines.append(f"memset(outside, {kernel.windows.fill}, {named['outside'].nbytes});")

    pixels, channels = layer.finish.target.shape
    whole, rest = divmod(pixels, kernel.pixels)
    finish = _finish(unit, layer, pointers, kernel.pixels if whole else rest)
    if whole and rest:
        for_block.append(f"if (pixels == {kernel.pixels}) {finish}")
        finish = f"else {_finish(unit, layer, pointers, rest)}"
    for_tile += _pieces("first", "channels", channels, kernel.channels, [*for_block, finish])
    if kernel.pixels > 1:
        lines += _pieces("pixel", "pixels", pixels, kernel.pixels, for_tile)
    else:
        lines += braced(f"for (int pixel = 0; pixel < {pixels}; pixel++)", for_tile)
    return pointers.declarations + lines
