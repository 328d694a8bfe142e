"""Keeps the notices that native libraries print out of the user's terminal."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_redirecting = threading.RLock()


@contextmanager
def quiet_native_code() -> Iterator[None]:
    with _redirecting, Path(os.devnull).open("w") as null:
        sys.stdout.flush()
        kept = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
        try:
            for descriptor in kept:
                os.dup2(null.fileno(), descriptor)
            yield
        finally:
            for descriptor, copy in kept.items():
                os.dup2(copy, descriptor)
                os.close(copy)
