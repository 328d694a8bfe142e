"""Finds the options `inputs` and `outputs` that keep most of a model around its refused ops."""

import json
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from ir.importers.request import ImportRequest

Tensor = TypeVar("Tensor", bound=Hashable)
Cut = dict[str, list[str]]

_MOST_NAMES = 16  # nobody would feed or read more tensors than this


@dataclass(eq=False)
class Step(Generic[Tensor]):
    """An op of the main graph. `weights` counts the constant numbers that it holds or reads."""

    reads: Sequence[Tensor]
    results: Sequence[Tensor]
    is_refused: bool
    weights: int = 0
    reads_only_shapes: bool = False


def advice(cut: Cut | None) -> str:
    if not cut:
        return "Export the model without those ops."
    part = "between them" if len(cut) > 1 else "before" if "outputs" in cut else "after"
    options = "option" if len(cut) == 1 else "options"
    return (
        f"Convert what comes {part} with the {options} {json.dumps(cut, ensure_ascii=False)}, "
        "or export it without those ops."
    )


class Cuts(Generic[Tensor]):
    """Refused ops divide a graph into stages: a tensor's stage counts those on its way.

    `name` gives what the user can call a tensor by, or None where the graph cannot be cut.
    """

    def __init__(
        self,
        steps: Sequence[Step[Tensor]],
        inputs: Mapping[str, Tensor],
        outputs: Mapping[str, Tensor],
        name: Callable[[Tensor], str | None],
    ) -> None:
        self._steps, self._inputs, self._outputs, self._name = steps, inputs, outputs, name
        self._makers = {tensor: step for step in steps for tensor in step.results}
        self._stages: dict[Tensor, int] = {}
        self._varying = set(inputs.values())
        self._worth: Counter[int] = Counter()
        weights: dict[Tensor, int] = {}  # behind each constant, such as one that is dequantized
        for step in steps:
            stage = max((self._stages.get(t, 0) for t in step.reads), default=0) + step.is_refused
            self._stages.update(dict.fromkeys(step.results, stage))
            held = [step.weights, *(weights.get(tensor, 0) for tensor in step.reads)]
            if step.is_refused:
                self._varying.update(step.results)
            elif step.reads_only_shapes or self._varying.isdisjoint(step.reads):
                weights.update(dict.fromkeys(step.results, max(held)))
            else:
                self._varying.update(step.results)
                self._worth[stage] += 1 + sum(held)

    def best(self, request: ImportRequest) -> Cut | None:
        """The options to change for the stage with the most weights, or else the most ops."""
        for stage, _ in self._worth.most_common(_MOST_NAMES):
            ends = self._ends(stage)
            starts = self._starts(stage, list(ends.values()), request.inputs)
            if not ends or starts is None or max(len(starts), len(ends)) > _MOST_NAMES:
                continue
            cut = {"inputs": starts} if set(starts) != set(request.inputs) else {}
            return cut | ({"outputs": list(ends)} if ends.keys() != self._outputs.keys() else {})
        return None

    def _is_computed_in(self, stage: int, tensor: Tensor) -> bool:
        is_sound = tensor in self._makers and not self._makers[tensor].is_refused
        return is_sound and tensor in self._varying and self._stages[tensor] == stage

    def _ends(self, stage: int) -> dict[str, Tensor]:
        """The stage's outputs, and what later stages read of it. Empty if one has no name."""
        ends = {n: t for n, t in self._outputs.items() if self._is_computed_in(stage, t)}
        for step in self._steps:
            if step.is_refused or any(self._stages.get(t, 0) > stage for t in step.reads):
                for tensor in step.reads:
                    if self._is_computed_in(stage, tensor) and tensor not in ends.values():
                        if (name := self._name(tensor)) is None:
                            return {}
                        ends[name] = tensor
        return ends

    def _starts(self, stage: int, pending: list[Tensor], given: Sequence[str]) -> list[str] | None:
        """What those tensors need of earlier stages, and which of the `given` starts they read."""
        seen: set[Tensor] = set(pending)
        starts = []
        while pending:
            tensor = pending.pop()
            maker = self._makers.get(tensor)
            if maker is None:
                continue
            if maker.is_refused or (tensor in self._varying and 0 < self._stages[tensor] < stage):
                starts.append(self._name(tensor))
                continue
            pending += [each for each in dict.fromkeys(maker.reads) if each not in seen]
            seen.update(maker.reads)
        kept = [name for name in given if self._inputs.get(name) in seen]
        return None if None in starts else [*kept, *filter(None, reversed(starts))]
