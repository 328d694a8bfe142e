"""A plain LSTM as TFLite's fused operator, which CMSIS-NN runs several times as fast as a loop."""

import math
from collections.abc import Sequence

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ir import ops
from ir.graph import Value
from ir.types import Array, TensorType, quantized
from lowering.tflite.builder import LiteBuilder, Operator, Tensor, constant
from lowering.tflite.codes import INT16_MAX
from lowering.tflite.lstm_pattern import Lstm

_FINEST_CELL, _COARSEST_CELL = -15, -9  # LiteRT takes the cell's scale between these powers of two
_BIAS_ROOM = 2**30


def can_fuse(b: LiteBuilder, lstm: Lstm, x: Tensor) -> bool:
    """The kernel has int8 on both sides, and one scale for each of its eight matrices."""
    if not x.dtype == lstm.hidden.type.dtype == "int8":
        return False
    matrices = [w for gate in lstm.gates for w in (gate.input_weights, gate.recurrent_weights)]
    if b.keeps_codes and not all(_lie_on(w, _scale_of(w)) for w in matrices):
        return False
    # A calibrated int16 has one bit of headroom, which the coarsest cell may do without.
    return _cell_power(lstm) <= _COARSEST_CELL + 1 and all(
        np.abs(gate.bias).max() < _BIAS_ROOM * x.type.scale * _scale_of(gate.input_weights)
        for gate in lstm.gates
    )


def fused_lstm(b: LiteBuilder, lstm: Lstm, x: Tensor) -> dict[Value, Tensor]:
    """Gives the loop's results that are used."""
    units = lstm.hidden.shape[-1]
    batch = lstm.hidden.type.size // units
    # With a batch of one, both orders of the axes are the same bytes, so either needs no copy.
    is_time_major = batch > 1
    outer, time_axis = ((lstm.steps, batch), 0) if is_time_major else ((1, lstm.steps), 1)
    x = b.reshape(x, (*outer, x.shape[-1]))
    if lstm.reads_backwards:
        x = b.emit(ops.Reverse(time_axis), x, like=x.type)

    hidden = lstm.hidden.type.with_shape((batch, units))
    cell = quantized(hidden.shape, "int16", 2.0 ** min(_cell_power(lstm), _COARSEST_CELL))
    input_weights = [_stored(gate.input_weights) for gate in lstm.gates]
    inputs: Sequence[Tensor | None] = [
        x,
        *input_weights,
        *(_stored(gate.recurrent_weights) for gate in lstm.gates),
        *[None] * 3,  # peepholes
        *(_bias(gate.bias, x, w) for gate, w in zip(lstm.gates, input_weights, strict=True)),
        *[None] * 2,  # a projection
        _zeroed_variable(b, hidden),
        _zeroed_variable(b, cell),
        *[None] * 4,  # layer norms
    ]
    # CMSIS-NN takes a clip of 0, which means none, to mean 0.
    clip = min(lstm.cell_clip, INT16_MAX * cell.scale)
    options = schema.UnidirectionalSequenceLSTMOptionsT(
        schema.ActivationFunctionType.TANH, clip, timeMajor=is_time_major
    )
    # LiteRT wants five, though without layer norms it reads only the last one's scale.
    intermediates = [Tensor(hidden.with_shape((0,)), f"{b.layer}/hidden")] * 5
    sequence = Tensor(hidden.with_shape((*outer, units)), b.layer)
    kind = "UNIDIRECTIONAL_SEQUENCE_LSTM"
    b.subgraph.operators.append(
        Operator(kind, b.layer, inputs, [sequence], options, intermediates=intermediates)
    )

    def picked(steps: list[int]) -> Tensor:
        if len(steps) > 1 and steps[0] > steps[1]:
            return b.emit(ops.Reverse(time_axis), sequence, like=hidden)
        return b.narrow(sequence, time_axis, steps[0], len(steps))

    return {value: b.reshape(picked(steps), value.shape) for value, steps in lstm.results.items()}


def _zeroed_variable(b: LiteBuilder, type: TensorType) -> Tensor:
    """The kernel keeps its state in variables. The file resets them, so that no caller has to."""
    zero = constant([[type.zero_point]], type)
    state = b.call("BROADCAST_TO", [zero, constant(type.shape)], type)
    state.is_variable = True
    return state


def _cell_power(lstm: Lstm) -> int:
    reach = min(max(map(abs, lstm.cell.type.real_range)), lstm.cell_clip)
    return max(math.ceil(math.log2(reach / 2**15)), _FINEST_CELL)


def _scale_of(weights: Array) -> float:
    """The one that they have, if they do. Rounding with feedback may not reach the last code."""
    scales = (float(np.abs(weights).max()) or 1.0) / np.arange(127, 119, -1)
    return float(next((scale for scale in scales if _lie_on(weights, scale)), scales[0]))


def _lie_on(weights: Array, scale: float) -> bool:
    return bool(np.allclose(weights / scale, np.rint(weights / scale), atol=1e-3))


def _stored(weights: Array) -> Tensor:
    type = quantized((), "int8", _scale_of(weights))
    return constant(type.encode(weights), type)


def _bias(bias: Array, x: Tensor, weights: Tensor) -> Tensor:
    type = quantized((), "int32", x.type.scale * weights.type.scale)
    return constant(type.encode(bias), type)
