// The timeline of passes, and what the chosen one did.

import { getOnce, request } from "./api.js";
import { diffViewer } from "./diff-view.js";
import { arrowKeys, fill, h, markChosen, section } from "./dom.js";
import { count, seconds } from "./format.js";

export function passesSection(id, linkedName, onChoose) {
  const [list, about] = [arrowKeys(h("ol.choices", { "aria-label": "Passes" })), h("header.about")];
  const viewer = diffViewer();
  const card = h(".card.passes.panes", h(".side", list), h(".pass", about, viewer.element));
  const element = section(
    "What each pass did",
    "Ops in the graph after each pass, and its time.",
    card,
  );
  let [buttons, chosen, isPinned] = [new Map(), null, false];
  element.hidden = true;

  function show(record) {
    chosen = record;
    markChosen(list, buttons.get(record));
    fill(about, describe(record));
    const fetched = async (kind) =>
      (await request(`jobs/${id}/passes/${record.index}/${kind}`)).text();
    viewer.show({
      diff: () => (record.truncated ? fetched("diff") : record.diff),
      ir: () => fetched("ir"),
    });
  }

  function add(record, isLive) {
    const button = timelineButton(record, () => {
      isPinned = true;
      show(record);
      onChoose(record.name);
    });
    buttons.set(record, button);
    list.append(h("li", button));
    list.style.setProperty(
      "--most",
      Math.max(1, ...[...buttons.keys()].map((one) => one.ops_after)),
    );
    element.hidden = false;
    if (!isPinned && (record.name === linkedName || (isLive && record.diff))) show(record);
    else markChosen(list, buttons.get(chosen));
    isPinned ||= record.name === linkedName;
  }

  /** Left to itself, the timeline ends on the pass that changed the graph's size the most. */
  function finish() {
    const change = ({ ops_before: before, ops_after: after }) =>
      before && Math.abs(Math.log((after + 1) / (before + 1)));
    const ranked = [...buttons.keys()].sort((a, b) => change(b) - change(a));
    const telling = ranked.find((record) => record.diff) ?? ranked[0];
    if (!isPinned && telling) show(telling);
  }

  function clear() {
    [buttons, chosen, isPinned] = [new Map(), null, false];
    fill(list);
  }

  return { element, add, finish, clear };
}

function timelineButton(record, onclick) {
  const state = record.state === "ran" ? seconds(record.seconds) : record.state.replace("_", " ");
  return h(
    `button.${record.state}${record.diff ? "" : ".idle"}`,
    { type: "button", title: record.name, onclick },
    h("span.name", record.name),
    h("span.meter", { "--share": `calc(${record.ops_after} / var(--most))` }, h("i")),
    h("span.value", count(record.ops_after)),
    h("small.time", state),
  );
}

function describe(record) {
  const summary = h("p.muted");
  getOnce("passes").then(
    ({ passes }) => fill(summary, passes.find((one) => one.name === record.name)?.summary),
    () => summary.remove(),
  );
  const rules = Object.entries(record.rewrites).sort((a, b) => b[1] - a[1]);
  const facts = [
    `${count(record.ops_before)} → ${count(record.ops_after)} ops`,
    seconds(record.seconds),
    record.state !== "ran" && record.state.replace("_", " "),
    record.difference != null && `outputs differ by ${record.difference.toPrecision(2)}`,
  ];
  return [
    h(".named", h("h3", record.name), h("span.muted", facts.filter(Boolean).join(" · "))),
    summary,
    rules.length &&
      h(
        ".chips",
        rules.map(([rule, times]) => h("code.chip", rule, h("b", ` ×${count(times)}`))),
      ),
  ];
}
