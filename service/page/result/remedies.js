// What the job did by itself to make the model good, and what it tried that the person may choose.

import { actionButton, h, section } from "../dom.js";
import { count, decibels, kibibytes, signed } from "../format.js";
import { optionText } from "../options.js";

const COSTS = {
  flash_kib: (size) => `${kibibytes(size)} of flash`,
  sram_kib: (size) => `${kibibytes(size)} of RAM`,
  cycles: (cycles) => `${count(cycles)} cycles`,
};

export function remedyList({ remedies = [] }) {
  const items = remedies.map(({ detail, why, gain_db: gain, cost }) => {
    const costs = Object.entries(COSTS)
      .filter(([key]) => cost[key])
      .map(([key, text]) => `${cost[key] < 0 ? "−" : "+"}${text(Math.abs(cost[key]))}`);
    return h(
      "li",
      h("strong", `${signed(gain)} dB`),
      h("", h("p", detail), h("p.muted", why), h("small", costs.join(" · "))),
    );
  });
  const note = "Plain int8 was not good enough, so the job did this.";
  return items.length && section("Remedies", note, h("ul.card.remedies", items));
}

/** A button for each set of options that the job has tried, with the figure that it gave. */
export function adviceList(advice = [], runAgain) {
  const items = advice.map(({ options, sqnr_db: sqnr, grade }, index) =>
    h(
      "li.actions",
      actionButton(`.small${index ? "" : ".primary"}`, "Run again with", () => runAgain(options)),
      Object.entries(options)
        .map(optionText)
        .map((text) => h("code.chip", { title: text }, text)),
      h("span", `gave ${decibels(sqnr)}`),
      h(`span.pill.${grade}`, grade),
    ),
  );
  return items.length && h("ul.advice", { "aria-label": "Advice" }, items);
}
