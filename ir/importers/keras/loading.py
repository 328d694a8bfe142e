"""Has Keras load a copy of the user's file, in which the configuration is the one we checked."""

import json
import math
import re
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
from ir.importers.keras import hdf5, keras2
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
        copy, stored = (_copy_keras if path.is_dir() else _copy_h5)(path, Path(folder), limits)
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


def _copy_keras(path: Path, folder: Path, limits: Limits) -> tuple[Path, int]:
    """The copy, and the number of values that it stores."""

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
    return folder, _copy_arrays(path / _WEIGHTS, folder / _WEIGHTS, limits)


def _copy_h5(path: Path, folder: Path, limits: Limits) -> tuple[Path, int]:
    stored = _copy_arrays(path, copy := folder / "model.h5", limits)
    with h5py.File(copy, "r+", locking=False) as file:
        if not isinstance(configuration := file.attrs.get("model_config"), str | bytes):
            raise damaged("it holds no configuration")
        is_old = _is_old(file.attrs.get("keras_version", "1"))
        file.attrs["model_config"] = checked(configuration, True, is_old, limits)
    return copy, stored


def _copy_arrays(source: Path, target: Path, limits: Limits) -> int:
    try:
        return hdf5.copy(source, target, limits.tensor_bytes, limits.unpacked_bytes)
    except (hdf5.Unreadable, FileNotFoundError) as error:
        cause = getattr(error, "strerror", error)
        raise damaged(f"its HDF5 data cannot be read ({cause})") from None
    except hdf5.TooLarge as error:
        detail = f"The weights are past the limit on their size, at {str(error)!r}."
        raise TosaqError("limit_exceeded", f"{detail} Convert a smaller model.") from None


def _is_old(version: object) -> bool:
    text = version.decode(errors="replace") if isinstance(version, bytes) else str(version)
    return text.startswith(("1", "2"))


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
