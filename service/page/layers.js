// Each layer's share of the error, and one layer close up.

import { actionButton, arrowKeys, fill, h, markChosen, section, svg } from "./dom.js";
import { count, percent, real, shape, signed } from "./format.js";
import { histogram } from "./histogram.js";

const MOST_LISTED = 200;

/** `widen(name)` runs the job again with that layer at int16. */
export function layersSection(report, linkedName, onChoose, widen) {
  const layers = report.layers.filter((layer) => layer.scale != null);
  if (!layers.length) return null;
  const shareOf = (layer) => layer.error_share ?? 0;
  const ranked = layers.toSorted((a, b) => shareOf(b) - shareOf(a));
  const largest = shareOf(ranked[0]);
  // Only a job that calibrates has this pass, and only such a job can change a layer's type.
  const canWiden = report.passes.some((pass) => pass.name === "diagnose");
  const [list, detail] = [
    arrowKeys(h("ol.choices")),
    h(".layer", { role: "group", "aria-label": "Layer" }),
  ];
  const filter = h("input", {
    type: "search",
    placeholder: "Filter by name or op",
    "aria-label": "Filter layers",
  });
  const columns = largest && chart(layers, largest, choose);
  let [chosen, buttons] = [
    layers.find((layer) => layer.name === linkedName) ?? ranked[0],
    new Map(),
  ];

  function show(layer) {
    chosen = layer;
    for (const [index, column] of columns ? columns.querySelectorAll("g").entries() : []) {
      column.classList.toggle("chosen", layers[index] === layer);
    }
    markChosen(list, buttons.get(layer));
    fill(detail, closeUp(layer, canWiden && widen));
  }

  function choose(layer) {
    show(layer);
    onChoose(layer.name);
  }

  function drawList() {
    const wanted = filter.value.toLowerCase();
    const found = ranked.filter((layer) =>
      `${layer.name} ${layer.op}`.toLowerCase().includes(wanted),
    );
    buttons = new Map(
      found.slice(0, MOST_LISTED).map((layer) => [layer, listButton(layer, largest, choose)]),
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
  drawList();
  show(chosen);
  requestAnimationFrame(() => markChosen(list, buttons.get(chosen))); // now that it has a size
  const unmeasured = canWiden
    ? "The efforts balanced and best also measure each one's share of the error."
    : "They keep the model's own ranges.";
  const note = largest ? "Each layer's share of the output error." : unmeasured;
  const panes = h(".panes", h(".side", h(".toolbar", filter), list), detail);
  const card = h(".card.layers", columns, panes);
  return section(largest ? "Where the error comes from" : "Layers", note, card);
}

/** For the mouse and the eye. The list offers the same to keys and screen readers. */
function chart(layers, largest, choose) {
  const gap = layers.length > 150 ? 0 : 0.08;
  const columns = layers.map((layer, index) => {
    const height = Math.max(0.015, (layer.error_share ?? 0) / largest);
    return svg(
      "g",
      { onclick: () => choose(layer) },
      svg("title", `${layer.name}: ${percent(layer.error_share ?? 0)}`),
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
    h(".scale", h("span", percent(largest)), h("span", "0")),
    svg("svg", { viewBox: `0 0 ${layers.length} 1`, preserveAspectRatio: "none" }, columns),
    h(".axis", h("span", "input"), key, h("span", "output")),
  );
}

function listButton(layer, largest, choose) {
  return h(
    "button",
    { type: "button", title: layer.name, onclick: () => choose(layer) },
    // Names differ at their ends, so a long one loses its start.
    h("span.name.tail", h("bdi", layer.name)),
    h("span.value", layer.error_share == null ? layer.op : percent(layer.error_share)),
    largest && h("span.meter", { "--share": (layer.error_share ?? 0) / largest }, h("i")),
  );
}

function closeUp(layer, widen) {
  const facts = [
    ["Share of error", layer.error_share, percent],
    ["Gain at int16", layer.int16_gain_db, (gain) => `${signed(gain)} dB`],
    ["Values clipped", layer.saturation, percent],
    ["Scale", layer.scale, real],
    ["Zero point", layer.zero_point, real],
  ].filter(([, value]) => value != null);
  const kind = [
    layer.op,
    layer.dtype,
    shape(layer.shape),
    layer.weights && `weights: ${layer.weights}`,
  ];
  const offer =
    widen &&
    layer.dtype === "int8" &&
    actionButton(".primary", "Run again with this layer at int16", () => widen(layer.name));
  return [
    h(
      "header.split",
      h("", h("h3", layer.name), h("p.muted", kind.filter(Boolean).join(" · "))),
      offer,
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
