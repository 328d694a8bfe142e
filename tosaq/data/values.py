"""Checks the values of samples and of their labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ir.types import Array
from tosaq.data.columns import BadSamples, Column, squeezed

# An int8 range includes zero, so data that moves by less than this share of its size gets at most
# five of the 256 codes. Scaling pixels to 0..1 and then taking off a mean of 127.5 gives 0.008.
_LEAST_SPREAD = 0.02


@dataclass(frozen=True)
class Extent:
    least: float
    most: float
    spread: float  # the most that any one element differs between samples; within a lone sample
    size: float  # of the elements that vary, if any do: padding at a fixed place is no part of it

    def is_nearly_constant(self, usual_size: float = 0) -> bool:
        return self.spread < _LEAST_SPREAD * max(self.size, usual_size)


def check_values(name: str, dtype: np.dtype[Any], column: Column) -> Extent:
    """Refuses what the input's type cannot hold."""
    is_real = dtype.kind == "f"
    bounds = np.finfo(dtype) if is_real else None if dtype.kind == "b" else np.iinfo(dtype)
    low, high = (float(bounds.min), float(bounds.max)) if bounds else (0.0, 1.0)
    lows, highs = (column.read(0, 1).ravel(),) * 2  # of each element
    for start, rows in column.chunks():
        lows, highs = np.minimum(lows, rows.min(axis=0)), np.maximum(highs, rows.max(axis=0))
        least, most = float(lows.min()), float(highs.max())
        may_be_fractional = not is_real and rows.dtype.kind == "f"
        if low <= least and most <= high and not may_be_fractional:
            continue
        wide = rows.astype(np.float64)
        is_good = (low <= wide) & (wide <= high) & (is_real | (wide == np.trunc(wide)))
        if not is_good.all():
            row, position = np.argwhere(~is_good)[0]
            value = wide[row, position]
            takes = (
                "finite float32 values" if is_real else f"whole numbers, {low:.0f} to {high:.0f}"
            )
            shown = "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else f"{value:.10g}"
            file = f" ({column.names[start + row]!r})" if column.names else ""
            raise BadSamples(
                f"holds {shown} in sample {start + row}{file} of the input {name!r}, which takes "
                f"{takes}. Mend or drop that sample."
            )
    spread = float((highs.astype(np.float64) - lows).max())
    sizes = np.maximum(-lows.astype(np.float64), highs)
    size = float(sizes[highs > lows].max() if spread else sizes.max())
    return Extent(least, most, spread if column.shape[0] > 1 else most - least, size)


def class_ids(column: Column, count: int) -> Array:
    if column.shape[:1] != (count,) and column.batch > 1:
        column = column.unbatched()
    if column.shape[:1] != (count,) or len(squeezed(column.shape[1:])) > 1:
        raise BadSamples(
            f"has {count} samples, but 'labels' of shape {column.shape}. "
            "Give one class id, or one one-hot row, for each sample."
        )
    ids = []
    for start, rows in column.chunks():
        if rows.shape[1] == 1:
            found = rows[:, 0].astype(np.float64)
            is_good = (found >= 0) & (found < 2**31) & (found == np.trunc(found))
        else:
            found = rows.argmax(axis=1)
            is_good = (rows == rows.max(axis=1, keepdims=True)).sum(axis=1) == 1
        if not is_good.all():
            raise BadSamples(
                f"has a label that is neither a class id nor one-hot, in sample "
                f"{start + is_good.argmin()}."
            )
        ids.append(found.astype(np.int64))
    return np.concatenate(ids)
