"""Gives a frozen GraphDef the signature that it lacks, which makes it a SavedModel."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from google.protobuf.message import DecodeError
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from ir.errors import TosaqError
from ir.importers.savedmodel import protos, source
from ir.importers.savedmodel.protos import Proto
from ir.importers.savedmodel.reader import split_tensor
from ir.importers.savedmodel.source import damaged, too_large
from ir.limits import Limits

_FUNCTION_RESULT = re.compile(r"Identity(_[0-9]+)?")
_FIRST_WITH_SCALAR_PLACEHOLDERS = 22  # in GraphDefs before this version, no axes meant any shape


def write_saved_model(path: Path, folder: Path, limits: Limits) -> None:
    """Its outputs are the tensors that nothing reads, and its inputs the placeholders they need."""
    saved = SavedModel(saved_model_schema_version=1)
    meta_graph = saved.meta_graphs.add()
    meta_graph.meta_info_def.tags.append("serve")
    graph = meta_graph.graph_def
    try:
        graph.ParseFromString(path.read_bytes())
    except DecodeError:
        raise damaged("the .pb file is cut short, or is no GraphDef") from None
    if len(graph.node) > limits.graph_ops:
        raise too_large("ops", limits.graph_ops)
    nodes = {node.name: node for node in graph.node}
    sources = {
        name: [split_tensor(text.removeprefix("^"))[0] for text in node.input]
        for name, node in nodes.items()
    }
    ends = _ends(nodes, sources)
    needed = _reached(ends, sources)
    signature = meta_graph.signature_def["serving_default"]
    for node in (node for node in graph.node if node.name in needed):
        if node.op in source.VARIABLES:
            raise TosaqError(
                "missing_variables",
                f"The graph is not frozen: {node.name!r} is a variable, whose value is in a "
                "checkpoint. Freeze the graph, or export a SavedModel.",
            )
        if node.op == "Placeholder":
            signature.inputs[node.name].name = node.name
            is_old = graph.versions.producer < _FIRST_WITH_SCALAR_PLACEHOLDERS
            if is_old and "shape" in node.attr and not node.attr["shape"].shape.dim:
                node.attr["shape"].shape.unknown_rank = True
    for name in ends:
        count = _result_count(nodes[name])
        for tensor in [name] if count == 1 else (f"{name}:{index}" for index in range(count)):
            signature.outputs[tensor].name = tensor
            if len(signature.outputs) > limits.graph_ops:
                raise too_large("ops", limits.graph_ops)
    if not signature.outputs:
        raise damaged("it computes nothing from a placeholder")
    (folder / "saved_model.pb").write_bytes(saved.SerializeToString())


def _ends(nodes: Mapping[str, Proto], sources: Mapping[str, list[str]]) -> list[str]:
    """The nodes that depend on a placeholder and that nothing reads."""
    readers = defaultdict(list)
    for name, read in sources.items():
        for each in read:
            readers[each].append(name)
    placeholders = [name for name, node in nodes.items() if node.op == "Placeholder"]
    varying = _reached(placeholders, readers).difference(placeholders)

    def is_loose_end(name: str) -> bool:
        """Loops and branches leave their counters and pivots unread."""
        ops = {nodes[each].op for each in sources[name] if each in nodes}
        is_pivot = nodes[name].op == "Identity" and not ops.isdisjoint(source.SWITCHES)
        return is_pivot or nodes[name].op in source.TF1_FLOW - {"Merge"}

    ends = [name for name in nodes if name in varying and name not in readers]
    ends = [name for name in ends if _result_count(nodes[name])]
    # A frozen tf.function names its results alike, and keeps whatever else it computed.
    results = [name for name in ends if _FUNCTION_RESULT.fullmatch(name)]
    is_function = any("_user_specified_name" in nodes[name].attr for name in placeholders)
    if results and is_function:
        return results
    return [name for name in ends if not is_loose_end(name)] or ends


def _reached(starts: Iterable[str], edges: Mapping[str, list[str]]) -> set[str]:
    seen, pending = set[str](), list(starts)
    while pending:
        if (name := pending.pop()) not in seen:
            seen.add(name)
            pending += edges.get(name, ())
    return seen


def _result_count(node: Proto) -> int:
    """The later results of these ops are for training, or tell which branch was taken."""
    schema = protos.schema(node.op)
    if schema is None or node.op == "Merge" or node.op.startswith("FusedBatchNorm"):
        return 1
    return sum(schema.read(node)[2].values())
