"""The independent tools that judge what we write: Arm's validator and reference model, and IREE."""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import tosa_tools

os.environ["TOSA_MODEL_NO_BACKTRACE"] = "1"  # or the reference model starts gdb on an error

TOOLS = Path(next(iter(tosa_tools.__path__)), "bin")
TARGET = (
    "specification_version=1.0 level=8k profiles={} extensions=int16,int4,doubleround,controlflow"
)


def run_tool(name, *arguments, text=b""):
    done = subprocess.run([TOOLS / name, *arguments], input=text, capture_output=True)
    assert done.returncode == 0, done.stderr.decode(errors="replace")[:1500]
    return done.stdout


def read_back(flatbuffer):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.tosa")
        path.write_bytes(flatbuffer)
        run_tool("tosa-translate", "--deserialize", path, "-o", path.with_suffix(".mlir"))
        return path.with_suffix(".mlir").read_bytes()


def validate(mlir, integer_only):
    """Gives the text as MLIR prints it."""
    target = TARGET.format("pro_int" if integer_only else "pro_int,pro_fp")
    strict = "--tosa-validate=strict-op-spec-alignment"
    return run_tool("tosa-opt", f"--tosa-attach-target={target}", strict, text=mlir)


def run_reference(flatbuffer, inputs):
    from tosa_tools import tosa_reference_model as reference

    outputs, status = reference.run(flatbuffer, [np.array(x) for x in inputs])
    assert status == reference.GraphStatus.TOSA_VALID
    return outputs


def assert_same(got, wanted, is_exact, label):
    """Integers bit for bit, and floats too unless they come of sums, whose order is open."""
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), label
    if wanted.dtype.kind == "f" and not is_exact:
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=2e-6 * largest, err_msg=label)
    else:
        np.testing.assert_array_equal(got, wanted, err_msg=label)


def compile_on_iree(mlir):
    import iree.compiler
    import iree.runtime

    flags = ["--iree-llvmcpu-target-cpu=host"]
    compiled = iree.compiler.compile_str(mlir, target_backends=["llvm-cpu"], extra_args=flags)
    main = iree.runtime.load_vm_flatbuffer(compiled, driver="local-sync")["main"]

    def run(inputs):
        outputs = main(*map(np.array, inputs))
        return [o.to_host() for o in (outputs if isinstance(outputs, tuple | list) else [outputs])]

    return run
