"""Starting a job."""

import io
import os
import re
import zipfile

import pytest
from playwright.sync_api import expect

from tests.service.page.driving import (
    answer_preprocessing,
    button,
    choose,
    choose_folder,
    command,
    drop,
    group,
    jobs_of_commands,
    open_job,
    photo,
    report_of,
    serve_json,
    shown_job,
    textbox,
    type_into,
)
from tests.service.tiny import MODEL, SAMPLES, image_model
from tests.tflite_files import LiteFile
from tosaq import Options


def blocked_model():
    file = LiteFile()
    kept = file.op("RELU", file.input("x", (1, 8)), shape=(1, 8), name='ke"pt]}')
    file.returns(file.op("Mystery", kept, shape=(1, 8), name="y"))
    return file.content()


def open_groups(page):
    expect(page.locator(".options")).to_be_visible()
    while (closed := page.locator("details:not([open]) summary:visible")).count():
        closed.first.click()


def type_pair(page, name, value):
    page.keyboard.type(name)
    page.keyboard.press("Tab")
    page.keyboard.type(value)


@pytest.fixture
def filled(page, form):
    choose(page, "Model", {"dense.tflite": MODEL})
    choose(page, "Calibration", {"rows.npy": SAMPLES})


def test_a_job_from_the_drop_to_the_download(page, steered, tmp_path):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(steered.url)
    button(page, "Quantize").click()
    expect(page.get_by_role("alert")).to_have_text("Choose a model first.")
    files = {"<b>dense.tflite": MODEL, "rows.npy": SAMPLES, "test rows.npy": SAMPLES}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    drop(page, "Model", *(tmp_path / name for name in files))
    expect(page.locator(".drop strong")).to_have_text(list(files))
    button(page, "Quantize").click()

    job = shown_job(page, steered)
    assert [job[f"{part}_name"] for part in ("model", "calibration", "evaluation")] == list(files)
    (sqnr,) = report_of(steered, job)["verification"]["sqnr_db"].values()
    figure = page.locator(".tile", has_text="SQNR").locator(".figure")
    assert float(figure.inner_text().removesuffix(" dB")) == pytest.approx(sqnr, abs=0.051)
    expect(page.locator("#jobs [aria-current=page] strong")).to_have_text("<b>dense.tflite")
    names = [record["name"] for record in steered.http.get(f"/jobs/{job['id']}/passes").json()]
    expect(page.locator(".passes .name")).to_have_text(names)
    with page.expect_download() as download:
        button(page, "Download model.tosa").click()
    assert download.value.path().read_bytes() == steered.download(job)["model.tosa"]
    assert all(url.removeprefix("blob:").startswith(steered.url) for url in requested)
    page.get_by_role("link", name="New job").click()
    expect(group(page, "Model")).to_contain_text("Drop a")


def test_the_form_and_its_commands_give_the_same_options(page, steered, form, tmp_path):
    files = {"Model": ("-it's; a.tflite", MODEL), "Calibration": ("rows, $1.npy", SAMPLES)}
    for zone, (name, content) in files.items():
        choose(page, zone, {name: content})
        (tmp_path / name).write_bytes(content)
    open_groups(page)
    offered = page.locator(".options .field:visible > code").all_inner_texts()
    assert sorted(offered) == sorted(Options.model_fields)
    page.get_by_label("fast").check()
    page.get_by_role("checkbox", name="check_passes").check()
    type_into(textbox(page, "verify_samples"), "3")
    button(page, "Add to rules").click()
    page.keyboard.type("y*")
    page.get_by_role("combobox", name="weights").select_option("per_tensor")
    button(page, "Add to input_shapes").click()
    type_pair(page, "x", "1, 8")
    reports = [report_of(steered, job) for job in jobs_of_commands(page, steered, tmp_path)]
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


def test_the_form_offers_options_that_it_has_never_heard_of(page, steered):
    schema, null = steered.http.get("/options").json(), {"type": "null"}
    by_name = {"type": "object", "additionalProperties": {"type": "number"}}
    schema["properties"] |= {
        "floor": {"anyOf": [{"type": "number"}, by_name, null], "default": None},
        "width": {"anyOf": [{"enum": [4, 8], "type": "integer"}, null], "default": None},
        "careful": {"type": "boolean", "default": True},
        "notes": {"type": "string", "contentMediaType": "text/plain", "default": ""},
    }
    serve_json(page, "**/options", schema)
    page.goto(steered.url)
    open_groups(page)
    type_into(textbox(page, "floor"), "30")
    expect(command(page)).to_contain_text("--floor 30")
    button(page, "Add to floor").click()
    type_pair(page, "y", "25")
    page.get_by_role("combobox", name="width").select_option("4")
    page.get_by_role("checkbox", name="careful").uncheck()
    type_into(textbox(page, "notes"), "[a]\nb=1")
    expect(command(page)).to_contain_text("--no-careful")
    page.get_by_label("curl", exact=True).check()
    sent = r'{"floor":{"y":25},"width":4,"careful":false,"notes":"[a]\nb=1"}'
    expect(command(page)).to_contain_text(sent)


def test_an_option_error_stands_at_its_field(page, filled):
    open_groups(page)
    for match in ("x", "y"):
        button(page, "Add to rules").click()
        page.keyboard.type(match)
    page.get_by_role("combobox", name="precision").first.select_option("int16")
    type_into(textbox(page, "max_top1_drop"), "500")
    page.locator("summary", has_text="Accuracy goal").click()
    button(page, "Quantize").click()
    expect(group(page, "max_top1_drop").get_by_role("alert")).to_contain_text("100")
    expect(group(page, "max_top1_drop").get_by_role("alert")).to_be_in_viewport()
    expect(textbox(page, "max_top1_drop")).to_be_focused()
    expect(group(page, "rules").get_by_role("alert")).to_contain_text("precision")
    expect(textbox(page, "match").last).to_have_attribute("aria-invalid", "true")


def test_a_folder_and_loose_images_go_up_as_from_a_shell(page, steered, form, tmp_path):
    deep = tmp_path / "my export" / "1"
    deep.mkdir(parents=True)
    for index in range(150):  # a browser lists a hundred entries at a time
        (deep / f"{index}.txt").touch()
    (deep / "model.tflite").write_bytes(image_model())
    drop(page, "Model", deep.parent)
    expect(group(page, "Model")).to_contain_text("my export/1/model.tflite")
    loose = {f"-{shade} a.png": photo(shade) for shade in (10, 100, 200)}
    for name, content in loose.items():
        (tmp_path / name).write_bytes(content)
    choose(page, "Calibration", loose)
    answer_preprocessing(page, "0.5")
    reports = [report_of(steered, job) for job in jobs_of_commands(page, steered, tmp_path)]
    button(page, "Quantize").click()

    (port,) = report_of(steered, shown_job(page, steered))["inputs"]
    assert port["scale"] == pytest.approx(100 / 255, rel=0.01)
    assert [report["inputs"] for report in reports] == [[port]] * 2
    expect(page.get_by_role("heading", level=1)).to_have_text("my export/1/model.tflite")
    expect(command(page)).to_contain_text("calibration=FOLDER")


def test_a_folder_of_images_asks_for_its_preprocessing(page, steered, form, tmp_path):
    deep = tmp_path / "photos" / ("long name ü " * 12)
    deep.mkdir(parents=True)
    for shade in (10, 100, 200):
        (deep / f"{shade}.png").write_bytes(photo(shade))
    choose(page, "Model", {"relu.tflite": image_model()})
    choose_folder(page, "Calibration", tmp_path / "photos")
    answer_preprocessing(page, "a lot")
    button(page, "Quantize").click()
    expect(group(page, "scale").get_by_role("alert")).to_contain_text("number")
    page.keyboard.press("Control+a")
    page.keyboard.type("0.5\n")
    (port,) = report_of(steered, shown_job(page, steered))["inputs"]
    assert port["scale"] == pytest.approx(100 / 255, rel=0.01)


def test_a_zip_is_asked_for_preprocessing_whose_effect_is_shown(page, form):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("a.png", photo(9))
    choose(page, "Calibration", {"photos.zip": packed.getvalue()})
    answer_preprocessing(page, "0.00392157")
    for name in ("mean", "std"):
        type_into(textbox(page, name), "127.5")
    explained = page.locator(".preprocess")
    expect(explained).to_contain_text("into \u22121 to \u22120.9922")
    expect(explained).to_contain_text("nearly constant")
    button(page, "\u22121 to 1").click()
    expect(explained.locator("strong")).to_have_text("\u22121 to 1")
    expect(explained).not_to_contain_text("nearly constant")
    expect(command(page)).to_contain_text('"resize":"crop","scale":1,"mean":[127.5],"std":[127.5]')
    button(page, "Add to classes").click()
    page.evaluate("names => navigator.clipboard.writeText(names)", "cat\nsea lion\n")
    page.keyboard.press("Control+v")
    expect(command(page)).to_contain_text('"classes":["cat","sea lion"]')
    for preset, channels in (("Caffe", "bgr"), ("0 to 1", "rgb")):
        button(page, preset).click()
        expect(command(page)).to_contain_text(f'"channels":"{channels}"')
    page.get_by_role("combobox", name="channels", exact=True).select_option("bgr")
    button(page, "Raw pixels").click()
    expect(command(page)).to_contain_text('"scale":1,"channels":"bgr"')
    choose(page, "Calibration", {"rows.npy": SAMPLES})
    expect(command(page)).not_to_contain_text("preprocess")


def test_a_chosen_model_is_inspected_and_its_way_out_is_offered(page, form):
    about = group(page, "About the model")
    choose(page, "Model", {"notes.tflite": b"no model at all"})
    expect(about.locator("p.bad")).to_be_visible()
    choose(page, "Model", {"blocked.tflite": blocked_model()})
    expect(about).to_contain_text("Mystery at 'y'")
    about.get_by_role("button", name=re.compile("^Set outputs")).click()
    expect(textbox(page, "outputs")).to_have_value('ke"pt]}')
    expect(about).to_contain_text("x0: float32 of shape (N, 8)")
    expect(about).to_contain_text("nothing blocks it")


def test_likely_state_can_be_declared(page, steered):
    found = steered.http.post("/inspect", files={"model": MODEL}).json()
    found |= {"likely_states": [{"input": "h_in", "output": "h_out"}], "resets_state": ["lstm"]}
    found["is_stream"] = True
    serve_json(page, "**/inspect", found)
    schema = steered.http.get("/options").json()
    pair = {
        "type": "object",
        "properties": {"input": {"type": "string"}, "output": {"type": "string"}},
    }
    schema["properties"].setdefault("states", {"type": "array", "items": pair, "default": []})
    serve_json(page, "**/options", schema)
    page.goto(steered.url)
    choose(page, "Model", {"dense.tflite": MODEL})
    for offer in ("Declare them as states", "Carry the state from call to call"):
        button(page, offer).click()
        expect(button(page, offer)).to_be_hidden()
    expect(command(page)).to_contain_text('"states":[{"input":"h_in","output":"h_out"}]')
    expect(command(page)).to_contain_text("--stateful")
    expect(group(page, "About the model")).to_contain_text("in time order")


def test_a_refusal_offers_its_suggestion(page, steered):
    open_job(page, steered, {"id": steered.submit(blocked_model(), SAMPLES)})
    expect(page.get_by_role("alert")).to_contain_text("Mystery at 'y'")
    button(page, "Run again as suggested").click()
    expect(page.locator("tbody th code")).to_have_text(["x", 'ke"pt]}'])


def test_a_rerun_adds_and_removes_files(page, steered):
    files = {"model": ("dense.tflite", MODEL), "evaluation": ("wrong.npy", b"wrong")}
    failed = steered.wait(steered.http.post("/quantize", files=files).json()["id"])
    open_job(page, steered, failed)
    page.get_by_role("link", name="Change its files or options").click()
    button(page, "Evaluation: Remove").click()
    choose(page, "Calibration", {"rows.npy": SAMPLES})
    button(page, "Run again").click()
    job = shown_job(page, steered, other_than=failed)
    names = [job[f"{part}_name"] for part in ("model", "calibration", "evaluation")]
    assert (job["status"], names) == ("succeeded", ["dense.tflite", "rows.npy", None])


def test_the_form_survives_a_look_at_a_job_and_a_canceled_upload(page, finished, filled):
    page.get_by_label("best").check()
    page.locator("#jobs li a").first.click()
    expect(button(page, "Delete")).to_be_visible()
    page.go_back()
    page.route("**/quantize", lambda route: None)
    button(page, "Quantize").click()
    with page.expect_event("requestfailed", lambda request: "quantize" in request.url):
        button(page, "Cancel the upload").click()
    expect(page.get_by_role("alert")).to_have_text("The upload was canceled.")
    expect(page.locator(".drop strong")).to_have_text(["dense.tflite", "rows.npy"])
    expect(page.get_by_label("best")).to_be_checked()


def test_a_lost_answer_makes_no_second_job(page, steered, finished):
    made = []

    def lose_the_answer(route):
        made.append(route.fetch().json()["id"])
        route.abort()

    page.route("**/jobs/*/rerun", lose_the_answer, times=1)
    page.goto(f"{steered.url}/#/jobs/{finished['id']}/rerun")
    button(page, "Run again").click()
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    button(page, "Run again").click()
    assert [shown_job(page, steered, other_than=finished)["id"]] == made


def test_a_file_that_changed_on_disk_is_named(page, filled, tmp_path):
    path = tmp_path / "rows.npy"
    path.write_bytes(SAMPLES)
    drop(page, "Evaluation", path)
    expect(group(page, "Evaluation")).to_contain_text("rows.npy")
    path.write_bytes(SAMPLES * 2)
    os.utime(path, (0, 86400))
    button(page, "Quantize").click()
    expect(page.get_by_role("alert")).to_contain_text("rows.npy changed on disk")


def test_a_job_that_is_known_to_fail_is_not_sent(page, form):
    sent = []
    page.on("request", lambda request: request.url.endswith("/quantize") and sent.append(request))

    def refused(reason):
        button(page, "Quantize").click()
        expect(page.locator(".actions > [role=alert]")).to_contain_text(reason)

    choose(page, "Model", {"blocked.tflite": blocked_model()})
    refused("Mystery at 'y'")
    choose(page, "Model", {"dense.tflite": MODEL})
    refused("needs calibration data")
    choose(page, "Calibration", {"rows.npy": b"\x00\x01 nothing of the kind"})
    refused("The calibration data")
    choose(page, "Calibration", {"rows.npy": SAMPLES})
    open_groups(page)
    type_into(textbox(page, "max_top1_drop"), "1")
    refused("max_top1_drop needs")
    textbox(page, "max_top1_drop").clear()
    page.get_by_role("combobox", name="minimize").select_option("flash")
    refused("Correct the marked options")
    expect(group(page, "minimize").get_by_role("alert")).to_contain_text("needs a goal")
    assert not sent


def test_back_gives_the_form_as_it_was_sent(page, steered, filled):
    page.get_by_label("fast").check()
    button(page, "Quantize").click()
    shown_job(page, steered)
    page.go_back()
    expect(page.locator(".drop strong")).to_have_text(["dense.tflite", "rows.npy"])
    expect(page.get_by_label("fast")).to_be_checked()


def test_a_second_model_inherits_only_what_suits_any_model(page, filled):
    page.get_by_label("fast").check()
    open_groups(page)
    button(page, "Add to outputs").click()
    page.keyboard.type("y")
    button(page, "Add to states").click()
    type_pair(page, "x", "y")
    before = command(page).inner_text()
    choose(page, "Model", {"other.tflite": MODEL})
    expect(command(page)).to_have_text(re.compile(r"other.tflite \\\s+--effort fast \\\s+--server"))
    button(page, "Use them again").click()
    expect(command(page)).to_have_text(before.replace("dense", "other"))


def test_run_again_has_the_models_card_and_an_empty_row_leaves_it(page, steered, finished):
    page.goto(f"{steered.url}/#/jobs/{finished['id']}/rerun")
    about = group(page, "About the model")
    expect(about).to_contain_text("x0: float32 of shape (N, 8)")
    open_groups(page)
    with page.expect_response(lambda answer: answer.status == 422):
        button(page, "Add to rules").click()
    expect(about).to_have_attribute("aria-busy", "false")
    expect(about).to_contain_text("x0: float32 of shape (N, 8)")


def test_run_again_keeps_the_stated_preprocessing(page, steered):
    stated = {"resize": "crop", "scale": 0.5, "channels": "grey"}
    job_id = steered.submit(image_model(), photo(9), preprocess=stated)
    page.goto(f"{steered.url}/#/jobs/{job_id}/rerun")
    choose(page, "Evaluation", {"a.png": photo(1), "b.png": photo(2)})
    expect(group(page, "Evaluation")).to_contain_text("Images, 2 files")
    button(page, "Evaluation: Remove").click()
    expect(command(page)).not_to_contain_text("evaluation")
    expect(command(page)).to_contain_text('"resize":"crop","scale":0.5,"channels":"grey"')


def test_an_unanswered_question_is_not_left_under_the_bar(page, filled):
    page.set_viewport_size({"width": 390, "height": 500})
    choose(page, "Calibration", {"a.png": photo(1)})
    resize = page.get_by_role("combobox", name="resize")
    resize.evaluate("select => scrollBy(0, select.getBoundingClientRect().top - 20)")
    button(page, "Quantize").dispatch_event("click")
    expect(resize).to_be_focused()
    assert group(page, "resize").bounding_box()["y"] > 52
    choose(page, "Model", {"other.tflite": MODEL})
    expect(page.get_by_role("checkbox", name="preprocess")).not_to_be_checked()
