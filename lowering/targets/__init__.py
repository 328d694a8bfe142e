"""The consumers that a job can aim at: one object each."""

from lowering.targets.c import C
from lowering.targets.ethos import NPUS
from lowering.targets.target import TOSA, Target

__all__ = ["TARGETS", "Target"]

TARGETS = {target.name: target for target in (TOSA, C, *NPUS)}
