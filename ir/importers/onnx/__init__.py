"""Reads ONNX files, with the `onnx` package's parser and none of a runtime's code."""

from ir.importers.onnx.converters import SUPPORTED_OPS
from ir.importers.onnx.reader import read, select
from ir.importers.onnx.selection import Selection

__all__ = ["SUPPORTED_OPS", "Selection", "read", "select"]
