"""Samples of what a layer's weights are multiplied by."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ir import ops
from ir.types import Array

MOST_ROWS = 6000  # for one layer, which bounds the Hessian's cost
_MOST_VALUES = 1 << 27  # of all layers' rows together, which is 512 MB


@dataclass(frozen=True)
class RowPicker:
    most_rows: int  # for one layer, from all the samples
    samples: int

    @classmethod
    def of(cls, layers: Sequence[ops.Weighted], samples: int) -> "RowPicker":
        width = sum(_taps(op) * _groups(op) for op in layers)
        return cls(max(min(MOST_ROWS, _MOST_VALUES // max(width, 1)), 16), samples)

    def pick(self, layer: ops.Weighted, x: Array, seed: int = 0) -> Array:
        """One sample's share, as [group, row, tap]. The same seed picks the same places."""
        taps, groups = _taps(layer), _groups(layer)
        wanted = -(-self.most_rows // self.samples)
        view = (
            layer.windows(x, layer.weights.shape[1:-1]) if isinstance(layer, ops.Conv) else x[None]
        )
        positions = view.shape[: x.ndim - isinstance(layer, ops.Conv)]
        count = math.prod(positions)
        rng = np.random.default_rng(count + (seed << 32))
        places = rng.choice(count, min(wanted, count), replace=False)
        picked = view[np.unravel_index(places, positions)]
        grouped = picked.reshape(len(places), -1, groups, layer.weights.shape[-1])
        # Turned now, while it fits the cache.
        return np.ascontiguousarray(grouped.transpose(2, 0, 1, 3)).reshape(groups, -1, taps)


def _taps(layer: ops.Weighted) -> int:
    return math.prod(layer.weights.shape[1:])


def _groups(layer: ops.Weighted) -> int:
    return layer.groups if isinstance(layer, ops.Conv) else 1
