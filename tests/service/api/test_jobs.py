import hashlib
import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tosaq
from tests.service.harness import HeldJob, is_gone, model_digests, refusal, serving, until
from tests.service.tiny import MODEL, ROWS, SAMPLES, WEIGHTS, dense_model, npy

HOSTILE = '<script>"\\\r\nevent: status\ndata: {}\n\n\u2028\x00é'


@pytest.fixture(scope="module")
def done(steered):
    return steered.wait(steered.submit(MODEL, SAMPLES))


def stored_files(service):
    return {path for path in service.data_dir.glob("s*/**/*") if path.is_file()}


def test_a_job_gives_the_librarys_artifacts_and_they_compute_the_model(steered, done):
    from tosaq.runtime.artifact import Artifact

    files = steered.download(done)
    assert set(files) == {"model.tosa", "model.tosa.mlir", "model.scf.mlir", "report.json"}
    for artifact in done["artifacts"]:
        content = files[artifact["name"]]
        assert artifact["size"] == len(content)
        assert artifact["sha256"] == hashlib.sha256(content).hexdigest()
    assert files["model.tosa"] == tosaq.quantize(MODEL, ROWS).artifacts["model.tosa"]
    model = Artifact(files["model.tosa"], json.loads(files["report.json"]))
    (outputs,) = model.run([{"x": ROWS[:1]}])
    np.testing.assert_allclose(outputs["y"], ROWS[:1] @ WEIGHTS.T, atol=0.2)
    assert done["created_at"] <= done["started_at"] <= done["finished_at"]


def test_the_answer_names_the_job_and_its_files(steered):
    files = {"model": ("größe.tflite", MODEL), "calibration": ("c.npy", SAMPLES)}
    files["options"] = ("options.json", b'\xef\xbb\xbf{"effort": "fast"}')
    answer = steered.http.post("/quantize", files=files | {"evaluation": ("", b"")})
    job = answer.json()
    assert (answer.status_code, answer.headers["location"]) == (202, f"/jobs/{job['id']}")
    names = [job[f"{part}_name"] for part in ("model", "calibration", "evaluation")]
    assert names == ["größe.tflite", "c.npy", None]
    assert (job["status"], job["options"]["effort"]) == ("queued", "fast")
    assert steered.wait(job["id"])["status"] == "succeeded"


def test_events_replay_in_order_and_resume(steered, done):
    events = list(steered.events(done["id"]))
    assert [number for number, _, _ in events] == list(range(1, len(events) + 1))
    statuses = [data["status"] for _, name, data in events if name == "status"]
    assert statuses == ["queued", "running", "succeeded"]
    assert events[-1][1:] == ("status", done)
    announced = [data for _, name, data in events if name == "artifact"]
    assert announced == [artifact | {"attempt": 1} for artifact in done["artifacts"]]
    assert list(steered.events(done["id"], after=5)) == events[5:]
    assert list(steered.events(done["id"], after=len(events))) == []


def test_pass_records_diffs_and_ir(steered, done):
    url = f"/jobs/{done['id']}/passes"
    records = steered.http.get(url).json()
    assert records == [data for _, name, data in steered.events(done["id"]) if name == "pass"]
    (record,) = (record for record in records if record["name"] == "legalize-to-tosa")
    assert "@@" in record["diff"]
    assert steered.http.get(f"{url}/{record['index']}/diff").text == record["diff"]
    assert "tosa." in steered.http.get(f"{url}/{record['index']}/ir").text
    assert refusal(steered.http.get(f"{url}/999/ir")) == (404, "pass_not_found")
    for name in ("0.ir", "..%2Fmodel"):
        assert steered.http.get(f"/jobs/{done['id']}/artifacts/{name}").status_code == 404


def test_diffs_reach_a_client_while_the_job_runs(steered, tmp_path):
    held = HeldJob(steered, tmp_path)
    stream = steered.events(held.id)
    first = next(data for _, name, data in stream if name == "pass")
    assert (first["name"], steered.job(held.id)["status"]) == ("import", "running")
    assert steered.http.get(f"/jobs/{held.id}/passes/{first['index']}/diff").text == first["diff"]
    held.order()
    assert list(stream)[-1][2]["status"] == "succeeded"


def test_a_long_diff_is_cut_in_its_event_only(steered, tmp_path):
    diff = "+ééé\n" * 100_000
    record = {"index": 500, "name": "long", "seconds": 0, "diff": diff, "difference": float("nan")}
    held = HeldJob(steered, tmp_path, ["pass", record])
    (cut,) = (data for _, _, data in steered.events(held.id) if data.get("name") == "long")
    assert cut["truncated"] and diff.startswith(cut["diff"]) and cut["difference"] is None
    assert 255 << 10 < len(cut["diff"].encode()) <= 256 << 10
    assert steered.http.get(f"/jobs/{held.id}/passes/500/diff").text == diff


def test_hostile_names_stay_text(steered):
    files = {"model": ("../../<b>\u2028.tflite", dense_model(HOSTILE)), "calibration": SAMPLES}
    job = steered.wait(steered.http.post("/quantize", files=files).json()["id"])
    assert job["model_name"] == "../../<b>\u2028.tflite"
    assert json.loads(steered.download(job)["report.json"])["outputs"][0]["name"] == HOSTILE
    assert sum(name == "status" for _, name, _ in steered.events(job["id"])) == 3

    failed = steered.wait(steered.submit(MODEL, SAMPLES, outputs=[HOSTILE]))
    assert "<script>" in failed["error"]["detail"]
    (record,) = (r for r in steered.records("job failed") if r["job_id"] == failed["id"])
    assert record["detail"] == failed["error"]["detail"]
    assert all(line.startswith("{") for line in steered.output().splitlines())


@pytest.mark.parametrize(
    ("model", "samples"),
    [
        (b"", SAMPLES),
        (MODEL[:150], SAMPLES),
        (b"%PDF-1.7 and so on", SAMPLES),
        (MODEL, None),
        (MODEL, b""),
        (MODEL, npy(ROWS[:, :5])),
        (MODEL, npy(ROWS * np.nan)),
    ],
    ids=["empty", "cut", "foreign", "no samples", "empty samples", "wrong shape", "NaN"],
)
def test_bad_uploads_fail_as_in_the_library(steered, tmp_path, model, samples):
    (tmp_path / "calibration").write_bytes(samples or b"")
    with pytest.raises(tosaq.TosaqError) as refused:
        tosaq.quantize(model, None if samples is None else tmp_path / "calibration")
    job = steered.wait(steered.submit(model, samples))
    assert (job["status"], job["error"]["code"]) == ("failed", refused.value.code)
    assert str(steered.data_dir) not in job["error"]["detail"]


_FORM = {"content-type": "multipart/form-data; boundary=b"}
_PART = b'--b\r\ncontent-disposition: form-data; name="model"; filename="m"\r\n\r\nTFL3'
_MODEL = {"model": MODEL}


@pytest.mark.parametrize(
    ("sent", "status", "code", "named"),
    [
        ({"json": {}}, 415, "not_multipart", "multipart"),
        ({"files": {"calibration": SAMPLES}}, 422, "missing_model", "'model'"),
        ({"files": _MODEL | {"calib": SAMPLES}}, 422, "invalid_request", "'calib'"),
        ({"files": [("model", MODEL)] * 2}, 422, "invalid_request", "twice"),
        ({"files": {"model": (None, "m.tflite")}}, 422, "invalid_request", "with an @"),
        ({"content": _PART, "headers": _FORM}, 422, "invalid_request", "ends before"),
        ({"content": b"--b\r\n\x00\x01", "headers": _FORM}, 422, "invalid_request", "damaged"),
        ({"files": _MODEL, "data": {"options": '{"efort": 1}'}}, 422, "invalid_options", "effort"),
        ({"files": _MODEL, "data": {"options": "{"}}, 422, "invalid_options", "JSON"),
        ({"files": _MODEL, "data": {"options": " " * 2**21}}, 422, "invalid_options", "1 MiB"),
    ],
)
def test_bad_requests_are_refused_and_leave_nothing(steered, sent, status, code, named):
    before = stored_files(steered)
    answer = steered.http.post("/quantize", **sent)
    assert refusal(answer) == (status, code)
    assert named in answer.json()["detail"]
    assert stored_files(steered) <= before


def test_pages_list_every_job_once_newest_first(steered):
    newest = [steered.submit(b"not a model") for _ in range(5)][::-1]
    page, seen = {"next": None}, []
    while page["next"] or not seen:
        cursor = {"cursor": page["next"]} if seen else {}
        page = steered.http.get("/jobs", params={"limit": 2} | cursor).json()
        seen += [job["id"] for job in page["jobs"]]
    assert seen[:5] == newest
    assert seen == [job["id"] for job in steered.http.get("/jobs?limit=1000").json()["jobs"]]


def test_rerun_takes_new_options_and_outlives_the_first_job(steered, undisturbed):
    first = steered.wait(steered.submit(MODEL, SAMPLES, scheme="int16x8"))
    url = f"/jobs/{first['id']}/rerun"
    assert refusal(steered.http.post(url, json={"options": {"x": 1}})) == (422, "invalid_options")
    assert refusal(steered.http.post(url, json={"effort": "fast"})) == (422, "invalid_request")
    same, other = steered.http.post(url), steered.http.post(url, json={"options": {}})
    assert (other.status_code, other.headers["location"]) == (202, f"/jobs/{other.json()['id']}")
    assert steered.http.delete(f"/jobs/{first['id']}").status_code == 204
    assert model_digests(steered.wait(same.json()["id"])) == model_digests(first) != undisturbed
    assert model_digests(steered.wait(other.json()["id"])) == undisturbed


def test_an_idempotency_key_makes_one_job(steered):
    key, store = {"Idempotency-Key": uuid.uuid4().hex}, steered.data_dir / "store"
    before = set(store.glob("*/"))
    with ThreadPoolExecutor(6) as threads:
        ids = set(threads.map(lambda _: steered.submit(MODEL, SAMPLES, key), range(6)))
    assert [folder.name for folder in set(store.glob("*/")) - before] == list(ids)
    for changed in (
        steered.post(MODEL, npy(-ROWS), key),
        steered.post(MODEL, SAMPLES, key, tags=[]),
    ):
        assert refusal(changed) == (422, "idempotency_key_reused")


def test_delete_stops_a_job_ends_its_stream_and_removes_its_files(steered, tmp_path):
    held = HeldJob(steered, tmp_path)
    process, stream = held.process(), steered.events(held.id)
    next(stream)
    assert steered.http.delete(f"/jobs/{held.id}").status_code == 204
    assert all(data.get("status") != "succeeded" for _, _, data in stream)
    until(lambda: is_gone(process) and not list(steered.data_dir.glob(f"store/{held.id}")))
    assert refusal(steered.http.get(f"/jobs/{held.id}")) == (404, "job_not_found")


def test_cancel_leaves_a_finished_job_alone(steered, done):
    assert steered.http.post(f"/jobs/{done['id']}/cancel").json() == done


def test_the_catalog_is_served_without_tensorflow(tmp_path):
    with serving(tmp_path, environment={"PYTHONPROFILEIMPORTTIME": "1"}, workers=0) as api:
        assert "import" in [entry["name"] for entry in api.http.get("/passes").json()["passes"]]
        assert "CONV_2D" in api.http.get("/ops").json()["tflite"]
        assert "scheme" in api.http.get("/options").json()["properties"]
        imported = {line.rpartition("|")[2].strip() for line in api.output().splitlines()}
        assert "fastapi" in imported and "tensorflow" not in imported


def test_metrics_count_outcomes_and_stages_and_never_fall(steered, tmp_path):
    from prometheus_client.parser import text_string_to_metric_families

    def read():
        families = text_string_to_metric_families(steered.http.get("/metrics").text)
        return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}

    until(lambda: read()[("tosaq_jobs_running",)] + read()[("tosaq_jobs_queued",)] == 0)
    before = read()
    held = [HeldJob(steered, tmp_path) for _ in range(3)]
    until(lambda: (read()[("tosaq_jobs_running",)], read()[("tosaq_jobs_queued",)]) == (2, 1))
    for job in held:
        job.order()
    for job in held:
        steered.wait(job.id)
        steered.http.delete(f"/jobs/{job.id}")
    after = read()
    for key in (
        ("tosaq_jobs_finished_total", "", "succeeded"),
        ("tosaq_stage_seconds_count", "import"),
        ("tosaq_stage_seconds_count", "queued"),
    ):
        assert after[key] == before.get(key, 0) + 3


def test_the_job_and_the_list_carry_the_reports_verdict(steered):
    job = steered.wait(steered.submit(MODEL, SAMPLES))
    assert job["verdict"] == json.loads(steered.download(job)["report.json"])["verdict"]
    assert steered.http.get("/jobs?limit=1").json()["jobs"] == [job]


def test_errors_carry_their_suggestion_and_their_fields(steered, tmp_path):
    error = steered.wait(HeldJob(steered, tmp_path, "refuse").id)["error"]
    assert error == {"code": "refused", "detail": "As ordered.", "suggestion": {"outputs": ["y"]}}
    problem = steered.post(MODEL, effort="most", rules=[{"precision": "int8"}]).json()
    assert (set(problem["fields"]), problem["suggestion"]) == ({"effort", "rules.0.match"}, None)


def test_every_point_is_kept_and_each_artifact_has_its_media_type(steered, tmp_path):
    types = {"firmware.zip": "application/zip", "model_vela.tflite": "application/octet-stream"}
    events = [["point", {"step": step}, ""] for step in range(100)]
    events += [["artifact", {"name": name, "size": 1, "sha256": ""}, "x"] for name in types]
    held = HeldJob(steered, tmp_path, events)
    steps = [data["step"] for _, name, data in steered.events(held.id) if name == "point"]
    assert steps == list(range(100))
    for name, media_type in types.items():
        answer = steered.http.get(f"/jobs/{held.id}/artifacts/{name}")
        assert (answer.text, answer.headers["content-type"]) == ("x", media_type)


def test_a_finished_stream_tells_an_event_source_to_stop(steered, done):
    last, *_ = list(steered.events(done["id"]))[-1]
    for seen, status in ((last - 1, 200), (last, 204)):
        headers = {"Last-Event-ID": str(seen)}
        assert steered.http.get(f"/jobs/{done['id']}/events", headers=headers).status_code == status
