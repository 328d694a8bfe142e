// Beside the option `preprocess`: the manual's presets, and what the numbers do to a pixel.

import { fill, h } from "../dom.js";
import { real } from "../format.js";

const TO_ONE = 0.00392157;
const PRESETS = {
  "Raw pixels": { scale: 1, mean: [0], std: [1] },
  "0 to 1": { scale: TO_ONE, mean: [0], std: [1] },
  "−1 to 1": { scale: 1, mean: [127.5], std: [127.5] },
  "torchvision ImageNet": {
    scale: TO_ONE,
    mean: [0.485, 0.456, 0.406],
    std: [0.229, 0.224, 0.225],
    channels: "rgb",
  },
  Caffe: { scale: 1, mean: [103.939, 116.779, 123.68], std: [1], channels: "bgr" },
};
// Each preset spans 1 or more, and no less than its largest value. A tenth of that is a mistake.
const LEAST_SPAN = 0.1;

/** A preset that says nothing of channels keeps the person's own choice, but not another preset's. */
export function withPreset(stated, preset) {
  const isFromPreset = Object.values(PRESETS).some(
    ({ mean, channels }) => channels === stated.channels && String(mean) === String(stated.mean),
  );
  return { ...stated, ...(isFromPreset && stated.channels && { channels: "rgb" }), ...preset };
}

/** `read()` gives the option or null, and `apply(preset)` sets some of its fields. */
export function preprocessHelp(read, apply) {
  const [formula, warning] = [h("p.formula"), h("p.notice.warning", { role: "status" })];
  const presets = Object.entries(PRESETS).map(([label, preset]) =>
    h("button.button.small", { type: "button", onclick: () => apply(preset) }, label),
  );
  const element = h(
    ".preprocess.stack",
    h(
      ".actions",
      { role: "group", "aria-label": "Presets" },
      h("span.muted", "The model was trained on"),
      presets,
    ),
    formula,
    warning,
  );

  function update() {
    const option = read();
    const ranges = option && rangesOf(option);
    const outcome = ranges?.map(([black, white]) => `${real(black)} to ${real(white)}`);
    fill(
      formula,
      h("code", "(pixel × scale − mean) / std"),
      outcome && [" turns pixels of 0 to 255 into ", h("strong", [...new Set(outcome)].join(", "))],
    );
    const isFlat = ([black, white]) =>
      Math.abs(white - black) < LEAST_SPAN * Math.max(1, Math.abs(black), Math.abs(white));
    const sentence =
      "Every image would be nearly constant. The mean and std apply after the scale, so give them in scaled units, or use a scale of 1.";
    fill(warning, ranges?.some(isFlat) && sentence);
  }

  update();
  return { element, update };
}

/** What black and white become in each channel, or null while the numbers are not all there. */
function rangesOf({ scale, mean, std }) {
  const ranges = Array.from({ length: Math.max(mean.length, std.length) }, (_, channel) =>
    [0, 255].map(
      (pixel) => (pixel * scale - (mean[channel] ?? mean[0])) / (std[channel] ?? std[0]),
    ),
  );
  return ranges.flat().every(Number.isFinite) ? ranges : null;
}
