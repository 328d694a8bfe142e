"""What the user asks of an import."""

import difflib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ir.errors import TosaqError
from ir.limits import Limits
from ir.types import Shape, TensorType

OpenShape = tuple[int | None, ...] | None
"""None for a dimension, or a rank, that the model leaves open."""
Warn = Callable[[str, str, str | None], None]
"""(code, detail, layer)."""


def refuse_open_shape(name: str, declared: OpenShape, input_names: Sequence[str]) -> Shape:
    sizes = "unknown" if declared is None else [n or "?" for n in declared]
    raise TosaqError(
        "unknown_shape",
        f"The input {name!r} has the shape {sizes}, and TOSA needs every size. "
        "Give it in the option input_shapes, or send calibration samples.",
    )


def _likeliest(wanted: str, offered: Sequence[str]) -> str:
    near = difflib.get_close_matches(wanted[:200], offered, 1)
    return near[0] if near else "serving_default" if "serving_default" in offered else offered[0]


def unread_start(name: str) -> TosaqError:
    detail = f"inputs names {name!r}, on which no output depends. Leave it out, or change outputs."
    return TosaqError("invalid_options", detail)


@dataclass(frozen=True)
class ImportRequest:
    signature: str | None = None
    tags: Sequence[str] = ("serve",)
    input_shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    outputs: Sequence[str] = ()
    stateful: bool | None = False  # None: where the fused recurrent layers take one step a call
    limits: Limits = field(default_factory=Limits)
    shape_from_samples: Callable[[str, OpenShape, Sequence[str]], Shape] = refuse_open_shape
    warn: Warn = lambda code, detail, layer: None
    inputs: Sequence[str] = ()
    fixed_inputs: Mapping[str, Any] = field(default_factory=dict)
    state_inputs: Sequence[str] = ()  # those that the user declared, which have no samples

    def choose_signature(self, offered: Sequence[str]) -> str:
        wanted = self.signature or (offered[0] if len(offered) == 1 else "serving_default")
        if wanted not in offered:
            raise TosaqError(
                "unknown_signature",
                f"The model has no signature {wanted!r}. "
                + (f"Set the option signature to one of {list(offered)}." if offered else "")
                + ("" if offered else "It has none at all: export it with a serving signature."),
                {"signature": _likeliest(wanted, offered)} if offered else None,
            )
        return wanted

    def settle_shapes(self, declared: Mapping[str, OpenShape]) -> dict[str, Shape]:
        """Static shapes for all inputs. Call it once the ops are known to be supported."""
        for name in self.input_shapes.keys() - declared.keys() - self.fixed_inputs.keys():
            detail = f"input_shapes names {name!r}, but the inputs are {list(declared)}."
            raise TosaqError("invalid_options", detail)
        fed = [name for name in declared if name not in self.state_inputs]
        return {name: self.settle_shape(name, shape, fed) for name, shape in declared.items()}

    def settle_shape(self, name: str, declared: OpenShape, names: Sequence[str]) -> Shape:
        """`names` are all the inputs that have samples."""
        if name in self.input_shapes:
            given = tuple(self.input_shapes[name])
            if declared is not None and not (
                len(given) == len(declared)
                and all(n in (None, m) for n, m in zip(declared, given, strict=True))
            ):
                fixed = [n or "?" for n in declared]
                detail = f"input_shapes gives {name!r} {list(given)}, but the model fixes {fixed}."
                raise TosaqError("invalid_options", detail)
            return given
        batch = 0
        if name in self.state_inputs and declared and declared.count(None) == 1:
            batch = declared.index(None)  # a recurrent state has its layers first
        if declared and declared[batch] is None:
            detail = f"The input {name!r} leaves its batch open, so it is 1. See input_shapes."
            self.warn("batch_assumed", detail, name)
            declared = (*declared[:batch], 1, *declared[batch + 1 :])
        if declared is None or None in declared:
            return self.shape_from_samples(name, declared, names)
        return tuple(n or 0 for n in declared)

    def check_size(self, layer: str, type: TensorType) -> None:
        if type.real.nbytes > self.limits.tensor_bytes:
            raise TosaqError(
                "limit_exceeded",
                f"The tensor {layer!r} of shape {list(type.shape)} is past the limit of "
                f"{self.limits.tensor_bytes} bytes a tensor. Use smaller input shapes.",
            )
