"""What the standard says of each operator at each opset: operands, attributes and result types."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import onnx

from ir.errors import InvalidOp
from ir.importers.onnx.file import Operator
from ir.ops.base import require


@dataclass(frozen=True)
class Signature:
    """`typed_like` has, for each result, the operand whose type it shares, if there is one."""

    schema: Any  # an OpSchema, whose stubs are incomplete
    operands: range
    attribute_types: Mapping[str, int]
    required: frozenset[str]
    typed_like: Sequence[int | None]

    def check(self, op: Operator, attributes: Mapping[str, onnx.AttributeProto]) -> None:
        require(len(op.inputs) in self.operands, f"it cannot take {len(op.inputs)} operands")
        for name in sorted(self.required.difference(attributes)):
            raise InvalidOp(f"it lacks the attribute {name!r}")
        for name, attribute in attributes.items():
            if not name.startswith("__"):  # the standard leaves those to tools
                require(name in self.attribute_types, f"its opset has no attribute {name!r}")
                is_typed = attribute.type == self.attribute_types[name]
                require(is_typed, f"its attribute {name!r} has the wrong type")


@cache
def signature(kind: str, opset: int) -> Signature:
    require(onnx.defs.has(kind, opset), f"opset {opset} does not have it")
    schema: Any = onnx.defs.get_schema(kind, opset)
    operands = [each.type_str for each in schema.inputs]
    return Signature(
        schema,
        range(schema.min_input, schema.max_input + 1),
        {name: each.type.value for name, each in schema.attributes.items()},
        frozenset(name for name, each in schema.attributes.items() if each.required),
        [operands.index(r.type_str) if r.type_str in operands else None for r in schema.outputs],
    )
