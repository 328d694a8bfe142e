"""LiteRT announces XNNPACK on standard error, once in a process, and has no switch for that."""

import os
import tempfile

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.evaluator import snap_to_type
from ir.graph import Graph
from ir.types import TensorType
from quant.measure.runner import Kernel

_NOTICE = b"INFO: Created TensorFlow Lite XNNPACK delegate for CPU.\n"


def _provoke_and_drop_it() -> None:
    """Whatever another thread writes in that millisecond is passed on."""
    graph = Graph()
    x = graph.add_input("x", TensorType((1,)))
    Builder(graph).emit(ops.Tanh(), x)
    with tempfile.TemporaryFile("a+b") as caught, open(os.dup(2), "wb") as usual:  # noqa: PTH123
        os.dup2(caught.fileno(), 2)
        try:
            Kernel(graph.body.ops, {graph.body.ops[0].result})(
                {x: np.zeros(1, np.float32)}, snap_to_type
            )
        finally:
            os.dup2(usual.fileno(), 2)
            caught.seek(0)
            usual.write(caught.read().replace(_NOTICE, b""))


_provoke_and_drop_it()  # on import, which Python runs once and under a lock
