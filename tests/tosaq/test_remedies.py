"""A job with no option gives a usable model, or does not call it good."""

import numpy as np
import pytest

import tosaq
from tests.onnx_files import model_of, on_runtime, save
from tests.tflite_files import LiteFile, options, run_on_litert
from tests.tosaq.models import STATE, dense, images, leaky_integrator, on_reference_model, warned
from tosaq.report.advice import Adviser
from tosaq.search.judge import Judge

RELU = options("FullyConnected", fusedActivationFunction=1)


def network(path, rng, gains=(1, 1, 1), offsets=(0, 0, 0), means=0, spreads=1, last=None):
    """Eight features with those means and spreads, and outputs with those gains and offsets."""
    file, gains = LiteFile(), np.array(gains, "float32")
    first = (rng.normal(0, 0.5, (24, 8)) / spreads).astype("float32")
    bias = (0.1 - first @ np.broadcast_to(means, 8)).astype("float32")
    x = file.input("x", (1, 8))
    x = file.op("FULLY_CONNECTED", x, first, bias, options=RELU, name="hidden", shape=(1, 24))
    weights = rng.normal(0, 0.3, (len(gains), 24)) * gains[:, None]
    y = dense(file, x, weights, np.array(offsets, "float32"), name="logit" if last else "y")
    return file.save(path, file.op(last, y, name="y", shape=(1, len(gains))) if last else y)


def draw(count, seed, means=0, spreads=1):
    return np.random.default_rng(seed).normal(means, spreads, (count, 1, 8)).astype("float32")


def both(path, result, samples):
    """LiteRT's results for the source, and Arm's reference model's for ours."""
    fed = [{"x": x} for x in samples]
    runs = run_on_litert(path, fed), on_reference_model(result, fed)
    return (np.concatenate([row["y"] for row in each]).astype(float) for each in runs)


def worst_column(path, result, samples):
    truth, found = both(path, result, samples)
    return (10 * np.log10(truth.var(0) / ((truth - found) ** 2).mean(0))).min()


def applied(result):
    return [remedy["name"] for remedy in result.report["remedies"]]


def test_a_good_int8_model_stays_as_it_is(cnn):
    auto, int8 = (tosaq.quantize(cnn, images(60), {"scheme": s}) for s in ("auto", "int8"))
    assert auto.artifacts["model.tosa"] == int8.artifacts["model.tosa"]
    assert (auto.report["verdict"]["grade"], auto.report["remedies"]) == ("good", [])


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [({"offsets": (1013,) * 3}, "int16"), ({"gains": (500, 1, 0.01)}, "int32")],
)
def test_an_offset_or_a_larger_column_hides_nothing_and_is_cured(tmp_path, shape, dtype):
    path = network(tmp_path / "m", np.random.default_rng(0), **shape)
    strict = tosaq.quantize(path, draw(100, 1), {"scheme": "int8"}, evaluation=draw(60, 2))
    told, verdict = strict.report["verification"], strict.report["verdict"]
    assert told["worst"]["sqnr_db"] > 25 and verdict["grade"] == "bad"
    assert told["column_sqnr_db"]["y"] == told["weakest"]["sqnr_db"]
    assert told["weakest"]["sqnr_db"] == pytest.approx(
        worst_column(path, strict, draw(60, 2)), abs=0.02
    )
    assert strict.report["outputs"][0]["dtype"] == "int8"

    (advice,) = verdict["advice"]
    events = []
    auto = tosaq.quantize(path, draw(100, 1), None, events.append, evaluation=draw(60, 2))
    assert advice == {
        "options": {"scheme": "auto"},
        "sqnr_db": auto.report["verification"]["weakest"]["sqnr_db"],
        "grade": "good",
    }
    assert applied(auto) == ["widen-outputs"]
    assert auto.report["outputs"][0]["dtype"] in (dtype, "int32")
    assert worst_column(path, auto, draw(60, 3)) > 20
    (shown,) = (e.data for e in events if e.data.get("name") == "apply-remedies")
    assert auto.report["outputs"][0]["dtype"].replace("int", "i") in shown["diff"].replace(
        "int", "i"
    )


def test_features_of_unlike_size_get_a_wide_input(tmp_path):
    units = {"means": [1013, 21, 45, 0.02] * 2, "spreads": [8, 4, 15, 0.01] * 2}
    path = network(tmp_path / "m", np.random.default_rng(0), **units)
    result = tosaq.quantize(path, draw(150, 1, **units))
    assert applied(result) == ["widen-inputs"]
    assert result.report["remedies"][0]["gain_db"] > 15
    assert worst_column(path, result, draw(60, 2, **units)) > 20


@pytest.mark.parametrize("row", range(3))
def test_a_glitch_is_left_out_by_name_wherever_the_split_would_put_it(tmp_path, row):
    path, samples = network(tmp_path / "m", np.random.default_rng(0)), draw(100, 1)
    place = int(np.random.default_rng(0).permutation(100)[[0, 60, 99][row]])
    samples[place] *= 100
    result = tosaq.quantize(path, samples)
    assert applied(result) == ["leave-out-glitches"]
    assert f"[{place}]" in result.report["remedies"][0]["detail"]
    assert result.report["verdict"]["grade"] == "good"
    assert worst_column(path, result, draw(60, 2)) > 20


def test_many_loud_samples_are_data_and_hide_no_quiet_one(tmp_path):
    path, samples = network(tmp_path / "m", np.random.default_rng(0)), draw(200, 1)
    samples[::12] *= 40
    strict = tosaq.quantize(path, samples, {"scheme": "int8"}, evaluation=samples).report
    assert strict["verification"]["worst"]["sqnr_db"] > 20
    assert strict["verification"]["weakest"]["measure"] == "typical"
    assert strict["verdict"]["grade"] != "good"
    result = tosaq.quantize(path, samples)
    assert "widen-tensors" in applied(result) and "leave-out-glitches" not in applied(result)
    assert min(worst_column(path, result, draw(40, 2) * gain) for gain in (1, 20)) > 20


def test_a_budget_takes_back_a_remedy_that_does_not_fit(cnn):
    samples, chosen = images(100), {"target": "ethos-u55", "effort": "fast"}
    free = tosaq.quantize(cnn, samples * np.resize([1] * 9 + [30], (100, 1, 1, 1)), chosen).report
    (wider,) = (each for each in free["remedies"] if each["name"] == "widen-tensors")
    assert wider["cost"]["cycles"] > 0
    most = free["vela"]["cycles"] - wider["cost"]["cycles"]
    chosen["max_cycles"] = most
    bound = tosaq.quantize(cnn, samples * np.resize([1] * 9 + [30], (100, 1, 1, 1)), chosen).report
    assert bound["budget"]["met"] and bound["vela"]["cycles"] <= most
    assert "widen-tensors" not in [each["name"] for each in bound["remedies"]]


@pytest.mark.parametrize("chosen", [{"effort": "best"}, {"min_sqnr_db": 45}, {"max_flash_kib": 2}])
def test_the_verdicts_samples_take_no_part_in_any_choice(tmp_path, chosen):
    path, samples = network(tmp_path / "m", np.random.default_rng(0), (90, 1, 1)), draw(96, 1)
    other = samples.copy()
    held_out = np.random.default_rng(0).permutation(96)[-32:]
    other[held_out] = draw(32, 2) * 1.5
    first, second = (tosaq.quantize(path, each, chosen) for each in (samples, other))
    assert first.artifacts["model.tosa"] == second.artifacts["model.tosa"]
    told = first.report["verification"]
    assert told["samples"] == told["unseen_samples"] == 32
    assert told["sqnr_db"] != second.report["verification"]["sqnr_db"]


def test_a_goal_searches_on_one_half_of_the_evaluation_data_only(tmp_path, monkeypatch):
    path, asked, scores = network(tmp_path / "m", np.random.default_rng(0)), set(), Judge.scores

    def watched(judge, candidate, samples):
        asked.update(samples.rows)
        assert asked.isdisjoint(judge.compiler.samples.splits.verdict.rows)
        return scores(judge, candidate, samples)

    monkeypatch.setattr(Judge, "scores", watched)
    report = tosaq.quantize(path, draw(50, 1), {"min_sqnr_db": 36}, evaluation=draw(80, 2)).report
    assert len(asked) == report["verification"]["samples"] == 40


def test_a_stream_is_judged_on_its_last_steps(tmp_path):
    steps = np.random.default_rng(0).normal(size=(2, 96, 4)).astype("float32")
    steps[1, :64] = steps[0, :64]
    path = leaky_integrator(tmp_path / "m")
    first, second = (tosaq.quantize(path, each, {"states": [STATE]}) for each in steps)
    assert first.artifacts["model.tosa"] == second.artifacts["model.tosa"]
    assert first.report["verification"]["unseen_samples"] == 32


def test_the_search_meets_the_quiet_end_of_a_long_stream(tmp_path):
    file, rng = LiteFile(), np.random.default_rng(0)
    x, state = file.input("x", (1, 4)), file.input("state", (1, 4))
    after = file.op("ADD", file.op("MUL", state, [0.2], shape=(1, 4)), x, name="next", shape=(1, 4))
    path = file.save(tmp_path / "m", dense(file, after, rng.normal(size=(3, 4)), name="y"), after)
    steps = rng.normal(size=(1600, 4)).astype("float32")
    steps[450:] *= 0.02
    result = tosaq.quantize(path, steps, {"states": [STATE]})
    assert applied(result) and result.report["verdict"]["grade"] == "good"


def test_quiet_samples_that_only_the_verdict_meets_are_named_as_the_cause(tmp_path, monkeypatch):
    monkeypatch.setattr(Adviser, "advice", lambda _: [])  # as for a model too large to run again
    file, unseen = LiteFile(), draw(40, 2)
    weights = np.random.default_rng(0).normal(size=(3, 8))
    path = file.save(tmp_path / "m", dense(file, file.input("x", (1, 8)), weights, name="y"))
    unseen[10:] *= 0.02
    verdict = tosaq.quantize(path, draw(400, 1), evaluation=unseen).report["verdict"]
    assert verdict["grade"] != "good" and "it is the quiet ones that lose" in verdict["detail"]


def test_the_effort_fast_runs_no_large_model_again(tmp_path, monkeypatch):
    reruns = []
    monkeypatch.setattr(Adviser, "_rerun", lambda _, options: reruns.append(options))
    file, weights = LiteFile(), np.random.default_rng(0).normal(size=(1500, 1500))
    path = file.save(tmp_path / "m", dense(file, file.input("x", (1, 1500)), weights, name="y"))
    seen, unseen = np.random.default_rng(0).normal(size=(2, 30, 1, 1500)).astype("float32")
    verdict = tosaq.quantize(path, seen, {"effort": "fast"}, evaluation=unseen / 30).report[
        "verdict"
    ]
    assert verdict["grade"] != "good" and "The effort fast" in verdict["detail"]
    assert not reruns
    tosaq.quantize(path, seen, evaluation=unseen / 30)
    assert {"effort": "best"} in reruns


def test_samples_too_few_to_split_give_no_grade(tmp_path):
    result = tosaq.quantize(network(tmp_path / "m", np.random.default_rng(0)), draw(5, 1))
    assert result.report["verification"]["unseen_samples"] == 0
    assert result.report["verdict"]["grade"] == "unknown"
    assert "too few to split" in result.report["verdict"]["detail"]


def test_a_probability_that_no_sample_raises_is_neither_condemned_nor_widened(tmp_path):
    path = network(tmp_path / "m", np.random.default_rng(0), [1], [-14], last="LOGISTIC")
    result = tosaq.quantize(path, draw(100, 1))
    assert (result.report["verdict"]["grade"], applied(result)) == ("good", [])
    assert "No sample raises the output 'y'" in result.report["verdict"]["detail"]
    assert "low_accuracy" not in warned(result)


def test_padding_that_a_mask_marks_counts_for_nothing(tmp_path):
    """The padded steps' results are loud and exact, and would hide the real steps' errors."""
    file, shape = LiteFile(), (1, 6, 4)
    x, mask = file.input("x", shape), file.input("attention_mask", (1, 6))
    steps = file.op("RESHAPE", mask, np.int32([1, 6, 1]), shape=(1, 6, 1))
    loud = file.op("MUL", file.op("SUB", steps, [1.0], shape=(1, 6, 1)), [-200.0], shape=(1, 6, 1))
    path = file.save(tmp_path / "m", file.op("ADD", x, loud, name="y", shape=shape))
    samples = {
        "x": np.random.default_rng(0).normal(size=(60, *shape)),
        "attention_mask": np.broadcast_to(np.float32([1, 1, 1, 0, 0, 0]), (60, 1, 6)),
    }
    told = tosaq.quantize(path, samples, {"scheme": "int8"}).report["verification"]
    assert told["padding_mask"] == "attention_mask"
    assert told["weakest"]["sqnr_db"] < 20 < 40 < told["sqnr_db"]["y"]


@pytest.mark.parametrize("seed", range(16))
def test_good_is_never_wrong_on_fresh_samples(tmp_path, seed):
    rng = np.random.default_rng(seed)
    is_detector, count = seed % 2, int(rng.integers(1, 5))
    spreads = 10 ** rng.uniform(-2, 1, 8) if rng.random() < 0.5 else np.ones(8)
    units = {"means": spreads * rng.choice([0, 3, 100], 8), "spreads": spreads}
    if is_detector:
        gains, offsets = rng.uniform(1, 3, count), rng.uniform(-9, -2, count)
    else:
        gains = 10 ** rng.uniform(-2, 2, count)
        offsets = gains * rng.choice([0, 10, 500], count)
    path = network(
        tmp_path / "m", rng, gains, offsets, last="LOGISTIC" if is_detector else None, **units
    )
    samples, fresh = draw(120, seed + 100, **units), draw(120, seed + 200, **units)
    if rng.random() < 0.3:
        samples[rng.integers(120)] += 60 * spreads.astype("float32")
    scheme = "int8" if seed % 4 > 1 else "auto"
    result = tosaq.quantize(path, samples, {"scheme": scheme, "passes": {"diagnose": "disabled"}})
    grade = result.report["verdict"]["grade"]
    assert grade == "good" or scheme == "int8"
    if grade == "good":
        truth, found = both(path, result, fresh)
        spread = np.maximum(truth.std(0), 0.1 * is_detector)
        assert (np.sqrt(((truth - found) ** 2).mean(0)) < spread / 5).all()
        assert not is_detector or ((truth > 0.5) != (found > 0.5)).mean() < 0.03


def test_ports_in_unlike_units_that_are_joined(tmp_path):
    text = """(float[1,3] g, float[1,3] turn) => (float[] y) {
        both = Concat<axis=1>(g, turn) unit = Div(both, spreads)
        a = MatMul(unit, w) h = Relu(a) y = MatMul(h, v)
    }"""
    spreads = np.repeat([0.002, 300.0], 3)
    path = save(tmp_path, model_of(text, spreads=spreads, w=(6, 16), v=(16, 2)))
    rows = np.random.default_rng(0).uniform(-spreads, spreads, (220, 1, 6)).astype("float32")
    result = tosaq.quantize(path, {"g": rows[20:, :, :3], "turn": rows[20:, :, 3:]})
    fed = [{"g": x[:, :3], "turn": x[:, 3:]} for x in rows[:20]]
    truth = np.concatenate([on_runtime(path, each)[0] for each in fed])
    found = np.concatenate([each["y"] for each in on_reference_model(result, fed)])
    assert (applied(result), result.report["verdict"]["grade"]) == (["widen-inputs"], "good")
    assert (10 * np.log10(truth.var(0) / ((truth - found) ** 2).mean(0))).min() > 25
