// A button for each artifact.

import { download } from "../api.js";
import { actionButton, fill, h, retryNotice } from "../dom.js";
import { bytes } from "../format.js";

// In the order shown: what goes on a board comes first.
const ARTIFACTS = {
  "firmware.zip": "A C library with its self-test",
  "model_vela.tflite": "Compiled for the NPU",
  "model.tflite": "For LiteRT and TFLite Micro",
  "model.tosa": "TOSA 1.0 flatbuffer",
  "front_end.tosa": "From sound to features, in float32",
  "model.tosa.mlir": "The same graph as MLIR",
  "model.scf.mlir": "Control flow as SCF, for IREE",
  "report.json": "Scales, errors and warnings",
};

export function downloads({ id, artifacts }) {
  const problem = h("");

  async function save(name) {
    try {
      await download(`jobs/${id}/artifacts/${name}`, name);
      fill(problem);
    } catch ({ message }) {
      fill(
        problem,
        retryNotice({ message: `${name} did not download. ${message}` }, () => save(name)),
      );
    }
  }

  const rank = ({ name }) => Object.keys(ARTIFACTS).indexOf(name);
  const buttons = artifacts
    .toSorted((a, b) => rank(a) - rank(b))
    .map(({ name, size }) => {
      const label = [h("strong", name), h("span.muted", bytes(size)), h("small", ARTIFACTS[name])];
      return Object.assign(
        actionButton(".download", label, () => save(name)),
        { ariaLabel: `Download ${name}` },
      );
    });
  return [h(".downloads", buttons), problem];
}
