// The values that a layer gave on the calibration data, with the points where its codes clip.

import { h, svg } from "../dom.js";
import { real } from "../format.js";

export function histogram({ low, high, counts }, [from, to]) {
  const [least, most] = [Math.min(low, from), Math.max(high, to)];
  const margin = (most - least || 1) * 0.02;
  const place = (value) => (value - least + margin) / (most - least + 2 * margin);
  const [step, tallest] = [(high - low) / counts.length, Math.log1p(Math.max(...counts))];
  const bars = counts.map((count, bin) => {
    const [start, middle] = [low + bin * step, low + (bin + 0.5) * step];
    const height = (0.94 * Math.log1p(count)) / tallest;
    const width = Math.max(0.002, 0.86 * (place(start + step) - place(start)));
    const kind = middle < from || middle > to ? "clipped" : "kept";
    return count && svg(`rect.${kind}`, { x: place(start), width, y: 1 - height, height });
  });
  // Labels face the plot's middle, and the second steps down where they would meet.
  const isCrowded = place(to) - place(from) < 0.35;
  const clip = (value, isSecond) =>
    h(
      `span.clip${place(value) > 0.5 ? ".inward" : ""}${isSecond ? ".second" : ""}`,
      { "--at": place(value) },
      h("b", real(value)),
    );
  const description = `Values from ${real(low)} to ${real(high)}, clipped at ${real(from)} and ${real(to)}`;
  return h(
    "figure.histogram",
    h(
      ".plot",
      { role: "img", "aria-label": description },
      svg("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none" }, bars),
      clip(from, false),
      clip(to, isCrowded),
    ),
    h(
      "figcaption.axis",
      h("span", real(least)),
      h("span", "values seen, log scale; dashed: clipping points"),
      h("span", real(most)),
    ),
  );
}
