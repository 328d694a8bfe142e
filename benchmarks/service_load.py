"""Loads a fresh `tosaq serve` on loopback with clients that submit, follow, poll and download.

Fails if a job is lost or runs twice, if status requests are slow, or if memory keeps growing.
"""

import argparse
import hashlib
import json
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import httpx
import psutil

STATUS_EVERY_SECONDS = 0.25
STATUS_P95_MS = 100
GROWTH_SHARE = 0.05


@dataclass
class Load:
    http: httpx.Client
    files: dict[str, bytes]
    options: str
    server: psutil.Process
    status_ms: list[float] = field(default_factory=list)
    resident_mib: list[float] = field(default_factory=list)

    def one_job(self, _: int) -> tuple[str, str | None]:
        """The job's id, and the digest of its model.tosa if its whole stream was in order."""
        answer = self.http.post("/quantize", files=self.files, data={"options": self.options})
        job_id = answer.raise_for_status().json()["id"]
        url = f"/jobs/{job_id}"
        with ThreadPoolExecutor(1) as thread:
            stream = thread.submit(self.http.get, f"{url}/events")
            while not stream.done():
                started = time.perf_counter()
                self.http.get(url).raise_for_status()
                self.status_ms.append(1000 * (time.perf_counter() - started))
                time.sleep(STATUS_EVERY_SECONDS)
        self.resident_mib.append(self.server.memory_info().rss / 2**20)

        lines = stream.result().text.splitlines()
        ids = [int(line[4:]) for line in lines if line.startswith("id: ")]
        last = json.loads([line[6:] for line in lines if line.startswith("data: ")][-1])
        if last.get("status") != "succeeded" or ids != list(range(1, len(ids) + 1)):
            return job_id, None
        model = self.http.get(f"{url}/artifacts/model.tosa").raise_for_status().content
        return job_id, hashlib.sha256(model).hexdigest()


def read_log(log: Path, message: str) -> list[dict[str, str]]:
    records = [json.loads(line) for line in log.read_text().split("\n")[:-1] if line[:1] == "{"]
    return [record for record in records if record["message"] == message]


@contextmanager
def fresh_service(log: Path, key: str) -> Iterator[psutil.Process]:
    command = [sys.executable, "-m", "service.cli", "serve", "--port", "0", "--api-keys", key]
    with log.open("w") as file:
        server = subprocess.Popen([*command, "--data-dir", log.parent / "data"], stderr=file)
    try:
        while not read_log(log, "workers ready"):
            if server.poll() is not None:
                sys.exit(log.read_text())
            time.sleep(0.2)
        yield psutil.Process(server.pid)
    finally:
        server.terminate()
        server.wait()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("calibration", type=Path)
    parser.add_argument("--options", default='{"effort": "fast", "verify_samples": 1}')
    parser.add_argument("--jobs", type=int, default=200)
    parser.add_argument("--clients", type=int, default=20)
    arguments = parser.parse_args()
    files = {part: getattr(arguments, part).read_bytes() for part in ("model", "calibration")}

    with tempfile.TemporaryDirectory() as folder:
        log, key = Path(folder, "log"), secrets.token_hex()
        with (
            fresh_service(log, key) as server,
            httpx.Client(
                base_url=read_log(log, "listening")[0]["url"],
                headers={"Authorization": f"Bearer {key}"},
                limits=httpx.Limits(max_connections=None),
                timeout=600,
            ) as http,
            ThreadPoolExecutor(arguments.clients) as clients,
        ):
            load, started = Load(http, files, arguments.options, server), time.perf_counter()
            digests = dict(clients.map(load.one_job, range(arguments.jobs)))
            seconds = time.perf_counter() - started
        starts = Counter(record["job_id"] for record in read_log(log, "job running"))

    lost = sum(digest is None for digest in digests.values())
    repeated = sum(count > 1 for count in starts.values())
    results = len(set(digests.values()) - {None})
    percentiles = statistics.quantiles(load.status_ms, n=100)
    quarter = max(1, arguments.jobs // 4)
    early = max(load.resident_mib[: 2 * quarter])
    late = max(load.resident_mib[-quarter:])
    print(f"{arguments.jobs} jobs from {arguments.clients} clients in {seconds:.1f} s")
    print(f"lost or failed: {lost}; run twice: {repeated}; distinct results: {results}")
    print(
        f"{len(load.status_ms)} status requests: median {percentiles[49]:.0f} ms,"
        f" p95 {percentiles[94]:.0f} ms"
    )
    print(f"peak memory: {early:.0f} MiB in the first half, {late:.0f} MiB in the last quarter")
    is_sound = (lost, repeated, results) == (0, 0, 1)
    holds = is_sound and percentiles[94] < STATUS_P95_MS and late < early * (1 + GROWTH_SHARE)
    return int(not holds)


if __name__ == "__main__":
    sys.exit(main())
