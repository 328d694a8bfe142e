"""What every pass after the import is given."""

from dataclasses import dataclass
from functools import cached_property

from quant.measure.samples import Subset
from tosaq.channel_scales import ChannelScales, measure_channel_scales, with_channel_scales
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
        return split_samples(self.job, self.source)

    @cached_property
    def channel_scales(self) -> ChannelScales:
        names = self.job.options.per_channel_inputs
        return measure_channel_scales(self.source.graph, names, self.splits.fit) if names else {}

    def as_prepared(self, samples: Subset) -> Subset:
        """As the prepared graph takes them."""
        return with_channel_scales(samples, self.source.graph, self.channel_scales)

    @cached_property
    def verifier(self) -> Verifier:
        return Verifier(self.job, self.source, self.splits)
