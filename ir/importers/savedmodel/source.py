"""TensorFlow's ops and types by role, and the small helpers that the clean-up steps share."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from ir.errors import TosaqError
from ir.graph import GenericOp, Graph, Op, Value
from ir.graph import Provenance as AnyProvenance

if TYPE_CHECKING:
    from ir.importers.savedmodel.reader import Model

Node = TypeVar("Node")

CALLS = {"PartitionedCall", "StatefulPartitionedCall"}
IFS = {"If", "StatelessIf"}
CASES = {"Case", "StatelessCase"}
WHILES = {"While", "StatelessWhile"}
CALLERS = CALLS | IFS | CASES | WHILES
ENTERS = {"Enter", "RefEnter"}
SWITCHES = {"Switch", "RefSwitch"}
TF1_FLOW = ENTERS | SWITCHES | {"Exit", "LoopCond", "Merge", "NextIteration"}
VARIABLES = {"VarHandleOp", "Variable", "VariableV2"}
IDENTITIES = {
    "CheckNumerics",
    "DeepCopy",
    "EnsureShape",
    "GuaranteeConst",
    "Identity",
    "IdentityN",
    "PlaceholderWithDefault",
    "PreventGradient",
    "Print",
    "Snapshot",
    "StopGradient",
}
DROPPED = {"Assert", "NoOp", "PrintV2", "TensorArrayCloseV3"}

NARROW_INTEGERS = {"int8", "int16", "uint8", "uint16", "uint32", "uint64"}
STORED_AS = {
    **dict.fromkeys(("float16", "bfloat16", "float32", "float64"), "float32"),
    **dict.fromkeys(("int32", "int64", *NARROW_INTEGERS), "int32"),
    "uint8": "float32",  # pixels, as a rule: real numbers that happen to be whole
    "bool": "bool",
}
COMPLEX_TYPES = ("complex64", "complex128")
"""Each is a pair of float32 tensors in our graph, so it cannot be a port or a variable."""


class DeclaredType(NamedTuple):
    """A signature's input, as `graph.metadata["inputs"]` holds it by name."""

    dtype: str
    shape: tuple[int | None, ...] | None


Origin = tuple[str, ...]
"""Where a node is in the file: each calling node and the function it calls, then its own name."""
Tensor = tuple[Origin, int]
"""A node, and which of its results."""


@dataclass
class Provenance(AnyProvenance):
    """A graph has it until its ops are converted."""

    model: "Model"
    origins: dict[str, Origin] = field(default_factory=dict)  # by layer
    tensors: dict[str, Tensor] = field(default_factory=dict)  # by the name of the value
    starts: dict[str, Tensor] = field(default_factory=dict)  # by the names in the option inputs

    @staticmethod
    def of(graph: Graph) -> "Provenance":
        assert isinstance(graph.provenance, Provenance)
        return graph.provenance

    def port(self, value: Value) -> DeclaredType | None:
        """Its type and shape as the file declares them, if it does."""
        tensor = self.tensors.get(value.name)
        return tensor and self.model.declared(*tensor)


def kind(op: Op | None) -> str:
    """TensorFlow's name for a source op, and "" for anything else."""
    return op.kind[3:] if isinstance(op, GenericOp) else ""


def attrs(op: Op) -> dict[str, Any]:
    return op.attributes()


def damaged(problem: str) -> TosaqError:
    return TosaqError("invalid_model", f"The model is damaged: {problem}. Export it again.")


def too_large(what: str, limit: int) -> TosaqError:
    detail = f"The model has more than the limit of {limit} {what}. Convert it in smaller parts."
    return TosaqError("limit_exceeded", detail)


def in_order(nodes: Iterable[Node], needs: Callable[[Node], Sequence[Node]]) -> list[Node]:
    """Each after what it needs, and otherwise in the order given."""
    placed: dict[Node, None] = {}
    for root in nodes:
        path = {} if root in placed else {root: iter(needs(root))}
        while path:
            node = next(reversed(path))
            for need in path[node]:
                if need in path:
                    raise damaged(f"{getattr(need, 'layer', need)!r} depends on itself")
                if need not in placed:
                    path[need] = iter(needs(need))
                    break
            else:
                placed[path.popitem()[0]] = None
    return list(placed)


def callees(op: Op) -> list[str]:
    """The functions of a call, or of control flow in the order of its regions."""
    named = [attrs(op).get(key) for key in ("f", "cond", "body", "then_branch", "else_branch")]
    return [*(name for name in named if name is not None), *attrs(op).get("branches", ())]
