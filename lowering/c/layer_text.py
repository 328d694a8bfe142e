"""Writes a layer as C: for each tile, a kernel makes the sums, and the fused loop finishes them."""

from dataclasses import astuple

from lowering.c import code_size
from lowering.c.expressions import Load, with_loads
from lowering.c.layers import rounded_up
from lowering.c.loop_text import Level, LoopWriter
from lowering.c.steps import DepthwiseKernel, Kernel, Layer, Loop, RowKernel, TileKernel, Windows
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


def _tiles(unit: Unit, kernel: TileKernel, pointers: Pointers) -> tuple[Lines, Lines]:
    for name in ("patches", "staging"):
        pointers.name(kernel.scratch[name], name)
    depth, width = rounded_up(kernel.windows.depth, 4), kernel.windows.input.buffer.itemsize
    helper = unit.helper(
        "sums",
        "const i8 *patches, const i8 *weights, int channels, i32 *sums",
        [f"tile_sums(patches, {width}, weights, {depth}, channels, sums, {kernel.channels});"],
        code_size.of_sums(kernel),
    )
    widen, weights = _block_of_weights(kernel, depth, pointers)
    pack = f"pack_tile(&w, input, {width}, pixel, pixels, patches, staging);"
    return [pack], [*widen, f"{helper}(patches, {weights}, channels, sums);"]


def _rows(unit: Unit, kernel: RowKernel, pointers: Pointers) -> tuple[Lines, Lines]:
    depth, sums = kernel.windows.depth, C_TYPES[kernel.sums.dtype]
    source, weight = C_TYPES[kernel.windows.input.dtype], C_TYPES[kernel.weights.dtype]
    if source == "i8":
        start = f"row_sums_i8(x, {kernel.input_zero}, weights, {kernel.weight_zero}"
    elif weight == "i8":
        start = f"row_sums_i16_i8(x, weights, {kernel.weight_zero}"
    else:
        start = f"row_sums_{source}(x, weights"
    helper = unit.helper(
        "sums",
        f"const {source} *x, const {weight} *weights, int channels, {sums} *sums",
        [f"{start}, {depth}, channels, sums);"],
        code_size.of_sums(kernel),
    )
    if kernel.windows.is_pointwise:
        gather = (
            f"const {source} *const row = (const {source} *)(input + corner_of(&w, pixel).offset);"
        )
    else:
        pointers.name(kernel.scratch["staging"], "row")
        gather = f"gather_window(&w, input, pixel, (i8 *)row);"
    widen, weights = _block_of_weights(kernel, depth, pointers)
    return [gather], [*widen, f"{helper}(row, {weights}, channels, sums);"]


def _depthwise(unit: Unit, kernel: Kernel, pointers: Pointers) -> tuple[Lines, Lines]:
    windows, outside = kernel.windows, kernel.scratch["outside"]
    width, sums = windows.input.buffer.itemsize, C_TYPES[kernel.sums.dtype]
    codes = f"x, {width}" if sums == "i32" else "x"
    helper = unit.helper(
        "sums",
        f"const i8 *x, const i32 *taps, const {C_TYPES[kernel.weights.dtype]} *weights, "
        f"int channels, {sums} *sums",
        [f"depthwise_sums_{sums}({codes}, taps, {windows.taps}, weights, channels, sums);"],
        code_size.of_sums(kernel),
    )
    for name, buffer in kernel.scratch.items():
        pointers.name(buffer, name)
    pointers.declarations.append(f"memset(outside, {windows.fill}, {outside.nbytes});")
    _, weights = _block_of_weights(kernel, windows.taps, pointers)
    own_sums = f"sums + p * {kernel.channels}"
    one_pixel = [
        "list_taps(&w, corner_of(&w, pixel + p), (int)((const i8 *)outside - input), taps);",
        f"{helper}(input + first * {width}, taps, {weights}, channels, {own_sums});",
    ]
    return [], braced("for (int p = 0; p < pixels; p++)", one_pixel)


def _pieces(index: str, name: str, total: int, size: int, lines: Lines) -> Lines:
    count = f"at_most({total} - {index}, {size})" if total % size else size
    opening = f"for (int {index} = 0; {index} < {total}; {index} += {size})"
    return braced(opening, [f"const int {name} = {count};", *lines])


def _finish(unit: Unit, layer: Layer, pointers: Pointers, pixels: int) -> str:
    """The call that finishes a tile. Pixels are its inner loop, to share a channel's constants."""
    kernel, total = layer.kernel, layer.finish.target.shape[1]
    names: dict[Buffer, str] = {}
    parameters, arguments = [], []

    def as_parameter(view: View) -> View:
        is_result = not names
        is_sums, buffer = view.buffer is kernel.sums, Buffer(view.dtype, view.size)
        names[buffer] = "out" if is_result else "sums" if is_sums else f"x{len(names)}"
        parameters.append(f"{'' if is_result else 'const '}{C_TYPES[view.dtype]} *{names[buffer]}")
        moves = zip(("pixel", "first"), () if is_sums else view.strides, strict=False)
        terms = [f"{index} * {stride}" for index, stride in moves if stride]
        offset = " + ".join([*terms, str(view.offset)] if view.offset else terms)
        start = pointers.name(view.buffer)
        arguments.append(f"opaque({start} + ({offset}))" if offset else start)
        return View(buffer, view.shape, view.strides)

    target = as_parameter(layer.finish.target)
    loop = Loop(target, with_loads(layer.finish.value, lambda view: Load(as_parameter(view))))
    channels = "channels" if total % kernel.channels else kernel.channels
    if isinstance(channels, str):
        parameters.append("int channels")
        arguments.append("channels")
    unrolls = pixels == kernel.pixels > 1 and len(loop.nodes) <= _MOST_UNROLLED_NODES
    levels = [Level(1, "c", channels), Level(0, "p", pixels, unrolls)]
    lines = LoopWriter(unit, loop, levels, Pointers(unit, names)).statement()
    linkage = "INLINE" if kernel.sums.size < _FEWEST_SUMS_FOR_A_CALL else "OUTLINED"
    size = code_size.of_loop(loop, kernel.pixels if unrolls else 1)
    name = unit.helper("finish", ", ".join(parameters), lines, size, linkage)
    return f"{name}({', '.join(arguments)});"


def layer_lines(unit: Unit, layer: Layer) -> Lines:
    kernel, pointers, x = layer.kernel, Pointers(unit), layer.kernel.windows.input
    start = unit.arena.offsets[x.buffer] + x.offset * x.buffer.itemsize
    pointers.declarations.append(f"const i8 *const input = (const i8 *)at(arena, {start});")
    pointers.name(kernel.sums, "sums")
    if isinstance(kernel, TileKernel):
        unit.headers.add("tiles.h")
        for_tile, for_block = _tiles(unit, kernel, pointers)
    elif isinstance(kernel, RowKernel):
        unit.headers.add("rows.h")
        for_tile, for_block = _rows(unit, kernel, pointers)
    else:
        assert isinstance(kernel, DepthwiseKernel)
        unit.headers.add("depthwise.h")
        for_tile, for_block = _depthwise(unit, kernel, pointers)
    if kernel.is_int4:
        unit.headers.add("int4.h")

    pixels, channels = layer.finish.target.shape
    whole, rest = divmod(pixels, kernel.pixels)
    if whole and rest:
        for_block.append(
            f"if (pixels == {kernel.pixels}) {_finish(unit, layer, pointers, kernel.pixels)}"
        )
        for_block.append(f"else {_finish(unit, layer, pointers, rest)}")
    else:
        for_block.append(_finish(unit, layer, pointers, rest or kernel.pixels))
    for_tile += _pieces("first", "channels", channels, kernel.channels, for_block)
    if kernel.pixels > 1:
        tiles = _pieces("pixel", "pixels", pixels, kernel.pixels, for_tile)
    else:
        tiles = braced(f"for (int pixel = 0; pixel < {pixels}; pixel++)", for_tile)
    return [*_window(kernel.windows), *pointers.declarations, *tiles]
