"""An audio front end that is split off, as the rest of a job needs it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ir.graph import Graph
from lowering.targets.target import TOSA
from lowering.tosa.cleanup import clean_up, share_equal_values
from lowering.tosa.flatbuffer import write_flatbuffer
from lowering.tosa.frame_batches import batch_frames
from lowering.tosa.legalize import legalize
from quant.measure.runner import Runner
from quant.measure.samples import Sample, Subset, Transformed, fed_names
from tosaq.compile.interface import interface
from tosaq.data.channel_scales import ChannelScales
from tosaq.runtime.artifact import FRONT_END, Artifact


@dataclass(frozen=True, eq=False)
class FrontEnd:
    """`whole` is the user's graph, and `network_inputs` those of what is left, states included."""

    graph: Graph
    whole: Graph
    network_inputs: Sequence[str]
    channel_scales: ChannelScales

    @cached_property
    def artifact(self) -> Artifact:
        lowered, ports = self.graph.clone(), interface(self.graph, self.channel_scales)
        share_equal_values(lowered.body, TOSA)
        batch_frames(lowered)
        legalize(lowered, TOSA, "auto", False)
        clean_up(lowered, TOSA)
        return Artifact(write_flatbuffer(lowered), ports, name=FRONT_END)

    @property
    def section(self) -> dict[str, Any]:
        """The report's `front_end`."""
        ports = interface(self.graph, self.channel_scales)
        return {side: ports[side] for side in ("inputs", "outputs")}

    def before(self, network: Artifact) -> Artifact:
        """Both parts as one, which takes the user's own samples."""
        return replace(network, front_end=self.artifact, fed_order=fed_names(self.whole))

    def features(self, samples: Subset) -> Subset:
        """The samples as the network takes them."""
        given, runner = fed_names(self.whole), self._runner
        carried = {state.input for state in self.whole.states}

        def analyzed(sample: Sample) -> Sample:
            known = dict(zip(given, sample, strict=True))
            found = runner.run([known[name] for name in self.graph.input_names])
            known.update(zip(self.graph.output_names, found, strict=True))
            return [known[name] for name in self.network_inputs if name not in carried]

        places = {self.whole.input_names.index(k): self.network_inputs.index(k) for k in carried}
        states = [{places[place]: x for place, x in row.items()} for row in samples.states]
        return Subset(Transformed(samples.source, analyzed), samples.rows, states)

    @cached_property
    def _runner(self) -> Runner:
        return Runner(self.graph)
