"""Real `tosaq serve` and `tosaq worker` processes on loopback, for tests to talk to.

with serving(tmp_path, api_keys="secret") as service:   # keywords are settings
    job = service.wait(service.submit(model_bytes, calibration_bytes))
    service.url, service.http
"""

import json
import os
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

from tests.service.tiny import MODEL, SAMPLES

ROOT = Path(__file__).parents[2]
TOSAQ = [sys.executable, "-c", "import sys, service.cli; sys.exit(service.cli.main())"]
# Starts sooner, as it preloads no TensorFlow, and lets a test steer jobs: see steered.py.
_STEERED_MAIN = """
import sys, service.cli, service.worker.pool
service.worker.pool.PRELOADED[0] = "tests.service.steered"
sys.exit(service.cli.main())
"""
STEERED = [sys.executable, "-c", _STEERED_MAIN]
SECRETS = dict.fromkeys(("PGPASSWORD", "AWS_SECRET_ACCESS_KEY", "OPERATORS_OWN"), "made-up-secret")


def until(find, seconds=60):
    """The first true value that `find` gives."""
    deadline = time.monotonic() + seconds
    while not (found := find()):
        assert time.monotonic() < deadline, f"nothing came of waiting {seconds} s"
        time.sleep(0.02)
    return found


def parse_events(lines):
    """(id, name, data) for each event among the lines of a stream."""
    fields = {}
    for line in lines:
        if line:
            name, _, value = line.partition(": ")
            fields[name] = value
        elif "data" in fields:
            yield int(fields["id"]), fields["event"], json.loads(fields.pop("data"))


class Process:
    """One process, with its data in `folder`/data. Keywords are settings."""

    def __init__(self, command, folder, program=TOSAQ, environment=None, **settings):
        self.data_dir = Path(settings.setdefault("data_dir", folder / "data"))
        self._log = folder / f"{command}-{uuid.uuid4().hex[:8]}.log"
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("TOSAQ_", "AWS_"))}
        ours = {f"TOSAQ_{name.upper()}": str(value) for name, value in settings.items()}
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [*program, command],
                env=inherited | ours | (environment or {}),
                cwd=ROOT,
                stdout=log,
                stderr=log,
            )

    def output(self):
        return self._log.read_text(errors="replace")

    def records(self, message=None):
        lines = self.output().split("\n")[:-1]
        found = [json.loads(line) for line in lines if line.startswith("{")]
        return [record for record in found if message in (None, record["message"])]

    def await_record(self, message):
        until(lambda: self.records(message) or self.process.poll() is not None, 180)
        assert self.records(message), self.output()
        return self.records(message)[0]

    def terminate(self):
        self.process.terminate()
        return self.process.wait(60)

    def kill(self):
        """`kill -9` of the process and all that it started."""
        if self.process.poll() is None:
            head = psutil.Process(self.process.pid)
            for member in [head, *head.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        self.kill()
        if failure:
            print(self.output()[-20_000:])


class Service(Process):
    """`tosaq serve` on a free port. `http` sends the first of its keys."""

    def __init__(self, folder, program=TOSAQ, environment=None, **settings):
        super().__init__("serve", folder, program, environment, **{"port": 0} | settings)
        key = settings.get("api_keys", "").split(",")[0]
        try:
            self.url = self.await_record("listening")["url"]
        except BaseException:
            self.kill()
            raise
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=60, trust_env=False)

    def kill(self):
        super().kill()
        if hasattr(self, "http"):
            self.http.close()

    def await_ready(self):
        until(lambda: self.http.get("/readyz").status_code == 200)

    def post(self, model, calibration=None, headers=None, **options):
        files = {"model": ("model.tflite", model)}
        if calibration is not None:
            files["calibration"] = ("samples.npy", calibration)
        data = {"options": json.dumps(options)}
        return self.http.post("/quantize", files=files, data=data, headers=headers)

    def submit(self, *uploads, **options):
        answer = self.post(*uploads, **options)
        assert answer.status_code == 202, answer.text
        return answer.json()["id"]

    def rerun(self, job_id, headers=None, **parts):
        """Bytes go as files, and the rest as text."""
        files = [
            (part, (f"new {part}" if isinstance(value, bytes) else None, value))
            for part, values in parts.items()
            for value in (values if isinstance(values, list) else [values])
        ]
        return self.http.post(f"/jobs/{job_id}/rerun", files=files, headers=headers)

    def job(self, job_id):
        return self.http.get(f"/jobs/{job_id}").raise_for_status().json()

    def wait(self, job_id):
        until(lambda: self.job(job_id)["finished_at"], 180)
        return self.job(job_id)

    def events(self, job_id, after=None):
        headers = {} if after is None else {"Last-Event-ID": str(after)}
        with self.http.stream("GET", f"/jobs/{job_id}/events", headers=headers) as stream:
            yield from parse_events(stream.raise_for_status().iter_lines())

    def download(self, job):
        urls = {artifact["name"]: artifact["url"] for artifact in job["artifacts"]}
        return {name: self.http.get(url).raise_for_status().content for name, url in urls.items()}


@contextmanager
def serving(folder, program=TOSAQ, **settings):
    """A service whose workers are ready."""
    with Service(folder, program, **settings) as service:
        if settings.get("workers") != 0:
            service.await_record("workers ready")
        yield service


class HeldJob:
    """A job on a STEERED service, which waits after its first pass until it gets an order."""

    def __init__(self, service, folder, order=None, **options):
        self.gate = folder / uuid.uuid4().hex
        self.gate.mkdir()
        if order:
            self.order(order)
        self.id = service.submit(MODEL, SAMPLES, signature=str(self.gate), **options)

    def order(self, order="go on"):
        (self.gate / "order.new").write_text(json.dumps(order))
        (self.gate / "order.new").rename(self.gate / "order")

    def starts(self):
        with suppress(FileNotFoundError):
            return (self.gate / "started").read_text().split()
        return []

    def process(self, attempt=1):
        until(lambda: len(self.starts()) >= attempt)
        return psutil.Process(int(self.starts()[attempt - 1]))

    def limits(self):
        self.process()
        return json.loads((self.gate / "limits").read_text())

    def threads(self):
        until((self.gate / "threads").exists)
        return int((self.gate / "threads").read_text())


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def model_digests(job):
    assert job["status"] == "succeeded", job["error"]
    return {a["name"]: a["sha256"] for a in job["artifacts"] if a["name"].startswith("model.")}


def refusal(answer):
    """The status and the code of a well-formed problem document."""
    assert answer.headers["content-type"] == "application/problem+json", answer.text
    problem = answer.json()
    assert problem["status"] == answer.status_code and problem["title"] and problem["detail"]
    return answer.status_code, problem["code"]
