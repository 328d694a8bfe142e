import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from ir.tflite_writer import ModelWriter, pack
from ir.types import Quantization


def packed_by_the_library(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def adding_model():
    main = ModelWriter().subgraph("main")
    grid = Quantization((0.5,), -3)
    x, y = (main.tensor((3,), "int8", name, grid) for name in ("x", "é"))
    main.constant(np.int8([1]))
    main.constant(np.zeros(0, np.int64))
    term = main.constant(np.int8([-3, -2, 7]), "term", grid)
    main.operator(schema.BuiltinOperator.ADD, [x, term], [y], schema.AddOptionsT(), version=2)
    main.graph.inputs, main.graph.outputs = [x], [y]
    return main.file.model


def test_litert_runs_what_was_built():
    lite = Interpreter(model_content=pack(adding_model()))
    lite.allocate_tensors()
    lite.set_tensor(0, np.int8([1, 2, 3]))
    lite.invoke()
    assert lite.get_tensor(1).tolist() == [1, 3, 13]
    assert lite.get_output_details()[0]["name"] == "é"


def test_every_kind_of_field_reads_back_as_from_the_library():
    model = adding_model()
    operator = model.subgraphs[0].operators[0]
    operator.largeCustomOptionsOffset, operator.largeCustomOptionsSize = 1 << 40, 3
    operator.customOptions, operator.mutatingVariableInputs = [1, 2, 255], [True, False]
    operator.builtinOptionsType = schema.BuiltinOptions.LeakyReluOptions
    operator.builtinOptions = schema.LeakyReluOptionsT(alpha=0.25)
    operator.builtinOptions2Type = schema.BuiltinOptions2.StablehloGatherOptions
    operator.builtinOptions2 = schema.StablehloGatherOptionsT([-1, 1 << 40], indexVectorDim=-2)
    model.subgraphs[0].tensors[0].quantization.min = [0.5]
    ours, theirs = (
        schema.ModelT.InitFromPackedBuf(write(model)) for write in (pack, packed_by_the_library)
    )
    assert packed_by_the_library(ours) == packed_by_the_library(theirs)


def test_buffers_are_aligned():
    content = pack(adding_model())
    start = np.frombuffer(content, np.uint8).ctypes.data
    buffers = schema.ModelT.InitFromPackedBuf(content).buffers
    assert [(buffers[i].data.ctypes.data - start) % 16 for i in (1, 3)] == [0, 0]
