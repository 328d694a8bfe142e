"""Runs a file that we wrote on LiteRT or on TFLite Micro."""

import os
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ir.errors import TosaqError
from ir.tflite_process import KernelFailure, Kernels, LiteProcess
from ir.types import Array

_MOST_PROCESSES = 8  # each takes about 50 MB


class _Pool:
    """Starting a process takes longer than most trials, so the files that are alive share them."""

    def __init__(self) -> None:
        self._idle: list[LiteProcess] = []
        self._room = threading.Semaphore(_MOST_PROCESSES)

    @contextmanager
    def process(self) -> Iterator[LiteProcess]:
        with self._room:
            try:
                borrowed = self._idle.pop()
            except IndexError:
                borrowed = LiteProcess()
            try:
                yield borrowed
            finally:
                self._idle.append(borrowed)


_shared = weakref.WeakValueDictionary[int, _Pool]()  # by process, since a fork must not share pipes


class LiteFile:
    """Any number of threads may run it. A kernel that aborts ends in a TosaqError."""

    def __init__(self, content: bytes, kernels: Kernels = "default") -> None:
        self._content, self._kernels = content, kernels
        self._pool = _shared.setdefault(os.getpid(), _Pool())

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """One sample. Both sides are what the ports store, in the graph's order."""
        try:
            with self._pool.process() as process:
                return process.run(self._content, self._kernels, list(inputs))
        except KernelFailure as failure:
            runtime = "TFLite Micro" if self._kernels == "micro" else "LiteRT"
            detail = (
                f"{runtime} cannot run model.tflite on one of the samples: {failure}. Check the "
                "samples for blank or extreme ones, or choose another target, such as c."
            )
            raise TosaqError("verification_failed", detail) from None
