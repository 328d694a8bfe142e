"""The choices made so far. They ride with the graph, so that a pass's rollback undoes them too."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

from ir import ops
from ir.graph import Graph
from quant.statistics import FloatModel
from quant.tensors import Tensor


@dataclass(frozen=True)
class Plan:
    """`model` is None where the model's own ranges settled everything, and no sample was run."""

    tensors: tuple[Tensor, ...]
    model: FloatModel | None
    has_corrected_biases: bool = False
    score: float | None = None  # on the held-out samples, if these choices have been tried

    @classmethod
    def of(cls, graph: Graph) -> "Plan":
        plan: Plan = graph.notes["plan"]
        return plan

    @property
    def float_model(self) -> FloatModel:
        assert self.model is not None
        return self.model

    def apply(self, graph: Graph) -> None:
        """Gives the activations their types. Constants stay float until `quantize`."""
        graph.notes["plan"] = self
        types = {name: type for t in self.tensors for type in [t.type] for name in t.names}
        for value in graph.values():
            if value.name in types and not isinstance(value.op, ops.Const):
                value.type = types[value.name].with_shape(value.shape)


def revise(graph: Graph, tensors: Iterable[Tensor], rule: str) -> Counter[str]:
    """Replaces all the plan's tensors, and counts under `rule` those whose type changes."""
    plan, new = Plan.of(graph), tuple(tensors)
    replace(plan, tensors=new, score=None).apply(graph)
    pairs = zip(plan.tensors, new, strict=True)
    return Counter(rule for old, now in pairs if old is not now and old.type != now.type)
