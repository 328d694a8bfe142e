// Shows a diff or a whole graph, searches it, and keeps the reader's place from view to view.

import { fill, h, retryNotice, segmented } from "../dom.js";
import { count } from "../format.js";
import { plainRows, splitRows, unifiedRows } from "./diff.js";
import { matches, rowPane } from "./rows.js";

const VIEWS = {
  unified: { label: "Unified", rows: async (source) => unifiedRows(await source.items()) },
  split: { label: "Side by side", rows: async (source) => splitRows(await source.items()) },
  graph: { label: "Whole graph", rows: async (source) => plainRows(await source.graph()) },
};

/**
 * `linked` is {view, find} to begin with, and `onChange({view, find, line})` reports them.
 * `show(source, line)` takes {items(), graph(), empty, isFollowed(layer)} and the id of a line.
 */
export function diffViewer(linked, onChange) {
  const box = h("input", {
    type: "search",
    placeholder: "Search",
    "aria-label": "Search the diff",
    value: linked.find,
    oninput: () => {
      find();
      goTo(hitFrom(placeIndex()));
    },
    onkeydown: (event) => event.key === "Enter" && goTo(at + (event.shiftKey ? -1 : 1)),
  });
  const tally = h("span.muted.tally", { role: "status" });
  const pane = rowPane((row) => {
    place = placeOf(row);
    report();
  });
  let view = Object.hasOwn(VIEWS, linked.view) ? linked.view : "unified";
  let [source, latest, rows, hits, at] = [null, 0, [], [], 0];
  // The id of the line being read, and the number of the nearest one in the new graph.
  let place = {};

  const report = () =>
    onChange({ view: view !== "unified" && view, find: box.value, line: place.id });

  function placeOf(row) {
    if (!row) return {};
    const onward = rows.slice(rows.indexOf(row));
    const own = ({ cells }, key) => cells.findLast((line) => line?.[key])?.[key];
    const first = (key) => own(onward.find((one) => own(one, key)) ?? row, key);
    return { id: first("id"), after: first("after") };
  }

  function placeIndex() {
    const having = (test) => rows.findIndex(({ cells }) => cells.some((one) => one && test(one)));
    const exact = place.id ? having((line) => line.id === place.id) : -1;
    if (exact >= 0) return exact;
    if (source?.isFollowed) return having((line) => source.isFollowed(line.layer));
    if (!place.after) return -1;
    const near = having((line) => line.after >= place.after);
    return near >= 0 ? near : rows.length - 1;
  }

  async function load() {
    const turn = ++latest;
    [rows, hits] = [[], []];
    fill(tally);
    pane.say(h("p.muted", { role: "status" }, "Loading…"));
    const loaded = await VIEWS[view].rows(source).catch((error) => error);
    if (turn !== latest) return;
    if (loaded instanceof Error) return pane.say(retryNotice(loaded, load));
    rows = loaded;
    if (rows.length) pane.show(rows);
    else pane.say(h("p.muted", source.empty));
    find();
    const index = placeIndex();
    select(hitFrom(index), index < 0 || hits.includes(index));
    if (index >= 0) pane.reveal(index);
  }

  function find() {
    const search = box.value && new RegExp(box.value.replace(/[^\w\s]/g, "\\$&"), "gi");
    hits = rows.flatMap((row, index) => (matches(row, search) ? [index] : []));
    pane.mark(search);
  }

  const hitFrom = (index) =>
    Math.max(
      0,
      hits.findIndex((hit) => hit >= index),
    );

  /** Makes a hit the current one. Gives its element if it is to be shown. */
  function select(hit, isShown) {
    at = (hit + hits.length) % hits.length || 0;
    const found = hits.length ? `${count(at + 1)} of ${count(hits.length)}` : "No match";
    fill(tally, box.value && found);
    pane.element.querySelector(".current")?.classList.remove("current");
    if (!hits.length || !isShown) return null;
    const line = pane.reveal(hits[at]);
    line.classList.add("current");
    place = placeOf(rows[hits[at]]);
    return line;
  }

  function goTo(hit) {
    select(hit, true)?.scrollIntoView({ block: "nearest" });
    report();
  }

  const stepper = (label, sign, step) =>
    h(
      "button.button.small",
      { type: "button", "aria-label": label, onclick: () => goTo(at + step) },
      sign,
    );
  const labels = Object.entries(VIEWS).map(([name, { label }]) => [name, label]);
  const views = segmented("View", labels, view, (chosen) => {
    view = chosen;
    report();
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
    element: h(".viewer", h(".toolbar", views, finder), pane.element),
    show(newSource, line) {
      [source, place] = [newSource, { id: line }];
      load();
    },
  };
}
