"""Folders on the form: the service says what they hold, and the shown commands agree."""

import io
import zipfile

from playwright.sync_api import expect

from tests.service.harness import model_digests
from tests.service.page.driving import (
    answer_preprocessing,
    button,
    choose,
    choose_folder,
    command,
    drop,
    fail_once,
    group,
    jobs_of_commands,
    photo,
    report_of,
    shown_job,
)
from tests.service.tiny import MODEL, ROWS, SAMPLES, image_model, npy


def written(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def test_a_projects_commands_give_the_forms_model(page, steered, form, tmp_path):
    shades = {"train/valve": (10, 60), "train/pump": (100,), "test/0": (200,), "test/1": (250,)}
    photos = {f"data/{at}/{shade}.png": photo(shade) for at in shades for shade in shades[at]}
    files = photos | {"out/relu.tflite": image_model(), "data/val/1.png": photo(5)}
    choose_folder(page, "Model", written(tmp_path / "my project", files))
    names = [f"my project/{path}" for path in ("out/relu.tflite", "data/train/", "data/test/")]
    expect(page.locator(".drop strong")).to_have_text(names)
    expect(group(page, "Model")).to_contain_text("Not used as samples: my project/data/val/")
    answer_preprocessing(page, "1")
    by_tosaq, by_curl = jobs_of_commands(page, steered, tmp_path)
    button(page, "Quantize").click()

    job = shown_job(page, steered)
    assert model_digests(by_tosaq) == model_digests(by_curl) == model_digests(job)
    assert by_curl["calibration_name"] == job["calibration_name"] == names[1]
    report = report_of(steered, job)
    assert report["inputs"][0]["scale"] * 255 < 150  # of the training photos alone
    assert report["verification"]["samples"] == 2


def test_a_folder_with_only_a_saved_model_pb_goes_up_as_a_folder(page, steered, form, tmp_path):
    import tensorflow as tf

    module, spec = tf.Module(), tf.TensorSpec((1, 8), name="x")
    tf.saved_model.save(
        module, tmp_path / "whole", tf.function(tf.nn.relu).get_concrete_function(spec)
    )
    graph = (tmp_path / "whole/saved_model.pb").read_bytes()
    choose_folder(page, "Model", written(tmp_path / "export", {"saved_model.pb": graph}))
    expect(group(page, "About the model")).to_contain_text("nothing blocks it")
    expect(page.locator(".drop strong")).to_have_text(["export/"])


def test_a_plot_is_no_sample_and_a_failed_survey_can_be_repeated(page, form, tmp_path):
    files = {"m.tflite": MODEL, "calibration.npy": SAMPLES, "loss_curve.png": photo(1)}
    fail_once(page, "**/survey")
    drop(page, "Model", written(tmp_path / "p", files))
    button(page, "Try again").click()
    expect(page.locator(".drop strong")).to_have_text(["p/m.tflite", "p/calibration.npy"])
    expect(command(page)).not_to_contain_text("preprocess")


def test_a_folder_with_two_models_says_so(page, form, tmp_path):
    drop(page, "Model", written(tmp_path / "p", {"a.tflite": MODEL, "b.tflite": MODEL}))
    expect(group(page, "Model")).to_contain_text("2 models")


def test_a_zip_of_arrays_needs_no_preprocessing(page, steered, form):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for index, row in enumerate(ROWS):
            archive.writestr(f"rows/{index}.npy", npy(row))
    choose(page, "Model", {"dense.tflite": MODEL})
    choose(page, "Calibration", {"rows.zip": packed.getvalue()})
    button(page, "Quantize").click()
    job = shown_job(page, steered)
    assert (job["status"], job["options"]["preprocess"]) == ("succeeded", None)
