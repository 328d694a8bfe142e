import numpy as np
import pytest

from ir.errors import TosaqError
from tests.ir.importers.tflite.helpers import assert_close, on_litert, read
from tests.tflite_cases import CASES
from tests.tflite_files import LiteFile, run_on_litert


@pytest.mark.parametrize(
    ("name", "storage", "kernels"),
    [
        ("conv", "float32", "AUTO"),
        ("conv", "uint8", "BUILTIN_REF"),
        ("sequence_lstm", "int8", "BUILTIN_REF"),
        ("variables", "float32", "AUTO"),
        ("loop_with_a_tensor_list", "float32", "AUTO"),
        ("weights_as_sparse", "float32", "AUTO"),
        ("cast_pixels_to_float", "float32", "AUTO"),
        ("sum", "int8", "BUILTIN_WITHOUT_DEFAULT_DELEGATES"),
        ("elu", "int8", "BUILTIN_WITHOUT_DEFAULT_DELEGATES"),
    ],
)
def test_each_call_is_a_fresh_run_of_the_file(tmp_path, name, storage, kernels):
    made = CASES[name].make(tmp_path, name, storage)
    graph = read(made.path)
    model = on_litert(made.path)
    found = [
        dict(zip(graph.output_names, model.run([*x.values()]), strict=False)) for x in made.samples
    ]
    assert_close(found, run_on_litert(made.path, made.samples, kernels), within=1e-6)


def test_a_file_that_litert_cannot_run_fails_quietly(tmp_path, capfd):
    file = LiteFile()
    x = file.input("x", (4,), "int8", 0.1)
    path = file.save(tmp_path / "model.tflite", file.op("SIN", x, dtype="int8", scale=0.01))
    file.model.operatorCodes[0].version = 99
    file.save(path)
    with pytest.raises(TosaqError) as caught:
        on_litert(path).run([np.zeros(4)])
    assert caught.value.code == "reference_failed"
    assert "SIN" in caught.value.detail
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("kind", "given", "result"),
    [
        ("LESS", {"dtype": "int8"}, {"dtype": "bool"}),
        ("ADD", {"dtype": "int8", "scale": 1.0}, {"dtype": "int8", "scale": 1e-9}),
        ("STABLEHLO_AND", {"dtype": "int32"}, {"dtype": "int8"}),
        ("STABLEHLO_ADD", {"dtype": "float32"}, {"dtype": "float16"}),
    ],
)
def test_what_would_crash_a_kernel_never_reaches_it(tmp_path, kind, given, result):
    file = LiteFile()
    x = file.input("x", (64,), **given)
    path = file.save(tmp_path / "model.tflite", file.op(kind, x, x, name="y", **result))
    read(path)
    with pytest.raises(TosaqError, match=f"{kind} at 'y'"):
        on_litert(path).run([np.zeros(64)])
