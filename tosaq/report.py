"""The parts of report.json."""

from functools import cache
from importlib import metadata
from typing import Any

from ir.graph import Graph, Value
from quant.measure.samples import initial_states
from quant.measure.scores import Scores
from tosaq.job import Job

FORMAT_VERSION = 1
_TOOLS = ("tosaq", "tosa-tools", "ai-edge-litert", "numpy")


@cache
def tool_versions() -> dict[str, str]:
    return {name: metadata.version(name) for name in _TOOLS}


def interface(graph: Graph) -> dict[str, Any]:
    """`inputs`, `outputs` and `states`."""
    initial = {
        graph.input_names[index]: graph.body.args[index].type.encode(real).ravel().tolist()
        for index, real in initial_states(graph).items()
    }
    return {
        "inputs": list(map(_port, graph.input_names, graph.body.args)),
        "outputs": list(map(_port, graph.output_names, graph.body.outputs)),
        "states": [
            {
                "input": state.input,
                "output": state.output,
                "initial": _one_or_all(initial[state.input]),
            }
            for state in graph.states
        ],
    }


def _one_or_all(stored: list[Any]) -> Any:
    return stored[0] if len(set(stored)) == 1 else stored


def _port(name: str, value: Value) -> dict[str, Any]:
    type = value.type
    return {
        "name": name,
        "shape": list(type.shape),
        "dtype": type.dtype,
        "scale": type.scale if type.quant else None,
        "zero_point": type.zero_point if type.quant else None,
    }


def goal_verdict(job: Job, scores: Scores | None, int16_share: float) -> dict[str, Any] | None:
    """Met only on samples that no pass has seen, and by a margin for how few they are."""
    if job.goal is None or scores is None:
        return None
    is_unseen = job.samples.judged_kind in ("evaluation", "held_out")
    met = is_unseen and job.goal.is_met(scores)
    if not met:
        found = f"{scores.mean_db:.1f} dB ({scores.assured_db():.1f} with its margin)"
        if job.goal.max_top1_drop is not None:
            found += f" and a top-1 drop of at most {scores.assured_drop():.1f} points"
        way_out = "Lower it, or send more samples, which narrows the margin."
        if not is_unseen:
            way_out = "No sample was left unseen to judge it: send more, or evaluation data."
        detail = f"The goal is not met: {scores.count} samples show {found}. {way_out}"
        job.warn("goal_not_met", detail)
    return {"met": met, "sqnr_db": round(scores.mean_db, 2), "int16_share": int16_share}
