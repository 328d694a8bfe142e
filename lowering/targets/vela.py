"""Vela's estimate of what a model costs on an Ethos-U."""

import csv
import importlib.util
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import TypedDict

from ir.errors import TosaqError
from lowering.targets import Target


class Estimate(TypedDict):
    accelerator: str
    cycles: int
    sram_kib: float
    flash_kib: float


def estimate(flatbuffer: bytes, target: Target) -> Estimate | None:
    """For one inference of a TOSA or TFLite file. None without an NPU or without Vela."""
    if target.accelerator is None or importlib.util.find_spec("ethosu") is None:
        return None
    accelerator = target.accelerator
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.tosa" if flatbuffer[4:8] == b"TOSA" else "model.tflite")
        model.write_bytes(flatbuffer)
        # In a process of its own, since Vela aborts on some graphs.
        command = [sys.executable, "-m", "ethosu.vela", model.name, "--output-dir", "."]
        done = subprocess.run(
            [*command, "--accelerator-config", accelerator],
            cwd=folder,
            capture_output=True,
            text=True,
            errors="replace",
        )
        summaries = list(Path(folder).glob("*summary*.csv"))
        if done.returncode or not summaries:
            raise TosaqError(
                "unsupported_on_target",
                f"Vela cannot compile the model for {accelerator}: {_complaint(done)}. "
                "Choose another target, or cut the graph with the option 'outputs'.",
            )
        (row,) = csv.DictReader(summaries[0].read_text().splitlines())
    # Weights lie in flash or in DRAM, by the accelerator's default memory system.
    stores = ("dram", "on_chip_flash", "off_chip_flash")
    return Estimate(
        accelerator=accelerator,
        cycles=round(float(row["cycles_total"])),
        sram_kib=float(row["sram_memory_used"]),
        flash_kib=sum(float(row[f"{store}_memory_used"]) for store in stores),
    )


def _complaint(done: subprocess.CompletedProcess[str]) -> str:
    lines = [line.strip() for line in (done.stdout + done.stderr).splitlines() if line.strip()]
    errors = [line for line in lines if "error" in line.lower()] or lines[-1:]
    return " ".join(errors)[:400].rstrip(".") or f"it ended with status {done.returncode}"
