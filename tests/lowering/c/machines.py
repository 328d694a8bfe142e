"""Builds a compiled model and runs it: here under sanitizers, or on an emulated chip."""

import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lowering.c import compile_tosa
from lowering.tosa.executor.reader import read_blocks
from tests.lowering import consumers

HERE = Path(__file__).parent
WARNINGS = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
PROMISED_STACK_BYTES = 1024
NANOSECONDS_AN_INSTRUCTION = 128  # QEMU's clock then counts each one


@dataclass(frozen=True)
class Board:
    name: str
    counter: int
    nanoseconds_a_tick: int
    ram: range


BOARDS = {
    "cortex-m55": Board("mps3-an547", 0x59302018, 50, range(0x60000000, 0x64000000)),
    "cortex-m4": Board("mps2-an386", 0x40028018, 40, range(0x20000000, 0x20400000)),
}
MACHINES = ["host", *BOARDS]


@dataclass(frozen=True)
class Run:
    """Outputs and statuses are by sample. The figures are of the last call, and 0 on the host."""

    outputs: list[list[np.ndarray]]
    statuses: list[int]
    instructions: int
    stack_bytes: int
    flash_bytes: int


def execute(folder, *command):
    words = [str(word) for word in command]
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, f"{words[0]} gave {done.returncode}: {done.stderr[:3000]}"
    return done.stdout


def _on_host(folder, driver, optimization):
    sanitizers = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    execute(folder, "cc", *WARNINGS, *sanitizers, optimization, "tosaq_network.c", *driver, "-lm")
    return execute(folder, "./a.out"), 0


def _on_chip(folder, driver, optimization, cpu):
    board = BOARDS[cpu]
    gcc = ["arm-none-eabi-gcc", "-mthumb", f"-mcpu={cpu}", "-mfloat-abi=hard", optimization]
    execute(folder, *gcc, *WARNINGS, "-c", "tosaq_network.c")
    sizes = execute(folder, "arm-none-eabi-size", "tosaq_network.o").splitlines()[1].split()
    assert sizes[1:3] == ["0", "0"], "it has state outside the arena"
    ram = f"-Wl,--defsym=start_of_ram={board.ram.start},--defsym=top_of_ram={board.ram.stop}"
    link = ["-nostartfiles", "--specs=rdimon.specs", "-T", HERE / "sections.ld", ram, "-lm"]
    sources = [*driver, HERE / "startup.c", "tosaq_network.o"]
    execute(folder, *gcc, f"-DCOUNTER={board.counter}", *sources, *link)
    qemu = ["qemu-system-arm", "-machine", board.name, "-kernel", "a.out", "-semihosting"]
    alone = ["-nodefaults", "-display", "none", "-nic", "none"]
    return execute(folder, *qemu, *alone, "-icount", "shift=7"), int(sizes[0])


def run(flatbuffer, samples, machine="host", optimization="-O2"):
    """`samples` holds a list of stored inputs for each call."""
    main = next(iter(read_blocks(flatbuffer).values()))
    driver = ["-I.", HERE / "driver.c", f"-DSAMPLES={len(samples)}"]
    for side, ports in (("INPUT", main.inputs), ("OUTPUT", main.outputs)):
        sizes = "".join(f"{x.size * np.dtype(x.dtype).itemsize}," for x in ports)
        driver.append(f"-D{side}_BYTES={sizes}0")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "kernels").mkdir()
        for path, text in compile_tosa(flatbuffer).files().items():
            (folder / path).write_text(text)
        (folder / "inputs.bin").write_bytes(b"".join(x.tobytes() for xs in samples for x in xs))
        if machine == "host":
            printed, flash = _on_host(folder, driver, optimization)
        else:
            printed, flash = _on_chip(folder, driver, optimization, machine)
        with (folder / "outputs.bin").open("rb") as file:
            outputs = [
                [np.fromfile(file, x.dtype, x.size).reshape(x.shape) for x in main.outputs]
                for _ in samples
            ]
    calls = [[int(word) for word in line.split()] for line in printed.splitlines()]
    _, ticks, stack = calls[-1]
    nanoseconds = ticks * BOARDS[machine].nanoseconds_a_tick if ticks else 0
    statuses = [call[0] for call in calls]
    return Run(outputs, statuses, nanoseconds // NANOSECONDS_AN_INSTRUCTION, stack, flash)


def assert_agrees(flatbuffer, feeds, machines=MACHINES, optimization="-O2"):
    """With Arm's reference model, for feeds that have a leading axis of samples."""
    samples = [[np.asarray(x[sample]) for x in feeds] for sample in range(len(feeds[0]))]
    wanted = [consumers.run_reference(flatbuffer, inputs) for inputs in samples]
    program = compile_tosa(flatbuffer)
    for machine in machines:
        found = run(flatbuffer, samples, machine, optimization)
        assert not any(found.statuses)
        if optimization == "-O2":
            assert found.flash_bytes <= program.flash_bytes
            assert found.stack_bytes <= PROMISED_STACK_BYTES
        for got, expected in zip(found.outputs, wanted, strict=True):
            for index, (one, other) in enumerate(zip(got, expected, strict=True)):
                consumers.assert_same(one, other, program.is_exact, f"{machine}, output {index}")
