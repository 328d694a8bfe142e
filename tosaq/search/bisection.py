"""A sequence of candidates along which one thing changes steadily, and the search along it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tosaq.compile.candidate import Candidate

_GUESSES = 3  # by interpolation; a shortfall that is so far from a line is bisected instead


@dataclass(frozen=True)
class Path:
    """The candidate for each count from 0, where it starts, to `length`."""

    length: int
    stride: int
    at: Callable[[int], Candidate]

    @property
    def stops(self) -> list[int]:
        """Those that a search walks through first, which are the curve that the user sees."""
        return [*range(0, self.length, self.stride), self.length]


def first_enough(
    stops: Sequence[int], shortfall: Callable[[int], float], tolerance: int = 1
) -> int | None:
    """The first count at which a falling shortfall is no longer positive, if there is one.

    A shortfall that is only True or False is simply bisected.
    """
    low = 0
    for high in stops:
        if shortfall(high) <= 0:
            break
        low = high
    else:
        return None
    guesses = 0 if isinstance(shortfall(high), bool) else _GUESSES
    while high - low > max(tolerance, 1):
        share = shortfall(low) / (shortfall(low) - shortfall(high)) if guesses > 0 else 0.5
        middle = min(max(low + math.ceil(share * (high - low)), low + 1), high - 1)
        low, high = (low, middle) if shortfall(middle) <= 0 else (middle, high)
        guesses -= 1
    return high
