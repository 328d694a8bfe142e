"""Finds a layer's result. In TensorFlow's graph, a layer is only a prefix of its ops' names."""

import re
from collections import defaultdict

from ir.errors import TosaqError
from ir.graph import Graph, Op, Value
from ir.importers.savedmodel.source import VARIABLES, Provenance, kind

Scope = tuple[str, ...]

_COUNTER = re.compile(r"_[0-9]+$")


def layer_result(graph: Graph, option: str, name: str) -> Value | None:
    """What the layer of that name passes on. `name` may begin with the models around it."""
    computed, wanted = _computed(graph), tuple(name.split("/"))
    for drops_counters in (True, False) if _counts_its_layers(graph) else (False,):
        found: dict[Scope, list[Op]] = defaultdict(list)
        for op in computed:
            path = _scope(op)
            names = tuple(_COUNTER.sub("", part) for part in path) if drops_counters else path
            for end in range(len(wanted), len(path) + 1):
                if names[end - len(wanted) : end] == wanted:
                    found[path[:end]].append(op)
                    break
        depth = min(map(len, found), default=0)  # a deeper scope is a part of another layer
        results = [
            value
            for scope, ops in found.items()
            if len(scope) == depth
            for value in _passed_on(graph, scope, ops)
        ]
        if len(results) > 1:
            tensors = [tensor_name(value) for value in results[:8]]
            detail = f"{option} names the layer {name!r}, which has several results: {tensors}."
            raise TosaqError("invalid_options", f"{detail} Name those that you mean.")
        if results:
            return results[0]
    return None


def tensor_name(value: Value) -> str:
    assert value.op is not None
    results = value.op.results
    return value.op.layer + (f":{results.index(value)}" if len(results) > 1 else "")


def _scope(op: Op) -> Scope:
    return tuple(op.layer.split("/")[:-1])


def _computed(graph: Graph) -> list[Op]:
    """The ops that depend on more than weights and other constants."""
    constant: set[Value] = set()
    computed = []
    for op in graph.body.ops:
        is_stored = kind(op) in ("", "Const", *VARIABLES) and not op.regions
        if is_stored or (op.operands and not op.regions and constant.issuperset(op.operands)):
            constant.update(op.results)
        else:
            computed.append(op)
    return computed


def _passed_on(graph: Graph, scope: Scope, ops: list[Op]) -> list[Value]:
    """The results that are read outside the scope, but for a mask that goes along with them."""
    values = [
        value
        for op in ops
        for value in op.results
        if any(_scope(user)[: len(scope)] != scope for user in value.uses)
    ]
    ports = map(Provenance.of(graph).port, values)
    data = [v for v, port in zip(values, ports, strict=True) if not port or port.dtype != "bool"]
    return data or values


def _counts_its_layers(graph: Graph) -> bool:
    """Keras 3 has exported the layer `dense` as `dense_1`, and `dense_1` as `dense_1_2`.

    Only the variables keep the true names.
    """
    for variable in graph.body.ops:
        if kind(variable) == "VarHandleOp" and (owner := _scope(variable)[-1:]):
            for path in map(_scope, variable.result.uses):
                if owner[0] not in path and owner[0] in (_COUNTER.sub("", part) for part in path):
                    return True
    return False
