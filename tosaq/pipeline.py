"""The registry of passes. Each is declared beside its code."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any

from ir.graph import Graph
from ir.passes import GraphKind, Pass, Registry, Step, on_graph
from tosaq.compile import lowering, preparing, spectra
from tosaq.formats import FORMATS
from tosaq.formats.source import import_model
from tosaq.search import passes as planning


@cache
def registry() -> Registry[Any]:
    clean_ups = {kind.pipeline: kind.clean_up for kind in FORMATS}
    passes = Registry[Any](clean_ups)
    passes.register(Pass.of(100, "import", import_model, required=True))
    for name, each in {each.name: each for own in clean_ups.values() for each in own}.items():
        sharing = [key for key, own in clean_ups.items() if name in [step.name for step in own]]
        passes.register(each, sharing)
    shared: list[Step[Any]] = [
        *preparing.PASSES,
        *spectra.PASSES,
        *planning.PASSES,
        *lowering.PASSES,
    ]
    for step in shared:
        passes.register(step)
    return passes


def register_pass(
    name: str,
    run: Callable[[Graph], Mapping[str, int] | None],
    *,
    priority: int,
    pipelines: Iterable[str] | None = None,
    applies_to: GraphKind = "all",
    keeps_meaning: bool = True,
) -> None:
    """Adds a pass of your own to this process's pipelines, or to the named ones.

    `run` changes the graph in place, and may return counts by rule. The graph's classes, in `ir`,
    are internal. Raises ValueError if the name or the priority is taken.
    """
    new = Pass.of(priority, name, on_graph(run), applies_to=applies_to, keeps_meaning=keeps_meaning)
    registry().register(new, pipelines)
