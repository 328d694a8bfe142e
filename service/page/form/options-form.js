// Every option of the service's schema, in groups.

import { h } from "../dom.js";
import { changedOptions } from "../options.js";
import { field, locate, readAll } from "./controls.js";
import { preprocessHelp } from "./preprocess.js";

const UP_FRONT = ["scheme", "effort", "target"];
// An option that is named nowhere here goes to the last group.
const GROUPS = {
  Images: ["preprocess"],
  "Accuracy goal": ["min_sqnr_db", "max_top1_drop", "minimize"],
  "Budget and board": ["max_flash_kib", "max_sram_kib", "max_cycles", "cpu_fallback", "vela"],
  "Inputs, outputs and state": [
    "signature",
    "tags",
    "input_shapes",
    "inputs",
    "outputs",
    "per_channel_inputs",
    "channels_last",
    "stateful",
    "states",
  ],
  Layers: ["weight_bits", "rounding", "rules"],
  "Checks and the rest": [],
};

export function optionsForm(schema, given) {
  const names = Object.keys(schema.properties);
  const make = (name, value) => field(name, schema.properties[name], value, schema);
  const fields = new Map(names.map((name) => [name, make(name, given[name])]));
  const placed = [...UP_FRONT, ...Object.values(GROUPS).flat()];
  const grid = (own) =>
    h(
      ".fields",
      own.map((name) => fields.get(name).element),
    );
  const groups = Object.entries(GROUPS).map(([title, listed]) => {
    const own = listed.length
      ? listed.filter((name) => fields.has(name))
      : names.filter((name) => !placed.includes(name));
    const summary = h("summary", title, h("small", own.join(", ")));
    return h(
      "details",
      { hidden: !own.length, open: own.some((name) => name in given) },
      summary,
      grid(own),
    );
  });
  const element = h(".card.options", grid(UP_FRONT), groups);
  const reveal = (inner) => inner.closest("details")?.setAttribute("open", "");
  const preprocess = () => fields.get("preprocess");
  const help = preprocessHelp(
    () => preprocess().read(),
    (preset) => set({ preprocess: { ...preprocess().readDraft(), ...preset } }),
  );
  preprocess().element.after(help.element);
  let wasAsked = false;

  function set(changes) {
    for (const [name, value] of Object.entries(changes)) {
      const made = make(name, value);
      fields.get(name).element.replaceWith(made.element);
      fields.set(name, made);
      reveal(made.element);
    }
    element.dispatchEvent(new Event("change", { bubbles: true }));
  }

  /** Puts each sentence at its field, and goes to the first. */
  function showErrors(sentences) {
    for (const old of element.querySelectorAll(".error")) old.remove();
    for (const old of element.querySelectorAll("[aria-invalid]")) old.ariaInvalid = null;
    for (const [path, sentence] of Object.entries(sentences).reverse()) {
      const place = locate({ element, parts: () => [...fields] }, path).element;
      const input = place.matches("input, select")
        ? place
        : place.querySelector("input:not([hidden]), select, textarea, button");
      (place.closest(".field") ?? element).append(h("p.bad.error", { role: "alert" }, sentence));
      reveal(place);
      if (place !== element) input.ariaInvalid = "true";
      input.focus();
    }
  }

  element.addEventListener("invalid", ({ target }) => reveal(target), true);
  for (const name of ["input", "change"]) element.addEventListener(name, help.update);
  return {
    element,
    read: () => changedOptions(readAll([...fields]), schema),
    set,
    showErrors,
    /** Asks for the preprocessing while samples may be images, and takes the question back after. */
    askForPreprocessing(isNeeded) {
      if (isNeeded !== wasAsked) preprocess().enable((wasAsked = isNeeded));
      if (isNeeded) reveal(preprocess().element);
      help.update();
    },
  };
}
