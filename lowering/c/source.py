"""Writes a network's steps as C functions, and the body of the one that calls them in order."""

import re

from lowering.c import code_size
from lowering.c.expressions import Load
from lowering.c.layer_text import layer_lines
from lowering.c.loop_text import loop_lines
from lowering.c.steps import If, Layer, Loop, Rfft, Step, While
from lowering.c.unit import Unit, braced, indented
from lowering.c.views import View

_UNSAFE_IN_A_COMMENT = re.compile(r"[^A-Za-z0-9 _.,:;/()\[\]-]")
_LONGEST_COMMENT = 90


def _address(unit: Unit, view: View) -> str:
    return (
        f"{unit.pointer(view.buffer)} + {view.offset}" if view.offset else unit.pointer(view.buffer)
    )


def _rfft_lines(unit: Unit, step: Rfft) -> list[str]:
    unit.headers.add("fft.h")
    parts = map(unit.pointer, (step.real, step.imaginary, step.turns))
    arguments = _address(unit, step.input), *step.input.shape, *parts, 4 * (step.turns.size - 1)
    return [f"rfft2d({', '.join(map(str, arguments))});"]


def _copies_onto_itself(unit: Unit, step: Step) -> bool:
    if not isinstance(step, Loop) or not isinstance(step.value, Load):
        return False
    source, target = step.value.view, step.target
    in_order = source.is_contiguous and target.is_contiguous
    return in_order and _address(unit, source) == _address(unit, target)


def _call(unit: Unit, step: Loop | Layer | Rfft) -> str:
    """Defines the step's function."""
    can_fail = isinstance(step, Loop) and step.can_fail
    if isinstance(step, Loop):
        lines = loop_lines(unit, step)
    elif isinstance(step, Layer):
        lines = layer_lines(unit, step)
    else:
        lines = _rfft_lines(unit, step)
    if can_fail:
        lines.append("return 0;")
    number = len(unit.functions)
    signature = f"OUTLINED {'int' if can_fail else 'void'} step_{number}(unsigned char *arena)"
    unit.define(signature, lines, _UNSAFE_IN_A_COMMENT.sub("_", step.name)[-_LONGEST_COMMENT:])
    unit.code_bytes += code_size.of_step(step)
    return f"if (step_{number}(arena)) return 1;" if can_fail else f"step_{number}(arena);"


def statements(unit: Unit, steps: list[Step]) -> list[str]:
    lines = []
    for step in steps:
        if isinstance(step, If):
            then, otherwise = (statements(unit, block) for block in step.blocks)
            opening = f"if (*({_address(unit, step.condition)})) {{"
            lines += [opening, *indented(then), *braced("} else", otherwise)]
        elif isinstance(step, While):
            test, body = (statements(unit, block) for block in step.blocks)
            test.append(f"if (!*({_address(unit, step.condition)})) break;")
            for result, carried in step.carried.items():
                to, source = unit.pointer(carried), unit.pointer(result)
                if to != source:
                    body.append(f"memcpy({to}, {source}, {carried.nbytes});")
            lines += braced("for (;;)", test + body)
        elif not _copies_onto_itself(unit, step):
            lines.append(_call(unit, step))
    return lines
