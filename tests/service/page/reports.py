"""Reports that a tiny job cannot give, made from one that it gave."""

import copy

POINTS = [
    {"sqnr_db": sqnr, "flash_kib": flash, "sram_kib": 40, "cycles": cycles, "options": options}
    | {"top1": 3 * sqnr}
    for sqnr, flash, cycles, options in [
        (38.0, 120, 2_400_000, {"max_flash_kib": None, "effort": "fast"}),
        (12.5, 60, 1_500_000, {"max_flash_kib": 60}),
        (31.0, 80, 2_300_000, {"max_flash_kib": 80}),
    ]
]


def as_released(report):
    """With only the fields that the first release stored."""
    kept = {
        "verification": ("reference", "data", "samples", "sqnr_db", "top1"),
        "model": ("source_bytes", "tosa_bytes", "int16_share"),
    }
    sections = ("format_version", "tools", "options", "inputs", "outputs", "states", "goal", "vela")
    sections += ("layers", "warnings", "passes", *kept)
    old = {section: copy.deepcopy(report[section]) for section in sections}
    for layer in old["layers"]:
        for key in ("id", "cycles", "weight_bits"):
            layer.pop(key, None)
    return old | {part: {key: old[part][key] for key in keys} for part, keys in kept.items()}


def ruined_detector(report):
    """With every newer field, for an NPU and a budget."""
    port, layer = report["outputs"][0], report["layers"][-1]
    parts = [
        {"name": "boxes", "axis": 1, "start": 0, "stop": 3, "sqnr_db": 30.4},
        {"name": "scores", "axis": 1, "start": 3, "stop": 4, "sqnr_db": 4.2},
    ]
    verification = {
        "samples": 400,
        "data": "evaluation",
        "reference": "litert",
        "sqnr_db": {"found": 30.0, "count": 120.0},
        "sqnr_interval_db": {"found": [29.5, 30.6], "count": [120.0, 120.0]},
        "identical": ["count"],
        "parts": {"found": parts},
        "worst": {"output": "found", "part": "scores", "sqnr_db": 4.2},
        "agreement": {"percent": 23.0, "interval": [19.1, 27.4]},
        "top1": {"float": 97.0, "quantized": 22.0, "interval": [18.2, 26.3]},
        "streamed": False,
        "data_sha256": "same",
        "artifact": "model.tflite",
        "reference_model_samples": 2,
        "import_check": None,
    }
    warnings = [
        {"code": code, "detail": detail, "layer": None, "severity": severity}
        for code, severity, detail in [
            ("batch_assumed", "low", "The input leaves its batch open, so it is 1."),
            ("unlike_data", "high", "The calibration data is unlike the evaluation data."),
        ]
    ]
    budget = {
        "asked": {"max_flash_kib": 50, "max_sram_kib": None, "max_cycles": None, "minimize": None},
        "reached": {"flash_kib": 60, "sram_kib": 40, "cycles": 1_500_000},
        "met": False,
        "detail": "No model fits in 50 KiB of flash.",
        "limiting_layers": ["head"],
        "points": [point | {"chosen": point["flash_kib"] == 60} for point in POINTS],
    }
    vela = {"accelerator": "ethos-u55-128", "cycles": 7_719_608, "sram_kib": 40, "flash_kib": 60}
    on_cpu = [{"name": "head", "op": "gather", "reason": "Its indices are not constant."}]
    return report | {
        "verdict": {"grade": "bad", "detail": "Top-1 falls from 97% to 22%. Try int16x8."},
        "model": {
            "source_bytes": 900_000,
            "weight_bytes": 300_000,
            "tosa_bytes": 90_000,
            "int16_share": 0.1,
        },
        "inputs": [
            report["inputs"][0] | {"channel_scales": [8, 0.001], "channel_offsets": [1013, 0]}
        ],
        "outputs": [port | {"name": "found", "dtype": "int16"}, port | {"name": "count"}],
        "layers": [
            layer
            | {"id": "a", "name": "twin", "error_share": 0.6, "cycles": 100, "weight_bits": 8},
            layer
            | {"id": "b", "name": "twin", "error_share": 0.3, "cycles": 900, "weight_bits": 5},
            layer
            | {"id": "c", "name": "head", "error_share": 0.1, "cycles": 500, "weight_bits": 8},
        ],
        "verification": verification,
        "warnings": warnings,
        "budget": budget,
        "vela": vela | {"arena_kib": 41, "cpu_layers": on_cpu},
        "firmware": {"flash_bytes": 60 << 10, "ram_bytes": 63 << 10, "arena_bytes": 41 << 10},
        "tflite": {"bytes": 100_000, "micro_lacks": ["GELU"]},
    }


def remedied_spotter(report):
    """With a front end, a remedy that was not enough, and advice."""
    (output,) = report["verification"]["sqnr_db"]
    weakest = {"output": output, "part": None, "measure": "column", "column": 2, "sqnr_db": 14.0}
    advice = {
        "options": {"effort": "best", "max_flash_kib": None},
        "sqnr_db": 28.5,
        "grade": "good",
    }
    remedy = {
        "name": "widen-inputs",
        "detail": "The inputs are int16.",
        "why": "Their features differ in size.",
        "gain_db": 12.3,
        "cost": {"flash_kib": 0.5, "sram_kib": None, "cycles": None},
    }
    real = {"dtype": "float32", "scale": None, "zero_point": None}
    return report | {
        "verdict": {"grade": "doubtful", "detail": "Column 2 has 14 dB.", "advice": [advice]},
        "verification": report["verification"] | {"weakest": weakest, "sqnr_db": {output: 31.0}},
        "remedies": [remedy],
        "front_end": {
            "inputs": [real | {"name": "audio", "shape": [1, 16000]}],
            "outputs": [report["inputs"][0] | real],
        },
    }
