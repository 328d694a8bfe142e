"""Mutated files end in a result or a refusal. A native abort would take pytest down."""

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import tosaq
from tests.tflite_cases import CASES

INTEGERS = (-(2**31), -7, -2, -1, 0, 0, 1, 1, 2, 3, 4, 5, 9, 64, 40_000, 2**31 - 1)
REALS = (0.0, -1.0, 1e-38, 1e-12, 1e-4, 0.5, 1.0, 300.0, 1e12, 3e38, np.inf, np.nan)
LIMITS = tosaq.Limits(tensor_bytes=1 << 20, loop_steps=50)


def with_bytes_changed(content, rng):
    changed = bytearray(content)
    for place in rng.integers(0, len(changed), rng.integers(1, 4)):
        changed[place] = rng.choice([0, 1, 255, changed[place] ^ 1 << rng.integers(8)])
    return bytes(changed[: rng.integers(len(changed))] if rng.random() < 0.1 else changed)


def fields(table):
    """Every (table, field) that holds numbers, at any depth."""
    for name, value in vars(table).items():
        if isinstance(value, int | float | np.ndarray):
            yield table, name
        for inner in value if isinstance(value, list) else [value]:
            if hasattr(inner, "Pack"):
                yield from fields(inner)


def changed(value, rng):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return rng.choice(INTEGERS if isinstance(value, int) else REALS).item()
    if not value.size or rng.random() < 0.2:
        return np.resize(value, rng.integers(len(value) + 2))
    is_data = value.dtype == np.uint8 and not len(value) % 4
    numbers = value.copy().view(rng.choice(["i4", "f4"]) if is_data else value.dtype)
    choices = np.array(REALS if numbers.dtype.kind == "f" else INTEGERS)
    numbers[rng.integers(len(numbers))] = rng.choice(choices.astype(numbers.dtype))
    return numbers.view(value.dtype)


def with_fields_changed(content, rng):
    """Still a well-formed flatbuffer, so that the damage reaches the converters."""
    idle = ("debugMetadataIndex", "offset", "size", "hasRank", "version", "externalBuffer")
    while True:
        model = schema.ModelT.InitFromPackedBuf(content)
        found = [(t, k) for t, k in fields(model) if k not in idle and not k.startswith("large")]
        for index in rng.integers(0, len(found), rng.integers(1, 3)):
            table, name = found[index]
            setattr(table, name, changed(getattr(table, name), rng))
        if rng.random() < 0.15:
            code = rng.choice(model.operatorCodes)
            code.builtinCode, code.deprecatedBuiltinCode = int(rng.integers(165)), 0
        builder = flatbuffers.Builder()
        try:
            builder.Finish(model.Pack(builder), b"TFL3")
        except TypeError:  # the number does not fit its field
            continue
        return bytes(builder.Output())


def mutants(folder, name, seed, count):
    """(content, options, samples)."""
    rng = np.random.default_rng([seed, *name.encode()])
    storage = rng.choice(CASES[name].storages).item()
    made = CASES[name].make(folder, name, storage, seed)
    for _ in range(count):
        mutate = with_bytes_changed if rng.random() < 0.3 else with_fields_changed
        scheme = rng.choice(["float32", "int8"]).item() if storage == "float32" else "int8"
        options = {"scheme": scheme, "effort": "fast", "verify_samples": 2}
        samples = made.samples if (storage, scheme) == ("float32", "int8") else None
        yield mutate(made.path.read_bytes(), rng), options, samples


def outcome(content, options, samples):
    """Any exception but a refusal escapes, and fails the test."""
    try:
        return tosaq.quantize(content, samples, options, limits=LIMITS, threads=1).report and "ok"
    except tosaq.TosaqError as error:
        return error.code


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_mutated_files_are_converted_or_refused(tmp_path):
    outcomes = [outcome(*mutant) for name in CASES for mutant in mutants(tmp_path, name, 0, 4)]
    assert {"ok", "invalid_model", "unsupported_ops"} <= set(outcomes)
