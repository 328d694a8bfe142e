"""What a quantized .tflite costs on each Ethos-U: through tosaq's TOSA, and given to Vela as it is.

    python benchmarks/npu.py MODEL.tflite [MODEL.tflite ...]

Needs the `vela` extra. Prints a Markdown table of Vela's estimates for one inference.
"""

import argparse
from pathlib import Path

import tosaq
from lowering.targets import Target
from lowering.targets.ethos import U55, U85
from lowering.targets.vela import estimate


def compare(model: Path, target: Target) -> list[str]:
    """Cycles, then SRAM, each as: from the file, from our TOSA, and their ratio."""
    try:
        native = estimate(model.read_bytes(), target)
        ours = tosaq.quantize(model, None, {"target": target.name, "verify_samples": 0}).report[
            "vela"
        ]
    except tosaq.TosaqError as refusal:
        return [refusal.detail]
    if native is None:
        raise SystemExit("Vela is missing: install tosaq with its 'vela' extra.")
    return [
        *_columns(native["cycles"], ours["cycles"], ",.0f"),
        *_columns(native["sram_kib"], ours["sram_kib"], ",.1f"),
    ]


def _columns(native: float, ours: float, style: str) -> list[str]:
    return [format(native, style), format(ours, style), f"{ours / native:.2f}" if native else "-"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("models", nargs="+", type=Path, help="quantized .tflite files")
    models = parser.parse_args().models
    print("| model | NPU | cycles, .tflite | TOSA | ratio | SRAM KiB, .tflite | TOSA | ratio |")
    print("| --- | --- |" + " ---: |" * 6)
    for model in models:
        for target in (U85, U55):
            print(
                f"| {' | '.join([model.stem, target.accelerator, *compare(model, target)])} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
