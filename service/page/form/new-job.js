// The form that starts a job, from new files or from those of an earlier job.

import { createJob, getJson, getSchema } from "../api.js";
import { PARTS, commandBox, filesOf } from "../commands.js";
import { fill, h, section, toast } from "../dom.js";
import { changedOptions } from "../options.js";
import { dropZone } from "./drop-zone.js";
import { inspectionCard } from "./inspection.js";
import { optionsForm } from "./options-form.js";
import { mayHoldImages, sortByPart, toUpload } from "./uploads.js";

const ZONES = {
  model: ["Model", "Drop a .tflite file, or a SavedModel as a folder, zip or tar."],
  calibration: [
    "Calibration",
    "About 100 typical inputs: .npy, .npz or images. A quantized model needs none.",
  ],
  evaluation: [
    "Evaluation",
    "Optional. Other inputs to judge the result on, with labels for top-1.",
  ],
};

// Forms that have not made their job yet, by the route that they post to. A browser cannot store
// a chosen file, so the form itself is kept while the person looks at other jobs.
const drafts = new Map();

function draft(path, ...settings) {
  if (!drafts.has(path)) drafts.set(path, jobForm(path, ...settings));
  return drafts.get(path);
}

export async function showNewJob(view, signal) {
  const schema = await getSchema();
  if (signal.aborted) return;
  const about =
    "Get a verified integer model for your NPU or compiler, and see what each pass did on the way.";
  const header = h("header.title", h("h1", "Quantize a model"), h("p.muted", about));
  fill(view, header, draft("quantize", "Quantize", {}, optionsForm(schema, {})));
}

export async function showRerun(view, id, signal) {
  const [job, schema] = await Promise.all([getJson(`jobs/${id}`, signal), getSchema()]);
  if (signal.aborted) return;
  const options = optionsForm(schema, changedOptions(job.options, schema));
  const about = [
    "Change its files or its options. ",
    h("a", { href: `#/jobs/${id}` }, "Back to the job"),
  ];
  const header = h("header.title", h("h1", "Run again"), h("p.muted", about));
  fill(view, header, draft(`jobs/${id}/rerun`, "Run again", filesOf(job), options));
}

/** `kept` holds the files, by part, that the service has already. */
function jobForm(path, label, kept, options) {
  const files = { ...kept };
  const zones = new Map(
    PARTS.map((part) => [part, dropZone(...ZONES[part], (entries) => choose(part, entries))]),
  );
  const [command, inspection] = [commandBox(), inspectionCard(options.set)];
  const [button, problem] = [
    h("button.button.primary.large", label),
    h("p.bad", { role: "alert" }),
  ];
  const cancel = h(
    "button.button",
    { type: "button", hidden: true, onclick: () => sending.abort() },
    "Cancel the upload",
  );
  let sending = null;

  function choose(part, entries) {
    const isSorted = part === "model" && entries.length;
    const chosen = isSorted
      ? sortByPart(entries, files)
      : { [part]: entries.length ? toUpload(entries) : null };
    Object.assign(files, chosen);
    for (const [name, upload] of Object.entries(chosen)) zones.get(name).show(upload);
    const moved = Object.keys(chosen).filter((name) => name !== part);
    if (moved.length) toast(`The samples that came with the model went to ${moved.join(" and ")}.`);
    options.askForPreprocessing(
      [files.calibration, files.evaluation].some((one) => one?.entries && mayHoldImages(one)),
    );
    fill(problem);
    update();
  }

  function update() {
    command.update(files, options.read());
    inspection.update(files.model, options.read());
  }

  async function start(signal) {
    if (!files.model) throw new Error("Choose a model first.");
    const parts = PARTS.filter(
      (part) => files[part] !== kept[part] && (files[part] || kept[part]),
    ).map((part) => (files[part] ? [part, files[part]] : ["without", part]));
    parts.push(["options", JSON.stringify(options.read())]);
    const onProgress = (share) => {
      fill(button, share < 1 ? `Uploading, ${Math.floor(share * 100)}%` : "Starting…");
      // Once all is sent, the job may exist whether or not we wait for it.
      cancel.hidden = share === 1;
    };
    cancel.hidden = false;
    const job = await createJob(path, parts, { onProgress, signal });
    drafts.delete(path);
    if (form.isConnected) location.hash = `#/jobs/${job.id}`;
    else toast(`The job for ${job.model_name} has started.`);
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (sending) return;
    sending = new AbortController();
    button.ariaBusy = "true";
    fill(problem);
    options.showErrors({});
    await start(sending.signal).catch(refuse);
    sending = null;
    cancel.hidden = true;
    fill(button, label).ariaBusy = "false";
  }

  function refuse(error) {
    const wrong = Object.keys(error.fields ?? {});
    if (sending.signal.aborted) {
      fill(problem, "The upload was canceled.");
      button.focus();
    } else if (wrong.length) {
      fill(problem, "Correct the marked options.");
      options.showErrors(error.fields);
    } else fill(problem, error.message);
    if (!form.isConnected) toast(`The job did not start. ${error.message}`);
  }

  for (const [part, zone] of zones) zone.show(files[part]);
  update();
  const form = h(
    "form.stack",
    { onsubmit, oninput: update, onchange: update, onclick: update },
    h(
      ".zones",
      [...zones.values()].map((zone) => zone.element),
    ),
    inspection.element,
    options.element,
    h(".actions", button, cancel, problem),
    section("The same from a shell", null, command.element),
  );
  return form;
}
