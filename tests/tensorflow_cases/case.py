from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from tests.tensorflow_models import dataflow_control, save_graph


@dataclass(frozen=True)
class Case:
    forward: Callable
    """From a random generator and the inputs, to the outputs."""
    inputs: dict
    seed: int
    int8_db: float
    is_dataflow: bool
    twin: Callable | None
    """The same function in ops that TensorFlow can run on a CPU."""

    def save(self, path, forward=None):
        forward, rng = forward or self.forward, np.random.default_rng(self.seed)
        with dataflow_control() if self.is_dataflow else nullcontext():
            return save_graph(path, lambda **fed: forward(rng, **fed), self.inputs)


CASES: dict[str, Case] = {}


def case(*, int8_db=28, styles=("",), twin=None, **inputs):
    """The style "tf1" builds control flow from Switch and Merge."""

    def register(forward):
        for style in styles:
            name = f"{forward.__name__}_{style}".rstrip("_")
            CASES[name] = Case(forward, inputs, len(name), int8_db, style == "tf1", twin)
        return forward

    return register
