// Options as data: which ones were changed, and how to say them in a few words.

import { count, plural } from "./format.js";

/** The schemas that a field's value may have, past references, and without null. */
export function choicesOf(field, schema) {
  const { anyOf, $ref, ...rest } = field;
  if (anyOf) return anyOf.flatMap((choice) => choicesOf({ ...choice, ...rest }, schema));
  if ($ref) return choicesOf({ ...schema.$defs[$ref.split("/").pop()], ...rest }, schema);
  return field.type === "null" ? [] : [field];
}

const isEmpty = (value) =>
  value == null || (typeof value === "object" && !Object.keys(value).length);

/** The options that differ from their defaults, also inside nested ones. */
export function changedOptions(options, schema, record = schema) {
  function prune(value, field) {
    const choices = choicesOf(field, schema);
    const { items } = choices.find((choice) => choice.items) ?? {};
    if (Array.isArray(value) && items) return value.map((item) => prune(item, items));
    const nested = choices.find((choice) => choice.properties);
    return nested && value ? changedOptions(value, schema, nested) : value;
  }
  const changed = Object.entries(options).flatMap(([name, given]) => {
    const field = record.properties[name] ?? {};
    const [value, usual] = [prune(given, field), prune(field.default, field)];
    const isUsual = isEmpty(value)
      ? isEmpty(usual)
      : JSON.stringify(value) === JSON.stringify(usual);
    return value == null || isUsual ? [] : [[name, value]];
  });
  return Object.fromEntries(changed);
}

/** Lays a suggestion over options. A null in it removes that option. */
export const merged = (options, changes) =>
  Object.fromEntries(
    Object.entries({ ...options, ...changes }).filter(([, value]) => value != null),
  );

export function optionText([name, value]) {
  if (value == null) return `no ${name}`;
  return `${name}: ${typeof value === "string" ? value : JSON.stringify(value)}`;
}

export function goalParts({ min_sqnr_db: least, max_top1_drop: drop }) {
  const byOutput = typeof least === "object" ? Object.entries(least ?? {}) : [];
  return [
    typeof least === "number" && `≥ ${least} dB`,
    ...byOutput.map(([name, value]) => `${name} ≥ ${value} dB`),
    drop != null && `top-1 within ${drop}`,
  ].filter(Boolean);
}

export function budgetParts({
  max_flash_kib: flash,
  max_sram_kib: sram,
  max_cycles: cycles,
  minimize,
}) {
  return [
    flash != null && `flash ≤ ${flash} KiB`,
    sram != null && `SRAM ≤ ${sram} KiB`,
    cycles != null && `≤ ${count(cycles)} cycles`,
    minimize && `least ${minimize}`,
  ].filter(Boolean);
}

/** What tells one job on a model from the next. */
export const traits = (options) =>
  [
    options.target !== "tosa" && options.target,
    options.scheme !== "auto" && options.scheme,
    options.effort !== "balanced" && options.effort,
    ...goalParts(options),
    ...budgetParts(options),
    options.weight_bits < 8 && `${options.weight_bits}-bit weights`,
    options.rules.length && plural(options.rules.length, "rule"),
  ].filter(Boolean);
