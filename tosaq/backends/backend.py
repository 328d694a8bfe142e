"""The plain back end, which gives TOSA alone. The others add to it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self

from ir.graph import Graph
from ir.importers.request import Warn
from lowering.targets import TARGETS, Target
from lowering.tosa.dry_run import check_target
from quant.measure.samples import Subset
from tosaq.backends.costs import CYCLES, FLASH, KINDS, Costs
from tosaq.formats.source import Source
from tosaq.options import InvalidOptions, Options
from tosaq.runtime.artifact import Artifact


@dataclass(frozen=True)
class Shipping:
    """What a product may need to make its files. `samples` are for a self-test."""

    options: Options
    source: Source
    samples: Subset
    warn: Warn


@dataclass(frozen=True)
class Package:
    """Artifacts by file name, and sections of the report by key."""

    files: Mapping[str, bytes] = field(default_factory=dict)
    sections: Mapping[str, Any] = field(default_factory=dict)

    def __or__(self, other: "Package") -> "Package":
        return Package({**self.files, **other.files}, {**self.sections, **other.sections})


@dataclass(frozen=True)
class Product:
    """A model that is compiled for its target. A trial reads only the costs."""

    model: Artifact
    costs: Costs

    def package(self, shipping: Shipping) -> Package:
        return Package()


@dataclass(frozen=True)
class Backend:
    """Its fields are part of a candidate: they are hashable, and hold all that it can vary."""

    name: str  # the option `target`

    measures: ClassVar[tuple[str, ...]] = (FLASH,)
    # How coarser weights save flash: only as int4, at any step, or not at all.
    weight_coding: ClassVar[Literal["int4", "entropy", "int8"]] = "int4"
    sections: ClassVar[tuple[str, ...]] = ()  # of the report; they are null on other targets
    own_options: ClassVar[Mapping[str, str]] = {}  # why each has no effect on other targets

    @classmethod
    def for_options(cls, options: Options) -> Self | None:
        """None if they ask for another back end."""
        return cls(options.target) if options.target == "tosa" else None

    @property
    def target(self) -> Target:
        """What the plan and model.tosa must suit."""
        return TARGETS[self.name]

    @property
    def runs_on_litert(self) -> bool:
        return False

    def limits(self, options: Options) -> dict[str, float]:
        """The user's limits by kind of cost."""
        asked = {kind: getattr(options, f"max_{kind}") for kind in KINDS}
        return {kind: limit for kind, limit in asked.items() if limit is not None}

    def check_budget(self, options: Options) -> None:
        """Refuses a limit on what it does not measure, of which nobody could say that it is met."""
        asked = {f"max_{kind}": kind for kind in self.limits(options)}
        if options.minimize == "cycles":
            asked["minimize"] = CYCLES
        problem = f"the target {self.name} cannot measure it: remove it, or aim at an Ethos-U"
        if unmeasured := [name for name, kind in asked.items() if kind not in self.measures]:
            raise InvalidOptions(dict.fromkeys(unmeasured, problem))

    def check_settings(self) -> None:
        """Refuses bad ones before any sample is run."""

    def check(self, graph: Graph, scheme: str) -> None:
        """Refuses, by layer, what the target cannot run of a prepared graph."""
        check_target(graph, self.target, scheme)

    def emit(
        self, quantized: Graph, ports: Mapping[str, Any], keeps_codes: bool
    ) -> Artifact | None:
        """The file that is judged and compiled in place of model.tosa, if there is one.

        `keeps_codes` says that the source came quantized, and should not be rounded otherwise.
        """
        return None

    def compile(self, model: Artifact) -> Product:
        return Product(model, Costs({FLASH: len(model.content) / 1024}))

    def saving_sram(self, most_kib: float) -> Iterator[Self]:
        """With other settings, which give up more and more speed for SRAM."""
        return iter(())

    def changes_from(self, asked: Self) -> str:
        """Tells the user of the settings that a budget changed."""
        return ""
