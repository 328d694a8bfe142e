"""Reading what the passes did."""

import random

import pytest
from playwright.sync_api import expect

from ir.diff import unified_diff
from tests.service.harness import HeldJob
from tests.service.page.driving import button, open_job, serve_events, serve_passes, type_into
from tests.service.tiny import MODEL, SAMPLES

FLOAT = [f'  %v{n + 1} = relu %v{n} : 8xf32 at "layer_{n}"' for n in range(5000)]
NARROW = [line.replace("f32", "i8") for line in FLOAT]


def unfused(n):
    return [
        f"  %w{n} = const #aa : 8xf32",
        f'  %conv{n} = conv %y{n - 1}, %w{n} : 8xf32 at "conv_{n}"',
        f'  %y{n} = clamp %conv{n} : 8xf32 at "relu_{n}"',
    ]


def fused(n):
    return [
        f"  %k{n} = const #bb : 8xf32",
        f'  %y{n} = conv %y{n - 1}, %k{n} : 8xf32 at "conv_{n}"',
    ]


def lowered(n):
    return [
        f"  %k{n} = const #cc : 8xi8",
        f'  %sum{n} = tosa.conv2d %y{n - 1}, %k{n} : 8xi32 at "conv_{n}"',
        f'  %y{n} = tosa.rescale %sum{n} : 8xi8 at "conv_{n}"',
    ]


def network(layer):
    return [line for n in range(1, 61) for line in layer(n)]


def signed(sign, lines):
    return [sign + line for line in lines]


def search(page, text):
    type_into(page.get_by_label("Search the diff"), text)


def line_of(page, text):
    return page.locator(".line", has_text=text).first


@pytest.fixture
def large(page, steered, finished):
    serve_passes(page, FLOAT, narrow=NARROW)
    open_job(page, steered, finished, "pass=narrow")
    expect(line_of(page, '"layer_0"')).to_be_in_viewport()


@pytest.fixture
def layered(page):
    serve_passes(
        page,
        [],
        load=network(unfused),
        fuse=network(fused),
        idle=network(fused),
        lower=network(lowered),
    )


def test_a_huge_diff_is_searched_by_key_without_being_built(page, large):
    search(page, 'layer_4990"')
    expect(page.locator(".tally")).to_have_text("1 of 2")
    page.keyboard.press("Enter")
    expect(page.locator(".current .added mark")).to_be_in_viewport()
    page.keyboard.press("Tab")
    expect(button(page, "Previous match")).to_be_focused()
    page.get_by_label("Side by side").check()
    expect(page.locator(".current .differs")).to_have_text(["8xf32", "8xi8"])
    expect(page.locator(".current .number")).to_have_text(["4991", "4991"])
    assert page.locator(".line").count() < 1000


def test_a_key_of_a_search_leaves_other_rows_alone(page, large):
    search(page, "v1 ")
    expect(page.locator(".tally")).to_have_text("1 of 4")
    code = line_of(page, '"layer_3"').locator("code").element_handle()
    page.keyboard.type("=")
    expect(page.locator(".tally")).to_have_text("1 of 2")
    assert code.evaluate("code => code.isConnected")


def test_the_place_survives_other_views_and_a_link(page, large):
    page.locator(".diff").hover()
    page.mouse.wheel(0, 60_000)
    page.wait_for_url("**/*line=*")
    number = abs(int(page.url.rpartition("line=")[2]))
    read = f'"layer_{number - 1}"'
    assert number > 500
    for view in ("Whole graph", "Unified", "Side by side"):
        page.get_by_label(view).check()
        expect(line_of(page, read)).to_be_in_viewport()

    button(page, "Copy link to this view").click()
    expect(page.locator("#toast")).to_have_text("Copied")
    link, other = page.evaluate("navigator.clipboard.readText()"), page.context.new_page()
    other.goto(link)
    expect(line_of(other, read)).to_be_in_viewport()
    expect(other.get_by_label("Side by side")).to_be_checked()


def test_a_link_keeps_its_search_and_tells_of_an_unknown_pass(page, steered, finished):
    open_job(page, steered, finished, "pass=quantize&find=xi8")
    expect(page.locator(".current mark").first).to_be_in_viewport()
    open_job(page, steered, finished, "pass=<b>gone")
    expect(page.get_by_role("alert")).to_contain_text("<b>gone, which this job did not run")
    expect(page.get_by_role("alert")).to_be_in_viewport()


def test_a_key_of_a_search_draws_only_the_rows_in_sight(page, large):
    far = line_of(page, '"layer_19"')
    expect(far).not_to_be_in_viewport()
    code = far.locator("code").element_handle()
    search(page, "relu")
    expect(line_of(page, '"layer_0"').locator("mark")).to_have_text("relu")
    assert code.evaluate("code => code.isConnected")
    far.scroll_into_view_if_needed()
    expect(far.locator("mark")).to_have_text("relu")


@pytest.mark.parametrize("scrolled", [0, 150, 400])
def test_a_diff_stays_while_the_job_goes_on(page, steered, tmp_path, scrolled):
    held = HeldJob(steered, tmp_path)
    open_job(page, steered, {"id": held.id})
    first = page.locator(".diff .added").first
    expect(first).to_contain_text('input "x"')
    first.click(position={"x": 5, "y": 5})
    page.evaluate("y => scrollTo(0, y)", scrolled)
    before = first.bounding_box()["y"]
    held.order()
    expect(page.locator(".verdict")).to_be_visible()
    expect(page.locator(".about h3")).to_have_text("import")
    page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
    assert first.bounding_box()["y"] == pytest.approx(before, abs=2)


def test_cancel_hands_the_focus_on(page, steered, tmp_path):
    open_job(page, steered, {"id": HeldJob(steered, tmp_path).id})
    button(page, "Cancel").press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("was canceled")
    expect(button(page, "Copy link")).to_be_focused()


def test_a_phone_shows_every_rule_of_a_pass(page, steered, finished):
    record = steered.http.get(f"/jobs/{finished['id']}/passes").json()[0]
    serve_events(page, [("pass", record | {"rewrites": {f"a_rule_{n}": n for n in range(20)}})])
    page.set_viewport_size({"width": 390, "height": 700})
    open_job(page, steered, finished)
    expect(page.locator(".about .chip")).to_have_count(20)
    assert page.locator(".about").evaluate("about => about.scrollHeight <= about.clientHeight")
    assert page.locator(".diff").bounding_box()["height"] > 250


def test_no_old_graph_stands_in_for_one_that_loads_or_fails(page, steered, finished):
    open_job(page, steered, finished, "pass=import&view=graph")
    expect(page.locator(".diff")).to_contain_text("xf32")
    held = []
    page.route("**/ir", lambda route: held.append(route), times=1)
    with page.expect_request("**/ir"):
        page.locator(".passes .name", has_text="legalize-to-tosa").click()
    expect(page.locator(".diff")).to_have_text("Loading…")
    held[0].fulfill(status=503, json={"detail": "The store is away."})
    expect(page.locator(".diff")).to_contain_text("The store is away.")
    button(page, "Try again").click()
    expect(page.locator(".diff")).to_contain_text("tosa.rescale")


def test_a_diff_is_aligned_by_layer_and_copied_with_its_signs(page, steered, finished, layered):
    open_job(page, steered, finished, "pass=fuse")
    lines = page.locator(".line code")
    expect(lines.first).to_be_visible()
    expected = [line for n in (1, 2) for line in signed("-", unfused(n)) + signed("+", fused(n))]
    assert lines.all_text_contents()[:10] == expected

    lines.nth(2).click(position={"x": 1, "y": 9})
    right = lines.nth(3).bounding_box()["width"] - 2
    lines.nth(3).click(position={"x": right, "y": 9}, modifiers=["Shift"])
    page.keyboard.press("Control+c")
    assert page.evaluate("navigator.clipboard.readText()").splitlines() == expected[2:4]

    open_job(page, steered, finished, "pass=lower&view=split&find=%25y40 =")
    pair = ["-" + fused(40)[1], "+" + lowered(40)[2]]
    expect(page.locator(".current code")).to_have_text(pair)


def test_aligning_loses_no_line_and_keeps_the_new_graph_in_order(page, steered):
    rng = random.Random(0)

    def graph():
        kinds = [
            '%v{} = add %v{} at "l{}"',
            "%v{} = const",
            "yield %v{}",
            "}}",
            '%v{}, %v{} = split at "l{}"',
        ]
        return [
            rng.choice(kinds).format(*rng.choices(range(9), k=3)) for _ in range(rng.randrange(40))
        ]

    diffs = []
    for _ in range(200):
        before = graph()
        kept = [line for line in before if rng.random() < 0.8]
        cut = rng.randrange(len(kept) + 1)
        diffs.append(unified_diff(before, kept[:cut] + graph() + kept[cut:], "random"))
    align = """async diffs => {
        const { alignByLayer, unifiedRows, splitRows } = await import("./page/passes/diff.js");
        const lines = (rows) =>
            [...new Set(rows.flatMap((row) => row.cells))].filter((line) => line?.id);
        return diffs.map((diff) => [unifiedRows, splitRows].map((toRows) =>
            lines(toRows(alignByLayer(diff))).map((line) => [line.before, line.after, line.text])));
    }"""
    page.goto(steered.url)
    for diff, views in zip(diffs, page.evaluate(align, diffs), strict=True):
        lines = diff.splitlines()[2:]
        for shown in views:
            old = [text for before, _, text in sorted(shown) if before]
            assert old == [line[1:] for line in lines if line[0] in " -"]
            new = [text for _, after, text in shown if after]
            assert new == [line[1:] for line in lines if line[0] in " +"]


def test_a_layer_is_followed_into_the_one_that_absorbs_it(page, steered, finished, layered):
    open_job(page, steered, finished, "pass=load")
    type_into(page.get_by_label("Follow a layer"), "relu_7")
    page.keyboard.press("Enter")
    for _ in ("typed", "linked"):
        headings = ["load", "fuse: now part of conv_7", "lower"]
        expect(page.locator(".heading-row")).to_have_text(headings)
        fusion = signed("-", unfused(7)) + signed("+", fused(7))
        lowering = signed("-", fused(7)) + signed("+", lowered(7))
        expect(page.locator(".line code")).to_have_text(["+" + unfused(7)[2], *fusion, *lowering])
        expect(page.locator(".touches .name")).to_have_text(["load", "fuse", "lower"])
        expect(page.locator(".heading-row").first).to_be_in_viewport()
        page.reload()
    button(page, "Stop following").click()
    page.locator(".t-layer").first.click()
    expect(page.locator(".following")).to_contain_text("conv_1 changed in 3 passes")


def test_part_of_a_name_is_enough_to_follow_and_escape_stops(page, steered, finished, layered):
    open_job(page, steered, finished, "pass=load")
    type_into(page.get_by_label("Follow a layer"), "LU_5")
    page.keyboard.press("Enter")
    expect(page.locator(".following p code")).to_have_text("relu_5")
    button(page, "relu_51").click()
    expect(page.locator(".heading-row").nth(1)).to_have_text("fuse: now part of conv_51")
    page.keyboard.press("Escape")
    expect(page.locator(".following")).to_be_empty()
    assert "follow" not in page.url


def test_the_timeline_says_what_a_pass_is_for_and_why_it_changed_nothing(page, steered):
    job = steered.wait(steered.submit(MODEL, SAMPLES, passes={"equalize-channels": "disabled"}))
    open_job(page, steered, job)
    summaries = {
        one["name"]: one["summary"] for one in steered.http.get("/passes").json()["passes"]
    }
    for name, state, sentence in (
        ("equalize-channels", "disabled", "was disabled"),
        ("fit-target", "no change", "left the graph as it was"),
    ):
        row = page.locator(".passes li", has=page.get_by_text(name, exact=True))
        expect(row.locator("small")).to_have_text([state, summaries[name]])
        row.click()
        expect(page.locator(".diff")).to_contain_text(sentence)


def test_the_keyboard_walks_the_passes(page, steered, finished):
    open_job(page, steered, finished)
    expect(page.locator(".passes [aria-current=true]")).to_be_visible()
    page.get_by_label("Follow a layer").focus()
    for key in ("Tab", "End", "ArrowUp"):
        page.keyboard.press(key)
    record = steered.http.get(f"/jobs/{finished['id']}/passes").json()[-2]
    expect(page.locator(".about h3")).to_have_text(record["name"])
    page.reload()
    expect(page.locator(".about h3")).to_have_text(record["name"])
    expect(page.locator(".passes [aria-current=true]")).to_be_in_viewport()
    page.get_by_label("Whole graph").check()
    graph = steered.http.get(f"/jobs/{finished['id']}/passes/{record['index']}/ir").text
    expect(page.locator(".line code")).to_have_text(graph.splitlines())


def test_a_broken_event_stream_resumes(page, steered, finished):
    url, asked = f"/jobs/{finished['id']}", []
    whole = steered.http.get(f"{url}/events").text

    def cut_once(route):
        asked.append(route.request.headers["last-event-id"])
        route.continue_() if asked[1:] else route.fulfill(body=whole[: len(whole) // 2])

    page.route("**/events", cut_once)
    open_job(page, steered, finished)
    names = [record["name"] for record in steered.http.get(f"{url}/passes").json()]
    expect(page.locator(".passes .name")).to_have_text(names)
    assert asked[0] == "0" and int(asked[1]) > 1
