"""Runs a TOSA flatbuffer on batches of samples, with the integer results of Arm's model."""

from lowering.tosa.executor.compiled import compile_kernels
from lowering.tosa.executor.program import Executor

__all__ = ["Executor", "compile_kernels"]
