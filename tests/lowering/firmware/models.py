"""Small quantized .tflite files, and the ports that a report would give them."""

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from tests.tflite_files import LiteFile, options


def convolutions(dequantize=False, channels=(24, 8), dtype="int8"):
    rng, file = np.random.default_rng(0), LiteFile()
    codes = {"dtype": dtype, "scale": 0.05, "zero_point": -3 if dtype == "int8" else 0}
    x = file.input("image", (1, 12, 12, 3), **codes)
    for index, count in enumerate(channels):
        scales = rng.uniform(0.001, 0.002, count)
        weights = rng.integers(-127, 128, (count, 3, 3, x.record.shape[-1]), "int8")
        bias = rng.integers(-99, 99, count, "int32" if dtype == "int8" else "int64")
        x = file.op(
            "CONV_2D",
            x,
            file.constant(weights, scale=scales),
            file.constant(bias, scale=scales * 0.05),
            options=options("Conv2D", strideW=1, strideH=1),
            name=f"conv{index}",
            shape=(1, 12, 12, count),
            **codes,
        )
    if dequantize:
        x = file.op("DEQUANTIZE", x, name="real", shape=x.record.shape)
    file.returns(x)
    return file.content()


def ports_of(content):
    def port(details):
        scale, zero_point = details["quantization"]
        return {
            "name": details["name"],
            "shape": details["shape"].tolist(),
            "dtype": np.dtype(details["dtype"]).name,
            "scale": scale or None,
            "zero_point": zero_point if scale else None,
        }

    lite = Interpreter(model_content=content)
    return {
        "inputs": list(map(port, lite.get_input_details())),
        "outputs": list(map(port, lite.get_output_details())),
        "states": [],
    }
