"""The headers of kernels/, which go into every bundle as they are."""

from functools import cache
from importlib import resources


@cache
def kernel_files() -> dict[str, str]:
    folder = resources.files(__package__) / "kernels"
    names = sorted(file.name for file in folder.iterdir())
    return {f"kernels/{name}": (folder / name).read_text() for name in names}
