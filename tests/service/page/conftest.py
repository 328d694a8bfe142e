import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.service.page.driving import HOSTILE, report_of
from tests.service.tiny import SAMPLES, dense_model

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
PATIENCE_MS = 60_000


@pytest.fixture(scope="package")
def browser():
    path = shutil.which("chromium") or shutil.which("google-chrome")
    if not path:
        pytest.skip("needs chromium on PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def page(browser):
    """Fails its test on any script error, policy violation or pop-up, in any of its tabs."""
    context, faults = browser.new_context(permissions=["clipboard-read", "clipboard-write"]), []
    context.set_default_timeout(PATIENCE_MS)
    context.on("weberror", lambda fault: faults.append(fault.error))
    context.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    context.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
    yield context.new_page()
    context.close()
    assert not faults


@pytest.fixture(scope="package")
def finished(steered):
    return steered.wait(steered.submit(dense_model(HOSTILE), SAMPLES))


@pytest.fixture
def report(steered, finished):
    return report_of(steered, finished)


@pytest.fixture
def form(page, steered):
    page.goto(steered.url)
    expect(page.locator(".options")).to_be_visible()
