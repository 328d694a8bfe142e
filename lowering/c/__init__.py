"""Compiles TOSA to self-contained C99 that gives the reference model's codes."""

from lowering.c.program import Program, compile_tosa
from lowering.c.runtime import c_runtime

__all__ = ["Program", "c_runtime", "compile_tosa"]
