"""The target c, from a job to a program that runs."""

import io
import re
import subprocess
import zipfile

import numpy as np
import pytest

import tosaq
from tests.lowering.c.machines import WARNINGS, execute
from tests.tflite_files import LiteFile
from tests.tosaq.models import STATE, convert, dense, leaky_integrator, warned


def unpacked(result, folder):
    zipfile.ZipFile(io.BytesIO(result.artifacts["firmware.zip"])).extractall(folder)
    return folder


def self_test(folder):
    execute(folder, "cc", *WARNINGS, *folder.glob("*.c"), "-lm")
    return subprocess.run(["./a.out"], cwd=folder, capture_output=True, text=True).stdout


@pytest.mark.parametrize("scheme", ["int8", "int16x8", "float32"])
def test_the_self_test_passes_and_notices_damage(classifier, scheme, tmp_path):
    result = convert(classifier, target="c", scheme=scheme, effort="fast")
    assert self_test(unpacked(result, tmp_path)).startswith("PASS")
    weights = tmp_path / "tosaq_weights.h"
    first_filter, rest = weights.read_text().split("};", 1)
    weights.write_text(re.sub(r"0x\w{16}", "0", first_filter) + "};" + rest)
    assert self_test(tmp_path).startswith("FAIL")


def test_the_report_has_the_memory_of_the_header_and_of_the_objects(tmp_path):
    steps = np.random.default_rng(0).normal(size=(60, 4)).astype("float32")
    model = leaky_integrator(tmp_path / "model.tflite")
    result = convert(model, {"x": steps}, target="c", states=[STATE], effort="fast")
    memory, folder = result.report["firmware"], unpacked(result, tmp_path / "bundle")
    assert self_test(folder).startswith("PASS")
    assert memory["ram_bytes"] == memory["arena_bytes"] + memory["state_bytes"] > 6
    assert f"TOSAQ_RAM_BYTES {memory['ram_bytes']}\n" in (folder / "model.h").read_text()
    gcc = ["arm-none-eabi-gcc", "-mcpu=cortex-m4", "-mfloat-abi=hard", "-O2", "-c"]
    execute(folder, *gcc, "model.c", "tosaq_network.c")
    totals = execute(folder, "arm-none-eabi-size", "-t", *folder.glob("*.o")).splitlines()[-1]
    assert memory["flash_bytes"] / 2 < int(totals.split()[0]) <= memory["flash_bytes"]


def test_two_models_link_into_one_program(classifier, tmp_path):
    for name, scheme in (("wake", "int8"), ("word", "int16x8")):
        result = convert(classifier, target="c", c_name=name, scheme=scheme, effort="fast")
        unpacked(result, tmp_path / name)
    library = [*tmp_path.glob("*/model.c"), *tmp_path.glob("*/*_network.c")]
    assert len(library) == 4
    execute(tmp_path, "cc", *library, "word/main.c", "word/vectors.c")
    assert execute(tmp_path, "./a.out").startswith("PASS")


@pytest.fixture
def wide_layer(tmp_path):
    rng, file = np.random.default_rng(0), LiteFile()
    x = dense(file, file.input("x", (1, 64)), rng.normal(size=(512, 64)), name="net/wide")
    path = file.save(tmp_path / "wide.tflite", dense(file, x, rng.normal(size=(4, 512)), name="y"))
    return path, rng.normal(size=(48, 64)).astype("float32")


def test_a_flash_budget_packs_weights(wide_layer, tmp_path):
    plain = convert(*wide_layer, target="c", effort="fast").report["firmware"]["flash_bytes"]
    limit = plain / 1024 - 10
    result = convert(*wide_layer, target="c", effort="fast", max_flash_kib=limit)
    assert result.report["budget"]["met"]
    assert result.report["firmware"]["flash_bytes"] <= limit * 1024
    assert self_test(unpacked(result, tmp_path / "bundle")).startswith("PASS")


def test_a_ram_budget_out_of_reach_names_the_layer(wide_layer):
    result = convert(*wide_layer, target="c", effort="fast", max_sram_kib=0.1)
    budget = result.report["budget"]
    assert not budget["met"]
    assert budget["reached"]["sram_kib"] * 1024 == result.report["firmware"]["ram_bytes"]
    assert warned(result)["budget_not_met"]["layer"] == "net/wide"


def test_cycles_are_refused(wide_layer):
    with pytest.raises(tosaq.TosaqError, match="max_cycles"):
        convert(*wide_layer, target="c", max_cycles=1000)
