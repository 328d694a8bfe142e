"""Turns a folder of image files into samples, exactly as the option `preprocess` states."""

import math
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import (
    BmpImagePlugin,
    Image,
    ImageFile,
    ImageOps,
    JpegImagePlugin,
    PngImagePlugin,
    WebPImagePlugin,
)

from ir.limits import Limits
from ir.types import Array, Shape
from tosaq.data.archives import head_of, new_file
from tosaq.data.columns import BadSamples, Column, TooLarge, on_disk
from tosaq.options.preprocess import Preprocess

# Image.open would call a large photograph an attack, by a limit that is global to the process.
_READERS: dict[bytes, type[ImageFile.ImageFile]] = {
    rb"\xff\xd8\xff": JpegImagePlugin.JpegImageFile,
    rb"\x89PNG": PngImagePlugin.PngImageFile,
    rb"BM.{12}.\0\0\0": BmpImagePlugin.BmpImageFile,
    rb"RIFF....WEBP": WebPImagePlugin.WebPImageFile,
}
_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".heic", ".avif", ".tif", ".tiff")
_DAMAGE = (OSError, SyntaxError, ValueError, TypeError, struct.error, Image.DecompressionBombError)
_BYTES_A_PIXEL = 4  # as Pillow holds colour
_LARGE_PIXELS = 90_000_000  # past this, one decoded copy takes more than a third of a gigabyte


def is_image(file: Path) -> bool:
    """Also if it only claims to be one, so that a damaged image is refused and not left out."""
    return file.suffix.lower() in _SUFFIXES or reader_for(head_of(file)) is not None


def reader_for(head: bytes) -> type[ImageFile.ImageFile] | None:
    return next((kind for magic, kind in _READERS.items() if re.match(magic, head, re.S)), None)


class Images:
    """The image files under `root` that have these `names`, in that order."""

    def __init__(
        self, root: Path, names: list[str], preprocess: Preprocess | None, limits: Limits
    ) -> None:
        self.root, self.names, self._limits = root, names, limits
        self._stated = preprocess
        self.channels = 1 if preprocess and preprocess.channels == "grey" else 3

    @cached_property
    def preprocess(self) -> Preprocess:
        if (preprocess := self._stated) is None:
            raise BadSamples(
                "is images, so the option `preprocess` must state how the model's inputs were "
                'made, for example {"resize": "stretch", "scale": 0.00392157, "channels": "rgb"} '
                "for values of 0 to 1."
            )
        for name, values in (("mean", preprocess.mean), ("std", preprocess.std)):
            if len(values) not in (1, self.channels):
                raise BadSamples(
                    f"is read as {preprocess.channels}, but preprocess.{name} has {len(values)} "
                    "values. Give one, or one for each channel."
                )
        return preprocess

    def own_shapes(self) -> list[Shape]:
        """The shapes that a sample could have, if no resizing is to choose one."""
        if self.preprocess.resize != "none":
            return []
        width, height = self._decode(self.names[0]).size
        return [(height, width, self.channels), (self.channels, height, width)]

    def column(self, name: str, shape: Shape, scratch: Path) -> Column:
        steps, most = self.preprocess, self._limits.unpacked_bytes
        height, width, is_planar = self._layout(name, shape)
        if len(self.names) * math.prod(shape) > most:
            raise TooLarge(f"decodes to more than {most:,} bytes. Send less.")

        def in_model_order(values: Array) -> Array:
            return np.moveaxis(values, -1, 0) if is_planar else values

        with new_file(scratch) as spool:
            for file in self.names:
                image = np.atleast_3d(np.asarray(self._fit(file, (width, height))))
                ordered = image[..., ::-1] if steps.channels == "bgr" else image
                spool.write(in_model_order(ordered).tobytes())
        pixels = on_disk(Path(spool.name), 0, (len(self.names), *shape), np.dtype(np.uint8))
        # Spread along a row, since NumPy is several times slower over an inner axis of three.
        mean, std = (
            in_model_order(np.broadcast_to(values, (1, width, self.channels))).copy()
            for values in (steps.mean, steps.std)
        )
        layout = (self.channels, height, width) if is_planar else (height, width, self.channels)

        def read(start: int, stop: int) -> Array:
            real: Array = pixels.read(start, stop).reshape(-1, *layout) * steps.scale
            real -= mean
            real /= std
            return real.reshape(-1, *shape)

        return Column(pixels.shape, read, names=self.names)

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

    def _fit(self, file: str, size: tuple[int, int]) -> Image.Image:
        image, bilinear = self._decode(file, size), Image.Resampling.BILINEAR
        if self.preprocess.resize == "stretch":
            return image.resize(size, bilinear)
        if self.preprocess.resize != "none":
            with self._refusing_damage(file):
                fit = ImageOps.fit if self.preprocess.resize == "crop" else ImageOps.pad
                return fit(image, size, bilinear)
        if image.size != size:
            raise BadSamples(
                f"has {file!r} at {image.width}x{image.height} pixels, but the model "
                f"takes {size[0]}x{size[1]}. Set preprocess.resize to stretch, crop or pad."
            )
        return image

    def _decode(self, file: str, wanted: tuple[int, int] | None = None) -> Image.Image:
        with self._refusing_damage(file), self._open(file) as stored:
            pixels, most = stored.width * stored.height, self._limits.tensor_bytes // _BYTES_A_PIXEL
            if pixels > most:
                raise TooLarge(
                    f"has {file!r} at {stored.width}x{stored.height} pixels, and the limit on a "
                    f"tensor's bytes allows {most:,} pixels. Scale that image down."
                )
            if pixels > _LARGE_PIXELS and wanted and self.preprocess.resize != "none":
                # A JPEG can be decoded at down to an eighth, which leaves enough to resize from.
                stored.draft(None, (4 * max(wanted),) * 2)
            image = ImageOps.exif_transpose(stored)
            if image.mode == "I;16":  # Pillow would clip these to 255
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            if image.mode == "P":
                image = image.convert("RGBA")
            return image.convert("L" if self.channels == 1 else "RGB")

    def _open(self, file: str) -> ImageFile.ImageFile:
        if (reader := reader_for(head_of(self.root / file))) is None:
            raise ValueError("it is no JPEG, PNG, BMP or WebP")
        return reader(self.root / file)

    @contextmanager
    def _refusing_damage(self, file: str) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            raise BadSamples(
                f"has an image that cannot be read, {file!r}: "
                f"{str(error).rstrip('.')}. Replace or remove it."
            ) from None
