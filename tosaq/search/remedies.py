"""The scheme auto: where int8 is not good, tries remedies, the cheapest for the target first."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from ir.printer import print_graph
from quant.effort import recipe_for
from quant.measure.fidelity import GOOD_DB
from quant.measure.glitches import glitch_rows
from quant.methods.method import Demands, Method
from quant.plan.precision import changes_widths
from tosaq.backends.costs import KINDS
from tosaq.compile.candidate import Candidate
from tosaq.compile.compiler import Compiler
from tosaq.search.usability import Usability, unless_the_target_refuses
from tosaq.search.widening import not_widened, widen_until

_WORTH_A_CHANGE_DB = 1  # where the grade stays out of reach
_WORTH_INT16_DB = 3  # it about doubles a layer's cycles
_MOST_GLITCHES = 0.02  # of the samples; more are a part of the data, and get more bits instead


@dataclass(frozen=True)
class Remedy:
    name: str
    detail: str
    undo: Callable[[Candidate], Candidate]
    least_gain_db: float = _WORTH_A_CHANGE_DB

    def is_in(self, candidate: Candidate) -> bool:
        return self.undo(candidate) != candidate


@dataclass(frozen=True)
class Applied:
    """Its figures compare the final candidate with the same one without it."""

    remedy: Remedy
    why: str
    gain_db: float
    cost: dict[str, float | None]


Tried = tuple[Candidate, Remedy]


@dataclass(frozen=True)
class RemedySearch:
    """With a goal, that decides which tensors widen and how far."""

    usability: Usability
    demands: Demands
    has_goal: bool

    @property
    def compiler(self) -> Compiler:
        return self.usability.judge.compiler

    def run(self, start: Candidate) -> tuple[Candidate, list[Applied]]:
        usability, found, remedies = self.usability, start, list[Remedy]()
        if not usability.needs_help(start):
            return start, []
        # One fault can hide another, so a remedy stays for now unless it does harm.
        for offer in (self._glitches, self._outputs, self._inputs, self._states):
            for tried, remedy in offer(found):
                if usability.closeness(tried) > usability.closeness(found) - _WORTH_A_CHANGE_DB:
                    found, remedies = tried, [*remedies, remedy]
            if usability.holds(found):
                break
        # A column that the remedies so far lift only just past its grade's limit is still frail.
        is_sound = usability.is_graded_good(start) or usability.closeness(found) >= GOOD_DB
        if not (self.has_goal or (is_sound and usability.is_graded_good(found))):
            found, remedies = self._with_costly_ones(found, remedies)
        found, remedies = self._without_the_needless(found, remedies)
        with unless_the_target_refuses():  # its own compiler may refuse what we could lower
            return found, [self._measured(found, remedy) for remedy in remedies]
        return start, []

    def _glitches(self, candidate: Candidate) -> Iterator[Tried]:
        statistics = self.compiler.statistics(candidate)
        rows = glitch_rows(statistics)
        if not 0 < len(rows) <= max(_MOST_GLITCHES * len(statistics.fit), 1):
            return
        tried, judge = candidate.prepared_with(glitches=tuple(rows)), self.usability.judge
        glitches = replace(statistics.fit, rows=tuple(rows))
        if not self.compiler.samples.splits.selects_on_evaluation:
            raised_only_there = set(self.usability.fidelity(tried).unraised) - set(
                judge.fidelity(candidate, glitches).unraised
            )
            if raised_only_there:  # those are the events that the model looks for
                return
        detail = (
            f"The calibration samples {rows} reach far beyond the others, and set no range. "
            "Inputs like them saturate."
        )
        yield tried, Remedy("leave-out-glitches", detail, lambda c: c.prepared_with(glitches=()))

    def _outputs(self, candidate: Candidate) -> Iterator[Tried]:
        def switched(each: Candidate, on: bool) -> Candidate:
            return each.prepared_with(wide_outputs=on).with_widths(wide_outputs=on)

        if not self.usability.may_gain_at_its_outputs(candidate):
            return
        tried, in_int16 = switched(candidate, True), candidate.with_widths(wide_outputs=True)
        if not self._changes_the_graph(candidate, tried):
            tried = in_int16  # it shares the statistics that were collected
        if tried != in_int16 or self._changes_widths(candidate, tried):
            detail = "The outputs, and the ops after the last weights, are wider than int8."
            yield tried, Remedy("widen-outputs", detail, lambda each: switched(each, False))

    def _inputs(self, candidate: Candidate) -> Iterator[Tried]:
        if self._changes_the_graph(candidate, tried := candidate.prepared_with(wide_inputs=True)):
            # An input's units may now reach an output, which has to take them in.
            tried = tried.prepared_with(wide_outputs=candidate.widths.wide_outputs)
            detail = "An input is wider than int8, and each of its channels is narrowed inside."
            yield (
                tried,
                Remedy("widen-inputs", detail, lambda c: c.prepared_with(wide_inputs=False)),
            )

    def _states(self, candidate: Candidate) -> Iterator[Tried]:
        if self._changes_widths(candidate, tried := candidate.with_widths(wide_states=True)):
            detail = "The states, and the ops that give them, are int16."
            yield tried, Remedy("widen-states", detail, lambda c: c.with_widths(wide_states=False))

    def _changes_the_graph(self, old: Candidate, new: Candidate) -> bool:
        prepared = self.compiler.prepared
        with unless_the_target_refuses():
            return print_graph(prepared(new)) != print_graph(prepared(old))
        return False

    def _changes_widths(self, old: Candidate, new: Candidate) -> bool:
        compiler = self.compiler
        return changes_widths(compiler.model(old), compiler.policy(old), compiler.policy(new))

    def _with_costly_ones(
        self, start: Candidate, remedies: Sequence[Remedy]
    ) -> tuple[Candidate, list[Remedy]]:
        """Better weights cost the target nothing, so they come first and save int16 tensors.

        Plain int16 goes before an input's own ranges for each channel, as those can saturate.
        """
        usability, compiler = self.usability, self.compiler
        best = recipe_for(replace(self.demands, effort="best", plan_is_revised=True))
        lacking = [method for method in best if method.name not in start.method_names]
        refined = replace(start, recipe=tuple(sorted([*start.recipe, *lacking], key=_priority)))
        bases = list(dict.fromkeys([refined.prepared_with(wide_inputs=False), refined]))
        for base in bases:
            found = widen_until(usability, base, compiler, settles=base is bases[-1]).candidate
            if usability.holds(found):
                break
        before, after = (compiler.plan(each).groups for each in (base, found))
        count = sum(old.dtype != new.dtype for old, new in zip(before, after, strict=True))
        wider = f"{count} more of the model's {len(after)} tensors are int16."
        names = ", ".join(method.name for method in lacking)
        finer = f"More of the methods of the effort best are applied: {names}."
        costly = [
            Remedy("refine-weights", finer, lambda each: replace(each, recipe=start.recipe)),
            Remedy("widen-tensors", wider, not_widened, _WORTH_INT16_DB),
        ]
        return found, [remedy for remedy in (*remedies, *costly) if remedy.is_in(found)]

    def _without_the_needless(
        self, candidate: Candidate, remedies: Sequence[Remedy]
    ) -> tuple[Candidate, list[Remedy]]:
        usability, kept = self.usability, list[Remedy]()
        for remedy in reversed(remedies):
            plain = remedy.undo(candidate)
            gain = usability.closeness(candidate) - usability.closeness(plain)
            decides = any(
                reaches(candidate) and not reaches(plain)
                for reaches in (usability.holds, usability.is_graded_good)
            )
            if decides or (gain >= remedy.least_gain_db and not usability.holds(plain)):
                kept.insert(0, remedy)
            else:
                candidate = plain
        return candidate, kept

    def _measured(self, candidate: Candidate, remedy: Remedy) -> Applied:
        usability, plain = self.usability, remedy.undo(candidate)
        before, after = (self.compiler.costs(each).totals for each in (plain, candidate))
        # A glitch is judged neither with its remedy nor without it.
        samples = usability.samples_for(candidate)
        old, new = (usability.lowest(each, samples) for each in (plain, candidate))
        return Applied(
            remedy,
            f"Without it, {usability.complaint(plain, samples)}.",
            round(new.sqnr_db - old.sqnr_db, 2),
            {k: round(after[k] - before[k], 3) if k in after else None for k in KINDS},
        )


def _priority(method: Method) -> int:
    return method.priority
