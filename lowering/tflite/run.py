"""Runs a file that we wrote on LiteRT."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from ir.types import Array


class LiteFile:
    """Any number of threads may run it: each borrows an interpreter of its own.

    The `reference` kernels are those that TFLite Micro has too. The default ones, which include
    XNNPACK, are much faster and may round otherwise.
    """

    def __init__(self, content: bytes, reference: bool = False) -> None:
        self._content = content
        self._kernels = OpResolverType.BUILTIN_REF if reference else OpResolverType.AUTO
        self._idle: list[tuple[Any, list[Any], list[Any]]] = []

    def _start(self) -> tuple[Any, list[Any], list[Any]]:
        lite = Interpreter(
            model_content=self._content, num_threads=1, experimental_op_resolver_type=self._kernels
        )
        lite.allocate_tensors()
        return lite, lite.get_input_details(), lite.get_output_details()

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        """One sample. Both sides are what the ports store, in the graph's order."""
        try:
            borrowed = self._idle.pop()
        except IndexError:
            borrowed = self._start()
        lite, into, out = borrowed
        for port, stored in zip(into, inputs, strict=True):
            lite.set_tensor(port["index"], np.reshape(stored, port["shape"]))
        lite.invoke()
        results = [lite.get_tensor(port["index"]) for port in out]
        self._idle.append(borrowed)
        return results
