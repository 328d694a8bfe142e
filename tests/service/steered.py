"""Preloaded into workers, this lets a test hold a real job after a pass, or make it go wrong.

The option `signature`, which a .tflite job here has no use for, names a folder. After its first
pass the job writes its process id to `started` in there, and waits for an order in `order`.
"""

import json
import os
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path

import tosaq
from lowering.tosa.executor import compile_kernels
from tosaq import catalog, inspection
from tosaq.events import Event


def _obey(gate, on_event, threads):
    with (gate / "started").open("a") as started:
        print(os.getpid(), file=started)
    while not (gate / "order").exists():
        (gate / "threads.new").write_text(str(threads()))
        (gate / "threads.new").rename(gate / "threads")
        time.sleep(0.02)
    match json.loads((gate / "order").read_text()):
        case "abort":
            os.abort()
        case "raise":
            raise ZeroDivisionError("as ordered")
        case "hoard":
            hoard = b"x" * (400 << 20)
            time.sleep(len(hoard))
        case {"python": code}:
            ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
            (gate / "printed").write_text(ran.stdout + ran.stderr)
        case "refuse":
            raise tosaq.TosaqError("refused", "As ordered.", {"outputs": ["y"]})
        case [str(name), data]:
            on_event(Event(name, data))
        case list(events):
            for name, data, content in events:
                on_event(Event(name, data, content.encode()))


def _steer(quantize):
    def steered(model, calibration, options, on_event, **rest):
        gates = [Path(options.signature)] if (options.signature or "").startswith("/") else []
        if gates:
            options = options.model_copy(update={"signature": None})
            (gates[0] / "limits").write_text(json.dumps(vars(rest["limits"])))

        def pass_on(event):
            on_event(event)
            if event.name == "pass" and gates:
                _obey(gates.pop(), on_event, rest["threads"])

        return quantize(model, calibration, options, pass_on, **rest)

    return steered


def _steer_inspection(inspect_model):
    def steered(model, options, **rest):
        if (options.signature or "").startswith("/"):
            _obey(Path(options.signature), None, lambda: 1)
            options = options.model_copy(update={"signature": None})
        return inspect_model(model, options, **rest)

    return steered


# What tosaq.preload does, but for TensorFlow.
import_module("tosa_tools.tosa_reference_model")
catalog.describe_passes()
compile_kernels()
tosaq.quantize = _steer(tosaq.quantize)
inspection.inspect_model = _steer_inspection(inspection.inspect_model)
