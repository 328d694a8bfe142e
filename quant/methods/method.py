"""What every accuracy method declares about itself."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal, Self, get_args

from quant.measure.statistics import Statistics
from quant.plan.plan import Plan

EffortName = Literal["fast", "balanced", "best"]


@dataclass(frozen=True)
class Demands:
    """What a job asks for, as far as it decides which methods run."""

    effort: EffortName = "balanced"
    weights_limit_accuracy: bool = False  # as they do beside int16, or under 8 bits
    plan_is_revised: bool = False  # by a goal or a budget, after the methods
    rules_ask_for_least_error: bool = False
    passes: Mapping[str, str] = field(default_factory=dict)  # the user's states, by name

    def reaches(self, effort: EffortName) -> bool:
        return get_args(EffortName).index(self.effort) >= get_args(EffortName).index(effort)


@dataclass(frozen=True)
class Method:
    """A subclass's fields are its settings. Its docstring is what users read of its pass."""

    name: ClassVar[str]
    priority: ClassVar[int]
    least_effort: ClassVar[EffortName] = "balanced"
    is_required: ClassVar[bool] = False  # for any model; the others need samples
    keeps_meaning: ClassVar[bool] = False  # it changes the float graph, but not its results
    is_slow: ClassVar[bool] = False  # and it hardly changes which other settings are best
    depends_on_widths: ClassVar[bool] = False  # so it is applied again when those change

    def apply(self, statistics: Statistics, plan: Plan) -> Plan:
        raise NotImplementedError

    def apply_again(self, statistics: Statistics, plan: Plan) -> Plan:
        return self.apply(statistics, plan)

    def alternatives(self) -> Sequence["Method | None"]:
        """What the effort best tries in its place. None stands for leaving it out."""
        return ()

    @classmethod
    def is_wanted(cls, demands: Demands) -> bool:
        """Unless the option `passes` says otherwise."""
        return demands.reaches(cls.least_effort)

    @classmethod
    def is_insisted_on(cls, demands: Demands) -> bool:
        """Whether it stays, whatever it does to the accuracy."""
        return cls.is_required or demands.passes.get(cls.name) == "enabled"

    @classmethod
    def is_disabled(cls, demands: Demands) -> bool:
        return demands.passes.get(cls.name) == "disabled"

    @classmethod
    def with_settings_for(cls, demands: Demands) -> Self:
        return cls()
