// A drop zone for one upload: a file, or several files or a folder, which go up as one tar.

import { fill, h, toast } from "./dom.js";
import { bytes, plural } from "./format.js";

/** `zone.file` is the File to send, or null. */
export function dropZone(title, hint, onChange) {
  const zone = { file: null };
  const state = h(".state", { "aria-live": "polite" });
  const picker = (label, attributes) => {
    const input = h("input", { type: "file", hidden: true, ...attributes });
    input.onchange = () => {
      choose([...input.files].map((file) => [file.webkitRelativePath || file.name, file]));
      input.value = "";
    };
    const named = { type: "button", "aria-label": `${title}: ${label}` };
    return [h("button.button.small", { ...named, onclick: () => input.click() }, label), input];
  };
  const clear = h(
    "button.button.small.quiet",
    { type: "button", "aria-label": `${title}: Remove`, onclick: () => choose([]) },
    "Remove",
  );
  const pickers = [
    picker("Choose file", { multiple: true }),
    picker("Folder", { webkitdirectory: true }),
  ];
  zone.element = h(
    ".drop",
    { role: "group", "aria-label": title },
    h("h2", title),
    state,
    h(".actions", pickers, clear),
  );

  function show(entries) {
    const isLone = entries.length === 1 && !entries[0][0].includes("/");
    zone.file = isLone ? entries[0][1] : entries.length ? tar(entries) : null;
    zone.element.classList.toggle("filled", Boolean(zone.file));
    clear.hidden = !zone.file;
    if (!zone.file) return fill(state, h("p.muted", hint));
    const size = bytes(zone.file.size);
    fill(
      state,
      h("strong", zone.file.name),
      h("p.muted", isLone ? size : `${plural(entries.length, "file")}, ${size}`),
    );
  }

  function choose(entries) {
    show(entries);
    onChange(entries.map(([path]) => path));
  }

  zone.element.ondragover = () => zone.element.classList.add("over");
  zone.element.ondragleave = () => zone.element.classList.remove("over");
  zone.element.ondrop = async ({ dataTransfer }) => {
    zone.element.classList.remove("over");
    const items = [...dataTransfer.items].filter((item) => item.kind === "file");
    const found = await Promise.all(items.map(itemFiles));
    if (found.flat().length) choose(found.flat());
    else toast("There are no files in what was dropped.");
  };
  show([]);
  return zone;
}

function itemFiles(item) {
  const entry = item.webkitGetAsEntry();
  return entry?.isDirectory ? filesUnder(entry) : [[item.getAsFile().name, item.getAsFile()]];
}

async function filesUnder(entry) {
  if (entry.isFile)
    return [[entry.fullPath.slice(1), await new Promise((...to) => entry.file(...to))]];
  const [reader, found] = [entry.createReader(), []];
  for (;;) {
    const batch = await new Promise((...to) => reader.readEntries(...to));
    if (!batch.length) return found;
    found.push(...(await Promise.all(batch.map(filesUnder))).flat());
  }
}

const encode = (text) => new TextEncoder().encode(text);

/** A GNU tar, named as a folder. It only refers to the files, so none is read before the upload. */
function tar(entries) {
  const parts = entries.flatMap(([path, file]) => [
    ...member("L", new Blob([path, "\0"])), // the name of the next member, of any length
    ...member("0", file),
  ]);
  const [folder, inside] = entries[0][0].split("/");
  return new File([...parts, new Uint8Array(1024)], `${inside ? folder : "files"}/`);
}

function member(type, content) {
  const header = new Uint8Array(512);
  const size = content.size.toString(8).padStart(12, "0");
  const fields = {
    0: "file",
    100: "0000644",
    124: size,
    148: " ".repeat(8),
    156: type,
    257: "ustar  ",
  };
  for (const [offset, text] of Object.entries(fields)) header.set(encode(text), Number(offset));
  const checksum = header.reduce((sum, byte) => sum + byte);
  header.set(encode(`${checksum.toString(8).padStart(6, "0")}\0`), 148);
  return [header, content, new Uint8Array(-content.size & 511)];
}
