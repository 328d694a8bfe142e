"""Arm's reference model, in a process of its own.

It prints a notice for each TOSA 1.0 file, holds the GIL, and ends its process on some errors.
None of that may reach a program that uses us as a library.
"""

import threading
from collections.abc import Sequence
from typing import Self

import numpy as np

from ir.child_process import Child, ChildEnded
from ir.errors import TosaqError
from ir.types import Array
from lowering.tosa import reference_process
from lowering.tosa.chunks import ChunkedModel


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
        self._child = Child(reference_process.__name__)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """The stored outputs for one sample's stored inputs."""
        return list(self._pieces.run(self._run_piece, inputs))

    def close(self) -> None:
        self._child.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run_piece(self, flatbuffer: bytes, inputs: Sequence[Array]) -> list[Array]:
        with self._turn:
            if not self._child.is_alive:
                self._child = Child(reference_process.__name__)
            try:
                status, *outputs = self._child.ask([np.frombuffer(flatbuffer, np.uint8), *inputs])
            except ChildEnded as ended:  # as it does on a zero divisor
                finding = f"Arm's reference model ended with status {ended.status} on model.tosa."
                raise undefined_result(finding) from None
        if status.item() != "TOSA_VALID":
            raise undefined_result(f"Arm's reference model gave {status.item()} for model.tosa.")
        return outputs
