"""Has Keras load a copy of the user's file, in which the configuration is the one we checked."""

import json
import math
import re
import shutil
import tempfile
import textwrap
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import keras
import tensorflow as tf

from ir.errors import TosaqError
from ir.importers.keras import keras2
from ir.importers.keras.configuration import EXPORT_IT, checked, damaged
from ir.limits import Limits

_WEIGHTS = "model.weights.h5"
_LARGEST_CONFIGURATION = 64 << 20
_UNSAVED_VALUES = 1 << 24  # the variables that a file does not hold are states and seeds


def load(path: Path, limits: Limits, scratch: Path) -> Any:
    if (backend := keras.backend.backend()) != "tensorflow":
        raise TosaqError(
            "unsupported_format",
            f"Keras files are read with TensorFlow, but this process has Keras set to {backend}. "
            "Set the environment variable KERAS_BACKEND=tensorflow.",
        )
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        stored = _stored_values(path / _WEIGHTS if path.is_dir() else path, limits)
        copy = (_copy_keras if path.is_dir() else _copy_h5)(path, Path(folder), limits)
        own = keras.saving.custom_object_scope({keras2.HARD_SIGMOID: keras2.hard_sigmoid})
        with refusing_failure("load"), tf.variable_creator_scope(_at_most(stored)), own:
            model = keras.saving.load_model(copy, compile=False, safe_mode=True)
    if not isinstance(model, keras.Model):
        raise damaged("it holds a single layer, and no model")
    return model


@contextmanager
def refusing_failure(action: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # advice on code that the user has not got
            yield
    except (TosaqError, MemoryError):
        raise
    except Exception as error:  # Keras hands a file's arguments to code that can raise anything
        first: BaseException = error
        while first.__context__ and not isinstance(first, TosaqError):
            first = first.__context__
        if isinstance(first, TosaqError):
            raise first from None
        names = re.findall(r"config=\{'name': ('[^']*')", str(error))
        place = f", at the layer {names[-1]}" if names else ""
        cause = textwrap.shorten(re.sub(r"\x1b\[[0-9]*m", "", str(first) or repr(first)), 400)
        detail = f"Keras {keras.__version__} cannot {action} the model{place}: {cause.rstrip('.')}."
        raise TosaqError("invalid_model", f"{detail} {EXPORT_IT}") from None


def _copy_keras(path: Path, folder: Path, limits: Limits) -> Path:
    def read(name: str) -> bytes:
        if (path / name).stat().st_size > _LARGEST_CONFIGURATION:
            detail = f"The Keras file's {name} is past {_LARGEST_CONFIGURATION:,} bytes."
            raise TosaqError("limit_exceeded", f"{detail} {EXPORT_IT}")
        return (path / name).read_bytes()

    try:
        configuration = read("config.json")
        version = json.loads(read("metadata.json"))["keras_version"]
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        raise damaged("its config.json or metadata.json is missing or unreadable") from None
    (folder / "config.json").write_text(checked(configuration, False, _is_old(version), limits))
    shutil.copyfile(path / _WEIGHTS, folder / _WEIGHTS)
    return folder


def _copy_h5(path: Path, folder: Path, limits: Limits) -> Path:
    copy = Path(shutil.copyfile(path, folder / "model.h5"))
    with _opened(copy, "r+") as file:
        if "model_config" not in file.attrs:
            raise TosaqError(
                "unsupported_format",
                "The model is an HDF5 file with no layers in it, as save_weights() leaves. Send "
                "what model.save('model.keras') writes.",
            )
        is_old = _is_old(file.attrs.get("keras_version", "1"))
        file.attrs["model_config"] = checked(file.attrs["model_config"], True, is_old, limits)
    return copy


def _is_old(version: object) -> bool:
    text = version.decode(errors="replace") if isinstance(version, bytes) else str(version)
    return text.startswith(("1", "2"))


@contextmanager
def _opened(path: Path, mode: str) -> Iterator[Any]:
    try:
        with h5py.File(path, mode, locking=False) as file:
            yield file
    except (OSError, RuntimeError, LookupError, ValueError, TypeError, OverflowError) as error:
        raise damaged(f"its HDF5 data cannot be read ({str(error)[:200]})") from None


def _stored_values(path: Path, limits: Limits) -> int:
    """Counts the file's numbers. HDF5 can point at other files, or claim sizes that it lacks."""
    values = 0
    with _opened(path, "r") as file:
        links: dict[str, Any] = {}
        file.visititems_links(links.__setitem__)
        for name, link in links.items():
            item = file[name] if isinstance(link, h5py.HardLink) else None
            is_data = isinstance(item, h5py.Dataset)
            if item is None or (is_data and (item.external or item.is_virtual)):
                raise damaged(f"{name!r} in it is a link to data elsewhere")
            if is_data:
                values += item.size or 0
                if item.nbytes > limits.tensor_bytes or 4 * values > limits.unpacked_bytes:
                    detail = f"The weights are past the limit on their size, at {name!r}."
                    raise TosaqError("limit_exceeded", f"{detail} Convert a smaller model.")
    return values


def _at_most(stored: int) -> Callable[..., Any]:
    """Keras allocates what the configuration asks for before it looks at the weights."""
    left = stored + _UNSAVED_VALUES

    def create(next_creator: Callable[..., Any], **arguments: Any) -> Any:
        nonlocal left
        left -= math.prod(arguments.get("shape") or ())
        if left < 0:
            raise damaged("its layers need more weights than it holds")
        return next_creator(**arguments)

    return create
