"""`tosaq quantize`: one job, in this process or on a server."""

import argparse
import json
import os
from pathlib import Path

import tosaq
from service.cli import flags, terminal
from service.cli.progress import JobDisplay
from service.cli.project import PARTS, found_rows, project_in
from service.cli.verdict import shortfall, show_verdict

_NOT_AS_REQUIRED = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL [--calibration FILE] [--out DIR] [--server URL] [options]"
    flags.add_model(parser)
    add, path = parser.add_argument, flags.existing_path
    add(
        "--calibration", type=path, metavar="FILE", help="Typical inputs: arrays, CSV, WAV, images."
    )
    add("--evaluation", type=path, metavar="FILE", help="Inputs to verify on, with any labels.")
    add("--out", type=Path, default="tosaq-out", metavar="DIR", help="Default: %(default)s.")
    add("--server", metavar="URL", help="Run the job there, with the key in TOSAQ_API_KEY.")
    add("--show-diffs", action="store_true", help="Print what each pass did to the graph.")
    add(
        "--require",
        choices=["good", "doubtful"],
        help="Exit with status 3 below this grade, or if a goal or a budget is missed.",
    )
    add("--json", action="store_true", help="Print the result as one JSON document.")
    flags.add_options(parser)


def run(arguments: argparse.Namespace) -> None:
    options, out = flags.read_options(arguments), arguments.out
    nearest = next(folder for folder in (out, *out.absolute().parents) if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        arguments.usage_error(f"argument --out: {str(nearest)!r} is not a writable folder")

    diffs = terminal.err if arguments.json else terminal.out
    with JobDisplay(diffs if arguments.show_diffs else None) as display:
        uploads = _uploads(arguments, display)
        if arguments.server:
            from service.cli.remote import run_remotely

            result = run_remotely(arguments.server, uploads, options, display)
        else:
            result = tosaq.quantize(
                uploads["model"],
                uploads.get("calibration"),
                options,
                lambda event: display.show(event.name, event.data),
                evaluation=uploads.get("evaluation"),
            )
    result.save(out)

    report, names = result.report, list(result.artifacts)
    if arguments.json:
        artifacts = {name: str(out / name) for name in names}
        print(json.dumps({"status": "succeeded", "artifacts": artifacts, "report": report}))
    else:
        show_verdict(report, [out / name for name in names])
    if arguments.require and (reason := shortfall(report, arguments.require)):
        terminal.line(terminal.err, terminal.text(reason, "red"))
        raise SystemExit(_NOT_AS_REQUIRED)


def _uploads(arguments: argparse.Namespace, display: JobDisplay) -> dict[str, Path]:
    """By part. A project's folder gives the samples too, unless any are named."""
    source: object = arguments
    if not (arguments.calibration or arguments.evaluation):
        source = project = project_in(arguments.model)
        for label, value in found_rows(project, arguments.model):
            display.note(f"{label} {value}")
    return {part: path for part in PARTS if (path := getattr(source, part))}
