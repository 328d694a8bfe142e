// The points that a budget search tried: accuracy against cost. Each runs the job at that point.

import { arrowKeys, fill, h, section, segmented, toast } from "../dom.js";
import { count, decibels, kibibytes } from "../format.js";

const COSTS = {
  flash_kib: { label: "Flash", format: kibibytes },
  cycles: { label: "Cycles", format: count },
  sram_kib: { label: "SRAM", format: kibibytes },
};
// Of each axis, so that no point lies on the frame.
const MARGIN = 0.07;
const HINT = "Point at one, or use the arrow keys. A click or Enter runs the job at that point.";

/** `asked` holds the job's budget. `add(point)` plots one more, and `limits(budget)` names what binds. */
export function tradePlot(asked, runAgain) {
  const points = [];
  const [dots, frame, axes] = [
    arrowKeys(h("ol.dots", { "aria-label": "Points" }), () => {}),
    h(".frame"),
    h(""),
  ];
  const [readout, limits] = [h("p.readout.muted", HINT), h("p.muted")];
  const card = h(
    ".card.trade",
    h(".toolbar", readout, axes),
    h(".field-of-points", frame, dots),
    limits,
  );
  const element = section("Accuracy against cost", "The models that the search tried.", card);
  let cost =
    Object.keys(COSTS).find((key) => asked[`max_${key}`] != null) ??
    (asked.minimize === "cycles" ? "cycles" : "flash_kib");
  element.hidden = true;

  function draw() {
    const limit = asked[`max_${cost}`];
    const x = scale([...points.map((point) => point[cost]), ...(limit == null ? [] : [limit])]);
    const y = scale(points.map((point) => point.sqnr_db));
    points.forEach((point, index) => {
      dots.children[index].style.setProperty("--x", x.place(point[cost]));
      dots.children[index].style.setProperty("--y", y.place(point.sqnr_db));
    });
    const { format } = COSTS[cost];
    fill(
      frame,
      x.ends.map((value) => h("span.tick.across", { "--x": x.place(value) }, format(value))),
      y.ends.map((value) => h("span.tick.up", { "--y": y.place(value) }, decibels(value))),
      limit != null && h("span.limit", { "--x": x.place(limit) }, h("b", "budget")),
    );
  }

  function add(point) {
    if (!points.length) {
      const known = Object.entries(COSTS).filter(([key]) => point[key] != null);
      if (point[cost] == null) cost = "flash_kib";
      const choose = (key) => {
        cost = key;
        draw();
      };
      fill(
        axes,
        known.length > 1 &&
          segmented(
            "Cost",
            known.map(([key, { label }]) => [key, label]),
            cost,
            choose,
          ),
      );
    }
    // In order of size, which is the order that the arrow keys take.
    const place = points.findLastIndex((other) => other.flash_kib <= point.flash_kib) + 1;
    dots.insertBefore(h("li", dot(point)), dots.children[place]);
    points.splice(place, 0, point);
    element.hidden = false;
    draw();
  }

  function dot(point) {
    const costs = Object.entries(COSTS)
      .filter(([key]) => point[key] != null)
      .map(([key, { label, format }]) => `${label} ${format(point[key])}`);
    const text = [decibels(point.sqnr_db), ...costs, point.chosen && "this job"]
      .filter(Boolean)
      .join(" · ");
    const tell = () => fill(readout, h("strong", text));
    const button = h(`button${point.chosen ? ".chosen" : ""}`, {
      type: "button",
      tabindex: points.length ? -1 : 0,
      "aria-label": `Run at ${text}`,
      onclick: () => runAgain(point.options).catch((error) => toast(error.message)),
      onpointerenter: tell,
      onfocus: () => {
        for (const other of dots.querySelectorAll("button"))
          other.tabIndex = other === button ? 0 : -1;
        tell();
      },
    });
    return button;
  }

  return {
    element,
    add,
    limits: (names) =>
      fill(limits, names?.length && ["The limit is set by ", h("code", names.join(", ")), "."]),
  };
}

function scale(values) {
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const share = (value) => (most > least ? (value - least) / (most - least) : 0.5);
  return {
    ends: [...new Set([least, most])],
    place: (value) => MARGIN + (1 - 2 * MARGIN) * share(value),
  };
}
