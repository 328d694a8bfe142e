"""What the passes of a build are given."""

from dataclasses import dataclass

from ir.importers.request import Warn
from quant.measure.samples import Subset
from quant.plan.plan import Plan
from tosaq.compile.candidate import Candidate
from tosaq.compile.samples import JobSamples
from tosaq.formats.source import Source
from tosaq.options import Options

# The last priority of each stage.
IMPORTED, PREPARED, PLANNED, QUANTIZED, IN_TOSA, END = 200, 399, 589, 600, 700, float("inf")


@dataclass(frozen=True)
class PassContext:
    """`plan` is None while the graph is prepared, and for the scheme float32."""

    candidate: Candidate
    samples: JobSamples
    warn: Warn
    plan: Plan | None = None

    @property
    def source(self) -> Source:
        return self.samples.source

    @property
    def options(self) -> Options:
        return self.samples.job.options

    @property
    def learned_from(self) -> Subset:
        """The candidate's samples, as the prepared graph takes them."""
        splits, candidate = self.samples.splits, self.candidate
        rows = splits.learnable if candidate.learning.sees_select else splits.fit
        return self.samples.as_prepared(rows.without(candidate.preparation.glitches))
