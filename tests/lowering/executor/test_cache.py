"""Numba's cache saves time, and never fails a job."""

import errno

import numba
import pytest
from numba.core.caching import IndexDataCacheFile

from lowering.tosa.executor import compiled


def double(x):
    return 2 * x


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    """Makes the kernel anew, as another process would."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compiled, "_KERNELS", [])
    return lambda: compiled.compiled(numba.int64)(double)


@pytest.mark.parametrize("content", [b"", b"no pickle"])
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_cache_is_written_again(kernel, tmp_path, suffix, content):
    assert kernel()(2) == 4
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(content)
    assert kernel()(3) == 6
    later = kernel()
    assert later(4) == 8
    assert later._dispatcher.stats.cache_hits


def test_a_full_disk_only_leaves_the_kernel_uncached(kernel, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "_open_for_write", refuse)
    assert kernel()(2) == 4
