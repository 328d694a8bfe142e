"""Converts a quantized graph, op by op, to subgraphs of TFLite operators.

A conversion may leave its result on another grid than the planned one, where its kernel has no
choice. Whoever reads it takes it as it is, so only ports and carried values are requantized.
"""

from collections.abc import Sequence

from ai_edge_litert import schema_py_generated as schema

from ir import ops
from ir.errors import Unsupported
from ir.graph import Graph, Op, Region, Value
from ir.refusals import Refusals
from ir.types import TensorType
from lowering.tflite import codes
from lowering.tflite.builder import (
    Conversion,
    LiteBuilder,
    Operator,
    Subgraph,
    Tensor,
    Tensors,
    constant,
)
from lowering.tflite.conversions import (
    affine,
    arithmetic,
    integers,
    lstm,
    movement,
    norms,
    pointwise,
    reductions,
    weighted,
    windows,
)
from lowering.tflite.lstm_pattern import plain_lstm

_REARRANGING = (ops.Reshape, ops.Transpose, ops.Slice, ops.Reverse, ops.Tile)

_ON_ANY_TYPE: dict[type[Op], Conversion] = {
    **dict.fromkeys(_REARRANGING, movement.rearrange),
    ops.ArgReduction: reductions.index_of_extreme,
    ops.Concat: movement.concat,
    ops.Gather: movement.gather,
    ops.Pad: movement.pad,
    ops.Scatter: movement.scatter,
}

_ON_PLAIN_TYPES: dict[type[Op], Conversion] = {
    **_ON_ANY_TYPE,
    **dict.fromkeys((ops.Arithmetic, ops.Maximum, ops.Minimum), integers.same_name),
    **dict.fromkeys((ops.Abs, ops.Negate, ops.Sign, ops.Clamp), integers.unary),
    **dict.fromkeys((ops.Bitwise, ops.Not), integers.bitwise),
    **dict.fromkeys((ops.ShiftLeft, ops.ShiftRight), integers.shift),
    ops.Cast: integers.convert_type,
    ops.Comparison: integers.compare,
    ops.Div: integers.divide,
    ops.Reduction: reductions.plain,
    ops.Select: integers.select,
}

_ON_CODES: dict[type[Op], Conversion] = {
    **_ON_ANY_TYPE,
    **dict.fromkeys((ops.Add, ops.Sub), arithmetic.add_or_subtract),
    **dict.fromkeys((ops.Maximum, ops.Minimum), arithmetic.extreme),
    **dict.fromkeys((ops.ReduceMax, ops.ReduceMin), reductions.extreme),
    ops.AvgPool: windows.avg_pool,
    ops.Cast: arithmetic.convert_type,
    ops.ChannelAffine: affine.channel_affine,
    ops.Clamp: arithmetic.clamp,
    ops.Comparison: arithmetic.compare,
    ops.Conv: weighted.conv,
    ops.Dense: weighted.dense,
    ops.Div: arithmetic.divide,
    ops.L2Norm: norms.l2_norm,
    ops.LayerNorm: norms.layer_norm,
    ops.Matmul: weighted.matmul,
    ops.MaxPool: windows.max_pool,
    ops.Mul: arithmetic.product,
    ops.Negate: arithmetic.negate,
    ops.Pointwise: pointwise.pointwise,
    ops.Prelu: arithmetic.prelu,
    ops.ReduceMean: reductions.mean,
    ops.ReduceSum: reductions.total,
    ops.Requantize: arithmetic.same_reals,
    ops.Resize: windows.resize,
    ops.Select: movement.select,
    ops.Softmax: norms.softmax,
    ops.TransposeConv: weighted.transpose_conv,
}


def conversion_for(kind: type[Op], on_reals: bool) -> Conversion | None:
    known = _ON_CODES if on_reals else _ON_PLAIN_TYPES
    return next((known[family] for family in kind.__mro__ if family in known), None)


def _conversion(op: Op, types: Sequence[TensorType]) -> Conversion:
    if not all(type.size for type in types):
        raise Unsupported("TFLite's kernels take no tensor without elements")
    conversion = conversion_for(type(op), any(type.is_real for type in types))
    if conversion is None:
        raise Unsupported("TFLite has no integer operators for it")
    return conversion


def check_tflite(graph: Graph) -> None:
    """Refuses, by layer, the ops of a lifted graph that have no conversion. It needs no scales."""
    refusals = Refusals()
    for op in graph.body.walk():
        is_in_chain = op.parent is not None and isinstance(op.parent.owner, ops.Chain)
        if op.results and not (is_in_chain or isinstance(op, ops.Const | ops.ControlFlow)):
            with refusals.catching(op.layer, op.name):
                _conversion(op, [value.type for value in (*op.operands, *op.results)])
    _refuse(refusals)


def _refuse(refusals: Refusals) -> None:
    refusals.raise_any(
        "Change those layers, cut the graph before them with the option 'outputs', "
        "or choose another target than tflite.",
        "unsupported_on_target",
    )


def _convert(b: LiteBuilder, op: Op, xs: Tensors, out: TensorType) -> Tensor:
    types = [out, *(x.type for x in xs)]
    conversion = _conversion(op, types)
    if any(type.dtype == "float32" for type in types):
        raise Unsupported("it computes in float, and the file is integer throughout")
    if not isinstance(op, ops.Weighted):
        xs = [_per_tensor(x, out if isinstance(op, ops.Movement) else None) for x in xs]
    return conversion(b, op, xs, out)


def _per_tensor(x: Tensor, like: TensorType | None) -> Tensor:
    """Only weights can keep a scale for each channel, and a constant is no wider than int16."""
    fits = x.data is None or x.dtype in ("int8", "int16")
    if not x.type.quant or (len(x.type.quant.scales) == 1 and fits):
        return x
    if x.data is None:
        raise Unsupported("an activation can have one scale, not one for each channel")
    real = x.type.decode(x.data)
    like = like or codes.holding("int16", float(real.min()), float(real.max()))
    return constant(like.encode(real), like, x.name)


class _RegionConverter:
    """Converts one region to one subgraph, which reads nothing but its inputs."""

    def __init__(self, inputs: Sequence[Value], b: LiteBuilder, refusals: Refusals) -> None:
        self.b, self.refusals = b, refusals
        self.tensors = {value: Tensor(value.type, value.name) for value in inputs}
        self.b.subgraph.inputs = list(self.tensors.values())

    def read(self, value: Value) -> Tensor:
        if isinstance(value.op, ops.Const):
            return Tensor(value.type, value.name, value.op.data)
        return self.tensors[value]

    def read_as(self, value: Value, type: TensorType) -> Tensor:
        return codes.requantize(self.b, _per_tensor(self.read(value), type), type)

    def run(self, region: Region, outputs: Sequence[Value], types: list[TensorType]) -> Subgraph:
        for op in region.ops:
            if not isinstance(op, ops.Const):
                self.b.layer = op.layer or op.name
                # After a refusal, these stand in for the results, so that the rest is still tried.
                self.tensors.update((value, Tensor(value.type)) for value in op.results)
                with self.refusals.catching(op.layer, op.name):
                    if not isinstance(op, ops.ControlFlow):
                        self._op(op)
                    elif not self._fuses(op):
                        self._control(op)
        subgraph = self.b.subgraph
        for x in map(self.read_as, outputs, types):
            is_taken = x.data is not None or x in subgraph.inputs or x in subgraph.outputs
            subgraph.outputs.append(self.b.copy(x, x.shape) if is_taken else x)
        return subgraph

    def _op(self, op: Op) -> None:
        xs, out = [self.read(value) for value in op.operands], op.result.type
        first = op.operands[0]
        only_moves = list(op.passed_on) == [first] and not (isinstance(op, ops.Pad) and op.fill)
        if only_moves and first.type.quant == out.quant and xs[0].dtype == out.dtype:
            out = xs[0].type.with_shape(out.shape)
        made = len(self.b.subgraph.operators)
        result = self.tensors[op.result] = _convert(self.b, op, xs, out)
        if len(self.b.subgraph.operators) > made:
            result.name = self.b.layer

    def _fuses(self, op: ops.ControlFlow) -> bool:
        found = plain_lstm(op) if isinstance(op, ops.While) and not self.b.for_npu else None
        if found is None or not lstm.can_fuse(self.b, found, x := self.read(found.sequence)):
            return False
        self.tensors.update(lstm.fused_lstm(self.b, found, x))
        return True

    def _control(self, op: ops.ControlFlow) -> None:
        """What the regions read from outside is passed to them, and a loop carries it along."""
        captures = dict.fromkeys(value for region in op.regions for value in region.captures())
        passed = [value for value in captures if not isinstance(value.op, ops.Const)]
        is_loop = isinstance(op, ops.While)
        carried = [value.type for value in (op.regions[1].args if is_loop else op.results)]
        firsts = map(self.read_as, op.operands, carried if is_loop else [op.operands[0].type])
        inputs = [*firsts, *map(self.read, passed)]
        given = [x.type for x in (inputs if is_loop else inputs[1:])]
        results = given if is_loop else carried

        subgraphs = []
        for region in op.regions:
            inner = _RegionConverter([*region.args, *passed], self.b.nested(), self.refusals)
            for tensor, type in zip(inner.b.subgraph.inputs, given, strict=True):
                tensor.type = type
            if is_loop and region is op.regions[0]:
                subgraphs.append(inner.run(region, region.outputs, [region.outputs[0].type]))
            else:
                subgraphs.append(inner.run(region, [*region.outputs, *passed * is_loop], results))
        outputs = [Tensor(type, self.b.layer) for type in results]
        kind, table = ("WHILE", schema.WhileOptionsT) if is_loop else ("IF", schema.IfOptionsT)
        self.b.subgraph.operators.append(
            Operator(kind, op.layer, inputs, outputs, table, subgraphs)
        )
        self.tensors.update(zip(op.results, outputs, strict=False))


def convert_graph(graph: Graph, for_npu: bool, keeps_codes: bool) -> Subgraph:
    """The main subgraph, whose ports have the graph's names and types."""
    refusals, body = Refusals(), graph.body
    names, ports = [*graph.input_names, *graph.output_names], [*body.args, *body.outputs]
    for name, port in zip(names, ports, strict=True):
        if port.type.dtype == "float32":
            refusals.add(name, "port", "it is float, and the file is integer throughout")
    converter = _RegionConverter(body.args, LiteBuilder(_convert, for_npu, keeps_codes), refusals)
    main = converter.run(body, body.outputs, [value.type for value in body.outputs])
    _refuse(refusals)
    for name, tensor in zip(names, [*main.inputs, *main.outputs], strict=True):
        tensor.name = name
    return main
