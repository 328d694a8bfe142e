import json
import signal
import socket
import subprocess
from pathlib import Path

import httpx

from tests.service.harness import STEERED, TOSAQ, serving

JOB = "quantize dense.tflite --calibration rows.npy"


def pass_names(progress):
    return [line.split()[0] for line in progress.splitlines() if line.startswith("  ")]


def test_a_server_gives_the_same_files_and_diffs(tosaq, steered):
    Path("folder").mkdir()
    Path("folder/link.tflite").symlink_to("../dense.tflite")
    words = "quantize folder --calibration rows.npy --show-diffs"
    here = tosaq(f"{words} --out here")
    there = tosaq(f"{words} --out there --server {steered.url.removeprefix('http://')}/")
    assert (here[0], there[0]) == (0, 0)
    assert there[1] == here[1].replace("wrote: here", "wrote: there")
    for name in ("model.tosa", "model.tosa.mlir", "model.scf.mlir"):
        assert Path("there", name).read_bytes() == Path("here", name).read_bytes()


def test_a_dropped_stream_resumes_without_gaps_or_repeats(tosaq, steered, monkeypatch):
    iter_bytes, resumed_after = httpx.Response.iter_bytes, []

    def drop_twice(answer):
        is_stream = answer.url.path.endswith("/events")
        if is_stream:
            resumed_after.append(int(answer.request.headers["Last-Event-ID"]))
        left = 3000 if is_stream and len(resumed_after) < 3 else 1 << 30
        for chunk in iter_bytes(answer):
            yield chunk[:left]
            if (left := left - len(chunk)) <= 0:
                raise httpx.ReadError("cut in the middle of an event")

    monkeypatch.setattr(httpx.Response, "iter_bytes", drop_twice)
    status, out, err = tosaq(f"{JOB} --json --server {steered.url}")
    assert status == 0
    assert resumed_after[0] == 0 < resumed_after[1] <= resumed_after[2]
    assert pass_names(err) == [each["name"] for each in json.loads(out)["report"]["passes"]]


def test_a_failure_there_is_a_failure_here(tosaq, steered):
    status, _, err = tosaq(f"quantize dense.tflite --server {steered.url}")
    assert status == 1 and "error (calibration_required)" in err


def test_a_server_that_is_not_there(tosaq):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        status, _, err = tosaq(f"{JOB} --server 127.0.0.1:{silent.getsockname()[1]}")
    assert status == 1 and "error (server_unreachable)" in err


def test_the_key_is_sent_and_ctrl_c_cancels(tosaq, tmp_path, monkeypatch):
    with serving(tmp_path, STEERED, workers=0, api_keys="secret") as service:
        words = f"{JOB} --server {service.url}"
        monkeypatch.delenv("TOSAQ_API_KEY", raising=False)
        assert "Set TOSAQ_API_KEY" in tosaq(words)[2]
        monkeypatch.setenv("TOSAQ_API_KEY", "secret")
        with subprocess.Popen(
            [*TOSAQ, *words.split()],
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as client:
            job_id = client.stderr.readline().strip().rpartition("/")[2]
            client.send_signal(signal.SIGINT)
            assert client.wait(30) == 130
        assert service.job(job_id)["status"] == "canceled"
