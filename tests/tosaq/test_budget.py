import numpy as np
import pytest

import tosaq
from lowering.targets import TARGETS
from lowering.targets.vela import VelaSettings, compile_model
from tests.tflite_files import LiteFile, options
from tests.tosaq.models import IMAGE, convert, images, judged, warned
from tosaq.search.bisection import Path, first_enough

U55 = {"target": "ethos-u55"}
STEM, MIDDLE, HEAD = "net/stem/Conv2D", "net/middle/Conv2D", "y"


@pytest.fixture(scope="module")
def heavy(tmp_path_factory):
    """Its last layer is dense, so it holds most of the weights and the NPU waits for them."""
    rng, file = np.random.default_rng(0), LiteFile()
    x = file.input("image", IMAGE)
    how = options("Conv2D", strideW=1, strideH=1, fusedActivationFunction=1)
    for name, reads, count in ((STEM, 3, 32), (MIDDLE, 32, 8)):
        weights = rng.normal(0, (9 * reads) ** -0.5, (count, 3, 3, reads)).astype("float32")
        bias, shape = np.full(count, 0.3, "float32"), (*IMAGE[:3], count)
        x = file.op("CONV_2D", x, weights, bias, options=how, name=name, shape=shape)
    head, how = rng.normal(0, 0.05, (32, 800)).astype("float32"), options("FullyConnected")
    x = file.op("FULLY_CONNECTED", x, head, None, options=how, name=HEAD, shape=(1, 32))
    return file.save(tmp_path_factory.mktemp("heavy") / "heavy.tflite", x)


@pytest.fixture(scope="module")
def full(heavy):
    return convert(heavy, **U55).report["vela"]


@pytest.fixture(scope="module")
def smaller(heavy, full):
    events = []
    return convert(heavy, None, events.append, max_flash_kib=0.6 * full["flash_kib"], **U55), events


def learned_from_all(path, **chosen):
    """Without evaluation data, a budget would keep some calibration samples from the methods."""
    return tosaq.quantize(path, images(48), U55 | chosen, evaluation=images(4, seed=1))


def compiled(result, **settings):
    tosa = result.artifacts["model.tosa"]
    return compile_model(tosa, TARGETS["ethos-u55"], VelaSettings(**settings))


def widths(result):
    return {
        each["name"]: each["weight_bits"] for each in result.report["layers"] if each["weights"]
    }


def test_a_flash_budget_is_met_closely_and_keeps_int8(full, smaller):
    result, most = smaller[0], 0.6 * full["flash_kib"]
    budget, found = result.report["budget"], compiled(result)
    assert 0.97 * most < found.flash_kib <= most
    assert budget["reached"] == {k: getattr(found, k) for k in ("flash_kib", "sram_kib", "cycles")}
    assert budget["asked"] == {
        "max_flash_kib": most,
        "max_sram_kib": None,
        "max_cycles": None,
        "minimize": None,
    }
    assert budget["met"]
    assert budget["limiting_layers"] == []
    assert result.report["model"]["int16_share"] == 0


def test_a_budget_beats_one_width_for_all_at_the_same_flash(heavy):
    plain = convert(heavy, weight_bits=4, **U55)
    fitted = convert(heavy, max_flash_kib=plain.report["vela"]["flash_kib"], **U55)
    assert judged(heavy, fitted) > judged(heavy, plain) + 2


def test_the_points_stream_and_land_in_the_report(heavy, smaller):
    result, events = smaller
    points = result.report["budget"]["points"]
    streamed = [event.data for event in events if event.name == "point"]
    listed = [{k: v for k, v in point.items() if k != "chosen"} for point in points]
    assert sorted(streamed, key=lambda point: -point["flash_kib"]) == listed
    assert len(points) >= 4
    assert (
        points[0]["flash_kib"]
        == convert(heavy, max_flash_kib=1000, **U55).report["vela"]["flash_kib"]
    )
    (chosen,) = (point for point in points if point["chosen"])
    assert chosen["sqnr_db"] == pytest.approx(
        result.report["verification"]["sqnr_db"]["y"], abs=0.1
    )
    assert chosen["sqnr_db"] > points[-1]["sqnr_db"]


def test_the_options_of_a_point_run_the_job_at_that_point(heavy, smaller):
    report = smaller[0].report
    point = report["budget"]["points"][1]
    again = tosaq.quantize(heavy, images(48), report["options"] | point["options"]).report
    assert again["budget"]["reached"].items() <= point.items()


@pytest.mark.parametrize("target", ["tosa", "ethos-u55"])
def test_the_chosen_point_is_the_shipped_file_whatever_the_passes_states(heavy, target):
    chosen = {"target": target, "passes": {"clean-up-tosa": "fallback"}, "effort": "fast"}
    budget = convert(heavy, max_flash_kib=25, **chosen).report["budget"]
    (point,) = (point for point in budget["points"] if point["chosen"])
    assert budget["reached"].items() <= point.items()


def test_threads_change_nothing(heavy, smaller):
    again = tosaq.quantize(heavy, images(48), smaller[0].report["options"], threads=1)
    assert again.artifacts["model.tosa"] == smaller[0].artifacts["model.tosa"]


def test_a_roomy_budget_changes_nothing(heavy):
    plain, roomy = learned_from_all(heavy), learned_from_all(heavy, max_flash_kib=1000)
    assert roomy.artifacts["model.tosa"] == plain.artifacts["model.tosa"]
    assert plain.report["budget"] is None


def test_a_cycle_budget_takes_bits_only_where_they_cost_cycles(heavy, full):
    most = int(0.8 * full["cycles"])
    result = convert(heavy, max_cycles=most, **U55)
    assert 0.95 * most < compiled(result).cycles <= most
    assert widths(result)[HEAD] < widths(result)[MIDDLE]


def test_out_of_reach_gives_the_nearest_and_names_the_layer(heavy, full):
    result = convert(heavy, max_flash_kib=1, **U55)
    budget = result.report["budget"]
    assert not budget["met"]
    assert budget["limiting_layers"][0] == HEAD
    assert repr(HEAD) in warned(result)["budget_not_met"]["detail"]
    assert budget["reached"]["flash_kib"] < 0.4 * full["flash_kib"]
    assert result.report["verdict"]["grade"] != "good"


def test_sram_out_of_reach_costs_no_accuracy(heavy):
    result = learned_from_all(heavy, max_sram_kib=0.5)
    assert not result.report["budget"]["met"]
    assert result.artifacts["model.tosa"] == learned_from_all(heavy).artifacts["model.tosa"]


def test_the_final_compile_has_the_settings_that_met_the_sram_budget(heavy, full):
    least = compiled(convert(heavy, **U55), optimise="size").sram_kib
    most = (least + full["sram_kib"]) / 2
    report = convert(heavy, max_sram_kib=most, **U55).report
    assert least <= report["vela"]["sram_kib"] <= most < full["sram_kib"]
    assert report["budget"]["met"]
    assert "Vela" in report["budget"]["detail"]


def test_the_budget_comes_before_a_goal_that_needs_int16(heavy, full):
    most = compiled(convert(heavy, **U55), optimise="size").sram_kib
    result = convert(heavy, min_sqnr_db=70, max_sram_kib=most, verify_samples="auto", **U55)
    assert result.report["vela"]["sram_kib"] <= most
    assert "The budget sets the limit" in warned(result)["goal_not_met"]["detail"]


def test_an_sram_budget_narrows_what_is_int16(tmp_path):
    path = tmp_path / "formula.tflite"
    file, shape = LiteFile(), (1, 16, 16, 16)
    x = file.input("x", shape)
    square = file.op("MUL", x, x, options=options("Mul"), name="square", shape=shape)
    file.save(path, file.op("ADD", square, x, options=options("Add"), name="y", shape=shape))
    samples = np.random.default_rng(0).normal(size=(12, *shape[1:])).astype("float32")
    chosen = {"target": "ethos-u85", "vela": {"memory_mode": "Shared_Sram"}, "min_sqnr_db": 60}
    wide = convert(path, samples, **chosen).report
    most = 0.6 * wide["vela"]["sram_kib"]
    narrow = convert(path, samples, max_sram_kib=most, **chosen).report
    assert narrow["vela"]["sram_kib"] <= most
    assert narrow["model"]["int16_share"] < wide["model"]["int16_share"]


@pytest.mark.parametrize(("cost", "key"), [("flash", "flash_kib"), ("cycles", "cycles")])
def test_minimize_spends_what_the_goal_leaves(heavy, full, cost, key):
    result = convert(heavy, min_sqnr_db=22, minimize=cost, verify_samples="auto", **U55)
    assert result.report["goal"]["met"]
    assert 22 < judged(heavy, result) < 27
    assert result.report["vela"][key] < 0.85 * full[key]


def test_a_rule_keeps_a_layers_width_from_the_budget(heavy):
    rules = [{"match": "stem", "weight_bits": 8}, {"match": "middle", "weight_bits": 6}]
    found = widths(convert(heavy, max_flash_kib=12, rules=rules, **U55))
    assert (found[STEM], found[MIDDLE]) == (8, 6)
    assert found[HEAD] <= 4


def test_a_width_for_a_layer_without_weights_is_reported(heavy):
    result = convert(heavy, effort="fast", rules=[{"match": "input", "weight_bits": 4}])
    assert "'input'" in warned(result)["option_ignored"]["detail"]


@pytest.mark.parametrize("effort", ["fast", "balanced"])
def test_each_bit_of_width_is_accuracy_and_four_are_int4(heavy, effort):
    results = {bits: convert(heavy, weight_bits=bits, effort=effort) for bits in (2, 4, 5)}
    for bits, result in results.items():
        assert set(widths(result).values()) == {bits}
        assert (b"xi4>" in result.artifacts["model.tosa.mlir"]) == (bits <= 4)
        assert result.report["verification"]["reference_model_samples"] == 1
    two, four, five = (judged(heavy, result) for result in results.values())
    assert two + 6 < four < five - 3


def test_without_an_npu_flash_is_the_files_bytes(heavy):
    most = len(convert(heavy).artifacts["model.tosa"]) / 1024 - 10
    result = convert(heavy, max_flash_kib=most)
    size, budget = len(result.artifacts["model.tosa"]) / 1024, result.report["budget"]
    assert budget["reached"] == {"flash_kib": size, "sram_kib": None, "cycles": None}
    assert size <= most
    assert budget["met"]
    assert widths(result) == {STEM: 8, MIDDLE: 8, HEAD: 4}


def test_the_ram_of_a_tflite_is_a_limit(heavy):
    report = convert(heavy, target="tflite", max_sram_kib=1).report
    assert report["budget"]["reached"]["sram_kib"] * 1024 == report["firmware"]["ram_bytes"]
    assert not report["budget"]["met"]


def test_through_a_tflite_the_npu_still_meets_its_budget(heavy):
    report = convert(heavy, max_flash_kib=20, cpu_fallback=True, **U55).report
    assert 19 < report["vela"]["flash_kib"] <= 20


def test_a_file_with_its_own_codes_is_only_checked(heavy, tmp_path):
    lite = convert(heavy, target="tflite", max_flash_kib=5)
    assert not lite.report["budget"]["met"]
    assert "only checked" in warned(lite)["option_ignored"]["detail"]
    content = lite.artifacts["model.tflite"]
    result = tosaq.quantize(content, None, {"max_flash_kib": 5, "weight_bits": 4} | U55)
    idle = [w["detail"] for w in result.report["warnings"] if w["code"] == "option_ignored"]
    assert len(idle) == 2
    assert set(widths(result).values()) == {8}
    assert result.report["budget"]["limiting_layers"]


@pytest.mark.parametrize(
    "chosen",
    [
        {"minimize": "flash"},
        {"max_flash_kib": 0},
        {"max_sram_kib": 24},
        {"max_cycles": 10**9, "target": "tflite"},
        {"minimize": "cycles", "min_sqnr_db": 20},
        {"c_name": "wake word"},
        {"max_cycles": 10, "scheme": "float32"},
        {"weight_bits": 1},
        {"rules": [{"match": "stem", "weight_bits": 9}]},
    ],
)
def test_senseless_options_are_refused(heavy, chosen):
    with pytest.raises(tosaq.TosaqError) as refusal:
        convert(heavy, **chosen)
    assert refusal.value.code == "invalid_options"


@pytest.mark.parametrize("power", [1, 8, 1 / 8])
def test_the_bisection_finds_the_first_count_in_few_steps(power):
    path = Path(200, 32, lambda count: None)
    for first in range(202):
        asked = set()

        def excess(count, first=first, asked=asked):
            asked.add(count)
            return np.sign(first - count) * abs(first - count) ** power

        assert first_enough(path.stops, excess) == (first if first <= 200 else None)
        assert len(asked - set(path.stops)) <= 8
