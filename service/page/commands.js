// The same job as commands, to paste into a shell.

import { storedKey } from "./api.js";
import { actionButton, copy, fill, h, segmented } from "./dom.js";

const PARTS = ["model", "calibration", "evaluation"];

const quote = (word) =>
  /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;

const notAFlag = (name) => (name.startsWith("-") ? `./${name}` : name);

const base = () => new URL(".", location.href).href.replace(/\/$/, "");

function tosaq({ model, ...samples }, options) {
  const words = [`tosaq quantize ${quote(notAFlag(model))}`];
  for (const [part, name] of Object.entries(samples))
    words.push(`--${part} ${quote(notAFlag(name))}`);
  const nested = {};
  for (const [name, value] of Object.entries(options)) {
    const flag = `--${name.replaceAll("_", "-")}`;
    if (typeof value === "object") nested[name] = value;
    else words.push(value === true ? flag : `${flag} ${quote(String(value))}`);
  }
  if (Object.keys(nested).length) words.push(`--options ${quote(JSON.stringify(nested))}`);
  return [...words, `--server ${quote(base())}`];
}

function curl(names, options) {
  const words = [`curl ${quote(`${base()}/quantize`)}`];
  if (storedKey()) words.push('-H "Authorization: Bearer $TOSAQ_API_KEY"');
  for (const [part, name] of Object.entries(names)) {
    const file = /[,;"\\]/.test(name) ? `"${name.replace(/["\\]/g, "\\$&")}"` : name;
    const packed = `${part}=@<(tar -c ${quote(notAFlag(name))})`;
    words.push(`-F ${name.endsWith("/") ? packed : quote(`${part}=@${file}`)}`);
  }
  if (Object.keys(options).length)
    words.push(`--form-string ${quote(`options=${JSON.stringify(options)}`)}`);
  return words;
}

/** `update(names, options)` takes the file names by part, and the options that were changed. */
export function commandBox() {
  const [writers, code] = [{ tosaq, curl }, h("code")];
  let [chosen, job] = ["tosaq", []];
  function draw() {
    const text = writers[chosen](...job).join(" \\\n  ");
    if (text !== code.textContent) fill(code, text); // or a selection in it would be lost
  }
  const choice = segmented("Command", Object.keys(writers), chosen, (name) => {
    chosen = name;
    draw();
  });
  const copier = actionButton(".small", "Copy", () => copy(code.textContent));
  return {
    element: h(".card.command", h(".toolbar", choice, copier), h("pre", code)),
    update(names, options) {
      const sent = PARTS.filter((part) => names[part]).map((part) => [part, names[part]]);
      job = [{ model: "MODEL", ...Object.fromEntries(sent) }, options];
      draw();
    },
  };
}

export const fileNames = (job) =>
  Object.fromEntries(PARTS.map((part) => [part, job[`${part}_name`]]));
