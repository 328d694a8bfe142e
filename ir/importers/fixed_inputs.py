"""The option `fixed_inputs`: its values as arrays, and the refusals that it would cure."""

import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ir import ops
from ir.errors import TosaqError, Unsupported
from ir.evaluator import ConstantValues, reads
from ir.graph import Graph, Value
from ir.importers.request import ImportRequest, OpenShape
from ir.refusals import Refusals
from ir.types import Array, TensorType

_MOST_ELEMENTS = 8  # a rate, a flag or a shape, and not the signal itself


class KnownTooLate(Unsupported):
    """The op would convert if those of the operands that are Values were constants.

    Where only one side of a branch is sound, `wanted` is the condition that takes it.
    """

    def __init__(self, reason: str, *operands: object, wanted: bool | None = None) -> None:
        super().__init__(reason)
        self.values, self.wanted = [x for x in operands if isinstance(x, Value)], wanted


def fixed_values(
    request: ImportRequest, ports: Mapping[str, tuple[str, OpenShape]]
) -> dict[str, Array]:
    """By input name. `ports` has each input's declared shape, and the dtype that users feed."""
    for name in sorted(request.fixed_inputs.keys() - ports.keys()):
        raise _invalid(f"names {name!r}, but the inputs are {list(ports)}.")
    if ports and request.fixed_inputs.keys() == ports.keys():
        raise _invalid("names every input, so the model would have none left.")
    return {name: _as_array(request, name, *ports[name]) for name in request.fixed_inputs}


def _invalid(problem: str) -> TosaqError:
    return TosaqError("invalid_options", f"fixed_inputs {problem}")


def _as_array(request: ImportRequest, name: str, dtype: str, declared: OpenShape) -> Array:
    """One number fills the whole input, and a flat list may stand for rows."""
    try:
        given = np.array(request.fixed_inputs[name])
    except ValueError:
        raise _invalid(f"gives {name!r} rows of unlike lengths.") from None
    with np.errstate(all="ignore"):
        is_numeric = given.dtype.kind in "biuf"
        typed = given.astype("float32" if "float" in dtype else dtype) if is_numeric else given
    is_exact = is_numeric and (np.isfinite(typed) if "float" in dtype else typed == given).all()
    if not is_exact or (typed.dtype.kind in "iu" and (typed.astype(np.int32) != typed).any()):
        raise _invalid(f"gives {name!r} a value that is no {dtype}, or needs more than 32 bits.")
    wanted = request.input_shapes.get(name, given.shape if declared is None else declared)
    own = (1,) * (len(wanted) - given.ndim) + given.shape
    shape = tuple(n or m for n, m in zip(wanted, own, strict=False))
    is_flat = given.ndim == 1 and given.size == math.prod(shape)
    if given.size != 1 and own != shape and not is_flat:
        sizes = [n or "?" for n in wanted]
        raise _invalid(f"gives {name!r} the shape {list(given.shape)}, but it has {sizes}.")
    request.check_size(name, TensorType(shape))
    return np.full(shape, typed.item(), typed.dtype) if typed.size == 1 else typed.reshape(shape)


def raise_if_curable(
    refusals: Refusals, errors: Iterable[Exception], graph: Graph, request: ImportRequest
) -> None:
    """Raises the refusals with this option as their way out, if it would cure all their errors."""
    states = {state.input for state in graph.states}
    ports = zip(graph.body.args, graph.input_names, strict=True)
    names = {value: name for value, name in ports if name not in states}
    found: dict[str, Any] = {}
    seen: set[Value] = set()
    for error in errors:
        if not isinstance(error, KnownTooLate):
            return
        for source in _sources(error.values, seen):
            if source not in names or source.type.size > _MOST_ELEMENTS:
                return
            found.setdefault(names[source], None)
        if error.wanted is not None and (known := _solved(error.values[0], error.wanted)):
            found[names[known[0]]] = known[1]
    if not 0 < len(found) < len(names):
        return
    listed = " and ".join(map(repr, found))
    advice = f"That depends on the input {listed} alone. If it never changes, give its value"
    if None in found.values():
        refusals.raise_any(f"{advice} in the option fixed_inputs.")
    options = {"fixed_inputs": {**request.fixed_inputs, **found}}
    written = json.dumps(options, ensure_ascii=False)
    refusals.raise_any(f"{advice} with the option {written}.", suggestion=options)


def _sources(values: Iterable[Value], seen: set[Value]) -> list[Value]:
    """The arguments, of the graph or of a loop, that they are computed from."""
    pending, found = list(values), []
    while pending:
        if (value := pending.pop()) not in seen:
            seen.add(value)
            if value.op:
                pending += reads(value.op)
            else:
                found.append(value)
    return found


def _solved(value: Value, wanted: Any) -> tuple[Value, Any] | None:
    """The input, and its value, that make a flag or a test for equality come out as `wanted`."""
    while op := value.op:
        if isinstance(op, ops.Equal) and wanted is True:
            constants = [ConstantValues().of(side) for side in op.operands]
            known = [(i, x) for i, x in enumerate(constants) if x is not None and x.size == 1]
            if not known:
                return None
            value, wanted = op.operands[1 - known[0][0]], known[0][1].item()
        elif isinstance(op, ops.Not) and isinstance(wanted, bool):
            value, wanted = op.operands[0], not wanted
        elif isinstance(op, ops.Reshape | ops.Cast):
            value = op.operands[0]
        else:
            return None
    return value, wanted
