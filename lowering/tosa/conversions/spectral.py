"""The Fourier transform, in float32."""

from ir import ops
from ir.expansions import expand
from ir.graph import Value
from ir.ops.spectral import fits_an_fft
from ir.types import TensorType
from lowering.tosa.builder import Operands, TosaBuilder
from lowering.tosa.dialect import Tosa


def rfft(b: TosaBuilder, op: ops.Rfft, xs: Operands, out: TensorType) -> Value:
    """Each frame is an image of one row. RFFT2D gives both parts, so the clean-up leaves one."""
    (x,) = xs
    if not fits_an_fft(x.shape[-1]):
        return expand(op, b, x)
    rows = b.reshape(x, (-1, 1, x.shape[-1]))
    part = TensorType((*rows.shape[:-1], out.shape[-1]))
    real, imag = b.insert(Tosa("tosa.rfft2d", {"local_bound": False}), [rows], [part, part])
    return b.reshape(real if op.part == "real" else imag, out.shape)
