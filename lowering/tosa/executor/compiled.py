"""How our Numba kernels are compiled: each for one signature, when first needed, and cached.

Numba renews a cached kernel only when that kernel's own file changes. So a kernel's file holds
all the code that it calls.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core.caching import FunctionCache

_KERNELS: list["Compiled"] = []
_compiling = threading.Lock()


class _ForgivingCache(FunctionCache):  # type: ignore[misc]
    """Numba's own raises on a full disk, and on the cut files that a crash leaves."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # unpickling a damaged file may raise anything
            with suppress(OSError):
                self.flush()  # a sound index, which the kernel is added to once it is compiled
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):
            super().save_overload(sig, data)


class Compiled:
    def __init__(self, function: Callable[..., int], signature: Any) -> None:
        self._dispatcher = numba.njit(function, nogil=True, error_model="numpy")
        # This fails if neither the package's folder nor the user's cache can be written.
        with suppress(RuntimeError, OSError):
            self._dispatcher._cache = _ForgivingCache(function)
        self._signature, self._is_ready = signature, False
        _KERNELS.append(self)

    def compile(self) -> None:
        with _compiling:
            if not self._is_ready:
                self._dispatcher.compile(self._signature)
                self._dispatcher.disable_compile()
                self._is_ready = True

    def __call__(self, *arguments: Any) -> int:
        if not self._is_ready:
            self.compile()
        return self._dispatcher(*arguments)  # type: ignore[no-any-return]


def compiled(*parameters: Any) -> Callable[[Callable[..., int]], Compiled]:
    return lambda function: Compiled(function, parameters)


def vector(dtype: str) -> Any:
    """The Numba type of a contiguous array of rank 1 that a kernel only reads."""
    return numba.types.Array(getattr(numba, dtype), 1, "C", readonly=True)


def compile_kernels() -> None:
    """Compiles or loads every kernel now, so that processes forked later have them.

    It starts no thread, but for the idle pool of SciPy's OpenBLAS if Numba is the first to load
    that. OpenBLAS stops its pool before a fork.
    """
    for kernel in _KERNELS:
        kernel.compile()
