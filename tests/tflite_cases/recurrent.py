"""Fused recurrent layers."""

import numpy as np

from tests.tflite_cases.sketch import Case, scale_of
from tests.tflite_files import options

RELU, TANH = 1, 4
INT8 = ("float32", "int8")
BATCH, STEPS, INPUTS, CELLS = 2, 4, 3, 8


def state(s, size, **stored):
    return s.file.tensor(shape=(BATCH, size), isVariable=True, **stored)


def sequence(s, time_major, depth=INPUTS):
    return s.x((STEPS, BATCH, depth) if time_major else (BATCH, STEPS, depth), -1.0, 1.5)


def int16(s, scale):
    return {} if s.is_float else {"dtype": "int16", "scale": scale}


def int32(s, real, scale):
    return s.const(real) if s.is_float else s.const(real, dtype="int32", scale=scale())


def lstm_operands(s, x, cifg, peephole, projection, norm=False):
    """(the 17 weights and biases, the two states, the four layer-norm gains)."""
    # LiteRT's integer peepholes go wrong where a projection changes the size.
    outputs = 5 if projection and not peephole else CELLS

    def gates(make):
        return [None if cifg and not gate else make(gate) for gate in range(4)]

    def wide(real):
        return s.const(real, **int16(s, 2.0**-13))

    fed = gates(lambda _: s.weights(CELLS, INPUTS))
    recurrent = gates(lambda _: s.weights(CELLS, outputs))
    peepholes = gates(lambda _: wide(s.normal(CELLS)))[:3] if peephole else [None] * 3
    gains = gates(lambda _: wide(1 + s.normal(CELLS, spread=0.2))) if norm else [None] * 4
    steps = (lambda _: 2.0**-23) if norm else (lambda gate: scale_of(x) * scale_of(fed[gate]))
    biases = gates(lambda gate: int32(s, s.normal(CELLS), lambda: steps(gate)))
    last = [None, None]
    if projection:
        weights = s.weights(outputs, CELLS)
        last = [weights, int32(s, s.normal(outputs, spread=0.2), lambda: scale_of(weights) / 128)]
    shown = s.fixed(-2, 2) if projection else s.fixed(-1, 1)
    states = [state(s, outputs, **shown), state(s, CELLS, **int16(s, 2.0**-12))]
    return [*fed, *recurrent, *peepholes, *biases, *last], states, gains


def lstm_fields(s):
    activation = s.one_of(TANH, TANH, 3)
    return {
        "fusedActivationFunction": activation if s.is_float else TANH,
        "cellClip": s.one_of(0.0, 0.8),
        "projClip": s.one_of(0.0, 0.7),
    }


def lstm(kind, table, **fixed):
    def draw(s):
        variant = {key: s.flag() for key in ("cifg", "peephole", "projection")} | fixed
        layout = {} if kind == "LSTM" else {"timeMajor": s.flag()}
        x = sequence(s, layout["timeMajor"]) if layout else s.x((BATCH, INPUTS))
        weights, states, gains = lstm_operands(s, x, **variant)
        inner = [s.file.tensor(shape=(0,), **int16(s, 2.0**-11)) for _ in range(4)]
        inner.append(s.file.tensor(shape=(0,), **s.fixed(-1, 1)))
        chosen = options(table, **lstm_fields(s), **layout)
        operands = x, *weights, *states, *gains
        inner = () if s.is_float else inner
        return s.op(kind, *operands, options=chosen, intermediates=inner, **s.like(states[0]))

    return Case(draw, INT8, steps=2)  # a hidden code that rounds the other way feeds back


def two_inputs(s):
    """(options, the first input, the second, whether the second has weights of its own)."""
    second = s.one_of(None, None, "backward", "both")
    # LiteRT misreads a second input whose batch comes first.
    fields = {"timeMajor": bool(second) or s.flag(), "mergeOutputs": s.flag()}
    x = sequence(s, fields["timeMajor"])
    return fields, x, second and sequence(s, fields["timeMajor"]), second == "both"


def both_ways(s, kind, table, operands, fields):
    results = [s.result() for _ in range(2 - fields["mergeOutputs"])]
    return s.file.op(kind, *operands, options=options(table, **fields), results=results)


def bidirectional_lstm(s):
    (fields, x, aux, has_weights), variant = two_inputs(s), [s.flag() for _ in range(3)]
    forward, backward = (lstm_operands(s, x, *variant) for _ in range(2))
    extra = [
        s.weights(CELLS, INPUTS) if has_weights and (gate % 4 or not variant[0]) else None
        for gate in range(8)
    ]
    operands = x, *forward[0], *backward[0], *forward[1], *backward[1], aux, *extra
    kind, table = "BIDIRECTIONAL_SEQUENCE_LSTM", "BidirectionalSequenceLSTM"
    return both_ways(s, kind, table, operands, fields | lstm_fields(s))


def rnn_operands(s):
    recurrent = s.normal(CELLS, CELLS, spread=0.3)
    return s.weights(CELLS, INPUTS), recurrent, s.normal(CELLS), state(s, CELLS)


def rnn(s):
    chosen = options("RNN", fusedActivationFunction=s.one_of(0, RELU, TANH))
    return s.op("RNN", s.x((BATCH, INPUTS)), *rnn_operands(s), options=chosen)


def sequence_rnn(s):
    chosen = options(
        "SequenceRNN", timeMajor=s.flag(), fusedActivationFunction=s.one_of(RELU, TANH)
    )
    x = sequence(s, chosen.timeMajor)
    return s.op("UNIDIRECTIONAL_SEQUENCE_RNN", x, *rnn_operands(s), options=chosen)


def bidirectional_rnn(s):
    fields, x, aux, has_weights = two_inputs(s)
    extra = [s.weights(CELLS, INPUTS) if has_weights else None for _ in range(2)]
    operands = x, *rnn_operands(s), *rnn_operands(s), aux, *extra
    kind, table = "BIDIRECTIONAL_SEQUENCE_RNN", "BidirectionalSequenceRNN"
    return both_ways(s, kind, table, operands, fields | {"fusedActivationFunction": TANH})


def svdf(s):
    rank, memory, x = s.number(1, 2), s.number(2, 5), s.x((BATCH, INPUTS))
    over_time = s.const(s.normal(CELLS, memory), **int16(s, 2.0**-10))
    bias = int32(s, np.abs(s.normal(CELLS // rank)), lambda: 2.0**-22)
    past = state(s, CELLS * memory, **int16(s, 2.0**-12))
    chosen = options("SVDF", rank=rank, fusedActivationFunction=RELU)
    return s.op("SVDF", x, s.weights(CELLS, INPUTS), over_time, bias, past, options=chosen)


CASES = {
    "bidirectional_lstm": Case(bidirectional_lstm),
    "bidirectional_rnn": Case(bidirectional_rnn),
    "lstm": lstm("LSTM", "LSTM"),
    "rnn": Case(rnn),
    "sequence_lstm": lstm("UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTM"),
    "sequence_lstm_with_norm": lstm(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTM", norm=True
    ),
    "sequence_rnn": Case(sequence_rnn),
    "svdf": Case(svdf, INT8),
}
