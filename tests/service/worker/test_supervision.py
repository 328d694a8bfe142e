"""What a worker does when a job's process misbehaves or is no longer wanted."""

import os
import shutil
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest

from tests.service.harness import (
    SECRETS,
    STEERED,
    HeldJob,
    is_gone,
    model_digests,
    refusal,
    serving,
    until,
)
from tests.service.tiny import dense_model, npy


def test_a_killed_child_is_replaced_and_gives_the_same_bytes(steered, undisturbed, tmp_path):
    held = HeldJob(steered, tmp_path)
    held.process().kill()
    held.process(attempt=2)
    held.order()
    assert model_digests(steered.wait(held.id)) == undisturbed
    imports = [data for _, _, data in steered.events(held.id) if data.get("name") == "import"]
    assert [data["attempt"] for data in imports] == [1, 2]
    records = steered.http.get(f"/jobs/{held.id}/passes").json()
    assert {record["attempt"] for record in records} == {2}


@pytest.mark.parametrize(("kills", "code"), [(1, None), (3, "crashed")])
def test_a_killed_vela_runs_again(steered, tmp_path, kills, code):
    held, killed = HeldJob(steered, tmp_path, target="ethos-u55"), []
    process = held.process()

    def new_vela():
        with suppress(psutil.NoSuchProcess):
            unseen = (child for child in process.children() if child not in killed)
            return next((child for child in unseen if "vela_process" in str(child.cmdline())), None)

    held.order()
    for _ in range(kills):
        killed.append(until(new_vela))
        killed[-1].kill()
    job = steered.wait(held.id)
    assert (job["error"] and job["error"]["code"]) == code
    assert ("model_vela.tflite" in steered.download(job)) == (code is None)


def test_a_job_that_keeps_crashing_fails_and_harms_no_other(steered, undisturbed, tmp_path):
    bystander, poison = HeldJob(steered, tmp_path), HeldJob(steered, tmp_path, "abort")
    job = steered.wait(poison.id)
    assert (job["error"]["code"], job["attempt"], len(poison.starts())) == ("crashed", 3, 3)
    faults = [r for r in steered.records("job faulted") if r["job_id"] == poison.id]
    assert len(faults) == 3 and "Aborted" in faults[0]["output"]
    bystander.order()
    job = steered.wait(bystander.id)
    assert (job["attempt"], model_digests(job)) == (1, undisturbed)


def test_an_exception_is_our_fault_and_is_logged_but_not_retried(steered, tmp_path):
    job = steered.wait(HeldJob(steered, tmp_path, "raise").id)
    assert (job["error"]["code"], job["attempt"]) == ("internal", 1)
    (fault,) = until(
        lambda: [r for r in steered.records("job faulted") if r["job_id"] == job["id"]]
    )
    assert "Traceback" in fault["output"]


def test_the_forkservers_death_harms_no_job(steered, undisturbed, tmp_path):
    held = HeldJob(steered, tmp_path)
    forkserver = held.process().parent()
    forkserver.kill()
    until(lambda: is_gone(forkserver))
    later = HeldJob(steered, tmp_path)
    assert not SECRETS.keys() & later.process().environ().keys()
    held.order()
    later.order()
    for job in map(steered.wait, (held.id, later.id)):
        assert (job["attempt"], model_digests(job)) == (1, undisturbed)


def test_cancel_ends_the_process_within_a_second(steered, tmp_path):
    held = HeldJob(steered, tmp_path)
    process = held.process()
    process.suspend()  # as deaf as native code
    assert steered.http.post(f"/jobs/{held.id}/cancel").json()["status"] == "canceled"
    until(lambda: is_gone(process), seconds=1)
    assert list(steered.events(held.id))[-1][2]["status"] == "canceled"
    assert len(held.starts()) == 1


def test_running_jobs_share_the_cores_and_the_rest_wait(steered, tmp_path):
    first = HeldJob(steered, tmp_path)
    until(lambda: first.threads() == 4)
    second = HeldJob(steered, tmp_path)
    until(lambda: (first.threads(), second.threads()) == (2, 2))
    assert second.process().nice() > second.process().parent().nice()
    third = HeldJob(steered, tmp_path)
    time.sleep(0.6)
    assert steered.job(third.id)["status"] == "queued"
    first.order()
    second.order()
    until(lambda: third.threads() == 4)
    third.order()
    steered.wait(third.id)


def test_caps_and_retention(tmp_path):
    stray = tmp_path / "data" / "store" / ("0" * 32) / "model"
    stray.parent.mkdir(parents=True)
    stray.touch()
    os.utime(stray, (0, 0))
    not_ours = shutil.copytree(stray.parent, stray.parent.with_name("holiday-photos"))

    caps = {"max_job_seconds": 15, "max_job_memory_bytes": "400MB", "max_tensor_bytes": 1000}
    with serving(tmp_path, STEERED, workers=2, retention_days=2 / 86400, **caps) as service:
        slow, greedy = HeldJob(service, tmp_path), HeldJob(service, tmp_path, "hoard")
        process = slow.process()
        assert service.wait(greedy.id)["error"]["code"] == "memory_limit"
        wide = service.submit(dense_model(batch=1000), npy(np.ones((2, 1000, 8))))
        assert service.wait(wide)["error"]["code"] == "limit_exceeded"
        job = service.wait(slow.id)
        assert (job["error"]["code"], job["attempt"], is_gone(process)) == ("time_limit", 1, True)

        store = service.data_dir / "store"
        assert (store / slow.id / "model").exists()
        until(lambda: not service.http.get("/jobs").json()["jobs"])
        assert refusal(service.http.get(f"/jobs/{slow.id}")) == (404, "job_not_found")
        assert list(store.glob("*/")) == [not_ours]
