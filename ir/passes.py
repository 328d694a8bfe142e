"""Passes, named pipelines, and the manager that runs them and records what each did."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import wraps
from typing import Any, Generic, Literal, TypeVar

from ir.diff import unified_diff
from ir.errors import TosaqError
from ir.graph import Graph
from ir.printer import print_graph
from ir.verifier import verify

Context = TypeVar("Context")
PassState = Literal["enabled", "disabled", "fallback"]
GraphKind = Literal["all", "tf1", "function"]
Change = Callable[[Graph, Context], Mapping[str, int] | None]
Compare = Callable[[str, Graph, Graph], float | None]
"""Gives the difference between two graphs' results around a pass, or raises if it is too large."""


@dataclass(frozen=True)
class Step(Generic[Context]):
    """A pipeline's member, as users list and switch it. Low priorities go first.

    It takes part only where it is `relevant`, and is then enabled where it is `wanted`.
    """

    name: str
    priority: int
    summary: str
    _: KW_ONLY
    required: bool = False
    keeps_meaning: bool = False
    applies_to: GraphKind = "all"
    relevant: Callable[[Context], bool] = lambda context: True
    wanted: Callable[[Context], bool] = lambda context: True


@dataclass(frozen=True)
class Pass(Step[Context]):
    """`run` changes the graph in place, and may count what it did by rule."""

    run: Change[Context]

    @classmethod
    def of(cls, priority: int, name: str, run: Change[Context], **traits: Any) -> "Pass[Context]":
        return cls(name, priority, summary_of(run), run, **traits)


def summary_of(documented: object) -> str:
    """The first line of a pass's docstring is what users read of it."""
    return (documented.__doc__ or "").strip().partition("\n")[0]


def on_graph(function: Callable[[Graph], Mapping[str, int] | None]) -> Change[Any]:
    """For a pass that needs no context."""
    return wraps(function)(lambda graph, context: function(graph))


class Registry(Generic[Context]):
    def __init__(self, pipelines: Iterable[str]) -> None:
        self.passes: dict[str, Step[Context]] = {}
        self._members: dict[str, list[Step[Context]]] = {name: [] for name in pipelines}

    @property
    def pipelines(self) -> dict[str, list[Step[Context]]]:
        return {k: sorted(v, key=lambda each: each.priority) for k, v in self._members.items()}

    def register(self, new: Step[Context], pipelines: Iterable[str] | None = None) -> None:
        """Adds a pass to the named pipelines, or to all."""
        names = list(self._members if pipelines is None else pipelines)
        if unknown := set(names) - set(self._members):
            raise ValueError(f"no pipeline {sorted(unknown)}: there are {list(self._members)}")
        for old in self.passes.values():
            if old.name == new.name:
                raise ValueError(f"the pass {new.name!r} is already registered")
            if old.priority == new.priority:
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


@dataclass(frozen=True)
class Outcome:
    state: Literal["ran", "disabled", "rolled_back"]
    rewrites: Mapping[str, int] | None = None
    difference: float | None = None


@dataclass
class PassRunner:
    """Runs passes in the states that the user chose, for nobody to see."""

    states: Mapping[str, PassState]
    warn: Callable[[str, str, str | None], None] = lambda code, detail, layer: None

    def run(
        self, each: Pass[Context], graph: Graph, context: Context, compare: Compare | None = None
    ) -> Outcome | None:
        """Gives None for a pass that does not apply to this graph."""
        if each.applies_to not in ("all", graph.kind) or not each.relevant(context):
            if self.states.get(each.name, "disabled") != "disabled":
                detail = f"The pass {each.name!r} does not apply to this model and scheme."
                self.warn("option_ignored", detail, None)
            return None
        state = self.states.get(each.name, "enabled" if each.wanted(context) else "disabled")
        if state == "disabled":
            return Outcome("disabled")
        is_checked = self._checks(state)
        compare = compare if each.keeps_meaning and is_checked else None
        saved = graph.clone() if compare or state == "fallback" else graph
        try:
            rewrites = each.run(graph, context)
            if is_checked:
                self._verify(graph)
            return Outcome("ran", rewrites, compare(each.name, saved, graph) if compare else None)
        except Exception as error:
            if state != "fallback":
                raise
            graph.restore(saved)
            detail = f"The pass {each.name!r} failed and was rolled back: {error}"
            self.warn("pass_rolled_back", detail, None)
            return Outcome("rolled_back")

    def _checks(self, state: PassState) -> bool:
        """Only where the check can change the graph, by rolling the pass back."""
        return state == "fallback"

    def _verify(self, graph: Graph) -> None:
        verify(graph)


@dataclass
class PassManager(PassRunner):
    """Also verifies the graph after each pass, and records the diff from the last one shown."""

    on_record: Callable[[PassRecord], None] = lambda record: None

    def __post_init__(self) -> None:
        self.show_from(Graph())
        self._index = 0

    def show_from(self, graph: Graph) -> None:
        self._lines = self._verified_lines = print_graph(graph)
        self._text, self._ops = "\n".join([*self._lines, ""]), graph.count_ops()

    def run(
        self, each: Pass[Context], graph: Graph, context: Context, compare: Compare | None = None
    ) -> Outcome | None:
        started = time.perf_counter()
        if (outcome := super().run(each, graph, context, compare)) is None:
            return None
        lines = self._verified_lines if outcome.state == "ran" else self._lines
        diff, before = unified_diff(self._lines, lines, each.name), self._ops
        if diff:
            self._lines, self._text, self._ops = lines, "\n".join([*lines, ""]), graph.count_ops()
        self._index += 1
        self.on_record(
            PassRecord(
                index=self._index - 1,
                name=each.name,
                state=outcome.state,
                seconds=round(time.perf_counter() - started, 4),
                ops_before=before,
                ops_after=self._ops,
                rewrites={rule: count for rule, count in (outcome.rewrites or {}).items() if count},
                diff=diff,
                difference=outcome.difference,
                text=self._text,
            )
        )
        return outcome

    def _checks(self, state: PassState) -> bool:
        return True

    def _verify(self, graph: Graph) -> None:
        self._verified_lines = print_graph(graph)
        if self._verified_lines != self._lines:
            verify(graph)
