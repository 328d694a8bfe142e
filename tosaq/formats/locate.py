"""Finds the one model in an upload by its content, or says what to send instead."""

import os
import re
from pathlib import Path

from ir.errors import TosaqError
from ir.importers.request import Warn
from ir.limits import Limits
from tosaq.data.archives import GIT_LFS, as_path, head_of, is_archive, unpack, walk
from tosaq.formats import format_of
from tosaq.formats.rewritten import HDF5

_EXPECTED = "Send a .tflite, .onnx, .keras, .h5 or frozen .pb file, or a SavedModel folder."
_POINTER = "a Git LFS pointer, not the file itself. Run `git lfs pull`, and send it again."
_OTHER_FORMATS = {
    re.escape(GIT_LFS): _POINTER,
    HDF5: (
        "an HDF5 file with no layers in it, as Keras's save_weights() leaves. Send what "
        "model.save('model.keras') writes."
    ),
    rb"\s*node \{": "a graph in text form. Save it again without as_text.",
    rb"(?s)....ORTM": "in ONNX Runtime's own .ort format. Send the .onnx that it was made from.",
    rb"\x93NUMPY": "a NumPy array. Were the model and the calibration data swapped?",
    rb"(?i)\s*<(!doctype|html)": "a web page, as a failed download leaves. Download it again.",
}
_TELLTALE_FILES = {
    "data.pkl": "a PyTorch file. Export it with torch.onnx.export, and send the .onnx.",
    "saved_model.pbtxt": "a SavedModel in text form. Save it again without as_text.",
}


def locate_model(
    source: str | os.PathLike[str] | bytes,
    scratch: Path,
    limits: Limits,
    warn: Warn = lambda code, detail, layer: None,
) -> Path:
    """The file or folder that one of the formats recognizes."""
    path = as_path(source, "model", scratch)
    if path.is_dir():
        return _search(path, "folder", warn)
    if format_of(path):
        return path
    head = head_of(path)
    if is_archive(head):
        return _search(unpack(path, "model", scratch, limits), "archive", warn)
    if not head:
        raise TosaqError("invalid_model", f"The model file is empty. {_EXPECTED}")
    _refuse_other_format("The model", head)
    raise TosaqError("invalid_model", f"The model file is of no known format. {_EXPECTED}")


def _refuse_other_format(subject: str, head: bytes) -> None:
    for pattern, description in _OTHER_FORMATS.items():
        if re.match(pattern, head):
            raise TosaqError("unsupported_format", f"{subject} is {description}")


def _yields_to_others(path: Path) -> bool:
    kind = format_of(path)
    return kind is not None and kind.yields_to_others


def _search(root: Path, container: str, warn: Warn) -> Path:
    def name(path: Path) -> str:
        return repr(str(path.relative_to(root)))

    files, _ = walk(root)
    models = list(filter(format_of, dict.fromkeys(file.parent for file in files)))
    if root in models:
        models = [root]
    others = [file for file in files if not any(map(file.is_relative_to, models))]
    models += filter(format_of, others)
    yielding = list(filter(_yields_to_others, models))
    models = [model for model in models if model not in yielding] or models
    if len(models) > 1:
        raise TosaqError(
            "invalid_model",
            f"The {container} holds {len(models)} models ({', '.join(map(name, models[:8]))}). "
            "Send only the one to convert.",
        )
    if models:
        (model,) = models
        for file in files:
            is_needed = file == model / "saved_model.pb" or file.parent == model / "variables"
            if is_needed and head_of(file).startswith(GIT_LFS):
                raise TosaqError("unsupported_format", f"{name(file)} is {_POINTER}")
        if left_out := [name(each) for each in yielding[:8] if each != model]:
            detail = (
                f"The model is {name(model)}. These others are left out: {', '.join(left_out)}."
            )
            warn("files_left_out", f"{detail} To convert one of them, send it alone.", None)
        return model
    for file in files:
        if file.name in _TELLTALE_FILES:
            raise TosaqError("unsupported_format", f"The model is {_TELLTALE_FILES[file.name]}")
    for file in files:
        _refuse_other_format(f"{name(file)} in the {container}", head_of(file))
    found = f"only {', '.join(map(name, files[:5]))}" if files else "no files"
    raise TosaqError(
        "invalid_model",
        f"The {container} has no model: it holds {found}"
        f"{' and more' if len(files) > 5 else ''}. {_EXPECTED}",
    )
