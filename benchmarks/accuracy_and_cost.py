"""What our accuracy costs on an Ethos-U, beside TFLiteConverter's int8 file of the same model.

python -m benchmarks.accuracy_and_cost MODEL CALIBRATION.npz EVALUATION.npz [--target ethos-u85]

The samples are an .npz by input name, each with its batch axis. Prints one row of a Markdown table:
the worst output's SQNR for both, our int16 share, both cycles, and the ratios of cycles and SRAM.
"""

import argparse
from functools import partial
from pathlib import Path

import tensorflow as tf
from tensorflow.lite.python.util import modify_model_io_type

import tosaq
from benchmarks.tflite import (
    Lite,
    in_float,
    in_own_process,
    read_rows,
    sqnr_db_by_output,
    with_converter,
)
from lowering.targets.ethos import U55, U85
from lowering.targets.vela import estimate

TARGETS = {target.name: target for target in (U85, U55)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "calibration", "evaluation"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--target", choices=TARGETS, default=U85.name)
    parser.add_argument("--effort", default="best")
    given = parser.parse_args()
    model, rows, judged = given.model, read_rows(given.calibration), read_rows(given.evaluation)

    original = in_float(model)
    converted = in_own_process(partial(with_converter, model, original, rows))
    if model.is_file():
        # A float interface would leave two ops to the CPU, which Vela does not count.
        converted = bytes(modify_model_io_type(converted, tf.int8, tf.int8))
    truth, found = (list(map(Lite(each).run, judged)) for each in (original, converted))
    theirs = estimate(converted, TARGETS[given.target])
    assert theirs is not None

    options = {"target": given.target, "effort": given.effort, "scheme": "int8"}
    report = tosaq.quantize(model, given.calibration, options, evaluation=given.evaluation).report
    ours = report["vela"]
    cells = [
        model.stem,
        f"{min(sqnr_db_by_output(truth, found)):.1f}",
        f"{min(report['verification']['sqnr_db'].values()):.1f}",
        f"{report['model']['int16_share']:.0%}",
        f"{theirs['cycles']:,.0f}",
        f"{ours['cycles']:,.0f}",
        *(f"{ours[figure] / theirs[figure]:.2f}" for figure in ("cycles", "sram_kib")),
    ]
    print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
