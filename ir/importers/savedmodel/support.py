"""Which source ops and types can be converted, and the refusal that lists all the others."""

from ir.evaluator import reads
from ir.graph import GenericOp, Graph, Op, Value
from ir.importers.savedmodel import source
from ir.importers.savedmodel.converters import CONVERTERS
from ir.importers.savedmodel.source import STORED_AS, kind
from ir.refusals import Refusals, way_around

SUPPORTED = frozenset(CONVERTERS).union(
    source.CALLERS,
    source.DROPPED,
    source.IDENTITIES,
    source.TF1_FLOW,
    source.VARIABLES,
    {"Placeholder"},
)
SUPPORTED_OPS = sorted(SUPPORTED)

_TYPE_ATTRIBUTES = ("dtype", "DstT", "element_dtype")
_MOST_SUGGESTED = 16
_WRAPPING = {
    *("Abs", "Add", "AddN", "AddV2", "Cumsum", "Invert", "LeftShift", "MatMul", "Mul", "Neg"),
    *("Pow", "Prod", "Square", "SquaredDifference", "Sub", "Sum", "BiasAdd", "Mean"),
}
"""In a narrow integer type their results wrap around, and in ours they would not."""


def _wrong_type(dtype: str) -> str:
    return f"TOSA has no {dtype} tensors"


def _objection(op: GenericOp) -> str | None:
    name = kind(op)
    if "has_effects" in op.attrs:
        return "it is a custom op, or has side effects or hidden state that TOSA cannot express"
    if name == "Placeholder":
        return "it is an input that the signature does not list"
    if name not in SUPPORTED:
        return "it has no TOSA form"
    for dtype in (op.attrs[key] for key in _TYPE_ATTRIBUTES if key in op.attrs):
        if dtype not in STORED_AS:
            return _wrong_type(dtype)
    if name in source.VARIABLES and not op.operands:
        return "the checkpoint holds no value for it"
    if name in _WRAPPING and "T" in op.attrs:
        return f"it computes in {op.attrs['T']}, which wraps around; cast to int32 or float first"
    return None


def refuse_unsupported(graph: Graph) -> None:
    refusals = Refusals()
    for name, port in graph.metadata["inputs"].items():
        if port.dtype not in STORED_AS:
            refusals.add(name, "the input", _wrong_type(port.dtype))
    objections = {op: _objection(op) for op in graph.body.walk() if isinstance(op, GenericOp)}
    refused: set[Op] = {op for op, reason in objections.items() if reason}
    for op, reason in objections.items():
        if reason and not (kind(op) == "Const" and refused.issuperset(op.result.uses)):
            refusals.add(op.layer, kind(op), reason)
    if refusals:
        refusals.raise_any(way_around(_last_sound_tensors(graph, refused)))


def _last_sound_tensors(graph: Graph, refused: set[Op]) -> list[str]:
    """The last that the inputs reach without trouble."""
    ports = zip(graph.body.args, graph.metadata["inputs"].values(), strict=False)
    sound = {arg for arg, port in ports if port.dtype in STORED_AS}
    spoiled = set(graph.body.args) - sound
    last: dict[Value, None] = {}
    for op in graph.body.ops:
        operands = reads(op)
        is_refused = op in refused or any(refused.intersection(r.walk()) for r in op.regions)
        if is_refused or spoiled.intersection(operands):
            spoiled.update(op.results)
            last.update((value, None) for value in operands if value in sound)
        elif sound.intersection(operands) and kind(op) not in ("Shape", "Size", "Rank"):
            sound.update(op.results)
    names = [
        v.op.layer + (f":{v.op.results.index(v)}" if len(v.op.results) > 1 else "")
        for v in last
        if v.op
    ]
    renumbered = any(v.op and v.op.regions for v in last)  # a loop has lost its idle results
    return [] if renumbered or len(names) > _MOST_SUGGESTED else names
