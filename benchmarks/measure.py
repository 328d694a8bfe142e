"""Runs one job in a process of its own, for its time and its peak memory."""

import itertools
import multiprocessing
import os
import resource
import time
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import psutil

import tosaq

_SECONDS_BETWEEN_LOOKS = 0.1


@dataclass(frozen=True)
class Measured:
    to_artifacts: float  # seconds until model.tosa is written, before verification
    in_all: float
    cpu_seconds: float  # in all, with the processes that it starts
    peak_gb: float  # with the processes that it starts, as the service counts it
    longest_silence: float  # seconds between two events
    report: dict[str, Any]


def measure(
    model: Path,
    calibration: Path,
    options: dict,
    evaluation: Path | None = None,
    threads: int | None = None,
) -> Measured:
    """Imports are loaded before the clock starts, as in a worker, and count toward the memory."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tosaq.preload" if model.is_dir() else "tosaq.run"])
    with ProcessPoolExecutor(1, context) as pool:
        process, peak = psutil.Process(pool.submit(os.getpid).result()), 0
        job = pool.submit(_job, model, calibration, options, evaluation, threads)
        while not wait([job], _SECONDS_BETWEEN_LOOKS).done:
            with suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
    return replace(job.result(), peak_gb=max(job.result().peak_gb, peak / 1e9))


def _job(
    model: Path, calibration: Path, options: dict, evaluation: Path | None, threads: int | None
) -> Measured:
    times, written, cpu_before = [time.perf_counter()], {}, sum(os.times()[:4])

    def note(event: tosaq.Event) -> None:
        times.append(time.perf_counter())
        written[event.data.get("name")] = times[-1]

    result = tosaq.quantize(
        model, calibration, options, note, evaluation=evaluation, threads=threads
    )
    return Measured(
        to_artifacts=written["model.tosa"] - times[0],
        in_all=times[-1] - times[0],
        cpu_seconds=sum(os.times()[:4]) - cpu_before,
        peak_gb=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
        longest_silence=max(b - a for a, b in itertools.pairwise(times)),
        report=result.report,
    )
