"""From a job to what firmware links: judged by Vela's command line, LiteRT and TFLite Micro."""

import csv
import ctypes
import io
import re
import subprocess
import sys
import typing
import zipfile

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from tflite_micro.python.tflite_micro import runtime

import tosaq
from ir.tflite_writer import pack
from lowering.firmware.resolver import used_ops
from lowering.targets import TARGETS
from tests.lowering.firmware.test_bundle import compile_c, read
from tests.lowering.tflite.bench import run_on_micro
from tests.tflite_files import LiteFile, options, run_on_litert
from tests.tosaq.models import (
    IMAGE,
    STATE,
    convert,
    decibels,
    dense,
    images,
    leaky_integrator,
    on_reference_model,
    rows,
    warned,
)
from tosaq.inspection import inspect_model
from tosaq.options import TargetName


def parsed(content):
    return schema.ModelT.InitFromPackedBuf(content, 0)


def custom_ops(model):
    return {model.operatorCodes[op.opcodeIndex].customCode for op in model.subgraphs[0].operators}


def firmware(result, folder):
    zipfile.ZipFile(io.BytesIO(result.artifacts["firmware.zip"])).extractall(folder)
    return compile_c(folder)


def test_the_option_names_every_target():
    assert set(typing.get_args(TargetName)) == {*TARGETS, "tflite"}


def test_an_npu_job_ships_what_vela_makes_of_its_tosa(classifier, tmp_path):
    result = convert(classifier, target="ethos-u65-512", effort="fast")
    result.save(tmp_path)
    command = [sys.executable, "-m", "ethosu.vela", "model.tosa", "--output-dir", "by_hand"]
    subprocess.run([*command, "--accelerator-config", "ethos-u65-512"], cwd=tmp_path, check=True)
    (summary,) = (tmp_path / "by_hand").glob("*summary*.csv")
    (row,) = csv.DictReader(summary.read_text().splitlines())
    report, content = result.report, result.artifacts["model_vela.tflite"]
    assert report["vela"]["cycles"] == round(float(row["cycles_total"]))
    assert report["vela"]["flash_kib"] < len(content) / 1024
    cycles = {layer["name"]: layer["cycles"] for layer in report["layers"]}
    assert cycles["net/stem/Conv2D"] > 0 and sum(cycles.values()) <= report["vela"]["cycles"] + 5

    graph, (port,) = parsed(content).subgraphs[0], report["inputs"]
    tensor = graph.tensors[graph.inputs[0]]
    assert (tensor.name, tensor.quantization.scale[0]) == (b"image", np.float32(port["scale"]))
    c = firmware(result, tmp_path / "c")
    assert ctypes.string_at(c.model(), c.model_bytes()) == content
    (output,) = report["outputs"]
    given = (read(c.given(0, 0), port).astype(float) - port["zero_point"]) * port["scale"]
    (expected,) = on_reference_model(result, [{"image": given}])
    codes = np.rint(expected["y"] / output["scale"]) + output["zero_point"]
    np.testing.assert_array_equal(read(c.expected(0, 0), output), codes)


def test_velas_settings_are_used_or_refused_before_calibration(cnn):
    chosen = {"system_config": "Ethos_U85_SYS_Flash_Low", "memory_mode": "Shared_Sram"}
    found = convert(cnn, target="ethos-u85", effort="fast", vela=chosen).report["vela"]
    assert {key: found[key] for key in chosen} == chosen
    with pytest.raises(tosaq.TosaqError, match="Shared_Sram"):
        tosaq.quantize(cnn, options={"target": "ethos-u85", "vela": {"memory_mode": "Mine"}})
    assert "vela" in warned(convert(cnn, effort="fast", vela=chosen))["option_ignored"]["detail"]


def test_a_tflite_job_is_judged_on_its_file_and_its_vectors_pass_on_micro(classifier, tmp_path):
    unseen = images(40, seed=3)
    result = tosaq.quantize(classifier, images(48), {"target": "tflite"}, evaluation=unseen)
    result.save(tmp_path)
    report, content = result.report, result.artifacts["model.tflite"]
    truth, ours = (
        run_on_litert(m, rows(unseen), "AUTO") for m in (classifier, tmp_path / "model.tflite")
    )
    assert report["verification"]["artifact"] == "model.tflite"
    assert report["verification"]["sqnr_db"]["y"] == pytest.approx(decibels(truth, ours), abs=0.02)
    assert report["tflite"] == {"bytes": len(content), "micro_lacks": []}
    types = {tensor.type for tensor in parsed(content).subgraphs[0].tensors}
    assert types == {schema.TensorType.INT8, schema.TensorType.INT32}

    c = firmware(result, tmp_path / "c")
    linked = ctypes.string_at(c.model(), c.model_bytes())
    micro = runtime.Interpreter.from_bytes(linked, arena_size=c.arena_bytes())
    for index in range(3):
        micro.set_input(read(c.given(index, 0), report["inputs"][0]), 0)
        micro.invoke()
        expected = read(c.expected(index, 0), report["outputs"][0])
        np.testing.assert_allclose(micro.get_output(0).astype(int), expected, atol=2)


def test_the_self_test_notices_damage_to_a_model_that_is_sure_of_every_sample(tmp_path):
    rng, file = np.random.default_rng(0), LiteFile()
    centres = rng.choice([-1.0, 1.0], (4, 32))
    scores = dense(file, file.input("x", (1, 32)), centres + rng.normal(0, 0.1, (4, 32)))
    y = file.op("SOFTMAX", scores, options=options("Softmax", beta=1.0), name="y", shape=(1, 4))
    samples = centres[np.arange(48) % 4] + rng.normal(0, 0.1, (48, 32))
    chosen = {"target": "tflite", "effort": "fast", "c_name": "wake"}
    result = tosaq.quantize(file.save(tmp_path / "m", y), samples, chosen)
    files = zipfile.ZipFile(io.BytesIO(result.artifacts["firmware.zip"]))
    ram = result.report["firmware"]["ram_bytes"]
    assert f"#define WAKE_RAM_BYTES {ram}\n" in files.read("model.h").decode()
    arrays = re.findall(r"\[\] = \{([-\d,\s]+)\}", files.read("vectors.c").decode())
    codes = [np.array(text.split(","), "int8")[None] for text in arrays]

    def worst_error(content):
        pairs = zip(codes[::2], codes[1::2], strict=True)
        return max(np.abs(run_on_micro(content, [x], 1)[0] - y.astype(int)).max() for x, y in pairs)

    model = parsed(bytearray(result.artifacts["model.tflite"]))
    assert worst_error(pack(model)) == 0
    (weights,) = (b for b in model.buffers if b.data is not None and len(b.data) == centres.size)
    weights.data = np.where(np.arange(centres.size) % 8, weights.data, 0).astype("uint8")
    assert worst_error(pack(model)) > 2


def test_keras_layers_that_quantize_their_own_inputs_become_plain_ones(tmp_path):
    tf.keras.utils.set_random_seed(0)
    layers = tf.keras.layers
    heads = layers.EinsumDense("abc,cde->adbe", (2, None, 4))
    model = tf.keras.Sequential([layers.Input((5, 16)), layers.Dense(12, "relu"), heads])
    model.quantize("int8")
    model.export(tmp_path / "m", verbose=False)
    samples = np.random.default_rng(0).uniform(-1, 1, (40, 5, 16))
    chosen = {"target": "tflite", "effort": "fast", "check_passes": True}
    result = tosaq.quantize(tmp_path / "m", samples, chosen)
    kinds = set(used_ops(parsed(result.artifacts["model.tflite"])))
    assert kinds <= {"CONV_2D", "RESHAPE", "TRANSPOSE"}
    assert result.report["verification"]["worst"]["sqnr_db"] > 30


def test_what_a_u55_lacks_is_refused_with_the_option_that_leaves_it_to_the_cpu(tmp_path):
    rng, file = np.random.default_rng(0), LiteFile()
    table, ids = rng.normal(size=(50, 16)).astype("float32"), file.input("ids", (4,), "int32")
    looked_up = file.op(
        "GATHER", table, ids, options=options("Gather"), name="embed", shape=(4, 16)
    )
    path = file.save(tmp_path / "m", dense(file, looked_up, rng.normal(size=(8, 16)), name="y"))
    samples, chosen = rng.integers(0, 50, (40, 4)), {"target": "ethos-u55", "effort": "fast"}
    with pytest.raises(tosaq.TosaqError, match="'embed'") as refusal:
        tosaq.quantize(path, samples, chosen)
    result = tosaq.quantize(path, samples, chosen | refusal.value.suggestion)
    assert custom_ops(parsed(result.artifacts["model_vela.tflite"])) == {b"ethos-u", None}
    assert {layer["name"] for layer in result.report["vela"]["cpu_layers"]} == {"embed"}
    fed = [{"ids": sample.astype("int32")} for sample in samples[:5]]
    assert decibels(run_on_litert(path, fed), on_reference_model(result, fed)) > 30


def test_a_graph_starts_at_a_named_tensor(cnn):
    features = np.random.default_rng(0).random((30, *IMAGE[1:3], 8)) * 3
    report = tosaq.quantize(cnn, features, {"inputs": ["net/mix/Conv2D"]}).report
    assert [layer["name"] for layer in report["layers"]] == ["net/mix/Conv2D", "y"]
    assert report["verification"]["reference"] == "litert"
    assert report["verification"]["sqnr_db"]["y"] > 30


def test_inspect_suggests_a_state_and_then_asks_for_no_samples_of_it(tmp_path):
    path = leaky_integrator(tmp_path / "m")
    assert inspect_model(path, tosaq.Options()).likely_states == [STATE]
    assert [each.name for each in inspect_model(path, tosaq.Options(states=[STATE])).inputs] == [
        "x"
    ]


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 3, 1, 2)], ids=["last", "first"])
def test_a_channels_first_model_gets_a_channels_last_interface(tmp_path, order):
    file, how = LiteFile(), options("Conv2D", strideW=1, strideH=1)
    x = file.op("TRANSPOSE", file.input("image", (1, 3, 10, 10)), [0, 2, 3, 1], shape=IMAGE)
    weights = np.random.default_rng(0).normal(size=(5, 3, 3, 3)).astype("float32")
    x = file.op("CONV_2D", x, weights, np.zeros(5, "float32"), options=how, shape=(1, 10, 10, 5))
    path = file.save(
        tmp_path / "m", file.op("TRANSPOSE", x, [0, 3, 1, 2], name="y", shape=(1, 5, 10, 10))
    )
    result = convert(path, images(40).transpose(order), channels_last=True)
    assert b"tosa.transpose" not in result.artifacts["model.tosa.mlir"]
    truth = run_on_litert(path, rows(images(4, seed=1).transpose(0, 3, 1, 2)))
    turned = [{"y": row["y"].transpose(0, 2, 3, 1)} for row in truth]
    assert decibels(turned, on_reference_model(result, images(4, seed=1))) > 30
    assert result.report["verification"]["sqnr_db"]["y"] > 30


def test_sensor_channels_get_scales_of_their_own(tmp_path):
    rng, file = np.random.default_rng(0), LiteFile()
    means, spreads = np.array([1013, 0.002, 21]), np.array([8, 0.001, 3])
    weights = rng.normal(size=(4, 3)) / spreads
    y = dense(
        file, file.input("x", (1, 3)), weights, (-weights @ means).astype("float32"), name="y"
    )
    path, samples = file.save(tmp_path / "m", y), means + spreads * rng.uniform(-1, 1, (200, 3))
    strict, auto = (tosaq.quantize(path, samples, {"scheme": s}).report for s in ("int8", "auto"))
    assert (strict["verdict"]["grade"], auto["verdict"]["grade"]) == ("bad", "good")
    assert strict["warnings"][0]["code"] == "constant_data"
    result = tosaq.quantize(path, samples, {"per_channel_inputs": ["x"], "effort": "best"})
    (port,), fed = result.report["inputs"], [{"x": x[None].astype("float32")} for x in samples[:20]]
    assert port["channel_offsets"] == pytest.approx(means, rel=0.05)
    assert decibels(run_on_litert(path, fed), on_reference_model(result, fed)) > 35
    assert result.report["verdict"]["grade"] == "good"
