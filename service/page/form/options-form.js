// Every option of the service's schema, in groups.

import { h } from "../dom.js";
import { changedOptions } from "../options.js";
import { field, locate, readAll } from "./controls.js";
import { preprocessHelp, withPreset } from "./preprocess.js";

const UP_FRONT = ["scheme", "effort", "target"];
// An option that is named nowhere here goes to the last group.
const GROUPS = {
  Images: ["preprocess"],
  "Tables, sound and labels": ["columns", "label_column", "sample_rate", "classes"],
  "Accuracy goal": ["min_sqnr_db", "max_top1_drop", "minimize"],
  "Budget and board": [
    "max_flash_kib",
    "max_sram_kib",
    "max_cycles",
    "cpu_fallback",
    "vela",
    "c_name",
  ],
  "Inputs, outputs and state": [
    "signature",
    "tags",
    "input_shapes",
    "fixed_inputs",
    "fixed_inputs",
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
// Options that name a model's tensors or layers, or say how its samples are read.
const MODELS_OWN = [
  ...GROUPS.Images,
  ...GROUPS["Tables, sound and labels"],
  ...GROUPS["Inputs, outputs and state"],
  "rules",
];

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
  const centre = (inner) => inner.scrollIntoView({ block: "center" });
  const preprocess = () => fields.get("preprocess");
  const help = preprocessHelp(
    () => preprocess().read(),
    (preset) => set({ preprocess: withPreset(preprocess().readDraft(), preset) }),
  );
  preprocess().element.after(help.element);
  const read = () => changedOptions(readAll([...fields]), schema);
  // Whether the samples want the preprocessing, and whether that alone switched it on.
  let [wasNeeded, isOurQuestion] = [false, false];

  function set(changes) {
    for (const [name, value] of Object.entries(changes)) {
      const made = make(name, value);
      fields.get(name).element.replaceWith(made.element);
      fields.set(name, made);
      if (value != null) reveal(made.element);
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
      centre(input);
    }
  }

  /** The browser would leave the field where it is, even under the bar that hides its message. */
  function onInvalid({ target }) {
    reveal(target);
    if (target === element.querySelector(":invalid:not(fieldset)")) centre(target);
  }

  element.addEventListener("invalid", onInvalid, true);
  for (const name of ["input", "change"]) element.addEventListener(name, help.update);
  return {
    element,
    read,
    set,
    showErrors,
    /** Resets the options that suit only the model in hand, and gives what they were. */
    dropModelsOwn() {
      const isOwn = ([name, value]) =>
        MODELS_OWN.includes(name) || (name === "min_sqnr_db" && typeof value === "object");
      const own = Object.entries(read()).filter(isOwn);
      set({ preprocess: null, ...Object.fromEntries(own.map(([name]) => [name, null])) });
      wasNeeded = isOurQuestion = false;
      return Object.fromEntries(own);
    },
    /** Asks while samples are images. It takes back its own question, and nothing that was there. */
    askForPreprocessing(isNeeded) {
      if (isNeeded === wasNeeded) return;
      wasNeeded = isNeeded;
      if (isNeeded) {
        isOurQuestion = !preprocess().read();
        reveal(preprocess().element);
      }
      if (isOurQuestion) preprocess().enable(isNeeded);
      help.update();
    },
  };
}
