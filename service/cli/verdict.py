"""The result of a job, from its report."""

from pathlib import Path
from typing import Any

from rich.text import Text

from service.cli import terminal
from service.cli.flags import as_flags
from service.cli.terminal import Rows, shape_text, text

_NOTABLE_ERROR_SHARE = 0.1
_ADDED = {
    "flash_kib": "{:+,.2f} KiB of flash",
    "sram_kib": "{:+,.2f} KiB of RAM",
    "cycles": "{:+,.0f} cycles",
}
_POINT_COLUMNS = {
    "sqnr_db": "SQNR dB",
    "top1": "top-1 %",
    "flash_kib": "flash KiB",
    "sram_kib": "SRAM KiB",
    "cycles": "cycles",
}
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
            *_remedies(report),
            *_accuracy(report),
            *_cost(report),
            *_ports(report),
            *(("warning", text(warning["detail"], "yellow")) for warning in report["warnings"]),
            *(("wrote", str(file)) for file in files),
        ]
    )


def _ports(report: dict[str, Any]) -> Rows:
    front_end = report.get("front_end") or {"inputs": [], "outputs": []}
    features = {port["name"] for port in front_end["outputs"]}
    yield from (("input", f"{_port_text(port)}, to front_end.tosa") for port in front_end["inputs"])
    for port in report["inputs"]:
        yield "features" if port["name"] in features else "input", _port_text(port)
    yield from (("output", _port_text(port)) for port in report["outputs"])


def _port_text(port: dict[str, Any]) -> str:
    typed = f"{port['name']} {port['dtype']} {shape_text(port['shape'])}"
    if port.get("scale") is None:
        return typed
    typed += f", scale {port['scale']:.6g}, zero point {port['zero_point']}"
    if "channel_scales" in port:
        typed += ", and a scale for each channel in report.json"
    return typed


def _verdict(report: dict[str, Any]) -> Rows:
    grade, detail = report["verdict"]["grade"], report["verdict"]["detail"]
    yield "verdict", text(grade, _GRADE_STYLES[grade]) + text(f": {detail}")
    for each in report["verdict"].get("advice", ()):
        outcome = f" gave {each['sqnr_db']:.1f} dB, {each['grade']}"
        yield "try", text(as_flags(each["options"]), "cyan") + text(outcome)


def _remedies(report: dict[str, Any]) -> Rows:
    for remedy in report.get("remedies", ()):
        figures = [f"{remedy['gain_db']:+.1f} dB"]
        figures += [
            form.format(cost) for key, form in _ADDED.items() if (cost := remedy["cost"][key])
        ]
        yield "remedy", f"{remedy['why']} {remedy['detail']} ({', '.join(figures)})"


def _interval(ends: list[float] | None, unit: str) -> str:
    return f" ({ends[0]:.1f} to {ends[1]:.1f}{unit})" if ends else ""


def _accuracy(report: dict[str, Any]) -> Rows:
    checked = report["verification"]
    if checked["samples"]:
        data, file = checked["data"].replace("_", "-"), checked["artifact"]
        yield "verified", f"{file} on {checked['samples']} {data} sample(s)"
    for name, decibels in sorted(checked["sqnr_db"].items(), key=lambda pair: pair[1]):
        figure = text("identical", "bold")
        if name not in checked["identical"]:
            interval = _interval(checked["sqnr_interval_db"].get(name), "")
            figure = text(f"{decibels:.1f} dB", "bold") + interval
        yield "SQNR", figure + text(f" on {name}")
        for part in checked["parts"].get(name, ()):
            where = f"{part['start']}:{part['stop']} along axis {part['axis']}"
            yield "SQNR", f"{part['sqnr_db']:.1f} dB on its part {part['name']}, {where}"
    if (weakest := checked.get("weakest")) and weakest["measure"] != "total":
        where = "the typical sample" if weakest["column"] is None else f"column {weakest['column']}"
        figure = text(f"{weakest['sqnr_db']:.1f} dB", "bold")
        yield "SQNR", figure + text(f" on {where} of {weakest['output']}, the weakest")
    if top1 := checked.get("top1"):
        rest = f"{_interval(top1['interval'], '%')}, source: {top1['float']:.1f}%"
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
    """In KiB, as the budgets are, and on the job's own target."""
    sizes, firmware = report["model"], report.get("firmware")
    weights = f"(the source's weights: {_kibibytes(sizes['weight_bytes'])})"
    if firmware:
        yield "size", f"{_kibibytes(firmware['flash_bytes'])} of flash {weights}"
        yield "RAM", f"{_kibibytes(firmware['ram_bytes'])}, without the stack"
    else:
        yield "size", f"{_kibibytes(sizes['tosa_bytes'])} as model.tosa {weights}"
    if vela := report["vela"]:
        yield "cycles", f"{vela['cycles']:,.0f} on {vela['accelerator']}"
        for layer in vela.get("cpu_layers", ()):
            yield "on the CPU", f"{layer['name']} ({layer['op']})"
    if budget := report["budget"]:
        yield "budget", _outcome(budget["met"])
        if budget["met"]:  # or else the warning says it
            yield "budget", budget["detail"]
        yield from _points(sorted(budget["points"], key=lambda point: point["flash_kib"]))


def _kibibytes(size: int) -> str:
    return f"{size / 1024:,.1f} KiB"


def _points(points: list[dict[str, Any]]) -> Rows:
    known = [key for key in _POINT_COLUMNS if all(point[key] is not None for point in points)]
    yield "points", "".join(f"{_POINT_COLUMNS[key]:>12}" for key in known)
    for point in points:
        row = "".join(f"{point[key]:12,.{0 if key == 'cycles' else 1}f}" for key in known)
        yield "points", text(f"{row}  chosen", "bold") if point["chosen"] else row


def shortfall(report: dict[str, Any], required: str) -> str | None:
    """Why the result is not what `--require` asks for."""
    grade = report["verdict"]["grade"]
    if grade not in ("good", required):
        return f"The verdict is {grade}, and --require asks for {required}."
    missed = [key for key in ("goal", "budget") if report.get(key) and not report[key]["met"]]
    return f"The {missed[0]} is not met." if missed else None
