"""What calibration reveals about the data or the model that its user should know."""

import numpy as np

from ir import ops
from ir.evaluator import ConstantValues
from ir.graph import Graph, Op, Value
from ir.rewrite import producer
from ir.types import Array
from quant.bench import Bench
from quant.measure.observer import observe
from quant.survey import Survey

_FEW_SAMPLES = 20
_OUTLIER_RATIO = 3
_UNLIKE_RATIO = 16  # four of int8's bits
_SPREAD_RATIO = 5
_BATCH_NORM_SAMPLES = 8


def about_samples(graph: Graph, bench: Bench, found: Survey) -> None:
    if (count := len(bench.fit.source)) < _FEW_SAMPLES:
        detail = f"Only {count} calibration sample(s): unseen inputs may saturate. Send about 100."
        bench.warn("few_samples", detail, None)
    if found.peaks:
        inputs = {value.name for value in graph.body.args}
        is_input = [name in inputs for name in found.peaks]
        _about_outliers(bench, np.stack(list(found.peaks.values()), 1), is_input)
    for op in graph.walk():
        seen = found.extremes.get(op.result.name) if op.results else None
        if isinstance(op, ops.Fusing) and op.clamp and seen and seen.bounds == (0, 0):
            detail = (
                f"The layer {op.layer!r} is zero for every calibration sample, so its range is a "
                "guess. Send samples that make it fire, or check their preprocessing."
            )
            bench.warn("layer_never_fires", detail, op.layer)
    _about_concatenations(graph, bench)


def _about_outliers(bench: Bench, peaks: Array, is_input: list[bool]) -> None:
    usual = np.quantile(peaks, 0.8, axis=0)
    beyond = (peaks > _OUTLIER_RATIO * usual) & (usual > 0)
    odd = beyond[:, is_input].any(1) | (beyond.mean(1) > 0.25)
    if rows := sorted(np.array(bench.fit.rows)[odd].tolist()):
        detail = (
            f"The calibration samples {rows[:20]} reach over {_OUTLIER_RATIO} times as far as the "
            "others, which costs those their precision. Leave them out, unless they are typical."
        )
        bench.warn("outlier_samples", detail, None)


def _about_concatenations(graph: Graph, bench: Bench) -> None:
    """Only at an output, where no later weights can make up for it."""
    joins = {}
    for name, value in zip(graph.output_names, graph.body.outputs, strict=True):
        while isinstance(value.op, ops.Reshape | ops.Transpose):
            value = value.op.operands[0]
        if isinstance(value.op, ops.Concat) and value.type.dtype == "float32":
            joins[name] = value.op
    if not joins or bench.dtype == "int16":
        return
    parts = {value.name for op in joins.values() for value in op.operands}
    peaks: dict[str, float] = {}
    for found in observe(graph, parts, _peak, bench.fit.first(8), bench, "", parallel=False):
        peaks |= {name: max(peak, peaks.get(name, 0)) for name, peak in found}
    for name, op in joins.items():
        sizes = [peak for value in op.operands if (peak := peaks.get(value.name, 0)) > 0]
        if sizes and max(sizes) > _UNLIKE_RATIO * min(sizes):
            detail = (
                f"The output {name!r} joins parts that reach {min(sizes):.3g} and {max(sizes):.3g} "
                "under one scale. The small part keeps few codes, which the whole tensor's SQNR "
                "hides. Cut before the concatenation with `outputs`, or give it int16 with a rule."
            )
            bench.warn("unlike_ranges_joined", detail, op.layer)


def _peak(name: str, x: Array) -> float:
    return float(np.abs(x).max())


def about_batch_norm(imported: Graph, bench: Bench) -> None:
    """The first batch norm remembers how widely the training data spread."""
    constants = ConstantValues()
    found = (_batch_norm_at(op, constants) for op in imported.body.ops)
    op, x, variance = next(filter(None, found), (None, None, None))
    if op is None or x is None or variance is None:
        return
    feeds = (
        dict(zip(imported.body.args, s, strict=True)) for s in bench.fit.first(_BATCH_NORM_SAMPLES)
    )
    seen = [real for feed in feeds if (real := ConstantValues(feed).of(x)) is not None]
    rows = np.concatenate([real.reshape(-1, x.shape[-1]) for real in seen]) if seen else np.empty(0)
    alive = variance > 1e-4 * variance.max()
    if len(rows) < _BATCH_NORM_SAMPLES or not alive.any():
        return
    rows = rows[:: max(len(rows) // 4096, 1)]
    ratio = float(np.sqrt(np.median(rows.var(0)[alive] / variance[alive])))
    if not 1 / _SPREAD_RATIO < ratio < _SPREAD_RATIO:
        cause = "not preprocessed at all" if ratio > 1 else "preprocessed twice"
        detail = (
            f"At {op.layer!r} the calibration data spreads {ratio:.3g} times as widely as the "
            f"training data did. It may be {cause}: prepare it exactly as in training."
        )
        bench.warn("preprocessing_mismatch", detail, op.layer)


def _batch_norm_at(op: Op, constants: ConstantValues) -> tuple[Op, Value, Array] | None:
    """(op, its input, the stored variance), also where spelled x * rsqrt(variance + e) * g."""
    if isinstance(op, ops.BatchNorm):
        x, stored = op.operands[0], op.operands[4]
    elif isinstance(op, ops.Rsqrt) and (total := producer(op.operands[0], ops.Add)):
        x = stored = total.lhs
        gain = op.result
        while x is stored and (muls := [u for u in gain.uses if isinstance(u, ops.Mul)]):
            computed = [v for mul in muls for v in mul.operands if constants.of(v) is None]
            x, gain = computed[0] if computed else x, muls[0].result
    else:
        return None
    variance = constants.of(stored)
    fits = variance is not None and x is not stored and x.shape[-1:] == (variance.size,)
    return (op, x, variance.ravel()) if fits and variance is not None else None
