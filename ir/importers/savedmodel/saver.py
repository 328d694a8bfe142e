"""Follows the saver's restore op from each variable back to its key in the checkpoint."""

from collections.abc import Iterator, Mapping

from ir.importers.savedmodel.protos import Proto
from ir.importers.savedmodel.source import CALLS

Place = tuple[bytes, str]
"""A key, and which slice of it for a partitioned variable."""

_LONGEST_CHAIN = 8


def checkpoint_places(
    nodes: Mapping[str, Proto], functions: Mapping[str, Proto], restore_op: str
) -> dict[str, Place]:
    """By the name of the variable's node. `nodes` are the main graph's."""
    places: dict[str, Place] = {}
    scopes = [(nodes, list(_reached(nodes, restore_op)), {name: name for name in nodes})]
    entered: set[str] = set()
    while scopes:
        scope, steps, handles = scopes.pop()
        for node in steps:
            if node.op in ("Assign", "AssignVariableOp") and len(node.input) > 1:
                variable = handles.get(_node_name(node.input[0]))
                if variable and (place := _restored_from(scope, node.input[1])):
                    places[variable] = place
            elif node.op in CALLS and (name := node.attr["f"].func.name) not in entered:
                entered.add(name)
                if function := functions.get(name):
                    pairs = zip(function.signature.input_arg, node.input, strict=False)
                    passed = {arg.name: handles.get(_node_name(text), "") for arg, text in pairs}
                    inner = {each.name: each for each in function.node_def}
                    scopes.append((inner, list(inner.values()), passed))
    return _through_copies(nodes, places) | places if entered else places


def _through_copies(nodes: Mapping[str, Proto], places: Mapping[str, Place]) -> dict[str, Place]:
    """Under tf.saved_model.save, Keras 3 saves a copy of each variable that the graph reads."""
    originals = {}
    for copy, place in places.items():
        read = nodes.get(f"{copy}/Initializer/ReadVariableOp")
        if read is not None and read.input:
            originals[_node_name(read.input[0])] = place
    return originals


def _node_name(tensor: str) -> str:
    return tensor.lstrip("^").partition(":")[0]


def _reached(nodes: Mapping[str, Proto], root: str) -> Iterator[Proto]:
    pending, seen = [_node_name(root)], set()
    while pending:
        name = pending.pop()
        if name in nodes and name not in seen:
            seen.add(name)
            yield nodes[name]
            pending += map(_node_name, nodes[name].input)


def _restored_from(scope: Mapping[str, Proto], tensor: str) -> Place | None:
    for _ in range(_LONGEST_CHAIN):
        node = scope.get(_node_name(tensor))
        if node is None or not node.input or node.op not in ("Identity", "Cast", "RestoreV2"):
            return None
        if node.op == "RestoreV2":
            last = tensor.rpartition(":")[2]
            try:
                index = int(last) if ":" in tensor else 0
                key, slices = (
                    scope[_node_name(text)].attr["value"].tensor.string_val
                    for text in node.input[1:3]
                )
                return key[index], slices[min(index, len(slices) - 1)].decode() if slices else ""
            except (LookupError, ValueError):
                return None
        tensor = node.input[0]
    return None
