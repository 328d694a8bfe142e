// The points that a budget search tried: accuracy against cost. The job can run at any of them.

import { actionButton, arrowKeys, fill, h, markChosen, section, segmented } from "../dom.js";
import { count, decibels, kibibytes, tenths } from "../format.js";

const COSTS = {
  flash_kib: { label: "Flash", format: kibibytes },
  cycles: { label: "Cycles", format: count },
  sram_kib: { label: "SRAM", format: kibibytes },
};
// Of each axis, so that no point lies on the frame.
const MARGIN = 0.07;
const HINT = "Choose a point to see its figures.";

/** `asked` holds the job's budget. `add(point)` plots one more, and `limits(budget)` names what binds. */
export function tradePlot(asked, runAgain) {
  const points = [];
  const dots = arrowKeys(h("ol.dots", { "aria-label": "Points" }));
  const [frame, axes, limits] = [h(".frame"), h(""), h("p.muted")];
  const readout = h("p.readout.muted", { "aria-live": "polite" }, HINT);
  const run = actionButton(".small.primary", "Run at this point", () => runAgain(selected.options));
  // Points that lie on one another are reached by these.
  const stepper = (label, sign, step) =>
    h(
      "button.button.small",
      { type: "button", "aria-label": label, onclick: () => select(neighbour(step)) },
      sign,
    );
  const steps = [stepper("Previous point", "←", -1), stepper("Next point", "→", 1)];
  const card = h(
    ".card.trade",
    h(".field-of-points", { onclick: onTap }, frame, dots),
    h(".toolbar", h(".actions", steps), readout, run),
    limits,
  );
  const note = "The models that the search tried.";
  const element = section("Accuracy against cost", [note, axes], card);
  let selected = null;
  let cost =
    Object.keys(COSTS).find((key) => asked[`max_${key}`] != null) ??
    (asked.minimize === "cycles" ? "cycles" : "flash_kib");
  element.hidden = run.hidden = true;

  const buttonOf = (point) => dots.children[points.indexOf(point)].firstChild;
  const neighbour = (step) => points[points.indexOf(selected) + step] ?? selected ?? points[0];

  function select(point) {
    selected = point;
    markChosen(dots, buttonOf(point));
    fill(readout, h("strong", describe(point)));
    run.hidden = Boolean(point.chosen);
  }

  /** Takes the point whose centre is nearest, and not the one that is drawn on top. */
  function onTap({ clientX, clientY, detail: clicks, target }) {
    if (!clicks) return select(points.find((point) => buttonOf(point) === target)); // a key
    const distance = (point) => {
      const { x, y, width, height } = buttonOf(point).getBoundingClientRect();
      return Math.hypot(x + width / 2 - clientX, y + height / 2 - clientY);
    };
    select(points.toSorted((a, b) => distance(a) - distance(b))[0]);
  }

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
    const dot = h(`button${point.chosen ? ".chosen" : ""}`, {
      type: "button",
      tabindex: points.length ? -1 : 0,
      "aria-label": describe(point),
    });
    dots.insertBefore(h("li", dot), dots.children[place]);
    points.splice(place, 0, point);
    element.hidden = false;
    draw();
    if (point.chosen) select(point);
  }

  return {
    element,
    add,
    limits: (names) =>
      fill(limits, names?.length && ["The limit is set by ", h("code", names.join(", ")), "."]),
  };
}

function describe(point) {
  const costs = Object.entries(COSTS)
    .filter(([key]) => point[key] != null)
    .map(([key, { label, format }]) => `${label} ${format(point[key])}`);
  const top1 = point.top1 != null && `Top-1 ${tenths(point.top1)}%`;
  return [decibels(point.sqnr_db), top1, ...costs, point.chosen && "this job"]
    .filter(Boolean)
    .join(" · ");
}

function scale(values) {
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const share = (value) => (most > least ? (value - least) / (most - least) : 0.5);
  return {
    ends: [...new Set([least, most])],
    place: (value) => MARGIN + (1 - 2 * MARGIN) * share(value),
  };
}
