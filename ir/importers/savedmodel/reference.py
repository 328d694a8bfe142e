"""Runs the accepted part of a SavedModel on TensorFlow, without ever loading the model."""

import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import tensorflow as tf

from ir.errors import TosaqError
from ir.graph import Graph, Value
from ir.importers.fixed_inputs import fixed_values
from ir.importers.request import ImportRequest
from ir.importers.savedmodel import protos
from ir.importers.savedmodel.calls import inline_calls
from ir.importers.savedmodel.dead_code import drop_dead_code
from ir.importers.savedmodel.interface import select_outputs
from ir.importers.savedmodel.reader import read_model
from ir.importers.savedmodel.reference_graph import Edge, ReferenceGraph
from ir.importers.savedmodel.source import Provenance, kind
from ir.importers.savedmodel.tf1_flow import raise_control_flow
from ir.types import Array


class Reference:
    """TensorFlow's view of `graph`, which was imported from `path` as `request` asks.

    The file is parsed once more, as far as the last step that still has its nodes. Values keep
    their names through the conversion, which is how `layers` pairs ours with TensorFlow's.
    """

    def __init__(self, path: Path, request: ImportRequest, graph: Graph) -> None:
        parsed, outputs = _parse(path, request)
        trace, ports = Provenance.of(parsed), parsed.metadata["inputs"]
        model, origins, tensors = trace.model, trace.origins, trace.tensors
        accepted = {origins[op.layer] for op in parsed.walk() if kind(op) and op.layer in origins}
        self._names = graph.input_names
        self._fixed = fixed_values(request, ports)
        names = [name for name in (*self._names, *self._fixed) if name in ports]
        fed = {name: tf.as_dtype(ports[name].dtype).as_datatype_enum for name in names}
        starts = {tensor: name for name, tensor in trace.starts.items()}
        self._built = built = ReferenceGraph(model, accepted, fed, starts)
        self._saved = {name: model.saved[name] for name in built.variables}
        # A state is named after its variable, with "_state" added for as long as that is taken.
        self._states: dict[str, str] = {}
        for state in graph.states:
            name = state.input
            while name not in built.variables or name in self._states.values():
                if name == (name := name.removesuffix("_state")):
                    raise _failed(f"the variable of the state {state.input!r} was not found")
            self._states[state.input] = name

        args = dict(zip(parsed.body.args, ports, strict=True))

        def edge(value: Value) -> Edge | None:
            if value in args:
                return built.inputs.get(args[value])
            return built.tensors.get(tensors[value.name]) if value.name in tensors else None

        self._outputs = []
        for name, value in zip(graph.output_names, outputs, strict=False):
            if not (found := edge(value)):
                raise _failed(f"the output {name!r} has no tensor of its own")
            self._outputs.append(found)
        ours = {value.name for op in graph.body.ops for value in op.results}
        self._layers = {
            value.name: found
            for op in parsed.body.ops
            if kind(op) not in ("", "Const")
            for value in op.results
            if value.uses and value.name in ours and (found := edge(value))
        }

    @contextmanager
    def session(self, seconds: float) -> Iterator[None]:
        """`run` works inside it, and gives up after that many seconds."""
        config = tf.compat.v1.ConfigProto(
            device_count={"GPU": 0},
            use_per_session_threads=True,
            inter_op_parallelism_threads=1,
            # The first session sizes this pool for the whole process, so it is as the user set it.
            intra_op_parallelism_threads=tf.config.threading.get_intra_op_parallelism_threads(),
            operation_timeout_in_ms=int(seconds * 1000),
        )
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
        with _failing_softly(), tf.Graph().as_default() as graph:
            tf.graph_util.import_graph_def(self._built.graph_def, name="")
        self._session = tf.compat.v1.Session(graph=graph, config=config)
        try:
            self._assign(self._saved)
            yield
        finally:
            self._session.close()

    def as_fed(self, sample: Sequence[Array]) -> list[Array]:
        """The sample as TensorFlow gets it: float16 and uint8 inputs, for one, are rounded."""
        return [
            self._in_source_type(name, x).astype(np.asarray(x).dtype)
            for name, x in zip(self._names, sample, strict=True)
        ]

    def run(
        self, sample: Sequence[Array], with_layers: bool = False
    ) -> tuple[list[Array], dict[str, Array]]:
        """The outputs and next states, and on request each layer's result by its value's name."""
        named = self._fixed | dict(zip(self._names, sample, strict=True))
        given = {name: self._in_source_type(name, x) for name, x in named.items()}
        self._assign({variable: given.pop(name) for name, variable in self._states.items()})
        feeds = {self._built.inputs[name].in_graph: x for name, x in given.items()}
        layers = {name: edge.in_graph for name, edge in self._layers.items() if with_layers}
        effects = self._built.effects if self._states else []
        fetches = [edge.in_graph for edge in self._outputs], layers, effects
        readers = [self._built.variables[name][2].in_graph for name in self._states.values()]
        with _failing_softly():
            outputs, found, _ = self._session.run(fetches, feeds)
            outputs += self._session.run(readers) if readers else []
        return list(map(np.asarray, outputs)), {name: np.asarray(x) for name, x in found.items()}

    def _in_source_type(self, name: str, x: Array) -> Array:
        variable = self._states.get(name)
        edge = self._built.variables[variable][0] if variable else self._built.inputs[name]
        dtype = protos.dtype_name(edge.dtype)
        whole = np.rint(x).clip(0, 255) if dtype == "uint8" else x
        return np.asarray(whole).astype(protos.numpy_dtype(dtype))

    def _assign(self, values: dict[str, Array | None]) -> None:
        variables = self._built.variables
        if values:
            feeds = {variables[name][0].in_graph: np.array(x) for name, x in values.items()}
            with _failing_softly():
                self._session.run([variables[name][1] for name in values], feeds)


def _parse(path: Path, request: ImportRequest) -> tuple[Graph, list[Value]]:
    """The source ops that the importer went on to convert, and the values that are outputs."""
    graph = Graph()
    read_model(path, graph, request)
    inline_calls(graph, request)
    if graph.kind == "tf1":
        raise_control_flow(graph, request)
    select_outputs(graph, request)
    outputs = list(graph.body.outputs)  # noted now, while they have their identities
    drop_dead_code(graph, request)
    return graph, outputs


def _failed(cause: str) -> TosaqError:
    return TosaqError("reference_failed", f"TensorFlow cannot run this model here: {cause}")


@contextmanager
def _failing_softly() -> Iterator[None]:
    try:
        yield
    except (tf.errors.OpError, ValueError) as error:
        # The Python layer wraps a kernel's own message in a trace, and keeps the first error.
        first = error.__context__ if isinstance(error.__context__, tf.errors.OpError) else error
        cause = str(getattr(first, "message", first)).strip().partition("\n")[0]
        raise _failed(textwrap.shorten(cause, 400)) from None
