"""Builds small .tflite files op by op, and runs them on LiteRT.

file = LiteFile()
x = file.input("x", (1, 4))
y = file.op("FULLY_CONNECTED", x, weights, None, options=options("FullyConnected"), name="y")
path = file.save(tmp_path / "model.tflite", y)
"""

from dataclasses import dataclass

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType


def options(table, **fields):
    """The schema's table, by its name without "Options"."""
    return getattr(schema, f"{table}OptionsT")(**fields)


@dataclass(frozen=True)
class Tensor:
    index: int
    record: schema.TensorT

    @property
    def dtype(self):
        return next(k for k, v in vars(schema.TensorType).items() if v == self.record.type).lower()


class Subgraph:
    def __init__(self, model):
        self.model, self.index = model, len(model.subgraphs)
        self.record = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        model.subgraphs.append(self.record)

    def tensor(
        self, name=None, shape=(), dtype="float32", scale=None, zero_point=0, axis=0, **more
    ):
        """A size of None is left open. `scale` is one number, or one for each index of `axis`."""
        index = len(self.record.tensors)
        record = schema.TensorT(
            shape=[1 if size is None else size for size in shape],
            shapeSignature=[size or -1 for size in shape] if None in shape else None,
            type=getattr(schema.TensorType, dtype.upper()),
            name=f"t{self.index}_{index}" if name is None else name,
            hasRank=True,
            **more,
        )
        if scale is not None:
            scales = np.ravel(scale).astype("float32")
            record.quantization = schema.QuantizationParametersT(
                scale=scales, zeroPoint=np.full(len(scales), zero_point), quantizedDimension=axis
            )
        self.record.tensors.append(record)
        return Tensor(index, record)

    def input(self, name, shape, dtype="float32", scale=None, zero_point=0):
        tensor = self.tensor(name, shape, dtype, scale, zero_point)
        self.record.inputs.append(tensor.index)
        return tensor

    def constant(self, data, **more):
        """Python's numbers become float32 and int32. `shape` and `dtype` can relabel the bytes."""
        array = np.asarray(data)
        if not isinstance(data, np.ndarray | np.generic) and array.dtype != bool:
            array = array.astype("float32" if array.dtype == float else "int32")
        self.model.buffers.append(schema.BufferT(np.frombuffer(array.tobytes(), np.uint8)))
        described = {"shape": array.shape, "dtype": array.dtype.name} | more
        return self.tensor(buffer=len(self.model.buffers) - 1, **described)

    def op(self, kind, *operands, options=None, results=None, intermediates=(), **result):
        """Adds a builtin op, or a custom one whose `options` are bytes.

        An operand is a tensor, data or None. Gives the list `results`, or else one new tensor
        described as for `tensor`.
        """
        given = [x if x is None or isinstance(x, Tensor) else self.constant(x) for x in operands]
        made = [self.tensor(**result)] if results is None else results
        builtin = getattr(schema.BuiltinOperator, kind, schema.BuiltinOperator.CUSTOM)
        custom = kind if builtin == schema.BuiltinOperator.CUSTOM else None
        version = 2 if kind == "BROADCAST_TO" else 1  # the lowest that LiteRT knows
        code = schema.OperatorCodeT(min(builtin, 127), custom, version, builtin)
        self.model.operatorCodes.append(code)
        op = schema.OperatorT(
            opcodeIndex=len(self.model.operatorCodes) - 1,
            inputs=[x.index if x else -1 for x in given],
            outputs=[x.index for x in made],
            intermediates=[x.index for x in intermediates] or None,
        )
        table = type(options).__name__.removesuffix("T")
        if isinstance(options, bytes):
            op.customOptions = np.frombuffer(options, np.uint8)
        elif hasattr(schema.BuiltinOptions, table):
            op.builtinOptions, op.builtinOptionsType = (
                options,
                getattr(schema.BuiltinOptions, table),
            )
        elif options:
            op.builtinOptions2 = options
            op.builtinOptions2Type = getattr(schema.BuiltinOptions2, table)
        self.record.operators.append(op)
        return made[0] if results is None else made

    def returns(self, *outputs):
        """Sets the outputs, and gives the subgraph's index."""
        self.record.outputs = [x.index for x in outputs]
        return self.index


class LiteFile(Subgraph):
    """The main subgraph, and the file around it."""

    def __init__(self):
        super().__init__(schema.ModelT(3, [], [], buffers=[schema.BufferT()], signatureDefs=[]))

    @property
    def kinds(self):
        """The names of its ops."""
        names = {
            code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()
        }
        return {code.customCode or names[code.builtinCode] for code in self.model.operatorCodes}

    def subgraph(self):
        return Subgraph(self.model)

    def signature(self, key, inputs, outputs, graph=None):
        """`inputs` and `outputs` map names to tensors."""
        ports = [[schema.TensorMapT(k, x.index) for k, x in d.items()] for d in (inputs, outputs)]
        self.model.signatureDefs.append(schema.SignatureDefT(*ports, key, (graph or self).index))

    def content(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def save(self, path, *outputs):
        if outputs:
            self.returns(*outputs)
        path.write_bytes(self.content())
        return path


def run_on_litert(path, samples, kernels="BUILTIN_REF", streaming=False):
    """Real values in and out, by the signature's names or else the tensors'."""
    rows, lite = [], None
    for sample in samples:
        if not (lite and streaming):
            lite = Interpreter(str(path), experimental_op_resolver_type=OpResolverType[kernels])
            inputs, outputs = _ports(lite)
            for name, port in inputs.items():
                lite.resize_tensor_input(port["index"], np.shape(sample[name]))
            lite.allocate_tensors()
        for name, port in inputs.items():
            lite.set_tensor(port["index"], _encode(np.asarray(sample[name]), port))
        lite.invoke()
        rows.append({k: _decode(lite.get_tensor(p["index"]), p) for k, p in outputs.items()})
    return rows


def _ports(lite):
    ports = lite.get_input_details(), lite.get_output_details()
    for signature in lite._get_full_signature_list().values():
        by_index = {port["index"]: port for side in ports for port in side}
        return [{k: by_index[i] for k, i in signature[s].items()} for s in ("inputs", "outputs")]
    return [{port["name"]: port for port in side} for side in ports]


def _encode(real, port):
    scale, zero_point = port["quantization"]
    if scale:
        limits = np.iinfo(port["dtype"])
        real = np.clip(np.round(real / scale) + zero_point, limits.min, limits.max)
    return np.asarray(real, port["dtype"])


def _decode(stored, port):
    scale, zero_point = port["quantization"]
    return (stored.astype("float32") - zero_point) * np.float32(scale) if scale else stored
