"""Reading a result."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.service.page.driving import (
    HOSTILE,
    button,
    capture_rerun,
    fail_once,
    open_job,
    report_of,
    serve_events,
    serve_json,
    serve_report,
    shown_job,
    type_into,
)
from tests.service.page.reports import POINTS, as_released, remedied_spotter, ruined_detector
from tests.service.tiny import MODEL, SAMPLES


def tile(page, label):
    return page.locator(".tile", has=page.locator("dt", has_text=label))


def row(page, heading):
    return page.locator("tr", has=page.get_by_role("rowheader", name=heading, exact=True))


@pytest.fixture
def ruined(page, steered, finished, report):
    serve_report(page, finished, ruined_detector(report))
    open_job(page, steered, finished)
    expect(page.locator(".verdict")).to_be_visible()


def test_a_ruined_model_leads_with_its_grade(page, ruined):
    grade = page.locator(".grade")
    expect(grade).to_be_in_viewport(ratio=1)
    expect(grade.locator("h2, p")).to_have_text(
        [
            "bad",
            "Top-1 falls from 97% to 22%. Try int16x8.",
            "No model fits in 50 KiB of flash.",
            "The output 'found' is int16, not int8.",
        ]
    )
    expect(page.locator(".warnings li code")).to_have_text(["unlike_data", "batch_assumed"])
    expect(tile(page, "Top-1")).to_contain_text("18.2 to 26.3%")
    expect(tile(page, "worst output")).to_contain_text("4.2 dBfound: scores")
    expect(tile(page, "Size")).to_contain_text("60 KiB4.9\u00d7 smaller")
    expect(tile(page, "RAM")).to_contain_text("63 KiBthe budget counts 40 KiB of it")
    expect(row(page, "count")).to_contain_text("identical")
    expect(row(page, "boxes")).to_contain_text("30.4 dB")
    expect(page.locator(".board")).to_contain_text(
        re.compile("lacks GELU.*indices are not constant")
    )
    expect(page.locator(".ports")).to_contain_text("offsets 1013, 0 and the scales 8, 0.001")
    assert "120.0" not in page.locator("main").inner_text()
    for width in (1280, 1040, 360):
        page.set_viewport_size({"width": width, "height": 720})
        cycles = tile(page, "Cycles").locator(".figure")
        assert cycles.bounding_box()["height"] < 45
        assert cycles.evaluate("figure => figure.scrollWidth <= figure.clientWidth")
        assert page.evaluate("document.documentElement.scrollWidth") == width


def test_a_report_of_the_first_release_still_shows(page, steered, finished, report):
    old = as_released(report)
    old["verification"]["sqnr_db"] = {"y": 40.0, "count": 120.0}
    old["vela"] = {"accelerator": "ethos-u85-256", "cycles": 9, "sram_kib": 1, "flash_kib": 2}
    serve_report(page, finished, old)
    open_job(page, steered, finished)
    expect(page.locator(".grade h2")).to_have_text("unknown")
    expect(tile(page, "worst output").locator(".figure")).to_have_text("40.0 dB")
    expect(page.locator(".layer h3")).to_be_visible()
    assert not re.search("undefined|NaN|null", page.locator("main").inner_text())


def test_a_layer_named_like_a_script_is_text_and_can_be_widened(page, steered, finished, report):
    open_job(page, steered, finished, "pass=import")
    expect(page.locator(".diff")).to_contain_text(HOSTILE)
    type_into(page.get_by_label("Filter layers"), "<script")
    page.locator(".layers li button").click()
    expect(page.locator(".layer h3")).to_have_text(HOSTILE)
    (layer,) = (each for each in report["layers"] if each["name"] == HOSTILE)
    clips = [float(text.replace("\u2212", "-")) for text in page.locator(".clip").all_inner_texts()]
    assert clips == pytest.approx(layer["range"], rel=1e-3)
    assert page.locator(".plot rect").count() == np.count_nonzero(layer["histogram"]["counts"])
    button(page, "Follow through the passes").click()
    expect(page.locator(".heading-row").first).to_be_in_viewport()
    expect(page.locator(".diff")).to_contain_text("tosa.rescale")
    assert page.locator("main script, main img").count() == 0

    button(page, "Run again with this layer at int16").click()
    job = shown_job(page, steered, other_than=finished)
    after = report_of(steered, job)
    assert after["outputs"][0]["dtype"] == "int16"
    assert after["options"]["verify_samples"] == "auto"
    expect(page.locator(".layer header")).to_contain_text("int16")
    page.get_by_role("link", name="Run again…").click()
    expect(page.get_by_role("textbox", name="match")).to_have_value(HOSTILE)
    page.locator(f"#jobs a[href$='{job['id']}']").click()
    gain = after["verification"]["sqnr_db"][HOSTILE] - report["verification"]["sqnr_db"][HOSTILE]
    shown = row(page, "Change").locator(".good", has_text="dB").first.inner_text()
    assert float(shown.removesuffix(" dB")) == pytest.approx(gain, abs=0.051)


def test_any_two_jobs_can_be_compared(page, steered, finished, report):
    other = steered.wait(steered.submit(MODEL, SAMPLES, effort="fast"))
    mine, theirs = ruined_detector(report), ruined_detector(report)
    theirs["vela"] |= {"cycles": mine["vela"]["cycles"] * 2}
    theirs["firmware"] |= {"flash_bytes": 48 << 10, "ram_bytes": 42 << 10}
    serve_report(page, finished, mine)
    serve_report(page, other, theirs)
    open_job(page, steered, finished)
    page.get_by_label("Compare with").select_option(other["id"])
    for _ in ("chosen", "linked"):
        expect(row(page, "Change").locator(".good")).to_have_text(["\u221250.0%"])
        expect(row(page, "Change").locator(".bad")).to_have_text(["+25.0%", "+50.0%"])
        expect(page.locator(".compare .chip")).to_have_text(["effort: fast"])
        page.reload()
    steered.http.delete(f"/jobs/{other['id']}")
    page.reload()
    expect(page.locator(".compare")).to_contain_text("has been deleted")


@pytest.mark.parametrize(("digest", "caveat"), [("other", "different samples"), (None, "not say")])
def test_accuracy_is_compared_only_on_the_same_data(
    page, steered, finished, report, digest, caveat
):
    other = steered.wait(steered.submit(MODEL, SAMPLES, effort="fast"))
    mine, theirs = ruined_detector(report), ruined_detector(report)
    theirs["verification"]["data_sha256"] = digest
    theirs["verification"]["top1"]["quantized"] += 9.8
    serve_report(page, finished, mine)
    serve_report(page, other, theirs)
    open_job(page, steered, finished, f"compare={other['id']}")
    expect(page.locator(".compare footer")).to_contain_text(caveat)
    expect(row(page, "Change")).not_to_contain_text("9.8")


def test_remedies_and_advice_are_shown_and_the_advice_runs(page, steered, finished, report):
    serve_report(page, finished, remedied_spotter(report))
    asked = capture_rerun(page)
    open_job(page, steered, finished)
    expect(page.locator(".remedies li")).to_have_text(
        "+12.3 dBThe inputs are int16.Their features differ in size.+0.5 KiB of flash"
    )
    expect(tile(page, "SQNR")).to_contain_text("14.0 dBin column 2; 31.0 dB in all")
    expect(row(page, "audio")).to_contain_text("input of the front end")
    expect(row(page, "x")).to_contain_text("from the front end")
    expect(page.locator(".advice li")).to_contain_text("no max_flash_kibgave 28.5 dBgood")
    page.locator(".advice button").click()
    expect(page.locator("#toast")).to_have_text("Noted.")
    assert asked == [{"effort": "best"}]


@pytest.mark.parametrize(
    ("gain", "bits", "main"),
    [
        (3.5, 8, ["this layer at int16"]),
        (1.1, 8, []),
        (0.2, 4, ["its weights at 8 bits"]),
        (None, 8, []),
    ],
)
def test_a_layers_main_button_cures_its_cause(page, steered, finished, report, gain, bits, main):
    layer = report["layers"][-1] | {"error_share": 0.6, "int16_gain_db": gain, "weight_bits": bits}
    serve_report(page, finished, report | {"layers": [layer]})
    open_job(page, steered, finished)
    expect(button(page, "Run again with this layer at int16")).to_be_visible()
    expect(page.locator(".layer .primary")).to_have_text([f"Run again with {one}" for one in main])


def test_a_tap_chooses_the_nearest_of_points_that_overlap(page, steered, finished, report):
    ruined = ruined_detector(report)
    ruined["budget"]["points"].append(POINTS[2] | {"flash_kib": 80.4, "options": {}})
    serve_report(page, finished, ruined)
    asked = capture_rerun(page)
    open_job(page, steered, finished)
    covered = page.locator(".dots button").nth(1)
    covered.click(force=True)
    expect(page.locator(".readout")).to_contain_text("Flash 80 KiB")
    button(page, "Next point").click()
    expect(page.locator(".readout")).to_contain_text("Flash 80.4 KiB")
    button(page, "Previous point").click()
    button(page, "Run at this point").click()
    expect(page.locator("#toast")).to_have_text("Noted.")
    assert asked == [{"max_flash_kib": 80}]


def test_layers_that_share_a_name_are_told_apart(page, ruined):
    names, asked = page.locator(".layers .name"), capture_rerun(page)
    expect(names).to_have_text(["twin (1 of 2)", "twin (2 of 2)", "head"])
    page.get_by_label("Rank by").get_by_label("Cycles").check()
    names.first.click()
    page.reload()
    expect(names).to_have_text(["twin (2 of 2)", "head", "twin (1 of 2)"])
    expect(page.locator(".layer h3")).to_have_text("twin (2 of 2)")
    expect(page.locator(".layer h3")).to_be_in_viewport()
    expect(page.locator(".facts")).to_contain_text("Cycles900Weight bits5")
    button(page, "Run again with this layer at int16").click()
    expect(page.locator("#toast")).to_have_text("Noted.")
    assert asked == [{"rules": [{"match": "#b", "precision": "int16"}]}]


def test_a_budget_search_is_plotted_live_and_a_point_runs_by_key(page, steered, finished):
    options = finished["options"] | {"max_flash_kib": 50}
    running = finished | {"status": "running", "finished_at": None, "options": options}
    serve_json(page, f"**/jobs/{finished['id']}", running)
    serve_events(page, [("point", point) for point in POINTS])
    asked = capture_rerun(page)
    open_job(page, steered, finished)
    dots = page.locator(".dots button")
    expect(dots).to_have_count(3)
    xs, ys = np.transpose([(box["x"], box["y"]) for box in (d.bounding_box() for d in dots.all())])
    assert (xs[1] - xs[0]) / (xs[2] - xs[0]) == pytest.approx(20 / 60, abs=0.01)
    assert (ys[0] - ys[1]) / (ys[0] - ys[2]) == pytest.approx(18.5 / 25.5, abs=0.01)
    assert page.locator(".limit").bounding_box()["x"] < xs[0]
    page.get_by_label("Cost", exact=True).get_by_label("Flash").focus()
    for key in ("Tab", "Home", "ArrowRight"):
        page.keyboard.press(key)
    expect(page.locator(".readout")).to_contain_text(
        "31.0 dB · Top-1 93.0% · Flash 80 KiB · Cycles 2,300,000"
    )
    for key in ("End", "Enter"):
        page.keyboard.press(key)
    assert not asked
    button(page, "Run at this point").press("Enter")
    expect(page.locator("#toast")).to_have_text("Noted.")
    assert asked == [{"effort": "fast"}]


def test_the_list_tells_jobs_apart(page, steered, finished):
    options = finished["options"] | {
        "scheme": "auto",
        "target": "ethos-u55",
        "min_sqnr_db": {"y": 35},
    }
    job = finished | {"options": options, "verdict": {"grade": "doubtful", "detail": "So so."}}
    serve_json(page, "**/jobs?*", {"jobs": [job], "next": None})
    page.goto(steered.url)
    expect(page.locator("#jobs li")).to_contain_text(re.compile("doubtful.*ethos-u55 · y ≥ 35 dB$"))


def test_the_page_rounds_as_the_verdicts_sentence_does(page, steered):
    page.goto(steered.url)
    figures = [hundredths / 100 for hundredths in range(9800, 9900)]
    shown = page.evaluate(
        "async (all) => all.map((await import('./page/format.js')).tenths)", figures
    )
    assert shown == [f"{figure:.1f}" for figure in figures]


def test_what_fails_to_load_or_download_can_be_tried_again(page, steered, finished):
    for path in ("", "/artifacts/report.json", "/artifacts/model.tosa"):
        fail_once(page, f"**/jobs/{finished['id']}{path}")
    open_job(page, steered, finished)
    main = page.locator("main")
    expect(main.get_by_role("heading", level=1)).to_have_text("That did not load")
    button(main, "Try again").click()
    expect(main.locator(".retry")).to_contain_text("The store is away.")
    button(main, "Try again").click()
    button(page, "Download model.tosa").click()
    expect(main.get_by_role("alert")).to_contain_text("model.tosa did not download")
    with page.expect_download() as download:
        button(main, "Try again").click()
    assert download.value.path().read_bytes() == steered.download(finished)["model.tosa"]
    expect(main.get_by_role("alert")).to_be_hidden()


def test_a_point_of_a_real_search_can_be_run(page, steered):
    job = steered.wait(steered.submit(MODEL, SAMPLES, effort="fast", max_flash_kib=0.01))
    points = report_of(steered, job)["budget"]["points"]
    open_job(page, steered, job)
    expect(tile(page, "Budget")).to_contain_text("Not met")
    expect(page.locator(".dots button")).to_have_count(len(points))
    (chosen,) = (point for point in points if point["chosen"])
    as_small = [point for point in points if point["flash_kib"] <= chosen["flash_kib"]]
    assert chosen["sqnr_db"] == max(point["sqnr_db"] for point in as_small)
    page.locator(".dots button:not(.chosen)").last.press("Enter")
    button(page, "Run at this point").click()
    assert shown_job(page, steered, other_than=job)["status"] == "succeeded"
