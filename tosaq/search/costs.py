"""What a model costs: by Vela's figures on an Ethos-U, and elsewhere by the bytes of its file."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from lowering.targets.vela import Compiled, VelaSettings, compile_model
from lowering.targets.vela_layers import LayerCost
from quant.plan.plan import Plan
from tosaq.job import Job
from tosaq.verify.artifact import Artifact

FLASH, SRAM, CYCLES = KINDS = ("flash_kib", "sram_kib", "cycles")

# Vela schedules within its arena limit, but allocation may then add padding and gaps.
_ARENA_SHARES = (1, 0.95, 0.85)

Build = Callable[[Plan], tuple[Artifact, Mapping[str, str]]]
"""Gives the real artifact and, if that is a .tflite, the layer that writes each tensor."""


@dataclass(frozen=True)
class Costs:
    """`totals` are by kind. Without an NPU there is only flash."""

    totals: Mapping[str, float]
    layers: Sequence[LayerCost] = ()
    settings: VelaSettings = field(default_factory=VelaSettings)

    @classmethod
    def of(cls, artifact: Artifact, compiled: Compiled | None, settings: VelaSettings) -> "Costs":
        if compiled is None:
            return cls({FLASH: len(artifact.content) / 1024}, (), settings)
        return cls({kind: getattr(compiled, kind) for kind in KINDS}, compiled.layers, settings)

    def figures(self) -> dict[str, float | None]:
        return {kind: self.totals.get(kind) for kind in KINDS}


@dataclass(frozen=True)
class Meter:
    job: Job
    build: Build

    def measure(self, plan: Plan, choices: Sequence[VelaSettings] = ()) -> tuple[Artifact, Costs]:
        """With the first of the settings that keeps to the SRAM budget, or else the nearest."""
        (artifact, names), job, found = self.build(plan), self.job, list[Costs]()
        npu = job.npu
        for settings in choices or [job.vela_settings]:
            job.reporter.progress("cost", len(found), len(choices) or 1)
            compiled = compile_model(artifact.content, npu, settings, names) if npu else None
            found.append(Costs.of(artifact, compiled, settings))
            if not (npu and (most := job.options.max_sram_kib)):
                break
            if found[-1].totals[SRAM] <= most:
                break
        return artifact, min(found, key=lambda costs: costs.totals.get(SRAM, 0))

    def cycles_by_layer(self, plan: Plan) -> dict[str, int]:
        """Empty without an NPU."""
        layers = self.measure(plan)[1].layers if self.job.npu else ()
        return {each["name"]: each["cycles"] for each in layers}


def settings_for_sram(job: Job) -> Iterator[VelaSettings]:
    """From the user's own, to those that give up the most speed for SRAM."""
    yield (own := job.vela_settings)
    if job.npu and (most := job.options.max_sram_kib):
        for limit in (int(most * 1024 * share) for share in _ARENA_SHARES):
            if own.arena_cache_size is None or limit < own.arena_cache_size:
                yield replace(own, optimise="performance", arena_cache_size=limit)
        if own.optimise != "size":
            yield replace(own, optimise="size", arena_cache_size=None)
