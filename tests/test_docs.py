"""Runs the manual's `sh` and `python` blocks, page by page, on the example and a real service.

A block that cannot run in a test opens with "```sh untested".
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.service.harness import ROOT, serving

PAGES = sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/*.md")])
BLOCKS = {
    page.name: re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    for page in PAGES
    if page.name != "http-api.md"  # service/test_manual.py runs its commands
}
INTERPRETERS = {"sh": ["bash", "-eo", "pipefail", "-c"], "python": [sys.executable, "-c"]}


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    folder = tmp_path_factory.mktemp("digits")
    script = ROOT / "examples" / "train_digits.py"
    subprocess.run([sys.executable, script, folder, "--epochs", "1"], check=True)
    (folder / "images").mkdir()
    for index, sample in enumerate(np.load(folder / "calibration.npy")[:30]):
        Image.fromarray(np.uint8(sample[..., 0] * 255)).save(folder / "images" / f"{index}.png")
    return folder


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("service"), workers=1) as service:
        yield service.url.removeprefix("http://")


@pytest.mark.parametrize("page", [page for page, blocks in BLOCKS.items() if blocks])
def test_the_commands_run(page, example, address, tmp_path):
    for place in (tmp_path, tmp_path / "out" / "digits"):  # for commands in there, or at the root
        shutil.copytree(example, place, dirs_exist_ok=True)
    (tmp_path / ".venv").symlink_to(sys.prefix)
    for name in ("examples", "benchmarks"):
        (tmp_path / name).symlink_to(ROOT / name)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for language, block in BLOCKS[page]:
        lasting = re.search(r"tosaq (serve|worker)|pip install|git clone|^scripts/", block, re.M)
        assert not lasting, f'open this block with "```{language} untested":\n{block}'
        script = re.sub(r"(127\.0\.0\.1|localhost):8000", address, block)
        done = subprocess.run(
            [*INTERPRETERS[language], script],
            cwd=tmp_path,
            env=os.environ | {"PATH": path},
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, f"{block}\n{done.stdout[-2000:]}\n{done.stderr[-2000:]}"
        assert "about:blank" not in done.stdout, "curl printed a problem document"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
