"""What the target c costs on an emulated Cortex-M55 and M4.

    python -m benchmarks.generated_c [QUANTIZED.tflite ...] [--float MODEL CALIBRATION ...]

Each model is converted with the default options, built by GCC at -O2, and called on random codes,
whose results must be the reference model's. Prints a Markdown table for one call. It needs Debian's
gcc-arm-none-eabi, libnewlib-arm-none-eabi and qemu-system-arm.
"""

import argparse
from pathlib import Path

import numpy as np

import tosaq
from lowering.tosa.reference_model import ReferenceModel
from tests.lowering.c.machines import BOARDS, run


def rows(model: Path, calibration: Path | None) -> list[list[str]]:
    result = tosaq.quantize(model, calibration, {"target": "c"})
    tosa, firmware = result.artifacts["model.tosa"], result.report["firmware"]
    rng = np.random.default_rng(0)
    inputs = [rng.integers(0, 100, x["shape"]).astype(x["dtype"]) for x in result.report["inputs"]]
    with ReferenceModel(tosa) as reference:
        wanted = reference.run(inputs)
    found = []
    for cpu in BOARDS:
        call = run(tosa, [inputs], cpu)
        np.testing.assert_equal(call.outputs[0], wanted)
        figures = (
            call.instructions / 1000,
            *(firmware["ram_bytes"], call.stack_bytes, call.flash_bytes, firmware["flash_bytes"]),
        )
        found.append([model.stem, cpu, *(f"{figure:,.0f}" for figure in figures)])
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("quantized", nargs="*", type=Path, help="quantized .tflite files")
    parser.add_argument(
        "--float",
        nargs=2,
        type=Path,
        action="append",
        default=[],
        metavar=("MODEL", "CALIBRATION"),
        help="a float model and its samples",
    )
    arguments = parser.parse_args()
    print("| model | core | 1,000 instructions | RAM | stack | flash | flash, as reported |")
    print("| --- | --- |" + " ---: |" * 5)
    for model, calibration in [(file, None) for file in arguments.quantized] + arguments.float:
        for row in rows(model, calibration):
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
