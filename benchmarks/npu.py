"""What a model costs on each Ethos-U: through tosaq's TOSA, and as a .tflite given to Vela.

    python benchmarks/npu.py [QUANTIZED.tflite ...] [--float MODEL CALIBRATION QUANTIZED.tflite ...]

A quantized file is compared with our TOSA of itself. A float model is quantized with the default
options, and compared with another tool's int8 file of it. Prints a Markdown table of Vela's
estimates for one inference.
"""

import argparse
from pathlib import Path

import tosaq
from lowering.targets import Target
from lowering.targets.ethos import U55, U85
from lowering.targets.vela import estimate


def compare(model: Path, calibration: Path | None, lite: Path, target: Target) -> list[str]:
    """Cycles, then SRAM, each as: from the .tflite, from our TOSA, and their ratio."""
    try:
        native = estimate(lite.read_bytes(), target)
        options = {"target": target.name, "scheme": "int8", "verify_samples": 0}
        ours = tosaq.quantize(model, calibration, options).report["vela"]
    except tosaq.TosaqError as refusal:
        return [refusal.detail]
    assert native is not None
    return [
        *_columns(native["cycles"], ours["cycles"], ",.0f"),
        *_columns(native["sram_kib"], ours["sram_kib"], ",.1f"),
    ]


def _columns(native: float, ours: float, style: str) -> list[str]:
    return [format(native, style), format(ours, style), f"{ours / native:.2f}" if native else "-"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("quantized", nargs="*", type=Path, help="quantized .tflite files")
    parser.add_argument(
        "--float",
        nargs=3,
        type=Path,
        action="append",
        default=[],
        metavar=("MODEL", "CALIBRATION", "QUANTIZED"),
        help="a float model, its samples, and the int8 .tflite to compare with",
    )
    arguments = parser.parse_args()
    cases = [(file, None, file) for file in arguments.quantized] + arguments.float
    print("| model | NPU | cycles, .tflite | TOSA | ratio | SRAM KiB, .tflite | TOSA | ratio |")
    print("| --- | --- |" + " ---: |" * 6)
    for model, calibration, lite in cases:
        for target in (U85, U55):
            figures = compare(model, calibration, lite, target)
            print(f"| {lite.stem} | {target.accelerator} | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    main()
