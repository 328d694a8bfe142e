"""Runs the source file on LiteRT, as the truth that results are verified against."""

import copy
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from ir import ops
from ir.errors import TosaqError
from ir.graph import Graph, Value
from ir.importers.tflite import kernels
from ir.importers.tflite.file import Subgraph, Tensor
from ir.importers.tflite.selection import Selection
from ir.tflite_process import KernelFailure, LiteProcess
from ir.tflite_writer import pack
from ir.types import Array, Shape, TensorType, quantized


@contextmanager
def _or_failed() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError, TypeError, MemoryError, KernelFailure) as error:
        raise _failure(" ".join(str(error).split())[:300].rstrip(".")) from None


class LiteRtModel:
    """XNNPACK on one thread, but reference kernels for a quantized file unless `default_kernels`.

    Any number of threads may share it: each gets an interpreter, and so a stream, of its own.
    """

    def __init__(self, selection: Selection, graph: Graph, default_kernels: bool = False) -> None:
        """`graph` is what `read` made of that part of the file. LiteRT is shown nothing else."""
        given = dict(zip(graph.input_names, graph.body.args, strict=True))
        self._fixed, self._names = selection.fixed, list(selection.inputs)
        self._shapes = [(given | self._fixed)[name].shape for name in self._names]
        self._first_types = {k: _first_type(given[k]) for k in self._names if k in given}
        self._input_types = [_port_type(tensor) for tensor in selection.inputs.values()]
        self._output_types = [_port_type(tensor) for tensor in selection.outputs.values()]
        self._output_shapes = [value.shape for value in graph.body.outputs]
        self._resolvers = kernels.resolvers(selection, default_kernels)
        self._has_resources = any(map(selection.writes_variables, selection.ops[selection.main]))
        used = [op for operators in selection.ops.values() for op in operators]
        for op in used:
            if hazard := kernels.hazard(op):
                raise _failure(f"{op.name} at {op.layer!r} {hazard}")
        with _or_failed():
            packer = _Packer(
                selection, dict(zip(selection.inputs.values(), self._shapes, strict=True))
            )
            self._content = packer.content()
        self._inputs, self._outputs = packer.inputs, packer.outputs
        self._file_outputs = list(dict.fromkeys(packer.outputs))
        self._may_abort = any(kernels.may_abort(op) for op in used)
        self._threads = threading.local()
        self._choosing, self._has_chosen = threading.Lock(), False

    def run(self, inputs: Sequence[Array], fresh: bool = True) -> list[Array]:
        """Real values in and out, without the ports of states, and without fixed inputs.

        Unless `fresh`, variables and resources are as this thread's last call left them.
        """
        pairs = zip(self._first_types.items(), inputs, strict=True)
        named = self._fixed | {name: type.decode(type.encode(x)) for (name, type), x in pairs}
        inputs = [named[name] for name in self._names]
        with self._choosing:  # the first call settles the kernels, so all samples get the same
            while not self._has_chosen:
                try:
                    results = self._invoke(inputs, fresh)
                except TosaqError:
                    self._threads.interpreter = None
                    if len(self._resolvers) == 1:
                        raise
                    self._resolvers = self._resolvers[1:]
                else:
                    self._has_chosen = True
                    return results
        return self._invoke(inputs, fresh)

    @_or_failed()
    def _invoke(self, inputs: Sequence[Array], fresh: bool) -> list[Array]:
        ports = zip(self._input_types, self._shapes, inputs, strict=True)
        stored = [type.encode(real).reshape(shape) for type, shape, real in ports]
        is_risky = self._may_abort and self._resolvers[0] == OpResolverType.BUILTIN_REF
        outputs = self._in_a_child(stored, fresh) if is_risky else self._here(stored, fresh)
        results = zip(outputs, self._output_types, self._output_shapes, strict=False)
        return [type.decode(x).reshape(shape) for x, type, shape in results]

    def _in_a_child(self, stored: list[Array], fresh: bool) -> list[Array]:
        if not hasattr(self._threads, "process") or (fresh and self._has_resources):
            self._threads.process = LiteProcess()
        try:
            outputs = self._threads.process.run(self._content, "reference", stored, fresh)
        except KernelFailure:
            if not fresh:  # the stream's state has ended with the process
                raise
            outputs = self._threads.process.run(self._content, "default", stored)
        return [outputs[self._file_outputs.index(index)] for index in self._outputs]

    def _here(self, stored: list[Array], fresh: bool) -> list[Array]:
        lite = getattr(self._threads, "interpreter", None)
        if lite is None or (fresh and self._has_resources):  # nothing else resets those
            lite = Interpreter(
                model_content=self._content,
                num_threads=1,
                experimental_op_resolver_type=self._resolvers[0],
            )
            lite.allocate_tensors()
            self._threads.interpreter, fresh = lite, True
        if fresh:
            lite.reset_all_variables()
        for index, x in zip(self._inputs, stored, strict=True):
            lite.set_tensor(index, x)
        lite.invoke()
        return [lite.get_tensor(index) for index in self._outputs]


def _failure(cause: str) -> TosaqError:
    return TosaqError("reference_failed", f"LiteRT cannot run the model: {cause}.")


def _first_type(port: Value) -> TensorType:
    """A QUANTIZE at the port is the caller's to do, so both models must get the same codes."""
    types = {op.result.type if isinstance(op, ops.Requantize) else port.type for op in port.uses}
    return types.pop() if len(types) == 1 and not port.type.quant else port.type.real


def _port_type(tensor: Tensor) -> TensorType:
    grid = tensor.quantization
    if grid and grid.scale is not None and grid.zeroPoint is not None and "int" in tensor.dtype:
        return quantized((), tensor.dtype, grid.scale[0], grid.zeroPoint[0])
    return quantized((), "uint8", 1.0) if tensor.dtype == "uint8" else TensorType((), tensor.dtype)


class _Packer:
    """Writes the planned part of the file anew, so that LiteRT sees only what was checked."""

    def __init__(self, selection: Selection, shapes: dict[Tensor, Shape]) -> None:
        self._shapes = shapes
        self._model = schema.ModelT(3, operatorCodes=[], buffers=[schema.BufferT()])
        self._buffers: dict[int, int] = {}
        self._codes: dict[int, int] = {}
        graphs = [schema.SubGraphT(tensors=[], operators=[]) for _ in selection.model.subgraphs]
        for index, graph in enumerate(selection.model.subgraphs):
            if graph in selection.ops and graph is not selection.main:
                graphs[index] = self._subgraph(selection, graph, graph.inputs, graph.outputs)
        wanted = list(selection.outputs.values())
        graphs[0] = self._subgraph(
            selection, selection.main, list(shapes), wanted
        )  # no op calls the first
        self._model.subgraphs = graphs
        self.inputs, self.outputs = graphs[0].inputs, graphs[0].outputs
        graphs[0].outputs = list(dict.fromkeys(self.outputs))

    def content(self) -> bytes:
        return pack(self._model)

    def _subgraph(
        self, selection: Selection, graph: Subgraph, inputs: list[Tensor], outputs: list[Tensor]
    ) -> Any:
        places: dict[Tensor, int] = {}
        tensors: list[Any] = []

        def place(tensor: Tensor) -> int:
            if tensor not in places:
                places[tensor] = len(tensors)
                tensors.append(packed := self._tensor(tensor))
                blocks = packed.quantization and packed.quantization.details
                if isinstance(blocks, schema.BlockwiseQuantizationT):
                    blocks.scales = place(graph.tensors[blocks.scales])
            return places[tensor]

        operators = []
        for op in selection.ops[graph]:
            packed = copy.copy(op.source)
            if id(op.code) not in self._codes:
                self._codes[id(op.code)] = len(self._model.operatorCodes)
                self._model.operatorCodes.append(op.code)
            packed.opcodeIndex, packed.mutatingVariableInputs = self._codes[id(op.code)], None
            packed.largeCustomOptionsOffset = packed.largeCustomOptionsSize = 0
            packed.inputs = [place(tensor) if tensor else -1 for tensor in op.inputs]
            packed.outputs = [*map(place, op.outputs)]
            packed.intermediates = [*map(place, op.intermediates)] or None
            operators.append(packed)
        return schema.SubGraphT(tensors, [*map(place, inputs)], [*map(place, outputs)], operators)

    def _tensor(self, tensor: Tensor) -> Any:
        if tensor.data is not None and id(tensor.data) not in self._buffers:
            self._buffers[id(tensor.data)] = len(self._model.buffers)
            self._model.buffers.append(schema.BufferT(tensor.data))
        shape = np.array(self._shapes.get(tensor, tensor.shape), np.int32)
        is_open = tensor.open_axes and tensor not in self._shapes
        pattern = [-1 if a in tensor.open_axes else size for a, size in enumerate(tensor.shape)]
        return schema.TensorT(
            shape=shape,
            type=getattr(schema.TensorType, tensor.dtype.upper(), 0),
            buffer=self._buffers.get(id(tensor.data), 0),
            name=tensor.layer,
            quantization=tensor.quantization,
            isVariable=tensor.is_variable,
            sparsity=tensor.sparsity,
            shapeSignature=np.array(pattern, np.int32) if is_open else None,
            hasRank=tensor.has_rank,
        )
