import os
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest

from ir.errors import TosaqError
from lowering.tosa.flatbuffer import write_flatbuffer
from lowering.tosa.reference_model import ReferenceModel
from tests.lowering.executor.graphs import Cases


def divisions(count=1):
    c = Cases()
    x, y = c.input((2,), "int32"), c.input((2,), "int32")
    for _ in range(count):
        x = c.inner("intdiv", [x, y])
    c.op("greater", [c.op("identity", [x]), y], "bool")
    return write_flatbuffer(c.graph)


def test_it_runs_a_long_file_in_pieces_and_goes_on_after_a_refusal():
    with ReferenceModel(divisions(901)) as model:
        with pytest.raises(TosaqError, match="divisor zero") as refusal:
            model.run([np.int32([7, 8]), np.int32([1, 0])])
        assert refusal.value.code == "verification_failed"
        quotient, is_greater = model.run([np.int32([7, 8]), np.int32([1, -1])])
    assert (quotient.tolist(), is_greater.tolist()) == ([7, -8], [True, False])


def test_all_of_another_threads_lines_arrive_and_nothing_else(capfd):
    environment, done, written = dict(os.environ), threading.Event(), []

    def talk():
        while not done.wait(0.0005):
            written.append(f"{len(written)}\n")
            for descriptor in (1, 2):
                os.write(descriptor, written[-1].encode())

    thread = threading.Thread(target=talk)
    thread.start()
    try:
        with ReferenceModel(divisions(300)) as model:
            for _ in range(5):
                model.run([np.int32([7, 8]), np.int32([1, 1])])
    finally:
        done.set()
        thread.join()
    assert written
    assert tuple(capfd.readouterr()) == ("".join(written),) * 2
    assert os.environ == environment


def started_by(process, action):
    before = set(process.children())
    result = action()
    (child,) = set(process.children()) - before
    return result, child


def test_the_process_ends_with_the_object():
    model, child = started_by(psutil.Process(), lambda: ReferenceModel(divisions()))
    del model
    assert not child.is_running()


def test_the_death_of_the_process_is_a_refusal():
    model, child = started_by(psutil.Process(), lambda: ReferenceModel(divisions()))
    child.kill()
    with model, pytest.raises(TosaqError, match="ended with status -9"):
        model.run([np.int32([7, 8]), np.int32([1, 1])])


def test_a_busy_process_dies_with_its_parent(tmp_path):
    (tmp_path / "model.tosa").write_bytes(divisions())
    script = """
import sys, numpy as np
from lowering.tosa.reference_model import ReferenceModel
model = ReferenceModel(open(sys.argv[1], "rb").read())
model.run([np.int32([7, 8])] * 2)
print(flush=True)
input()
"""
    command = [sys.executable, "-c", script, tmp_path / "model.tosa"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        (child,) = psutil.Process(parent.pid).children()
        child.suspend()  # so that, as in native code, it cannot notice its input closing
        parent.kill()

    def is_dead():
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    deadline = time.monotonic() + 30
    while not is_dead() and time.monotonic() < deadline:
        time.sleep(0.01)
    assert is_dead()
