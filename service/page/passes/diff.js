// Reads a unified diff of the IR, and aligns it by layer.
//
// A line is {kind, text, before, after, id, layer, twin}. Its twin is the line on the other side
// that defines the same value. A change is {layer, removed, added}: one layer's old and new lines.

const KINDS = { "+": "added", "-": "removed", " ": "same", "@": "hunk" };
const LAYER = / at ("(?:[^"\\]|\\.)*")$|^input ("(?:[^"\\]|\\.)*")/;
const VALUES = /%[^\s,:()]+/g;

export function layerOf(text) {
  const [, op, input] = text.match(LAYER) ?? [];
  return (op ?? input) && JSON.parse(op ?? input);
}

function parse(diff) {
  let [before, after, run] = [0, 0, 0];
  return diff
    .split("\n")
    .slice(2, -1)
    .map((line) => {
      const [kind, text] = [KINDS[line[0]], line.slice(1)];
      if (kind === "same" || kind === "hunk") run++;
      if (kind === "hunk") {
        [before, after] = line
          .match(/-(\d+)\S* \+(\d+)/)
          .slice(1)
          .map(Number);
        return { kind, text: line, results: [], operands: [] };
      }
      const equals = text.indexOf(" = ");
      const defined = text.slice(0, Math.max(0, equals)).trim();
      return {
        kind,
        text,
        run,
        id: kind === "removed" ? `-${before}` : `${after}`,
        before: kind !== "added" && before++,
        after: kind !== "removed" && after++,
        // A line that defines nothing, such as a yield, can only have a twin in its own run.
        key: defined || `${run} ${text.match(/^\s*\w*/)[0]}`,
        results: defined.match(VALUES) ?? [],
        operands: text.slice(equals + 1).match(VALUES) ?? [],
        named: layerOf(text),
      };
    });
}

/** A constant names no layer, so it takes that of its first user, here or in an earlier pass. */
function assignLayers(lines, owners) {
  for (const hidden of ["added", "removed"]) {
    for (const line of lines.toReversed()) {
      if (line.kind === hidden) continue;
      line.layer = line.named ?? owners.get(line.results[0]);
      if (line.layer) for (const value of line.operands) owners.set(value, line.layer);
    }
  }
}

/** Gives each added line its change: neighbours of one layer share it. */
function groupAdded(added) {
  added.forEach((line, index) => {
    const last = added[index - 1];
    const continues = last?.run === line.run && last.layer === line.layer;
    line.change = continues ? last.change : { layer: line.layer, removed: [], added: [] };
    line.change.added.push(line);
  });
}

/** A removed line joins its own layer's new lines, or else those of the layer that absorbed it. */
function houseRemoved(removed, added) {
  const twins = new Map(added.map((line) => [line.key, line]));
  const firstOps = added.filter((line) => line.named).reverse();
  const byLayer = new Map(firstOps.map((line) => [line.layer, line.change]));
  const byOperand = new Map();
  for (const line of removed.toReversed()) {
    const [twin, own] = [twins.get(line.key), byLayer.get(line.layer)];
    if (twin && (!own || !line.named || twin.layer === line.layer)) {
      [line.twin, twin.twin, line.change] = [twin, line, twin.change];
    } else line.change = own ?? line.results.map((value) => byOperand.get(value)).find(Boolean);
    if (line.change?.layer) for (const value of line.operands) byOperand.set(value, line.change);
  }
  for (const line of removed) line.change?.removed.push(line);
}

/**
 * The diff as a list of unchanged lines and changes. The new graph keeps its order, and old lines
 * move to what became of them. `owners` carries the layers of constants from pass to pass.
 */
export function alignByLayer(diff, owners = new Map()) {
  const lines = parse(diff);
  const ofKind = (kind) => lines.filter((line) => line.kind === kind);
  assignLayers(lines, owners);
  groupAdded(ofKind("added"));
  houseRemoved(ofKind("removed"), ofKind("added"));
  // Each slot is an item, then the layers that vanished just after it in the old graph.
  const slots = new Map(ofKind("added").map(({ change }) => [change, [change]]));
  const order = [];
  let slot = null;
  for (const line of lines) {
    if (line.kind === "added") {
      if (line === line.change.added[0]) order.push(slots.get(line.change));
    } else if (line.kind !== "removed") order.push((slot = [line]));
    else if (line.change?.added[0].run === line.run) slot = slots.get(line.change);
    else if (!line.change) {
      const last = slot.at(-1);
      if (last.added?.length === 0 && last.layer === line.layer) last.removed.push(line);
      else slot.push({ layer: line.layer, removed: [line], added: [] });
    }
  }
  return order.flat();
}

/** Sets twins level with each other, and the lines between them in order. */
function pair({ removed, added }) {
  const places = new Map(added.map((line, index) => [line, index]));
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
    const place = places.get(line.twin);
    if (!(place >= right)) return;
    fillUpTo(index, place);
    fillUpTo(index + 1, place + 1);
  });
  fillUpTo(removed.length, added.length);
  return pairs;
}

// A row is {cells, opens}: one line or two beside each other, and whether a change begins there.
const changeRows = (cellLists) => cellLists.map((cells, index) => ({ cells, opens: !index }));

export const unifiedRows = (items) =>
  items.flatMap((item) =>
    item.kind
      ? { cells: [item] }
      : changeRows([...item.removed, ...item.added].map((line) => [line])),
  );

export const splitRows = (items) =>
  items.flatMap((item) =>
    item.kind ? { cells: item.kind === "same" ? [item, item] : [item] } : changeRows(pair(item)),
  );

export const plainRows = (graph) =>
  (graph.match(/[^\n]+/g) ?? []).map((text, index) => ({
    cells: [{ kind: "plain", text, id: `${index + 1}`, after: index + 1, layer: layerOf(text) }],
  }));
