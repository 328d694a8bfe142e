"""Formats that are written out as a SavedModel in the job's scratch folder, and read from there."""

import mmap
import re
import shutil
import tempfile
from abc import abstractmethod
from functools import cached_property
from pathlib import Path

from ir.importers import keras
from tosaq.data.archives import head_of, is_zip, unpack
from tosaq.formats.savedmodel import SavedModel

HDF5 = b"\x89HDF\r\n"
_KERAS_MEMBERS = ("metadata.json", "config.json", "model.weights.h5")
_LENGTH = rb"[\x80-\xff]{0,4}[\x00-\x7f]"  # of a protobuf field
_FIRST_NODE = re.compile(rb"\x0a" + _LENGTH + rb"\x0a" + _LENGTH + rb"[ -~]+\x12")
_SCHEMA_AND_GRAPH = b"\x08\x01\x12"


class _Rewritten(SavedModel):
    yields_to_others = True

    @abstractmethod
    def write(self, folder: Path) -> None: ...

    @property
    def folder(self) -> Path:
        return self._written

    @cached_property
    def _written(self) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        self.write(folder)
        return folder


class KerasFile(_Rewritten):
    """A .keras file, also unpacked, or an .h5 file."""

    name = "Keras"

    @classmethod
    def recognizes(cls, path: Path) -> bool:
        if path.is_dir():
            return all((path / member).is_file() for member in _KERAS_MEMBERS)
        if is_zip(head := head_of(path)):  # Keras stores its metadata first, uncompressed
            return b"metadata.json" in head and b'"keras_version"' in head
        if not head.startswith(HDF5):
            return False
        # Weights and data sets are HDF5 too. This tells them apart without parsing anything.
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
            return content.find(b"model_config") >= 0

    def write(self, folder: Path) -> None:
        path, limits = self.path, self.request.limits
        if path.is_file() and is_zip(head_of(path)):
            path = unpack(path, "model", self.scratch, limits)
        keras.export(path, folder, limits)


class FrozenGraph(_Rewritten):
    name = "Frozen graph"

    @classmethod
    def recognizes(cls, path: Path) -> bool:
        return path.is_file() and _FIRST_NODE.match(head_of(path)) is not None

    def write(self, folder: Path) -> None:
        from ir.importers.savedmodel.frozen import write_saved_model  # late: it loads TensorFlow

        write_saved_model(self.path, folder, self.request.limits)


class LoneSavedModel(_Rewritten):
    """A saved_model.pb without its folder. Its import is refused if it reads a variable."""

    @classmethod
    def recognizes(cls, path: Path) -> bool:
        return path.is_file() and head_of(path).startswith(_SCHEMA_AND_GRAPH)

    def write(self, folder: Path) -> None:
        shutil.copyfile(self.path, folder / "saved_model.pb")
