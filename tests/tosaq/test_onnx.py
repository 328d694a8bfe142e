"""ONNX files through a whole job, with ONNX Runtime on the user's own file as the truth."""

import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

import tosaq
from tests.ir.importers.onnx.cases import CASES
from tests.onnx_files import model_of, on_runtime, save
from tests.tosaq.models import on_reference_model
from tosaq.inspection import inspect_model

CLASSIFIER = """(float[batch,3,8,8] image) => (float[batch,4] scores) {
    [stem] a = Conv<pads=[1,1,1,1]>(image, w, bias) b = Relu(a)
    [branch] c = Conv<group=8, pads=[1,1,1,1]>(b, depthwise) gate = Sigmoid(c) d = Mul(c, gate)
    sum = Add(b, d) e = LeakyRelu(sum) pooled = MaxPool<kernel_shape=[2,2], strides=[2,2]>(e)
    mean = AveragePool<kernel_shape=[2,2], strides=[2,2]>(e) both = Concat<axis=1>(pooled, mean)
    whole = GlobalAveragePool(both) flat = Flatten(whole) [mix] mixed = MatMul(flat, square)
    [head] logits = Gemm<transB=1>(mixed, dense, shift) scores = Softmax(logits)
}"""
WEIGHTS = {
    "w": (8, 3, 3, 3),
    "bias": (8,),
    "depthwise": (8, 1, 3, 3),
    "square": np.eye(16)[::-1] / 2,
    "dense": (4, 16),
    "shift": (4,),
}
IMAGES = np.random.default_rng(0).normal(size=(48, 1, 3, 8, 8)).astype("float32")
FAST = {"effort": "fast", "scheme": "int8"}


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    return save(tmp_path_factory.mktemp("onnx"), model_of(CLASSIFIER, **WEIGHTS))


def decibels(result, path, folder, samples=IMAGES[:8], name="image"):
    result.save(folder / "out")
    model = tosaq.load(folder / "out")
    truth = np.array([on_runtime(path, {name: x})[0] for x in samples])
    ours = np.array([next(iter(model.run({name: x}).values())) for x in samples])
    return 10 * np.log10(np.sum(truth**2) / max(np.sum((truth - ours) ** 2), 1e-12))


def test_a_float_file_at_the_defaults(classifier, tmp_path):
    result = tosaq.quantize(classifier, list(IMAGES))
    assert decibels(result, classifier, tmp_path) > 30
    assert result.report["verification"]["reference"] == "onnxruntime"
    assert {"stem", "branch", "head"} <= {layer["name"] for layer in result.report["layers"]}
    assert result.artifacts["model.tosa.mlir"].count(b'"tosa.transpose"') == 1


@pytest.mark.parametrize("packed", [False, True])
def test_external_data_in_a_folder_or_an_archive(classifier, tmp_path, packed):
    (folder := tmp_path / "upload" / "inner").mkdir(parents=True)
    how = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    onnx.save(onnx.load(classifier), folder / "model.onnx", **how)
    upload = shutil.make_archive(tmp_path / "upload", "zip", folder.parent) if packed else folder
    results = [tosaq.quantize(each, list(IMAGES), FAST) for each in (upload, classifier)]
    assert results[0].artifacts["model.tosa"] == results[1].artifacts["model.tosa"]


def quantized_by_runtime(path, folder, **how):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        feeds = ({"image": x} for x in IMAGES)

        def get_next(self):
            return next(self.feeds, None)

    how = {
        k: getattr(quantization.QuantType, v) if k.endswith("type") else v for k, v in how.items()
    }
    form = quantization.QuantFormat[how.pop("form", "QDQ")]
    quantization.quantize_static(path, folder / "q.onnx", Reader(), form, **how)
    return folder / "q.onnx"


@pytest.mark.parametrize(
    "how",
    [
        {"per_channel": True},
        {"activation_type": "QUInt8", "weight_type": "QUInt8"},
        {"activation_type": "QUInt16"},
        {"form": "QOperator", "activation_type": "QUInt8", "per_channel": True},
    ],
    ids=str,
)
def test_a_quantized_file_keeps_its_codes_and_needs_no_samples(classifier, tmp_path, how):
    path = quantized_by_runtime(classifier, tmp_path, **how)
    result = tosaq.quantize(path)
    assert decibels(result, path, tmp_path) > 36
    if "QUInt16" not in how.values():
        scale = next(x for x in onnx.load(path).graph.initializer if x.name == "image_scale")
        assert result.report["inputs"][0]["scale"] == onnx.numpy_helper.to_array(scale)


def test_a_file_that_quantizes_at_run_time_is_calibrated(classifier, tmp_path):
    from onnxruntime import quantization

    path = tmp_path / "dynamic.onnx"
    quantization.quantize_dynamic(classifier, path, weight_type=quantization.QuantType.QUInt8)
    assert {"ConvInteger", "MatMulInteger"} <= {node.op_type for node in onnx.load(path).graph.node}
    assert decibels(tosaq.quantize(path, list(IMAGES)), path, tmp_path) > 25


def test_ports_of_codes(tmp_path):
    text = """(uint8[1,4] x) => (uint8[] y) {
        y = QLinearMatMul(x, step, middle, w, step, zero, step, middle) }"""
    codes = np.random.default_rng(0).integers(-20, 20, (4, 3)).astype("int8")
    model = model_of(text, step=0.05, middle=np.uint8(100), zero=np.int8(0), w=codes)
    report = tosaq.quantize(save(tmp_path, model)).report
    assert [port["zero_point"] for port in report["inputs"] + report["outputs"]] == [-28, -28]
    assert report["verification"]["reference"] == "onnxruntime"
    assert report["verification"]["worst"]["sqnr_db"] > 45


@pytest.mark.parametrize(
    "name",
    [
        *("settings_as_attributes", "group_norm_from_pytorch", "every_other_pixel", "branch"),
        *("counted_loop_with_rows", "scan_backward", "functions"),
    ],
)
def test_cases_in_integers(tmp_path, name):
    shape = [size.dim_value for size in CASES[name].graph.input[0].type.tensor_type.shape.dim]
    samples = np.random.default_rng(0).uniform(-1, 1, (64, *shape)).astype("float32")
    options = FAST | {"outputs": [CASES[name].graph.output[0].name]}
    found = tosaq.quantize(save(tmp_path, CASES[name]), list(samples), options).report[
        "verification"
    ]
    assert found["reference"] == "onnxruntime" and found["worst"]["sqnr_db"] > 20


def test_a_stream_whose_state_leaves_its_batch_open(tmp_path):
    text = """(float[1,batch,3] x, float[1,?,5] h) => (float[] y, float[] next) {
        y, next = GRU<hidden_size=5>(x, w, r, "", "", h) }"""
    path = save(tmp_path, model_of(text, w=(1, 15, 3), r=(1, 15, 5)))
    shapes = {"input_shapes": {"x": [1, 1, 3], "h": [1, 1, 5]}}
    found = inspect_model(path, tosaq.Options(**shapes))
    assert (found.format, found.ops) == ("ONNX", {"GRU": 1})
    assert found.likely_states == [{"input": "h", "output": "next"}]
    frames = np.random.default_rng(0).normal(size=(200, 1, 1, 3)).astype("float32")
    report = tosaq.quantize(path, list(frames), {"states": found.likely_states}).report
    assert report["verification"]["reference"] == "onnxruntime"
    assert report["verification"]["worst"]["sqnr_db"] > 25


def test_a_length_before_the_batch_comes_from_the_samples(tmp_path):
    text = "(float[seq,batch,3] x) => (float[] y) { y = RNN<hidden_size=5>(x, w, r) }"
    path = save(tmp_path, model_of(text, w=(1, 5, 3), r=(1, 5, 5)))
    sequences = np.random.default_rng(0).normal(size=(40, 7, 1, 3)).astype("float32")
    assert tosaq.quantize(path, sequences, FAST).report["inputs"][0]["shape"] == [7, 1, 3]


def test_masked_attention_in_integers(tmp_path):
    text = """(float[1,6,8] x, bool[1,6] kept) => (float[] y) {
        q = MatMul(x, w) shown = Or(kept, diagonal)
        y = Attention<is_causal=1, q_num_heads=2, kv_num_heads=2>(q, x, x, shown) }"""
    path = save(tmp_path, model_of(text, 23, w=(8, 8), diagonal=np.eye(6, dtype=bool)))
    rng = np.random.default_rng(0)
    samples = {"x": rng.uniform(-1, 1, (60, 6, 8)), "kept": rng.random((60, 6)) < 0.7}
    found = tosaq.quantize(path, samples, FAST).report["verification"]
    assert found["reference"] == "onnxruntime" and found["worst"]["sqnr_db"] > 30


def test_made_up_samples_outside_an_ops_domain_fail_no_job(tmp_path):
    path = save(tmp_path, model_of("(float[2] x) => (float[] y) { y = Log(x) }"))
    report = tosaq.quantize(path, None, {"scheme": "float32"}).report
    assert report["verification"]["weakest"]["sqnr_db"] > 60


def test_the_runtime_is_loaded_with_its_telemetry_off():
    script = """if True:
        import os, sys
        class Watch:
            def find_spec(self, name, *_):
                if name == "onnxruntime":
                    print(os.environ.get("ORT_DISABLE_TELEMETRY"))
                    sys.exit()
        os.environ.pop("ORT_DISABLE_TELEMETRY", None)
        sys.meta_path.insert(0, Watch())
        from ir.importers.onnx.runtime import load_runtime
        load_runtime()"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1\n"


def test_a_warp_by_a_computed_flow(tmp_path):
    text = """(float[1,2,24,150] x) => (float[] y) {
        flow = Conv(x, w) shifts = Transpose<perm=[0,2,3,1]>(flow) small = Mul(shifts, tenth)
        grid = Add(small, plain) y = GridSample(x, grid)
    }"""
    plain = np.stack(np.meshgrid(np.linspace(-1, 1, 150), np.linspace(-1, 1, 24)), -1)[None]
    path = save(tmp_path, model_of(text, w=(2, 2, 1, 1), tenth=0.1, plain=plain))
    rng, places = np.random.default_rng(0), np.add.outer(np.arange(24) / 3, np.arange(150) / 9)
    waves = np.sin(places + rng.uniform(0, 7, (44, 1, 2, 1, 1))).astype("float32")
    result = tosaq.quantize(path, waves[4:])
    fed = [{"x": x} for x in waves[:4]]
    truth = np.array([on_runtime(path, each)[0] for each in fed])
    found = np.array([each["y"] for each in on_reference_model(result, fed)])
    assert 10 * np.log10((truth**2).sum() / ((truth - found) ** 2).sum()) > 22
    assert not result.report["warnings"]
