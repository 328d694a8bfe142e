"""Every operator that the importer takes. One outside the standard goes by domain.name."""

from ir.errors import Unsupported
from ir.importers.onnx.converters import (
    classical,
    control,
    elementwise,
    indexing,
    layers,
    norms,
    pools,
    quantized,
    recurrent,
    reductions,
    resizing,
    sampling,
    sequences,
    shapes,
    sources,
    spectral,
)
from ir.importers.onnx.file import Model, Operator
from ir.importers.onnx.node import Table, run_converter
from ir.importers.onnx.scope import Scope
from ir.importers.onnx.tensors import Entry
from ir.refusals import DRAWS_RANDOM_NUMBERS

CONVERTERS: Table = {
    **classical.CONVERTERS,
    **control.CONVERTERS,
    **elementwise.CONVERTERS,
    **indexing.CONVERTERS,
    **layers.CONVERTERS,
    **norms.CONVERTERS,
    **pools.CONVERTERS,
    **quantized.CONVERTERS,
    **recurrent.CONVERTERS,
    **reductions.CONVERTERS,
    **resizing.CONVERTERS,
    **sampling.CONVERTERS,
    **sequences.CONVERTERS,
    **shapes.CONVERTERS,
    **sources.CONVERTERS,
    **spectral.CONVERTERS,
}
SUPPORTED_OPS = sorted(CONVERTERS)

_SHAPED_BY_VALUES = ("NonMaxSuppression", "Unique")


def why_refused(model: Model, op: Operator) -> str | None:
    """None for a kind that has a converter, and for one of the file's own functions."""
    if op.kind in CONVERTERS or model.function_of(op):
        return None
    if op.kind.startswith(("Random", "Bernoulli", "Multinomial")):
        return DRAWS_RANDOM_NUMBERS
    if op.kind in _SHAPED_BY_VALUES:
        return "its result's shape is known only at run time, and TOSA needs static shapes"
    if op.kind.startswith("com.microsoft."):
        return "it is ONNX Runtime's own op, so send the model as it was before that optimized it"
    is_custom = "." in op.kind and not op.kind.startswith("ai.onnx.")
    return "it is a custom op" if is_custom else "it has no TOSA form"


def convert(scope: Scope, op: Operator) -> list[Entry]:
    model = scope.conversion.selection.model
    if reason := why_refused(model, op):
        raise Unsupported(reason)
    converter = control.call if model.function_of(op) else CONVERTERS[op.kind]
    return run_converter(converter, scope, op)
