"""Every setting that changes the converted model, as plain data."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from quant.effort import EFFORTS, Recipe, recipe_for
from quant.methods.equalization import EqualizeChannels
from quant.methods.method import Demands, Method
from quant.plan.weights import INT4_BITS
from tosaq.backends import Backend
from tosaq.compile.coarsening import Coarsening
from tosaq.compile.job import Job
from tosaq.options import Rule

Scheme = Literal["int8", "int16x8", "float32"]


@dataclass(frozen=True)
class Preparation:
    """What the passes on the float graph do."""

    scheme: Scheme
    # These two buy accuracy with more ops, where the target does not mind those.
    splits_probabilities: bool
    adds_scalable_copies: bool
    glitches: tuple[int, ...] = ()  # the calibration samples that nothing learns from
    wide_inputs: bool = False
    wide_outputs: bool = False


@dataclass(frozen=True)
class Learning:
    """What the statistics see. `seconds` are those of the cost model."""

    seconds: float
    sees_select: bool


@dataclass(frozen=True)
class Widths:
    """What the first plan is made for. Scale groups go by the name of their first value."""

    rules: tuple[Rule, ...]
    weight_bits: int
    wide_outputs: bool = False
    wide_states: bool = False
    made_for_int16: frozenset[str] = frozenset()  # as the scheme int16x8 would make these


@dataclass(frozen=True)
class Candidate:
    """In the order in which a build reads it. Which model is meant is the source's to say."""

    preparation: Preparation
    learning: Learning
    widths: Widths
    recipe: Recipe
    backend: Backend
    rounding: Literal["auto", "single", "double"]
    stores_int4: bool
    retyped: frozenset[tuple[str, str]] = frozenset()  # (scale group, dtype), after the methods
    coarsening: Coarsening | None = None
    exposes_logits: bool = False  # as further outputs, for a judge

    @classmethod
    def asked_by(cls, job: Job) -> "Candidate":
        """What the options say, before any search."""
        options, recipe = job.options, recipe_for(demands_of(job))
        equalizes = any(isinstance(method, EqualizeChannels) for method in recipe)
        return cls(
            Preparation(
                "int8" if options.scheme == "auto" else options.scheme,
                options.effort != "fast",
                equalizes,
            ),
            # A goal must be met on new samples, so those that it is sought on stay unseen.
            Learning(EFFORTS[options.effort].seconds_of_statistics, sees_select=not job.has_goal),
            Widths(tuple(options.rules), options.weight_bits),
            recipe,
            job.backend,
            options.rounding,
            _stores_int4(job),
        )

    @property
    def is_integer(self) -> bool:
        return self.preparation.scheme != "float32"

    @property
    def method_names(self) -> list[str]:
        return [method.name for method in self.recipe]

    def prepared_with(self, **changes: Any) -> "Candidate":
        return replace(self, preparation=replace(self.preparation, **changes))

    def with_widths(self, **changes: Any) -> "Candidate":
        return replace(self, widths=replace(self.widths, **changes))

    def until(self, priority: int) -> "Candidate":
        """With only the methods up to that priority."""
        return replace(self, recipe=tuple(m for m in self.recipe if m.priority <= priority))

    def with_method(self, old: Method, new: Method | None) -> "Candidate":
        methods = (new if method.name == old.name else method for method in self.recipe)
        return replace(self, recipe=tuple(filter(None, methods)))


def demands_of(job: Job) -> Demands:
    options = job.options
    has_int16 = options.scheme == "int16x8" or job.has_goal
    return Demands(
        effort=options.effort,
        weights_limit_accuracy=has_int16 or options.fewest_weight_bits < 8,
        plan_is_revised=job.has_goal or options.has_budget,
        rules_ask_for_least_error=any(rule.range == "least_error" for rule in options.rules),
        passes=options.passes,
    )


def _stores_int4(job: Job) -> bool:
    """It is an extension of TOSA, so it must be asked for."""
    options, backend = job.options, job.backend
    wants_less_flash = bool(options.max_flash_kib or options.minimize == "flash")
    saves_flash = wants_less_flash and backend.weight_coding == "int4"
    is_wanted = saves_flash or options.fewest_weight_bits <= INT4_BITS
    return is_wanted and backend.target.has_int4 and not backend.runs_on_litert
