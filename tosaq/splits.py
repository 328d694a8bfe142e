"""Divides the user's samples between learning, searching and judging."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ir.errors import TosaqError
from ir.graph import Graph
from ir.types import Array, TensorType
from quant.float_model import results_of
from quant.measure.samples import (
    Sample,
    Subset,
    Transformed,
    fed_names,
    initial_states,
    streamed_states,
)
from tosaq.data.samples import Port, Samples, SampleSource
from tosaq.job import Job
from tosaq.stages.source import Source

LEAST_JUDGED = 32  # these give a typical output's SQNR to about a decibel
_LEAST_TO_SPLIT, _MOST_HELD_OUT = 6, 200  # two can be spared of six; 200 give a narrow margin
_RANDOM_SAMPLES, _RANDOM_BYTES = 16, 1 << 24


@dataclass(frozen=True)
class Splits:
    """Methods learn from `fit`, a goal's search follows `search`, and `judged` is verified.

    The first `unseen` of the judged samples have had no part in the plan. `labels` are for the
    evaluation data's rows.
    """

    fit: Subset
    search: Subset
    judged: Subset
    judged_kind: Literal["evaluation", "held_out", "calibration", "random"]
    unseen: int = 0
    labels: Array | None = None


def split_samples(job: Job, source: Source) -> Splits:
    graph = source.graph
    calibration, _ = _bind(job, source, job.calibration)
    evaluation, labels = _bind(job, source, job.evaluation)
    labels = _checked_labels(job, graph, labels)
    fit = (
        Subset.shuffled(calibration, streamed_states(graph, calibration))
        if calibration
        else Subset()
    )
    if evaluation:
        judged = Subset.shuffled(evaluation, streamed_states(graph, evaluation))
        if job.options.max_top1_drop is None:
            return Splits(fit, fit, judged, "evaluation", len(judged), labels)
        unseen, search = judged.split(len(judged) // 2)  # only this data has labels to search by
        return Splits(fit, search, judged, "evaluation", len(unseen), labels)
    if not fit:
        return Splits(fit, fit, random_samples(graph), "random")
    searches = job.options.has_goal or job.options.has_budget
    if not (job.is_integer and searches and len(fit) >= _LEAST_TO_SPLIT):
        # The costlier statistics learn from the first samples, so the last are judged first.
        return Splits(fit, fit, replace(fit, rows=fit.rows[::-1]), "calibration")
    count = min(max(len(fit) // 5, LEAST_JUDGED), len(fit) // 3, _MOST_HELD_OUT)
    unseen, rest = fit.split(count)
    if count >= LEAST_JUDGED:
        return Splits(rest, rest, unseen, "held_out", count)
    return Splits(rest, rest, fit.first(LEAST_JUDGED), "calibration", count)


def _bind(
    job: Job, source: Source, data: SampleSource | None
) -> tuple[Sequence[Sample], Array | None]:
    """The samples and their labels. They may have the file's layout where we gave it another."""
    if data is None:
        return (), None
    fed, orders = fed_names(source.graph), source.permuted.inputs

    def bind(graph: Graph) -> Samples:
        types = {k: v.type.real for k, v in zip(graph.input_names, graph.body.args, strict=True)}
        samples = data.bind([Port(k, types[k].shape, np.dtype(types[k].dtype)) for k in fed])
        for code, detail in samples.warnings:
            # Channels that vary little around a large value are what that option is for.
            if not (code == "constant_data" and job.options.per_channel_inputs):
                job.warn(code, detail)
        return samples

    def turned(sample: Sample) -> Sample:
        pairs = zip(fed, sample, strict=True)
        return [
            np.ascontiguousarray(x.transpose(orders[k])) if k in orders else x for k, x in pairs
        ]

    try:
        samples = bind(source.graph)
    except TosaqError:
        if not orders:
            raise
        samples = bind(source.imported)
        return Transformed(samples, turned), samples.labels
    return samples, samples.labels


def _checked_labels(job: Job, graph: Graph, labels: Array | None) -> Array | None:
    scores, *others = results_of(graph).values()
    if labels is not None and (others or sum(size > 1 for size in scores.shape) > 1):
        detail = "Top-1 needs one output with one row of scores. Choose it with the option outputs."
        job.warn("labels_ignored", detail)
        labels = None
    if job.options.max_top1_drop is not None and (labels is None or len(labels) < 2):
        raise TosaqError(
            "invalid_options",
            "max_top1_drop needs a model with one row of scores as its output, and evaluation "
            "data with an array 'labels' of class ids.",
        )
    is_an_id = scores.type.size == 1 and not scores.type.is_real
    if (
        labels is not None
        and not is_an_id
        and labels.max() >= (classes := max(scores.type.size, 2))
    ):
        raise TosaqError(
            "invalid_evaluation",
            f"The labels run from {labels.min()} to {labels.max()}, but the model has {classes} "
            f"classes, which count from 0 to {classes - 1}. Renumber the labels.",
        )
    return labels


def random_samples(graph: Graph) -> Subset:
    """For comparing two models, and never for calibration."""
    rng, states = np.random.default_rng(0), initial_states(graph)
    types = [value.type for index, value in enumerate(graph.body.args) if index not in states]
    count = min(max(_RANDOM_BYTES // max(sum(t.real.nbytes for t in types), 1), 1), _RANDOM_SAMPLES)

    def draw(type: TensorType) -> Array:
        if not type.is_real:  # 0 and 1 are valid as ids, masks and counts
            return rng.integers(0, 2, type.shape).astype(type.dtype)
        low, high = type.real_range if type.quant else (-1, 1)
        return type.decode(type.encode(rng.uniform(low, high, type.shape)))

    return Subset.shuffled([[*map(draw, types)] for _ in range(count)], [states] * count)
