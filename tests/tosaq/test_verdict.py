"""What a job says of its result must be what LiteRT and Arm's reference model show."""

import numpy as np
import pytest

import tosaq
from lowering.tosa.executor import Executor
from quant.measure.scores import Column, Comparison, Scores, wilson_interval
from tests.tflite_cases import CASES
from tests.tflite_files import LiteFile, options, run_on_litert
from tests.tosaq.models import (
    STATE,
    convert,
    decibels,
    dense,
    images,
    in_closed_loop,
    leaky_integrator,
    on_reference_model,
    rows,
    warned,
)

SAMPLES = images(120, seed=7)


@pytest.fixture(scope="module")
def labels(classifier):
    return np.array([row["y"].argmax() for row in run_on_litert(classifier, rows(SAMPLES))])


def evaluated(model, labels=None, calibration=None, count=None, **chosen):
    evaluation = {"image": SAMPLES[:count]} | ({} if labels is None else {"labels": labels[:count]})
    given = images(48) if calibration is None else calibration
    return tosaq.quantize(model, given, chosen, evaluation=evaluation)


def test_the_figures_are_those_of_the_reference_model_on_all_the_samples(classifier, labels):
    events = []
    evaluation = {"image": SAMPLES, "labels": labels}
    result = tosaq.quantize(classifier, images(48), None, events.append, evaluation=evaluation)
    told, found = result.report["verification"], on_reference_model(result, SAMPLES)
    truth = decibels(run_on_litert(classifier, rows(SAMPLES)), found)
    right = 100 * np.mean([row["y"].argmax() for row in found] == labels)
    assert (told["samples"], told["reference_model_samples"]) == (120, 1)
    assert told["worst"] == {"output": "y", "part": None, "sqnr_db": pytest.approx(truth, abs=0.02)}
    assert told["sqnr_interval_db"]["y"][0] < truth < told["sqnr_interval_db"]["y"][1]
    assert (
        told["top1"]["quantized"] == told["agreement"]["percent"] == pytest.approx(right, abs=0.01)
    )
    assert told["top1"]["interval"][0] < right <= told["top1"]["interval"][1]
    assert "verify" in {event.data["stage"] for event in events if event.name == "progress"}
    assert f"to {right:.1f}% on 120 evaluation samples" in result.report["verdict"]["detail"]


def test_the_grade_follows_what_top1_loses(tmp_path):
    """Its scores lie close together far from zero, so 20 dB do not save it."""
    file, x = LiteFile(), np.random.default_rng(0).normal(size=(300, 5)).astype("float32")
    scores = dense(file, file.input("x", (1, 5)), np.eye(5), np.full(5, 300, "float32"), name="y")
    path = file.save(tmp_path / "close.tflite", scores)
    evaluation = {"x": x[:120], "labels": x[:120].argmax(1)}
    narrow, wide = (
        tosaq.quantize(path, x[120:], {"scheme": scheme}, evaluation=evaluation).report
        for scheme in ("int8", "int16x8")
    )
    assert narrow["verification"]["worst"]["sqnr_db"] > 20
    assert (
        narrow["verification"]["top1"]["quantized"] < 95 < wide["verification"]["top1"]["quantized"]
    )
    assert (narrow["verdict"]["grade"], wide["verdict"]["grade"]) == ("bad", "good")


def test_the_interval_covers_the_true_figure_nineteen_times_in_twenty():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(400):
        drawn = [Comparison([s], [n / 1000], (0, 0)) for s, n in rng.chisquare(4, (40, 2))]
        ((low, high),) = Scores([Column("y")], drawn).interval_db()
        covered += low <= 30 <= high
    assert 0.92 < covered / 400 < 0.98
    assert wilson_interval(81, 263) == pytest.approx([25.53, 36.62], abs=0.01)  # Newcombe, 1998


def test_without_evaluation_data_it_judges_32_samples_that_it_held_out(classifier):
    report = tosaq.quantize(classifier, images(100)).report
    told = report["verification"]
    assert (told["data"], told["samples"], told["unseen_samples"]) == ("held_out", 32, 32)
    assert told["top1"] is None and told["agreement"]["percent"] > 50
    assert "32 held-out calibration samples" in report["verdict"]["detail"]


def test_a_handful_gives_no_top1_and_no_grade(classifier, labels):
    result = evaluated(classifier, labels, count=5)
    assert result.report["verification"]["top1"] is None
    assert "too_few_for_top1" in warned(result)
    assert result.report["verdict"]["grade"] == "unknown"
    assert convert(classifier, verify_samples=0).report["verdict"]["grade"] == "unknown"


def test_calibration_data_of_another_scale_is_bad_and_named_as_the_cause(classifier, labels):
    result = evaluated(classifier, labels, images(48) / 10, effort="fast")
    assert result.report["verdict"]["grade"] == "bad"
    assert result.report["warnings"][0]["severity"] == "high"
    assert warned(result)["inputs_saturate"]["detail"] in result.report["verdict"]["detail"]


def test_labels_past_the_classes_are_refused_and_wrong_ones_are_named(classifier, labels):
    with pytest.raises(tosaq.TosaqError, match=r"labels run .* 5 classes"):
        evaluated(classifier, np.full_like(labels, 5))
    result = evaluated(classifier, (labels + 1) % 5, effort="fast", max_top1_drop=50)
    assert "source_near_chance" in warned(result)
    assert result.report["verdict"]["grade"] != "good"


def test_one_differing_code_fails_the_job_as_our_fault(cnn, monkeypatch):
    run = Executor.run

    def off_by_one(self, inputs):
        (output,) = run(self, inputs)
        output.flat[7] ^= 1
        return [output]

    monkeypatch.setattr(Executor, "run", off_by_one)
    with pytest.raises(tosaq.TosaqError, match="fault of tosaq") as failure:
        convert(cnn, effort="fast")
    assert failure.value.code == "executor_mismatch"


def test_equal_codes_are_called_identical(tmp_path):
    file, codes = LiteFile(), {"dtype": "int8", "scale": 0.1}
    y = file.op("RELU", file.input("x", (1, 8), **codes), name="y", shape=(1, 8), **codes)
    report = tosaq.quantize(file.save(tmp_path / "m", y)).report
    assert report["verification"]["identical"] == ["y"]
    assert report["verdict"]["grade"] == "good"
    assert "identical" in report["verdict"]["detail"] and "120" not in report["verdict"]["detail"]


def test_an_output_of_unlike_parts_is_judged_by_its_worst(tmp_path):
    file = LiteFile()
    x = file.input("x", (1, 4))
    parts = file.op("MUL", x, [100.0], shape=(1, 4)), file.op("LOGISTIC", x, name="s", shape=(1, 4))
    how = options("Concatenation", axis=1)
    path = file.save(
        tmp_path / "m", file.op("CONCATENATION", *parts, options=how, name="y", shape=(1, 8))
    )
    samples = np.random.default_rng(0).normal(size=(40, 1, 4)).astype("float32")
    result = tosaq.quantize(path, samples, {"scheme": "int8"}, evaluation=samples)
    fed = [{"x": sample} for sample in samples]
    scores = [
        [{"y": row["y"][:, 4:]} for row in each]
        for each in (run_on_litert(path, fed), on_reference_model(result, fed))
    ]
    told = result.report["verification"]
    assert told["worst"] == {
        "output": "y",
        "part": "s",
        "sqnr_db": pytest.approx(decibels(*scores), abs=0.02),
    }
    assert told["sqnr_db"]["y"] > told["worst"]["sqnr_db"] + 20
    assert [(p["axis"], p["start"], p["stop"]) for p in told["parts"]["y"]] == [
        (1, 0, 4),
        (1, 4, 8),
    ]
    assert result.report["verdict"]["grade"] == "bad"


def test_a_declared_state_is_calibrated_and_judged_in_closed_loop(tmp_path):
    path = leaky_integrator(tmp_path / "m")
    steps, unseen = np.random.default_rng(0).normal(size=(2, 200, 4)).astype("float32")
    result = tosaq.quantize(path, steps, {"states": [STATE]}, evaluation=unseen)
    report, fed = result.report, [{"x": x[None]} for x in unseen]
    truth = decibels(in_closed_loop(path, unseen), on_reference_model(result, fed, streaming=True))
    assert report["verification"]["sqnr_db"] == {"y": pytest.approx(truth, abs=0.02)}
    assert "as a stream" in report["verdict"]["detail"]
    grids = {p["name"]: (p["scale"], p["zero_point"]) for p in report["inputs"] + report["outputs"]}
    assert grids["state"] == grids["next"]


def test_a_layer_that_takes_one_step_carries_its_state(tmp_path):
    made = CASES["rnn"].make(tmp_path, "rnn")
    samples = [{k: np.sin(x * (i + 1)) for k, x in made.samples[0].items()} for i in range(40)]
    reset = tosaq.quantize(made.path, samples, {"stateful": False})
    assert "stateful" in warned(reset)["state_not_carried"]["detail"]
    assert not reset.report["states"]
    carried = tosaq.quantize(made.path, samples, evaluation=samples)
    (name,) = carried.report["verification"]["sqnr_db"]
    streams = (
        run_on_litert(made.path, samples, streaming=True),
        on_reference_model(carried, samples, True),
    )
    truth = decibels(*([{"y": row[name]} for row in each] for each in streams))
    assert carried.report["verification"]["sqnr_db"][name] == pytest.approx(truth, abs=0.02)
    assert "state_not_carried" not in warned(carried)


def test_a_savedmodels_import_is_checked_where_that_is_allowed(tmp_path):
    import tensorflow as tf

    module = tf.Module()
    module.weights = tf.Variable(np.eye(4, dtype="float32"))
    module.slots = tf.Variable(np.ones((300, 300), "float32"))
    forward = tf.function(lambda x: tf.tanh(x @ module.weights), autograph=False)
    tf.saved_model.save(module, tmp_path, forward.get_concrete_function(tf.TensorSpec((1, 4))))
    samples = np.random.default_rng(0).normal(size=(40, 4))
    report = tosaq.quantize(tmp_path, samples, {"effort": "fast"}).report
    assert report["verification"]["import_check"]["samples"] == 2
    assert report["verification"]["import_check"]["sqnr_db"] > 100
    assert report["model"]["weight_bytes"] < 100 < 360_000 < report["model"]["source_bytes"]
    for report in (
        tosaq.quantize(tmp_path, samples, {"import_check": False}).report,
        tosaq.quantize(tmp_path, samples, limits=tosaq.Limits(runs_tensorflow=False)).report,
    ):
        assert report["verification"]["import_check"] is None
        assert "no framework has checked" in report["verdict"]["detail"]


def test_a_loaded_model_runs_singly_in_batches_and_as_a_stream(cnn, tmp_path):
    result = convert(cnn, effort="fast")
    result.save(tmp_path / "cnn")
    model, expected = tosaq.load(tmp_path / "cnn"), on_reference_model(result, SAMPLES[:9])
    np.testing.assert_array_equal(model.run(SAMPLES[0])["y"], expected[0]["y"])
    np.testing.assert_array_equal(model.run_batch(SAMPLES[:9])["y"], [row["y"] for row in expected])
    for unfit in (SAMPLES[0].transpose(), {"other": SAMPLES[0]}, SAMPLES[0] * np.nan):
        with pytest.raises(tosaq.TosaqError, match="'image'"):
            model.run(unfit)

    steps = np.random.default_rng(0).normal(size=(30, 4)).astype("float32")
    result = tosaq.quantize(leaky_integrator(tmp_path / "m"), steps, {"states": [STATE]})
    result.save(tmp_path / "stream")
    model = tosaq.load(tmp_path / "stream")
    expected = [row["y"] for row in on_reference_model(result, [{"x": x} for x in steps], True)]
    np.testing.assert_array_equal([model.run(x)["y"] for x in steps], expected)
    model.reset()
    np.testing.assert_array_equal(model.run_batch(steps)["y"], expected)


def test_a_goal_holds_for_every_output_or_for_those_that_it_names(tmp_path):
    rng, file = np.random.default_rng(0), LiteFile()
    y = dense(file, file.input("x", (1, 16)), rng.normal(size=(4, 16)), name="y")
    count = file.op(
        "ADD", file.input("step", (1,), "int32"), [1], name="next", shape=(1,), dtype="int32"
    )
    path = file.save(tmp_path / "m", y, count)
    samples = {"x": rng.normal(size=(100, 16)), "step": np.arange(100)}
    goal = tosaq.quantize(path, samples, {"min_sqnr_db": 70}).report["goal"]
    assert not goal["met"] and goal["worst_sqnr_db"] < 60
    assert "weights set the limit" in goal["detail"]
    offered = int(goal["detail"].split("A goal of ")[1].split()[0])
    by_name = {"min_sqnr_db": {"y": offered, "next": 100}}
    assert tosaq.quantize(path, samples, by_name).report["goal"]["met"]
    with pytest.raises(tosaq.TosaqError, match="names 'z'"):
        tosaq.quantize(path, samples, {"min_sqnr_db": {"z": 20}})


@pytest.mark.parametrize("target", ["tosa", "ethos-u55"])
def test_a_goal_that_int16x8_reaches_is_reached(classifier, target):
    wide = evaluated(classifier, scheme="int16x8", target=target).report["verification"]
    wanted = wide["sqnr_interval_db"]["y"][0] - 0.5
    result = evaluated(classifier, min_sqnr_db=wanted, target=target)
    truth = run_on_litert(classifier, rows(SAMPLES))
    assert result.report["goal"]["met"]
    assert decibels(truth, on_reference_model(result, SAMPLES)) >= wanted


def test_a_goal_may_be_the_users_own_function(cnn):
    truth = np.stack([row["y"] for row in run_on_litert(cnn, rows(SAMPLES[:20]))])

    def mean_error(model):
        return np.abs(model.run_batch(SAMPLES[:20])["y"] - truth).mean()

    errors = []
    easy = tosaq.quantize(cnn, images(48), goal=lambda m: not errors.append(mean_error(m)))
    hard = tosaq.quantize(cnn, images(48), goal=lambda m: mean_error(m) < 0.7 * errors[0])
    found = np.stack([row["y"] for row in on_reference_model(hard, SAMPLES[:20])])
    assert easy.report["goal"]["met"] and hard.report["goal"]["met"]
    assert easy.report["goal"]["int16_share"] < hard.report["goal"]["int16_share"]
    assert np.abs(found - truth).mean() < 0.7 * errors[0]
    with pytest.raises(tosaq.TosaqError, match="True or False"):
        tosaq.quantize(cnn, images(48), goal=mean_error)
