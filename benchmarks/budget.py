"""The curve of accuracy against cost that one budget job finds, and what the job itself takes.

    python benchmarks/budget.py MODEL CALIBRATION [--evaluation DATA] [--options JSON]

The default budget is out of reach, so the search walks the whole curve. Top-1 needs evaluation
data with labels. Prints a Markdown table.
"""

import argparse
import json
from pathlib import Path

from measure import measure

_DEFAULTS = {"target": "ethos-u55", "effort": "best", "scheme": "int8", "max_flash_kib": 0.01}
_COLUMNS = {
    "sqnr_db": ("SQNR, dB", ".1f"),
    "top1": ("top-1, %", ".1f"),
    "flash_kib": ("flash, KiB", ",.1f"),
    "sram_kib": ("SRAM, KiB", ",.1f"),
    "cycles": ("cycles", ",d"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("calibration", type=Path)
    parser.add_argument("--evaluation", type=Path)
    parser.add_argument("--options", type=json.loads, default={}, help=f"merged into {_DEFAULTS}")
    arguments = parser.parse_args()
    options = _DEFAULTS | arguments.options
    job = measure(arguments.model, arguments.calibration, options, arguments.evaluation)
    budget, verified = job.report["budget"], job.report["verification"]

    print(f"| {' | '.join(title for title, _ in _COLUMNS.values())} | |")
    print("|" + " ---: |" * len(_COLUMNS) + " --- |")
    for point in budget["points"]:
        cells = ["-" if point[k] is None else format(point[k], v[1]) for k, v in _COLUMNS.items()]
        print(f"| {' | '.join(cells)} | {'chosen' * point['chosen']} |")
    print(f"\n{budget['detail']}\nOn {verified['samples']} {verified['data']} samples.")
    if top1 := verified["top1"]:
        print(f"Top-1 in float is {top1['float']:.1f}%.")
    print(
        f"The job took {job.in_all:.0f} s and {job.peak_gb:.2f} GB, and was silent for at most "
        f"{job.longest_silence:.1f} s."
    )


if __name__ == "__main__":
    main()
