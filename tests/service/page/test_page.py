"""The page in a real browser, against a real service."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from ir.diff import unified_diff
from tests.service.harness import STEERED, HeldJob, serving
from tests.service.tiny import MODEL, SAMPLES, dense_model
from tests.tflite_files import LiteFile
from tosaq import Options

HOSTILE = "<script>alert(1)</script><img src=x onerror=alert(2)>"


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def choose(page, zone, name, content):
    picker = page.get_by_role("group", name=zone, exact=True).locator("input").first
    picker.set_input_files({"name": name, "mimeType": "", "buffer": content})


def shown_job(page, service):
    page.wait_for_url(re.compile(r"#/jobs/\w+"))
    return service.wait(re.search(r"#/jobs/(\w+)", page.url)[1])


def report_of(service, job):
    assert job["status"] == "succeeded", job["error"]
    return json.loads(service.download(job)["report.json"])


def reports_of_commands(page, service, folder):
    """Of the jobs that the page's two commands make in a shell."""

    def answer(tool, flag):
        page.get_by_label(tool, exact=True).check()
        command = ["bash", "-c", f"{page.locator('.command pre').inner_text()} {flag}"]
        path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        return json.loads(subprocess.check_output(command, cwd=folder, env=os.environ | path))

    by_curl = service.wait(answer("curl", "--silent")["id"])
    return answer("tosaq", "--json")["report"], report_of(service, by_curl)


@pytest.fixture(scope="module")
def finished(steered):
    return steered.wait(steered.submit(dense_model(HOSTILE), SAMPLES))


def test_a_job_from_the_drop_to_the_download(page, steered):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(steered.url)
    button(page, "Quantize").click()
    expect(page.get_by_role("alert")).to_have_text("Choose a model first.")

    make = """bytes => {
        const transfer = new DataTransfer();
        transfer.items.add(new File([new Uint8Array(bytes)], "<b>dense.tflite"));
        return transfer;
    }"""
    dropped = {"dataTransfer": page.evaluate_handle(make, list(MODEL))}
    page.get_by_role("group", name="Model").dispatch_event("drop", dropped)
    choose(page, "Calibration", "rows.npy", SAMPLES)
    button(page, "Quantize").click()

    job = shown_job(page, steered)
    (sqnr,) = report_of(steered, job)["verification"]["sqnr_db"].values()
    figure = page.locator(".tile", has_text="SQNR").locator(".figure")
    assert float(figure.inner_text().removesuffix(" dB")) == pytest.approx(sqnr, abs=0.051)
    expect(page.locator("#jobs [aria-current=page] strong")).to_have_text("<b>dense.tflite")
    names = [record["name"] for record in steered.http.get(f"/jobs/{job['id']}/passes").json()]
    expect(page.locator(".passes .name")).to_have_text(names)
    with page.expect_download() as download:
        button(page, "Download model.tosa").click()
    assert download.value.path().read_bytes() == steered.download(job)["model.tosa"]
    assert all(url.startswith(steered.url) for url in requested)


def test_the_form_and_its_commands_give_the_same_options(page, steered, tmp_path):
    page.goto(steered.url)
    files = {"Model": ("-it's; a.tflite", MODEL), "Calibration": ("rows, $1.npy", SAMPLES)}
    for zone, (name, content) in files.items():
        choose(page, zone, name, content)
        (tmp_path / name).write_bytes(content)
    page.get_by_text("More options").click()
    expect(page.locator(".options .field:visible > code")).to_have_count(len(Options.model_fields))
    page.get_by_label("fast").check()
    page.get_by_role("checkbox", name="check_passes").check()
    page.get_by_role("textbox", name="verify_samples").fill("3")
    button(page, "Add to rules").click()
    page.keyboard.type("y*")
    page.get_by_role("combobox", name="weights").select_option("per_tensor")
    button(page, "Add to input_shapes").click()
    page.keyboard.type("x")
    page.keyboard.press("Tab")
    page.keyboard.type("1, 8")
    reports = reports_of_commands(page, steered, tmp_path)
    button(page, "Quantize").click()

    options = Options(
        effort="fast",
        check_passes=True,
        verify_samples=3,
        rules=[{"match": "y*", "weights": "per_tensor"}],
        input_shapes={"x": [1, 8]},
    ).model_dump()
    assert shown_job(page, steered)["options"] == options
    assert [report["options"] for report in reports] == [options] * 2
    expect(page.locator(".verdict")).to_contain_text("only a rough figure")


def test_a_dropped_folder_goes_up_whole_and_so_it_does_from_a_shell(page, steered, tmp_path):
    deep = tmp_path / "my export" / "1"
    deep.mkdir(parents=True)
    for index in range(150):  # a browser lists a hundred entries at a time
        (deep / f"{index}.txt").touch()
    (deep / "model.tflite").write_bytes(MODEL)
    (tmp_path / "rows.npy").write_bytes(SAMPLES)
    page.goto(steered.url)
    zone = page.get_by_role("group", name="Model")
    box, browser = zone.bounding_box(), page.context.new_cdp_session(page)
    dragged = {"items": [], "files": [str(deep.parent)], "dragOperationsMask": 1}
    for step in ("dragEnter", "dragOver", "drop"):
        place = {"x": box["x"] + 9, "y": box["y"] + 9}
        browser.send("Input.dispatchDragEvent", {"type": step, "data": dragged, **place})
    expect(zone).to_contain_text("151 files")
    choose(page, "Calibration", "rows.npy", SAMPLES)
    button(page, "Quantize").click()

    outputs = report_of(steered, shown_job(page, steered))["outputs"]
    expect(page.get_by_role("heading", level=1)).to_have_text("my export/")
    reports = reports_of_commands(page, steered, tmp_path)
    assert [report["outputs"] for report in reports] == [outputs] * 2


def test_a_folder_of_images_asks_for_its_preprocessing(page, steered, tmp_path):
    file = LiteFile()
    file.returns(file.op("RELU", file.input("x", (1, 2, 4, 1)), shape=(1, 2, 4, 1), name="y"))
    deep = tmp_path / "photos" / ("long name ü " * 12)
    deep.mkdir(parents=True)
    for shade in (10, 100, 200):
        Image.new("L", (9, 9), shade).save(deep / f"{shade}.png")
    page.goto(steered.url)
    choose(page, "Model", "relu.tflite", file.content())
    picker = page.get_by_role("group", name="Calibration").locator("[webkitdirectory]")
    picker.set_input_files(tmp_path / "photos")
    page.get_by_role("combobox", name="resize").select_option("crop")
    page.get_by_role("combobox", name="channels").select_option("grey")
    page.get_by_role("textbox", name="scale").fill("a lot")
    button(page, "Quantize").click()
    expect(page.get_by_role("alert")).to_contain_text("preprocess.scale")
    page.get_by_role("textbox", name="scale").fill("0.5")
    button(page, "Quantize").click()
    (port,) = report_of(steered, shown_job(page, steered))["inputs"]
    assert port["scale"] == pytest.approx(100 / 255, rel=0.01)


def test_a_layer_named_like_a_script_is_text_and_can_be_widened(page, steered, finished):
    page.goto(f"{steered.url}/#/jobs/{finished['id']}?pass=import")
    expect(page.locator(".diff")).to_contain_text(HOSTILE)
    page.get_by_label("Filter layers").fill("<script")
    page.locator(".layers li button").click()
    expect(page.locator(".layer h3")).to_have_text(HOSTILE)
    assert page.locator("main script, main img").count() == 0
    (layer,) = (each for each in report_of(steered, finished)["layers"] if each["name"] == HOSTILE)
    clips = [float(text.replace("\u2212", "-")) for text in page.locator(".clip").all_inner_texts()]
    assert clips == pytest.approx(layer["range"], rel=1e-3)
    assert page.locator(".plot rect").count() == np.count_nonzero(layer["histogram"]["counts"])

    button(page, "Run again with this layer at int16").click()
    page.wait_for_url(re.compile("from="))
    before, after = report_of(steered, finished), report_of(steered, shown_job(page, steered))
    assert after["outputs"][0]["dtype"] == "int16"
    assert after["options"]["verify_samples"] == before["verification"]["samples"]
    expect(page.locator(".verdict")).to_contain_text("dB on the run before")
    expect(page.locator(".layer header")).to_contain_text("int16")
    page.get_by_role("link", name="Run again…").click()
    expect(page.get_by_role("textbox", name="match")).to_have_value(HOSTILE)


def test_a_refusal_offers_its_way_out(page, steered):
    file = LiteFile()
    kept = file.op("RELU", file.input("x", (1, 8)), shape=(1, 8), name='ke"pt]}')
    file.returns(file.op("Mystery", kept, shape=(1, 8), name="y"))
    page.goto(f"{steered.url}/#/jobs/{steered.submit(file.content(), SAMPLES)}")
    expect(page.get_by_role("alert")).to_contain_text("Mystery at 'y'")
    button(page, "Run again up to those outputs").click()
    expect(page.locator("tbody th")).to_have_text(["x", 'ke"pt]}'])


def test_a_live_job_is_followed_canceled_and_deleted(page, steered, tmp_path):
    held = HeldJob(steered, tmp_path)
    page.goto(f"{steered.url}/#/jobs/{held.id}")
    expect(page.locator(".diff .added").first).to_contain_text('input "x"')
    expect(page.locator(".pill")).to_have_text("running")
    button(page, "Cancel").click()
    expect(page.locator(".pill")).to_have_text("canceled")
    button(page, "Delete").click()
    button(page.get_by_role("dialog"), "Delete").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Quantize a model")
    page.go_back()
    expect(page.get_by_role("heading", level=1)).to_have_text("No such job")


def test_a_broken_event_stream_resumes(page, steered, finished):
    url, asked = f"/jobs/{finished['id']}", []
    whole = steered.http.get(f"{url}/events").text

    def cut_once(route):
        asked.append(route.request.headers["last-event-id"])
        route.continue_() if asked[1:] else route.fulfill(body=whole[: len(whole) // 2])

    page.route("**/events", cut_once)
    page.goto(f"{steered.url}/#{url}")
    names = [record["name"] for record in steered.http.get(f"{url}/passes").json()]
    expect(page.locator(".passes .name")).to_have_text(names)
    assert asked[0] == "0" and int(asked[1]) > 1


def test_a_huge_diff_is_searched_without_being_built(page, steered, tmp_path):
    before = [f'  %v{n + 1} = relu %v{n} : 8xf32 at "layer_{n}"' for n in range(5000)]
    diff = unified_diff(before, [line.replace("f32", "i8") for line in before], "large")
    record = {"index": 99, "name": "large", "state": "ran", "seconds": 1, "diff": diff}
    record |= {"ops_before": 5000, "ops_after": 5000, "rewrites": {"narrow": 5000}}
    held = HeldJob(steered, tmp_path, ["pass", record])
    page.goto(f"{steered.url}/#/jobs/{held.id}?pass=large")
    expect(page.locator(".pill")).to_have_text("succeeded")
    expect(page.locator(".about .chip")).to_have_text("narrow \u00d75,000")

    page.get_by_label("Search the diff").fill('layer_4990"')
    expect(page.locator(".tally")).to_have_text("1 of 2")
    page.keyboard.press("Enter")
    expect(page.locator(".current .added mark")).to_be_in_viewport()
    page.get_by_label("Side by side").check()
    expect(page.locator(".current .differs")).to_have_text(["8xf32", "8xi8"])
    expect(page.locator(".current .number")).to_have_text(["4991", "4991"])
    assert page.locator(".line").count() < 500


def test_the_keyboard_walks_the_passes_and_a_link_keeps_the_place(page, steered, finished):
    page.goto(f"{steered.url}/#/jobs/{finished['id']}")
    expect(page.locator(".passes [aria-current=true]")).to_be_visible()
    page.get_by_label("Filter layers").focus()
    for _ in ("the layers", "run again at int16", "the passes"):
        page.keyboard.press("Tab")
    page.keyboard.press("End")
    page.keyboard.press("ArrowUp")
    record = steered.http.get(f"/jobs/{finished['id']}/passes").json()[-2]
    expect(page.locator(".about h3")).to_have_text(record["name"])
    page.reload()
    expect(page.locator(".about h3")).to_have_text(record["name"])
    page.get_by_label("Whole graph").check()
    graph = steered.http.get(f"/jobs/{finished['id']}/passes/{record['index']}/ir").text
    expect(page.locator(".line code")).to_have_text(graph.splitlines())


def test_a_narrow_dark_screen(page, steered, finished):
    def brightness():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return max(map(int, re.findall(r"\d+", colour)))

    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    for route, part in (("", ".drop"), (f"jobs/{finished['id']}", ".line")):
        page.goto(f"{steered.url}/#/{route}")
        expect(page.locator(part).first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert brightness() < 50
    button(page, "Switch between light and dark").click()
    page.reload()
    assert brightness() > 200
    page.get_by_role("link", name="Jobs").click()
    expect(page.locator("#jobs li").first).to_be_in_viewport()


def test_keys(page, tmp_path):
    with serving(tmp_path, STEERED, workers=1, api_keys="secret") as service:
        page.goto(service.url)
        page.get_by_label("API key").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("dialog")).to_contain_text("not accepted")
        page.get_by_label("API key").fill("secret")
        page.keyboard.press("Enter")
        choose(page, "Model", "dense.tflite", MODEL)
        choose(page, "Calibration", "rows.npy", SAMPLES)
        button(page, "Quantize").click()
        with page.expect_download() as download:
            button(page, "Download report.json").click()
        report = json.loads(download.value.path().read_bytes())
        assert report == report_of(service, shown_job(page, service))
        assert "secret" not in page.content() + page.url
        button(page, "Forget key").click()
        expect(page.get_by_role("dialog")).to_be_visible()
