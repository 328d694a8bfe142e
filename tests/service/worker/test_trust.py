"""What a job's process may do, and what it knows."""

import pytest

from service.settings import Settings
from tests.service.harness import HeldJob, serving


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
