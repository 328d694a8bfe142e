"""What a job's process may do, and what it knows."""

import subprocess
import sys
from pathlib import Path

import pytest

from service.settings import Settings
from tests.service.harness import SECRETS, HeldJob, model_digests, serving


def test_tensorflow_runs_as_the_api_that_took_the_job_ruled(steered, tmp_path):
    def runs_tensorflow(api):
        held = HeldJob(api, tmp_path, "go on")
        return held.limits()["runs_tensorflow"]

    assert runs_tensorflow(steered)
    shared = {"data_dir": steered.data_dir, "workers": 0, "api_keys": "key"}
    for settings, expected in (({}, False), ({"run_tensorflow": True}, True)):
        with serving(tmp_path, **shared, **settings) as keyed:
            assert runs_tensorflow(keyed) is expected


@pytest.mark.parametrize(
    ("worker", "api", "runs"),
    [(None, None, False), (True, None, True), (False, True, False), (True, False, False)],
)
def test_a_worker_may_opt_in_and_either_side_may_forbid(worker, api, runs):
    assert Settings(run_tensorflow=worker).limits(api).runs_tensorflow is runs


def test_a_job_has_no_secret_and_no_network_but_can_start_a_child(steered, undisturbed, tmp_path):
    held = HeldJob(steered, tmp_path)
    for process in (held.process(), held.process().parent()):
        at_birth = Path(f"/proc/{process.pid}/environ").read_text()
        assert "PATH=" in at_birth and "TOSAQ_" not in at_birth
        assert not any(secret in at_birth for secret in SECRETS.values())
    held.order({"python": "import socket; print('started'); socket.socket()"})
    assert model_digests(steered.wait(held.id)) == undisturbed
    printed = (held.gate / "printed").read_text()
    assert printed.startswith("started") and "PermissionError" in printed
    assert "jobs keep the network" not in steered.output()


def test_the_service_hides_its_memory_from_its_own_user():
    code = "from service.isolation import *; hide_own_memory(); print(ctypes.CDLL(None).prctl(3))"
    assert subprocess.check_output([sys.executable, "-c", code]) == b"0\n"  # PR_GET_DUMPABLE
