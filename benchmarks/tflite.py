"""SQNR and LiteRT's time for our .tflite beside the public quantizers', on your own model.

python -m benchmarks.tflite MODEL CALIBRATION.npz EVALUATION.npz [--effort best]

The samples are an .npz by input name, each with its batch axis. The peers need the `dev` extra.
Times are CPU time for one sample on one thread, with XNNPACK.
"""

import argparse
import contextlib
import io
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from ai_edge_quantizer import Quantizer, recipe
from tensorflow.lite.python.optimize.calibrator import Calibrator

import tosaq
from benchmarks.speed import Rows, with_signature

ROUNDS, SECONDS_A_ROUND = 9, 0.05


class Lite:
    """Real values in and out by signature name, whatever the ports store."""

    def __init__(self, content: bytes) -> None:
        self.interpreter = Interpreter(model_content=content, num_threads=1)
        self.signature, *_ = self.interpreter.get_signature_list()
        self.runner = self.interpreter.get_signature_runner(self.signature)

    def run(self, row: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        stored = {}
        for name, port in self.runner.get_input_details().items():
            values, (scale, zero_point) = row[name].reshape(port["shape"]), port["quantization"]
            if scale:
                limits = np.iinfo(port["dtype"])
                values = (np.rint(values / scale) + zero_point).clip(limits.min, limits.max)
            stored[name] = values.astype(port["dtype"])
        self.interpreter.reset_all_variables()
        results = self.runner(**stored)
        for name, port in self.runner.get_output_details().items():
            scale, zero_point = port["quantization"]
            results[name] = (results[name].astype(np.float64) - zero_point) * (scale or 1)
        return results

    def seconds(self) -> float:
        """Of a run on the last sample."""
        started, count = time.thread_time(), 0
        while (spent := time.thread_time() - started) < SECONDS_A_ROUND:
            self.interpreter.invoke()
            count += 1
        return spent / count


def with_converter(model: Path, original: bytes, rows: Rows) -> bytes:
    if model.is_dir():
        converter = tf.lite.TFLiteConverter.from_saved_model(str(model))
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.inference_input_type = converter.inference_output_type = tf.int8
        converter.representative_dataset = lambda: rows
        return converter.convert()
    # The converter reads no .tflite, so this is the quantizer inside it.
    samples = [(Lite(original).signature, row) for row in rows]
    return Calibrator(original).calibrate_and_quantize(lambda: samples, tf.int8, tf.int8, False)


def with_quantizer(original: bytes, rows: Rows) -> bytes:
    quantizer = Quantizer(bytearray(original), recipe.static_wi8_ai8())
    ranges = quantizer.calibrate({Lite(original).signature: rows})
    return bytes(quantizer.quantize(ranges).quantized_model)


def read_rows(file: Path) -> Rows:
    arrays = dict(np.load(file))
    arrays.pop("labels", None)
    return [dict(zip(arrays, each, strict=True)) for each in zip(*arrays.values(), strict=True)]


def mean_sqnr_db(truth: Rows, found: Rows) -> float:
    def of(name: str) -> float:
        wanted, got = (np.array([row[name].ravel() for row in rows]) for rows in (truth, found))
        return 10 * np.log10(np.sum(wanted**2) / np.sum((wanted - got) ** 2))

    return statistics.mean(map(of, truth[0]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "calibration", "evaluation"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--effort", default="best")
    given = parser.parse_args()
    model, rows, judged = given.model, read_rows(given.calibration), read_rows(given.evaluation)
    if model.is_dir():
        original = tf.lite.TFLiteConverter.from_saved_model(str(model)).convert()
    else:
        with tempfile.TemporaryDirectory() as folder:
            original = with_signature(model, Path(folder)).read_bytes()
    truth = list(map(Lite(original).run, judged))

    options = {"target": "tflite", "effort": given.effort, "verify_samples": 0}
    makers: dict[str, Callable[[], bytes]] = {
        "tosaq": lambda: tosaq.quantize(model, given.calibration, options).artifacts[
            "model.tflite"
        ],
        "TFLiteConverter": lambda: with_converter(model, original, rows),
        "ai-edge-quantizer": lambda: with_quantizer(original, rows),
    }
    files, scores = {}, {}
    for name, make in makers.items():
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                lite = Lite(content := make())
            sqnr = mean_sqnr_db(truth, list(map(lite.run, judged)))
        except Exception as error:
            print(f"{name:18} fails: {str(error)[:80]!r}")
        else:
            files[name], scores[name] = lite, f"{sqnr:5.1f} dB {len(content) / 1024:7.0f} KiB"
    # In turns, so that a busy moment of the machine falls on all alike.
    rounds = [{name: lite.seconds() for name, lite in files.items()} for _ in range(ROUNDS)]
    for name, score in scores.items():
        print(f"{name:18} {score} {statistics.median(r[name] for r in rounds) * 1e3:8.3f} ms")


if __name__ == "__main__":
    main()
