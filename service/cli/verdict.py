"""The result of a job, from its report."""

from pathlib import Path
from typing import Any

from rich.filesize import decimal
from rich.text import Text

from service.cli import terminal
from service.cli.terminal import Rows, shape_text, text

_NOTABLE_ERROR_SHARE = 0.1
_GRADE_STYLES = {
    "good": "bold green",
    "doubtful": "bold yellow",
    "bad": "bold red",
    "unknown": "bold",
}


def show_verdict(report: dict[str, Any], files: list[Path]) -> None:
    if terminal.out.is_terminal:
        terminal.out.line()
    terminal.show_rows(
        [
            *_verdict(report),
            *_accuracy(report),
            *_cost(report),
            *(("input", _port_text(port)) for port in report["inputs"]),
            *(("output", _port_text(port)) for port in report["outputs"]),
            *(("warning", text(warning["detail"], "yellow")) for warning in report["warnings"]),
            *(("wrote", str(file)) for file in files),
        ]
    )


def _port_text(port: dict[str, Any]) -> str:
    typed = f"{port['name']} {port['dtype']} {shape_text(port['shape'])}"
    if port.get("scale") is None:
        return typed
    more = ", and a scale for each channel in report.json" * ("channel_scales" in port)
    return f"{typed}, scale {port['scale']:.6g}, zero point {port['zero_point']}{more}"


def _verdict(report: dict[str, Any]) -> Rows:
    grade, detail = report["verdict"]["grade"], report["verdict"]["detail"]
    yield "verdict", text(grade, _GRADE_STYLES[grade]) + text(f": {detail}")


def _interval(ends: list[float] | None, unit: str) -> str:
    return f" ({ends[0]:.1f} to {ends[1]:.1f}{unit})" if ends else ""


def _accuracy(report: dict[str, Any]) -> Rows:
    checked = report["verification"]
    if checked["samples"]:
        data, file = checked["data"].replace("_", "-"), checked["artifact"]
        yield "verified", f"{file} on {checked['samples']} {data} sample(s)"
    for name, decibels in sorted(checked["sqnr_db"].items(), key=lambda pair: pair[1]):
        figure = text("identical", "bold")
        if name not in checked.get("identical", ()):
            interval = _interval(checked.get("sqnr_interval_db", {}).get(name), "")
            figure = text(f"{decibels:.1f} dB", "bold") + interval
        yield "SQNR", figure + text(f" on {name}")
        for part in checked.get("parts", {}).get(name, ()):
            where = f"{part['start']}:{part['stop']} along axis {part['axis']}"
            yield "SQNR", f"{part['sqnr_db']:.1f} dB on its part {part['name']}, {where}"
    if top1 := checked.get("top1"):
        rest = f"{_interval(top1.get('interval'), '%')}, source: {top1['float']:.1f}%"
        yield "top-1", text(f"{top1['quantized']:.1f}%", "bold") + rest
    if same := checked.get("agreement"):
        yield "agreement", f"{same['percent']:.1f}%{_interval(same['interval'], '%')}"
    if goal := report.get("goal"):
        outcome = _outcome(goal["met"])
        yield "goal", outcome + f", with {goal['int16_share']:.0%} of activation bytes at int16"
    noisiest = sorted(report["layers"], key=lambda layer: -(layer["error_share"] or 0))
    for layer in noisiest[:3]:
        if (layer["error_share"] or 0) >= _NOTABLE_ERROR_SHARE:
            yield "most error", f"{layer['error_share']:.0%} from {layer['name']}"


def _outcome(is_met: bool) -> Text:
    return text("met", "bold green") if is_met else text("not met", "bold red")


def _cost(report: dict[str, Any]) -> Rows:
    sizes = report["model"]
    weights = decimal(sizes["weight_bytes"])
    yield "size", f"{decimal(sizes['tosa_bytes'])} (the source's weights: {weights})"
    if vela := report.get("vela"):
        memory = f"{vela['sram_kib']:,.0f} KiB SRAM, {vela['flash_kib']:,.0f} KiB flash"
        yield vela["accelerator"], f"{vela['cycles']:,.0f} cycles, {memory}"
        for layer in vela.get("cpu_layers", ()):
            yield "on the CPU", f"{layer['name']} ({layer['op']})"
    if budget := report.get("budget"):
        yield "budget", _outcome(budget["met"])
        yield "points", f"{'SQNR dB':>8}{'flash KiB':>12}{'SRAM KiB':>12}{'cycles':>14}"
        for point in sorted(budget["points"], key=lambda each: each["flash_kib"]):
            row = f"{point['sqnr_db']:8.1f}{point['flash_kib']:12,.1f}"
            if point["cycles"] is not None:
                row += f"{point['sram_kib']:12,.1f}{point['cycles']:14,}"
            yield "points", text(f"{row}  chosen", "bold") if point["chosen"] else row


def shortfall(report: dict[str, Any], required: str) -> str | None:
    """Why the result is not what `--require` asks for."""
    grade = report["verdict"]["grade"]
    if grade not in ("good", required):
        return f"The verdict is {grade}, and --require asks for {required}."
    missed = [key for key in ("goal", "budget") if report.get(key) and not report[key]["met"]]
    return f"The {missed[0]} is not met." if missed else None
