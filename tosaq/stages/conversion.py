"""What every pass after the import is given."""

from dataclasses import dataclass
from functools import cached_property

from tosaq.job import Job
from tosaq.splits import Splits, split_samples
from tosaq.stages.source import Source
from tosaq.verify.verification import Verifier


@dataclass(frozen=True, eq=False)
class Conversion:
    job: Job
    source: Source

    @cached_property
    def splits(self) -> Splits:
        """Read when first needed, so that a model's faults are reported before the data's."""
        return split_samples(self.job, self.source.graph)

    @cached_property
    def verifier(self) -> Verifier:
        return Verifier(self.job, self.source, self.splits)
