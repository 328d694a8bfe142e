"""The worst output's SQNR, and CPU time, beside ONNX Runtime's static int8 quantizer.

python -m benchmarks.onnx_quantizer MODEL.onnx CALIBRATION.npz EVALUATION.npz

The samples are an .npz by input name, each with its batch axis. The peer stops at a QDQ file, in
which the ops that it has no rule for stay in float.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx

from benchmarks.measure import measure
from ir.importers.onnx.runtime import load_runtime

Rows = list[dict[str, np.ndarray]]
PER_CHANNEL_OPSET = 13


def read_rows(file: Path) -> Rows:
    arrays = dict(np.load(file))
    return [dict(zip(arrays, row, strict=True)) for row in zip(*arrays.values(), strict=True)]


def write_prepared(model: Path, file: Path) -> None:
    """The help that the peer needs with an early file. It is not timed."""
    proto = onnx.load(model)
    if proto.opset_import[0].version < PER_CHANNEL_OPSET:
        proto = onnx.version_converter.convert_version(proto, PER_CHANNEL_OPSET)
        proto.ir_version = max(proto.ir_version, 7)
    weights = {tensor.name for tensor in proto.graph.initializer}
    fed = [port for port in proto.graph.input if port.name not in weights]
    proto.graph.ClearField("input")
    proto.graph.input.extend(fed)
    onnx.save(proto, file)


def quantize_in_place(file: Path, rows: Rows) -> float:
    """Gives the CPU seconds that it took."""
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        left = iter(rows)

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.left, None)

    started = time.process_time()
    quantization.quant_pre_process(file, file, skip_symbolic_shape=True)
    quantization.quantize_static(file, file, Reader(), per_channel=True)
    return time.process_time() - started


def outputs_of(model: Path, rows: Rows) -> list[np.ndarray]:
    session = load_runtime().InferenceSession(model)
    results = [session.run(None, row) for row in rows]
    return [np.array(each, np.float64) for each in zip(*results, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "calibration", "evaluation"):
        parser.add_argument(name, type=Path)
    given = parser.parse_args()
    judged = read_rows(given.evaluation)
    truths = outputs_of(given.model, judged)
    with tempfile.TemporaryDirectory() as folder:
        write_prepared(given.model, peer := Path(folder, "peer.onnx"))
        seconds = quantize_in_place(peer, read_rows(given.calibration))
        pairs = zip(truths, outputs_of(peer, judged), strict=True)
    worst = min(10 * np.log10(np.sum(x**2) / np.sum((x - y) ** 2)) for x, y in pairs)
    print(f"ONNX Runtime    {worst:5.1f} dB {seconds:6.1f} CPU s", flush=True)
    for name, options in (("min/max", {"effort": "fast", "scheme": "int8"}), ("defaults", {})):
        found = measure(given.model, given.calibration, options, given.evaluation, threads=1)
        worst, share = found.report["verification"]["worst"], found.report["model"]["int16_share"]
        figures = f"{worst['sqnr_db']:5.1f} dB {found.cpu_seconds:6.1f} CPU s  int16 {share:4.0%}"
        print(f"tosaq, {name:8} {figures}", flush=True)


if __name__ == "__main__":
    main()
