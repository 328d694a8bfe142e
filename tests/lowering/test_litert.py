"""A file that is quantized already gives the very codes of LiteRT's reference kernels."""

import numpy as np
import pytest

import tosaq
from ir import ops
from ir.types import quantized
from lowering.tosa.flatbuffer import write_flatbuffer
from lowering.tosa.legalize import legalize
from tests.lowering import consumers
from tests.lowering.bench import Bench
from tests.tflite_files import LiteFile, options, run_on_litert
from tosaq.runtime.artifact import Artifact

SHAPE = (1, 48, 48, 8)
ONE_STEP = {"strideW": 1, "strideH": 1}


class Layers:
    """Ops side by side on the same inputs, with scales that make their roundings matter."""

    def __init__(self, dtype):
        self.rng, self.file, self.dtype = np.random.default_rng(0), LiteFile(), dtype
        self.stored = self.grid(0.1)
        self.x = self.file.input("x", SHAPE, **self.stored)
        self.y = self.file.input("y", SHAPE, **self.grid(0.1))

    def grid(self, scale):
        centre = {"int8": 0, "uint8": 128}.get(self.dtype)
        zero_point = 0 if centre is None else centre + self.rng.integers(-9, 9)
        return {
            "dtype": self.dtype,
            "scale": scale * self.rng.uniform(1, 2),
            "zero_point": zero_point,
        }

    def op(self, kind, *operands, scale=0.3, shape=SHAPE, **more):
        """With the scale None, the result is stored as x is."""
        stored = self.grid(scale) if scale else self.stored
        return self.file.op(kind, *operands, name=kind, shape=shape, **stored, **more)

    def weights(self, shape, axis=0):
        is_legacy = self.dtype == "uint8"
        scales = self.rng.uniform(0.01, 0.02, 1 if is_legacy else 8).astype("float32")
        codes = self.rng.integers(-15, 16, shape) + 130 * is_legacy
        codes = codes.astype("uint8" if is_legacy else "int8")
        bias = self.rng.integers(-99, 99, 8).astype("int64" if self.dtype == "int16" else "int32")
        return (
            self.file.constant(codes, scale=scales, zero_point=130 * is_legacy, axis=axis),
            self.file.constant(bias, scale=scales * self.x.record.quantization.scale),
        )

    def differences(self, path, outputs, **job):
        """In steps, by op."""
        self.file.save(path, *outputs)
        spread = 12 if self.dtype != "int16" else 3000
        sample = {name: self.rng.uniform(-spread, spread, SHAPE) for name in "xy"}
        result = tosaq.quantize(path, None, {"verify_samples": 0} | job)
        (found,) = Artifact(result.artifacts["model.tosa"], result.report).run([sample])
        (wanted,) = run_on_litert(path, [sample])
        scales = {port["name"]: port["scale"] for port in result.report["outputs"]}
        return {k: round(np.abs(found[k] - wanted[k]).max() / scales[k]) for k in wanted}


def every_op(layers):
    x, y = layers.x, layers.y
    depthwise = options("DepthwiseConv2D", depthMultiplier=1, **ONE_STEP)
    dense = options("FullyConnected", keepNumDims=True)
    pool = options("Pool2D", filterWidth=3, filterHeight=2, **ONE_STEP)
    centres = options("ResizeBilinear", halfPixelCenters=True)
    twice = np.int32([96, 96])
    axes, is_wide = np.int32([1, 2]), layers.dtype == "int16"
    return [
        layers.op(
            "CONV_2D", x, *layers.weights((8, 3, 3, 8)), options=options("Conv2D", **ONE_STEP)
        ),
        layers.op("DEPTHWISE_CONV_2D", x, *layers.weights((1, 3, 3, 8), 3), options=depthwise),
        layers.op("FULLY_CONNECTED", x, *layers.weights((8, 8)), options=dense),
        layers.op("ADD", x, y, options=options("Add", potScaleInt16=False)),
        layers.op("SUB", x, y, options=options("Sub", potScaleInt16=False)),
        layers.op("MUL", x, y, options=options("Mul"), scale=300 if is_wide else 1),
        layers.op("MEAN", x, axes, options=options("Reducer"), shape=(1, 8), scale=0.01),
        layers.op("QUANTIZE", x),
        layers.op("RESIZE_BILINEAR", x, twice, options=centres, shape=(1, 96, 96, 8), scale=None),
        layers.op("RELU6", x, scale=0.3),
        layers.op("LEAKY_RELU", x, options=options("LeakyRelu", alpha=0.3)),
        layers.op("AVERAGE_POOL_2D", x, options=pool, scale=None),
    ]


@pytest.mark.parametrize(
    ("dtype", "inexact"),
    [
        ("int8", set()),
        ("uint8", set()),
        (
            "int16",
            {"FULLY_CONNECTED", "LEAKY_RELU", "RESIZE_BILINEAR"},
        ),  # LiteRT's factors have other precisions
    ],
)
def test_auto_rounding(tmp_path, dtype, inexact):
    layers = Layers(dtype)
    steps = layers.differences(tmp_path / "model.tflite", every_op(layers))
    assert max(steps.values()) <= 1
    assert {name for name, count in steps.items() if count} <= inexact


@pytest.mark.parametrize(
    ("rounding", "differs"), [("single", "CONV_2D"), ("double", "FULLY_CONNECTED")]
)
def test_one_rounding_everywhere(tmp_path, rounding, differs):
    layers = Layers("int8")
    steps = layers.differences(tmp_path / "model.tflite", every_op(layers)[:3:2], rounding=rounding)
    assert steps == {"CONV_2D": 0, "FULLY_CONNECTED": 0} | {differs: 1}


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_hard_swish(tmp_path, dtype):
    layers, outputs = Layers(dtype), []
    for index, scale in enumerate(np.geomspace(0.002, 0.5, 24)):
        x, stored = layers.op("QUANTIZE", layers.x, scale=scale), layers.grid(scale / 3)
        outputs.append(layers.file.op("HARD_SWISH", x, name=f"y{index}", shape=SHAPE, **stored))
    assert set(layers.differences(tmp_path / "model.tflite", outputs).values()) == {0}


def test_verification_is_blind_to_how_a_float_port_rounds_its_ties(tmp_path):
    file = LiteFile()
    stored = {"dtype": "int8", "scale": 0.5, "zero_point": 0, "shape": (1, 8)}
    y = file.op("RELU", file.op("QUANTIZE", file.input("x", (1, 8)), **stored), name="y", **stored)
    ties = np.arange(16).reshape(2, 8) + 0.25
    report = tosaq.quantize(file.save(tmp_path / "model.tflite", y), ties).report
    assert report["verification"]["sqnr_db"] == {"y": 120}


def test_double_rounding_of_a_float_model_keeps_the_true_hard_swish():
    bench = Bench()
    for high in (0.3, 4, 60):
        bench.case(ops.HardSwish(), bench.all_codes("int8", -high, high), out="int8", steps=0.501)
    bench.check(rounding="double")


@pytest.mark.parametrize(("was_uint8", "means"), [(True, [-1, 2]), (False, [-2, 2])])
def test_a_uint8_source_rounds_halves_upward_though_it_has_no_weights(was_uint8, means):
    bench = Bench()
    x = bench.feed([-1, -2, 1, 2], quantized((1, 1, 4, 1), "int8", 0.1))
    bench.case(ops.AvgPool((1, 2), (1, 2), ((0, 0), (0, 0))), x, out=x.type)
    legalize(bench.graph, bench.target, "auto", True, was_uint8=was_uint8)
    (found,) = consumers.run_reference(write_flatbuffer(bench.graph), bench.feeds)
    assert found.ravel().tolist() == means
