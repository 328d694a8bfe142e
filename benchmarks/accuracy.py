"""The worst output's SQNR, time and memory at each effort, and for a goal, on your own model.

python -m benchmarks.accuracy MODEL CALIBRATION EVALUATION [--goal 30]
"""

import argparse
from pathlib import Path

from benchmarks.measure import Measured, measure


def row(name: str, found: Measured, seconds: float) -> str:
    sqnr = found.report["verification"]["worst"]["sqnr_db"]
    goal, share = found.report["goal"], found.report["model"]["int16_share"]
    return (
        f"{name:9} {sqnr:5.1f} dB {seconds:6.1f} s {found.peak_gb:5.2f} GB  int16 {share:4.0%}"
        f"  longest silence {found.longest_silence:.1f} s"
        + (f"  met: {goal['met']}" if goal else "")
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "calibration", "evaluation"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--efforts", nargs="*", default=["fast", "balanced", "best"])
    parser.add_argument("--goal", type=float, help="in dB, judged on held-out calibration samples")
    given = parser.parse_args()
    for effort in given.efforts:
        found = measure(
            given.model, given.calibration, {"effort": effort, "scheme": "int8"}, given.evaluation
        )
        print(row(effort, found, found.to_artifacts), flush=True)
    if given.goal:
        found = measure(
            given.model,
            given.calibration,
            {"effort": "best", "scheme": "int8", "min_sqnr_db": given.goal},
        )
        print(row("goal", found, found.in_all))


if __name__ == "__main__":
    main()
