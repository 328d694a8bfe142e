// A drop zone for one part of a job: a file, several files or a folder.

import { fill, h, toast } from "../dom.js";
import { bytes, plural } from "../format.js";

/**
 * `onChoose(entries)` gets none for Remove. `show` takes an upload, a kept file's {name} or null,
 * and a remark to put under it.
 */
export function dropZone(title, hint, onChoose) {
  const state = h(".state", { "aria-live": "polite" });
  const button = (selector, label, onclick) =>
    h(
      `button.button.small${selector}`,
      { type: "button", "aria-label": `${title}: ${label}`, onclick },
      label,
    );
  const picker = (label, attributes) => {
    const input = h("input", { type: "file", hidden: true, ...attributes });
    input.onchange = () => {
      const entries = [...input.files].map((file) => [file.webkitRelativePath || file.name, file]);
      input.value = "";
      if (entries.length) onChoose(entries);
    };
    return [button("", label, () => input.click()), input];
  };
  const pickers = [
    picker("Choose file", { multiple: true }),
    picker("Folder", { webkitdirectory: true }),
  ];
  const clear = button(".quiet", "Remove", () => {
    onChoose([]);
    pickers[0][0].focus();
  });
  const element = h(
    ".drop",
    { role: "group", "aria-label": title },
    h("h2", title),
    state,
    h(".actions", pickers, clear),
  );

  function show(upload, remark) {
    element.classList.toggle("filled", Boolean(upload));
    clear.hidden = !upload;
    if (!upload) return fill(state, h("p.muted", hint));
    const { name, content, entries, holdsImages } = upload;
    const facts = content
      ? [
          holdsImages && "Images, ",
          entries.length > 1 && `${plural(entries.length, "file")}, `,
          bytes(entries.reduce((sum, [, file]) => sum + file.size, 0)),
        ]
      : "Kept from the job. Drop another to replace it.";
    fill(state, h("strong", name), h("p.muted", facts), remark);
  }

  element.ondragover = () => element.classList.add("over");
  element.ondragleave = () => element.classList.remove("over");
  element.ondrop = async ({ dataTransfer }) => {
    element.classList.remove("over");
    const items = [...dataTransfer.items].filter((item) => item.kind === "file");
    const found = (await Promise.all(items.map(itemFiles))).flat();
    if (found.length) onChoose(found);
    else toast("There are no files in what was dropped.");
  };
  return { element, show };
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
