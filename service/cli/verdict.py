"""The result of a job, from its report."""

from pathlib import Path
from typing import Any

from rich.filesize import decimal

from service.cli import terminal
from service.cli.terminal import Rows, shape_text, text

_NOTABLE_ERROR_SHARE = 0.1
_FEW_SAMPLES = 10


def show_verdict(report: dict[str, Any], files: list[Path]) -> None:
    if terminal.out.is_terminal:
        terminal.out.line()
    terminal.show_rows(
        [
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
    return f"{typed}, scale {port['scale']:.6g}, zero point {port['zero_point']}"


def _accuracy(report: dict[str, Any]) -> Rows:
    checked = report["verification"]
    if not checked["samples"]:
        yield "verified", text("no, as verify_samples is 0", "yellow")
    else:
        data = checked["data"].replace("_", "-")
        yield "verified", f"on Arm's reference model, with {checked['samples']} {data} sample(s)"
        if checked["samples"] < _FEW_SAMPLES:
            yield "verified", text("so few give only a rough figure: raise --verify-samples", "dim")
        for name, decibels in checked["sqnr_db"].items():
            yield "SQNR", text(f"{decibels:.1f} dB", "bold") + text(f" on {name}")
    if top1 := checked.get("top1"):
        yield (
            "top-1",
            text(f"{top1['quantized']:.1f}%", "bold") + f" (source: {top1['float']:.1f}%)",
        )
    if goal := report.get("goal"):
        outcome = text("met", "bold green") if goal["met"] else text("not met", "bold red")
        yield "goal", outcome + f", with {goal['int16_share']:.0%} of activation bytes at int16"
    noisiest = sorted(report["layers"], key=lambda layer: -(layer["error_share"] or 0))
    for layer in noisiest[:3]:
        if (layer["error_share"] or 0) >= _NOTABLE_ERROR_SHARE:
            yield "most error", f"{layer['error_share']:.0%} from {layer['name']}"


def _cost(report: dict[str, Any]) -> Rows:
    sizes = report["model"]
    yield "size", f"{decimal(sizes['tosa_bytes'])} (source: {decimal(sizes['source_bytes'])})"
    if vela := report.get("vela"):
        memory = f"{vela['sram_kib']:,.0f} KiB SRAM, {vela['flash_kib']:,.0f} KiB flash"
        yield vela["accelerator"], f"{vela['cycles']:,.0f} cycles, {memory}"
