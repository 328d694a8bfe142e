// Reads figures from a report. One that an earlier release stored lacks the newer fields.

import { count, decibels, kibibytes, percent, signed, tenths } from "../format.js";

/** The output, or part of one, with the lowest SQNR: {output, part, sqnr_db}, or null. */
export function worstOf({ verification }) {
  const outputs = Object.entries(verification.sqnr_db ?? {}).sort((a, b) => a[1] - b[1]);
  const [output, least] = outputs[0] ?? [];
  return verification.worst ?? (outputs.length ? { output, part: null, sqnr_db: least } : null);
}

export const isIdentical = ({ verification }, output) =>
  Boolean(verification.identical?.includes(output));

/** In KiB, on the job's own target. `ram` is null where no firmware was made to measure it. */
export function footprint({ firmware, vela, tflite, model }) {
  if (firmware) return { flash: firmware.flash_bytes / 1024, ram: firmware.ram_bytes / 1024 };
  if (vela) return { flash: vela.flash_kib, ram: vela.arena_kib ?? vela.sram_kib };
  return { flash: (tflite?.bytes ?? model.tosa_bytes) / 1024, ram: null };
}

export const points = (value) => `${tenths(value)}%`;

export const spread = (interval, unit) => interval && `${interval.map(tenths).join(" to ")}${unit}`;

/** Identical codes have no SQNR to compare. */
const sqnrFigure = (label, find) => ({
  label,
  isAccuracy: true,
  of(report) {
    const found = find(report);
    return found && isIdentical(report, found.output) ? Infinity : found?.sqnr_db;
  },
  format: (value) => (value === Infinity ? "identical" : decibels(value)),
  change: gain("dB"),
});

const gain = (unit) => (now, before) => ({
  step: now - before,
  text: `${signed(now - before)} ${unit}`,
});

function saving(now, before) {
  const step = before ? 100 * (now / before - 1) : NaN;
  return { step: -step, text: `${signed(step)}%` };
}

/** `change(now, before)` gives its text, and a `step` that is positive where it is for the better. */
export const FIGURES = [
  {
    label: "Top-1",
    isAccuracy: true,
    of: (report) => report.verification.top1?.quantized,
    format: points,
    change: gain("points"),
  },
  {
    label: "Agreement",
    isAccuracy: true,
    of: (report) => report.verification.agreement?.percent,
    format: points,
    change: gain("points"),
  },
  sqnrFigure("Worst SQNR", worstOf),
  sqnrFigure("Weakest figure", (report) => report.verification.weakest),
  { label: "Size", of: (report) => footprint(report).flash, format: kibibytes, change: saving },
  { label: "RAM", of: (report) => footprint(report).ram, format: kibibytes, change: saving },
  {
    label: "At int16",
    of: (report) => report.model.int16_share,
    format: percent,
    change: (now, before) => ({
      step: 100 * (before - now),
      text: `${signed(100 * (now - before))} points`,
    }),
  },
  { label: "Cycles", of: (report) => report.vela?.cycles, format: count, change: saving },
];
