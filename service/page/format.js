// Numbers as people read them.

const digits = (count) => new Intl.NumberFormat("en", { maximumSignificantDigits: count }).format;

export const count = new Intl.NumberFormat("en", { maximumFractionDigits: 0 }).format;

export const plural = (n, one, many = `${one}s`) => `${count(n)} ${n === 1 ? one : many}`;

export const signed = (value) => `${value < 0 ? "−" : "+"}${Math.abs(value).toFixed(1)}`;

/** A tie such as 98.25 goes to the even digit, as it does in the verdict's sentence. */
export const tenths = (value) =>
  (Math.abs(value) % 1 === 0.25 ? value - Math.sign(value) / 100 : value)
    .toFixed(1)
    .replace(/^-/, "−");

export const decibels = (value) => `${tenths(value)} dB`;

const sizeText = (size) => (size < 100 ? digits(size < 1 ? 2 : 3)(size) : count(size));

export const kibibytes = (size) => `${sizeText(size)} KiB`;

export const shape = (sizes) => sizes.join(" × ") || "scalar";

export function real(value) {
  const size = Math.abs(value);
  const text = size && (size < 1e-4 || size >= 1e6) ? value.toExponential(2) : digits(4)(value);
  return text.replace(/^-/, "−");
}

export function percent(share) {
  if (share > 0 && share < 0.0001) return "< 0.01%";
  return `${digits(share < 0.995 ? 2 : 3)(share * 100)}%`;
}

/** In the units of the budgets' options. */
export function bytes(size) {
  const step = Math.min(3, Math.floor(Math.log2(size || 1) / 10));
  return `${sizeText(size / 1024 ** step)} ${["B", "KiB", "MiB", "GiB"][step]}`;
}

export function seconds(time) {
  if (time < 0.001) return "< 1 ms";
  if (time < 1) return `${Math.round(time * 1000)} ms`;
  return time < 60
    ? `${time.toFixed(1)} s`
    : `${Math.floor(time / 60)} min ${Math.floor(time % 60)} s`;
}

export function moment(text) {
  const date = new Date(text);
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString([], { timeStyle: "short", dateStyle: isToday ? undefined : "medium" });
}

/** The seconds that a job has run for, so far or in all. */
export const runTime = (job) =>
  Math.max(
    0,
    (job.finished_at ? Date.parse(job.finished_at) : Date.now()) - Date.parse(job.started_at),
  ) / 1000;
