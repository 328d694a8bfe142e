"""Holds the imported graph against TensorFlow, so that the importer is not its own judge."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ir.errors import TosaqError
from ir.evaluator import Evaluator, snap_to_type
from ir.graph import Graph, Value
from ir.importers.request import ImportRequest
from ir.types import Array

EXACT_DB = 120.0
_SOUND_DB = 60.0
"""Float32 sums in another order stay above 80 dB in every test and real model that was tried."""
_HALF_SOUND_DB = 30.0
"""bfloat16 rounds each value to about 54 dB, and its kernels round their partial sums too."""
_JITTER, _HALF_JITTER = 2.0**-20, 2.0**-8  # a few steps of float32, and one of bfloat16
_JITTER_RUNS = 6
_MARGIN_DB = 20.0  # a fault is at least ten times what that jitter does to the layer
_LEAST_SECONDS, _SLOWEST = 60, 50
"""TensorFlow gets a minute, and fifty times as long as our evaluator took, to end its loops."""


def check_import(
    path: Path, request: ImportRequest, graph: Graph, samples: Sequence[Sequence[Array]]
) -> float:
    """The worst output's SQNR in dB. A sample has a real array for each of the graph's arguments.

    Raises `import_mismatch` for a layer that we got wrong, and `reference_failed` where TensorFlow
    cannot run the graph. A low figure alone means that the model magnifies float32's rounding.
    """
    from ir.importers.savedmodel.reference import Reference  # late: it loads TensorFlow

    reference, evaluator = Reference(path, request, graph), Evaluator(graph)
    samples = [reference.as_fed(sample) for sample in samples]
    started = time.monotonic()
    results = [evaluator.run(sample) for sample in samples]  # first, as it bounds the loops
    worst = EXACT_DB
    with reference.session(_LEAST_SECONDS + _SLOWEST * (time.monotonic() - started)):
        for sample, ours in zip(samples, results, strict=True):
            lowest = min(map(_sqnr_db, reference.run(sample)[0], ours))
            if lowest < _SOUND_DB:
                _find_fault(graph, evaluator, sample, *reference.run(sample, with_layers=True))
            worst = min(worst, lowest)
    return max(worst, -EXACT_DB)


def _sqnr_db(truth: Array, ours: Array) -> float:
    """Where TensorFlow gives an infinity or NaN, TOSA promises nothing."""
    if truth.shape != ours.shape:
        return -np.inf
    truth = truth.astype(np.float64)
    finite = np.isfinite(truth)
    signal, noise = np.square(truth[finite]).sum(), np.square(truth[finite] - ours[finite]).sum()
    if not np.isfinite(noise):
        return -np.inf
    return min(EXACT_DB, float(10 * np.log10(max(signal, 1e-60) / noise))) if noise else EXACT_DB


def _layer_by_layer(
    graph: Graph,
    evaluator: Evaluator,
    sample: Sequence[Array],
    layers: Mapping[str, Array],
    jitter: float = 0,
    seed: int = 0,
) -> list[tuple[Value, Array]]:
    """Our result for each of `layers`, then for the outputs, each from TensorFlow's operands.

    So no error carries over, and an argmax or a floor sees the very numbers that TensorFlow's did.
    With `jitter`, every real is moved by that share: up, down, and for later seeds at random.
    """
    rng = np.random.default_rng(seed)

    def shaken(value: Value, x: Array) -> Array:
        x = snap_to_type(value, x)
        if not jitter or value.type.dtype != "float32":
            return x
        signs = (1, -1)[seed] if seed < 2 else rng.choice([1, -1], np.shape(x))
        return np.asarray(x * (1 + jitter * signs), np.float32)

    known, found = evaluator.start(sample, shaken), []
    for op in graph.body.ops:
        if not all(value in known for value in op.results):
            evaluator.step(op, known, shaken)
        for value in (value for value in op.results if value.name in layers):
            found.append((value, known[value]))
            if layers[value.name].shape == value.shape:
                known[value] = shaken(value, layers[value.name].astype(value.type.real.dtype))
    return [*found, *((value, known[value]) for value in graph.body.outputs)]


def _find_fault(
    graph: Graph,
    evaluator: Evaluator,
    sample: Sequence[Array],
    outputs: Sequence[Array],
    layers: Mapping[str, Array],
) -> None:
    """Raises for the first layer that is further from TensorFlow than rounding could take it."""
    has_halves = any("float16" in x.dtype.name for x in (*layers.values(), *outputs))
    sound_db, jitter = (_HALF_SOUND_DB, _HALF_JITTER) if has_halves else (_SOUND_DB, _JITTER)
    found = _layer_by_layer(graph, evaluator, sample, layers)
    truths = [*(layers[value.name] for value, _ in found[: -len(outputs)]), *outputs]
    scores = [_sqnr_db(truth, ours) for truth, (_, ours) in zip(truths, found, strict=True)]
    suspects = [index for index, db in enumerate(scores) if db < sound_db]
    for seed in range(_JITTER_RUNS):
        if not suspects:
            return
        try:
            moved = _layer_by_layer(graph, evaluator, sample, layers, jitter, seed)
        except TosaqError:  # the jitter took an index out of range, or kept a loop from ending
            continue
        suspects = [
            i for i in suspects if scores[i] < _sqnr_db(found[i][1], moved[i][1]) - _MARGIN_DB
        ]
    if suspects:
        (value, ours), truth = found[suspects[0]], truths[suspects[0]]
        raise _mismatch(value.op.layer if value.op else value.name, truth, np.asarray(ours))


def _mismatch(layer: str, truth: Array, ours: Array) -> TosaqError:
    if truth.shape != ours.shape:
        how = f"it has the shape {list(ours.shape)} in place of {list(truth.shape)}"
    else:
        wanted = truth.astype(np.float64)
        errors = np.where(np.isfinite(wanted), np.abs(wanted - ours), 0)
        worst = int(np.argmax(errors))
        how = f"it gives {float(ours.flat[worst]):.6g} in place of {wanted.flat[worst]:.6g}"
    return TosaqError(
        "import_mismatch",
        f"The imported model differs from TensorFlow, first at the layer {layer!r}: {how}. "
        "This is a fault in tosaq, not in the model: please report it. Until then, write "
        "that layer with other ops, or cut the graph before it with the option 'outputs'.",
    )
