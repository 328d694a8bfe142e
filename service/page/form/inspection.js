// What the service can tell of a model before any job: the samples to make, and what blocks it.

import { isUploadsFault, postForm } from "../api.js";
import { actionButton, debounced, fill, h, retryNotice } from "../dom.js";
import { bytes, count } from "../format.js";
import { optionText } from "../options.js";

// A look costs an upload of its own, so a larger model waits to be asked.
const LARGEST_UNASKED = 100e6;
const TYPING_PAUSE_MS = 600;
const MOST_OPS = 12;
// Options that change nothing that is found, and so are not worth an upload.
const IDLE = ["effort", "preprocess"];

const without = (options, names) =>
  Object.fromEntries(Object.entries(options).filter(([name]) => !names.includes(name)));

/** `update(model, options)` follows the form. `apply(changes)` sets options in it. */
export function inspectionCard(apply) {
  const element = h(".card.inspection", {
    role: "group",
    "aria-label": "About the model",
    "aria-live": "polite",
    tabindex: -1,
  });
  let [model, deciding, running] = [null, "{}", null];
  // What is known of the model with these very options: {found} or {error}, once it has come.
  let [answer, isDue, hasFindings] = [null, false, false];

  function look() {
    running?.abort();
    const { signal } = (running = new AbortController());
    [isDue, element.ariaBusy] = [false, "true"];
    answer = show(JSON.parse(deciding), signal).finally(() => {
      if (!signal.aborted) element.ariaBusy = "false";
    });
  }

  async function show(options, signal) {
    try {
      const found = await inspect(model, options, signal);
      fill(element, findings(found, options, offer));
      hasFindings = true;
      return { found };
    } catch (error) {
      if (signal.aborted) return {};
      // An option that is still being typed is no news of the model. It is marked when it is sent.
      const wrong = Object.keys(error.fields ?? {}).map((path) => path.split(".")[0]);
      if (wrong.some((name) => name in options)) {
        if (!hasFindings) await show(without(options, wrong), signal);
        return { error };
      }
      const isFinal = error.status === 422 || error.status === 413;
      fill(element, isFinal ? h("p.bad", error.message) : retryNotice(error, look));
      hasFindings = false;
      return { error };
    }
  }

  const offer = (label, changes) =>
    actionButton(".small", label, () => {
      apply(changes);
      element.focus(); // the button is about to go
    });
  const lookSoon = debounced(() => isDue && look(), TYPING_PAUSE_MS);

  function update(upload, options) {
    const [now, isNew] = [JSON.stringify(without(options, IDLE)), (upload ?? null) !== model];
    if (!isNew && now === deciding) return;
    running?.abort();
    [model, deciding, answer] = [upload ?? null, now, null];
    isDue = Boolean(model) && !(model.content?.size > LARGEST_UNASKED);
    element.ariaBusy = String(isDue);
    if (isDue && !isNew) return lookSoon();
    hasFindings = false;
    if (isDue) {
      fill(element, h("p.muted", "Reading the model…"));
      look();
    } else if (model) {
      const note = `A look at this model uploads its ${bytes(model.content.size)}.`;
      fill(
        element,
        h(".actions", actionButton(".small", "Inspect it", look), h("span.muted", note)),
      );
    } else fill(element);
  }

  /** Why a job with these files would fail, where that is known. Throws for invalid options. */
  async function blockerFor({ calibration, evaluation }) {
    if (isDue) look();
    const { found, error } = (await answer) ?? {};
    if (error?.fields) throw error;
    if (!found) return error && isUploadsFault(error) && error.message;
    const isSettledBySamples =
      found.blocker?.code === "unknown_shape" && (calibration || evaluation);
    if (found.blocker && !isSettledBySamples) return found.blocker.detail;
    return found.needs_calibration && !calibration && "This model needs calibration data.";
  }

  return { element, update, blockerFor };
}

/** A model that is kept from a job is inspected where it is. */
function inspect(model, options, signal) {
  const stated = ["options", JSON.stringify(options)];
  return model.jobId
    ? postForm(`jobs/${model.jobId}/inspect`, [stated], { signal })
    : postForm("inspect", [["model", model], stated], { signal });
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
  const isUsable = !blocker || blocker.code === "unknown_shape";
  const rows = [
    [
      isUsable ? "Open sizes" : "Blocked",
      blocker && [
        h(isUsable ? "p" : "p.bad", blocker.detail),
        suggested && offer(`Set ${suggested}`, blocker.suggestion),
      ],
    ],
    ["Samples", isUsable && samples(found, declared)],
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
    [
      "Front end",
      found.front_end && [
        h("p", "The way from sound to these features stays in float, as front_end.tosa:"),
        found.front_end.outputs.map(port),
      ],
    ],
    ["Ops", ops.length && h("span.muted", ops.join(", "), rest && `, and ${rest} more kinds`)],
  ];
  return [
    h(
      ".named",
      h("h2", /model|graph/i.test(found.format) ? found.format : `${found.format} model`),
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
    found.is_stream &&
      h("p", "It carries state, so give them in time order, as one unbroken recording."),
  ];
}
