"""The page as a whole: its frame, its keys, and every screen by keyboard."""

import json
import re

from playwright.sync_api import expect

from tests.service.harness import STEERED, HeldJob, serving
from tests.service.page.driving import (
    button,
    choose,
    open_job,
    report_of,
    serve_report,
    shown_job,
    type_into,
)
from tests.service.page.reports import ruined_detector
from tests.service.tiny import MODEL, SAMPLES

# What Tab should stop at. A group of radio buttons is one stop.
STOPS = """() => {
    const kinds = "a[href], button, input, select, textarea, summary, [tabindex]";
    window.stops = [...document.querySelectorAll(kinds)].filter((one) =>
        one.tabIndex >= 0 && one.checkVisibility() && (one.type !== "radio" || one.checked));
    return stops.length;
}"""
FOCUS = """() => {
    const focused = document.activeElement, box = focused.getBoundingClientRect();
    const top = Math.max(box.top, 0), bottom = Math.min(box.bottom, innerHeight);
    const seen = document.elementFromPoint(box.left + box.width / 2, (top + bottom) / 2);
    const name = focused.ariaLabel || focused.labels?.[0]?.innerText || focused.innerText;
    return [stops.indexOf(focused), Boolean(name) && focused.contains(seen), focused.outerHTML];
}"""


def tab_through(page):
    """Tab reaches each control in order, and each has a name and can be seen once it is reached."""
    total = page.evaluate(STOPS)
    page.locator("#skip").focus()
    for expected in range(total):
        index, is_usable, markup = page.evaluate(FOCUS)
        assert (index, is_usable) == (expected, True), markup[:300]
        page.keyboard.press("Tab")
    return total


def test_every_screen_by_keyboard(page, steered, finished, report):
    listed = {"jobs": [finished], "next": None}
    page.route("**/jobs?*", lambda route: route.fulfill(json=listed))
    serve_report(page, finished, ruined_detector(report))
    open_job(page, steered, finished)
    expect(page.locator(".line").first).to_be_visible()
    assert tab_through(page) > 25
    page.get_by_role("link", name="Run again…").press("Enter")
    choose(page, "Model", {"dense.tflite": MODEL})
    expect(page.locator(".inspection")).to_contain_text("nothing blocks it")
    for summary in page.locator("summary:visible").all():
        summary.press("Enter")
    assert tab_through(page) > 40
    open_job(page, steered, steered.wait(steered.submit(MODEL)))
    expect(page.locator(".failure")).to_be_visible()
    expect(page.locator(".line").first).to_be_visible()
    assert tab_through(page) > 15


def test_a_live_job_is_followed_canceled_and_deleted(page, steered, tmp_path):
    held = HeldJob(steered, tmp_path)
    page.goto(f"{steered.url}/#/jobs/{held.id}")
    expect(page.locator(".diff .added").first).to_contain_text('input "x"')
    expect(page.locator(".title .pill")).to_have_text("running")
    button(page, "Cancel").click()
    expect(page.locator(".title .pill")).to_have_text("canceled")
    button(page, "Delete").click()
    button(page.get_by_role("dialog"), "Delete").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Quantize a model")
    page.go_back()
    expect(page.get_by_role("heading", level=1)).to_have_text("No such job")


def test_a_narrow_dark_screen(page, steered, finished):
    def brightness():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return max(map(int, re.findall(r"\d+", colour)))

    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    for route, part in (("", ".drop"), (f"jobs/{finished['id']}", ".line")):
        page.goto(f"{steered.url}/#/{route}")
        expect(page.locator(part).first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert brightness() < 50
    button(page, "Switch between light and dark").click()
    page.reload()
    assert brightness() > 200
    page.get_by_role("link", name="Jobs").click()
    expect(page.locator("#jobs li").first).to_be_in_viewport()


def test_keys(page, tmp_path):
    with serving(tmp_path, STEERED, workers=1, api_keys="secret") as service:
        page.goto(service.url)
        type_into(page.get_by_label("API key"), "wrong\n")
        expect(page.get_by_role("dialog")).to_contain_text("not accepted")
        type_into(page.get_by_label("API key"), "secret\n")
        choose(page, "Model", {"dense.tflite": MODEL})
        choose(page, "Calibration", {"rows.npy": SAMPLES})
        button(page, "Quantize").click()
        with page.expect_download() as download:
            button(page, "Download report.json").click()
        report = json.loads(download.value.path().read_bytes())
        assert report == report_of(service, shown_job(page, service))
        assert "secret" not in page.content() + page.url
        other = page.context.new_page()
        other.goto(page.url)
        type_into(other.get_by_label("API key"), "secret\n")
        expect(other.locator(".verdict")).to_be_visible()
        button(page, "Forget key").click()
        expect(other.get_by_role("dialog")).to_be_visible()
        assert "dense.tflite" not in other.content()
        expect(page.get_by_role("dialog")).to_be_visible()
