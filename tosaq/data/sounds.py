"""Turns sound files into samples: mono, at one rate, and in windows of the input's length."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import soundfile

from ir.limits import Limits
from ir.types import Array, Shape
from tosaq.data.archives import head_of, new_file
from tosaq.data.columns import BadSamples, Column, Note, TooLarge, on_disk, some_of, squeezed
from tosaq.options import HIGHEST_SAMPLE_RATE

_MAGIC = re.compile(rb"(RIFF|RIFX|RF64)....WAVE|fLaC", re.S)
_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a", ".aac")
_RECORDERS_RATE = 44_100  # and above: what devices save, and few models are trained at
_UNKNOWN_LENGTH = 0x7FFF_0000  # and above: what a program writes into a pipe's header
_PCM16 = 1 << 15


def has_sound_header(head: bytes) -> bool:
    return _MAGIC.match(head) is not None


def is_sound(file: Path) -> bool:
    """Also if it only claims to be, so that a damaged file is refused and not left out."""
    return file.suffix.lower() in _SUFFIXES or has_sound_header(head_of(file))


class Sounds:
    """The sound files under `root` that have these `names`, in that order."""

    def __init__(self, root: Path, names: list[str], rate: int | None, limits: Limits) -> None:
        self._root, self._names, self._limits = root, names, limits
        self._stated_rate = rate
        self._rates: dict[str, int] = {}
        self._frames: dict[str, int] = {}
        self._mixed = 0
        for name in names:
            with self._open(name) as file:
                self._rates[name], self._frames[name] = file.samplerate, file.frames
                self._mixed += file.channels > 1

    def own_shapes(self) -> list[Shape]:
        """Clips of one length say what an open input takes. A lone recording does not."""
        lengths = set(map(self._length, self._names))
        if len(lengths) > 1 or len(self._names) == 1:
            return []
        return [(*lengths,), (*lengths, 1), (1, *lengths)]

    def column(
        self, name: str, shape: Shape, is_real: bool, scratch: Path
    ) -> tuple[Column, list[Note]]:
        if len(squeezed(shape)) != 1:
            way_out = "Send its features as arrays, or put their computation into the model."
            if not squeezed(shape):
                way_out = "Give its length in the option input_shapes."
            raise BadSamples(
                f"is sound, but the input {name!r} has the shape {shape}, which is no single row "
                f"of audio samples. {way_out}"
            )
        size, most = math.prod(shape), self._limits.unpacked_bytes
        counts = {file: max(self._length(file) // size, 1) for file in self._names}
        if 4 * size * sum(counts.values()) > most:
            raise TooLarge(f"decodes to more than {most:,} bytes. Send less.")
        with new_file(scratch) as spool:
            for file, count in counts.items():
                sound = self._decode(file)[: count * size]
                if not is_real:
                    sound = np.rint(sound * _PCM16).clip(-_PCM16, _PCM16 - 1)
                spool.write(np.pad(sound, (0, count * size - len(sound))).astype("f4").tobytes())
        names = [file for file, count in counts.items() for _ in range(count)]
        windows = on_disk(Path(spool.name), 0, (len(names), *shape), np.dtype(np.float32))
        return replace(windows, names=names), list(self._account(size, len(names), is_real))

    @cached_property
    def rate(self) -> int:
        if self._stated_rate:
            return self._stated_rate
        (usual, _), *others = Counter(self._rates.values()).most_common()
        if others:
            examples = {rate: name for name, rate in reversed(self._rates.items())}
            found = [f"{name!r} at {rate} Hz" for rate, name in sorted(examples.items())[:4]]
            raise BadSamples(
                f"has sound at unlike rates: {', '.join(found)}. Set the option sample_rate to "
                f"the rate that the model was trained at; most files have {usual}.",
                {"sample_rate": usual},
            )
        return usual

    def _length(self, name: str) -> int:
        return math.ceil(self._frames[name] * self.rate / self._rates[name])

    def _decode(self, name: str) -> Array:
        with self._open(name) as file:
            if 4 * max(file.frames * file.channels, self._length(name)) > self._limits.tensor_bytes:
                raise TooLarge(
                    f"has {name!r}, which decodes to more than {self._limits.tensor_bytes:,} "
                    "bytes. Cut it into shorter files."
                )
            channels = file.read(file.frames, "float32", always_2d=True)
        if not np.isfinite(channels).all():
            raise BadSamples(f"holds NaN or infinity in {name!r}. Replace or remove it.")
        sound: Array = channels.mean(axis=1, dtype=np.float64).astype(np.float32)
        if self._rates[name] == self.rate:
            return sound
        from scipy.signal import resample_poly  # late: it takes a second to load

        return np.asarray(resample_poly(sound, self.rate, self._rates[name]))

    @contextmanager
    def _open(self, name: str) -> Iterator[soundfile.SoundFile]:
        def unreadable(cause: str) -> BadSamples:
            detail = f"has a sound file that cannot be read, {name!r}: {cause}."
            return BadSamples(f"{detail} Save it again as WAV, or remove it.")

        path = self._root / name
        if not has_sound_header(head := head_of(path)):
            raise unreadable("it is no WAV or FLAC")
        # libsndfile takes what is there. Some programs count the first 8 bytes into the length.
        stated = int.from_bytes(head[4:8], "little")
        if head.startswith(b"RIFF") and path.stat().st_size < stated < _UNKNOWN_LENGTH:
            raise unreadable("it is cut short")
        try:
            with (
                path.open("rb") as content,
                soundfile.SoundFile(content.fileno(), closefd=False) as file,
            ):
                if not file.frames:
                    raise unreadable("it is empty")
                if file.samplerate > HIGHEST_SAMPLE_RATE:
                    raise unreadable(f"it claims a rate of {file.samplerate} Hz")
                yield file
        except soundfile.LibsndfileError as error:
            raise unreadable(error.error_string.rstrip(".")) from None

    def _account(self, size: int, count: int, is_real: bool) -> Iterator[Note]:
        lengths = {name: self._length(name) for name in self._names}
        values = "-1 to 1" if is_real else "16-bit whole numbers"
        detail = (
            f"is {len(lengths)} sound file(s), cut into {count} window(s) of {size} values "
            f"({size / self.rate:.3g} s at {self.rate} Hz), as {values}."
        )
        if resampled := sum(rate != self.rate for rate in self._rates.values()):
            detail += f" {resampled} file(s) were resampled."
        if self._mixed:
            detail += f" {self._mixed} file(s) were mixed to mono."
        if short := [name for name, length in lengths.items() if length < size]:
            detail += f" Silence was added to the end of {some_of(short, 3)}."
        if rests := [
            length % size for length in lengths.values() if length > size and length % size
        ]:
            detail += (
                f" The ends of {len(rests)} file(s) fill no window, and are left out: "
                f"{sum(rests) / self.rate:.3g} s in all."
            )
        yield "samples_prepared", detail
        if self._stated_rate is None and self.rate >= _RECORDERS_RATE:
            detail = (
                f"is used at its own rate of {self.rate} Hz, which few models are trained at. "
                "Set the option sample_rate to the model's, such as 16000."
            )
            yield "sample_rate_assumed", detail
