"""The standard's own tests of its operators, which come with the `onnx` package.

The first input of each is fed, and the others become weights. It gives the standard's values or
is refused, and is never wrong.
"""

from pathlib import Path

import numpy as np
import onnx

from ir.errors import TosaqError
from ir.evaluator import Evaluator
from ir.importers.onnx import SUPPORTED_OPS
from tests.ir.importers.onnx.cases import CASES
from tests.onnx_files import imported, save

TESTS = Path(onnx.__file__).parent / "backend/test/data/node"
# These expect int8 results that wrap, though the standard says to saturate, as ONNX Runtime does.
AT_ODDS_WITH_THE_STANDARD = ("test_qlinearmatmul_2D_int8", "test_qlinearmatmul_3D_int8")


def tensors(test, side):
    files = sorted(test.glob(f"test_data_set_0/{side}_*.pb"), key=lambda f: (len(f.name), f.name))
    return [onnx.load_tensor(file) for file in files]


def converted_ops(test, folder, fed):
    model = onnx.load(test / "model.onnx")
    if not all(
        port.type.HasField("tensor_type") for port in (*model.graph.input, *model.graph.output)
    ):
        return set()
    inputs = tensors(test, "input")
    for port, tensor in zip(model.graph.input[fed:], inputs[fed:], strict=True):
        tensor.name = port.name
        model.graph.initializer.append(tensor)
    model.opset_import[0].version = max(model.opset_import[0].version, 9)
    try:
        graph, _ = imported(save(folder, model))
    except TosaqError:
        return converted_ops(test, folder, 0) if fed else set()
    sample = [
        x.type.decode(onnx.numpy_helper.to_array(tensor).astype(x.type.dtype))
        for x, tensor in zip(graph.body.args, inputs, strict=False)
    ]
    results = zip(graph.body.outputs, Evaluator(graph).run(sample), strict=True)
    for (value, ours), tensor in zip(results, tensors(test, "output"), strict=True):
        truth = onnx.numpy_helper.to_array(tensor)
        ours = ours if truth.dtype.kind == "f" else value.type.encode(ours)
        share = 1e-3 if truth.dtype.itemsize > 2 else 1e-2
        assert ours.shape == truth.shape, test.name
        np.testing.assert_allclose(ours, truth.astype(float), share, share / 10, err_msg=test.name)
    return {node.op_type for node in model.graph.node}


def test_no_op_is_wrong_and_each_has_a_case(tmp_path):
    tests = [t for t in sorted(TESTS.iterdir()) if not t.name.startswith(AT_ODDS_WITH_THE_STANDARD)]
    found = [converted_ops(test, tmp_path, 1) for test in tests if "expanded" not in test.name]
    assert sum(map(bool, found)) > 850
    own = [node for model in CASES.values() for node in model.graph.node]
    covered = {f"{node.domain}.{node.op_type}".lstrip(".") for node in own}.union(*found)
    untested = set(SUPPORTED_OPS) - covered
    assert {name for name in untested if "Linear" not in name and "Integer" not in name} <= {
        "com.microsoft.QGemm",  # test_quantized.py has these
        "ai.onnx.ml.ZipMap",  # it gives no tensor, so test_classical.py has it
    }
