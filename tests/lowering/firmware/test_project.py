"""firmware.zip in a user's project, with a runtime of a few lines that adds a constant."""

import io
import subprocess
import zipfile

import numpy as np
import pytest

from lowering.firmware import Part, Runtime, SelfTest, firmware_zip, memory_of
from tests.lowering.firmware.test_bundle import port

ADDER = """
#include "model.h"
int tosaq_init(void *arena) { return (uintptr_t)arena %% TOSAQ_ARENA_ALIGNMENT != 0; }
void *tosaq_input(void *arena, int index) { return (char *)arena + index; }
void *tosaq_output(void *arena, int index) { return (char *)arena + index; }
int tosaq_invoke(void *arena) { *(%(type)s *)arena += %(step)s; return %(status)d; }
"""
APPLICATION = """
#include <string.h>
#include "wake_model.h"
#include "word_model.h"
static _Alignas(32) signed char first[WAKE_ARENA_BYTES], second[WORD_ARENA_BYTES];
int main(void) {
    if (wake_init(first) || word_init(second)) return 1;
    if (wake_invoke(first) || word_invoke(second)) return 1;
    if (strcmp(wake_inputs[WAKE_IN_TOSAQ_X].name, "tosaq_x")) return 2;
    return first[0] != 3 || second[0] != 5 || word_extra() != WORD_RAM_BYTES;
}
"""
PROJECT = """
cmake_minimum_required(VERSION 3.13)
project(application C)
add_subdirectory(wake)
add_subdirectory(word)
add_executable(application application.c)
target_link_libraries(application PRIVATE wake_model word_model)
"""


def ports(dtype="int8"):
    return {side: [port("tosaq_x", [1], dtype)] for side in ("inputs", "outputs")} | {"states": []}


def adder(step, type="int8_t", status=0):
    source = ADDER % {"type": type, "step": step, "status": status}
    return Runtime(name="a test", files={"adder.c": source}, arena_bytes=32, arena_alignment=32)


def unpack(content, folder):
    zipfile.ZipFile(io.BytesIO(content)).extractall(folder)


def test_two_models_link_into_one_cmake_project(tmp_path):
    source = '#include "tosaq_model.h"\nint tosaq_extra(void) { return 132; }\n'
    extra = Part(files={"extra.c": source}, declarations="int tosaq_extra(void);", ram_bytes=100)
    test = SelfTest([([np.int8([1])], [np.int8([6])])])
    unpack(firmware_zip(adder(3), ports(), test, "wake"), tmp_path / "wake")
    unpack(firmware_zip(adder(5), ports(), test, "word", [extra]), tmp_path / "word")
    assert memory_of(adder(5), ports(), [extra])["ram_bytes"] == 132
    (tmp_path / "application.c").write_text(APPLICATION)
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    for command in (
        "cmake -B build",
        "cmake --build build --target application word_self_test",
        "build/application",
        "build/word/word_self_test",
    ):
        subprocess.run(command.split(), cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("dtype", "runtime", "said"),
    [
        ("int8", adder(7), "PASS: 0 wrong"),
        ("int8", adder(8), "FAIL: 1 wrong"),
        ("int8", adder(5, status=1), "FAIL: the model did not run"),
        ("int32", adder(6, "int32_t"), "FAIL: 1 wrong"),
        ("float32", adder("5.0001f", "float"), "PASS: 0 wrong"),
        ("float32", adder("5.1f", "float"), "FAIL: 1 wrong"),
    ],
)
def test_the_self_test_fails_beyond_its_tolerance(tmp_path, dtype, runtime, said):
    vector = [np.array([1], dtype)], [np.array([6], dtype)]
    test = SelfTest([vector], tolerance=2)
    unpack(firmware_zip(runtime, ports(dtype), test), tmp_path)
    flags = "-std=c99 -Wall -Wextra -Werror -pedantic"
    subprocess.run(["cc", *flags.split(), *tmp_path.glob("*.c")], cwd=tmp_path, check=True)
    done = subprocess.run(tmp_path / "a.out", capture_output=True, text=True)
    assert done.stdout.startswith(said) and done.returncode == said.startswith("FAIL")
