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
  let [rows, built, search, ownScroll] = [[], new Map(), null, 0];

  function build(block) {
    if (!block || block.firstChild) return;
    const start = Number(block.dataset.start);
    for (const row of rows.slice(start, start + BLOCK)) {
      built.set(row, fill(h(row.opens ? ".line.opens" : ".line"), cellsOf(row, search)));
      block.append(built.get(row));
    }
  }

  function replace(newRows, ...content) {
    [rows, built] = [newRows, new Map()];
    observer.disconnect();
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
      return built.get(rows[index]);
    },
    /** Marks what a pattern finds. Only rows that gain or lose a mark are drawn again. */
    mark(pattern) {
      for (const [row, line] of built) {
        if (matches(row, search) || matches(row, pattern)) fill(line, cellsOf(row, pattern));
      }
      search = pattern;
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
