// The form's three drop zones, and what the service has found in each.

import { isUploadsFault } from "../api.js";
import { PARTS } from "../commands.js";
import { fill, h, retryNotice, toast } from "../dom.js";
import { percent } from "../format.js";
import { dropZone } from "./drop-zone.js";
import { isPacked, partOf, survey, toUpload } from "./uploads.js";

const ZONES = {
  model: [
    "Model",
    "Drop a .tflite, .onnx, .keras, .h5 or .pb, a SavedModel, or a project's folder with its samples.",
  ],
  calibration: [
    "Calibration",
    "About 100 typical inputs: .npy, .npz, CSV, WAV or images. A quantized model needs none.",
  ],
  evaluation: [
    "Evaluation",
    "Optional. Other inputs to judge the result on, with labels for top-1.",
  ],
};
const SAMPLES = ["calibration", "evaluation"];
const LOOKING = "Looking at what it holds…";
const MOST_NAMED = 5;

/**
 * `kept` holds the files, by part, that the service has already, and `files` those chosen now. A
 * survey adds `holdsImages` to an upload, and `blocker`: why no job could read it.
 * `onModelGone()` comes before a model is removed or replaced.
 */
export function fileZones(kept, { onChange, onModelGone }) {
  const [files, surveys] = [{ ...kept }, new Map()];
  const zones = Object.fromEntries(
    PARTS.map((part) => [part, dropZone(...ZONES[part], (entries) => choose(part, entries))]),
  );

  function put(part, upload, remark) {
    surveys.get(part)?.control.abort();
    surveys.delete(part);
    files[part] = upload;
    zones[part].show(upload, upload?.blocker ? h("p.bad", upload.blocker) : remark);
  }

  function choose(part, entries) {
    if (part === "model" && files.model) onModelGone();
    take(part, entries.length ? toUpload(entries) : null);
  }

  /** A model that is one file is left to the inspection. */
  function take(part, upload) {
    const isUnknown = upload?.content && (part !== "model" || isPacked(upload));
    const remark = isUnknown && h("p.muted", LOOKING);
    put(part, upload, remark);
    if (isUnknown) {
      const control = new AbortController();
      const onProgress = (share) => fill(remark, LOOKING, share < 1 && ` ${percent(share)}`);
      const done = look(part, upload, { signal: control.signal, onProgress }).then(onChange);
      surveys.set(part, { control, done });
    }
    onChange();
  }

  async function look(part, upload, control) {
    const { signal } = control;
    try {
      const found = await survey(part === "model" ? "project" : part, upload, control);
      if (signal.aborted) return;
      if (part === "model") sort(upload, found);
      else put(part, described(upload, found));
    } catch (error) {
      if (signal.aborted) return;
      if (isUploadsFault(error)) return put(part, { ...upload, blocker: error.message });
      const retry = retryNotice(error, () => take(part, upload));
      put(part, upload, retry);
    }
  }

  /** Samples that merely lie in the model's folder do not displace those that were chosen. */
  function sort(project, found) {
    const offered = SAMPLES.filter((part) => found[part]);
    const taken = offered.filter((part) => !project.root || !files[part]);
    for (const part of taken) put(part, described(partOf(project, found[part].path), found[part]));
    const passedOver = offered.filter((part) => !taken.includes(part));
    const unused = [...passedOver.map((part) => found[part].path), ...found.left_out];
    const named = unused.slice(0, MOST_NAMED).map((path) => partOf(project, path).name);
    const more = unused.length > named.length && " and more";
    const remark = named.length && h("p.muted", "Not used as samples: ", named.join(", "), more);
    put("model", partOf(project, found.model.path), remark);
    if (taken.length) toast(`The samples that came with the model went to ${taken.join(" and ")}.`);
  }

  for (const part of PARTS) zones[part].show(files[part]);
  return {
    element: h(
      ".zones",
      PARTS.map((part) => zones[part].element),
    ),
    files,
    /** The model, once it is known to be one upload that is worth inspecting. */
    model: () => (surveys.has("model") || files.model?.blocker ? null : files.model),
    holdImages: () => SAMPLES.some((part) => files[part]?.holdsImages),
    async settled() {
      while (surveys.size) await Promise.all([...surveys.values()].map(({ done }) => done));
    },
    /** Removes the samples, and gives [part, upload] for each. */
    dropSamples() {
      const dropped = SAMPLES.filter((part) => files[part]).map((part) => [part, files[part]]);
      for (const [part] of dropped) put(part, null);
      return dropped;
    },
    take,
  };
}

const described = (upload, { holds_images: holdsImages, blocker }) => ({
  ...upload,
  holdsImages,
  blocker: blocker?.detail,
});
