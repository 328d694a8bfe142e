"""Inlines function calls, and gives control flow its functions as regions."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from ir import ops
from ir.builder import Builder
from ir.graph import GenericOp, Graph, Op, Region, Value
from ir.importers.request import ImportRequest
from ir.importers.savedmodel import source
from ir.importers.savedmodel.source import damaged, too_large
from ir.refusals import last_words
from ir.types import UNKNOWN

_WRAPPER = re.compile(r"(Stateful)?PartitionedCall(_[0-9]+)?/")
_LONGEST_LAYER = 400


def inline_calls(graph: Graph, request: ImportRequest) -> Counter[str]:
    """Puts each function's body where it is called, and drops the functions."""
    inliner, old = _Inliner(graph, request), graph.body
    for arg in old.args:
        arg.uses.clear()
    graph.body = Region(old.args)
    graph.body.end.set_operands(inliner.copy(old, old.args, graph.body, "", 0))
    inliner.counts["drop_function"] = len(graph.functions)
    graph.functions = {}
    return +inliner.counts


class _Inliner:
    def __init__(self, graph: Graph, request: ImportRequest) -> None:
        self._graph, self._limits = graph, request.limits
        self._layers: Counter[str] = Counter()
        self._names: set[str] = set()
        self._size = self._copies = 0
        self._callers: source.Origin = ()
        self._trace = source.Provenance.of(graph)
        self.counts: Counter[str] = Counter()

    def copy(
        self, body: Region, args: Sequence[Value], target: Region, scope: str, depth: int
    ) -> list[Value]:
        """Appends a body's ops to `target`, with `scope` before their layers. Gives its outputs."""
        self._copies += 1
        number, twins = self._copies, dict(zip(body.args, args, strict=True))
        merges: list[tuple[Op, Op]] = []
        for op in body.ops:
            self._size += max(len(op.results), 1)
            if self._size > self._limits.graph_ops:
                raise too_large("ops", self._limits.graph_ops)
            kind = source.kind(op)
            operands = [] if kind == "Merge" else [twins[value] for value in op.operands]
            if kind in source.CALLS:
                inner = last_words(_WRAPPER.sub("", f"{scope}{op.layer}/"), _LONGEST_LAYER)
                results = self._call(op, source.callees(op)[0], operands, target, inner, depth)
                self.counts["inline_call"] += 1
            elif kind in source.CALLERS:
                results = self._control_flow(op, operands, target, scope, depth)
                self.counts["inline_control_flow"] += 1
            else:
                copy = op.detached()
                results = self._append(copy, op, operands, target, scope)
                if kind == "Merge":
                    merges.append((op, copy))
                elif kind in source.ENTERS and depth:  # each call has loops of its own
                    source.attrs(copy)["frame_name"] += f"@{number}"
            if len(results) != len(op.results):
                raise damaged(f"{op.layer!r} and its function differ in their results")
            twins.update(zip(op.results, results, strict=True))
        for op, copy in merges:  # last, since they read a loop's next values
            copy.set_operands(twins[value] for value in op.operands)
        return [twins[value] for value in body.outputs]

    def _call(
        self, op: Op, name: str, args: Sequence[Value], target: Region, scope: str, depth: int
    ) -> list[Value]:
        body = self._graph.functions[name]
        if len(args) != len(body.args):
            raise damaged(f"{op.layer!r} and its function differ in their arguments")
        if depth >= self._limits.nesting:
            raise too_large(f"nested calls, at {op.layer!r}", self._limits.nesting)
        self._callers += (op.layer, name)
        results = self.copy(body, args, target, scope, depth + 1)
        self._callers = self._callers[:-2]
        return results

    def _append(
        self, op: Op, like: Op, operands: Sequence[Value], target: Region, scope: str
    ) -> list[Value]:
        op.layer = last_words(scope + like.layer, _LONGEST_LAYER)
        if not isinstance(op, ops.Const):
            self._layers[op.layer] += 1
            op.layer += f"@{uses}" if (uses := self._layers[op.layer]) > 1 else ""
            self._trace.origins[op.layer] = (*self._callers, like.layer)
        for value in like.results:  # the first copy keeps its name, which keeps the diff short
            is_free = not scope and value.name not in self._names
            name = value.name if is_free else self._graph.fresh_name(op.layer)
            self._names.add(name)
            op.results.append(Value(name, value.type, op))
            self._trace.tensors[name] = (*self._callers, like.layer), len(op.results) - 1
        op.set_operands(operands)
        for region in op.regions:
            region.owner = op
        target.insert(op, target.end)
        return op.results

    def _control_flow(
        self, op: Op, operands: Sequence[Value], target: Region, scope: str, depth: int
    ) -> list[Value]:
        def region(name: str, args: Sequence[Value], results: int, carried: bool) -> Region:
            made = Region(args if carried else ())
            made.end.set_operands(self._call(op, name, args, made, scope, depth))
            if len(made.outputs) != results:
                raise damaged(f"{op.layer!r} and its function differ in their results")
            return made

        names = source.callees(op)
        if source.kind(op) in source.WHILES:
            loop = GenericOp("tf.While")
            for name, count in zip(names, (1, len(operands)), strict=True):
                args = [Value(self._graph.fresh_name(v.name), UNKNOWN) for v in operands]
                loop.regions.append(region(name, args, count, True))
            return self._append(loop, op, operands, target, scope)

        if not names:
            raise damaged(f"{op.layer!r} has no branches")
        if len(names) == 1:
            return self._call(op, names[0], operands[1:], target, scope, depth)
        if depth + len(names) > self._limits.nesting:
            raise too_large(f"nested branches, at {op.layer!r}", self._limits.nesting)
        depth += len(names) - 2
        selector, *args = operands
        *firsts, rest = (region(name, args, len(op.results), False) for name in names)
        for index, first in reversed(list(enumerate(firsts))):  # a Case is a chain of Ifs
            holder, branch, chosen = Region() if index else target, GenericOp("tf.If"), selector
            if source.kind(op) in source.CASES:
                b = Builder(self._graph, holder.end, scope + op.layer)
                pair = [selector, b.const(np.int32(index))]
                (chosen,) = b.insert(GenericOp("tf.Equal"), pair, [UNKNOWN])
            branch.regions, rest = [first, rest], holder
            results = self._append(branch, op, [chosen], holder, scope)
            if index:
                holder.end.set_operands(results)
        return results
