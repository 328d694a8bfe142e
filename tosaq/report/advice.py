"""Promises only what it has tried: runs the job again with other options, and judges that."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ir.errors import TosaqError
from ir.passes import PassRunner, Step
from quant.measure.cost import Cost
from quant.plan.layers import Finding
from tosaq.compile.compiler import Compiler
from tosaq.compile.samples import JobSamples
from tosaq.events.reporter import Reporter
from tosaq.options import Options
from tosaq.report.figures import figures
from tosaq.report.verdict import grade_of
from tosaq.report.verification import Verifier
from tosaq.search.passes import Planning
from tosaq.search.planning import choose

_GRADES = ("good", "doubtful", "unknown", "bad")
_WORTH_ADVICE_DB = 1
_UNTRIED_GAIN_DB, _WORTH_A_TRIAL_DB = 1.0, 2  # a smaller promise misleads nobody by much
# Of one sample, by the cost model. Another run then takes about a second, or ten.
_SECONDS_OF_A_SMALL_MODEL, _SECONDS_OF_A_LARGE_MODEL = 4e-4, 5e-3


@dataclass(frozen=True, eq=False)
class Adviser:
    """`verification` is the job's own section. No job with a goal or a budget is run again."""

    verifier: Verifier
    pipeline: Sequence[Step[Any]]
    verification: Mapping[str, Any]

    def advice(self) -> list[dict[str, Any]]:
        """The best first. It stops at the first options that are graded good."""
        found: list[dict[str, Any]] = []
        if not (self._is_too_coarse and self._may_rerun(_SECONDS_OF_A_LARGE_MODEL)):
            return found
        least = self.verification["weakest"]["sqnr_db"] + _WORTH_ADVICE_DB
        for options in _worth_trying(self.verifier.job.options):
            if tried := self._rerun(options):
                grade, decibels = grade_of(tried, [])[0], tried["weakest"]["sqnr_db"]
                if grade == "good" or decibels >= least:
                    found.append({"options": options, "sqnr_db": decibels, "grade": grade})
                if grade == "good":
                    break
        return sorted(found, key=lambda each: (_GRADES.index(each["grade"]), -each["sqnr_db"]))

    def confirmed(self, findings: Mapping[str, Finding], is_remedied: bool) -> dict[str, Finding]:
        """The largest estimated gain is tried, where that is affordable, and the others capped."""
        gains = {name: each.int16_gain_db for name, each in findings.items() if each.int16_gain_db}
        shown = {name: min(gain, _UNTRIED_GAIN_DB) for name, gain in gains.items()}
        options, top = self.verifier.job.options, max(gains, key=gains.__getitem__, default="")
        is_asked_for = self._is_too_coarse or options.passes.get("diagnose") == "enabled"
        most_seconds = _SECONDS_OF_A_LARGE_MODEL if is_asked_for else _SECONDS_OF_A_SMALL_MODEL
        if (
            gains.get(top, 0) > _WORTH_A_TRIAL_DB
            and self._may_rerun(most_seconds)
            and not is_remedied
        ):
            rules = [*options.rules, {"match": f"#{top}", "precision": "int16"}]
            tried, own = self._rerun({"rules": rules}), self.verification["worst"]["sqnr_db"]
            shown[top] = round(max(tried["worst"]["sqnr_db"] - own, 0), 2) if tried else 0
        return {
            name: replace(each, int16_gain_db=shown.get(name, each.int16_gain_db))
            for name, each in findings.items()
        }

    @cached_property
    def _is_too_coarse(self) -> bool:
        if not self.verification["samples"]:
            return False
        grade, _, way_out = grade_of(self.verification, self.verifier.job.reporter.warnings)
        return grade != "good" and not way_out

    def _may_rerun(self, most_seconds: float) -> bool:
        job, graph = self.verifier.job, self.verifier.data.source.graph
        if job.has_goal or job.options.has_budget or not self.verification["samples"]:
            return False
        if job.options.effort == "fast":  # its user has asked not to wait
            most_seconds = _SECONDS_OF_A_SMALL_MODEL
        return Cost.of(graph, {}).seconds <= most_seconds

    def _rerun(self, changes: Mapping[str, Any]) -> dict[str, Any] | None:
        """The `verification` that those options give, unless the job is then refused."""
        job, source = self.verifier.job, self.verifier.data.source
        job.reporter.progress("advise", 0, 1)
        options = Options.model_validate(job.options.model_dump() | dict(changes))
        quiet = replace(job, options=options, reporter=Reporter())
        compiler = Compiler(JobSamples(quiet, source), self.pipeline)
        runner = PassRunner({**options.passes, "diagnose": "disabled"})
        try:
            choice = choose(Planning(compiler, quiet, None), self.pipeline, runner)
            found = self.verifier.judge(compiler.build(choice.candidate).model)
        except TosaqError:
            return None
        return {**self.verification, **figures(quiet, source.graph, found)}


def _worth_trying(options: Options) -> Iterator[dict[str, Any]]:
    """Each adds to the one before it."""
    changes: dict[str, Any] = {}
    if options.weight_bits < 8:
        yield (changes := changes | {"weight_bits": 8})
    if options.effort == "fast":
        yield (changes := changes | {"effort": "balanced"})
    if options.scheme in ("int8", "int16x8"):
        yield changes | {"scheme": "auto"}
    elif options.effort != "best":
        yield changes | {"effort": "best"}
