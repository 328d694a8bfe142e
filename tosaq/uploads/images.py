"""Turns a folder of image files into samples, exactly as the option `preprocess` states."""

import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ir.limits import Limits
from ir.types import Array, Shape
from tosaq.uploads.archives import new_file
from tosaq.uploads.columns import BadSamples, Column, TooLarge, on_disk
from tosaq.uploads.preprocess import Preprocess

_FORMATS = ("JPEG", "PNG", "BMP", "WEBP")
_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".heic", ".avif", ".tif", ".tiff")
_DAMAGE = (OSError, SyntaxError, ValueError, TypeError, struct.error, Image.DecompressionBombError)


class Images:
    """The images among `files`, in order, without files that neither are nor claim to be one."""

    def __init__(self, root: Path, files: list[Path], preprocess: Preprocess | None) -> None:
        self.root = root
        self.files = [file for file in files if self._is_image(file)]
        if not self.files:
            found = ", ".join(repr(file.name) for file in files[:5])
            raise BadSamples(
                f"holds no images{f', only files like {found}' if files else ''}. "
                "Send a .npy or .npz file as it is, or a folder or archive of JPEG or PNG files."
            )
        if preprocess is None:
            raise BadSamples(
                "is images, so the option `preprocess` must state how the model's inputs were "
                'made, for example {"resize": "stretch", "scale": 0.00392157, "channels": "rgb"} '
                "for values of 0 to 1."
            )
        self.preprocess = preprocess
        self.channels = 1 if preprocess.channels == "grey" else 3
        for name, values in (("mean", preprocess.mean), ("std", preprocess.std)):
            if len(values) not in (1, self.channels):
                raise BadSamples(
                    f"is read as {preprocess.channels}, but preprocess.{name} has {len(values)} "
                    "values. Give one, or one for each channel."
                )

    def own_shapes(self) -> list[Shape]:
        """The shapes that a sample could have, if no resizing is to choose one."""
        if self.preprocess.resize != "none":
            return []
        width, height = self._decode(self.files[0]).size
        return [(height, width, self.channels), (self.channels, height, width)]

    def labels(self) -> Array | None:
        """Class ids, where every image lies in a folder that is named by one."""
        names = [file.relative_to(self.root).parent.name for file in self.files]
        if all(name.isdecimal() and len(name) < 7 for name in names) and len(set(names)) > 1:
            return np.array([int(name) for name in names])
        return None

    def column(self, name: str, shape: Shape, scratch: Path, limits: Limits) -> Column:
        height, width, is_planar = self._layout(name, shape)
        if len(self.files) * math.prod(shape) > limits.unpacked_bytes:
            raise TooLarge(f"decodes to more than {limits.unpacked_bytes:,} bytes. Send less.")
        with new_file(scratch) as spool:
            for file in self.files:
                spool.write(self._fit(file, (width, height)).tobytes())
        stored = (len(self.files), height, width, self.channels)
        pixels = on_disk(Path(spool.name), 0, stored, np.dtype(np.uint8))
        steps = self.preprocess

        def read(start: int, stop: int) -> Array:
            ordered = pixels.read(start, stop)[..., :: -1 if steps.channels == "bgr" else 1]
            real = (ordered * steps.scale - steps.mean) / steps.std
            return (np.moveaxis(real, -1, 1) if is_planar else real).reshape(-1, *shape)

        return Column((len(self.files), *shape), read)

    def _layout(self, name: str, shape: Shape) -> tuple[int, int, bool]:
        """Height, width, and whether the channels come first."""
        if len(shape) >= 2 and math.prod(shape[:-3]) == 1:
            first, middle, last = (1, *shape)[-3:]
            if last == self.channels:
                return first, middle, False
            if first == self.channels and not (len(shape) > 3 and last == 3):
                return middle, last, True
        raise BadSamples(
            f"is images with {self.channels} channel(s), as preprocess.channels is "
            f"{self.preprocess.channels!r}, but the input {name!r} has the shape {shape}. "
            "Change that option, or send arrays."
        )

    def _fit(self, file: Path, size: tuple[int, int]) -> Image.Image:
        image, bilinear = self._decode(file), Image.Resampling.BILINEAR
        if self.preprocess.resize == "stretch":
            return image.resize(size, bilinear)
        if self.preprocess.resize != "none":
            with self._refusing_damage(file):
                fit = ImageOps.fit if self.preprocess.resize == "crop" else ImageOps.pad
                return fit(image, size, bilinear)
        if image.size != size:
            raise BadSamples(
                f"has {self._name(file)} at {image.width}x{image.height} pixels, but the model "
                f"takes {size[0]}x{size[1]}. Set preprocess.resize to stretch, crop or pad."
            )
        return image

    def _decode(self, file: Path) -> Image.Image:
        with self._refusing_damage(file), Image.open(file, formats=_FORMATS) as stored:
            image = ImageOps.exif_transpose(stored)
            if image.mode == "I;16":  # Pillow would clip these to 255
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            if image.mode == "P":
                image = image.convert("RGBA")
            return image.convert("L" if self.channels == 1 else "RGB")

    def _is_image(self, file: Path) -> bool:
        with self._refusing_damage(file):
            try:
                Image.open(file, formats=_FORMATS).close()
            except UnidentifiedImageError:
                if file.suffix.lower() in _SUFFIXES:
                    raise ValueError("it is no JPEG, PNG, BMP or WebP") from None
                return False
        return True

    @contextmanager
    def _refusing_damage(self, file: Path) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            raise BadSamples(
                f"has an image that cannot be read, {self._name(file)}: "
                f"{str(error).rstrip('.')}. Replace or remove it."
            ) from None

    def _name(self, file: Path) -> str:
        return repr(str(file.relative_to(self.root)))
