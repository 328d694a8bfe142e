// Colours one line of IR, and marks what differs from its twin and what a search found.

import { h } from "../dom.js";

const TOKENS = new RegExp(
  [
    /(?<layer>(?<= )at "(?:[^"\\]|\\.)*"$)/,
    /(?<string>"(?:[^"\\]|\\.)*")/,
    /(?<value>%[^\s,:()]+)/,
    /(?<op>(?<=^\s*(?:%[^\s,]+(?:, )?)+ = )[\w.]+|^\s*(?:[a-z]\w*))/,
    /(?<number>-?\d+(?:\.\d+)?(?:e[-+]?\d+)?(?!\w))/,
    /#?\w+|\s+|./,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "gs",
);

// Signs are text, not decoration, so that copied lines keep them.
const SIGNS = { added: "+", removed: "-", same: " " };

export function highlight({ kind, text, twin }, search) {
  const known = twin && new Set(twin.text.match(TOKENS));
  const found = search
    ? [...text.matchAll(search)].map((hit) => [hit.index, hit.index + hit[0].length])
    : [];
  const isNew = (token) => known && token && !known.has(token[0]);
  const tokens = [...text.matchAll(TOKENS)].map((token, at, all) => {
    const differs =
      isNew(token) || (token[0].length === 1 && isNew(all[at - 1]) && isNew(all[at + 1]));
    const group = Object.keys(token.groups).find((name) => token.groups[name]);
    const classes = [group && `t-${group}`, differs && "differs"].filter(Boolean);
    const content = marked(token[0], token.index, found);
    return classes.length ? h(`span.${classes.join(".")}`, content) : content;
  });
  return h("code", SIGNS[kind] && h("span.sign", SIGNS[kind]), tokens);
}

function marked(token, offset, found) {
  const pieces = [];
  let done = 0;
  for (const [start, end] of found) {
    if (end <= offset || start >= offset + token.length) continue;
    const from = Math.max(0, start - offset);
    pieces.push(token.slice(done, from), h("mark", token.slice(from, (done = end - offset))));
  }
  return [...pieces, token.slice(done)];
}
