"""Output that is styled on a terminal and plain in a pipe. Users' text is never markup."""

import json
import re
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from service.cli.flags import as_flags
from tosaq import TosaqError

Rows = Iterable[tuple[str, Text | str]]

out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)


def text(content: object, style: str = "") -> Text:
    """With control characters spelled out, so that a layer's name cannot drive the terminal."""
    controls = "[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]"
    return Text(re.sub(controls, lambda found: ascii(found[0])[1:-1], str(content)), style)


def line(console: Console, *parts: Text | str) -> None:
    pieces = [part if isinstance(part, Text) else text(part) for part in parts]
    console.print(Text.assemble(*pieces), soft_wrap=True)


def show_rows(rows: Rows) -> None:
    """A table of labelled values on a terminal, and "label: value" lines in a pipe."""
    if not out.is_terminal:
        for label, value in rows:
            line(out, f"{label}: ", value)
        return
    table, previous = Table(show_header=False, box=None, padding=(0, 2, 0, 0)), None
    table.add_column(style="dim", no_wrap=True)
    table.add_column(overflow="fold")
    for label, value in rows:
        shown = value if isinstance(value, Text) else text(value)
        table.add_row(text("" if label == previous else label), shown)
        previous = label
    out.print(table)


def shape_text(shape: Sequence[int | None] | None) -> str:
    if shape is None:
        return "[unknown rank]"
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def show_failure(error: TosaqError, as_json: bool) -> None:
    if as_json:
        failure = {"code": error.code, "detail": error.detail, "suggestion": error.suggestion}
        print(json.dumps({"status": "failed", "error": failure}))
    line(err, text(f"error ({error.code}): ", "bold red"), error.detail)
    if error.suggestion:
        line(err, "try: ", text(as_flags(error.suggestion), "cyan"))
