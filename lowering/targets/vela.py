"""Compiles a model for an Ethos-U with Vela, and says what it costs there."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import util
from pathlib import Path
from typing import Any, TypedDict

from ir.errors import TosaqError
from lowering.firmware.arena import npu_memory
from lowering.firmware.model_file import constant_bytes, read_model
from lowering.targets import Target, vela_process
from lowering.targets.vela_layers import TABLES, CpuLayer, LayerCost, trace_layers
from lowering.targets.vela_ports import with_interface
from lowering.targets.vela_settings import Configuration, VelaSettings, configure
from lowering.targets.vela_truth_values import hide_truth_values, restore_truth_values

__all__ = ["Compiled", "VelaSettings", "compile_model", "configure", "estimate", "with_interface"]

_DEFAULTS = VelaSettings()
# These come from outside, as when memory runs out. On a model that it cannot take, Vela exits or
# faults by itself.
_KILLS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_ATTEMPTS = 3


class Estimate(TypedDict):
    accelerator: str
    cycles: int
    sram_kib: float
    flash_kib: float


@dataclass(frozen=True)
class Compiled:
    """A .tflite for TFLite Micro, with Vela's estimates for one inference."""

    model: bytes
    accelerator: str
    system_config: str
    memory_mode: str
    clock_hz: float
    cycles: int  # the NPU's alone: Vela has no estimate for what it leaves to the CPU
    sram_kib: float  # the arena if that lies in SRAM, or else the cache in front of it
    flash_kib: float  # the weights and the command stream
    weights_kib: float  # the NPU's part of that, without the command stream
    arena_kib: float  # the activations, in SRAM or in DRAM
    layers: list[LayerCost]
    cpu_layers: list[CpuLayer]

    def figures(self) -> dict[str, Any]:
        """All but the model, for the report."""
        return {name: value for name, value in vars(self).items() if name != "model"}


def compile_model(
    model: bytes,
    target: Target,
    settings: VelaSettings = _DEFAULTS,
    layer_names: Mapping[str, str] | None = None,
) -> Compiled:
    """Takes a TOSA file of ours, which knows its layers, or a .tflite.

    There a layer is named as its result is, unless `layer_names` has another name for that tensor.
    """
    configuration = configure(target, settings)
    assert target.accelerator is not None
    hides = model[4:8] == b"TFL3" and "u85" not in target.accelerator
    model, hidden = hide_truth_values(model) if hides else (model, [])
    content, figures, log = _run(model, target.accelerator, configuration)
    content = restore_truth_values(content, hidden)
    compiled, weights = read_model(content), figures["constant_bytes"]
    sram = figures["peak_bytes"].get("sram", 0)
    layers, cpu_layers = trace_layers(model, figures["tables"], log, layer_names or {})
    return Compiled(
        model=content,
        accelerator=target.accelerator,
        system_config=configuration.system_config,
        memory_mode=configuration.memory_mode,
        clock_hz=configuration.clock_hz,
        cycles=figures["cycles"],
        sram_kib=(sram - weights if configuration.has_weights_in_sram else sram) / 1024,
        flash_kib=max(constant_bytes(compiled), weights) / 1024,
        weights_kib=weights / 1024,
        arena_kib=npu_memory(compiled).activations / 1024,
        layers=layers,
        cpu_layers=cpu_layers,
    )


def estimate(flatbuffer: bytes, target: Target) -> Estimate | None:
    """The main figures at Vela's defaults. None without an NPU or without Vela."""
    if target.accelerator is None or util.find_spec("ethosu") is None:
        return None
    found = compile_model(flatbuffer, target)
    return Estimate(
        accelerator=found.accelerator,
        cycles=found.cycles,
        sram_kib=found.sram_kib,
        flash_kib=found.flash_kib,
    )


def _run(model: bytes, accelerator: str, configuration: Configuration) -> tuple[bytes, Any, str]:
    """Gives the compiled model, the compiler's figures and what it printed."""
    request = {
        "parent": os.getpid(),
        "path": [str(Path(folder).absolute()) for folder in sys.path],
        "family": configuration.family,
        "system": configuration.system,
        "options": configuration.options,
        "tables": TABLES,
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model").write_bytes(model)
        (folder / "request.json").write_text(json.dumps(request))
        done = _run_until_not_killed(folder)
        if done.returncode:
            raise TosaqError(
                "unsupported_on_target",
                f"Vela cannot compile the model for {accelerator}: {_complaint(done)}. "
                "Choose another target, or cut the graph with the option 'outputs'.",
            )
        figures = json.loads((folder / "figures.json").read_bytes())
        return (folder / "compiled").read_bytes(), figures, done.stdout + "\n"


def _run_until_not_killed(folder: Path) -> subprocess.CompletedProcess[str]:
    for _ in range(_ATTEMPTS):
        done = subprocess.run(
            [sys.executable, "-P", "-S", vela_process.__file__],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        if -done.returncode not in _KILLS:
            return done
    raise TosaqError(
        "crashed",
        f"Vela's process was killed {_ATTEMPTS} times, by {signal.Signals(-done.returncode).name}. "
        "It did not refuse the model: the machine may be short of memory. Run the job again.",
    )


def _complaint(done: subprocess.CompletedProcess[str]) -> str:
    lines = [line.strip() for line in (done.stdout + done.stderr).splitlines() if line.strip()]
    first = next((i for i, line in enumerate(lines) if "error" in line.lower()), len(lines))
    # The constraint that a .tflite breaks follows its error, as an item of a list.
    errors = [line for line in lines[first:] if "error" in line.lower() or line[:2] == "- "]
    errors = errors or lines[-1:]
    return " ".join(errors)[:400].rstrip(".") or f"it ended with status {done.returncode}"
