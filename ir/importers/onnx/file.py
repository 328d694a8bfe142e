"""Parses an ONNX file into bodies of operators, and orders those that an output needs."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from ir.errors import TosaqError
from ir.limits import Limits, past_limit

# It names the columns of a table. They stay a table here, as TOSA has no dictionaries.
ZIP_MAP = "ai.onnx.ml.ZipMap"
FIRST_OPSET = 9
_LARGEST_MESSAGE = 2**31 - 1  # protobuf's own limit


def damaged(problem: str) -> TosaqError:
    detail = f"The ONNX file is damaged: {problem}. Export it again."
    return TosaqError("invalid_model", detail)


def text(name: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")


def _kind(domain: str, name: str) -> str:
    return text(name) if domain in ("", "ai.onnx") else f"{text(domain)}.{text(name)}"


class Operator:
    """A node of the file. An operand or a result that it leaves out is named ''."""

    def __init__(self, proto: onnx.NodeProto) -> None:
        self.proto, self.kind = proto, _kind(proto.domain, proto.op_type)
        self.inputs, self.outputs = [*map(text, proto.input)], [*map(text, proto.output)]
        self.layer = text(proto.name) or next(filter(None, self.outputs), self.kind)
        self.bodies = {
            text(each.name): Body(each.g) for each in proto.attribute if each.HasField("g")
        }

    @cached_property
    def reads(self) -> list[str]:
        """Its operands, and the outer tensors that its bodies use."""
        captured = (name for body in self.bodies.values() for name in body.captures)
        return [name for name in (*self.inputs, *captured) if name]


class Body:
    """The main graph, a branch, a loop's body or a function."""

    def __init__(self, proto: onnx.GraphProto | onnx.FunctionProto) -> None:
        self.proto = proto
        self.operators = [Operator(node) for node in proto.node]
        self.weights: dict[str, onnx.TensorProto] = {}
        if isinstance(proto, onnx.FunctionProto):
            self.inputs, self.outputs = [*map(text, proto.input)], [*map(text, proto.output)]
            return
        if proto.sparse_initializer:
            name = text(proto.sparse_initializer[0].values.name)
            detail = f"The weights {name!r} are stored sparse. Export the model with dense ones."
            raise TosaqError("unsupported_ops", detail)
        self.weights = {text(tensor.name): tensor for tensor in proto.initializer}
        # Early files list their weights among the inputs.
        self.inputs = [
            name for port in proto.input if (name := text(port.name)) not in self.weights
        ]
        self.outputs = [text(port.name) for port in proto.output]

    @cached_property
    def makers(self) -> dict[str, Operator]:
        found: dict[str, Operator] = {}
        given = {*self.inputs, *self.weights}
        for op in self.operators:
            for name in filter(None, op.outputs):
                if name in found or name in given:
                    raise damaged(f"the tensor {name!r} has two sources")
                found[name] = op
        return found

    @cached_property
    def steps(self) -> list[Operator]:
        return self.needed(self.outputs)

    @cached_property
    def captures(self) -> list[str]:
        own = {*self.inputs, *self.weights, *self.makers}
        read = (*(name for op in self.steps for name in op.reads), *self.outputs)
        return [name for name in dict.fromkeys(read) if name not in own]

    def needed(self, wanted: Iterable[str], given: Collection[str] = ()) -> list[Operator]:
        """What computes those tensors from the `given` ones, with makers before their readers.

        That is the file's own order, unless a tool that edited the file has left it unsorted.
        """

        def sources(names: Iterable[str]) -> list[Operator]:
            return [self.makers[k] for k in names if k in self.makers and k not in given]

        reached, pending = set(), sources(wanted)
        while pending:
            if (op := pending.pop()) not in reached:
                reached.add(op)
                pending += sources(op.reads)
        ordered: dict[Operator, None] = {}
        entered = set()
        pending = [op for op in reversed(self.operators) if op in reached]
        while pending:
            op = pending[-1]
            missing = [] if op in ordered else [m for m in sources(op.reads) if m not in ordered]
            if not missing:
                ordered[pending.pop()] = None
            elif op in entered:
                raise damaged(f"the node {op.layer!r} reads its own result")
            else:
                entered.add(op)
                pending += missing
        return list(ordered)


@dataclass(frozen=True, eq=False)
class Model:
    """`functions` are the file's own, by kind and overload."""

    proto: onnx.ModelProto
    main: Body
    opset: int
    functions: dict[tuple[str, str], Body]

    def function_of(self, op: Operator) -> Body | None:
        is_standard = "." not in op.kind  # and then a runtime would ignore the file's own
        return None if is_standard else self.functions.get((op.kind, text(op.proto.overload)))

    def callees(self, op: Operator) -> list[Body]:
        function = self.function_of(op)
        return [*op.bodies.values(), *([function] if function else [])]

    def within(self, operators: Sequence[Operator]) -> Iterator[Operator]:
        """Those operators, and all that they hold or call, each once."""
        pending, seen = [operators], set()
        while pending:
            for op in pending.pop():
                yield op
                for body in self.callees(op):
                    if body not in seen:
                        seen.add(body)
                        pending.append(body.steps)


def opset_of(proto: onnx.ModelProto | onnx.FunctionProto) -> int | None:
    return next((o.version for o in proto.opset_import if o.domain in ("", "ai.onnx")), None)


def parse(path: Path, limits: Limits) -> Model:
    if path.stat().st_size > _LARGEST_MESSAGE:
        raise damaged("it is larger than the 2 GB that ONNX allows without external data")
    try:
        proto = onnx.ModelProto.FromString(path.read_bytes())
    except DecodeError:
        raise damaged("it is cut short, or its bytes are not those of a model") from None
    if not proto.graph.output or not proto.opset_import:
        raise damaged("it is cut short, or names no outputs or no opset")
    newest = onnx.defs.onnx_opset_version()
    opset = opset_of(proto) or newest  # a file of custom ops alone need not name the standard's
    if not FIRST_OPSET <= opset <= newest:
        raise TosaqError(
            "unsupported_format",
            f"The ONNX file has opset {opset}, and tosaq reads {FIRST_OPSET} to {newest}. Export "
            "it with one of those, or convert it with onnx.version_converter.convert_version.",
        )
    graphs = [proto.graph, *proto.functions]
    if sum(len(each.node) for each in graphs) > limits.graph_ops:
        raise past_limit("ops", limits.graph_ops)
    functions = {(_kind(f.domain, f.name), text(f.overload)): Body(f) for f in proto.functions}
    model = Model(proto, Body(proto.graph), opset, functions)
    _measure(model, model.main, limits, {}, 0)
    return model


def _measure(
    model: Model, body: Body, limits: Limits, known: dict[Body, tuple[int, int]], level: int
) -> tuple[int, int]:
    """A body's ops and levels once its functions are inlined, which a small file can make huge."""
    if body not in known and level <= limits.nesting:
        callees = (callee for op in body.operators for callee in model.callees(op))
        inner = [_measure(model, callee, limits, known, level + 1) for callee in callees]
        size = len(body.operators) + sum(count for count, _ in inner)
        known[body] = size, max((levels + 1 for _, levels in inner), default=0)
    size, levels = known.get(body, (0, 0))
    if level + levels > limits.nesting:
        raise past_limit("levels of nesting", limits.nesting)
    if size > limits.graph_ops:
        raise past_limit("ops", limits.graph_ops)
    return size, levels
