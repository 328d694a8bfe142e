// What the chosen pass did, or what all of them did to one layer.

import { getText, once } from "../api.js";
import { actionButton, copy, debounced, fill, h, section } from "../dom.js";
import { count, plural, seconds } from "../format.js";
import { diffViewer } from "./diff-view.js";
import { alignByLayer, layerOf } from "./diff.js";
import { layerHistory, layersLike } from "./history.js";
import { summaryOf, timeline } from "./timeline.js";

const MOST_SUGGESTED = 1000;
const MOST_ALIKE = 4;

export function passesSection(id, address) {
  let [records, chosen] = [[], null];
  let [wanted, followed, line] = ["pass", "follow", "line"].map(address.get);
  let viewed = {};
  const [about, strip, notice] = [h("header.about"), h(".following"), h(".stack")];
  const suggestions = h("datalist", { id: "layer-names" });
  const followBox = h("input", {
    type: "search",
    placeholder: "Follow a layer through the passes",
    "aria-label": "Follow a layer",
    list: suggestions.id,
    value: followed,
    onchange: () => follow(followBox.value),
    // Escape and the box's own cross empty it, and neither is a change.
    oninput: () => followBox.value || follow(""),
  });
  const list = timeline((record) => {
    show(record, followed && record.name);
    remember();
  });
  const rememberSoon = debounced(remember);
  const viewer = diffViewer({ view: address.get("view"), find: address.get("find") }, (state) => {
    ({ line, ...viewed } = state);
    rememberSoon();
  });
  viewer.element.addEventListener("click", ({ target }) => {
    const name = target.closest(".t-layer")?.textContent;
    if (name && getSelection().isCollapsed) follow(layerOf(` ${name}`));
  });
  const copier = actionButton(".small", "Copy link to this view", () => {
    remember();
    return copy(location.href);
  });
  const side = h(".side", h(".toolbar", followBox, suggestions), list.element);
  const card = h(".card.passes.panes", side, h(".pass", about, strip, viewer.element));
  const note = "Ops in the graph after each pass, and its time.";
  const element = section("What each pass did", [note, copier], notice, card);
  element.hidden = true;
  card.addEventListener("keydown", ({ key, target }) => {
    const isClearingASearch = target !== followBox && target.value && target.type === "search";
    if (key === "Escape" && followed && !isClearingASearch) stopFollowing();
  });

  function remember() {
    address.set({ at: "passes", pass: chosen?.name, follow: followed, ...viewed, line });
  }

  function show(record, lineId) {
    [chosen, wanted, line] = [record, record.name, lineId];
    fill(notice);
    list.choose(record);
    fill(about, describe(record));
    fill(strip);
    if (!followed) list.markTouching(new Set());
    viewer.show(followed ? historySource(followed) : passSource(record), line);
    address.arrive("passes", element);
  }

  function passSource(record) {
    async function items() {
      const aligned = alignByLayer(await record.wholeDiff());
      const names = [...new Set(aligned.map((item) => item.layer).filter(Boolean))];
      fill(
        suggestions,
        names.slice(0, MOST_SUGGESTED).map((value) => h("option", { value })),
      );
      return aligned;
    }
    const empty = {
      disabled: "This pass was disabled, so it did not run.",
      rolled_back: "This pass failed, and was rolled back.",
    }[record.state];
    return {
      items,
      graph: record.graph,
      empty: empty ?? "This pass ran, and left the graph as it was.",
    };
  }

  /** Of several layers whose names hold the text, it takes the first and offers the next. */
  function historySource(text) {
    let names = new Set();
    const items = once(async () => {
      const diffs = await Promise.all(
        records.map(async (record) => [record.name, await record.wholeDiff()]),
      );
      if (text !== followed) return [];
      const [layer = text, ...alike] = layersLike(text, diffs);
      const history = layerHistory(layer, diffs);
      names = history.names;
      list.markTouching(history.passes);
      const changes = `changed in ${plural(history.passes.size, "pass", "passes")}`;
      fill(
        strip,
        h("p", h("code", layer), " ", h("span.muted", changes)),
        actionButton(".small", "Stop following", stopFollowing),
        alike.length && otherMatches(alike),
      );
      return history.items;
    });
    const { graph } = chosen;
    return {
      items,
      graph: () => items().then(graph),
      empty: "No pass changed a layer of that name. Click a name in a diff to follow it.",
      isFollowed: (name) => names.has(name),
    };
  }

  function otherMatches(names) {
    const buttons = names.slice(0, MOST_ALIKE).map((name) =>
      actionButton(".small.quiet", h("code", name), () => {
        follow(name);
        followBox.focus();
      }),
    );
    const rest = names.length - buttons.length;
    return h(".actions", h("span.muted", "Or"), buttons, rest && h("span.muted", `${rest} more`));
  }

  function stopFollowing() {
    follow("");
    followBox.focus();
  }

  function follow(layer) {
    followBox.value = followed = layer;
    if (chosen) show(chosen);
    remember();
  }

  /** A new pass never replaces the one that is being read. */
  function add(event, isLive) {
    const text = (kind) => once(() => getText(`jobs/${id}/passes/${event.index}/${kind}`));
    const wholeDiff = event.truncated ? text("diff") : async () => event.diff;
    const record = { ...event, wholeDiff, graph: text("ir") };
    records.push(record);
    list.add(record);
    element.hidden = false;
    if (!isLive) return;
    if (!chosen && (wanted ? record.name === wanted : record.diff)) show(record, line);
    else if (chosen && followed && record.diff) viewer.show(historySource(followed), line);
  }

  function finish() {
    if (chosen) return;
    const [asked, found] = [wanted, records.find((record) => record.name === wanted)];
    if (records.length) show(found ?? mostTelling(records), asked && !found ? null : line);
    if (!asked || found) return;
    const text = ["The link names the pass ", h("code", asked), ", which this job did not run."];
    fill(notice, h("p.notice.warning", { role: "alert" }, text));
    [element.hidden, card.hidden] = [false, !records.length];
  }

  return {
    element,
    add,
    finish,
    /** For a job that starts over. */
    clear() {
      [records, chosen] = [[], null];
      list.clear();
    },
    follow(layer) {
      follow(layer);
      element.scrollIntoView();
      followBox.focus({ preventScroll: true });
    },
  };
}

/** The pass that changed the graph's size the most. */
function mostTelling(records) {
  const change = ({ ops_before: before, ops_after: after }) =>
    before && Math.abs(Math.log((after + 1) / (before + 1)));
  const ranked = records.toSorted((a, b) => change(b) - change(a));
  return ranked.find((record) => record.diff) ?? ranked[0];
}

function describe(record) {
  const rules = Object.entries(record.rewrites).sort((a, b) => b[1] - a[1]);
  const chips = rules.map(([rule, times]) => h("code.chip", rule, h("b", ` ×${count(times)}`)));
  const facts = [
    `${count(record.ops_before)} → ${count(record.ops_after)} ops`,
    seconds(record.seconds),
    record.state !== "ran" && record.state.replace("_", " "),
    record.difference != null && `outputs differ by ${record.difference.toPrecision(2)}`,
  ];
  return [
    h(".named", h("h3", record.name), h("span.muted", facts.filter(Boolean).join(" · "))),
    summaryOf("p.muted", record.name),
    chips.length && h(".chips", chips),
  ];
}
