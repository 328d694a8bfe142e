"""Gives an input a scale and an offset for each channel.

One int8 scale cannot hold 1013 ± 8 beside 0.002 ± 0.001. So the caller standardizes the channels,
and the graph undoes that.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from ir.errors import TosaqError
from ir.graph import Graph, Value
from ir.types import Array
from quant.prepare.ports import make_plain, port_index
from quant.prepare.units.undoing import undo_standardization


def scale_channels(
    graph: Graph, name: str, scales: Sequence[float] | Array, offsets: Sequence[float] | Array
) -> Counter[str]:
    """The input becomes (real - offsets) / scales, along its last axis.

    The count `left_unfolded` is of the places where channels of unlike ranges remain.
    """
    x = graph.body.args[port_index("channel_scales", "input", name, graph.input_names)]
    gain, shift = np.asarray(scales, np.float64), np.asarray(offsets, np.float64)
    if problem := _problem(graph, name, x, gain, shift):
        detail = f"The input {name!r} cannot have a scale for each channel: {problem}."
        raise TosaqError("invalid_options", detail)
    counts = make_plain(graph) + Counter(scaled_input=1)
    return counts + undo_standardization(graph, x, gain, shift, name)


def _problem(graph: Graph, name: str, x: Value, gain: Array, shift: Array) -> str | None:
    if x.type.quant:
        return "the model gives it a scale of its own"
    if not x.type.is_real or not x.rank:
        return f"it is {x.type}, and has no channels of real numbers"
    if any(state.input == name for state in graph.states):
        return "it is a state, whose codes are copied from an output"
    if not gain.shape == shift.shape == x.shape[-1:]:
        return f"it has {x.shape[-1]} channels, for {gain.size} scales and {shift.size} offsets"
    if not (np.isfinite([gain, shift]).all() and (gain > 0).all()):
        return "each scale must be positive, and each scale and offset finite"
    return None
