"""A process that answers arrays with arrays, for runtimes that print, hold the GIL or abort."""

import fcntl
import json
import os
import select
import signal
import subprocess
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np

from ir.types import Array

Arrays = list[Array]

_SETTINGS = {
    "TOSA_MODEL_NO_BACKTRACE": "1",  # or Arm's reference model attaches a debugger on an error
    "OMP_NUM_THREADS": "1",  # it runs beside work that fills the other cores
    "OPENBLAS_NUM_THREADS": "1",
}


class ChildEnded(Exception):
    def __init__(self, status: int) -> None:
        super().__init__(status)
        self.status = status  # negative for a signal


class Child:
    """Runs a module that calls `serve`. It ends on `close`, with this object or its parent."""

    def __init__(self, module: str) -> None:
        watched, lifeline = os.pipe()
        path = os.pathsep.join([*filter(None, sys.path), str(Path(__file__).parents[1])])
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(watched)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                pass_fds=[watched],
                env=os.environ | _SETTINGS | {"PYTHONPATH": path},
            )
        except OSError:
            os.close(lifeline)
            raise
        finally:
            os.close(watched)
        self.close = weakref.finalize(self, _end, self._process, lifeline)

    @property
    def is_alive(self) -> bool:
        return self.close.alive

    def ask(self, request: Arrays) -> Arrays:
        assert self._process.stdin and self._process.stdout
        try:
            _send(self._process.stdin, request)
            return _receive(self._process.stdout)
        except (BrokenPipeError, EOFError):
            status = self._process.wait()
            self.close()
            raise ChildEnded(status) from None
        except BaseException:  # an answer that is still to come would be taken for the next
            self.close()
            raise


def _end(process: subprocess.Popen[bytes], lifeline: int) -> None:
    os.close(lifeline)
    with suppress(BrokenPipeError), process:  # which closes its pipes, and waits for it
        process.kill()


def _send(pipe: IO[bytes], arrays: Arrays) -> None:
    """A line of JSON with the dtypes and shapes, and then the bytes of each array."""
    arrays = [np.asarray(x, order="C") for x in arrays]
    pipe.write(json.dumps([(x.dtype.str, x.shape) for x in arrays]).encode() + b"\n")
    for x in arrays:
        pipe.write(x.reshape(-1).view(np.uint8).data)
    pipe.flush()


def _receive(pipe: IO[bytes]) -> Arrays:
    header = pipe.readline()
    if not header.endswith(b"\n"):
        raise EOFError
    arrays = [np.empty(shape, dtype) for dtype, shape in json.loads(header)]
    for x in arrays:
        if pipe.readinto(x.reshape(-1).view(np.uint8)) < x.nbytes:  # type: ignore[attr-defined]
            raise EOFError
    return arrays


def _die_with_parent(lifeline: int) -> None:
    """The kernel kills us when the pipe's other end closes, even in the midst of native code."""
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    watch = select.poll()
    watch.register(lifeline)
    if watch.poll(0):  # it closed before we asked
        sys.exit()


def serve(answer: Callable[[Arrays], Arrays]) -> None:
    """The child's side."""
    _die_with_parent(int(sys.argv[1]))
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a runtime's notices must not mix with the answers
    while True:
        _send(answers, answer(_receive(sys.stdin.buffer)))
