"""Turns a TOSA file into steps: one for each op that computes. `fusion` then joins them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from lowering.c import elementwise, layers, movement, reductions
from lowering.c.builder import StepBuilder
from lowering.c.expressions import load
from lowering.c.steps import If, Rfft, Step, While, walk
from lowering.c.views import Buffer, View
from lowering.tosa.executor.reader import Block, Operator, Tensor, unsupported


def _elementwise(b: StepBuilder, op: Operator, *operands: View) -> View:
    return b.compute(op.result.dtype, op.result.shape, elementwise.expression(op, operands))


_TRANSLATIONS: dict[str, Callable[..., View]] = {
    **dict.fromkeys(elementwise.KINDS, _elementwise),
    **dict.fromkeys(reductions.FUNCTIONS, reductions.reduce),
    **dict.fromkeys(("conv2d", "conv3d", "transpose_conv2d"), layers.convolution),
    "depthwise_conv2d": layers.depthwise,
    "matmul": layers.matmul,
    "max_pool2d": reductions.max_pool2d,
    "avg_pool2d": lambda b, op, x, *_: reductions.avg_pool2d(b, op, x),
    "identity": movement.reshape,
    "reshape": movement.reshape,
    "transpose": movement.transpose,
    "reverse": movement.reverse,
    "slice": movement.slice_,
    "pad": movement.pad,
    "tile": movement.tile,
    "concat": movement.concat,
    "gather": movement.gather,
    "scatter": movement.scatter,
    "resize": movement.resize,
}
KINDS = {*_TRANSLATIONS, "rfft2d", "cond_if", "while_loop", "const", "const_shape"}
"""The ops that it compiles."""


@dataclass(frozen=True)
class Network:
    inputs: list[Buffer]
    steps: list[Step]
    outputs: list[Buffer]


def translate(blocks: dict[bytes, Block]) -> Network:
    main, b = next(iter(blocks.values())), StepBuilder()
    inputs = [View.new(x.dtype, x.shape) for x in main.inputs]
    results = _Translator(blocks).block(b, main, inputs)
    return Network([x.buffer for x in inputs], b.steps, _own_buffers(b, results))


def _own_buffers(b: StepBuilder, results: Sequence[View]) -> list[Buffer]:
    """A distinct buffer for each result, which the builder's steps fill with it alone."""
    free, buffers = {buffer for step in walk(b.steps) for buffer in step.writes}, []
    for x in results:
        buffers.append(x.buffer if x.is_whole and x.buffer in free else b.copy(x).buffer)
        free.discard(buffers[-1])
    return buffers


def _layer_name(op: Operator) -> str:
    location = op.table.table(5)
    text = location.string(0).decode(errors="replace") if location else ""
    return text.partition('"')[2].rpartition('"')[0]


def _passed_through(body: Block) -> list[bool]:
    """For each value that a loop carries, whether its body leaves it as it is."""
    sources = {op.result: op.inputs[0] for op in body.operators if op.kind == "identity"}
    return [sources.get(y, y) is x for x, y in zip(body.inputs, body.outputs, strict=True)]


class _Translator:
    def __init__(self, blocks: dict[bytes, Block]) -> None:
        self._blocks = blocks

    def block(self, b: StepBuilder, block: Block, arguments: Sequence[View]) -> list[View]:
        views = dict(zip(block.inputs, arguments, strict=True))

        def view_of(tensor: Tensor) -> View:
            if tensor not in views:
                views[tensor] = View.constant(tensor.values.reshape(tensor.shape))
            return views[tensor]

        for op in block.operators:
            b.name = _layer_name(op)
            results = self._op(b, op, [view_of(x) for x in op.inputs])
            views.update(zip(op.outputs, results, strict=True))
        return [view_of(x) for x in block.outputs]

    def _op(self, b: StepBuilder, op: Operator, operands: list[View]) -> list[View]:
        match op.kind:
            case "cond_if":
                return self._cond_if(b, op, *operands)
            case "while_loop":
                return self._while_loop(b, op, operands)
            case "rfft2d":
                return _rfft2d(b, op, operands[0])
        if op.kind not in _TRANSLATIONS:
            raise unsupported(op.kind)
        return [_TRANSLATIONS[op.kind](b, op, *operands)]

    def _regions(self, op: Operator) -> list[Block]:
        return [self._blocks[op.attributes.string(index)] for index in (0, 1)]

    def _cond_if(self, b: StepBuilder, op: Operator, condition: View, *given: View) -> list[View]:
        results = [View.new(x.dtype, x.shape) for x in op.outputs]
        then, otherwise = StepBuilder(), StepBuilder()
        for branch, block in zip((then, otherwise), self._regions(op), strict=True):
            for result, value in zip(results, self.block(branch, block, given), strict=True):
                branch.store(result, load(value))
        b.steps.append(If(condition, (then.steps, otherwise.steps)))
        return results

    def _while_loop(self, b: StepBuilder, op: Operator, initial: list[View]) -> list[View]:
        test_block, body_block = self._regions(op)
        changes = [i for i, stays in enumerate(_passed_through(body_block)) if not stays]
        values = [b.copy(x) if i in changes else x for i, x in enumerate(initial)]
        test, body = StepBuilder(), StepBuilder()
        (condition,) = self.block(test, test_block, values)
        results = self.block(body, body_block, values)
        updates = _own_buffers(body, [results[i] for i in changes])
        carried = {new: values[i].buffer for new, i in zip(updates, changes, strict=True)}
        b.steps.append(While(condition, (test.steps, body.steps), carried))
        return values


def _rfft2d(b: StepBuilder, op: Operator, x: View) -> list[View]:
    period = max(*x.shape[1:], 4)
    turns = np.sin(np.linspace(np.pi / 2, 0, period // 4 + 1)).astype(np.float32)
    real, imaginary = (View.new(part.dtype, part.shape) for part in op.outputs)
    x = b.contiguous(x)
    b.steps.append(Rfft(x, real.buffer, imaginary.buffer, View.constant(turns).buffer, b.name))
    return [real, imaginary]
