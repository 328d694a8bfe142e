"""A real model that quantizes in a moment: one dense layer, as a .tflite, with its samples."""

import io

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tests.tflite_files import LiteFile

WEIGHTS = np.random.default_rng(0).normal(size=(4, 8)).astype("float32")
ROWS = np.random.default_rng(1).normal(size=(64, 8)).astype("float32")


def _table(kind, **fields):
    table = kind()
    vars(table).update(fields)
    return table


def dense_model(output_name="y", batch=1):
    tensors = [
        _table(schema.TensorT, name="x", shape=[batch, 8]),
        _table(schema.TensorT, name="w", shape=[4, 8], buffer=1),
        _table(schema.TensorT, name=output_name, shape=[batch, 4]),
    ]
    dense = _table(
        schema.OperatorT,
        inputs=[0, 1, -1],
        outputs=[2],
        builtinOptionsType=schema.BuiltinOptions.FullyConnectedOptions,
        builtinOptions=schema.FullyConnectedOptionsT(),
    )
    code = schema.BuiltinOperator.FULLY_CONNECTED
    graph = _table(schema.SubGraphT, tensors=tensors, inputs=[0], outputs=[2], operators=[dense])
    model = _table(
        schema.ModelT,
        version=3,
        operatorCodes=[_table(schema.OperatorCodeT, builtinCode=code, deprecatedBuiltinCode=code)],
        subgraphs=[graph],
        buffers=[schema.BufferT(), _table(schema.BufferT, data=WEIGHTS.view("uint8").ravel())],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def image_model():
    file = LiteFile()
    file.returns(file.op("RELU", file.input("x", (1, 2, 4, 1)), shape=(1, 2, 4, 1), name="y"))
    return file.content()


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


MODEL, SAMPLES = dense_model(), npy(ROWS)
