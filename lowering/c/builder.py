"""Appends steps to a block, and copies a view only where strides cannot give what is asked."""

from collections.abc import Sequence

from ir.types import Shape
from lowering.c.expressions import Expression, Literal, load
from lowering.c.steps import Loop, Step
from lowering.c.views import View


class StepBuilder:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.name = ""  # of the user's layer that is being translated

    def store(self, target: View, value: Expression) -> View:
        self.steps.append(Loop(target, value, self.name))
        return target

    def compute(self, dtype: str, shape: Shape, value: Expression) -> View:
        return self.store(View.new(dtype, shape), value)

    def copy(self, x: View) -> View:
        return self.compute(x.dtype, x.shape, load(x))

    def contiguous(self, x: View) -> View:
        if x.is_contiguous:
            return x
        return self.copy(x) if x.values is None else View.constant(x.values)

    def reshape(self, x: View, shape: Shape) -> View:
        return (x if x.can_reshape(shape) else self.contiguous(x)).reshaped(shape)

    def pad(self, x: View, padding: Sequence[tuple[int, int]], fill: float) -> View:
        """The borders are filled last, so that the result can overlap its input."""
        shape = tuple(n + sum(pair) for n, pair in zip(x.shape, padding, strict=True))
        if shape == x.shape:
            return x
        result = View.new(x.dtype, shape)
        self.store(result.sliced([before for before, _ in padding], x.shape), load(x))
        inner = result
        for axis, (before, after) in enumerate(padding):
            for start, size in ((0, before), (before + x.shape[axis], after)):
                if size:
                    self.store(inner.narrowed(axis, start, size), Literal(fill, x.dtype))
            inner = inner.narrowed(axis, before, x.shape[axis])
        return result
