"""Compiles TOSA to self-contained C99 that gives the reference model's codes."""

from lowering.c.program import Program, compile_tosa

__all__ = ["Program", "compile_tosa"]
