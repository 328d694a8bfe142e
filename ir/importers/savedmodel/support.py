"""Which source ops and types can be converted, and the refusal that lists all the others."""

import re
from collections.abc import Sequence

from ir import ops
from ir.evaluator import reads
from ir.graph import GenericOp, Graph, Op, Region, Value
from ir.importers import cuts
from ir.importers.request import ImportRequest
from ir.importers.savedmodel import integer_types, source
from ir.importers.savedmodel.converters import CONVERTERS
from ir.importers.savedmodel.converters.spectral import SPECTRAL
from ir.importers.savedmodel.scopes import tensor_name
from ir.importers.savedmodel.source import COMPLEX_TYPES, STORED_AS, Provenance, kind
from ir.refusals import DRAWS_RANDOM_NUMBERS, Refusals

SUPPORTED = frozenset(CONVERTERS).union(
    SPECTRAL,
    source.CALLERS,
    source.DROPPED,
    source.IDENTITIES,
    source.TF1_FLOW,
    source.VARIABLES,
    {"Placeholder"},
)
SUPPORTED_OPS = sorted(SUPPORTED)

_TYPE_ATTRIBUTES = ("dtype", "DstT", "element_dtype")
_RANDOM = re.compile(r"Random|Multinomial|TruncatedNormal|RngReadAndSkip")
_JAX_ADVICE = (
    "it holds a compiled StableHLO program, as exports from JAX do: convert the SavedModel with "
    "tf.lite.TFLiteConverter.from_saved_model(folder).convert(), and send that .tflite"
)
_NO_TENSORS = ("resource", "variant")  # handles and lists, which are sound but cannot be ports


def _wrong_type(dtype: str) -> str:
    return f"TOSA has no {dtype} tensors"


def _objection(op: GenericOp) -> str | None:
    name = kind(op)
    if name == "XlaCallModule":
        return _JAX_ADVICE
    if _RANDOM.search(name):
        return DRAWS_RANDOM_NUMBERS
    if "has_effects" in op.attrs:
        return "it is a custom op, or has side effects or hidden state that TOSA cannot express"
    if name == "Placeholder":
        return "it is an input that the signature does not list"
    if name not in SUPPORTED:
        return "it has no TOSA form"
    if newer := op.attrs.get("unknown_attributes"):
        return f"its attributes {list(newer)} are from a newer TensorFlow"
    for dtype in (op.attrs[key] for key in _TYPE_ATTRIBUTES if key in op.attrs):
        if dtype not in STORED_AS and not (name == "Cast" and dtype in COMPLEX_TYPES):
            return _wrong_type(dtype)
    if name in source.VARIABLES and not op.operands:
        return "the checkpoint holds no value for it"
    return integer_types.objection(op)


def refuse_unsupported(graph: Graph, request: ImportRequest) -> None:
    refusals = Refusals()
    for name, port in graph.metadata["inputs"].items():
        if port.dtype not in STORED_AS:
            refusals.add(name, "the input", _wrong_type(port.dtype))
    objections = {op: _objection(op) for op in graph.body.walk() if isinstance(op, GenericOp)}
    refused: set[Op] = {op for op, reason in objections.items() if reason}
    for op, reason in objections.items():
        if reason and not (kind(op) == "Const" and refused.issuperset(op.result.uses)):
            refusals.add(op.layer, kind(op), reason)
    if any(kind(op) == "XlaCallModule" for op in refused):  # as a rule, it is the whole model
        refusals.raise_any("The .tflite needs no quantization of its own.")
    if refusals:
        names = list(graph.metadata["inputs"]), graph.metadata["outputs"]
        cut = best_cut(graph, graph.body, *names, refused, request)
        refusals.raise_any(cuts.advice(cut), suggestion=cut)


def best_cut(
    graph: Graph,
    main: Region,
    inputs: Sequence[str],
    outputs: Sequence[str],
    refused: set[Op],
    request: ImportRequest,
) -> cuts.Cut | None:
    """`main` holds the source ops, and has ports of those names."""
    trace = Provenance.of(graph)
    fed = dict(zip(inputs, main.args, strict=False))
    dtypes = {fed[name]: port.dtype for name, port in graph.metadata.get("inputs", {}).items()}
    dtypes |= {v: port.dtype for op in main.ops for v in op.results if (port := trace.port(v))}
    sound = {*STORED_AS, *_NO_TENSORS}
    # No cut can pass through a complex tensor, so all go if a refused op touches one.
    if not any(
        dtypes.get(v) in COMPLEX_TYPES for op in refused for v in (*op.operands, *op.results)
    ):
        sound.update(COMPLEX_TYPES)
    unsound = {v for v, dtype in dtypes.items() if dtype not in sound}

    def step(op: Op) -> cuts.Step[Value]:
        within = [op, *(inner for region in op.regions for inner in region.walk())]
        is_refused = not refused.isdisjoint(within) or not unsound.isdisjoint(reads(op))
        weights = sum(each.result.type.size for each in within if isinstance(each, ops.Const))
        is_shape = kind(op) in ("Rank", "Shape", "ShapeN", "Size")
        return cuts.Step(reads(op), op.results, is_refused, weights, is_shape)

    def name(value: Value) -> str | None:
        op = value.op
        if op is None or op.regions or dtypes.get(value) not in STORED_AS:
            return None  # a loop or branch has lost its idle results, and so their numbers
        return tensor_name(value)

    ends = dict(zip(outputs, main.outputs, strict=True))
    return cuts.Cuts([*map(step, main.ops)], fed, ends, name).best(request)
