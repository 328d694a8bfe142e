"""Passes, named pipelines, and the manager that runs them and records what each did."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar

from ir.diff import unified_diff
from ir.errors import TosaqError
from ir.graph import Graph
from ir.printer import print_graph
from ir.verifier import verify

Context = TypeVar("Context")
PassState = Literal["enabled", "disabled", "fallback"]
GraphKind = Literal["all", "tf1", "function"]
Compare = Callable[[str, Graph, Graph], float | None]
"""Gives the difference between two graphs' results around a pass, or raises if it is too large."""


@dataclass(frozen=True)
class Pass(Generic[Context]):
    """`run` changes the graph in place, and may count what it did by rule. Low priorities go first.

    A pass takes part only where it is `relevant`, and is then enabled where it is `wanted`.
    """

    name: str
    priority: int
    run: Callable[[Graph, Context], Mapping[str, int] | None]
    summary: str
    required: bool = False
    keeps_meaning: bool = False
    applies_to: GraphKind = "all"
    relevant: Callable[[Context], bool] = lambda context: True
    wanted: Callable[[Context], bool] = lambda context: True
    shares_priority: bool = False  # it is newer than users' passes that may have taken that one


class Registry(Generic[Context]):
    def __init__(self, pipelines: Iterable[str]) -> None:
        self.passes: dict[str, Pass[Context]] = {}
        self._members: dict[str, list[Pass[Context]]] = {name: [] for name in pipelines}

    @property
    def pipelines(self) -> dict[str, list[Pass[Context]]]:
        return {k: sorted(v, key=lambda each: each.priority) for k, v in self._members.items()}

    def register(self, new: Pass[Context], pipelines: Iterable[str] | None = None) -> None:
        """Adds a pass to the named pipelines, or to all."""
        names = list(self._members if pipelines is None else pipelines)
        if unknown := set(names) - set(self._members):
            raise ValueError(f"no pipeline {sorted(unknown)}: there are {list(self._members)}")
        for old in self.passes.values():
            if old.name == new.name:
                raise ValueError(f"the pass {new.name!r} is already registered")
            if old.priority == new.priority and not old.shares_priority:
                raise ValueError(f"{old.name!r} and {new.name!r} share priority {new.priority}")
        self.passes[new.name] = new
        for name in names:
            self._members[name].append(new)

    def check_states(self, states: Mapping[str, PassState]) -> None:
        for name, state in states.items():
            if name not in self.passes:
                detail = f"passes: there is no pass {name!r}. Choose from {list(self.passes)}."
                raise TosaqError("invalid_options", detail)
            if self.passes[name].required and state != "enabled":
                detail = f"passes: the result depends on {name!r}, so it cannot be {state}."
                raise TosaqError("invalid_options", detail)


@dataclass(frozen=True)
class PassRecord:
    index: int
    name: str
    state: Literal["ran", "disabled", "rolled_back"]
    seconds: float
    ops_before: int
    ops_after: int
    rewrites: dict[str, int]
    diff: str
    difference: float | None
    text: str = field(repr=False)


@dataclass
class PassManager:
    """Runs passes on one graph, and verifies it after each."""

    graph: Graph
    states: Mapping[str, PassState]
    warn: Callable[[str, str, str | None], None]

    def __post_init__(self) -> None:
        self._index, self._lines = 0, print_graph(self.graph)
        self._text, self._ops = "\n".join([*self._lines, ""]), self.graph.count_ops()

    def run(
        self, each: Pass[Context], context: Context, compare: Compare | None = None
    ) -> PassRecord | None:
        """Gives None for a pass that does not apply to this graph."""
        if each.applies_to not in ("all", self.graph.kind) or not each.relevant(context):
            if self.states.get(each.name, "disabled") != "disabled":
                detail = f"The pass {each.name!r} does not apply to this model and scheme."
                self.warn("option_ignored", detail, None)
            return None
        state = self.states.get(each.name, "enabled" if each.wanted(context) else "disabled")
        started = time.perf_counter()
        if state == "disabled":
            return self._record(each, "disabled", started, self._lines)
        compare = compare if each.keeps_meaning else None
        saved = self.graph.clone() if compare or state == "fallback" else self.graph
        try:
            rewrites = each.run(self.graph, context)
            lines = print_graph(self.graph)
            if lines != self._lines:
                verify(self.graph)
            difference = compare(each.name, saved, self.graph) if compare else None
        except Exception as error:
            if state != "fallback":
                raise
            self.graph.restore(saved)
            detail = f"The pass {each.name!r} failed and was rolled back: {error}"
            self.warn("pass_rolled_back", detail, None)
            return self._record(each, "rolled_back", started, self._lines)
        return self._record(each, "ran", started, lines, rewrites, difference)

    def _record(
        self,
        each: Pass[Any],
        state: Literal["ran", "disabled", "rolled_back"],
        started: float,
        lines: list[str],
        rewrites: Mapping[str, int] | None = None,
        difference: float | None = None,
    ) -> PassRecord:
        diff, before = unified_diff(self._lines, lines, each.name), self._ops
        if diff:
            self._lines, self._text = lines, "\n".join([*lines, ""])
            self._ops = self.graph.count_ops()
        self._index += 1
        return PassRecord(
            index=self._index - 1,
            name=each.name,
            state=state,
            seconds=round(time.perf_counter() - started, 4),
            ops_before=before,
            ops_after=self._ops,
            rewrites={rule: count for rule, count in (rewrites or {}).items() if count},
            diff=diff,
            difference=difference,
            text=self._text,
        )
