"""Faults of the store that pass."""

import os
import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from obstore.store import S3Store

from service.store import STORE_ERRORS, BucketStore, FolderStore
from tests.service.harness import HeldJob, model_digests, until

CONTENT = random.Random(0).randbytes(5 << 20)


class CuttingBucket(BaseHTTPRequestHandler):
    """Serves CONTENT, and hangs up after as many bytes as the next of the server's `cuts`."""

    def do_GET(self):
        start = int(self.headers.get("range", "bytes=0-").removeprefix("bytes=").split("-")[0])
        self.server.starts.append(start)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(CONTENT) - start))
        self.send_header("Content-Range", f"bytes {start}-{len(CONTENT) - 1}/{len(CONTENT)}")
        self.send_header("Last-Modified", "Thu, 01 Jan 2026 00:00:00 GMT")
        self.send_header("ETag", '"1"')
        self.end_headers()
        self.wfile.write(CONTENT[start:][: self.server.cuts.pop(0) if self.server.cuts else None])


def test_a_cut_download_goes_on_where_it_stopped(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), CuttingBucket) as server:
        server.starts, server.cuts = [], [3 << 19, 3 << 19, 0]
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        store = BucketStore.__new__(BucketStore)
        store._objects = S3Store(
            "bucket",
            endpoint=f"http://127.0.0.1:{server.server_port}",
            skip_signature=True,
            client_options={"allow_http": True},
            retry_config={"max_retries": 0},  # as when its time for retries is up
        )
        with pytest.raises(STORE_ERRORS):  # once a try brings nothing
            store.local_path("model", tmp_path)
        assert store.local_path("model", tmp_path).read_bytes() == CONTENT
        assert 0 == server.starts[0] < server.starts[1] < server.starts[2] == server.starts[3]
        server.shutdown()


def test_a_job_waits_for_the_store_and_can_be_canceled_meanwhile(steered, undisturbed, tmp_path):
    def waits():
        return len(steered.records("waiting for the store"))

    kept, canceled = held = [HeldJob(steered, tmp_path) for _ in range(2)]
    folders = [steered.data_dir / "store" / job.id / "1" for job in held]
    before = waits()
    for job, folder in zip(held, folders, strict=True):
        until(lambda job=job: steered.http.get(f"/jobs/{job.id}/passes").json())
        folder.rename(folder.with_name("aside"))
        folder.touch()  # nothing can be stored under a file
        job.order()
    until(lambda: waits() >= before + 2)

    steered.http.post(f"/jobs/{canceled.id}/cancel")
    assert steered.wait(steered.submit(b""))["status"] == "failed"  # it got the free worker
    folders[0].unlink()
    job = steered.wait(kept.id)
    assert (job["attempt"], model_digests(job)) == (1, undisturbed)


def test_a_folder_is_removed_though_its_worker_adds_a_file_meanwhile(tmp_path, monkeypatch):
    (attempt := tmp_path / "job/1").mkdir(parents=True)
    late, rmdir = [attempt / "7.diff"], os.rmdir

    def rmdir_after_a_write(*args, **options):
        if late:
            late.pop().touch()
        rmdir(*args, **options)

    monkeypatch.setattr(os, "rmdir", rmdir_after_a_write)
    FolderStore(tmp_path).remove("job")
    assert not late and not (tmp_path / "job").exists()
