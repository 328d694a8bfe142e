from dataclasses import replace

import numpy as np
import pytest

import tosaq
from quant.measure.runner import Runner
from quant.methods.equalization import EqualizeChannels, equalization
from quant.methods.mse_ranges import LeastErrorRanges
from tests.tflite_files import LiteFile, options, run_on_litert
from tests.tosaq.models import (
    convert,
    decibels,
    dense,
    images,
    judged,
    on_reference_model,
    rows,
    warned,
)


def test_more_effort_is_more_accurate_and_equalization_is_why(cnn):
    fast, balanced, best = (
        judged(cnn, convert(cnn, effort=e)) for e in ("fast", "balanced", "best")
    )
    unequalized = judged(cnn, convert(cnn, passes={"equalize-channels": "disabled"}))
    assert balanced > unequalized + 6
    assert balanced > fast + 6
    assert best > balanced - 0.5


@pytest.mark.parametrize("name", ["correct-biases", "round-with-feedback"])
def test_a_weight_method_helps_where_weights_are_the_error(cnn, name):
    plain = {"scheme": "int16x8", "effort": "fast"}
    without = judged(cnn, convert(cnn, **plain))
    assert judged(cnn, convert(cnn, passes={name: "enabled"}, **plain)) > without + 1.5


def two_dense_layers(path, between):
    rng, file = np.random.default_rng(0), LiteFile()
    how = options("FullyConnected")
    first, second = np.eye(64, dtype="float32") * 30, rng.normal(size=(8, 64)).astype("float32")
    x = file.op(
        "FULLY_CONNECTED",
        file.input("x", (1, 64)),
        first,
        None,
        options=how,
        name="first",
        shape=(1, 64),
    )
    x = file.op(between, x, name="between", shape=(1, 64)) if between else x
    return file.save(
        path, file.op("FULLY_CONNECTED", x, second, None, options=how, name="y", shape=(1, 8))
    )


def layer(result, name):
    return next(each for each in result.report["layers"] if each["name"] == name)


def test_what_only_a_sigmoid_reads_is_clipped_or_carried_wide(tmp_path):
    path, samples = (
        two_dense_layers(tmp_path / "m", "LOGISTIC"),
        np.random.default_rng(0).normal(size=(40, 64)),
    )
    assert layer(convert(path, samples, effort="fast"), "first")["range"][1] > 90
    clipped = convert(path, samples, effort="fast", passes={"clip-to-consumers": "enabled"})
    assert 5 < layer(clipped, "first")["range"][1] < 8
    carried = convert(path, samples)
    assert layer(carried, "first")["dtype"] == "int16"
    assert b"i48" not in carried.artifacts["model.tosa.mlir"]
    assert layer(convert(path, samples, target="ethos-u85"), "first")["dtype"] == "int8"


def test_least_error_clips_a_long_tail_and_a_rule_decides_by_layer(tmp_path):
    path, samples = (
        two_dense_layers(tmp_path / "m", None),
        np.random.default_rng(0).laplace(size=(8000, 64)),
    )

    def top(**chosen):
        return layer(convert(path, samples, **chosen), "first")["range"][1]

    whole = top(effort="fast")
    assert top(effort="fast", rules=[{"match": "first", "range": "least_error"}]) < 0.95 * whole
    assert top(rules=[{"match": "first", "range": "minmax"}]) > 0.99 * whole


@pytest.mark.parametrize("chosen", [{"effort": "fast"}, {"effort": "best"}, {"scheme": "int16x8"}])
def test_the_simulation_agrees_with_the_reference_model(classifier, chosen, monkeypatch):
    graphs = []
    monkeypatch.setattr(
        "tosaq.report.layers.describe_layers", lambda graph, _: graphs.append(graph.clone()) or []
    )
    result, samples = convert(classifier, **chosen), images(24, seed=5)
    simulated = [{"y": Runner(graphs[0]).run([sample[None]])[0]} for sample in samples]
    real = on_reference_model(result, samples)
    assert decibels(real, simulated) > decibels(run_on_litert(classifier, rows(samples)), real) + 10


def test_a_goal_widens_only_as_far_as_it_must(cnn):
    results = [convert(cnn, images(100), min_sqnr_db=db, verify_samples=20) for db in (20, 44)]
    easy, hard = (result.report["goal"] for result in results)
    assert (easy["met"], easy["int16_share"]) == (True, 0)
    assert hard["met"]
    assert hard["int16_share"] > 0
    assert judged(cnn, results[1]) >= 44
    assert results[1].report["verification"]["data"] == "held_out"


def test_a_goal_is_never_claimed_out_of_reach_or_on_seen_samples(cnn):
    beyond = convert(cnn, min_sqnr_db=110)
    assert not beyond.report["goal"]["met"]
    assert "goal_not_met" in warned(beyond)
    assert judged(cnn, beyond) > judged(cnn, convert(cnn)) + 3
    assert not convert(cnn, images(3), min_sqnr_db=5).report["goal"]["met"]


def test_a_top1_goal_needs_labels_and_is_judged_on_the_half_that_it_did_not_see(classifier):
    with pytest.raises(tosaq.TosaqError, match="labels"):
        convert(classifier, max_top1_drop=1)
    samples = images(300, seed=7)
    labels = np.array([row["y"].argmax() for row in run_on_litert(classifier, rows(samples))])
    evaluation = {"image": samples, "labels": labels}
    report = tosaq.quantize(
        classifier, images(48), {"max_top1_drop": 5}, evaluation=evaluation
    ).report
    found = report["verification"]
    assert (found["data"], found["samples"], found["unseen_samples"]) == ("evaluation", 150, 150)
    assert found["top1"]["float"] == 100
    assert report["goal"]["met"]
    assert found["top1"]["quantized"] >= 95


def test_the_diagnosis_blames_the_right_layer_and_foretells_the_gain(cnn):
    plain = {"effort": "fast", "passes": {"diagnose": "enabled"}}
    result = convert(cnn, **plain)
    layers = result.report["layers"]
    worst = max(layers, key=lambda each: each["int16_gain_db"])
    assert sum(each["error_share"] for each in layers) == pytest.approx(1, abs=0.01)
    assert worst["name"] in ("net/stem/Conv2D", "net/dw/depthwise")
    widened = convert(cnn, rules=[{"match": worst["name"], "precision": "int16"}], **plain)
    gain = judged(cnn, widened) - judged(cnn, result)
    assert gain == pytest.approx(worst["int16_gain_db"], abs=2)
    assert gain > 1


def test_rules_match_by_part_of_a_name_or_by_op_and_the_later_wins(cnn):
    rules = [
        {"match": "conv", "weights": "per_tensor"},
        {"match": "net/*", "precision": "int16"},
        {"match": "mix", "precision": "int8"},
    ]
    layers = convert(cnn, rules=rules).report["layers"]
    assert [each["dtype"] for each in layers] == ["int8", "int16", "int16", "int8", "int8"]
    assert [each["weights"][9:] for each in layers[1:]] == ["tensor", "channel", "tensor", "tensor"]
    with pytest.raises(tosaq.TosaqError, match=r"'net/stern/Conv2D' matches no .*net/stem/Conv2D"):
        convert(cnn, rules=[{"match": "net/stern/Conv2D", "precision": "int16"}])


def test_odd_or_scarce_samples_are_named(cnn):
    samples = images(40)
    assert not warned(convert(cnn, samples))
    samples[[3, 17]] *= 255
    assert "[3, 17]" in warned(convert(cnn, samples, effort="fast"))["outlier_samples"]["detail"]
    assert "few_samples" in warned(convert(cnn, images(5), effort="fast"))


def test_a_dead_layer_is_named(tmp_path):
    file = LiteFile()
    x, relu = file.input("x", (1, 4)), options("Add", fusedActivationFunction=1)
    dead = file.op("ADD", x, [-10.0, -20, -30, -40], options=relu, name="dead", shape=(1, 4))
    y = file.op("ADD", x, dead, name="y", shape=(1, 4))
    found = warned(
        convert(file.save(tmp_path / "m", y), np.random.default_rng(0).normal(size=(30, 4)))
    )
    assert found["layer_never_fires"]["layer"] == "dead"


def test_a_method_that_hurts_is_dropped_with_a_word(cnn, monkeypatch):
    def starve(method, statistics, plan):
        return plan.with_groups(lambda g: replace(g, clipped=(-np.inf, g.observed[1] / 20)))

    monkeypatch.setattr(LeastErrorRanges, "apply", starve)
    result = convert(cnn)
    assert "'least-error-ranges' is left out" in warned(result)["method_dropped"]["detail"]
    assert judged(cnn, result) > judged(cnn, convert(cnn, effort="fast")) + 3
    insisted = convert(cnn, passes={"least-error-ranges": "enabled"})
    assert judged(cnn, insisted) < 10


def test_a_method_that_changes_the_float_results_is_caught_in_any_job(cnn, monkeypatch):
    def forget_a_source(method, statistics, plan):
        plan = equalization(statistics.model, statistics, plan)
        return replace(plan, factors=replace(plan.factors, sources=plan.factors.sources[1:]))

    monkeypatch.setattr(EqualizeChannels, "apply", forget_a_source)
    result = convert(cnn, effort="fast", passes={"equalize-channels": "enabled"})
    assert "would change this model's float" in warned(result)["method_dropped"]["detail"]
    assert result.artifacts["model.tosa"] == convert(cnn, effort="fast").artifacts["model.tosa"]


@pytest.mark.parametrize("chosen", [{"min_sqnr_db": 60}, {"scheme": "int16x8"}])
def test_an_embedding_table_stays_int8_when_activations_widen(tmp_path, chosen):
    rng, file = np.random.default_rng(0), LiteFile()
    table, ids = rng.normal(size=(4000, 32)).astype("float32"), file.input("ids", (8,), "int32")
    x = file.op("GATHER", table, ids, options=options("Gather"), name="embed", shape=(8, 32))
    path = file.save(tmp_path / "m", dense(file, x, rng.normal(size=(4, 32)), name="y"))
    samples = rng.integers(0, 4000, (60, 8)).astype("int32")
    result, fed = convert(path, samples, **chosen), [{"ids": sample} for sample in samples[:8]]
    assert result.report["model"]["tosa_bytes"] < 1.1 * table.size
    assert decibels(run_on_litert(path, fed), on_reference_model(result, fed)) > 35
