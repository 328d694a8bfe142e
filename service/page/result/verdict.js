// What the report says of the result as a whole.

import { h } from "../dom.js";
import { count, decibels, kibibytes, percent, plural } from "../format.js";
import { budgetParts, goalParts } from "../options.js";
import { footprint, isIdentical, points, spread, worstOf } from "./figures.js";
import { adviceList } from "./remedies.js";

const DATA = {
  evaluation: "of the evaluation data",
  held_out: "held out from calibration",
  calibration: "that calibration also saw",
  random: "of random values, as none were sent",
};
const REFERENCES = { litert: "the source on LiteRT", onnxruntime: "the source on ONNX Runtime" };
const UNGRADED = {
  grade: "unknown",
  detail: "This job ran before results were graded. Run it again for a grade.",
};
const SEVERITIES = ["high", "medium", "low"];
const MOST_WARNINGS = 4;
const FEW_SAMPLES = 10;

const tile = (label, value, ...notes) =>
  h(
    ".tile",
    h("dt", label),
    h("dd.figure", value),
    notes.map((note) => note && h("dd", note)),
  );

const metTile = (label, { met }, parts) =>
  tile(label, h(`span.${met ? "good" : "bad"}`, met ? "Met" : "Not met"), parts.join(", "));

const likely = (interval, unit) => interval && `likely ${spread(interval, unit)}`;

export function verdict(report, runAgain) {
  const { verification: checked, goal, budget, vela } = report;
  const { top1, agreement } = checked;
  const { grade, detail, advice } = report.verdict ?? UNGRADED;
  const tiles = [
    top1 &&
      tile(
        "Top-1 accuracy",
        points(top1.quantized),
        likely(top1.interval, "%"),
        `the source has ${points(top1.float)}`,
        agreement && `${points(agreement.percent)} agree with it`,
      ),
    !top1 &&
      agreement &&
      tile(
        "Agreement",
        points(agreement.percent),
        likely(agreement.interval, "%"),
        "with the source's top-1",
      ),
    sqnrTile(report),
    goal && metTile("Goal", goal, goalParts(report.options)),
    budget && metTile("Budget", budget, budgetParts(budget.asked)),
    sizeTile(report),
    ramTile(report),
    vela && tile("Cycles", count(vela.cycles), `on ${vela.accelerator}`),
  ];
  const remarks = [
    goal && !goal.met && goal.detail,
    budget && !budget.met && budget.detail,
    ...widened(report),
  ];
  return h(
    "section.card.verdict",
    { "aria-label": "Verdict" },
    h(
      `header.grade.${grade}`,
      h("h2", grade),
      h(
        "",
        h("p", detail),
        remarks.map((text) => text && !detail.includes(text) && h("p.remark", text)),
        adviceList(advice, runAgain),
      ),
    ),
    h("dl", tiles),
    checked.samples && h("p.muted", method(checked)),
  );
}

/** Where the model is not good, a sound total must not stand in front of a weak column. */
function sqnrTile(report) {
  const [worst, checked] = [worstOf(report), report.verification];
  if (!worst) return tile("Output SQNR", "Not verified", "verify_samples was 0");
  if (isIdentical(report, worst.output))
    return tile("Outputs", "Identical", "to the source's, code for code");
  const { weakest } = checked;
  const where = { column: `in column ${weakest?.column}`, typical: "on the typical sample" }[
    weakest?.measure
  ];
  const shown = where && report.verdict.grade !== "good" ? weakest : worst;
  const isOfSeveral = shown.part || Object.keys(checked.sqnr_db).length > 1;
  const notes =
    shown === worst
      ? [
          `error is ${percent(10 ** (-worst.sqnr_db / 20))} of the signal`,
          !worst.part && likely(checked.sqnr_interval_db?.[worst.output], " dB"),
          where && [
            `${decibels(weakest.sqnr_db)} ${where}`,
            weakest.output !== worst.output && ` of ${weakest.output}`,
          ],
        ]
      : [`${where}; ${decibels(checked.sqnr_db[shown.output])} in all`];
  return tile(
    isOfSeveral ? "Worst output's SQNR" : "Output SQNR",
    decibels(shown.sqnr_db),
    isOfSeveral && h("code", [shown.output, shown.part].filter(Boolean).join(": ")),
    ...notes,
  );
}

/** On an Ethos-U a budget binds only what Vela counts, which is less than the firmware needs. */
function budgetedPart({ budget }, kind, whole) {
  const part = budget?.reached[kind];
  return part != null && part < 0.99 * whole && `the budget counts ${kibibytes(part)} of it`;
}

function sizeTile(report) {
  const { model, firmware, vela, tflite } = report;
  const size = footprint(report).flash;
  const source = (model.weight_bytes || model.source_bytes) / 1024;
  const what = model.weight_bytes ? "the source's weights" : "the source";
  return tile(
    firmware || vela ? "Size in flash" : `Size of model.${tflite ? "tflite" : "tosa"}`,
    kibibytes(size),
    budgetedPart(report, "flash_kib", size),
    source / size >= 1.1
      ? `${(source / size).toFixed(1)}× smaller than ${what}`
      : `${what}: ${kibibytes(source)}`,
    model.int16_share && `${percent(model.int16_share)} of activations at int16`,
  );
}

function ramTile(report) {
  const { ram } = footprint(report);
  return (
    ram != null &&
    tile(
      "RAM",
      kibibytes(ram),
      budgetedPart(report, "sram_kib", ram),
      report.firmware && "without the stack",
    )
  );
}

/** Firmware that expects int8 would misread these. */
function widened({ inputs, outputs, options }) {
  if (!["auto", "int8"].includes(options.scheme)) return [];
  return Object.entries({ input: inputs, output: outputs }).map(([side, ports]) => {
    const wide = ports.filter((port) => port.dtype !== "int8" && port.scale != null);
    const each = wide.map(({ name, dtype }) => `'${name}' is ${dtype}`);
    return wide.length && `The ${side} ${each.join(", and ")}, not int8.`;
  });
}

function method(checked) {
  const reference = REFERENCES[checked.reference] ?? "the imported source graph";
  const { artifact, reference_model_samples: confirmed, import_check: imported } = checked;
  return [
    `Measured by running ${artifact ?? "model.tosa on Arm's reference model"} against ${reference},`,
    `on ${plural(checked.samples, "sample")} ${DATA[checked.data]}${checked.streamed ? ", as one stream" : ""}.`,
    checked.padding_mask && `The padding that '${checked.padding_mask}' marks is left out.`,
    confirmed && `Arm's reference model confirmed model.tosa on ${plural(confirmed, "sample")}.`,
    imported && `The import has ${decibels(imported.sqnr_db)} against the source's own runtime.`,
    checked.samples < FEW_SAMPLES && "So few samples give only a rough figure.",
  ]
    .filter(Boolean)
    .join(" ");
}

/** The weightiest first. */
export function warningList(warnings) {
  const rank = ({ severity = "medium" }) => SEVERITIES.indexOf(severity);
  const sorted = warnings.toSorted((a, b) => rank(a) - rank(b));
  const items = sorted.map(({ code, detail, severity }) =>
    h("li", severity && h(`span.pill.${severity}`, severity), detail, " ", h("code", code)),
  );
  const rest = items.splice(Math.max(MOST_WARNINGS, sorted.filter((one) => !rank(one)).length));
  return (
    items.length &&
    h(
      "section.notice.warning.warnings",
      h("h2", plural(warnings.length, "warning")),
      h("ul", items),
      rest.length && h("details", h("summary", `${rest.length} more`), h("ul", rest)),
    )
  );
}
