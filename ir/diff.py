"""Unified diffs of printed IR."""

import bisect
import difflib
from collections import Counter
from collections.abc import Sequence


class _SsaMatcher(difflib.SequenceMatcher[str]):
    """SSA makes nearly every line unique, so lines pair in n log n; difflib's search takes n²."""

    def __init__(self, before: Sequence[str], after: Sequence[str]) -> None:
        self.before, self.after, self.opcodes = before, after, None

    def get_matching_blocks(self) -> list[difflib.Match]:
        before, after = self.before, self.after
        counts = Counter([*before, *after])
        places = {line: j for j, line in enumerate(after) if counts[line] == 2}
        anchors = _longest_rising([(i, places[s]) for i, s in enumerate(before) if s in places])
        blocks, done_i, done_j = [], 0, 0
        for i, j in [*anchors, (len(before), len(after))]:
            if i < done_i or j < done_j:
                continue
            while i > done_i and j > done_j and before[i - 1] == after[j - 1]:
                i, j = i - 1, j - 1
            done_i, done_j = i, j
            while done_i < len(before) and done_j < len(after) and before[done_i] == after[done_j]:
                done_i, done_j = done_i + 1, done_j + 1
            blocks.append(difflib.Match(i, j, done_i - i))
        return [*blocks, difflib.Match(len(before), len(after), 0)]


def _longest_rising(pairs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    tails: list[int] = []
    lengths = []
    for _, j in pairs:
        lengths.append(bisect.bisect(tails, j))
        tails[lengths[-1] : lengths[-1] + 1] = [j]
    kept: list[tuple[int, int]] = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(tails) - 1 - len(kept):
            kept.append(pair)
    return kept[::-1]


def unified_diff(before: Sequence[str], after: Sequence[str], title: str) -> str:
    if before == after:
        return ""
    lines = [f"--- before {title}", f"+++ after {title}"]
    for hunk in _SsaMatcher(before, after).get_grouped_opcodes():
        (_, i, _, j, _), (_, _, end_i, _, end_j) = hunk[0], hunk[-1]
        lines.append(f"@@ -{i + (end_i > i)},{end_i - i} +{j + (end_j > j)},{end_j - j} @@")
        for tag, i, end_i, j, end_j in hunk:
            lines += [(" " if tag == "equal" else "-") + line for line in before[i:end_i]]
            lines += ["+" + line for line in after[j:end_j] if tag != "equal"]
    return "\n".join(lines) + "\n"
