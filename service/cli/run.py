"""`tosaq run`: a job's model.tosa run exactly, with real values in and out."""

import argparse
import io
import json
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rich.progress import track

from service.cli import flags, terminal
from tosaq import Limits, TosaqError
from tosaq.data.samples import Port, SampleSource
from tosaq.options import SAMPLE_OPTIONS, parse_options
from tosaq.result import write_whole

Outputs = dict[str, NDArray[Any]]
_SHOWN_SAMPLES, _SHOWN_VALUES = 5, 12
_BATCHES_AT_ONCE = 16  # enough for all cores, and few enough to show progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s DIR INPUTS [--out FILE] [options]"
    add, path = parser.add_argument, flags.existing_path
    add("folder", type=path, metavar="DIR", help="Holds model.tosa and report.json.")
    add("samples", type=path, metavar="INPUTS", help="Samples, in any form that calibration takes.")
    add("--out", type=Path, metavar="FILE", help="Save all outputs by name, as .npz.")
    add("--streaming", action="store_true", help="Carry the model's state from sample to sample.")
    add("--json", action="store_true", help="Print all outputs as one JSON document.")
    flags.add_options(parser, only=SAMPLE_OPTIONS)


def run(arguments: argparse.Namespace) -> None:
    from tosaq.runtime.model import Model, read_artifact, top1_percent

    try:
        artifact = read_artifact(arguments.folder)
    except TosaqError as error:
        arguments.usage_error(f"DIR: {error}")
    model, report = Model(artifact), artifact.ports
    ports = [Port(k, t.shape, np.dtype(t.real.dtype)) for k, t in artifact.fed_types.items()]
    of_the_job = {k: v for k, v in report["options"].items() if k in SAMPLE_OPTIONS}
    given = flags.read_options(arguments).model_dump(exclude_unset=True)
    options = parse_options(of_the_job | given)

    with tempfile.TemporaryDirectory() as scratch:
        source = SampleSource(arguments.samples, "input", options, Path(scratch), Limits())
        samples, results = source.bind(ports), []
        for _, detail in samples.warnings:
            terminal.line(terminal.err, terminal.text(detail, "yellow"))
        size = 1 if report["states"] else artifact.runner.batch_size * _BATCHES_AT_ONCE
        is_quiet = not terminal.err.is_terminal
        starts = range(0, len(samples), size)
        for at in track(starts, "running", console=terminal.err, transient=True, disable=is_quiet):
            results.append(model.run_batch(artifact.batch_of(samples[at : at + size])))
            if not arguments.streaming:
                model.reset()
    outputs = {name: np.concatenate([result[name] for result in results]) for name in results[0]}

    first = outputs[report["outputs"][0]["name"]]
    top1 = None if samples.labels is None else top1_percent(first, samples.labels)
    if arguments.out:
        _save(outputs, arguments.out)
    if arguments.json:
        listed = {name: values.tolist() for name, values in outputs.items()}
        print(json.dumps({"status": "succeeded", "outputs": listed, "top1": top1}))
    else:
        terminal.show_rows(_summary(outputs, top1, arguments.out))


def _save(outputs: Outputs, path: Path) -> None:
    """As np.savez, which cannot take an output that is named like one of its parameters."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, values in outputs.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, values)
    if path.exists() and not path.is_file():  # a pipe or a device must not be replaced
        path.write_bytes(packed.getvalue())
    else:
        write_whole(path.resolve().parent, {path.resolve().name: packed.getvalue()})


def _summary(outputs: Outputs, top1: float | None, out: Path | None) -> terminal.Rows:
    for name, values in outputs.items():
        yield name, f"{len(values)} sample(s) of {terminal.shape_text(values.shape[1:])}"
        for index, sample in enumerate(values[:_SHOWN_SAMPLES]):
            numbers = " ".join(f"{value:.4g}" for value in sample.flat[:_SHOWN_VALUES])
            more = f" ... (largest at {sample.argmax()})" if sample.size > _SHOWN_VALUES else ""
            yield name, f"[{index}] {numbers}{more}"
    if top1 is not None:
        yield "top-1", f"{top1:.1f}%"
    if out:
        yield "wrote", str(out)
