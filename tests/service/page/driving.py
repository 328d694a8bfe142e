"""Uses the page as a person does, and stands in for answers that a tiny job cannot give."""

import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

from PIL import Image

from ir.diff import unified_diff

HOSTILE = "<script>alert(1)</script><img src=x onerror=alert(2)>"


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def group(page, name):
    return page.get_by_role("group", name=name, exact=True)


def textbox(page, name):
    return page.get_by_role("textbox", name=name, exact=True)


def type_into(box, text):
    """With real keys: `fill` presses none, so it misses a box that swallows them."""
    box.click()
    box.page.keyboard.press("Control+a")
    box.page.keyboard.type(text)


def choose(page, zone, files):
    """`files` holds contents by name."""
    chosen = [{"name": name, "mimeType": "", "buffer": content} for name, content in files.items()]
    group(page, zone).locator("input").first.set_input_files(chosen)


def choose_folder(page, zone, path):
    group(page, zone).locator("[webkitdirectory]").set_input_files(path)


def command(page):
    return page.locator(".command pre")


def photo(shade):
    file = io.BytesIO()
    Image.new("L", (9, 9), shade).save(file, "png")
    return file.getvalue()


def answer_preprocessing(page, scale):
    page.get_by_role("combobox", name="resize").select_option("crop")
    page.get_by_role("combobox", name="channels", exact=True).select_option("grey")
    type_into(textbox(page, "scale"), scale)


def drop(page, zone, *paths):
    group(page, zone).scroll_into_view_if_needed()
    box, browser = group(page, zone).bounding_box(), page.context.new_cdp_session(page)
    dragged = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    for step in ("dragEnter", "dragOver", "drop"):
        place = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        browser.send("Input.dispatchDragEvent", {"type": step, "data": dragged, **place})


def open_job(page, service, job, query=""):
    page.goto(f"{service.url}/#/jobs/{job['id']}?{query}")


def shown_job(page, service, other_than=None):
    """The job that the page goes to, once it is over."""
    address = re.compile(rf"#/jobs/(?!{other_than and other_than['id']})(\w+)(\?|$)")
    page.wait_for_url(address)
    return service.wait(address.search(page.url)[1])


def report_of(service, job):
    assert job["status"] == "succeeded", job["error"]
    return service.http.get(f"/jobs/{job['id']}/artifacts/report.json").json()


def jobs_of_commands(page, service, folder):
    """The jobs that the page's two commands make in a shell."""

    def answer(tool, flag):
        page.get_by_label(tool, exact=True).check()
        command = ["bash", "-c", f"{page.locator('.command pre').inner_text()} {flag}"]
        places = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "TMPDIR": str(folder),
        }
        return json.loads(subprocess.check_output(command, cwd=folder, env=os.environ | places))

    by_curl = service.wait(answer("curl", "--silent")["id"])
    answer("tosaq", "--json")
    by_tosaq = service.http.get("/jobs").json()["jobs"][0]
    return by_tosaq, by_curl


def serve_json(page, pattern, answer):
    page.context.route(pattern, lambda route: route.fulfill(json=answer))


def serve_report(page, job, report):
    serve_json(page, f"**/jobs/{job['id']}/artifacts/report.json", report)


def serve_events(page, events):
    """`events` is a list of (name, data)."""
    body = "".join(
        f"id: {index}\nevent: {name}\ndata: {json.dumps(data | {'attempt': 1})}\n\n"
        for index, (name, data) in enumerate(events, 1)
    )

    def answer(route):
        is_first = route.request.headers["last-event-id"] == "0"
        route.fulfill(body=body) if is_first else route.fulfill(status=204)

    page.context.route("**/events", answer)


def serve_passes(page, start, **graphs):
    """Gives every job these passes: each keyword is a pass's name and the graph after it."""
    events, before = [], start
    for index, (name, after) in enumerate(graphs.items()):
        record = {"index": index, "name": name, "state": "ran", "seconds": 1, "rewrites": {}}
        record |= {"ops_before": len(before), "ops_after": len(after)}
        events.append(("pass", record | {"diff": unified_diff(before, after, name)}))
        text, before = "\n".join(after), after
        page.context.route(f"**/passes/{index}/ir", lambda route, _, t=text: route.fulfill(body=t))
    serve_events(page, events)


def capture_rerun(page):
    """A list that gets the options of each rerun, which is then refused."""
    asked = []

    def refuse(route):
        asked.append(json.loads(re.search(r"\r\n\r\n(.*)\r\n--", route.request.post_data)[1]))
        route.fulfill(status=429, json={"detail": "Noted."})

    page.route("**/rerun", refuse)
    return asked


def fail_once(page, pattern):
    problem = {"code": "store_unavailable", "detail": "The store is away."}
    page.route(pattern, lambda route: route.fulfill(status=503, json=problem), times=1)
