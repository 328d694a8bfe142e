"""What a file's tensors mean: their types, and the data of constants, in the file or beside it."""

import math
import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from ir.errors import TosaqError, Unsupported
from ir.graph import Value
from ir.importers.constants import Constant
from ir.importers.onnx.file import damaged, text
from ir.importers.request import OpenShape
from ir.ops.base import require
from ir.types import Array, Shape

FLOATS = ("float32", "float16", "bfloat16", "float64")
SHORT_INTEGERS = ("int8", "uint8", "int16", "uint16")
PACKED_RANGES = {"int4": (-8, 7), "uint4": (0, 15), "int2": (-2, 1), "uint2": (0, 3)}
_HELD = (*FLOATS, *SHORT_INTEGERS, *PACKED_RANGES, "int32", "int64", "uint32", "uint64", "bool")
_MOST_AXES = 16
_LENGTH = re.compile("seq|time|len|frames|steps|tokens")


@dataclass(eq=False)
class Tensor:
    """`dtype` is the file's, but that every float is float32.

    A Value holds integers as int32, unless they are the codes of reals. It then holds those reals,
    and `grid` is their (scale, zero point). What the file quantizes at run time, with a scale
    from each sample, `is_unrounded`: it stays real, for our own calibration.
    """

    held: Value | Constant
    dtype: str = "float32"
    grid: tuple[float, int] | None = None
    is_unrounded: bool = False

    @property
    def shape(self) -> Shape:
        return self.held.shape


Entry = Tensor | tuple[Tensor, ...]
"""What a name in the file stands for: a tensor, or a sequence of a known length."""


def dtype_name(code: int) -> str:
    if code == onnx.TensorProto.STRING:
        return "string"
    known = code in onnx.helper.get_all_tensor_dtypes()
    return onnx.helper.tensor_dtype_to_np_dtype(code).name if known else "untyped"


def held_dtype(code: int) -> str:
    name = dtype_name(code)
    if name not in _HELD:
        raise Unsupported(f"TOSA has no {name} tensors")
    return "float32" if name in FLOATS else name


def code_range(dtype: str) -> tuple[int, int]:
    return PACKED_RANGES.get(dtype) or (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


@dataclass(frozen=True)
class Port:
    """An input as the file declares it. `symbols` are its names for the open sizes."""

    dtype: str
    shape: OpenShape
    symbols: tuple[str, ...] = ()

    @classmethod
    def of(cls, type: onnx.TypeProto) -> "Port":
        if not type.HasField("tensor_type"):
            return cls((type.WhichOneof("value") or "untyped").removesuffix("_type"), None)
        dtype, sizes = dtype_name(type.tensor_type.elem_type), type.tensor_type.shape.dim
        if not type.tensor_type.HasField("shape"):
            return cls(dtype, None)
        shape = tuple(size.dim_value if size.dim_value > 0 else None for size in sizes)
        return cls(dtype, shape, tuple(text(size.dim_param) for size in sizes))

    @property
    def starts_with_time(self) -> bool:
        """Whether an open first size is a length, as PyTorch's recurrent layers have it."""
        first, *others = [symbol.lower() for symbol in self.symbols] or [""]
        is_length = _LENGTH.search(first) or any("batch" in symbol for symbol in others)
        return bool(first and is_length and "batch" not in first)

    @property
    def problem(self) -> str | None:
        """Why it cannot be an input of a TOSA model, if so."""
        if self.dtype not in (*FLOATS, *SHORT_INTEGERS, "int32", "int64", "bool"):
            return f"TOSA has no {self.dtype} inputs"
        return f"it has more than {_MOST_AXES} axes" if len(self.symbols) > _MOST_AXES else None


class Weights:
    """Reads stored tensors, and notes the `files` of their external data.

    Those must lie in the model's folder. A model that was named alone may stand among strangers'
    files, so it gets only those that bear its name, as model.onnx.data does.
    """

    def __init__(self, model: Path, has_folder: bool) -> None:
        self._folder, self._prefix = model.parent.resolve(), "" if has_folder else model.name
        self.files: set[Path] = set()

    def read(self, proto: onnx.TensorProto) -> Array:
        """With floats as float32, and codes at least a byte wide."""
        dtype = held_dtype(proto.data_type)
        require(min(proto.dims, default=0) >= 0, f"{text(proto.name)!r} has a negative size")
        try:
            data = onnx.numpy_helper.to_array(self.inlined(proto))
        except (ValueError, TypeError):
            shape = list(proto.dims)
            raise damaged(f"the data of {text(proto.name)!r} is not of shape {shape}") from None
        if dtype == "bool":
            return np.asarray(data.view(np.uint8) != 0)
        return data.astype("int8" if dtype in PACKED_RANGES else dtype, copy=False)

    def inlined(self, proto: onnx.TensorProto) -> onnx.TensorProto:
        """The tensor with its data inside, so that no other code ever follows a path."""
        if proto.data_location != onnx.TensorProto.EXTERNAL:
            return proto
        name, entries = text(proto.name), {e.key: text(e.value) for e in proto.external_data}
        path = self._locate(name, entries.get("location", ""))
        self.files.add(path)
        bits = 8 * onnx.helper.tensor_dtype_to_np_dtype(proto.data_type).itemsize
        if (dtype := dtype_name(proto.data_type)) in PACKED_RANGES:
            bits = int(dtype[-1])
        offset, length = entries.get("offset", "0"), -(-math.prod(proto.dims) * bits // 8)
        if not offset.isdecimal() or int(offset[:20]) + length > path.stat().st_size:
            raise damaged(f"the weights {name!r} lie past the end of {entries['location']!r}")
        with path.open("rb") as stream:
            stream.seek(int(offset))
            data = stream.read(length)
        return onnx.TensorProto(
            name=name, dims=proto.dims, data_type=proto.data_type, raw_data=data
        )

    def _locate(self, name: str, location: str) -> Path:
        subject, relative = f"The weights {name!r} lie in the file {location!r}", Path(location)
        if relative.is_absolute() or ".." in relative.parts:
            detail = f"{subject}, outside the model's folder. Save them beside the model."
            raise TosaqError("invalid_model", detail)
        is_allowed = str(relative).startswith(self._prefix)
        # Unlike Path's, this test also says no to a name that is too long.
        if not is_allowed or not os.path.isfile(self._folder / relative):  # noqa: PTH113
            detail = f"{subject}, which did not come with it. Send a folder or archive with both."
            raise TosaqError("invalid_model", detail)
        if not (path := (self._folder / relative).resolve()).is_relative_to(self._folder):
            detail = f"{subject}, a link that leaves the model's folder. Copy the file there."
            raise TosaqError("invalid_model", detail)
        return path
