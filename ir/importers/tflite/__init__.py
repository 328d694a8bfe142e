"""Reads .tflite files, with LiteRT's schema and without TensorFlow."""

from ir.importers.tflite.converters import SUPPORTED_OPS
from ir.importers.tflite.reader import read, select
from ir.importers.tflite.selection import Selection
from ir.importers.tflite.uint8 import convert_uint8_to_int8

__all__ = ["SUPPORTED_OPS", "Selection", "convert_uint8_to_int8", "read", "select"]
