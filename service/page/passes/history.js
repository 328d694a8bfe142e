// What all the passes did to one layer.

import { alignByLayer, layerOf } from "./diff.js";

/**
 * `diffs` is a list of [pass name, diff]. Gives the layer's changes under a heading for each pass
 * that made some, those passes' names, and the layer's own name with those that it was fused into.
 */
export function layerHistory(layer, diffs) {
  const [names, owners] = [new Set([layer]), new Map()];
  const [items, passes] = [[], new Set()];
  for (const [pass, diff] of diffs) {
    const changes = alignByLayer(diff, owners).filter(
      (item) =>
        !item.kind && (names.has(item.layer) || item.removed.some((line) => names.has(line.named))),
    );
    if (!changes.length) continue;
    const hosts = changes.map((change) => change.layer).filter(Boolean);
    const host = !hosts.some((name) => names.has(name)) && hosts[0];
    if (host) names.add(host);
    for (const line of changes.flatMap(({ removed, added }) => [...removed, ...added])) {
      line.id = `${pass}:${line.id}`;
    }
    const text = host ? `${pass}: now part of ${host}` : pass;
    items.push({ kind: "heading", text, id: pass }, ...changes);
    passes.add(pass);
  }
  return { items, passes, names };
}

/** The layers that a text may mean: the one of that very name, or else all whose names hold it. */
export function layersLike(text, diffs) {
  const lines = diffs.flatMap(([, diff]) => diff.split("\n"));
  const names = [...new Set(lines.map(layerOf))].filter(Boolean);
  if (names.includes(text)) return [text];
  return names.filter((name) => name.toLowerCase().includes(text.trim().toLowerCase()));
}
