// Turns chosen files into uploads. An entry is [path, File]; an upload is {name, content, entries}.
// What an upload holds is for the service to say.

import { postForm } from "../api.js";
import { looseName } from "../commands.js";

// The service knows an image by this many of its first bytes.
const HEAD_BYTES = 512;

/** A lone file goes up as it is. A folder, or several files, go as a tar of what is under `root`. */
export function toUpload(entries) {
  const [[first, file]] = entries;
  if (entries.length === 1 && !first.includes("/")) return { name: first, content: file, entries };
  const top = `${first.split("/")[0]}/`;
  return packed(entries.every(([path]) => path.startsWith(top)) ? top : "", entries);
}

const packed = (root, entries) => ({
  name: root || looseName(entries.length),
  content: tar(root, entries),
  entries,
  root,
});

export const isPacked = (upload) => upload.root != null;

/** The upload of one file or folder in a packed one. The path "." is all of it. */
export function partOf({ root, entries }, path) {
  const name = root + path;
  const file = entries.find(([own]) => own === name);
  if (file) return { name, content: file[1], entries: [file] };
  const folder = path === "." ? root : `${name}/`;
  return packed(
    folder,
    entries.filter(([own]) => own.startsWith(folder)),
  );
}

/** Asks the service what an upload holds. `part` is "project", "calibration" or "evaluation". */
export function survey(part, upload, control) {
  const shorten = ([path, file]) => [
    path,
    file.type.startsWith("image/") ? file.slice(0, HEAD_BYTES) : file,
  ];
  const content = isPacked(upload) ? tar(upload.root, upload.entries.map(shorten)) : upload.content;
  return postForm("survey", [[part, { ...upload, content }]], control);
}

const encode = (text) => new TextEncoder().encode(text);

/** A GNU tar. It only refers to the files, so none is read before the upload. */
function tar(root, entries) {
  const parts = entries.flatMap(([path, file]) => [
    ...member("L", new Blob([path.slice(root.length), "\0"])), // the name of the next member, of any length
    ...member("0", file),
  ]);
  return new Blob([...parts, new Uint8Array(1024)]);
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
