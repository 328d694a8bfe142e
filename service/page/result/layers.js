// Each layer's share of the error, and one layer close up.

import { actionButton, arrowKeys, fill, h, markChosen, section, segmented, svg } from "../dom.js";
import { count, percent, real, shape, signed } from "../format.js";
import { histogram } from "./histogram.js";

const MOST_LISTED = 200;
const NOTABLE_SHARE = 0.1;
const LEAST_GAIN_DB = 1;

const MEASURES = {
  error_share: {
    label: "Error",
    title: "Where the error comes from",
    note: "Each layer's share of the output error.",
    format: percent,
  },
  cycles: {
    label: "Cycles",
    title: "Where the cycles go",
    note: "Vela's estimate for each layer.",
    format: count,
  },
};

/**
 * Gives each layer a `label` for people and a `key` for links, both unique, and the `match` of a
 * rule for it alone. A report without ids has no such rule for layers that share a name.
 */
function identified(layers) {
  const [totals, seen] = [new Map(), new Map()];
  for (const { name } of layers) totals.set(name, (totals.get(name) ?? 0) + 1);
  return layers.map((layer) => {
    const { name, id } = layer;
    if (totals.get(name) === 1) return { ...layer, label: name, key: name, match: name };
    seen.set(name, (seen.get(name) ?? 0) + 1);
    const label = `${name} (${seen.get(name)} of ${totals.get(name)})`;
    const match = id == null ? null : `#${id}`;
    return { ...layer, label, key: match ?? label, match };
  });
}

/** `actions` is {addRule(layer, rule), follow(name)}. */
export function layersSection(report, address, actions) {
  const layers = identified(report.layers).filter((layer) => layer.scale != null);
  if (!layers.length) return null;
  // Only a job that calibrates has this pass, and only such a job can change a layer's type.
  const canWiden = report.passes.some((pass) => pass.name === "diagnose");
  const measured = Object.keys(MEASURES).filter((key) => layers.some((layer) => layer[key]));
  const [list, detail] = [
    arrowKeys(h("ol.choices", { "aria-label": "Layers" })),
    h(".layer", { role: "group", "aria-label": "Layer" }),
  ];
  const filter = h("input", {
    type: "search",
    placeholder: "Filter by name or op",
    "aria-label": "Filter layers",
  });
  const columns = h("");
  const switcher =
    measured.length > 1 &&
    segmented(
      "Rank by",
      measured.map((key) => [key, MEASURES[key].label]),
      address.get("rank") ?? measured[0],
      (key) => {
        address.set({ at: "layers", rank: key });
        rankBy(key);
      },
    );
  const unmeasured = canWiden
    ? "The efforts balanced and best also measure each one's share of the error."
    : "They keep the model's own ranges.";
  const panes = h(".panes", h(".side", h(".toolbar", filter), list), detail);
  const element = section("Layers", [unmeasured, switcher], h(".card.layers", columns, panes));
  let chosen = layers.find((layer) => layer.key === address.get("layer"));
  let [ranked, measure, buttons] = [layers, null, new Map()];

  function rankBy(key) {
    if (key) {
      const of = (layer) => layer[key] ?? 0;
      ranked = layers.toSorted((a, b) => of(b) - of(a));
      measure = { ...MEASURES[key], of, largest: of(ranked[0]) };
      fill(element.querySelector("h2"), measure.title);
      fill(element.querySelector(".heading p"), measure.note);
      fill(columns, chart(layers, measure, choose));
    }
    drawList();
    show(chosen ?? ranked[0]);
  }

  function show(layer) {
    chosen = layer;
    for (const [index, column] of columns.querySelectorAll("g").entries()) {
      column.classList.toggle("chosen", layers[index] === layer);
    }
    markChosen(list, buttons.get(layer));
    fill(detail, closeUp(layer, canWiden && actions.addRule, actions.follow));
  }

  function choose(layer) {
    show(layer);
    address.set({ at: "layers", layer: layer.key });
  }

  function drawList() {
    const wanted = filter.value.toLowerCase();
    const found = ranked.filter((layer) =>
      `${layer.label} ${layer.op}`.toLowerCase().includes(wanted),
    );
    buttons = new Map(
      found.slice(0, MOST_LISTED).map((layer) => [layer, listButton(layer, measure, choose)]),
    );
    const rest = found.length - buttons.size;
    const note = rest
      ? `${count(rest)} more. Filter to find them.`
      : !found.length && "No layer matches.";
    fill(
      list,
      [...buttons.values()].map((button) => h("li", button)),
      note && h("li.muted.note", note),
    );
    markChosen(list, buttons.get(chosen));
  }

  filter.oninput = drawList;
  rankBy(measured.find((key) => key === address.get("rank")) ?? measured[0]);
  requestAnimationFrame(() => markChosen(list, buttons.get(chosen))); // now that it has a size
  return element;
}

/** For the mouse and the eye. The list offers the same to keys and screen readers. */
function chart(layers, measure, choose) {
  const gap = layers.length > 150 ? 0 : 0.08;
  const columns = layers.map((layer, index) => {
    const height = Math.max(0.015, measure.of(layer) / measure.largest);
    return svg(
      "g",
      { onclick: () => choose(layer) },
      svg("title", `${layer.label}: ${measure.format(measure.of(layer))}`),
      svg("rect.slot", { x: index, width: 1, height: 1 }),
      svg(`rect.column${layer.dtype === "int16" ? ".wide" : ""}`, {
        x: index + gap,
        width: 1 - 2 * gap,
        y: 1 - height,
        height,
      }),
    );
  });
  const key = layers.some((layer) => layer.dtype === "int16") && h("span.key", "int16");
  return h(
    ".chart",
    { "aria-hidden": true },
    h(".scale", h("span", measure.format(measure.largest)), h("span", "0")),
    svg("svg", { viewBox: `0 0 ${layers.length} 1`, preserveAspectRatio: "none" }, columns),
    h(".axis", h("span", "input"), key, h("span", "output")),
  );
}

function listButton(layer, measure, choose) {
  return h(
    "button",
    { type: "button", title: layer.label, onclick: () => choose(layer) },
    // Names differ at their ends, so a long one loses its start.
    h("span.name.tail", h("bdi", layer.label)),
    h("span.value", measure ? measure.format(measure.of(layer)) : layer.op),
    measure && h("span.meter", { "--share": measure.of(layer) / measure.largest }, h("i")),
  );
}

/** int16 cures the rounding of a layer's result. What it would leave comes from the weights. */
function isHurtByWeights({ weights, error_share: share, int16_gain_db: gain }) {
  if (!weights || gain == null || share < NOTABLE_SHARE) return false;
  return 1 - 10 ** (-gain / 10) < share / 2;
}

/** int16 is the main button only where the job has measured its gain. */
function offers(layer, addRule) {
  const offer = (isMain, label, rule) =>
    actionButton(isMain ? ".primary" : "", `Run again with ${label}`, () => addRule(layer, rule));
  const byWeights = isHurtByWeights(layer);
  const helps = !byWeights && layer.int16_gain_db > LEAST_GAIN_DB;
  return [
    layer.dtype === "int8" && offer(helps, "this layer at int16", { precision: "int16" }),
    (layer.weight_bits ?? 8) < 8 && offer(byWeights, "its weights at 8 bits", { weight_bits: 8 }),
  ];
}

function closeUp(layer, addRule, follow) {
  const facts = [
    ["Share of error", layer.error_share, percent],
    ["Gain at int16", layer.int16_gain_db, (gain) => `${signed(gain)} dB`],
    ["Values clipped", layer.saturation, percent],
    ["Cycles", layer.cycles, count],
    ["Weight bits", layer.weight_bits, real],
    ["Scale", layer.scale, real],
    ["Zero point", layer.zero_point, real],
  ].filter(([, value]) => value != null);
  const kind = [
    layer.op,
    layer.dtype,
    shape(layer.shape),
    layer.weights && `weights: ${layer.weights}`,
  ];
  return [
    h(
      "header.split",
      h(
        "",
        h("h3", layer.label),
        h("p.muted", kind.filter(Boolean).join(" · ")),
        isHurtByWeights(layer) &&
          h("p", "Most of its error comes from its weights, which int16 leaves as they are."),
      ),
      h(
        ".actions",
        actionButton("", "Follow through the passes", () => follow(layer.name)),
        addRule && layer.match && offers(layer, addRule),
      ),
    ),
    layer.histogram
      ? histogram(layer.histogram, layer.range)
      : layer.range &&
        h("p.muted.blank", `Its codes span ${real(layer.range[0])} to ${real(layer.range[1])}.`),
    h(
      "dl.facts",
      facts.map(([label, value, format]) => h("", h("dt", label), h("dd", format(value)))),
    ),
  ];
}
