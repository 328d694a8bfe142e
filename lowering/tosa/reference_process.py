"""The program that `ReferenceModel` starts. To start quickly, it imports nothing of ours."""

import fcntl
import json
import os
import select
import signal
import sys
from collections.abc import Sequence
from typing import IO, Any

import numpy as np


def send(pipe: IO[bytes], arrays: Sequence[np.ndarray[Any, Any]]) -> None:
    """A line of JSON with the dtypes and shapes, and then the bytes of each array."""
    arrays = [np.asarray(x, order="C") for x in arrays]
    pipe.write(json.dumps([(x.dtype.str, x.shape) for x in arrays]).encode() + b"\n")
    for x in arrays:
        pipe.write(x.reshape(-1).view(np.uint8).data)
    pipe.flush()


def receive(pipe: IO[bytes]) -> list[np.ndarray[Any, Any]]:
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


def _serve() -> None:
    _die_with_parent(int(sys.argv[1]))
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # the model's notices must not mix with the answers
    from tosa_tools import tosa_reference_model as reference

    while True:
        flatbuffer, *inputs = receive(sys.stdin.buffer)
        outputs, status = reference.run(flatbuffer.tobytes(), inputs)
        send(answers, [np.array(status.name), *outputs])


if __name__ == "__main__":
    _serve()
