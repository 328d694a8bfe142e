"""Retakes docs/page.png: `python scripts/screenshot.py`. Needs chromium on PATH.

It quantizes the demo's model for an NPU on a service of its own, and widens the worst layer.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import Locator, Page, sync_playwright

ROOT = Path(__file__).parents[1]
EXAMPLE = ROOT / "out" / "digits"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
WIDTH = 1360
# Of the section on passes: its heading, and the first lines of a diff.
PASSES_HEIGHT = 480


def run_example(page: Page) -> None:
    def picker(zone: str, kind: str) -> Locator:
        return page.get_by_role("group", name=zone, exact=True).locator(f"input[{kind}]")

    picker("Model", "webkitdirectory").set_input_files(EXAMPLE / "saved_model")
    picker("Calibration", "multiple").set_input_files(EXAMPLE / "calibration.npy")
    picker("Evaluation", "multiple").set_input_files(EXAMPLE / "evaluation.npz")
    page.get_by_role("combobox", name="target").select_option("ethos-u85")
    page.get_by_role("button", name="Quantize").click()
    page.get_by_role("button", name="Run again with this layer at int16").click()
    page.locator(".compare table").wait_for()
    page.locator(".layers li button").first.click()
    page.locator(".passes .name", has_text="round-weights").click()
    page.locator(".line").first.wait_for()
    page.mouse.move(0, 0)
    page.evaluate("scrollTo(0, 0)")


def photograph(url: str) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": WIDTH, "height": 900})
        page.set_default_timeout(300_000)
        page.goto(url)
        run_example(page)
        top = page.locator(".passes").evaluate("card => card.getBoundingClientRect().top")
        page.set_viewport_size({"width": WIDTH, "height": round(top) + PASSES_HEIGHT})
        page.screenshot(path=ROOT / "docs" / "page.png")


def main() -> None:
    if not (EXAMPLE / "evaluation.npz").exists():
        subprocess.run([sys.executable, ROOT / "examples/train_digits.py", EXAMPLE], check=True)
    with tempfile.TemporaryDirectory() as data:
        command = [sys.executable, "-m", "service.cli", "serve", "--port", "0", "--data-dir", data]
        with subprocess.Popen(
            command, cwd=ROOT, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        ) as service:
            try:
                log = (json.loads(line) for line in service.stdout or [] if line.startswith("{"))
                url = next(record["url"] for record in log if record["message"] == "listening")
                next(record for record in log if record["message"] == "workers ready")
                photograph(url)
            finally:
                service.terminate()
                service.communicate()


if __name__ == "__main__":
    main()
