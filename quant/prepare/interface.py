"""Rewrites of a model's interface, which run right after import. States are declared here."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np
from scipy.optimize import linear_sum_assignment

from ir import ops
from ir.builder import Builder
from ir.errors import TosaqError
from ir.evaluator import reads
from ir.graph import Graph, State, Value
from ir.types import Array
from quant.prepare.channel_order import channels_last
from quant.prepare.channel_scales import scale_channels
from quant.prepare.ports import port_index

__all__ = ["channels_last", "declare_states", "likely_states", "scale_channels"]


def declare_states(graph: Graph, pairs: Iterable[Mapping[str, str]]) -> Counter[str]:
    """Makes each {input, output} a state that starts at zero."""
    counts: Counter[str] = Counter()
    for pair in pairs:
        names = pair["input"], pair["output"]
        taken = graph.body.args[port_index("states", "input", names[0], graph.input_names)]
        position = port_index("states", "output", names[1], graph.output_names)
        given = graph.body.outputs[position]
        if problem := _problem(graph, *names, taken, given):
            detail = f"The input {names[0]!r} and the output {names[1]!r} cannot be a state: "
            raise TosaqError("invalid_options", f"{detail}{problem}. Correct the option 'states'.")
        if given.type != taken.type:  # firmware copies codes, so both ends need one scale
            b = Builder(graph, layer=names[1])
            graph.body.end.set_operand(position, b.emit(ops.Requantize(), given, like=taken.type))
            counts["requantized_state"] += 1
        graph.states.append(State(*names, np.zeros(taken.shape, taken.type.real.dtype)))
        counts["declared_state"] += 1
    return counts


def _problem(graph: Graph, input: str, output: str, taken: Value, given: Value) -> str | None:
    if taken.type.real != given.type.real:
        return f"one is {taken.type.real} and the other {given.type.real}"
    if any(input == state.input or output == state.output for state in graph.states):
        return "one of them already belongs to a state"
    for side, names in (("input", graph.input_names), ("output", graph.output_names)):
        if len(names) == len(graph.states) + 1:
            return f"the model would have no other {side}"
    return None


def likely_states(graph: Graph) -> list[dict[str, str]]:
    """Inputs and outputs of one shape, where the output depends on the input.

    Where several fit, as an LSTM's two states do, the pairs with the shortest paths are chosen.
    """
    inputs = dict(zip(graph.input_names, graph.body.args, strict=True))
    outputs = dict(zip(graph.output_names, graph.body.outputs, strict=True))
    for state in graph.states:
        del inputs[state.input], outputs[state.output]
    if min(len(inputs), len(outputs)) < 2:
        return []
    paths = np.array([_path_lengths(graph, x, outputs.values()) for x in inputs.values()])
    alike = np.array(
        [[x.type.real == y.type.real for y in outputs.values()] for x in inputs.values()]
    )
    reaches = np.isfinite(paths)
    fits = alike & reaches & (paths > 0)
    # A signal may look like a state, as in a denoiser. Its input reaches the most outputs, its
    # output hears the most inputs, and models tend to list it first.
    if len(_nearest_pairs(paths, fits)) == len(inputs):
        fits[reaches.sum(axis=1).argmax()] = False
    if len(_nearest_pairs(paths, fits)) == len(outputs):
        fits[:, reaches.sum(axis=0).argmax()] = False
    pairs = _nearest_pairs(paths, fits)
    return [{"input": list(inputs)[i], "output": list(outputs)[j]} for i, j in pairs]


def _nearest_pairs(paths: Array, fits: Array) -> list[tuple[int, int]]:
    no_pair = paths[fits].sum() + 1  # dearer than all real pairs together
    rows, columns = linear_sum_assignment(np.where(fits, paths, no_pair))
    return [(i, j) for i, j in zip(rows, columns, strict=True) if fits[i, j]]


def _path_lengths(graph: Graph, start: Value, ends: Iterable[Value]) -> list[float]:
    """The fewest ops from a value to each of those, or infinity."""
    lengths = {start: 0}
    for op in graph.body.ops:
        if reached := [lengths[value] for value in reads(op) if value in lengths]:
            lengths.update(dict.fromkeys(op.results, min(reached) + 1))
    return [lengths.get(end, math.inf) for end in ends]
