"""How many threads a job, and the native libraries under it, may use."""

import os
from contextlib import AbstractContextManager
from functools import cache
from importlib import import_module
from typing import Any

from threadpoolctl import ThreadpoolController

from ir.shared_setting import SharedSetting


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def native_pools() -> Any:
    import_module("numpy")  # only the libraries that are loaded can be found
    return ThreadpoolController()


@SharedSetting
def one_blas_thread() -> AbstractContextManager[object]:
    """BLAS gives other bits on other thread counts, so it gets one; samples run side by side."""
    limited: AbstractContextManager[object] = native_pools().limit(limits=1, user_api="blas")
    return limited
