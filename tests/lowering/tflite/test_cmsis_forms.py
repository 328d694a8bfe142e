"""Forms that CMSIS-NN or Micro gets wrong are never written, and those that it speeds up are.

The wheel has only Micro's reference kernels, so the first kind is checked on the file's structure.
"""

import itertools

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import tosaq
from ir import ops
from ir.errors import TosaqError
from ir.types import quantized
from lowering.firmware.model_file import op_name, operators
from lowering.tflite import LiteFile, write_tflite
from tests import tflite_files
from tests.lowering.bench import CODES
from tests.lowering.tflite.bench import LiteBench

NO_PADDING = ((0, 0), (0, 0))
PROBABILITIES = quantized((), "int8", 1 / 256, -128)


def written(bench, kind):
    """The options, and the shapes of the inputs and of the output, of each such operator."""
    found = [
        (op.builtinOptions, [graph.tensors[i].shape.tolist() for i in (*op.inputs, *op.outputs)])
        for graph, op in operators(bench.model)
        if op_name(bench.model, op) == kind
    ]
    assert found
    return found


def test_a_strided_row_is_convolved_without_padding_or_columns_left_over():
    bench = LiteBench()
    for taps, stride, columns in itertools.product((2, 3, 8), (2, 3, 4), (21, 24)):
        x = bench.input((1, 1, columns, bench.pick(1, 4)), "int8")
        same = ops.same_padding((1, columns), (1, taps), (1, stride), (1, 1))
        for padding in (NO_PADDING, same, ((0, 0), (taps - 1, 0))):
            weights = bench.weights(x, (3, 1, taps, x.shape[3]))
            bench.case(ops.Conv((1, stride), (1, 1), padding), x, *weights, out="int8")
    for options, (x, weights, _, out) in written(bench.check(), "CONV_2D"):
        assert options.padding == schema.Padding.VALID
        assert x[2] == (out[2] - 1) * options.strideW + weights[2]


@pytest.mark.parametrize("kind", CODES)
def test_a_transposed_convolution_crops_whole_strides_and_fuses_no_clamp(kind):
    bench = LiteBench()
    x, out = bench.input((1, 3, 4, 2), kind), bench.type_for((), kind, -8, 8)
    for taps, stride in itertools.product(range(1, 9), (1, 2, 4)):
        same = ops.same_padding((3 * stride, 4 * stride), (taps,) * 2, (stride,) * 2, (1, 1))
        op = ops.TransposeConv((stride, stride), same, clamp=(0, np.inf))
        bench.case(op, x, *bench.weights(x, (2, taps, taps, 2)), out=out, steps=2.1)
    found = written(bench.check(), "TRANSPOSE_CONV")
    for options, (_, weights, x, _, out) in found:
        cropped = (x[1] - 1) * options.strideH + weights[1] - out[1]
        assert cropped // 2 % options.strideH == 0 and weights[1] >= options.strideH
        assert not options.fusedActivationFunction
    assert any(options.padding == schema.Padding.SAME for options, _ in found)


def test_only_int8_convolutions_keep_their_groups():
    for kind, count in (("int8", 1), ("int16", 3)):
        bench = LiteBench()
        x, op = bench.input((1, 4, 4, 6), kind), ops.Conv((1, 1), (1, 1), NO_PADDING, 3)
        bench.case(op, x, *bench.weights(x, (9, 2, 2, 2)), out=kind, steps=2.1)
        assert bench.check().kinds().count("CONV_2D") == count


@pytest.mark.parametrize("classes", [511, 512, 1000, 5000])
def test_a_softmax_of_many_classes_survives_flat_rows_and_keeps_its_confidence(classes):
    rows = np.full((4, classes), -100)
    rows[1, :400], rows[2, :600], rows[3, 7] = 100, 100, 127
    bench = LiteBench()
    x = bench.feed(rows, quantized(rows.shape, "int8", 0.1))
    bench.case(ops.Softmax(), x, out=PROBABILITIES)
    assert bench.check().kinds().count("SOFTMAX") == (1 if classes < 512 else 2)


def aborting_softmax():
    file = tflite_files.LiteFile()
    x = file.input("x", (1, 600), "int8", scale=0.1)
    codes = {"dtype": "int8", "scale": 1 / 256, "zero_point": -128}
    options = tflite_files.options("Softmax", beta=1.0)
    file.returns(file.op("SOFTMAX", x, options=options, name="y", shape=(1, 600), **codes))
    return file.content()


def test_a_kernel_that_aborts_gives_a_message_and_the_next_sample_runs():
    file, scores = LiteFile(aborting_softmax(), "reference"), np.zeros((1, 600), "int8")
    with pytest.raises(TosaqError, match=r"LiteRT cannot run model\.tflite.*Aborted"):
        file.run([scores])
    scores[0, 3] = 127
    assert file.run([scores])[0].argmax() == 3


def test_a_users_file_that_would_abort_is_still_verified(tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(aborting_softmax())
    report = tosaq.quantize(path, evaluation=np.eye(3, 600, -1, "float32")).report
    assert report["verification"]["reference"] == "litert"


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((1, 8, 8, 64), (1, 2)),
        ((2, 25, 5, 32), (1, 2)),
        ((1, 47, 96), (1,)),
        ((1, 60, 70, 8), (1, 2)),
    ],
)
def test_a_global_mean_is_pooled_and_still_finer_than_its_input(shape, axes):
    bench = LiteBench()
    x = bench.input(shape, "int8", -1, 1)
    out = quantized((), "int8", x.type.scale / 2.5)
    bench.case(ops.ReduceMean(axes), x, out=out)
    assert bench.check().kinds().count("AVERAGE_POOL_2D") == 1 and "MEAN" not in bench.kinds()
    (codes,) = LiteFile(bench.content).run(bench.feeds)
    error = out.decode(codes) - bench.reals[x].mean(axes, keepdims=True)
    assert error.std() < 0.75 * x.type.scale / np.sqrt(12)  # what one pool would leave
    kept = schema.ModelT.InitFromPackedBuf(write_tflite(bench.graph, keeps_codes=True))
    assert "MEAN" in {op_name(kept, op) for _, op in operators(kept)}


def test_a_mean_far_smaller_than_its_terms_is_rounded_once():
    bench = LiteBench()
    x = bench.input((1, 1024, 16), "int8", -1, 1)
    out = quantized((), "int8", x.type.scale / 16)
    bench.case(ops.ReduceMean((1,)), x, out=out)
    assert "MEAN" not in bench.check().kinds()
    (codes,) = LiteFile(bench.content).run(bench.feeds)
    wanted = bench.reals[x].mean(1, keepdims=True).clip(*out.real_range)
    assert np.abs(out.decode(codes) - wanted).max() < 0.55 * out.scale
