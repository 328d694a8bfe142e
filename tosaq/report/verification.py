"""Compares an artifact with the model that the user sent, on the verdict's samples."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ir.types import Array
from quant.measure.fidelity import Fidelity, Gauge, Reading
from quant.measure.memory import for_verifying
from quant.measure.samples import Subset, fed_names
from quant.measure.scores import Comparison, Scores
from quant.measure.workers import Workers
from tosaq.compile.compiler import Built
from tosaq.compile.job import Job
from tosaq.compile.samples import JobSamples
from tosaq.data.splits import input_peaks
from tosaq.formats.reference import IMPORTED_GRAPH, Reference
from tosaq.report.confirmation import confirm
from tosaq.report.figures import Judgement, figures
from tosaq.runtime.artifact import Arrays, Artifact
from tosaq.runtime.comparing import compare_on

_SATURATING_REACH, _SATURATING_SHARE = 2, 0.25  # times the calibration data's peak; of the samples
_SAMPLES_FOR_PEAKS = 32


@dataclass(frozen=True, eq=False)
class Verifier:
    """What it finds goes into the report, and never into a choice."""

    data: JobSamples
    gauge: Gauge
    _non_finite: set[str] = field(default_factory=set)

    @property
    def job(self) -> Job:
        return self.data.job

    @property
    def samples(self) -> Subset:
        return self.data.splits.verdict

    @cached_property
    def _workers(self) -> Workers:
        return for_verifying(self.job.workers, self.data.source.graph)

    @cached_property
    def _reference(self) -> Reference:
        job = self.job
        return Reference(self.data.source, self.samples, job.warn, job.backend.runs_on_litert)

    def judge(self, artifact: Artifact) -> Judgement:
        gauge, samples, labels = self.gauge, self.samples, self.data.splits.labels
        truth = self._reference.truth

        def compare(row: int, found: Arrays) -> tuple[Comparison, Reading]:
            wanted = truth(row)
            self._non_finite.update(k for k, x in wanted.items() if not np.isfinite(x).all())
            reading = gauge.read(wanted, found, samples.source, row)
            return Comparison.of(wanted, found, gauge.columns), reading

        rows = compare_on(samples, artifact, compare, self._workers, "verify")
        known = None if labels is None else labels[list(samples.rows)]
        return Judgement(
            Scores(gauge.columns, [row[0] for row in rows], known),
            Fidelity(gauge, [row[1] for row in rows]),
        )

    def verify(self, built: Built) -> tuple[dict[str, Any], Scores | None]:
        """The report's `verification`, and the scores behind it."""
        job, samples, splits, source = self.job, self.samples, self.data.splits, self.data.source
        section: dict[str, Any] = {
            "artifact": built.model.name,
            "reference": self._reference.name if samples else IMPORTED_GRAPH,
            "data": splits.verdict_data,
            "samples": len(samples),
            "data_sha256": _digest(samples, splits.labels) if samples else None,
            "unseen_samples": splits.unseen,
            "streamed": bool(source.graph.states),
            "reference_model_samples": min(len(samples), 1),
            "import_check": None,
        }
        if not samples:
            return section | figures(job, source.graph, None), None
        _ = built.tosa.runner
        with ThreadPoolExecutor(1) as beside:  # Arm's model works in a process of its own
            first, is_integer = samples.source[samples.rows[0]], built.context.candidate.is_integer
            confirmed = beside.submit(confirm, built.tosa, first, is_integer)
            if self._workers.threads() == 1:  # there is no core, or no memory, for both
                confirmed.result()
            if is_own_import := section["reference"] == IMPORTED_GRAPH:
                section["import_check"] = self._check_import()
            judgement = self.judge(built.model)
            confirmed.result()
        if not is_own_import and judgement.fidelity.weakest.spare_db < 0:  # is our import to blame?
            section["import_check"] = self._check_import()
        self._warn_about_samples()
        return section | figures(job, source.graph, judgement), judgement.scores

    def _check_import(self) -> dict[str, float] | None:
        if not self.job.options.import_check:
            return None
        self.job.reporter.progress("check-import", 0, 1)
        return self._reference.check_import()

    def _warn_about_samples(self) -> None:
        job, splits = self.job, self.data.splits
        for name in sorted(self._non_finite):
            detail = f"The source model gives NaN or infinity in {name!r} for some samples."
            job.warn(
                "non_finite_output", f"{detail} Codes cannot hold those; check the data.", name
            )
        if isinstance(asked := job.options.verify_samples, int) and asked > len(self.samples):
            detail = (
                f"verify_samples is {asked}, but only {len(self.samples)} are left to judge on."
            )
            job.warn("fewer_samples_judged", f"{detail} Send more, or evaluation data.")
        if splits.verdict_data != "evaluation" or not splits.fit:
            return
        seen, unseen = (
            input_peaks(each.first(_SAMPLES_FOR_PEAKS)) for each in (splits.fit, self.samples)
        )
        names = fed_names(self.data.source.graph)
        for name, reach, peaks in zip(names, seen.max(1), unseen, strict=True):
            if np.mean(peaks > _SATURATING_REACH * reach) >= _SATURATING_SHARE:
                detail = (
                    f"The evaluation data reaches {peaks.max():.3g} in {name!r}, but the "
                    f"calibration data only {reach:.3g}. Prepare both in the same way."
                )
                job.warn("inputs_saturate", detail, name)


def _digest(samples: Subset, labels: Array | None) -> str:
    """Of the values and the labels, so that neither a file's name nor its packing counts."""
    digest, rows = hashlib.sha256(), sorted(samples.rows)
    for row in rows:
        for values in samples.source[row]:
            digest.update(values.tobytes())
    if labels is not None:
        digest.update(labels[rows].astype(np.int64).tobytes())
    return digest.hexdigest()
