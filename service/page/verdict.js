// What the report says of the result as a whole.

import { h } from "./dom.js";
import { bytes, count, percent, plural, runTime, seconds, shape, signed } from "./format.js";

const DATA = {
  evaluation: "of the evaluation data",
  held_out: "held out from calibration",
  calibration: "that calibration also saw",
  random: "of random values, as none were sent",
};
const MOST_WARNINGS = 4;
const FEW_SAMPLES = 10;

function meanSqnr({ verification }) {
  const values = Object.values(verification.sqnr_db ?? {});
  return values.length ? values.reduce((sum, value) => sum + value) / values.length : null;
}

const tile = (label, value, ...notes) =>
  h(
    ".tile",
    h("dt", label),
    h("dd.figure", value),
    notes.map((note) => note && h("dd", note)),
  );

function change(now, before, unit) {
  if (before == null) return null;
  if (Math.abs(now - before) < 0.05) return "as in the run before";
  return [
    h(`b.${now > before ? "good" : "bad"}`, `${signed(now - before)} ${unit}`),
    " on the run before",
  ];
}

/** `before` is the report of the job that this one was run again from, if any. */
export function verdict(report, job, before) {
  const { verification: checked, model, goal, vela } = report;
  const isLike = (key) => before?.verification?.[key] === checked[key];
  const earlier = isLike("samples") && isLike("data") && before;
  const [sqnr, top1, ratio] = [
    meanSqnr(report),
    checked.top1,
    model.source_bytes / model.tosa_bytes,
  ];
  const outputs = Object.keys(checked.sqnr_db ?? {}).length;
  const tiles = [
    top1 &&
      tile(
        "Top-1 accuracy",
        `${top1.quantized.toFixed(1)}%`,
        `the source has ${top1.float.toFixed(1)}%`,
        earlier && change(top1.quantized, earlier.verification.top1?.quantized, "points"),
      ),
    sqnr === null
      ? tile("Output SQNR", "Not verified", "verify_samples was 0")
      : tile(
          outputs > 1 ? `Mean SQNR of ${outputs} outputs` : "Output SQNR",
          `${sqnr.toFixed(1)} dB`,
          `error is ${percent(10 ** (-sqnr / 20))} of the signal`,
          earlier && change(sqnr, meanSqnr(earlier), "dB"),
        ),
    goal &&
      tile(
        "Goal",
        h(`span.${goal.met ? "good" : "bad"}`, goal.met ? "Met" : "Not met"),
        goalText(job.options),
      ),
    tile(
      "Size",
      bytes(model.tosa_bytes),
      ratio >= 1.1
        ? `${ratio.toFixed(1)}× smaller than the source`
        : `the source has ${bytes(model.source_bytes)}`,
      model.int16_share && `${percent(model.int16_share)} of activations at int16`,
    ),
    vela &&
      tile(
        `Cycles on ${vela.accelerator}`,
        count(vela.cycles),
        `${count(vela.sram_kib)} KiB SRAM, ${count(vela.flash_kib)} KiB flash`,
      ),
    tile("Time", seconds(runTime(job)), `for ${plural(report.layers.length, "layer")}`),
  ];
  const reference =
    checked.reference === "litert" ? "the source on LiteRT" : "the imported source graph";
  const method =
    `Measured by running model.tosa on Arm's reference model, against ${reference}, ` +
    `on ${plural(checked.samples, "sample")} ${DATA[checked.data]}.`;
  const doubt =
    checked.samples < FEW_SAMPLES && " So few give only a rough figure: raise verify_samples.";
  return h(
    "section.card.verdict",
    { "aria-label": "Verdict" },
    h("dl", tiles),
    checked.samples && h("p.muted", method, doubt),
  );
}

function goalText({ min_sqnr_db: decibels, max_top1_drop: drop }) {
  const parts = [
    decibels != null && `at least ${decibels} dB`,
    drop != null && `top-1 within ${drop} points`,
  ];
  return parts.filter(Boolean).join(", ");
}

export function warningList(warnings) {
  const items = warnings.map(({ code, detail }) => h("li", detail, " ", h("code", code)));
  const rest = items.splice(MOST_WARNINGS);
  return (
    items.length &&
    h(
      "section.notice.warning",
      h("h2", plural(warnings.length, "warning")),
      h("ul", items),
      rest.length && h("details", h("summary", `${rest.length} more`), h("ul", rest)),
    )
  );
}

export function interfaceTable(report) {
  const row = (side) => (port) => {
    const sqnr = side === "output" ? report.verification.sqnr_db?.[port.name] : null;
    const cells = [
      port.dtype,
      shape(port.shape),
      port.scale == null ? "" : String(Number(port.scale.toPrecision(7))),
      String(port.zero_point ?? ""),
      sqnr == null ? "" : `${sqnr.toFixed(1)} dB`,
    ];
    return h(
      "tr",
      h("td.muted", side),
      h("th", { scope: "row" }, h("code", port.name)),
      cells.map((cell) => h("td", cell)),
    );
  };
  const titles = ["Side", "Name", "Type", "Shape", "Scale", "Zero point", "SQNR"];
  const table = h(
    "table",
    h(
      "thead",
      h(
        "tr",
        titles.map((title) => h("th", { scope: "col" }, title)),
      ),
    ),
    h("tbody", report.inputs.map(row("input")), report.outputs.map(row("output"))),
  );
  return h(".card.scrolls", table);
}
