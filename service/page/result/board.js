// What firmware has to know: the interface, and what the NPU or TFLite Micro cannot run.

import { h, section, table } from "../dom.js";
import { decibels, kibibytes, plural, shape } from "../format.js";
import { isIdentical, spread } from "./figures.js";

const FRONT_END =
  "No integer grid holds a spectrum, so front_end.tosa computes the features in float32. The verdict covers both parts.";

const exact = (value) => (value == null ? "" : String(Number(value.toPrecision(7))));

/** Such an input's own scale applies only after these, so the table alone would mislead. */
function channelNote({ name, channel_scales: scales, channel_offsets: offsets }) {
  if (!scales) return null;
  const list = (values) => h("code", values.map(exact).join(", "));
  return h(
    "p",
    h("code", name),
    " takes (value − offset) / scale for each channel, with the offsets ",
    list(offsets),
    " and the scales ",
    list(scales),
    ".",
  );
}

export function interfaceSection(report) {
  const checked = report.verification;
  const accuracy = (name) => {
    if (isIdentical(report, name)) return "identical";
    const [sqnr, interval] = [checked.sqnr_db?.[name], checked.sqnr_interval_db?.[name]];
    return (
      sqnr != null && [decibels(sqnr), interval && h("span.muted", ` (${spread(interval, "")})`)]
    );
  };
  const row = (port, side, sqnr) => [
    h("code", port.name),
    h("span.muted", side),
    port.dtype,
    shape(port.shape),
    exact(port.scale),
    String(port.zero_point ?? ""),
    sqnr,
  ];
  const partRow = ({ name, axis, start, stop, sqnr_db: sqnr }) => [
    h("code.part", name),
    h("span.muted", "part"),
    "",
    `axis ${axis}, ${start}:${stop}`,
    "",
    "",
    decibels(sqnr),
  ];
  const front = report.front_end ?? { inputs: [], outputs: [] };
  const sideOf = ({ name }) => {
    const state = report.states.find(({ input }) => input === name);
    if (state) return `state, from ${state.output}`;
    return front.outputs.some((port) => port.name === name) ? "from the front end" : "input";
  };
  const rows = [
    ...front.inputs.map((port) => row(port, "input of the front end", "")),
    ...report.inputs.map((port) => row(port, sideOf(port), "")),
    ...report.outputs.flatMap((port) => [
      row(port, "output", accuracy(port.name)),
      ...(isIdentical(report, port.name) ? [] : (checked.parts?.[port.name] ?? [])).map(partRow),
    ]),
  ];
  const titles = ["Name", "Side", "Type", "Shape", "Scale", "Zero point", "SQNR"];
  return section(
    "Inputs and outputs",
    "real = (code − zero point) × scale",
    h(
      ".card.ports",
      table(titles, rows),
      report.inputs.map(channelNote),
      report.front_end && h("p", FRONT_END),
    ),
  );
}

export function boardSection({ firmware, vela, tflite }) {
  const [onCpu, lacking] = [vela?.cpu_layers ?? [], tflite?.micro_lacks ?? []];
  const arena = firmware ? firmware.arena_bytes / 1024 : vela?.arena_kib;
  const facts = [
    arena != null && `The tensor arena takes ${kibibytes(arena)} of the RAM.`,
    tflite &&
      (lacking.length
        ? h("span.bad", `TFLite Micro lacks ${lacking.join(", ")}.`)
        : "TFLite Micro has every op."),
    vela?.cpu_layers &&
      (onCpu.length
        ? `The CPU runs ${plural(onCpu.length, "layer")}:`
        : "The NPU runs every layer."),
  ].filter(Boolean);
  if (!facts.length) return null;
  const rows = onCpu.map(({ name, op, reason }) => [h("code", name), op, reason]);
  const card = h(
    ".card.board",
    h(
      "p",
      facts.map((fact) => [fact, " "]),
    ),
    rows.length && table(["Layer", "Op", "Why not the NPU"], rows),
  );
  return section("On the board", null, card);
}
