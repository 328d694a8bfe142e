import hashlib
import json
import subprocess
import sys

import numpy as np
import pytest

import tosaq
from ir import ops
from ir.rewrite import apply_rules, rewrites
from tests.tflite_cases import CASES
from tests.tflite_files import LiteFile
from tests.tosaq.models import IMAGE, convert, images, judged, warned
from tosaq import pipeline
from tosaq.catalog import describe_passes


@pytest.fixture
def own_registry():
    yield
    pipeline.registry.cache_clear()


def test_the_public_names():
    names = ["Event", "Limits", "Options", "Result", "TosaqError", "load", "quantize"]
    names += ["register_pass"]
    assert tosaq.__all__ == names
    assert all(callable(getattr(tosaq, name)) for name in names)


def test_events_artifacts_and_report_tell_one_story(cnn, tmp_path):
    events = []
    result = convert(cnn, on_event=events.append, verify_samples=48)
    result.save(tmp_path / "out")
    passes = [event.data for event in events if event.name == "pass"]
    names = [each["name"] for each in passes]
    assert [each["index"] for each in passes] == list(range(len(passes)))
    assert names == [k for k in describe_passes()["pipelines"]["tfl-to-tosa"] if k in names]
    assert {"import", "prepare-lifting", "legalize-to-tosa", "tosa-to-scf"} < set(names)
    announced = {e.data["name"]: e.data["sha256"] for e in events if e.name == "artifact"}
    saved = {file.name: file.read_bytes() for file in (tmp_path / "out").iterdir()}
    assert announced == {
        name: hashlib.sha256(content).hexdigest() for name, content in saved.items()
    }
    assert json.loads(saved["report.json"]) == result.report
    assert result.report["verification"]["sqnr_db"]["y"] == pytest.approx(
        judged(cnn, result), abs=1.5
    )


def test_the_bytes_depend_on_no_thread_count_and_min_max_on_no_order(cnn, monkeypatch):
    monkeypatch.setattr("quant.measure.cost.Cost.is_parallel", True)
    one, three = (tosaq.quantize(cnn, images(30), {"effort": "best"}, threads=n) for n in (1, 3))
    assert one.artifacts["model.tosa"] == three.artifacts["model.tosa"]
    forward, backward = (convert(cnn, images(30)[::step], effort="fast") for step in (1, -1))
    assert forward.artifacts["model.tosa"] == backward.artifacts["model.tosa"]


def test_a_float_model_is_never_calibrated_on_made_up_data(cnn):
    with pytest.raises(tosaq.TosaqError, match="'image'") as refusal:
        tosaq.quantize(cnn)
    assert refusal.value.code == "calibration_required"
    lowered = tosaq.quantize(cnn, options={"scheme": "float32", "effort": "best"})
    assert lowered.report["verification"]["data"] == "random"
    assert "effort" in warned(lowered)["option_ignored"]["detail"]
    assert judged(cnn, lowered) > 90


def test_the_models_faults_come_before_the_datas(tmp_path):
    file = LiteFile()
    path = file.save(tmp_path / "m", file.op("Mystery", file.input("x", (1, 4)), options=b"0"))
    with pytest.raises(tosaq.TosaqError, match="Mystery"):
        tosaq.quantize(path, np.full((3, 7), np.nan))


def test_an_unknown_option_suggests_the_nearest(cnn):
    with pytest.raises(tosaq.TosaqError, match="did you mean 'effort'"):
        convert(cnn, efort="best")


def test_checked_passes_carry_their_difference(cnn):
    events = []
    convert(cnn, on_event=events.append, check_passes=True)
    found = {e.data["name"]: e.data["difference"] for e in events if "difference" in e.data}
    assert {"prepare-lifting", "lift", "equalize-channels"} <= found.keys()
    assert 0 < found["equalize-channels"] < 1e-5


def test_a_users_pass_runs_and_fails_by_name_if_it_changes_the_result(cnn, own_registry):
    @rewrites(ops.Conv)
    def drop_relu(op, b):
        return b.emit(op.detached(clamp=None), *op.operands) if op.clamp else None

    tosaq.register_pass("drop-relu", lambda graph: apply_rules(graph, [drop_relu]), priority=305)
    assert "low_accuracy" in warned(convert(cnn, effort="fast"))
    with pytest.raises(tosaq.TosaqError, match="'drop-relu' changed an output"):
        convert(cnn, check_passes=True)
    rescued = convert(cnn, check_passes=True, passes={"drop-relu": "fallback"})
    assert list(warned(rescued)) == ["pass_rolled_back"]
    assert judged(cnn, rescued) > 25


def test_a_tflite_job_never_imports_tensorflow(cnn):
    job = f"import sys, numpy, tosaq; tosaq.quantize({str(cnn)!r}, numpy.ones((2, 10, 10, 3)))"
    check = "assert 'tensorflow' not in sys.modules"
    done = subprocess.run([sys.executable, "-c", f"{job}; {check}"], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_a_target_judges_a_formula_by_its_parts(tmp_path):
    file = LiteFile()
    y = file.op("LOG_SOFTMAX", file.input("image", IMAGE), name="y", shape=IMAGE)
    path = file.save(tmp_path / "m", y)
    result = convert(path, target="ethos-u55")
    assert result.report["vela"]["cycles"] > 0
    assert judged(path, result) > 35


@pytest.mark.parametrize("chosen", [{"scheme": "float32"}, {"verify_samples": 0}])
def test_a_loop_is_held_to_its_limit_in_calibration_and_in_verification(tmp_path, chosen):
    made = CASES["loop_of_unknown_length"].make(tmp_path, "loop")
    samples = [sample | {"x0": np.int32(500)} for sample in made.samples]
    with pytest.raises(tosaq.TosaqError, match="did not end within 50 steps"):
        tosaq.quantize(made.path, samples, chosen, limits=tosaq.Limits(loop_steps=50))


def test_preprocess_beside_arrays_is_not_ignored_in_silence(cnn):
    steps = {"resize": "none", "scale": 2, "channels": "rgb"}
    chosen = {"scheme": "float32", "preprocess": steps}
    result = tosaq.quantize(cnn, options=chosen, evaluation=images(2))
    assert "preprocess" in warned(result)["option_ignored"]["detail"]


@pytest.mark.parametrize(
    ("given", "fields"),
    [
        ({"min_sqnr_db": 500}, {"min_sqnr_db": "it should be less than or equal to 120"}),
        ({"min_sqnr_db": {"y": 0}}, {"min_sqnr_db.y": "it should be greater than 0"}),
        ({"verify_samples": -1}, {"verify_samples": "it should be greater than or equal to 0"}),
        ({"states": [{"input": "h"}]}, {"states.0.output": "it is missing"}),
    ],
)
def test_a_wrong_option_gets_one_sentence_at_its_field(cnn, given, fields):
    with pytest.raises(tosaq.TosaqError) as refusal:
        tosaq.quantize(cnn, options=given)
    assert refusal.value.fields == fields


@pytest.mark.parametrize("priority", [202, 406, 455, 516, 526, 595, 615])
def test_a_users_pass_keeps_its_priority_and_its_changes_reach_the_file(
    cnn, own_registry, priority
):
    def rename(graph):
        for op in graph.walk():
            op.layer = op.layer.replace("net/stem", "renamed")

    tosaq.register_pass("rename", rename, priority=priority)
    result = convert(cnn)
    assert [each["name"] for each in result.report["passes"]].count("rename") == 1
    assert b"renamed" in result.artifacts["model.tosa.mlir"]
    assert b"net/stem" not in result.artifacts["model.tosa.mlir"]
