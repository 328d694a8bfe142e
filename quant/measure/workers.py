"""Spreads work over the job's cores, and reports its progress."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_ITEMS_A_TASK = 4  # enough to hide the pool's cost; more would only hold more results


@dataclass(frozen=True)
class Workers:
    threads: Callable[[], int] = lambda: 1  # asked each time, as a service shares its cores
    progress: Callable[[str, int, int], None] = lambda stage, done, total: None

    def at_most(self, threads: int) -> "Workers":
        return replace(self, threads=lambda: min(self.threads(), threads))

    def map(
        self, stage: str, work: Callable[[Item], Result], items: Sequence[Item], parallel: bool
    ) -> Iterator[Result]:
        """Results in the items' order, so that sums do not depend on the number of threads."""
        threads = self.threads() if parallel else 1
        results = _in_order(work, items, threads) if threads > 1 else map(work, items)
        for done, result in enumerate(results, start=1):
            if stage:
                self.progress(stage, done, len(items))
            yield result


def _in_order(
    work: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> Iterator[Result]:
    size = min(max(len(items) // (8 * threads), 1), _MOST_ITEMS_A_TASK)
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[list[Result]]] = deque()
        for start in range(0, len(items), size):
            running.append(pool.submit(list, map(work, items[start : start + size])))
            if len(running) > threads:  # few results wait, so memory stays flat
                yield from running.popleft().result()
        while running:
            yield from running.popleft().result()
