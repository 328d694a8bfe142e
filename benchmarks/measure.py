"""Runs one job in a process of its own, for its time and its peak memory."""

import itertools
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tosaq


@dataclass(frozen=True)
class Measured:
    to_artifacts: float  # seconds until model.tosa is written, before verification
    in_all: float
    peak_gb: float
    longest_silence: float  # seconds between two events
    report: dict[str, Any]


def measure(
    model: Path, calibration: Path, options: dict, evaluation: Path | None = None
) -> Measured:
    """Imports are loaded before the clock starts, as in a worker, and count toward the memory."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tosaq.preload" if model.is_dir() else "tosaq.run"])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(_job, model, calibration, options, evaluation).result()


def _job(model: Path, calibration: Path, options: dict, evaluation: Path | None) -> Measured:
    times, written = [time.perf_counter()], {}

    def note(event: tosaq.Event) -> None:
        times.append(time.perf_counter())
        written[event.data.get("name")] = times[-1]

    report = tosaq.quantize(model, calibration, options, note, evaluation=evaluation).report
    return Measured(
        to_artifacts=written["model.tosa"] - times[0],
        in_all=times[-1] - times[0],
        peak_gb=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
        longest_silence=max(b - a for a, b in itertools.pairwise(times)),
        report=report,
    )
