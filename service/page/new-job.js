// The form that starts a job, from new files or from those of an earlier job.

import { getJson, getOnce, rerun, submit } from "./api.js";
import { commandBox, fileNames } from "./commands.js";
import { fill, h, section } from "./dom.js";
import { dropZone } from "./files.js";
import { changedOptions, optionsForm } from "./options-form.js";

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

export async function showNewJob(view) {
  const options = optionsForm(await getOnce("options"), {});
  const zones = Object.entries(ZONES).map(([part, [title, hint]]) => {
    const zone = dropZone(title, hint, (paths) => {
      const isImage = (path) => /\.(jpe?g|png|bmp|webp)$/i.test(path);
      if (part !== "model" && paths.some(isImage)) options.require("preprocess");
      form.dispatchEvent(new Event("input"));
    });
    return [part, zone];
  });
  const names = () => Object.fromEntries(zones.map(([part, zone]) => [part, zone.file?.name]));

  async function start(say) {
    const body = new FormData();
    for (const [part, { file }] of zones) if (file) body.append(part, file);
    if (!body.has("model")) throw new Error("Choose a model first.");
    body.append("options", JSON.stringify(options.read()));
    const job = await submit(body, (share) => say(`Uploading, ${Math.floor(share * 100)}%`));
    return `#/jobs/${job.id}`;
  }

  const form = jobForm(
    h(
      ".zones",
      zones.map(([, zone]) => zone.element),
    ),
    options,
    names,
    "Quantize",
    start,
  );
  const about =
    "Get integer TOSA 1.0, verified on Arm's reference model, and see what each pass did on the way.";
  fill(view, h("header.title", h("h1", "Quantize a model"), h("p.muted", about)), form);
}

export async function showRerun(view, id) {
  const [job, schema] = await Promise.all([getJson(`jobs/${id}`), getOnce("options")]);
  const options = optionsForm(schema, changedOptions(job.options, schema));
  const start = async () => `#/jobs/${(await rerun(id, options.read())).id}?from=${id}`;
  const files = Object.values(fileNames(job)).filter(Boolean).join(", ");
  const about = [
    `With new options, and no new upload: ${files}. `,
    h("a", { href: `#/jobs/${id}` }, "Back to the job"),
  ];
  fill(
    view,
    h("header.title", h("h1", "Run again"), h("p.muted", about)),
    jobForm(null, options, () => fileNames(job), "Run again", start),
  );
}

/** `start(say)` makes the job, and resolves to its address. */
function jobForm(files, options, names, label, start) {
  const [command, problem] = [commandBox(), h("p.bad", { role: "alert" })];
  const button = h("button.button.primary.large", label);
  const update = () => command.update(names(), options.read());

  async function onsubmit(event) {
    event.preventDefault();
    if (button.ariaBusy === "true") return;
    button.ariaBusy = "true";
    fill(problem);
    try {
      location.hash = await start((text) => fill(button, text));
    } catch (error) {
      fill(problem, error.message);
    }
    fill(button, label).ariaBusy = "false";
  }

  update();
  return h(
    "form.stack",
    { onsubmit, oninput: update, onchange: update, onclick: update },
    files,
    options.element,
    h(".actions", button, problem),
    section("The same from a shell", null, command.element),
  );
}
