"""`tosaq inspect`: what a model holds, what would block it, and the calibration file to make."""

import argparse
import json
import shlex
from dataclasses import asdict
from typing import TYPE_CHECKING

from service.cli import flags, terminal
from service.cli.project import found_rows, project_in
from service.cli.terminal import Rows, shape_text, text

if TYPE_CHECKING:
    from tosaq.inspection import Input, Inspection


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL [options]"
    flags.add_model(parser)
    parser.add_argument("--json", action="store_true", help="Print the facts as one JSON document.")
    flags.add_options(parser)


def run(arguments: argparse.Namespace) -> None:
    from tosaq.inspection import inspect_model

    options, project = flags.read_options(arguments), project_in(arguments.model)
    found = inspect_model(project.model, options)
    if arguments.json:
        print(json.dumps(asdict(found)))
    else:
        terminal.show_rows(
            [*found_rows(project, arguments.model), *_contents(found), *_advice(found)]
        )


def _contents(found: "Inspection") -> Rows:
    yield "format", found.format
    for name in found.signatures:
        is_chosen = name == found.signature and len(found.signatures) > 1
        yield "signature", f"{name} (chosen)" if is_chosen else name
    for port in found.inputs:
        yield "input", text(port.name, "bold") + f" {port.dtype} {shape_text(port.shape)}"
    yield from (("output", name) for name in found.outputs)
    if found.front_end:
        features = [f"{p['name']} {shape_text(p['shape'])}" for p in found.front_end["outputs"]]
        yield "front end", f"stays in float, and gives the network {', '.join(features)}"
    if found.ops:
        yield "ops", ", ".join(f"{count} {name}" for name, count in found.ops.items())


def _advice(found: "Inspection") -> Rows:
    if not found.blocker:
        yield "blockers", text("none found", "green")
    elif found.blocker["code"] == "unknown_shape":
        yield "blockers", text("none so far; give --input-shapes to check further", "yellow")
    else:
        yield "blocked", text(found.blocker["detail"], "red")
        if suggestion := found.blocker["suggestion"]:
            yield "try", text(flags.as_flags(suggestion), "cyan")
        return
    for pair in found.likely_states:
        flag = shlex.join(["--states", *(f"{side}={name}" for side, name in pair.items())])
        yield "state", text("if the output is fed back, give ") + text(flag, "cyan")
    if found.resets_state:
        layers = ", ".join(found.resets_state[:3])
        yield (
            "state",
            text(f"{layers}: reset on every call; for a stream, give --stateful", "yellow"),
        )
    if found.needs_calibration is False:
        yield "calibration", "not needed"
        return
    arrays = ", ".join(f"{port.name!r}: x{index}" for index, port in enumerate(found.inputs))
    yield "calibration", "about 100 typical samples, prepared as in training, and saved by"
    yield "calibration", text(f"np.savez('calibration.npz', **{{{arrays}}})", "cyan")
    for index, port in enumerate(found.inputs):
        yield "calibration", f"with x{index} {port.fed_dtype} of shape {_stacked(port)}"
    if found.is_stream:
        yield "calibration", "in time order, as one unbroken recording: the model carries state"


def _stacked(port: "Input") -> str:
    if port.fed_shape is None:
        return "(N, ...)"
    sample = port.fed_shape[1:] if port.fed_shape[:1] == (1,) else port.fed_shape
    return f"({', '.join(['N', *(str(size or '?') for size in sample)])})"
