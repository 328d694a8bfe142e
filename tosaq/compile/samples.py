"""A job's samples, bound to its model's inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ir.errors import TosaqError
from ir.graph import Graph
from ir.types import Array
from quant.float_model import results_of
from quant.measure.memory import for_watching
from quant.measure.samples import Sample, Subset, Transformed, fed_names, streamed_states
from quant.measure.workers import Workers
from tosaq.compile.front_end import FrontEnd
from tosaq.compile.job import Job
from tosaq.data.channel_scales import ChannelScales, measure_channel_scales, with_channel_scales
from tosaq.data.samples import Port, Samples, SampleSource, require_one_rate
from tosaq.data.splits import Splits, split_samples
from tosaq.formats.source import Source
from tosaq.runtime.artifact import Artifact


@dataclass(eq=False)
class JobSamples:
    """They are read when first needed, so that a model's faults are reported before the data's."""

    job: Job
    source: Source
    front_end: FrontEnd | None = None  # set by the pass that splits it off, for all candidates
    _hardly_varying: list[str] = field(default_factory=list)

    @cached_property
    def splits(self) -> Splits:
        graph = self.source.graph
        calibration, _ = self._bind(self.job.calibration)
        evaluation, labels = self._bind(self.job.evaluation)
        labels = _checked_labels(self.job, graph, labels)
        require_one_rate(self.job.calibration, self.job.evaluation)

        def shuffled(samples: Sequence[Sample]) -> Subset:
            return Subset.shuffled(samples, streamed_states(graph, samples) if samples else ())

        return split_samples(
            graph, shuffled(calibration), shuffled(evaluation), labels, self.job.options
        )

    @cached_property
    def channel_scales(self) -> ChannelScales:
        if not (names := self.job.options.per_channel_inputs):
            return {}
        return measure_channel_scales(self.source.graph, names, self.splits.learnable)

    @cached_property
    def workers(self) -> Workers:
        """As many as can run samples of this model side by side within the job's memory."""
        return for_watching(self.job.workers, self.source.graph)

    def as_prepared(self, samples: Subset) -> Subset:
        """As the prepared graph takes them."""
        scaled = with_channel_scales(samples, self.source.graph, self.channel_scales)
        return self.front_end.features(scaled) if self.front_end else scaled

    def as_sent(self, artifact: Artifact) -> Artifact:
        """One that takes the samples as the user sent them."""
        return self.front_end.before(artifact) if self.front_end else artifact

    def warn_if_constant(self, has_wide_inputs: bool) -> None:
        """Readings that vary little around a large value are no fault if the port can hold them."""
        if not (has_wide_inputs or self.job.options.per_channel_inputs):
            for detail in self._hardly_varying:
                self.job.warn("constant_data", detail)

    def _bind(self, data: SampleSource | None) -> tuple[Sequence[Sample], Array | None]:
        """The samples and their labels. They may have the file's layout where we gave another."""
        if data is None:
            return (), None
        job, source = self.job, self.source
        fed, orders = fed_names(source.graph), source.permuted.inputs

        def bind(graph: Graph) -> Samples:
            inputs = zip(graph.input_names, graph.body.args, strict=True)
            types = {name: value.type.real for name, value in inputs}
            samples = data.bind([Port(k, types[k].shape, np.dtype(types[k].dtype)) for k in fed])
            for code, detail in samples.warnings:
                if code == "constant_data" and not data.holds_images:
                    self._hardly_varying.append(detail)
                else:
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


def gives_one_row(graph: Graph) -> bool:
    """Whether top-1 makes sense for it."""
    scores, *others = results_of(graph).values()
    return not others and sum(size > 1 for size in scores.shape) <= 1


def _checked_labels(job: Job, graph: Graph, labels: Array | None) -> Array | None:
    if labels is not None and not gives_one_row(graph):
        detail = "Top-1 needs one output with one row of scores. Choose it with the option outputs."
        job.warn("labels_ignored", detail)
        return None
    scores = next(iter(results_of(graph).values()))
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
