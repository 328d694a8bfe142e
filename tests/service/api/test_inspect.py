import gzip
import io
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import httpx
import numpy as np
import psutil
import pytest

from tests.service.harness import HeldJob, is_gone, refusal, until
from tests.service.tiny import MODEL, ROWS, SAMPLES, WEIGHTS
from tests.tosaq.data.test_project import zipped
from tosaq import Options
from tosaq.inspection import inspect_model


def inspect(service, model=MODEL, timeout=60, **options):
    data = {"options": json.dumps(options)}
    return service.http.post("/inspect", files={"model": model}, data=data, timeout=timeout)


def test_it_answers_as_the_library_while_all_workers_are_busy_and_keeps_nothing(steered, tmp_path):
    held = [HeldJob(steered, tmp_path) for _ in range(2)]
    for job in held:
        job.process()
    listed = [job["id"] for job in steered.http.get("/jobs").json()["jobs"]]
    stored = set(steered.data_dir.glob("store/*"))
    found = inspect(steered).raise_for_status().json()
    assert found == json.loads(json.dumps(asdict(inspect_model(MODEL, Options()))))
    assert (found["needs_calibration"], found["inputs"][0]["shape"]) == (True, [1, 8])
    assert inspect(steered, scheme="float32").json()["needs_calibration"] is False
    assert [job["id"] for job in steered.http.get("/jobs").json()["jobs"]] == listed
    assert set(steered.data_dir.glob("store/*")) <= stored
    for job in held:
        job.order()


def test_refusals(steered):
    assert refusal(inspect(steered, b"%PDF")) == (422, "invalid_model")
    assert refusal(inspect(steered, effort="most")) == (422, "invalid_options")
    assert refusal(steered.http.post("/inspect", files={"options": b"{}"})) == (
        422,
        "missing_model",
    )


def test_a_crash_of_the_parser_is_not_one_of_the_service(steered, tmp_path):
    (tmp_path / "order").write_text('"abort"')
    assert refusal(inspect(steered, signature=str(tmp_path))) == (422, "crashed")
    assert inspect(steered).status_code == 200


def test_a_client_that_leaves_stops_its_inspection(steered, tmp_path):
    with ThreadPoolExecutor(1) as thread:
        asking = thread.submit(inspect, steered, timeout=3, signature=str(tmp_path))
        until((tmp_path / "threads").exists)
        process = psutil.Process(int((tmp_path / "started").read_text()))
        with pytest.raises(httpx.ReadTimeout):
            asking.result()
    until(lambda: is_gone(process), seconds=10)


def test_a_jobs_model_is_inspected_where_it_is(steered):
    job = steered.wait(steered.submit(MODEL, scheme="float32"))
    for options, needs_calibration in ((b"", False), (b"{}", True)):
        answer = steered.http.post(f"/jobs/{job['id']}/inspect", files={"options": ("", options)})
        assert answer.json()["needs_calibration"] is needs_calibration
    assert steered.wait(steered.rerun(job["id"]).json()["id"])["status"] == "succeeded"


def test_a_survey_tells_what_an_upload_holds(steered):
    def survey(**files):
        return steered.http.post("/survey", files=files)

    assert survey(calibration=SAMPLES).json() == {"holds_images": False, "blocker": None}
    assert survey(evaluation=b"\0\1").json()["blocker"]["code"] == "invalid_evaluation"
    assert survey(project=zipped("a/m.tflite", MODEL)).json() == {
        "model": {"path": "a/m.tflite"},
        "calibration": None,
        "evaluation": None,
        "left_out": [],
    }
    for project in (MODEL, zipped("rows.npy", SAMPLES), gzip.compress(SAMPLES)):
        assert refusal(survey(project=project))[0] == 422
    assert refusal(survey(project=MODEL, evaluation=SAMPLES)) == (422, "invalid_request")


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"max_top1_drop": 5}, None),
        ({"min_sqnr_db": {"y": 20}}, None),
        ({"min_sqnr_db": {"unknown": 20}}, "invalid_options"),
        ({"outputs": ["unknown"]}, "invalid_options"),
    ],
)
def test_the_blocker_is_the_error_of_the_job(steered, options, code):
    labelled = io.BytesIO()
    np.savez(labelled, x=ROWS, labels=(ROWS @ WEIGHTS.T).argmax(1))
    files = {"model": MODEL, "calibration": SAMPLES, "evaluation": labelled.getvalue()}
    job = steered.http.post("/quantize", files=files, data={"options": json.dumps(options)})
    error = steered.wait(job.json()["id"])["error"]
    assert inspect(steered, **options).json()["blocker"] == error
    assert (error and error["code"]) == code


def test_minimize_without_a_goal_is_refused_at_once(steered):
    for answer in (inspect(steered, minimize="flash"), steered.post(MODEL, minimize="flash")):
        assert refusal(answer) == (422, "invalid_options")
        assert list(answer.json()["fields"]) == ["minimize"]
