import uuid

import pytest

from tests.service.harness import model_digests, refusal, until
from tests.service.tiny import MODEL, ROWS, SAMPLES, npy


def names(job):
    return [job[f"{part}_name"] for part in ("model", "calibration", "evaluation")]


def test_a_rerun_adds_replaces_and_drops_files(steered, undisturbed):
    forgot = steered.wait(steered.submit(b"the wrong file", tags=["kept"]))
    assert (forgot["status"], forgot["parent_id"], forgot["verdict"]) == ("failed", None, None)

    mended = steered.rerun(forgot["id"], model=MODEL, calibration=SAMPLES, evaluation=SAMPLES)
    mended = steered.wait(mended.json()["id"])
    assert names(mended) == ["new model", "new calibration", "new evaluation"]
    assert (mended["parent_id"], mended["options"]["tags"]) == (forgot["id"], ["kept"])
    # With evaluation data no calibration sample is held out, so the model is another.
    files = {"model": MODEL, "calibration": SAMPLES, "evaluation": SAMPLES}
    direct = steered.wait(steered.http.post("/quantize", files=files).json()["id"])
    assert model_digests(mended) == model_digests(direct)

    other = steered.rerun(mended["id"], calibration=npy(ROWS + 9), without="evaluation").json()
    assert names(other) == ["new model", "new calibration", None]
    assert model_digests(steered.wait(other["id"])) != undisturbed

    bare = steered.rerun(mended["id"], without=["calibration", "evaluation"], options="{}").json()
    assert (names(bare), bare["options"]["tags"]) == (["new model", None, None], ["serve"])
    assert steered.wait(bare["id"])["error"]["code"] == "calibration_required"


def test_an_empty_form_changes_nothing(steered):
    parent = steered.wait(steered.submit(b"", SAMPLES, tags=["kept"]))
    headers = {"content-type": "multipart/form-data; boundary=b"}
    job = steered.http.post(f"/jobs/{parent['id']}/rerun", content=b"--b--\r\n", headers=headers)
    assert (names(job.json()), job.json()["options"]) == (names(parent), parent["options"])


@pytest.mark.parametrize(
    "parts", [{"without": "model"}, {"without": "calibration", "calibration": SAMPLES}, {"x": "1"}]
)
def test_a_form_that_makes_no_sense_is_refused(steered, parts):
    assert refusal(steered.rerun(steered.submit(b""), **parts)) == (422, "invalid_request")


def test_an_idempotency_key_covers_a_reruns_parts(steered):
    parent, key = steered.submit(b"", SAMPLES), {"Idempotency-Key": uuid.uuid4().hex}
    first, again = (steered.rerun(parent, key, model=b"1").json()["id"] for _ in range(2))
    assert first == again
    for changed in ({"model": b"2"}, {"model": b"1", "without": "calibration"}):
        assert refusal(steered.rerun(parent, key, **changed)) == (422, "idempotency_key_reused")


def test_a_file_that_the_store_lost_is_gone_and_can_be_sent_again(steered):
    job = steered.wait(steered.submit(MODEL, SAMPLES))
    for name in ("calibration", "1/model.tosa"):
        (steered.data_dir / "store" / job["id"] / name).unlink()
    url = f"/jobs/{job['id']}"
    assert refusal(steered.http.get(f"{url}/artifacts/model.tosa")) == (410, "file_gone")
    assert refusal(steered.http.post(f"{url}/rerun")) == (410, "file_gone")
    assert steered.rerun(job["id"], calibration=SAMPLES).status_code == 202


def test_a_rerun_that_loses_the_race_with_a_delete_finds_no_job(steered):
    parent = steered.wait(steered.submit(b""))["id"]
    scratch = steered.data_dir / "scratch"

    def body():
        until(lambda: list(scratch.glob("*/*/")))  # the request has found its job by then
        steered.http.delete(f"/jobs/{parent}")
        yield b"{}"

    until(lambda: not list(scratch.glob("*/*/")))
    answer = steered.http.post(f"/jobs/{parent}/rerun", content=body())
    assert refusal(answer) == (404, "job_not_found")
