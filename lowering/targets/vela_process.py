"""Runs Regor, Vela's compiler, in a process of its own, since it aborts on some graphs.

This file is a script, and imports nothing of ours. Vela's own command line would spend half a
second on imports, which is several times what a small model takes to compile.
"""

import ctypes
import importlib
import json
import os
import signal
import sys
from pathlib import Path

_PR_SET_PDEATHSIG = 1  # from linux/prctl.h


def _end_with(parent: int) -> None:
    """A job that is killed cannot stop its children, so the kernel is asked to."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        sys.exit("the job has ended")


def main() -> None:
    request = json.loads(Path("request.json").read_bytes())
    _end_with(request["parent"])
    sys.path += request["path"]
    model = Path("model").read_bytes()
    compiled = importlib.import_module("ethosu.regor").compile(
        request["family"],
        model,
        "TOSA" if model[4:8] == b"TOSA" else "TFLITE",
        request["system"],
        options=request["options"],
        verbose=True,  # or it does not say why an op stays on the CPU
    )
    report, tables = compiled.perf_report, compiled.opt_database.tables
    figures = {
        "cycles": report.totalCycles,
        "constant_bytes": report.readOnlyPeakUsage,
        "peak_bytes": {str(name).lower(): each.peakUsage for name, each in report.memories.items()},
        "tables": {
            name: [tables[name].header, *tables[name].data]
            for name in request["tables"]
            if name in tables
        },
    }
    Path("compiled").write_bytes(compiled.model)
    Path("figures.json").write_text(json.dumps(figures))


if __name__ == "__main__":
    main()
