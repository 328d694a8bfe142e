"""How many threads a job, and the native libraries under it, may use."""

import os
from contextlib import AbstractContextManager
from functools import cache
from importlib import import_module
from typing import Any, Literal

from threadpoolctl import ThreadpoolController


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def native_pools() -> Any:
    """NumPy's BLAS and the reference model's OpenMP. Only loaded libraries can be found."""
    for name in ("numpy", "tosa_tools.tosa_reference_model"):
        import_module(name)
    return ThreadpoolController()


def limit_threads(api: Literal["blas", "openmp"], count: int) -> AbstractContextManager[object]:
    limited: AbstractContextManager[object] = native_pools().limit(limits=count, user_api=api)
    return limited
