// Reads a unified diff into rows of lines: {kind, text, before, after, twin}.
// A twin is the line on the other side that defines the same value.

const KINDS = { "+": "added", "-": "removed", " ": "same", "@": "hunk" };

function parse(diff) {
  let [before, after] = [0, 0];
  const lines = diff.split("\n").slice(2, -1);
  return lines.map((line) => {
    const kind = KINDS[line[0]];
    if (kind === "hunk") {
      [before, after] = line
        .match(/-(\d+)\S* \+(\d+)/)
        .slice(1)
        .map(Number);
      return { kind, text: line };
    }
    return {
      kind,
      text: line.slice(1),
      before: kind !== "added" && before++,
      after: kind !== "removed" && after++,
    };
  });
}

/** The lines as runs: each is one unchanged line, or what was removed and added in one place. */
function runsOf(diff) {
  const runs = [];
  for (const line of parse(diff)) {
    if (line.kind === "same" || line.kind === "hunk") runs.push({ line });
    else {
      if (!runs.at(-1)?.removed) runs.push({ removed: [], added: [] });
      runs.at(-1)[line.kind].push(line);
    }
  }
  return runs.map((run) => (run.line ? run : { ...run, pairs: pair(run) }));
}

/** Sets twins level with each other, and the lines between them in order. */
function pair({ removed, added }) {
  const defined = (line) => line.text.split(" = ", 1)[0];
  const places = new Map(added.map((line, index) => [defined(line), index]));
  const pairs = [];
  let [left, right] = [0, 0];
  function fillUpTo(leftEnd, rightEnd) {
    while (left < leftEnd || right < rightEnd) {
      pairs.push([
        left < leftEnd ? removed[left++] : null,
        right < rightEnd ? added[right++] : null,
      ]);
    }
  }
  removed.forEach((line, index) => {
    const place = places.get(defined(line));
    if (place === undefined) return;
    [line.twin, added[place].twin] = [added[place], line];
    if (place < right) return;
    fillUpTo(index, place);
    fillUpTo(index + 1, place + 1);
  });
  fillUpTo(removed.length, added.length);
  return pairs;
}

export const unifiedRows = (diff) =>
  runsOf(diff).flatMap(({ line, removed, added }) =>
    line ? [[line]] : [...removed, ...added].map((one) => [one]),
  );

export const splitRows = (diff) =>
  runsOf(diff).flatMap(
    ({ line, pairs }) => pairs ?? [line.kind === "hunk" ? [line] : [line, line]],
  );

export const plainRows = (text) =>
  (text.match(/[^\n]+/g) ?? []).map((line, index) => [
    { kind: "same", text: line, after: index + 1 },
  ]);
