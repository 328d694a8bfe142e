"""Builds the GraphDef that TensorFlow may run: the file's own nodes, but only those we accepted.

Calls are inlined, so that any layer can be fed or fetched. Loops and branches stay as the file has
them, and so do the control edges that order a variable's reads and writes. A node that the importer
did not convert is left out, along with whatever reads it.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tensorflow.core.framework import types_pb2
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef

from ir.importers.savedmodel import protos, source
from ir.importers.savedmodel.protos import Proto
from ir.importers.savedmodel.reader import Model, split_tensor
from ir.importers.savedmodel.source import Origin, Tensor

_PLUMBING = source.TF1_FLOW | source.IDENTITIES | {"LogicalNot", "Reshape", "Squeeze"}
"""The importer reads past these, the last three in a constant condition. None makes new data."""
_PLAIN_IDENTITIES = source.IDENTITIES - {"DeepCopy", "Snapshot"}
"""These run as Identity, so that none prints or checks. The other two must copy a variable."""


class Edge(NamedTuple):
    """A tensor of the new graph, which a function's nodes spell differently from a graph's."""

    in_graph: str
    in_function: str
    dtype: int

    @property
    def node(self) -> str:
        return self.in_graph.partition(":")[0]


Edges = list[Edge | None]
"""None stands for a tensor that is left out."""


@dataclass
class _Target:
    """Where new nodes go: the graph or a function. `args` names a function's arguments."""

    nodes: Proto
    args: Sequence[str] | None = None


class ReferenceGraph:
    """`accepted` holds the converted nodes, and `starts` the input that feeds a tensor."""

    def __init__(
        self,
        model: Model,
        accepted: Collection[Origin],
        inputs: Mapping[str, int],
        starts: Mapping[Tensor, str],
    ) -> None:
        self._model, self._accepted, self._starts = model, accepted, starts
        self.graph_def, self._count = GraphDef(), 0
        self._switches: set[str] = set()
        self._main = _Target(self.graph_def.node)
        self.inputs = {name: self._placeholder(dtype) for name, dtype in inputs.items()}
        self.tensors: dict[Tensor, Edge] = {}  # those of the main graph, which can be fetched
        self.variables: dict[str, tuple[Edge, str, Edge]] = {}  # new value, its writer, its reader
        fed = {split_tensor(tensor): self.inputs.get(name) for name, tensor in model.inputs.items()}
        ends = [split_tensor(tensor)[0] for tensor in model.outputs]
        # Once these have run, so has every write, even where the outputs are cut before it.
        self.effects = self._copy(self._main, (), fed, [], [], ends)[1]

    def _add(
        self,
        target: _Target,
        like: Proto,
        operands: Sequence[Edge] = (),
        after: Sequence[str] = (),
    ) -> tuple[Proto, list[Edge]]:
        """Attributes that begin with "_" hold shapes, placements and requests to compile."""
        self._count += 1
        node = target.nodes.add(name=f"n{self._count}", op=like.op)
        for name in like.attr:
            if not name.startswith("_"):
                node.attr[name].CopyFrom(like.attr[name])
        keep_from_onednn(node)
        node.input.extend(e.in_graph if target.args is None else e.in_function for e in operands)
        node.input.extend(f"^{name}" for name in dict.fromkeys(after))
        return node, [
            Edge(f"{node.name}:{place}", f"{node.name}:{result}:{index}", dtype)
            for place, (result, index, dtype) in enumerate(protos.result_types(node))
        ]

    def _placeholder(self, dtype: int) -> Edge:
        return self._add(self._main, _node("Placeholder", dtype=dtype))[1][0]

    def _identity(self, target: _Target, x: Edge | None, after: Sequence[str]) -> Edge | None:
        return x and self._add(target, _node("Identity", T=x.dtype), [x], after)[1][0]

    def _filler(self, target: _Target, dtype: int, after: Sequence[str] = ()) -> Edge:
        """Stands in where a loop or branch passes on a tensor that is left out."""
        node = _node("Const", dtype=dtype)
        node.attr["value"].tensor.dtype = dtype
        return self._add(target, node, after=after)[1][0]

    def _arrivals(self, target: _Target, edges: Edges) -> list[str]:
        """Nodes that run when these tensors arrive. A Switch runs whichever side it takes."""
        return _nodes(
            [self._identity(target, x, ()) if x and x.node in self._switches else x for x in edges]
        )

    def _join(self, target: _Target, nodes: Sequence[str]) -> list[str]:
        """At most one node to wait for, in place of all of these."""
        names = [name for name in dict.fromkeys(nodes) if name not in (target.args or ())]
        return names if len(names) < 2 else [self._add(target, _node("NoOp"), after=names)[0].name]

    def _copy(
        self,
        target: _Target,
        callers: Origin,
        fed: Mapping[tuple[str, str, int], Edge | None],
        start: Sequence[str],
        outputs: Sequence[str],
        effects: Sequence[str],
    ) -> tuple[Edges, list[str]]:
        """Copies one body. Gives its outputs, and the nodes that carry out its side effects."""
        edges = dict(fed)
        waits = {
            name: self._join(target, self._arrivals(target, [edge]))
            for (name, _, _), edge in fed.items()
        }
        nodes = list(self._model.read_nodes[callers[-1] if callers else ""].values())
        merges: list[tuple[Proto, Proto, Edge]] = []
        for node in nodes:
            origin = (*callers, node.name)
            operands = [edges.get(split_tensor(t)) for t in node.input if t[:1] != "^"]
            after = [w for t in node.input if t[:1] == "^" for w in waits.get(t[1:], ())]
            after += [] if operands else start
            sides = [waits.get(split_tensor(text)[0], []) for text in node.input]
            if node.op != "Merge":  # an operand that is left out still orders what reads it
                after += [
                    w for x, side in zip(operands, sides, strict=False) if not x for w in side
                ]
            else:  # and its side of a branch must still arrive
                operands = [
                    x or (self._filler(target, node.attr["T"].type, side) if side else None)
                    for x, side in zip(operands, sides, strict=False)
                ]
            results, done = self._copy_node(target, origin, node, operands, after)
            if node.op == "Merge" and results and results[0]:
                merges.append((node, target.nodes[-1], results[0]))
            if done is None:  # left out, though what waited for it still waits for what came before
                done = (
                    []
                    if node.op in source.TF1_FLOW
                    else [*self._arrivals(target, operands), *after]
                )
            waits[node.name] = self._join(target, done)
            for place, (result, index) in enumerate(self._result_names(node)):
                edge = results[place] if place < len(results) else None
                if (origin, place) in self._starts:
                    edge = self.inputs.get(self._starts[origin, place])
                edges.setdefault((node.name, "", place), edge)
                edges[node.name, result, index] = edge
                if edge and target is self._main:
                    self.tensors[origin, place] = edge
        for node, merge, merged in merges:
            self._close_loop(target, node, merge, merged, nodes, edges)
        finished = [w for name in effects for w in waits.get(name, ())]
        return [edges.get(split_tensor(tensor)) for tensor in outputs], finished

    def _result_names(self, node: Proto) -> list[tuple[str, int]]:
        if protos.schema(node.op):
            return [(result, index) for result, index, _ in protos.result_types(node)]
        if function := self._model.functions.get(node.op):
            return [(arg.name, 0) for arg in function.signature.output_arg]
        return [("", 0)]

    def _copy_node(
        self, target: _Target, origin: Origin, node: Proto, operands: Edges, after: list[str]
    ) -> tuple[Sequence[Edge | None], list[str] | None]:
        """Its results, and the nodes to wait for in its place: None if it is left out."""
        kind, present = node.op, [edge for edge in operands if edge]
        if kind in source.CALLS or (kind in self._model.functions and not protos.schema(kind)):
            name = node.attr["f"].func.name if kind in source.CALLS else kind
            args = [self._identity(target, x, after) for x in operands] if after else operands
            start = self._join(target, [*self._arrivals(target, args), *after])
            results, effects = self._call(target, (*origin, name), args, start)
            return results, [*effects, *self._arrivals(target, results), *start]
        if kind in _PLAIN_IDENTITIES:
            passed = operands if kind == "IdentityN" else operands[:1]
            results = [self._identity(target, x, after) for x in passed]
            return results, _nodes(results) or None
        is_kept = origin in self._accepted or kind in _PLUMBING
        if kind in source.WHILES and is_kept:
            return self._loop(target, origin, node, operands, after)
        if kind in source.IFS | source.CASES and operands[0]:
            return self._branch(target, origin, node, operands, after)
        if kind == "Const":
            dtype = protos.dtype_name(node.attr["dtype"].type)
            is_kept = dtype in source.STORED_AS or dtype in source.COMPLEX_TYPES
        if not is_kept or not (present if kind == "Merge" else len(present) == len(operands)):
            return [], None
        copy, made = self._add(target, node, present, after)
        if kind == "Merge":
            copy.attr["N"].i = len(present)
        if kind in source.SWITCHES:
            self._switches.add(copy.name)
        if kind in source.ENTERS:  # each call has loops of its own
            copy.attr["frame_name"].s += repr(origin[:-1]).encode()
        if kind in source.VARIABLES:
            self._variable(node.name, copy, made[0])
        return made, [copy.name]

    def _close_loop(
        self,
        target: _Target,
        node: Proto,
        merge: Proto,
        merged: Edge,
        nodes: Sequence[Proto],
        edges: Mapping[tuple[str, str, int], Edge | None],
    ) -> None:
        """Gives a TF1 loop's Merge its next value, or the old one if that is left out.

        A value that nothing needs may still be the one whose control edges pace the loop.
        """
        sources = {split_tensor(text)[0] for text in node.input}
        step = next((n for n in nodes if n.op == "NextIteration" and n.name in sources), None)
        if step is None:
            return
        edge = edges.get((step.name, "", 0))
        for switch in () if edge else nodes:
            if switch.op in source.SWITCHES and split_tensor(switch.input[0])[0] == node.name:
                kept = edges.get((switch.name, "", 1))
                again = _node("NextIteration", T=merged.dtype)
                edge = edge or (kept and self._add(target, again, [kept])[1][0])
        if edge:
            merge.input.insert(1, edge.in_graph if target.args is None else edge.in_function)
            merge.attr["N"].i = 2

    def _variable(self, name: str, node: Proto, handle: Edge) -> None:
        node.attr["shared_name"].s, node.attr["container"].s = node.name.encode(), b""
        dtype = node.attr["dtype"].type
        value = self._placeholder(dtype)
        if node.op == "VarHandleOp":
            write, read = (
                _node("AssignVariableOp", dtype=dtype),
                _node("ReadVariableOp", dtype=dtype),
            )
        else:
            write, read = _node("Assign", T=dtype), _node("DeepCopy", T=dtype)
            write.attr["validate_shape"].b = False
        writer = self._add(self._main, write, [handle, value])[0].name
        self.variables[name] = value, writer, self._add(self._main, read, [handle])[1][0]

    def _call(
        self, target: _Target, callers: Origin, args: Edges, start: Sequence[str]
    ) -> tuple[Edges, list[str]]:
        function = self._model.functions[callers[-1]]
        names = [split_tensor(arg.name) for arg in function.signature.input_arg]
        outputs = [function.ret[arg.name] for arg in function.signature.output_arg]
        fed = dict(zip(names, args, strict=True))
        return self._copy(target, callers, fed, start, outputs, list(function.control_ret.values()))

    def _open_function(
        self, callers: Origin, operands: Edges
    ) -> tuple[Proto, _Target, list[Edge], Edges]:
        """A function's copy for one caller, which has no results yet; its arguments and outputs."""
        self._count += 1
        function = self.graph_def.library.function.add()
        function.signature.name, function.signature.is_stateful = f"f{self._count}", True
        args = []
        for index, dtype in enumerate(x.dtype if x else types_pb2.DT_FLOAT for x in operands):
            function.signature.input_arg.add(name=f"a{index}", type=dtype)
            args.append(Edge(f"a{index}", f"a{index}", dtype))
        target = _Target(function.node_def, [arg.node for arg in args])
        given = [x and arg for x, arg in zip(operands, args, strict=True)]
        outputs, effects = self._call(target, callers, given, [])
        for name in self._join(target, effects):
            function.signature.control_output.append("done")
            function.control_ret["done"] = name
        return function, target, args, outputs

    def _loop(
        self, target: _Target, origin: Origin, node: Proto, operands: Edges, after: list[str]
    ) -> tuple[Edges, list[str]]:
        loop, changed = NodeDef(op="While"), operands
        for role in ("cond", "body"):
            callers = (*origin, node.attr[role].func.name)
            function, _, args, changed = self._open_function(callers, operands)
            pairs = zip(args, changed, operands, strict=False)
            nexts = [new if new and first else arg for arg, new, first in pairs]
            _give_results(function, nexts if role == "body" else [x for x in changed if x])
            loop.attr[role].func.name = function.signature.name
        firsts = [x or self._filler(target, types_pb2.DT_FLOAT, after) for x in operands]
        loop.attr["T"].list.type.extend(x.dtype for x in firsts)
        copy, results = self._add(target, loop, firsts, after)
        kept = zip(operands, changed, results, strict=True)
        return [first and new and result for first, new, result in kept], [copy.name]

    def _branch(
        self, target: _Target, origin: Origin, node: Proto, operands: Edges, after: list[str]
    ) -> tuple[Edges, list[str]]:
        is_if = node.op in source.IFS
        branch = NodeDef(op="If" if is_if else "Case")
        roles = ("then_branch", "else_branch")
        olds = (
            [node.attr[role].func for role in roles] if is_if else node.attr["branches"].list.func
        )
        sides = [self._open_function((*origin, old.name), operands[1:]) for old in olds]
        # A side that is never taken has lost its results, so any side may tell their types.
        given = [next(filter(None, row), None) for row in zip(*(s[3] for s in sides), strict=True)]
        types = [x.dtype if x else types_pb2.DT_FLOAT for x in given]
        for index, (function, inner, _, outputs) in enumerate(sides):
            pairs = zip(outputs, types, strict=True)
            _give_results(function, [x or self._filler(inner, dtype) for x, dtype in pairs])
            named = (
                branch.attr[roles[index]].func if is_if else branch.attr["branches"].list.func.add()
            )
            named.name = function.signature.name
        passed = [x or self._filler(target, types_pb2.DT_FLOAT, after) for x in operands]
        branch.attr["Tin"].list.type.extend(x.dtype for x in passed[1:])
        branch.attr["Tout"].list.type.extend(types)
        if is_if:
            branch.attr["Tcond"].type = passed[0].dtype
        copy, results = self._add(target, branch, passed, after)
        return [x and result for x, result in zip(given, results, strict=True)], [copy.name]


def keep_from_onednn(node: Proto) -> None:
    """Gives a batched product the op that TensorFlow does not hand to oneDNN.

    With AVX-512, oneDNN writes past its buffer for shapes such as [2, 1, 11, 8] by [8, 8].
    """
    if node.op == "BatchMatMulV2" and node.attr["T"].type == types_pb2.DT_FLOAT:
        node.op = "BatchMatMulV3"
        del node.attr["T"]
        for name in ("Ta", "Tb", "Tout"):
            node.attr[name].type = types_pb2.DT_FLOAT


def _node(op: str, **types: int) -> Proto:
    node = NodeDef(op=op)
    for name, dtype in types.items():
        node.attr[name].type = dtype
    return node


def _nodes(edges: Sequence[Edge | None]) -> list[str]:
    return [edge.node for edge in edges if edge]


def _give_results(function: Proto, results: Sequence[Edge]) -> None:
    for index, result in enumerate(results):
        function.signature.output_arg.add(name=f"r{index}", type=result.dtype)
        function.ret[f"r{index}"] = result.in_function
