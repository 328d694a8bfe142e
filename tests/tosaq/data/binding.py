"""Binds files, given by name and content, to a model's inputs."""

import tempfile
from pathlib import Path

import numpy as np
import pytest

from ir.errors import TosaqError
from ir.limits import Limits
from tosaq.data.samples import Port, SampleSource
from tosaq.options import Options


def source(scratch, files, role="calibration", limits=None, **options):
    if isinstance(files, dict):
        folder = Path(tempfile.mkdtemp(dir=scratch))
        for name, content in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        files = folder
    elif isinstance(files, str):
        files = files.encode()
    return SampleSource(files, role, Options(**options), scratch, limits or Limits())


def bound(scratch, files, shape, *more, dtype="f4", **options):
    return source(scratch, files, *more, **options).bind([Port("x", shape, np.dtype(dtype))])


def values(samples):
    return np.concatenate([x for (x,) in samples])


def refusal(*arguments, **options):
    with pytest.raises(TosaqError) as raised:
        bound(*arguments, **options)
    return raised.value


def said(samples, code="samples_prepared"):
    return dict(samples.warnings)[code]
