"""The formats that a model may come in: one class each."""

from pathlib import Path

from ir.importers.request import ImportRequest
from tosaq.formats.model_file import ModelFile
from tosaq.formats.onnx import OnnxFile
from tosaq.formats.rewritten import FrozenGraph, KerasFile, LoneSavedModel
from tosaq.formats.savedmodel import SavedModel
from tosaq.formats.tflite import TfliteFile

FORMATS: tuple[type[ModelFile], ...] = (
    SavedModel,
    TfliteFile,
    OnnxFile,
    KerasFile,
    FrozenGraph,
    LoneSavedModel,
)


def format_of(path: Path) -> type[ModelFile] | None:
    return next((kind for kind in FORMATS if kind.recognizes(path)), None)


def open_model(path: Path, request: ImportRequest, scratch: Path) -> ModelFile:
    """Of a path that `locate_model` gave."""
    kind = format_of(path)
    assert kind is not None
    return kind(path, request, scratch)
