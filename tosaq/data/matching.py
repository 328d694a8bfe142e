"""Matches arrays to a model's inputs, by their names and shapes."""

from collections.abc import Sequence

from ir.importers.request import OpenShape
from ir.types import Shape
from tosaq.data.columns import BadSamples, Column, Key, squeezed


def candidates(arrays: dict[Key, Column], name: str, names: Sequence[str]) -> dict[Key, Column]:
    """The arrays that could be meant for an input: more than one only if none has a name."""
    if name in arrays:
        arrays[name].require_numbers(name)
        return {name: arrays[name]}
    data = {key: column for key, column in arrays.items() if key != "labels"}
    data = {key: column for key, column in data.items() if column.holds_numbers} or data
    for key, column in data.items():
        column.require_numbers(key)
    is_unnamed = all(isinstance(key, int) for key in data)
    if len(data) == len(names) and (is_unnamed or len(names) == 1):
        return data
    found = f"{len(data)} unnamed array(s)" if data and is_unnamed else str(list(arrays)[:12])
    raise BadSamples(
        f"has no array for the input {name!r}: it holds {found}. Inputs bind by name, so give a "
        f".npz or dicts with the keys {list(names)}, and any class ids as 'labels'. Files that "
        "each hold one sample need the input's shape and, for several inputs, a folder for each. "
        "An input that never changes can get its value from the option fixed_inputs."
    )


def assign(arrays: dict[Key, Column], shapes: dict[str, Shape]) -> list[Key]:
    """Each input's array. Unnamed ones bind only where their shapes leave no choice."""
    names = list(shapes)
    keys: list[Key] = []
    for name, shape in shapes.items():
        found = candidates(arrays, name, names)
        if len(found) > 1:
            found = {key: column for key, column in found.items() if _fitted(column, shape)}
        if len(found) != 1 or found.keys() & set(keys):
            raise BadSamples(
                f"is lists of arrays, whose shapes do not tell which is the input {name!r} "
                f"of shape {shape}. Converters reorder inputs, so positions cannot be "
                f"trusted: yield dicts with the keys {names}."
            )
        keys += found
    return keys


def fill(declared: OpenShape, found: Shape) -> Shape | None:
    if declared is None:
        return found
    for shape in (found, (1, *found), *([found[1:]] if found[:1] == (1,) else [])):
        if len(shape) == len(declared) and all(
            known in (None, size) for known, size in zip(declared, shape, strict=True)
        ):
            return shape
    return None


def fill_from(declared: OpenShape, column: Column) -> Shape | None:
    shape = fill(declared, column.shape[1:])
    if shape is None and column.batch > 1:
        return fill(declared, column.shape[2:])
    return shape


def _fitted(column: Column, shape: Shape) -> Column | None:
    """Axes of 1 move no value, so samples may have or lack them."""
    if column.shape and squeezed(column.shape[1:]) == squeezed(shape):
        return column
    if column.batch > 1 and (1, *column.shape[2:]) == shape:
        return column.unbatched()
    return None


def fit(column: Column, name: str, shape: Shape) -> Column:
    if fitted := _fitted(column, shape):
        return fitted
    sample = shape[1:] if shape[:1] == (1,) else shape
    if squeezed(column.shape) == squeezed(shape):
        hint = "This looks like one sample: stack several on a new first axis."
    elif sorted(squeezed(column.shape[1:])) == sorted(squeezed(shape)):
        hint = "The axes seem to be in another order: transpose them."
    else:
        hint = "Axis 0 counts the samples."
    raise BadSamples(
        f"has the shape {column.shape} for the input {name!r}, which needs "
        f"({', '.join(map(str, ('N', *sample)))}). {hint}"
    )
