"""Keeps the service's secrets and its network from the processes that parse uploads."""

import ctypes
import errno
import os
import platform
import struct
import sys
from fnmatch import fnmatchcase

# What Python and the numerical libraries read. A list of secrets could never be complete.
_HARMLESS = (
    *("PATH", "HOME", "TMPDIR", "TZ", "LANG", "LC_*", "XDG_CACHE_HOME", "PYTHON*"),
    *("LD_LIBRARY_PATH", "LD_PRELOAD", "MALLOC_*", "OMP_*", "OPENBLAS_*", "MKL_*", "NUMBA_*"),
    *("TF_CPP_*", "TF_ENABLE_*", "TF_NUM_*"),
)
# Left alone, glibc gives each freed activation back to the system, and then faults it in again.
_KEEPS_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": "16777216", "MALLOC_TRIM_THRESHOLD_": "134217728"}

# From Linux's prctl.h, seccomp.h, bpf_common.h, audit.h and tables of system calls.
_SET_DUMPABLE, _SET_SECCOMP, _SET_NO_NEW_PRIVS, _MODE_FILTER = 4, 22, 38, 2
_LOAD, _JUMP_IF_EQUAL, _JUMP_IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_ALLOW, _FAIL = 0x7FFF_0000, 0x0005_0000
_CALL_OFFSET, _ARCHITECTURE_OFFSET = 0, 4
_ARCHITECTURE_AND_SOCKET_CALL = {"x86_64": (0xC000_003E, 41), "aarch64": (0xC000_00B7, 198)}
_IO_URING_SETUP, _FIRST_X32_CALL = 425, 0x4000_0000  # two other ways to a socket


def job_environment() -> dict[str, str]:
    kept = {k: v for k, v in os.environ.items() if any(fnmatchcase(k, p) for p in _HARMLESS)}
    # Left alone, Python would look for our packages in the current folder first.
    paths = {"PYTHONSAFEPATH": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    return _KEEPS_FREED_MEMORY | kept | paths


def hide_own_memory() -> None:
    """Other processes of our user may then not read our memory or environment through /proc."""
    _prctl(_SET_DUMPABLE, 0)


def forbid_sockets() -> bool:
    """For this thread and all that it starts. Returns whether the system allowed that.

    Unlike a network namespace, a seccomp filter needs no privilege, so it works in a container.
    """
    if platform.machine() not in _ARCHITECTURE_AND_SOCKET_CALL:
        return False
    architecture, socket_call = _ARCHITECTURE_AND_SOCKET_CALL[platform.machine()]
    # (operation, steps to skip if true, steps to skip if false, operand)
    steps = [
        (_LOAD, 0, 0, _ARCHITECTURE_OFFSET),
        (_JUMP_IF_EQUAL, 0, 5, architecture),
        (_LOAD, 0, 0, _CALL_OFFSET),
        (_JUMP_IF_AT_LEAST, 3, 0, _FIRST_X32_CALL),
        (_JUMP_IF_EQUAL, 2, 0, _IO_URING_SETUP),
        (_JUMP_IF_EQUAL, 1, 0, socket_call),
        (_RETURN, 0, 0, _ALLOW),
        (_RETURN, 0, 0, _FAIL | errno.EACCES),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = ctypes.create_string_buffer(struct.pack("HP", len(steps), ctypes.addressof(code)))
    return _prctl(_SET_NO_NEW_PRIVS, 1) and _prctl(
        _SET_SECCOMP, _MODE_FILTER, ctypes.addressof(program)
    )


def _prctl(option: int, first: int, second: int = 0) -> bool:
    arguments = map(ctypes.c_ulong, (first, second, 0, 0))
    return sys.platform == "linux" and not ctypes.CDLL(None).prctl(option, *arguments)
