"""Shows a job's events as they come, on standard error."""

from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from service.cli.terminal import err, line, text

_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


class JobDisplay:
    """A line for each pass and, on a terminal, a bar for the stage under way."""

    def __init__(self, diffs: Console | None) -> None:
        self.diffs = diffs
        self._attempt = 1
        self._stage = ""
        self._bar = Progress(
            SpinnerColumn(),
            TextColumn("{task.description:<26}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[count]}"),
            TimeElapsedColumn(),
            console=err,
            transient=True,
            redirect_stdout=False,
            # Diffs on standard output would be drawn over.
            disable=not err.is_terminal or diffs is not None,
        )
        self._task = self._bar.add_task("starting", total=None, count="")

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def note(self, message: str) -> None:
        line(err, text(message, "dim"))

    def stage(self, name: str, done: int = 0, total: int | None = None) -> None:
        if name != self._stage:
            self._bar.remove_task(self._task)
            self._stage, self._task = name, self._bar.add_task(name, total=None, count="")
        count = f"{done}/{total}" if total else ""
        self._bar.update(self._task, completed=done, total=total, count=count)

    def show(self, name: str, data: dict[str, Any]) -> None:
        if data.get("attempt", 0) > self._attempt:
            self._attempt = data["attempt"]
            self.note(f"The job was interrupted, and starts again (attempt {self._attempt}).")
        if name == "status":
            self.stage(data["status"])
        elif name == "progress":
            self.stage(data["stage"], data["done"], data["total"])
        elif name == "pass":
            self._show_pass(data)
            self.stage("running")

    def _show_pass(self, record: dict[str, Any]) -> None:
        before, after = record["ops_before"], record["ops_after"]
        ops = f"{after} ops" if before in (0, after) else f"{before} -> {after} ops"
        if record["state"] != "ran":
            ops = record["state"].replace("_", " ")
        style = "yellow" if record["state"] == "rolled_back" else "" if record["diff"] else "dim"
        name, seconds = f"  {record['name']:<26}", f"{record['seconds']:8.2f} s"
        line(err, text(f"{name}{ops:>18}", style), text(seconds, "dim"))
        if self.diffs and record["diff"]:
            rows = record["diff"].removesuffix("\n").split("\n")
            colored = (text(row, _DIFF_STYLES.get(row[:1], "")) for row in rows)
            line(self.diffs, Text("\n").join(colored))
