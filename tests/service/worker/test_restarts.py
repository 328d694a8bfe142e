"""No accepted job is lost on one machine, whatever happens to the service's processes."""

import resource
import signal

import psutil

from tests.service.harness import (
    STEERED,
    HeldJob,
    is_gone,
    model_digests,
    refusal,
    serving,
    until,
)
from tests.service.tiny import MODEL, SAMPLES


def test_kill_9_and_a_restart(tmp_path, undisturbed):
    # So long a patience shows that a restart does not wait for the takeover.
    settings = {"workers": 1, "takeover_seconds": 3600}
    with serving(tmp_path, STEERED, **settings) as service:
        held = HeldJob(service, tmp_path)
        child = held.process()
        queued = service.submit(MODEL, SAMPLES)
        child.suspend()
        service.process.kill()
        until(lambda: is_gone(child), seconds=5)

    with serving(tmp_path, STEERED, **settings) as service:
        child = held.process(attempt=2)
        last = service.submit(MODEL, SAMPLES)
        service.kill()

    held.order()
    with serving(tmp_path, STEERED, **settings) as service:
        for job_id in (held.id, queued, last):
            assert model_digests(service.wait(job_id)) == undisturbed
        assert service.job(held.id)["attempt"] == 3
        until(lambda: not list(service.data_dir.glob("scratch/*/*")))


def test_sigterm_drains_and_spends_no_attempt(tmp_path, undisturbed):
    with serving(tmp_path, STEERED, workers=2, drain_seconds=4) as service:
        quick, slow = HeldJob(service, tmp_path), HeldJob(service, tmp_path)
        slow.process().kill()
        slow.process(attempt=2).kill()  # one more crash would be its last
        children = [quick.process(), slow.process(attempt=3)]
        stream = service.events(quick.id)

        for process in (service.process, children[0].parent(), *children):  # as systemd does
            process.send_signal(signal.SIGTERM)
        service.await_record("draining")
        assert refusal(service.http.get("/readyz")) == (503, "draining")
        late = service.submit(MODEL, SAMPLES)
        quick.order()
        finished = list(stream)[-1][2]
        assert (finished["attempt"], model_digests(finished)) == (1, undisturbed)
        assert service.process.wait(60) == 0
        assert all(map(is_gone, children))
        assert [record["job_id"] for record in service.records("job succeeded")] == [quick.id]
        assert not [record for record in service.records() if record["level"] == "error"]

    slow.order()
    with serving(tmp_path, STEERED) as service:
        for job_id in (slow.id, late):
            assert model_digests(service.wait(job_id)) == undisturbed
        assert len(quick.starts()) == 1


def test_a_disk_without_room_gives_a_503_or_a_clear_failure(tmp_path, undisturbed):
    """A limit on file sizes makes writes fail as a full disk does, and needs no mount."""

    def leave_room(process, size):
        process.rlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    with serving(tmp_path, STEERED, workers=2) as service:
        starved, delayed = HeldJob(service, tmp_path), HeldJob(service, tmp_path)
        leave_room(starved.process(), 100)
        starved.order()
        job = service.wait(starved.id)
        assert (job["error"]["code"], job["artifacts"]) == ("storage_failed", [])

        server, child = psutil.Process(service.process.pid), delayed.process()
        leave_room(server, 16_000)  # the log goes on, but the database is past that already
        assert refusal(service.post(bytes(20_000))) == (503, "store_unavailable")
        assert refusal(service.post(MODEL, SAMPLES)) == (503, "database_unavailable")
        delayed.order()
        service.await_record("waiting for the database")

        leave_room(server, resource.RLIM_INFINITY)
        assert model_digests(service.wait(delayed.id)) == undisturbed
        until(lambda: is_gone(child))
        rerun = service.http.post(f"/jobs/{starved.id}/rerun", json={"options": {}})
        assert model_digests(service.wait(rerun.json()["id"])) == undisturbed
        assert len(list(service.data_dir.glob("store/*/"))) == 3
