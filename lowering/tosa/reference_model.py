"""Arm's reference model, in a process of its own.

It prints a notice for each TOSA 1.0 file, holds the GIL, and ends its process on some errors.
None of that may reach a program that uses us as a library.
"""

import os
import subprocess
import sys
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

import numpy as np

from ir.errors import TosaqError
from ir.types import Array
from lowering.tosa import reference_process
from lowering.tosa.chunks import ChunkedModel
from lowering.tosa.reference_process import receive, send

_SETTINGS = {
    "TOSA_MODEL_NO_BACKTRACE": "1",  # or it attaches a debugger on an error
    "OMP_NUM_THREADS": "1",  # it runs beside work that fills the other cores
    "OPENBLAS_NUM_THREADS": "1",
}


def undefined_result(finding: str) -> TosaqError:
    """The refusal of a sample for which TOSA defines no result."""
    return TosaqError(
        "verification_failed",
        f"{finding} An index may be out of range or repeated, or an integer divisor zero: "
        "check the samples, or send some.",
    )


class ReferenceModel:
    """The process starts at once, and ends on `close`, with this object, or with its parent.

    A run after its end starts another.
    """

    def __init__(self, flatbuffer: bytes) -> None:
        self._pieces, self._turn = ChunkedModel(flatbuffer), threading.Lock()
        self._start()

    def _start(self) -> None:
        watched, lifeline = os.pipe()
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", reference_process.__file__, str(watched)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                pass_fds=[watched],
                env=os.environ
                | _SETTINGS
                | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            )
        except OSError:
            os.close(lifeline)
            raise
        finally:
            os.close(watched)
        self._end = weakref.finalize(self, _end, self._process, lifeline)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """The stored outputs for one sample's stored inputs."""
        return list(self._pieces.run(self._run_piece, inputs))

    def close(self) -> None:
        self._end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run_piece(self, flatbuffer: bytes, inputs: Sequence[Array]) -> list[Array]:
        with self._turn:
            if not self._end.alive:
                self._start()
            assert self._process.stdin and self._process.stdout
            try:
                send(self._process.stdin, [np.frombuffer(flatbuffer, np.uint8), *inputs])
                status, *outputs = receive(self._process.stdout)
            except (BrokenPipeError, EOFError):  # as it does on a zero divisor
                finding = f"Arm's reference model ended with status {self._process.wait()}"
                self.close()
                raise undefined_result(f"{finding} on model.tosa.") from None
            except BaseException:  # an answer that is still to come would be taken for the next
                self.close()
                raise
        if status.item() != "TOSA_VALID":
            raise undefined_result(f"Arm's reference model gave {status.item()} for model.tosa.")
        return outputs


def _end(process: subprocess.Popen[bytes], lifeline: int) -> None:
    os.close(lifeline)
    with suppress(BrokenPipeError), process:  # which closes its pipes, and waits for it
        process.kill()
