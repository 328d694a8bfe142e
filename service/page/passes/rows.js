// A scrolling pane of rows. Only those near the window are built, so any size stays quick.

import { fill, h } from "../dom.js";
import { highlight } from "./highlight.js";

const BLOCK = 40;
// The row this many pixels below the pane's top is the one being read.
const READING_LINE = 44;

/** `onRead(row)` tells where the person has scrolled to; the row is null at the very top. */
export function rowPane(onRead) {
  const element = h(".diff", { tabindex: 0, role: "region", "aria-label": "Diff" });
  const observer = new IntersectionObserver(
    (entries) => entries.forEach(({ isIntersecting, target }) => isIntersecting && build(target)),
    { root: element, rootMargin: "400px" },
  );
  // A line that is out of sight keeps the marks of an old search until it comes back.
  const [drawn, inSight] = [new WeakMap(), new Set()];
  const sight = new IntersectionObserver(
    (entries) =>
      entries.forEach(({ isIntersecting, target }) => {
        if (isIntersecting) inSight.add(refresh(target));
        else inSight.delete(target);
      }),
    { root: element },
  );
  let [rows, built, search, ownScroll] = [[], new Map(), null, 0];

  function draw(line, row) {
    drawn.set(line, { row, pattern: search });
    return fill(line, cellsOf(row, search));
  }

  /** Only a line that gains or loses a mark is drawn again. */
  function refresh(line) {
    const { row, pattern } = drawn.get(line);
    const isStale = pattern !== search && (matches(row, pattern) || matches(row, search));
    return isStale ? draw(line, row) : line;
  }

  function build(block) {
    if (!block || block.firstChild) return;
    const start = Number(block.dataset.start);
    for (const row of rows.slice(start, start + BLOCK)) {
      const line = draw(h(row.opens ? ".line.opens" : ".line"), row);
      built.set(row, line);
      block.append(line);
      sight.observe(line);
    }
  }

  function replace(newRows, ...content) {
    [rows, built] = [newRows, new Map()];
    observer.disconnect();
    sight.disconnect();
    inSight.clear();
    fill(element, content).scrollTop = ownScroll = 0;
  }

  element.addEventListener("scroll", () => {
    if (element.scrollTop === ownScroll || !rows.length) return;
    ownScroll = null;
    const height = element.scrollTop + READING_LINE;
    const block = [...element.children].findLast((one) => one.offsetTop <= height);
    build(block);
    const inside = [...block.children].findLastIndex((one) => one.offsetTop <= height);
    onRead(element.scrollTop ? rows[Number(block.dataset.start) + inside] : null);
  });

  return {
    element,
    say: (...content) => replace([], h(".blank", content)),
    show(newRows) {
      const blocks = Array.from({ length: Math.ceil(newRows.length / BLOCK) }, (_, index) =>
        h(".block", { "data-start": index * BLOCK }),
      );
      replace(newRows, blocks);
      for (const block of blocks) observer.observe(block);
      build(blocks[0]);
    },
    /** Scrolls a row to the reading line, and gives its element. */
    reveal(index) {
      const block = element.children[Math.floor(index / BLOCK)];
      [block.previousSibling, block, block.nextSibling].forEach(build);
      element.scrollTop = built.get(rows[index]).offsetTop - READING_LINE;
      ownScroll = element.scrollTop;
      return refresh(built.get(rows[index]));
    },
    /** Marks what a pattern finds. */
    mark(pattern) {
      search = pattern;
      inSight.forEach(refresh);
    },
  };
}

const isCode = (line) => line.kind !== "hunk" && line.kind !== "heading";

export const matches = ({ cells }, search) =>
  search && cells.some((line) => line && isCode(line) && line.text.search(search) >= 0);

function cellsOf({ cells }, search) {
  const sides = cells.length === 1 ? [["before", "after"]] : [["before"], ["after"]];
  return cells.map((line, side) => {
    if (!line) return h(".cell.absent");
    if (!isCode(line)) return h(`.cell.${line.kind}-row`, line.text);
    const numbers = sides[side].map((name) => h("span.number", String(line[name] || "")));
    return h(`.cell.${line.kind}`, numbers, highlight(line, search));
  });
}
