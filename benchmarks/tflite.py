"""SQNR and LiteRT's time for our .tflite beside the public quantizers', on your own model.

python -m benchmarks.tflite MODEL CALIBRATION.npz EVALUATION.npz [--effort best]

The samples are an .npz by input name, each with its batch axis. The peers need the `dev` extra.
Times are CPU time for one sample on one thread, with XNNPACK.
"""

import argparse
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from ai_edge_quantizer import Quantizer, recipe
from tensorflow.lite.python.convert import mlir_quantize
from tensorflow.lite.python.optimize.calibrator import Calibrator, add_intermediate_tensors

import tosaq
from benchmarks.speed import Rows, with_signature

ROUNDS, SECONDS_A_ROUND = 9, 0.05


class Lite:
    """Real values in and out by signature name, whatever the ports store."""

    def __init__(self, content: bytes) -> None:
        self.interpreter = Interpreter(model_content=content, num_threads=1)
        self.interpreter.allocate_tensors()
        signature = schema.ModelT.InitFromPackedBuf(content).signatureDefs[0]
        self.signature = signature.signatureKey.decode()
        ports = [*self.interpreter.get_input_details(), *self.interpreter.get_output_details()]
        by_index = {port["index"]: port for port in ports}
        self.inputs, self.outputs = (
            {each.name.decode(): by_index[each.tensorIndex] for each in side}
            for side in (signature.inputs, signature.outputs)
        )

    def run(self, row: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        self.interpreter.reset_all_variables()
        for name, port in self.inputs.items():
            values, (scale, zero_point) = row[name].reshape(port["shape"]), port["quantization"]
            if scale:
                limits = np.iinfo(port["dtype"])
                values = (np.rint(values / scale) + zero_point).clip(limits.min, limits.max)
            self.interpreter.set_tensor(port["index"], values.astype(port["dtype"]))
        self.interpreter.invoke()
        results = {}
        for name, port in self.outputs.items():
            scale, zero_point = port["quantization"]
            stored = self.interpreter.get_tensor(port["index"]).astype(np.float64)
            results[name] = (stored - zero_point) * (scale or 1)
        return results

    def seconds(self) -> float:
        """Of a run on the last sample."""
        started, count = time.thread_time(), 0
        while (spent := time.thread_time() - started) < SECONDS_A_ROUND:
            self.interpreter.invoke()
            count += 1
        return spent / count


def in_own_process(make: Callable[[], bytes]) -> bytes:
    """The peers crash on some models."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(make).result()


def with_tosaq(model: Path, calibration: Path, effort: str) -> bytes:
    options = {"target": "tflite", "effort": effort, "scheme": "int8", "verify_samples": 0}
    return tosaq.quantize(model, calibration, options).artifacts["model.tflite"]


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
    calibrated = Calibrator(add_intermediate_tensors(original)).calibrate(lambda: samples)
    return mlir_quantize(calibrated, fully_quantize=True)


def with_quantizer(original: bytes, rows: Rows) -> bytes:
    quantizer = Quantizer(bytearray(original), recipe.static_wi8_ai8())
    ranges = quantizer.calibrate({Lite(original).signature: rows})
    return bytes(quantizer.quantize(ranges).quantized_model)


def read_rows(file: Path) -> Rows:
    arrays = dict(np.load(file))
    arrays.pop("labels", None)
    return [dict(zip(arrays, each, strict=True)) for each in zip(*arrays.values(), strict=True)]


def in_float(model: Path) -> bytes:
    """The source as a .tflite with a signature."""
    if model.is_dir():
        return tf.lite.TFLiteConverter.from_saved_model(str(model)).convert()
    with tempfile.TemporaryDirectory() as folder:
        return with_signature(model, Path(folder)).read_bytes()


def sqnr_db_by_output(truth: Rows, found: Rows) -> list[float]:
    def of(name: str) -> float:
        wanted, got = (np.array([row[name].ravel() for row in rows]) for rows in (truth, found))
        return 10 * np.log10(np.sum(wanted**2) / np.sum((wanted - got) ** 2))

    return list(map(of, truth[0]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "calibration", "evaluation"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--effort", default="best")
    given = parser.parse_args()
    model, rows, judged = given.model, read_rows(given.calibration), read_rows(given.evaluation)
    original = in_float(model)
    truth = list(map(Lite(original).run, judged))

    makers = {
        "tosaq": partial(with_tosaq, model, given.calibration, given.effort),
        "TFLiteConverter": partial(with_converter, model, original, rows),
        "ai-edge-quantizer": partial(with_quantizer, original, rows),
    }
    files, scores = {}, {}
    for name, make in makers.items():
        try:
            lite = Lite(content := in_own_process(make))
            sqnr = statistics.mean(sqnr_db_by_output(truth, list(map(lite.run, judged))))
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
