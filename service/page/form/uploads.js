// Turns chosen files into uploads. An entry is [path, File]; an upload is {name, content, entries}.

import { looseName } from "../commands.js";

const IMAGE = /\.(jpe?g|png|bmp|webp)$/i;
const ARRAY = /\.np[yz]$/i;
const ARCHIVE = /\.(zip|tar|tgz|tar\.\w+)$/i;
const MODEL = /(\.tflite|(^|\/)saved_model\.pb)$/i;
const EVALUATION = /(^|[^a-z])(eval|test|val)/i;

/** Whether samples need the option `preprocess`. Only the job can tell what an archive holds. */
export const mayHoldImages = ({ entries }) =>
  entries.some(([path]) => IMAGE.test(path) || ARCHIVE.test(path));

/** One file goes up as it is, and several as a tar. `depth` limits the folders in its name. */
export function toUpload(entries, depth = 1) {
  const [path, file] = entries[0];
  if (entries.length === 1 && !IMAGE.test(path)) return { name: path, content: file, entries };
  const folders = path.split("/").slice(0, -1).slice(0, depth);
  const name = folders
    .map((_, index) => `${folders.slice(0, index + 1).join("/")}/`)
    .findLast((folder) => entries.every(([other]) => other.startsWith(folder)));
  const fallback = entries.length === 1 ? path : looseName(entries.length);
  return {
    name: name ?? fallback,
    content: name || entries.length > 1 ? tar(entries) : file,
    entries,
  };
}

/**
 * Uploads by part, for what was given as the model: samples that came with it go to their own.
 * Those that merely lie in the model's folder do not displace what is `present`.
 */
export function sortByPart(entries, present) {
  const paths = entries.map(([path]) => path);
  const hasBareModel = paths.some((path) => MODEL.test(path));
  const isSample = (path) =>
    !/(^|\/)assets(\.extra)?\//.test(path) &&
    (ARRAY.test(path) || IMAGE.test(path) || (hasBareModel && ARCHIVE.test(path)));
  if (paths.every(isSample)) return { model: toUpload(entries) };
  // A folder that holds everything says nothing of what any one file is for.
  const shared = paths.every((path) => path.startsWith(`${paths[0].split("/")[0]}/`));
  const parts = {};
  for (const [path, file] of entries) {
    const isEvaluation = EVALUATION.test(shared ? path.slice(path.indexOf("/")) : path);
    const part = isSample(path) ? (isEvaluation ? "evaluation" : "calibration") : "model";
    if (part === "model" || !shared || !present[part]) (parts[part] ??= []).push([path, file]);
  }
  return Object.fromEntries(
    Object.entries(parts).map(([part, own]) => [part, toUpload(own, part === "model" ? 1 : 2)]),
  );
}

const encode = (text) => new TextEncoder().encode(text);

/** A GNU tar. It only refers to the files, so none is read before the upload. */
function tar(entries) {
  const parts = entries.flatMap(([path, file]) => [
    ...member("L", new Blob([path, "\0"])), // the name of the next member, of any length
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
