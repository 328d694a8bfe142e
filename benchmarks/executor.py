"""Times our executor of model.tosa beside Arm's reference model and IREE, each on one core.

    python benchmarks/executor.py JOB_FOLDER_OR_MODEL.tosa [...] [--no-iree]

Prints a Markdown table of CPU milliseconds, on random codes. It fails if the executor's integers
differ from the reference model's. IREE needs the `dev` extra, and a job's folder for its MLIR.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

from ir.types import Array
from lowering.tosa.executor import Executor, compile_kernels
from lowering.tosa.executor.reader import read_blocks
from lowering.tosa.reference_model import ReferenceModel

_SECONDS_A_ROUND, _ROUNDS = 0.3, 3  # a child's CPU time is counted in hundredths of a second


def _cpu_seconds() -> float:
    """With that of the reference model's process."""
    children = psutil.Process().children()
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in children)


def milliseconds(call: Callable[[], object]) -> float:
    """The mean of the best round, after a call to warm up."""
    start = time.perf_counter()
    call()
    count, best = int(_SECONDS_A_ROUND / (time.perf_counter() - start)) + 1, np.inf
    for _ in range(_ROUNDS):
        start = _cpu_seconds()
        for _ in range(count):
            call()
        best = min(best, (_cpu_seconds() - start) / count)
    return 1000 * best


def random_batch(flatbuffer: bytes, samples: int) -> list[Array]:
    """int32 inputs are ids or counts, so they stay small."""
    rng, main = np.random.default_rng(0), next(iter(read_blocks(flatbuffer).values()))
    bounds = {"int8": (-128, 128), "int16": (-(2**15), 2**15)}
    return [
        rng.integers(*bounds.get(x.dtype, (0, 2)), (samples, *x.shape)).astype(x.dtype)
        for x in main.inputs
    ]


def on_iree(folder: Path, sample: list[Array]) -> list[str]:
    """Milliseconds for a sample, and seconds to compile."""
    import iree.compiler
    import iree.runtime

    start, flags = time.perf_counter(), ["--iree-llvmcpu-target-cpu=host"]
    try:
        binary = iree.compiler.compile_file(
            str(folder / "model.scf.mlir"), target_backends=["llvm-cpu"], extra_args=flags
        )
    except iree.compiler.CompilerToolError:
        return ["does not compile", "-"]
    seconds = time.perf_counter() - start
    main = iree.runtime.load_vm_flatbuffer(binary, driver="local-sync")["main"]
    return [f"{milliseconds(lambda: main(*sample)):.3g}", f"{seconds:.1f}"]


def compare(path: Path, with_iree: bool) -> list[str]:
    flatbuffer = (path / "model.tosa" if path.is_dir() else path).read_bytes()
    executor = Executor(flatbuffer)
    batch = random_batch(flatbuffer, executor.batch_size)
    sample = [np.array(x[0]) for x in batch]
    with ReferenceModel(flatbuffer) as reference:
        for got, wanted in zip(executor.run(batch), reference.run(sample), strict=True):
            if got.dtype.kind != "f" and not np.array_equal(got[0], wanted):
                raise SystemExit(f"{path}: the executor differs from the reference model")
        theirs = milliseconds(lambda: reference.run(sample))
    ours = milliseconds(lambda: executor.run(batch)) / executor.batch_size
    return [
        f"{theirs:.1f}",
        f"{ours:.3g}",
        f"{theirs / ours:.0f}",
        str(executor.batch_size),
        f"{milliseconds(lambda: Executor(flatbuffer)):.1f}",
        *(on_iree(path, sample) if with_iree and path.is_dir() else ["-", "-"]),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("models", nargs="+", type=Path, help="job folders or .tosa files")
    parser.add_argument("--no-iree", action="store_true", help="it compiles for up to a minute")
    arguments = parser.parse_args()
    compile_kernels()
    print(
        "| model | reference model, ms | executor, ms | ratio | batch | to build it, ms "
        "| IREE, ms | to compile for it, s |"
    )
    print("| --- |" + " ---: |" * 7)
    with threadpool_limits(1):
        for path in arguments.models:
            columns = compare(path, not arguments.no_iree)
            print(f"| {' | '.join([path.stem, *columns])} |", flush=True)


if __name__ == "__main__":
    main()
