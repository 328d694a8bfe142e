"""Compares an artifact with the model that the user sent, on the job's judged samples."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ir.types import Array
from quant.float_model import results_of
from quant.measure.cost import Cost
from quant.measure.parts import parts_of
from quant.measure.samples import Subset, fed_names
from quant.measure.scores import Comparison, Scores, columns_of
from tosaq.job import Job
from tosaq.splits import LEAST_JUDGED, Splits
from tosaq.stages.source import Source
from tosaq.verify.artifact import Artifact
from tosaq.verify.confirmation import confirm
from tosaq.verify.figures import figures
from tosaq.verify.judging import Truth, compare_on
from tosaq.verify.truth import check_against_tensorflow, source_truth

_SECONDS_ON_SEEN_SAMPLES = 0.1  # by the cost model; more of those would say little more
_SATURATING_REACH, _SATURATING_SHARE = 2, 0.25  # times the calibration data's peak; of the samples


@dataclass(frozen=True)
class Judgement:
    """`unseen` covers the samples that had no part in the plan, if there are any."""

    scores: Scores
    unseen: Scores | None


@dataclass(frozen=True, eq=False)
class Verifier:
    job: Job
    source: Source
    splits: Splits

    @cached_property
    def samples(self) -> Subset:
        """Their number follows from a model of the cost and not from a clock, so reports repeat."""
        splits, count = self.splits, self.job.options.verify_samples
        if count == "auto":
            count = len(splits.judged)
            if splits.judged_kind == "calibration":
                cost = Cost.of(self.source.graph, {})
                count = cost.samples_in(_SECONDS_ON_SEEN_SAMPLES, LEAST_JUDGED)
        starts_a_stream = self.source.graph.states and splits.unseen in (0, len(splits.judged))
        return (splits.judged.in_order() if starts_a_stream else splits.judged).first(count)

    @cached_property
    def _truth(self) -> tuple[Truth, str]:
        return source_truth(self.job, self.source, self.samples)

    def judge(self, artifact: Artifact) -> Judgement:
        graph, samples, labels = self.source.graph, self.samples, self.splits.labels
        columns = columns_of(results_of(graph), parts_of(graph))
        rows = compare_on(
            samples, artifact, self._finite_truth, columns, self.job.workers, "verify"
        )

        def scores(found: list[Comparison]) -> Scores:
            known = None if labels is None else labels[list(samples.rows[: len(found)])]
            return Scores(columns, found, known)

        unseen = rows[: self.splits.unseen]
        return Judgement(scores(rows), scores(unseen) if unseen else None)

    def _finite_truth(self, row: int) -> dict[str, Array]:
        outputs = dict(self._truth[0](row))
        self._non_finite.update(name for name, x in outputs.items() if not np.isfinite(x).all())
        return outputs

    @cached_property
    def _non_finite(self) -> set[str]:
        return set()

    def verify(
        self, tosa: Artifact, tflite: Artifact | None
    ) -> tuple[dict[str, Any], Judgement | None]:
        """The report's `verification`, and the scores behind it: the .tflite's, if there is one."""
        job, samples = self.job, self.samples
        section: dict[str, Any] = {
            "artifact": "model.tflite" if tflite else "model.tosa",
            "reference": "imported_graph" if job.is_saved_model else "litert",
            "data": self.splits.judged_kind,
            "samples": len(samples),
            "unseen_samples": min(self.splits.unseen, len(samples)),
            "streamed": bool(self.source.graph.states),
            "reference_model_samples": min(len(samples), 1),
            "import_check": None,
        }
        if not samples:
            return section | figures(job, self.source.graph, None), None
        section["reference"] = self._truth[1]
        _ = tosa.runner
        with ThreadPoolExecutor(1) as beside:  # Arm's model works in a process of its own
            confirmed = beside.submit(
                confirm, tosa, samples.source[samples.rows[0]], job.is_integer
            )
            section["import_check"] = check_against_tensorflow(job, self.source, samples)
            judgement = self.judge(tflite or tosa)
            confirmed.result()
        self._warn_about_samples()
        return section | figures(job, self.source.graph, judgement.scores), judgement

    def _warn_about_samples(self) -> None:
        for name in sorted(self._non_finite):
            detail = f"The source model gives NaN or infinity in {name!r} for some samples."
            self.job.warn(
                "non_finite_output", f"{detail} Codes cannot hold those; check the data.", name
            )
        if self.splits.judged_kind != "evaluation" or not self.splits.fit:
            return
        seen, unseen = (_peaks(each) for each in (self.splits.fit, self.samples))
        for name, reach, peaks in zip(
            fed_names(self.source.graph), seen.max(1), unseen, strict=True
        ):
            if np.mean(peaks > _SATURATING_REACH * reach) >= _SATURATING_SHARE:
                detail = (
                    f"The evaluation data reaches {peaks.max():.3g} in {name!r}, but the "
                    f"calibration data only {reach:.3g}. Prepare both in the same way."
                )
                self.job.warn("inputs_saturate", detail, name)


def _peaks(samples: Subset) -> Array:
    """[input, sample], of the first samples. Ids have no range to pass."""
    some = (samples.source[row] for row in samples.rows[:LEAST_JUDGED])
    return np.array([[np.abs(x).max() * (x.dtype.kind == "f") for x in each] for each in some]).T
