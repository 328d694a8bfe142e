"""What calibration reveals about the data or the model that its user should know."""

import numpy as np

from ir import ops
from ir.evaluator import ConstantValues
from ir.graph import Graph, Op, Value
from ir.importers.request import Warn
from ir.rewrite import producer
from ir.types import Array
from quant.measure.glitches import FAR, glitch_rows
from quant.measure.samples import Subset
from quant.measure.statistics import Statistics

_FEW_SAMPLES = 20  # below this, one unseen sample in ten passes an extreme
_SPREAD_RATIO = 5  # data sets differ by less; a forgotten 1/255 by far more
_BATCH_NORM_SAMPLES = 8  # enough to see a factor of five


def about_samples(statistics: Statistics, warn: Warn) -> None:
    graph, samples, found = statistics.graph, statistics.fit, statistics.min_max
    if (count := len(samples.source)) < _FEW_SAMPLES:
        detail = f"Only {count} calibration sample(s): unseen inputs may saturate. Send about 100."
        warn("few_samples", detail, None)
    if rows := glitch_rows(statistics):
        detail = (
            f"The calibration samples {rows[:20]} reach over {FAR} times as far as the others, "
            "which costs those their precision. Leave them out, unless they are typical."
        )
        warn("outlier_samples", detail, None)
    for op in graph.walk():
        seen = found.extremes.get(op.result.name) if op.results else None
        if isinstance(op, ops.Fusing) and op.clamp and seen and seen.bounds == (0, 0):
            detail = (
                f"The layer {op.layer!r} is zero for every calibration sample, so its range is a "
                "guess. Send samples that make it fire, or check their preprocessing."
            )
            warn("layer_never_fires", detail, op.layer)


def about_batch_norm(imported: Graph, samples: Subset, warn: Warn) -> None:
    """The first batch norm remembers how widely the training data spread."""
    constants = ConstantValues()
    found = (_batch_norm_at(op, constants) for op in imported.body.ops)
    op, x, variance = next(filter(None, found), (None, None, None))
    if op is None or x is None or variance is None:
        return
    feeds = (
        dict(zip(imported.body.args, s, strict=True)) for s in samples.first(_BATCH_NORM_SAMPLES)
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
        warn("preprocessing_mismatch", detail, op.layer)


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
