"""Waits out faults of the database and the store, which should cost a job time and no more."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import ParamSpec, TypeVar

from service import logs
from service.db.engine import DATABASE_ERRORS
from service.store import STORE_ERRORS

P = ParamSpec("P")
T = TypeVar("T")

_PAUSE_SECONDS = 1


def patiently(call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Waits out a database outage."""
    while True:
        try:
            return call(*args, **kwargs)
        except DATABASE_ERRORS as error:
            logs.warning("waiting for the database", cause=str(error.__cause__ or error))
            time.sleep(_PAUSE_SECONDS)


@dataclass(frozen=True)
class StorePatience:
    """Bounded, since a job can at least be failed with its cause while the store is away."""

    seconds: float
    is_unwanted: Callable[[], bool]

    def __call__(self, call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        deadline = None
        while True:
            try:
                return call(*args, **kwargs)
            except FileNotFoundError:
                raise
            except STORE_ERRORS as error:
                deadline = deadline or time.monotonic() + self.seconds
                if time.monotonic() >= deadline or self.is_unwanted():
                    raise
                logs.warning("waiting for the store", cause=str(error))
                time.sleep(_PAUSE_SECONDS)
