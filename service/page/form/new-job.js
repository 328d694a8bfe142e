// The form that starts a job, from new files or from those of an earlier job.

import { createJob, getJson, getSchema } from "../api.js";
import { PARTS, commandBox, filesOf } from "../commands.js";
import { actionButton, fill, h, section, toast } from "../dom.js";
import { changedOptions } from "../options.js";
import { fileZones } from "./files.js";
import { inspectionCard } from "./inspection.js";
import { optionsForm } from "./options-form.js";

// Forms that have not made their job yet, by the route that they post to. A browser cannot store
// a chosen file, so the form itself is kept while the person looks at other jobs.
const drafts = new Map();
// Those that have, by the job's id. The history's entry holds that id, so Back finds its form.
const sent = new Map();

function draft(path, ...settings) {
  if (sent.has(history.state?.madeJob)) return sent.get(history.state.madeJob);
  if (!drafts.has(path)) drafts.set(path, jobForm(path, ...settings));
  return drafts.get(path);
}

export async function showNewJob(view, signal) {
  const schema = await getSchema();
  if (signal.aborted) return;
  const about =
    "Get a verified integer model for your chip or compiler, and see what each pass did on the way.";
  const header = h("header.title", h("h1", "Quantize a model"), h("p.muted", about));
  fill(view, header, draft("quantize", "Quantize", {}, optionsForm(schema, {})));
}

export async function showRerun(view, id, signal) {
  const [job, schema] = await Promise.all([getJson(`jobs/${id}`, signal), getSchema()]);
  if (signal.aborted) return;
  const options = optionsForm(schema, changedOptions(job.options, schema));
  const kept = filesOf(job);
  kept.model.jobId = id;
  const about = [
    "Change its files or its options. ",
    h("a", { href: `#/jobs/${id}` }, "Back to the job"),
  ];
  const header = h("header.title", h("h1", "Run again"), h("p.muted", about));
  fill(view, header, draft(`jobs/${id}/rerun`, "Run again", kept, options));
}

/** `kept` holds the files, by part, that the service has already. */
function jobForm(path, label, kept, options) {
  const zones = fileZones(kept, { onChange: onNewFiles, onModelGone });
  const { files } = zones;
  const setAside = h(".notice.actions", { role: "status" });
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

  function onNewFiles() {
    options.askForPreprocessing(zones.holdImages());
    fill(problem);
    update();
  }

  /** The next model may well be the same one trained again, so what was set can be had back. */
  function onModelGone() {
    const [own, samples] = [options.dropModelsOwn(), zones.dropSamples()];
    const names = [...samples.map(([, { name }]) => name), ...Object.keys(own)];
    if (!names.length) return;
    const restore = actionButton(".small", "Use them again", () => {
      options.set(own);
      for (const [part, upload] of samples) zones.take(part, upload);
      fill(setAside);
      button.focus({ preventScroll: true });
    });
    fill(setAside, h("span", `Removed with the model before: ${names.join(", ")}.`), restore);
  }

  function update() {
    command.update(files, options.read());
    inspection.update(zones.model(), options.read());
  }

  /** Throws if the job is known to fail. */
  async function check() {
    if (!files.model) throw new Error("Choose a model first.");
    fill(button, "Checking…");
    await zones.settled();
    const [blocker, chosen] = [await inspection.blockerFor(files), options.read()];
    const reason = [
      ...PARTS.map((part) => files[part]?.blocker),
      blocker,
      zones.holdImages() && !chosen.preprocess && "Images need the option preprocess.",
      chosen.max_top1_drop != null &&
        !files.evaluation &&
        "max_top1_drop needs evaluation data with labels.",
    ].find(Boolean);
    if (reason) throw new Error(`The job was not sent, as it would fail. ${reason}`);
  }

  async function start(signal) {
    await check();
    if (!form.checkValidity()) return void form.reportValidity(); // a survey may ask for more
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
    if (drafts.get(path) === form) drafts.delete(path);
    if (!form.isConnected) return toast(`The job for ${job.model_name} has started.`);
    sent.set(job.id, form);
    history.replaceState({ madeJob: job.id }, "");
    location.hash = `#/jobs/${job.id}`;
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

  update();
  const form = h(
    "form.stack",
    { onsubmit, oninput: update, onchange: update, onclick: update },
    zones.element,
    setAside,
    inspection.element,
    options.element,
    h(".actions", button, cancel, problem),
    section("The same from a shell", null, command.element),
  );
  return form;
}
