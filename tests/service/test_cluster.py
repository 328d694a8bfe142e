"""Two API processes and two workers, which share nothing but PostgreSQL and an S3 server."""

import os
import socket
import threading
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

import httpx
import psycopg
import pytest

from tests.service.harness import (
    STEERED,
    HeldJob,
    Process,
    Service,
    is_gone,
    model_digests,
    refusal,
    until,
)
from tests.service.tiny import MODEL, SAMPLES

TAKEOVER_SECONDS = 4


class Cable:
    """A loopback port that leads to a server, unless the test has pulled it out."""

    def __init__(self, url):
        self._target, self._sockets, self._plugged = httpx.URL(url), [], True
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = self._target.copy_with(host="127.0.0.1", port=self._listener.getsockname()[1])
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                if not self._plugged:
                    near.close()
                    continue
                far = socket.create_connection((self._target.host, self._target.port))
                self._sockets += [near, far]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, sink):
        with source, suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    @contextmanager
    def pulled(self):
        self._plugged = False
        for end in self._sockets:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        try:
            yield
        finally:
            self._plugged = True

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    postgres, s3 = os.environ.get("TEST_POSTGRES_URL"), os.environ.get("TEST_S3_ENDPOINT")
    if not (postgres and s3):
        pytest.skip("needs PostgreSQL and an S3 server: `source .ci/services` starts both")
    name = f"test{uuid.uuid4().hex}"
    with psycopg.connect(postgres, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    httpx.put(f"{s3}/{name}").raise_for_status()

    database, store = Cable(postgres), Cable(s3)
    shared = {
        "program": STEERED,
        "database_url": database.url.copy_with(path=f"/{name}"),
        "store_url": f"s3://{name}/jobs",
        "takeover_seconds": TAKEOVER_SECONDS,
        "store_patience_seconds": 6,
        "environment": {
            "AWS_ENDPOINT_URL": str(store.url),
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
        },
    }
    with ExitStack() as stack:

        def start(kind, *command, **settings):
            folder = tmp_path_factory.mktemp("machine")
            return stack.enter_context(kind(*command, folder, **shared, **settings))

        stack.callback(database.close)
        stack.callback(store.close)
        workers = [start(Process, "worker", workers=1) for _ in range(2)]
        apis = [start(Service, workers=0) for _ in range(2)]
        for worker in workers:
            worker.await_record("workers ready")
        yield SimpleNamespace(
            apis=apis,
            workers=workers,
            database=database,
            store=store,
            listing=lambda: httpx.get(f"{s3}/{name}?list-type=2").raise_for_status().text,
        )


def worker_of(cluster, child):
    ancestors = [parent.pid for parent in child.parents()]
    return next(worker for worker in cluster.workers if worker.process.pid in ancestors)


def test_any_api_serves_any_job(cluster, undisturbed, tmp_path):
    one, other = cluster.apis
    other.await_ready()
    kept, canceled = HeldJob(one, tmp_path), HeldJob(one, tmp_path)
    assert worker_of(cluster, kept.process()) != worker_of(cluster, canceled.process())

    doomed = canceled.process()
    assert other.http.post(f"/jobs/{canceled.id}/cancel").json()["status"] == "canceled"
    until(lambda: is_gone(doomed), seconds=1)

    stream = other.events(kept.id)
    first = next(data for _, name, data in stream if name == "pass")
    assert other.http.get(f"/jobs/{kept.id}/passes/{first['index']}/diff").text == first["diff"]
    kept.order()
    job = list(stream)[-1][2]
    assert model_digests(job) == undisturbed
    assert {name: len(file) for name, file in other.download(job).items()} == {
        artifact["name"]: artifact["size"] for artifact in job["artifacts"]
    }
    assert refusal(other.http.get(f"/jobs/{kept.id}/passes/999/ir")) == (404, "pass_not_found")
    assert "tosaq_workers 2.0" in other.http.get("/metrics").text

    rerun = other.http.post(f"/jobs/{kept.id}/rerun", json={"options": {}}).json()
    assert kept.id in cluster.listing()
    assert one.http.delete(f"/jobs/{kept.id}").status_code == 204
    assert kept.id not in cluster.listing()
    assert model_digests(one.wait(rerun["id"])) == undisturbed


def test_many_jobs_each_run_once(cluster, undisturbed):
    key = {"Idempotency-Key": "shared"}
    assert len({api.submit(MODEL, SAMPLES, key) for api in cluster.apis}) == 1
    ids = [api.submit(MODEL, SAMPLES) for api in cluster.apis * 3]
    assert [model_digests(cluster.apis[0].wait(job_id)) for job_id in ids] == [undisturbed] * 6
    starts = [r["job_id"] for worker in cluster.workers for r in worker.records("job running")]
    assert [starts.count(job_id) for job_id in ids] == [1] * 6
    page = cluster.apis[0].http.get("/jobs?limit=2").json()
    rest = cluster.apis[1].http.get("/jobs", params={"limit": 4, "cursor": page["next"]}).json()
    assert [job["id"] for job in page["jobs"] + rest["jobs"]] == ids[::-1]


def test_a_database_outage_loses_nothing_and_reruns_nothing(cluster, undisturbed, tmp_path):
    api = cluster.apis[0]
    during, after = HeldJob(api, tmp_path), HeldJob(api, tmp_path)
    during.process(), after.process()
    stream = api.events(during.id)
    next(stream)
    with cluster.database.pulled():
        for answer in (api.post(MODEL, SAMPLES), api.http.get("/jobs"), api.http.get("/readyz")):
            assert refusal(answer) == (503, "database_unavailable")
        assert api.http.get("/healthz").status_code == 200
        during.order()
        time.sleep(TAKEOVER_SECONDS + 1)
    assert model_digests(list(stream)[-1][2]) == undisturbed
    time.sleep(TAKEOVER_SECONDS)
    after.order()
    assert model_digests(api.wait(after.id)) == undisturbed
    assert (len(during.starts()), len(after.starts())) == (1, 1)


def test_a_passing_store_outage_fails_no_job(cluster, undisturbed, tmp_path):
    api = cluster.apis[0]
    held = HeldJob(api, tmp_path)
    worker = worker_of(cluster, held.process())
    with cluster.store.pulled():
        held.order()
        worker.await_record("waiting for the store")
    job = api.wait(held.id)
    assert (job["attempt"], model_digests(job)) == (1, undisturbed)


def test_a_lasting_store_outage_gives_a_503_or_a_clear_failure(cluster, undisturbed, tmp_path):
    api = cluster.apis[0]
    held = HeldJob(api, tmp_path)
    held.process()
    with cluster.store.pulled():
        held.order()
        for answer in (api.post(MODEL, SAMPLES), api.http.get("/readyz")):
            assert refusal(answer) == (503, "store_unavailable")
        job = api.wait(held.id)
        assert (job["error"]["code"], job["artifacts"]) == ("storage_failed", [])
    assert model_digests(api.wait(api.submit(MODEL, SAMPLES))) == undisturbed


def test_a_worker_that_was_taken_for_dead_is_shut_out(cluster, undisturbed, tmp_path):
    api = cluster.apis[0]
    held = HeldJob(api, tmp_path)
    stale = held.process()
    frozen = stale.parent().parent()
    frozen.suspend()
    try:
        held.process(attempt=2)
        held.order()
        assert model_digests(api.wait(held.id)) == undisturbed
        events = list(api.events(held.id))
    finally:
        frozen.resume()
    until(lambda: is_gone(stale) and "tosaq_workers 2.0" in api.http.get("/metrics").text)
    assert list(api.events(held.id)) == events


def test_a_live_worker_takes_over_a_dead_ones_job(cluster, undisturbed, tmp_path):
    """Last, as it leaves one worker."""
    api = cluster.apis[1]
    held = HeldJob(api, tmp_path)
    worker_of(cluster, held.process()).kill()
    held.order()
    until(lambda: len(held.starts()) == 2, seconds=TAKEOVER_SECONDS + 15)
    job = api.wait(held.id)
    assert (job["attempt"], model_digests(job)) == (2, undisturbed)
