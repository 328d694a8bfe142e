"""Time to TOSA on your own model: a running service beside the public tools, both warm.

python -m benchmarks.speed MODEL CALIBRATION.npz [--url http://127.0.0.1:8000]

The samples are an .npz by input name, each with its batch axis. The peers need the `dev` extra.
"""

import argparse
import contextlib
import io
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import flatbuffers
import httpx
import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from ai_edge_quantizer import Quantizer, recipe

Rows = list[dict[str, np.ndarray]]


def with_tosaq(http: httpx.Client, files: dict[str, bytes], options: dict) -> None:
    answer = http.post("/quantize", files=files, data={"options": json.dumps(options)})
    place = answer.raise_for_status().headers["Location"]
    while (job := http.get(place).json())["status"] in ("queued", "running"):
        time.sleep(0.02)
    if job["status"] != "succeeded":
        sys.exit(str(job["error"]))


def with_converter(model: Path, rows: Rows, folder: Path) -> None:
    converter = tf.lite.TFLiteConverter.from_saved_model(str(model))
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: rows
    to_tosa(converter.convert(), folder)


def with_quantizer(model: Path, rows: Rows, folder: Path) -> None:
    convert = tf.lite.TFLiteConverter.from_saved_model
    content = convert(str(model)).convert() if model.is_dir() else model.read_bytes()
    (signature, *_) = Interpreter(model_content=content).get_signature_list()
    quantizer = Quantizer(bytearray(content), recipe.static_wi8_ai8())
    to_tosa(quantizer.quantize(quantizer.calibrate({signature: rows})).quantized_model, folder)


def with_signature(model: Path, folder: Path) -> Path:
    """The quantizer cannot calibrate a file without one. Adding it is not timed."""
    file = schema.ModelT.InitFromPackedBuf(model.read_bytes())
    main = file.subgraphs[0]
    inputs, outputs = (
        [schema.TensorMapT(main.tensors[index].name, index) for index in indices]
        for indices in (main.inputs, main.outputs)
    )
    file.signatureDefs = file.signatureDefs or [schema.SignatureDefT(inputs, outputs, "main")]
    builder = flatbuffers.Builder()
    builder.Finish(file.Pack(builder), b"TFL3")
    (folder / "signed.tflite").write_bytes(builder.Output())
    return folder / "signed.tflite"


def to_tosa(tflite: bytes, folder: Path) -> None:
    """Arm's converter and translator. A chain that stops here keeps the time that it took."""
    (folder / "peer.tflite").write_bytes(tflite)
    tools = Path(sys.executable).parent
    for command in (
        [tools / "tosa-converter-for-tflite", "peer.tflite", "--bytecode", "-o", "peer.mlirbc"],
        [tools / "tosa-translate", "--serialize", "peer.mlirbc", "-o", "peer.tosa"],
    ):
        subprocess.run(command, cwd=folder, capture_output=True, check=False)


def median_seconds(run: Callable[[], None], rounds: int) -> str:
    times = []
    for _ in range(rounds):
        started = time.perf_counter()
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                run()
        except Exception as error:
            return f"fails: {str(error)[:80]!r}"
        times.append(time.perf_counter() - started)
    return f"{statistics.median(times):.2f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("calibration", type=Path)
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    arrays = dict(np.load(given.calibration))
    rows = [dict(zip(arrays, each, strict=True)) for each in zip(*arrays.values(), strict=True)]
    key = os.environ.get("TOSAQ_API_KEY")
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    with (
        tempfile.TemporaryDirectory() as folder,
        httpx.Client(base_url=given.url, headers=headers, timeout=600) as http,
    ):
        model = given.model
        upload = (
            Path(shutil.make_archive(f"{folder}/model", "zip", model)) if model.is_dir() else model
        )
        files = {"model": upload.read_bytes(), "calibration": given.calibration.read_bytes()}
        for_peers = model if model.is_dir() else with_signature(model, Path(folder))
        runs = {
            "tosaq, min/max": partial(
                with_tosaq, http, files, {"effort": "fast", "scheme": "int8", "verify_samples": 0}
            ),
            "tosaq, defaults": partial(with_tosaq, http, files, {}),
            "ai-edge-quantizer": partial(with_quantizer, for_peers, rows, Path(folder)),
        }
        if model.is_dir():
            runs["TFLiteConverter"] = partial(with_converter, model, rows, Path(folder))
        for name, run in runs.items():
            print(f"{name:18} {median_seconds(run, given.rounds)}", flush=True)


if __name__ == "__main__":
    main()
