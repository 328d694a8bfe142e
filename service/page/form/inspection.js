// What the service can tell of a model before any job: the samples to make, and what blocks it.

import { postForm } from "../api.js";
import { actionButton, debounced, fill, h, retryNotice } from "../dom.js";
import { bytes, count } from "../format.js";
import { optionText } from "../options.js";

// A look costs an upload of its own, so a larger model waits to be asked.
const LARGEST_UNASKED = 100e6;
const TYPING_PAUSE_MS = 600;
const MOST_OPS = 12;
const DECIDING = [
  "scheme",
  "target",
  "cpu_fallback",
  "signature",
  "tags",
  "input_shapes",
  "inputs",
  "outputs",
  "channels_last",
  "stateful",
  "states",
];

/** `update(model, options)` follows the form. `apply(changes)` sets options in it. */
export function inspectionCard(apply) {
  const element = h(".card.inspection", {
    role: "group",
    "aria-label": "About the model",
    "aria-live": "polite",
  });
  let [model, deciding, running] = [null, "{}", null];

  async function look() {
    running?.abort();
    const { signal } = (running = new AbortController());
    const options = JSON.parse(deciding);
    element.ariaBusy = "true";
    try {
      const found = await postForm(
        "inspect",
        [
          ["model", model],
          ["options", deciding],
        ],
        { signal },
      );
      fill(element, findings(found, options, offer));
    } catch (error) {
      if (signal.aborted) return;
      const isFinal = error.status === 422 || error.status === 413;
      fill(element, isFinal ? h("p.bad", error.message) : retryNotice(error, look));
    }
    element.ariaBusy = "false";
  }

  const offer = (label, changes) =>
    actionButton(".small", label, () => {
      apply(changes);
      element.focus(); // the button is about to go
    });
  const isSmall = () => model?.content.size <= LARGEST_UNASKED;
  const lookSoon = debounced(() => isSmall() && look(), TYPING_PAUSE_MS);
  element.tabIndex = -1;

  function update(upload, options) {
    const now = JSON.stringify(Object.fromEntries(DECIDING.map((name) => [name, options[name]])));
    const [chosen, isNew] = upload?.content ? [upload, upload !== model] : [null, model !== null];
    if (!isNew && now === deciding) return;
    [model, deciding] = [chosen, now];
    running?.abort();
    element.ariaBusy = String(isSmall());
    if (!model) fill(element);
    else if (!isSmall()) {
      const note = h(
        "span.muted",
        `A look at this model uploads its ${bytes(model.content.size)}.`,
      );
      fill(element, h(".actions", actionButton(".small", "Inspect it", look), note));
    } else if (isNew) {
      fill(element, h("p.muted", "Reading the model…"));
      look();
    } else lookSoon();
  }

  return { element, update };
}

const sizes = (shape) => shape?.map((size) => size ?? "?") ?? ["…"];

function findings(found, options, offer) {
  const { blocker, likely_states: pairs, resets_state: resetting } = found;
  const ops = Object.entries(found.ops).map(([name, times]) => `${count(times)} ${name}`);
  const rest = ops.splice(MOST_OPS).length;
  const port = ({ name, dtype, shape }) =>
    h("p", h("code", name), ` ${dtype} ${sizes(shape).join(" × ")}`);
  const others = found.signatures.filter((name) => name !== found.signature);
  const suggested = Object.entries(blocker?.suggestion ?? {})
    .map(optionText)
    .join(", ");
  const declared = (options.states ?? []).map((state) => state.input);
  const undeclared = (pairs ?? []).filter((pair) => !declared.includes(pair.input));
  const rows = [
    [
      "Blocked",
      blocker && [
        h("p.bad", blocker.detail),
        suggested && offer(`Set ${suggested}`, blocker.suggestion),
      ],
    ],
    ["Samples", (!blocker || blocker.code === "unknown_shape") && samples(found, declared)],
    [
      "State",
      undeclared.length && [
        h(
          "p",
          `These look like state: ${undeclared.map(({ input, output }) => `${output} → ${input}`).join(", ")}.`,
        ),
        offer("Declare them as states", { states: [...(options.states ?? []), ...undeclared] }),
      ],
    ],
    [
      "Memory",
      resetting?.length &&
        !options.stateful && [
          h("p", `${resetting.join(", ")} would start from zero at each call.`),
          offer("Carry the state from call to call", { stateful: true }),
        ],
    ],
    [
      "Signatures",
      others.length &&
        h(
          ".actions",
          found.signature && h("code", found.signature),
          others.map((name) => offer(`Use ${name}`, { signature: name })),
        ),
    ],
    ["Inputs", found.inputs.length && found.inputs.map(port)],
    ["Outputs", found.outputs.length && h("code", found.outputs.join(", "))],
    ["Ops", ops.length && h("span.muted", ops.join(", "), rest && `, and ${rest} more kinds`)],
  ];
  return [
    h(
      ".named",
      h("h2", found.format === "TFLite" ? "TFLite model" : found.format),
      !blocker && h("span.pill.good", "nothing blocks it"),
    ),
    h(
      "dl.pairs",
      rows.map(([title, content]) => content && [h("dt", title), h("dd", content)]),
    ),
  ];
}

function samples(found, states) {
  if (found.needs_calibration === false) return "It needs no calibration data.";
  const fed = found.inputs.filter(({ name }) => !states.includes(name));
  const arrays = fed.map(({ name }, index) => `${JSON.stringify(name)}: x${index}`).join(", ");
  const shapes = fed.map(({ fed_dtype: dtype, fed_shape: shape }, index) => {
    const sample = shape?.[0] === 1 ? shape.slice(1) : shape;
    return `\n# x${index}: ${dtype} of shape (${["N", ...sizes(sample)].join(", ")})`;
  });
  return [
    h("p", "It needs about 100 typical inputs, prepared as in training:"),
    h("pre", `np.savez("calibration.npz", **{${arrays}})`, shapes),
  ];
}
