"""Puts report.json together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ir.passes import Step
from quant.plan.layers import Finding, int16_share
from tosaq.backends import BACKENDS
from tosaq.backends.backend import Package
from tosaq.backends.costs import Costs
from tosaq.compile.compiler import Built
from tosaq.report.advice import Adviser
from tosaq.report.budget import Curve, budget_section
from tosaq.report.goal import goal_section
from tosaq.report.layers import layers_section
from tosaq.report.tools import FORMAT_VERSION, tool_versions
from tosaq.report.verdict import verdict
from tosaq.report.verification import Verifier
from tosaq.search.goal import Goal
from tosaq.search.passes import Choice

Section = dict[str, Any]


@dataclass(frozen=True)
class Assessment:
    """All that rests on the verdict's samples."""

    verification: Section
    goal: Section | None
    advice: list[Section]
    findings: Mapping[str, Finding]


def assess(
    built: Built,
    choice: Choice,
    goal: Goal | None,
    verifier: Verifier,
    pipeline: Sequence[Step[Any]],
) -> Assessment:
    verification, scores = verifier.verify(built)
    adviser, reached = Adviser(verifier, pipeline, verification), None
    advice = adviser.advice() if choice.is_measured else []
    findings = adviser.confirmed(choice.findings, bool(choice.remedies))
    if goal and scores:
        are_unseen = bool(verification["unseen_samples"])
        reached = goal_section(
            verifier.job, goal, built.model, scores, are_unseen, choice.goal_limit
        )
        reached["int16_share"] = int16_share(built.quantized)
    return Assessment(verification, reached, advice, findings)


def write_report(
    built: Built,
    choice: Choice,
    assessment: Assessment,
    costs: Costs,
    package: Package,
    curve: Curve | None,
    passes: Sequence[Section],
) -> Section:
    samples, source = built.context.samples, built.context.source
    report = {
        "format_version": FORMAT_VERSION,
        "tools": tool_versions(),
        "options": samples.job.options.model_dump(mode="json"),
        "model": {
            "source_bytes": source.file.size,
            "weight_bytes": source.file.weight_bytes(source.imported),
            "tosa_bytes": len(built.tosa.content),
            "int16_share": int16_share(built.quantized),
        },
        **built.ports,
        "front_end": samples.front_end.section if samples.front_end else None,
        "verification": assessment.verification,
        "remedies": _remedies(choice),
        "goal": assessment.goal,
        "budget": budget_section(curve, built, costs) if curve else None,
        **{name: package.sections.get(name) for kind in BACKENDS for name in kind.sections},
        "layers": layers_section(built.quantized, assessment.findings, costs),
        "warnings": samples.job.reporter.warnings,
        "passes": list(passes),
        "artifacts": dict(samples.job.reporter.digests),
    }
    return report | {"verdict": verdict(report, assessment.advice)}


def _remedies(choice: Choice) -> list[Section]:
    """Without those that a budget took back."""
    return [
        {
            "name": each.remedy.name,
            "detail": each.remedy.detail,
            "why": each.why,
            "gain_db": each.gain_db,
            "cost": each.cost,
        }
        for each in choice.remedies
        if each.remedy.is_in(choice.candidate)
    ]
