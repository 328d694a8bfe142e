"""The service's pages under docs/ say what the code does."""

import os
import re
import shutil
import subprocess

import pytest
import yaml

from service.settings import Settings
from tests.service.harness import ROOT
from tests.service.tiny import MODEL, SAMPLES

API, DEPLOYMENT = ((ROOT / "docs" / name).read_text() for name in ("http-api.md", "deployment.md"))


def test_the_curl_commands_work(steered, tmp_path):
    if not shutil.which("curl"):
        pytest.skip("needs curl")
    (tmp_path / "model.tflite").write_bytes(MODEL)
    (tmp_path / "samples.npy").write_bytes(SAMPLES)
    (script,) = re.findall(r"```sh\n(.*?)```", API, re.DOTALL)
    environment = os.environ | {"URL": steered.url}
    output = subprocess.check_output(["sh", "-ec", script], cwd=tmp_path, env=environment)
    assert b'"status": "succeeded"' in output
    assert (tmp_path / "model.tosa").read_bytes()[4:8] == b"TOSA"


def test_the_routes_are_the_ones_listed(steered):
    paths = steered.http.get("/openapi.json").json()["paths"]
    served = {f"{method.upper()} {path}" for path in paths for method in paths[path]}
    assert set(re.findall(r"^\| `([A-Z]+ /\S*)`", API, re.MULTILINE)) == served


def test_the_settings_are_the_ones_listed():
    listed = set(re.findall(r"TOSAQ_([A-Z_]+)", DEPLOYMENT))
    assert listed == {name.upper() for name in Settings.model_fields}


@pytest.mark.parametrize("path", sorted(ROOT.glob("docker/compose*.yaml")), ids=lambda p: p.name)
def test_no_two_services_build_one_tag(path):
    services = yaml.safe_load(path.read_text())["services"]
    tags = [each.get("image", name) for name, each in services.items() if "build" in each]
    assert len(set(tags)) == len(tags) > 0
