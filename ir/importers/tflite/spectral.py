"""Fourier transforms, and the ops that move, multiply or read their complex results."""

import numpy as np

from ir.errors import InvalidOp, Unsupported
from ir.graph import Value
from ir.importers.constants import Constant
from ir.importers.decompositions import fourier
from ir.importers.decompositions.fourier import Complex
from ir.importers.tflite.file import Operator
from ir.importers.tflite.node import RUN_TIME_SHAPE, Converter, Entry, Node
from ir.importers.tflite.tensors import COMPLEX
from ir.ops.base import require

_MOVES = {
    *("CONCATENATION", "EXPAND_DIMS", "GATHER", "PACK", "PAD", "RESHAPE", "REVERSE_V2", "SLICE"),
    *("SQUEEZE", "STRIDED_SLICE", "TRANSPOSE"),
}


class _OnPart(Node):
    """An op as it acts on the real parts (0) or the imaginary parts (1) of its operands."""

    def __init__(self, node: Node, part: int) -> None:
        vars(self).update(vars(node))
        self._node, self._part = node, part

    def entry(self, index: int) -> Entry:
        if self.tensor(index).dtype == COMPLEX:
            return _complex(self._node, index)[self._part]
        return self._node.entry(index)


def _complex(n: Node, index: int) -> Complex:
    z = n.entry(index)
    if isinstance(z, Constant) and np.iscomplexobj(z.data):
        return Complex(n.b.const(z.data.real), n.b.const(z.data.imag))
    if not isinstance(z, Complex):
        raise InvalidOp(f"operand {index} is not complex")
    return z


def _rfft2d(n: Node) -> Complex:
    lengths = n.integers(1)
    require(len(lengths) == 2, "it has not two lengths")
    n.check_size(*n.input(0).shape[:-2], *lengths)
    return fourier.rfft2d(n.b, n.input(0), *lengths)


def _with_complex(name: str, convert: Converter) -> Converter:
    def converted(n: Node) -> Entry | list[Value] | list[Entry]:
        if all(tensor.dtype != COMPLEX for tensor in n.op.reads):
            return convert(n)
        if name == "MUL":
            return fourier.product(n.b, _complex(n, 0), _complex(n, 1))
        if name == "SHAPE":
            return convert(_OnPart(n, 0))
        real, imag = (convert(_OnPart(n, part)) for part in (0, 1))
        if not (isinstance(real, Value) and isinstance(imag, Value)):
            raise Unsupported(RUN_TIME_SHAPE)
        return Complex(real, imag)

    return converted


_SPECTRAL: dict[str, Converter] = {
    "COMPLEX_ABS": lambda n: fourier.magnitude(n.b, _complex(n, 0)),
    "IMAG": lambda n: _complex(n, 0).imag,
    "REAL": lambda n: _complex(n, 0).real,
    "RFFT2D": _rfft2d,
}
_ON_EITHER = {*_MOVES, "MUL", "SHAPE"}


def takes_complex(op: Operator) -> bool:
    return op.name in _SPECTRAL or op.name in _ON_EITHER


def with_spectral_ops(on_reals: dict[str, Converter]) -> dict[str, Converter]:
    return on_reals | {name: _with_complex(name, on_reals[name]) for name in _ON_EITHER} | _SPECTRAL
