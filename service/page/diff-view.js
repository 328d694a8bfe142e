// Shows a diff or a whole graph. Only rows near the window are built, so any size stays quick.

import { plainRows, splitRows, unifiedRows } from "./diff.js";
import { fill, h, segmented } from "./dom.js";
import { count } from "./format.js";
import { highlight } from "./highlight.js";

const BLOCK = 40;
const MODES = {
  Unified: ["diff", unifiedRows],
  "Side by side": ["diff", splitRows],
  "Whole graph": ["ir", plainRows],
};

/** `show({diff, ir})` takes a function for each text, which may return a promise. */
export function diffViewer() {
  const pane = h(".diff", { tabindex: 0, role: "region", "aria-label": "Diff" });
  const box = h("input", {
    type: "search",
    placeholder: "Search",
    "aria-label": "Search the diff",
  });
  const tally = h("span.muted.tally", { role: "status" });
  const observer = new IntersectionObserver(
    (entries) => entries.forEach(({ isIntersecting, target }) => isIntersecting && build(target)),
    { root: pane, rootMargin: "400px" },
  );
  let [mode, source, latest] = ["Unified", null, 0];
  let [rows, search, hits, at] = [[], null, [], 0];

  async function load() {
    const [turn, [kind, toRows]] = [++latest, MODES[mode]];
    let [text, problem] = ["", "This pass left the graph as it was."];
    try {
      text = await source[kind]();
    } catch (error) {
      problem = error.message;
    }
    if (turn !== latest) return;
    rows = toRows(text);
    pane.dataset.mode = mode;
    draw();
    if (!rows.length) fill(pane, h("p.muted.blank", problem));
  }

  function draw() {
    search = box.value && new RegExp(box.value.replace(/[^\w\s]/g, "\\$&"), "gi");
    const isHit = (line) => line && line.kind !== "hunk" && line.text.search(search) >= 0;
    hits = search ? rows.flatMap((row, index) => (row.some(isHit) ? [index] : [])) : [];
    const blocks = Array.from({ length: Math.ceil(rows.length / BLOCK) }, (_, index) =>
      h(".block", { "data-start": index * BLOCK }),
    );
    observer.disconnect();
    for (const block of blocks) observer.observe(block);
    if (rows.length) build(fill(pane, blocks).firstChild);
    pane.scrollTop = 0;
    goTo(0);
  }

  function build(block) {
    if (!block || block.firstChild) return;
    const start = Number(block.dataset.start);
    fill(
      block,
      rows.slice(start, start + BLOCK).map((row) => drawRow(row, search)),
    );
  }

  function goTo(hit) {
    at = (hit + hits.length) % hits.length || 0;
    fill(tally, search && (hits.length ? `${count(at + 1)} of ${count(hits.length)}` : "No match"));
    pane.querySelector(".current")?.classList.remove("current");
    if (!hits.length) return;
    const block = pane.children[Math.floor(hits[at] / BLOCK)];
    [block.previousSibling, block, block.nextSibling].forEach(build);
    const row = block.children[hits[at] % BLOCK];
    row.classList.add("current");
    pane.scrollTop = row.offsetTop - pane.clientHeight / 3;
    row.scrollIntoView({ block: "nearest" });
  }

  box.oninput = draw;
  box.onkeydown = (event) => event.key === "Enter" && goTo(at + (event.shiftKey ? -1 : 1));
  const stepper = (label, sign, step) =>
    h(
      "button.button.small",
      { type: "button", "aria-label": label, onclick: () => goTo(at + step) },
      sign,
    );
  const modes = segmented("View", Object.keys(MODES), mode, (chosen) => {
    mode = chosen;
    if (source) load();
  });
  const finder = h(
    ".finder",
    tally,
    box,
    stepper("Previous match", "↑", -1),
    stepper("Next match", "↓", 1),
  );
  return {
    element: h(".viewer", h(".toolbar", modes, finder), pane),
    show(texts) {
      source = texts;
      load();
    },
  };
}

function drawRow(row, search) {
  if (row[0]?.kind === "hunk") return h(".line.hunk", row[0].text);
  const sides = row.length === 1 ? [["before", "after"]] : [["before"], ["after"]];
  const cells = row.map((line, side) => {
    if (!line) return h(".cell.absent");
    const numbers = sides[side].map((name) => h("span.number", String(line[name] || "")));
    return h(`.cell.${line.kind}`, numbers, highlight(line, search));
  });
  return h(".line", cells);
}
