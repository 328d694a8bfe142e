"""The option `inputs`, state between calls, and what a file's options and constants must mean."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ir.importers import tflite
from ir.importers.request import ImportRequest
from ir.importers.tflite.converters import CONVERTERS
from tests.ir.importers.tflite.helpers import (
    WEIGHTS,
    assert_close,
    dense,
    evaluate,
    on_litert,
    read,
    refusal,
)
from tests.tflite_cases import CASES, recurrent
from tests.tflite_files import LiteFile, options, run_on_litert

X = np.float32([[1, -2, 3, 0.5]])


def test_the_suggested_cut_keeps_the_weights(tmp_path):
    file = LiteFile()
    x = file.op("ABS", file.op("NEG", file.input("x", (1, 4))))
    features = file.op("Frontend", x, name="features", shape=(1, 4))
    path = file.save(tmp_path / "m.tflite", file.op("Decoder", dense(file, features, name="y")))
    cut = refusal(path).suggestion
    assert cut == {"inputs": ["features"], "outputs": ["y"]}
    assert_close(evaluate(read(path, **cut), [{"features": X}]), [{"y": X @ WEIGHTS.T}])
    np.testing.assert_allclose(on_litert(path, **cut).run([X])[0], X @ WEIGHTS.T, 1e-5)
    assert "no output depends" in refusal(path, inputs=["x", "features"], outputs=["y"]).detail


def test_a_start_at_one_of_two_results(tmp_path):
    file = LiteFile()
    halves = [file.tensor(name, shape=(1, 2)) for name in "ab"]
    file.op(
        "SPLIT",
        np.int32(1),
        file.input("x", (1, 4)),
        results=halves,
        options=options("Split", numSplits=2),
    )
    path, a = (
        file.save(tmp_path / "m.tflite", file.op("SUB", *halves, name="y")),
        np.float32([[10, 20]]),
    )
    assert_close(evaluate(read(path, inputs=["a"]), [{"x": X, "a": a}]), [{"y": a - X[:, 2:]}])
    np.testing.assert_array_equal(on_litert(path, inputs=["a"]).run([X, a])[0], a - X[:, 2:])


@pytest.mark.parametrize("name", recurrent.CASES)
def test_every_recurrent_layer_streams(name, tmp_path):
    made = CASES[name].make(tmp_path, name)
    truth = run_on_litert(made.path, made.samples, "BUILTIN_WITHOUT_DEFAULT_DELEGATES", True)
    assert_close(evaluate(read(made.path, stateful=True), made.samples), truth)
    assert len(tflite.select(made.path, ImportRequest()).resets_state) == 1
    assert tflite.select(made.path, ImportRequest(stateful=True)).resets_state == []
    steps = [x.shape for x in made.samples[0].values()]
    by_default = tflite.select(made.path, ImportRequest(stateful=None))
    assert by_default.carries_state == all(len(shape) == 2 for shape in steps)

    model = on_litert(made.path)

    def run(streams):
        rows = (model.run([*x.values()], not (streams and i)) for i, x in enumerate(made.samples))
        return [dict(zip(truth[0], row, strict=True)) for row in rows]

    with ThreadPoolExecutor(3) as pool:
        first, fresh, second = pool.map(run, [True, False, True])
    assert_close([*first, *fresh, *second], [*truth, *made.expected, *truth])


@pytest.mark.parametrize("storage", ["float32", "int8", "uint8"])
def test_uint8_is_told_without_weights(storage, tmp_path):
    path = CASES["average_pool"].make(tmp_path, "pool", storage).path
    assert tflite.select(path, ImportRequest()).has_uint8_codes == (storage == "uint8")


def test_ranges_rows_and_long_constants_are_litert_s(tmp_path):
    file = LiteFile()
    x = file.input("x", (1, 28, 26, 1))
    results = [
        file.op(
            "RESIZE_NEAREST_NEIGHBOR",
            x,
            np.int32([n, n + 1]),
            name=f"y{n}_{i}",
            options=options("ResizeNearestNeighbor", alignCorners=i == 1, halfPixelCenters=i == 2),
        )
        for n in range(1, 100, 3)
        for i in range(3)
    ]
    results.append(file.op("RANGE", *np.float32([0, 1, 0.01]), name="range"))
    product = file.op("MUL", np.int64([5000]), np.int64([1000003]), dtype="int64")
    results.append(file.op("FLOOR_MOD", product, np.int64([97]), name="hash", dtype="int64"))
    path = file.save(tmp_path / "m.tflite", *results)
    samples = [{"x": np.arange(28 * 26, dtype="float32").reshape(1, 28, 26, 1)}]
    assert_close(evaluate(read(path), samples), run_on_litert(path, samples), 1e-7)


def test_an_option_that_no_converter_reads_must_be_at_its_default(tmp_path, monkeypatch):
    file = LiteFile()
    y = file.op("GELU", file.input("x", (4,)), name="y", options=options("Gelu", approximate=True))
    monkeypatch.setitem(CONVERTERS, "GELU", CONVERTERS["TANH"])
    assert "its option approximate is True" in refusal(file.save(tmp_path / "m.tflite", y)).detail


def test_a_compiled_model_is_not_called_damaged(tmp_path):
    file = LiteFile()
    y = file.op("ethos-u", file.tensor("scratch", shape=(64,)), file.input("x", (4,)))
    detail = refusal(file.save(tmp_path / "m.tflite", y)).detail
    assert "from before Vela" in detail and "damaged" not in detail
