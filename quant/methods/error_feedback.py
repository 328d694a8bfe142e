"""Rounds a filter's weights one after another, so that the later ones make up for the earlier."""

from dataclasses import dataclass

import numpy as np

from ir.types import Array
from quant.plan.plan import RoundedWeights

_BLOCK = 64  # taps whose errors are passed on in one matrix product
_FEW_TAPS = 32  # covers 5x5 depthwise filters and a first layer's 3x3x3
_SLACKS = np.linspace(1, 1.15, 16)  # beyond 15%, a wider step costs more than luck wins
# A longer filter can make up for a clipped peak. The biases' room of a factor of 2 allows for this.
_CLIPPINGS = np.linspace(0.8, 1.03, 24)
_MOST_TAPS_TO_CLIP, _MOST_WEIGHTS_TO_CLIP = 600, 1 << 19  # bounds on time and memory


@dataclass(frozen=True, eq=False)
class Feedback:
    """A Hessian [group, n, n] as L D Lᵀ, with its largest diagonal entries last.

    The last entry's term then depends on it alone, the one before on those two, and so on.
    """

    order: Array
    feed: Array  # L, by which each error moves the aims of those that are rounded after it
    costs: Array  # D, for an error that is left when the others have made up for it

    @classmethod
    def of(cls, hessian: Array) -> "Feedback":
        order = np.argsort(np.einsum("gii->i", hessian), kind="stable")
        lower = np.linalg.cholesky(hessian[:, order[:, None], order])
        pivots = np.einsum("gii->gi", lower)
        return cls(order, (lower / pivots[:, None, :]).astype(np.float32), pivots**2)


@dataclass(frozen=True, eq=False)
class Grid:
    scales: Array  # one for each filter
    largest: int  # the largest code


def round_with_feedback(
    weights: Array, grid: Grid, taps: Feedback, varies: bool, clips: bool = False
) -> RoundedWeights:
    """With `varies`, a filter with few taps also tries slightly wider scales: one fits by luck.

    With `clips` as well, a longer one tries narrower scales.
    """
    groups, count = taps.costs.shape
    slacks = _SLACKS if varies and count <= _FEW_TAPS else _SLACKS[:1]
    is_affordable = count <= _MOST_TAPS_TO_CLIP and weights.size <= _MOST_WEIGHTS_TO_CLIP
    if varies and clips and count > _FEW_TAPS and is_affordable:
        slacks = _CLIPPINGS
    tried = grid.scales[:, None] * slacks
    exact = (weights.reshape(-1, 1, count) / tried[..., None]).reshape(groups, -1, count)
    codes, loss = _nearest_plane(exact.astype(np.float32), grid, taps)
    best = (loss.reshape(tried.shape) * slacks**2).argmin(1)
    filters = np.arange(len(weights))
    chosen = codes.reshape(len(weights), -1, count)[filters, best]
    return RoundedWeights(chosen.reshape(weights.shape).astype(np.int8), tried[filters, best])


def _nearest_plane(exact: Array, grid: Grid, taps: Feedback) -> tuple[Array, Array]:
    """Codes [group, filter, tap] with a small (codes - exact) H (codes - exact), and that loss."""
    order, feed, largest = taps.order, taps.feed, np.float32(grid.largest)
    exact = exact[..., order].transpose(0, 2, 1).copy()
    aims, codes, errors = exact.copy(), np.empty_like(exact), np.empty_like(exact)
    for end in range(len(order), 0, -_BLOCK):
        start = max(end - _BLOCK, 0)
        for tap in range(end - 1, start - 1, -1):
            aim = aims[:, tap]
            aim += (feed[:, None, tap + 1 : end, tap] @ errors[:, tap + 1 : end])[:, 0]
            codes[:, tap] = np.minimum(np.maximum(np.rint(aim), -largest), largest)
            errors[:, tap] = exact[:, tap] - codes[:, tap]
        aims[:, :start] += feed[:, start:end, :start].transpose(0, 2, 1) @ errors[:, start:end]
    loss = ((aims - codes) ** 2 * taps.costs[..., None]).sum(1)
    return codes.transpose(0, 2, 1)[..., np.argsort(order)], loss
