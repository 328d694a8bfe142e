"""Writes a layer as C: for each tile, a kernel makes the sums, and the fused loop finishes them."""

from dataclasses import astuple

from lowering.c import code_size
from lowering.c.layers import rounded_up
from lowering.c.loop_text import Level, LoopWriter
from lowering.c.steps import DepthwiseKernel, Kernel, Layer, RowKernel, TileKernel, Windows
from lowering.c.unit import C_TYPES, Pointers, Unit, braced

Lines = list[str]
_TILE = "unsigned char *arena, int pixel, int pixels, int first, int channels"


def _window(windows: Windows) -> Lines:
    x, width = windows.input, windows.input.buffer.itemsize
    axes = [
        "    {" + ", ".join(map(str, (size, stride * width, *astuple(axis)))) + "},"
        for axis, size, stride in zip(windows.axes, x.shape[1:4], x.strides[1:4], strict=True)
    ]
    rest = f"    {x.strides[0] * width}, {x.shape[-1] * width}, {windows.fill}"
    return ["static const window w = {", *axes, rest, "};"]


def _block_of_weights(kernel: Kernel, depth: int, pointers: Pointers) -> tuple[Lines, str]:
    """What prepares the weights from channel `first` on, and where they are then."""
    weights = pointers.name(kernel.weights.buffer, "weights")
    if kernel.is_int4:
        widened, size = pointers.name(kernel.scratch["widened"], "widened"), kernel.weights.shape[1]
        block = f"{weights} + first / {kernel.channels} * {size}"
        return [f"widen_int4({block}, {size}, {widened});"], widened
    start = f"{weights} + {kernel.weights.offset}" if kernel.weights.offset else weights
    if isinstance(kernel, RowKernel) and kernel.batches > 1:
        rows = kernel.windows.pixels // kernel.batches
        start += f" + pixel / {rows} * {kernel.weights.size // kernel.batches}"
    return [], f"{start} + first * {depth}"


def _tiles(unit: Unit, kernel: TileKernel, x: str, pointers: Pointers) -> tuple[Lines, Lines]:
    patches, staging = (pointers.name(kernel.scratch[x], x) for x in ("patches", "staging"))
    depth = rounded_up(kernel.windows.depth, 4)
    helper = unit.helper(
        "const i8 *patches, const i8 *weights, int channels, i32 *sums",
        f"tile_sums(patches, weights, {depth}, channels, sums, {kernel.channels});",
        code_size.of_sums(kernel),
    )
    widen, weights = _block_of_weights(kernel, depth, pointers)
    pack = f"pack_tile(&w, {x}, pixel, pixels, {patches}, {staging});"
    return [pack], [*widen, f"{helper}({patches}, {weights}, channels, sums);"]


def _rows(unit: Unit, kernel: RowKernel, x: str, pointers: Pointers) -> tuple[Lines, Lines]:
    depth, sums = kernel.windows.depth, C_TYPES[kernel.sums.dtype]
    source, weight = C_TYPES[kernel.windows.input.dtype], C_TYPES[kernel.weights.dtype]
    if source == "i8":
        start = f"row_sums_i8(x, {kernel.input_zero}, weights, {kernel.weight_zero}"
    elif weight == "i8":
        start = f"row_sums_i16_i8(x, weights, {kernel.weight_zero}"
    else:
        start = f"row_sums_{source}(x, weights"
    helper = unit.helper(
        f"const {source} *x, const {weight} *weights, int channels, {sums} *sums",
        f"{start}, {depth}, channels, sums);",
        code_size.of_sums(kernel),
    )
    if kernel.windows.is_pointwise:
        gather = (
            f"const {source} *const row = (const {source} *)({x} + corner_of(&w, pixel).offset);"
        )
    else:
        pointers.name(kernel.scratch["staging"], "row")
        gather = f"gather_window(&w, {x}, pixel, (i8 *)row);"
    widen, weights = _block_of_weights(kernel, depth, pointers)
    return [gather], [*widen, f"{helper}(row, {weights}, channels, sums);"]


def _depthwise(unit: Unit, kernel: Kernel, x: str, pointers: Pointers) -> tuple[Lines, Lines]:
    windows, outside = kernel.windows, kernel.scratch["outside"]
    source, sums = C_TYPES[windows.input.dtype], C_TYPES[kernel.sums.dtype]
    helper = unit.helper(
        f"const {source} *x, const i32 *taps, const {C_TYPES[kernel.weights.dtype]} *weights, "
        f"int channels, {sums} *sums",
        f"depthwise_sums_{source}(x, taps, {windows.taps}, weights, channels, sums);",
        code_size.of_sums(kernel),
    )
    taps, padding = pointers.name(kernel.scratch["taps"], "taps"), pointers.name(outside, "outside")
    pointers.declarations.append(f"memset({padding}, {windows.fill}, {outside.nbytes});")
    _, weights = _block_of_weights(kernel, windows.taps, pointers)
    one_pixel = [
        f"list_taps(&w, corner_of(&w, pixel + p), (int)((const i8 *){padding} - {x}), {taps});",
        f"{helper}((const {source} *){x} + first, {taps}, {weights}, channels, "
        f"sums + p * {kernel.channels});",
    ]
    return [], braced("for (int p = 0; p < pixels; p++)", one_pixel)


def _pieces(index: str, name: str, total: int, size: int, lines: Lines) -> Lines:
    count = f"at_most({total} - {index}, {size})" if total % size else size
    opening = f"for (int {index} = 0; {index} < {total}; {index} += {size})"
    return braced(opening, [f"const int {name} = {count};", *lines])


def _define_finish(unit: Unit, layer: Layer, name: str) -> None:
    """Channels are its outer loop, so that a tile's pixels share each channel's constants."""
    unrolls = code_size.unrolls(layer)
    levels = [
        Level(1, "c", "channels", "(first + c)"),
        Level(0, "p", "pixels", "(pixel + p)", unrolls),
    ]
    lines = LoopWriter(unit, layer.finish, levels, layer.kernel.sums).statement()
    unit.define(f"INLINE void {name}({_TILE})", ["(void)pixel, (void)first;", *lines])


def layer_lines(unit: Unit, layer: Layer, number: int) -> Lines:
    kernel, pointers, x = layer.kernel, Pointers(unit), layer.kernel.windows.input
    start = unit.arena.offsets[x.buffer] + x.offset * x.buffer.itemsize
    pointers.declarations.append(f"const i8 *const input = (const i8 *)at(arena, {start});")
    pointers.name(kernel.sums, "sums")
    if isinstance(kernel, TileKernel):
        unit.headers.add("tiles.h")
        for_tile, for_block = _tiles(unit, kernel, "input", pointers)
    elif isinstance(kernel, RowKernel):
        unit.headers.add("rows.h")
        for_tile, for_block = _rows(unit, kernel, "input", pointers)
    else:
        assert isinstance(kernel, DepthwiseKernel)
        unit.headers.add("depthwise.h")
        for_tile, for_block = _depthwise(unit, kernel, "input", pointers)
    if kernel.is_int4:
        unit.headers.add("int4.h")

    _define_finish(unit, layer, finish := f"finish_{number}")
    pixels, channels = layer.finish.target.shape
    if pixels % kernel.pixels and code_size.unrolls(layer):  # so that both counts are constants
        whole, rest = (
            f"{finish}(arena, pixel, {count}, first, channels);"
            for count in (kernel.pixels, pixels % kernel.pixels)
        )
        for_block += [f"if (pixels == {kernel.pixels}) {whole}", f"else {rest}"]
    else:
        for_block.append(f"{finish}(arena, pixel, pixels, first, channels);")
    for_tile += _pieces("first", "channels", channels, kernel.channels, for_block)
    tiles = _pieces("pixel", "pixels", pixels, kernel.pixels, for_tile)
    return [*_window(kernel.windows), *pointers.declarations, *tiles]
