import argparse
import json
import os
import pty
import re
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from service.cli import flags
from service.cli.verdict import show_verdict
from service.settings import Settings
from tests.service.harness import TOSAQ
from tests.service.page.reports import remedied_spotter
from tests.service.tiny import ROWS, WEIGHTS, dense_model
from tests.tflite_files import LiteFile
from tests.tosaq.test_result import files_in, no_room_past
from tosaq import Options

JOB = "quantize dense.tflite --calibration rows.npy"


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", *TOSAQ[1:], "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "quantize" in done.stdout and "argparse" in imported
    assert not imported & {"numpy", "pydantic", "rich", "httpx"}


@pytest.mark.parametrize(("command", "model"), [("quantize", Options), ("serve", Settings)])
def test_every_field_is_a_flag(tosaq, command, model):
    status, text, _ = tosaq(f"{command} --help")
    assert status == 0
    assert not [name for name in model.model_fields if f"--{name.replace('_', '-')}" not in text]


def test_a_pipe_gets_plain_lines(tosaq):
    Path("dense.tflite").write_bytes(dense_model("[red]y\x1b[2J"))
    status, out, err = tosaq(f"{JOB} --out a/b --show-diffs")
    report = json.loads(Path("a/b/report.json").read_text())
    (sqnr,) = report["verification"]["sqnr_db"].values()
    assert status == 0
    assert re.search(rf"SQNR: {sqnr:.1f} dB \(.*\) on \[red]y\\x1b\[2J\n", out)
    assert "+++ after legalize-to-tosa\n@@" in out
    assert [line.split()[0] for line in err.splitlines()] == [p["name"] for p in report["passes"]]
    assert "\x1b" not in out + err


def test_the_verdict_comes_first_and_can_set_the_exit_status(tosaq):
    status, out, _ = tosaq(f"{JOB} --require good")
    assert (status, out.startswith("verdict: good: ")) == (0, True)
    assert tosaq(f"{JOB} --require good --verify-samples 0")[0] == 3
    status, _, err = tosaq(f"{JOB} --require doubtful --min-sqnr-db y=110")
    assert (status, err.splitlines()[-1]) == (3, "The goal is not met.")


def test_remedies_advice_and_a_front_end_are_shown(tosaq, capsys):
    show_verdict(remedied_spotter(json.loads(tosaq(f"{JOB} --json")[1])["report"]), [])
    assert {
        "try: --effort best (without --max-flash-kib) gave 28.5 dB, good",
        "remedy: Their features differ in size. The inputs are int16."
        " (+12.3 dB, +0.50 KiB of flash)",
        "SQNR: 14.0 dB on column 2 of y, the weakest",
        "input: audio float32 [1, 16000], to front_end.tosa",
    } <= set(capsys.readouterr().out.splitlines())


def test_shown_flags_give_the_options_that_they_stand_for():
    options = {
        "effort": "best",
        "import_check": False,
        "stateful": True,
        "outputs": ["a b", "it's"],
        "input_shapes": {"x=": [1, 8]},
        "min_sqnr_db": {"y,z": 30},
        "rules": [{"match": "#3", "precision": "int16"}, {"match": "*", "weight_bits": 4}],
        "preprocess": {"resize": "crop", "scale": 1, "channels": "rgb"},
    }
    parser = argparse.ArgumentParser()
    flags.add_options(parser)
    assert flags.read_options(parser.parse_args(shlex.split(flags.as_flags(options)))) == Options(
        **options
    )


def test_a_vendors_ini_is_read_from_a_file(tosaq):
    Path("board.ini").write_text(
        "[System_Config.Mine]\ncore_clock=1e8\naxi0_port=Sram\naxi1_port=OffChipFlash\nSram_clock_scale=1.0\nOffChipFlash_clock_scale=0.125\n[Memory_Mode.Own]\nconst_mem_area=Axi1\narena_mem_area=Axi0\ncache_mem_area=Axi0\n"
    )
    _, out, _ = tosaq(f"{JOB} --json --target ethos-u55 --vela ini=@board.ini")
    assert json.loads(out)["report"]["vela"]["clock_hz"] == 1e8
    assert tosaq(f"{JOB} --vela ini=@missing.ini")[0] == 2


def test_a_terminal_gets_a_bar_and_a_table_without_tensorflow(tosaq):
    reader, terminal = pty.openpty()
    script = "import sys, service.cli; sys.exit(service.cli.main() or 'tensorflow' in sys.modules)"
    process = subprocess.Popen(
        [sys.executable, "-c", script, *JOB.split()],
        stdout=terminal,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
    )
    os.close(terminal)
    shown = b""
    with suppress(OSError), os.fdopen(reader, "rb", buffering=0) as screen:
        while chunk := screen.read(4096):
            shown += chunk
    assert process.wait() == 0
    assert "━".encode() in shown and b"SQNR" in shown and b"SQNR:" not in shown


def test_flags_become_options_and_win_over_json(tosaq):
    Path("job.json").write_text('\ufeff{"effort": "best", "rounding": "single"}')
    status, out, _ = tosaq(
        f"{JOB} --json --show-diffs --options job.json --effort fast --verify-samples 2"
        " --input-shapes x=1,8 --passes canonicalize=disabled --check-passes --outputs y"
        " --rules match=y weights=per_tensor --rules",
        '{"match": "x", "range": "minmax"}',
    )
    result = json.loads(out)
    assert (status, result["status"]) == (0, "succeeded")
    assert Options(**result["report"]["options"]) == Options(
        effort="fast",
        rounding="single",
        verify_samples=2,
        input_shapes={"x": [1, 8]},
        passes={"canonicalize": "disabled"},
        check_passes=True,
        outputs=["y"],
        rules=[{"match": "y", "weights": "per_tensor"}, {"match": "x", "range": "minmax"}],
    )
    assert Path(result["artifacts"]["model.tosa"]).read_bytes()[4:8] == b"TOSA"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "COMMAND"),
        ("quantize absent.tflite", "'absent.tflite' is missing"),
        (f"{JOB} --scheme int4", "invalid choice"),
        (f"{JOB} --min-sqnr-db lots", "min_sqnr_db"),
        (f"{JOB} --input-shapes x", "KEY=VALUE"),
        (f"{JOB} --minimize flash", "needs a goal"),
        (f"{JOB} --rules match=y precison=int16", "did you mean 'precision'"),
        (f"{JOB} --options absent.json", "absent.json"),
        (f"{JOB} --out rows.npy/out", "not a writable folder"),
        ("serve --port 70000", "port"),
        ("run . rows.npy", "report.json"),
    ],
)
def test_bad_usage_exits_with_2(tosaq, words, cause):
    status, out, err = tosaq(words)
    assert (status, out) == (2, "")
    assert cause in err


def test_a_failed_job_exits_with_1_and_writes_nothing(tosaq):
    status, out, err = tosaq("quantize dense.tflite --json --out out")
    assert (status, json.loads(out)["error"]["code"]) == (1, "calibration_required")
    assert "error (calibration_required)" in err
    assert not Path("out").exists()


@pytest.mark.parametrize(
    "words", [f"{JOB} --scheme int16x8 --out out", "run out rows.npy --out out/y"]
)
def test_a_full_disk_gives_a_plain_message_and_leaves_the_old_files(tosaq, words):
    tosaq(f"{JOB} --out out")
    Path("out/y").write_bytes(b"the outputs before")
    before = files_in(Path("out"))
    with no_room_past(512):
        status, _, err = tosaq(words)
    assert (status, err.splitlines()[-1].split(":")[0]) == (1, "error (storage_failed)")
    assert files_in(Path("out")) == before


def test_run_gives_real_values_and_top1(tosaq):
    truth = ROWS @ WEIGHTS.T
    labels = truth.argmax(axis=1)
    labels[:16] = truth[:16].argmin(axis=1)
    np.savez("labelled.npz", x=ROWS, labels=labels)
    Path("dense.tflite").write_bytes(dense_model("file"))
    tosaq(f"{JOB} --out out")
    status, out, _ = tosaq("run out labelled.npz --out outputs.npz --json")
    result = json.loads(out)
    assert status == 0
    np.testing.assert_allclose(np.load("outputs.npz")["file"][:, 0], truth, atol=0.2)
    np.testing.assert_allclose(result["outputs"]["file"], np.load("outputs.npz")["file"])
    assert result["top1"] == pytest.approx(75, abs=4)
    np.save("zeros.npy", np.zeros((1, 8)))
    assert "file: 1 sample(s) of [1, 4]" in tosaq("run out zeros.npy")[1]


def test_the_file_that_inspect_describes_is_accepted(tosaq):
    status, out, _ = tosaq("inspect dense.tflite")
    assert status == 0
    assert "ops: 1 FULLY_CONNECTED" in out and "x0 float32 of shape (N, 8)" in out
    exec(out[out.index("np.savez") :].splitlines()[0], {"np": np, "x0": ROWS})
    assert tosaq("quantize dense.tflite --calibration calibration.npz")[0] == 0
    assert "calibration: not needed" in tosaq("inspect dense.tflite --scheme float32")[1]


def test_a_projects_folder_gives_its_samples_unless_some_are_named(tosaq):
    Path("project/data").mkdir(parents=True)
    Path("dense.tflite").rename("project/dense.tflite")
    np.save("project/data/train.npy", ROWS)
    np.save("project/data/test.npy", ROWS[:9])
    assert "found: evaluation: project/data/test.npy" in tosaq("inspect project")[1]
    _, out, err = tosaq("quantize project --out found")
    assert "found calibration: project/data/train.npy" in err and "on 9 evaluation" in out
    report = json.loads(tosaq("quantize project --calibration rows.npy --json")[1])["report"]
    assert report["verification"]["data"] != "evaluation"


def test_inspect_describes_a_blocked_model(tosaq):
    file = LiteFile()
    x = file.input("x", (None, None, 3))
    kept = file.op("RELU", x, shape=(None, None, 3), name="kept")
    y = file.op("Mystery", kept, shape=(1, 3), name="y")
    for name in ("serving_default", "other"):
        file.signature(name, {"pixels": x}, {"scores": y})
    file.save(Path("odd.tflite"), y)
    found = json.loads(tosaq("inspect odd.tflite --json")[1])
    assert sorted(found["signatures"]) == ["other", "serving_default"]
    assert (found["inputs"][0]["name"], found["inputs"][0]["shape"]) == ("pixels", [None, None, 3])
    assert (found["outputs"], found["ops"]) == (["scores"], {"RELU": 1, "Mystery": 1})
    assert "Mystery at 'y'" in found["blocker"]["detail"]
    assert "try: --outputs kept" in tosaq("inspect odd.tflite")[1]
    assert "(N, ?, 3)" in tosaq("inspect odd.tflite --outputs kept")[1]
    out = tosaq("inspect odd.tflite --outputs kept --input-shapes pixels=1,5,3")[1]
    assert "none found" in out and "(N, 5, 3)" in out
    assert tosaq("inspect rows.npy")[0] == 1
