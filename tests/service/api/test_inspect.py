import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import httpx
import psutil
import pytest

from tests.service.harness import HeldJob, is_gone, refusal, until
from tests.service.tiny import MODEL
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
