"""The library leaves its host process as it found it."""

import gc
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
from threadpoolctl import threadpool_info, threadpool_limits

from tests.tosaq.models import convert


def test_another_threads_lines_all_arrive(cnn, capfd):
    done, written = threading.Event(), []

    def chatter():
        while not done.wait(0.002):
            written.extend(os.write(descriptor, b"line\n") for descriptor in (1, 2))

    thread = threading.Thread(target=chatter)
    thread.start()
    try:
        convert(cnn)
    finally:
        done.set()
        thread.join()
    out, err = capfd.readouterr()
    assert out == err == "line\n" * (len(written) // 2)


def test_a_tflite_job_leaves_no_process_behind(cnn):
    before = set(psutil.Process().children())
    convert(cnn, target="tflite", effort="fast")
    gc.collect()
    assert set(psutil.Process().children()) <= before


def test_overlapping_jobs_restore_blas_and_the_collector(cnn):
    def settings():
        pools = [each for each in threadpool_info() if each["user_api"] == "blas"]
        return gc.get_threshold(), [each["num_threads"] for each in pools]

    first_began, second_began, first_ended = (threading.Event() for _ in range(3))

    def first():
        convert(cnn, effort="fast", on_event=lambda _: (first_began.set(), second_began.wait()))
        first_ended.set()

    convert(cnn, effort="fast")  # loads every library that has a pool
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as pool:
        before, started = settings(), pool.submit(first)
        first_began.wait()
        convert(cnn, effort="fast", on_event=lambda _: (second_began.set(), first_ended.wait(60)))
        started.result()
        assert settings() == before


def test_a_users_file_that_hides_our_package_is_named(tmp_path):
    (tmp_path / "quant.py").write_text("import tosaq\n")
    done = subprocess.run(
        [sys.executable, "quant.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert f"{tmp_path / 'quant.py'} hides tosaq's own package 'quant'" in done.stderr
