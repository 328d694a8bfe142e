// The same job as commands, to paste into a shell.

import { storedKey } from "./api.js";
import { actionButton, copy, fill, h, segmented } from "./dom.js";

export const PARTS = ["model", "calibration", "evaluation"];

const quote = (word) =>
  /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;

const notAFlag = (name) => (name.startsWith("-") ? `./${name}` : name);

const base = () => new URL(".", location.href).href.replace(/\/$/, "");

/** Files that were chosen one by one go up under this name. They are in no folder of that name. */
export const looseName = (total) => `${total} files`;

const isLoose = (name) => /^(\d+ files|files\/)$/.test(name);

const pathOf = (part, { name }) => (isLoose(name) ? `"$${part}"` : quote(notAFlag(name)));

/** The line that gathers loose files in a folder. Only the form still knows their names. */
function gather([part, { name, entries }]) {
  if (!isLoose(name)) return [];
  if (!entries) return `${part}=FOLDER  # put here a folder with the loose files that were sent`;
  const tops = new Set(entries.map(([path]) => quote(path.split("/")[0])));
  return `${part}=$(mktemp -d) && cp -R -- ${[...tops].join(" ")} "$${part}"`;
}

function tosaq({ model, ...samples }, options) {
  const words = [`tosaq quantize ${pathOf("model", model)}`];
  for (const [part, file] of Object.entries(samples)) words.push(`--${part} ${pathOf(part, file)}`);
  const nested = {};
  for (const [name, value] of Object.entries(options)) {
    const flag = name.replaceAll("_", "-");
    if (typeof value === "object") nested[name] = value;
    else if (typeof value === "boolean") words.push(value ? `--${flag}` : `--no-${flag}`);
    else words.push(`--${flag} ${quote(String(value))}`);
  }
  if (Object.keys(nested).length) words.push(`--options ${quote(JSON.stringify(nested))}`);
  return [...words, `--server ${quote(base())}`];
}

function curl(files, options) {
  const words = [`curl ${quote(`${base()}/quantize`)}`];
  if (storedKey()) words.push('-H "Authorization: Bearer $TOSAQ_API_KEY"');
  for (const [part, { name }] of Object.entries(files)) {
    const path = pathOf(part, { name });
    const escaped = /[,;"\\]/.test(name) ? `"${name.replace(/["\\]/g, "\\$&")}"` : name;
    // Or curl would name a packed folder after the shell's pipe.
    const packed = `-F ${part}=@<(tar -chC ${path} .)${quote(`;filename=${escaped}`)}`;
    const isFolder = isLoose(name) || name.endsWith("/");
    words.push(isFolder ? packed : `-F ${quote(`${part}=@${escaped}`)}`);
  }
  if (Object.keys(options).length)
    words.push(`--form-string ${quote(`options=${JSON.stringify(options)}`)}`);
  return words;
}

/** `update(files, options)` takes {name, entries} or null by part, and the changed options. */
export function commandBox() {
  const [writers, code] = [{ tosaq, curl }, h("code")];
  let [chosen, job] = ["tosaq", []];
  function draw() {
    const command = writers[chosen](...job).join(" \\\n  ");
    const text = [...Object.entries(job[0]).flatMap(gather), command].join("\n");
    if (text !== code.textContent) fill(code, text); // or a selection in it would be lost
  }
  const choice = segmented("Command", Object.keys(writers), chosen, (name) => {
    chosen = name;
    draw();
  });
  const copier = actionButton(".small", "Copy", () => copy(code.textContent));
  return {
    element: h(".card.command", h(".toolbar", choice, copier), h("pre", { tabindex: 0 }, code)),
    update(files, options) {
      const sent = PARTS.filter((part) => files[part]).map((part) => [part, files[part]]);
      job = [{ model: { name: "MODEL" }, ...Object.fromEntries(sent) }, options];
      draw();
    },
  };
}

/** The files of a job that exists, by part. */
export const filesOf = (job) =>
  Object.fromEntries(
    PARTS.map((part) => [part, job[`${part}_name`] == null ? null : { name: job[`${part}_name`] }]),
  );
