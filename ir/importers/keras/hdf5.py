"""Copies the arrays and attributes of an HDF5 file into a new one, in a process of its own.

The HDF5 library may crash or never return on a damaged file, and follows links into other files.
So only this program reads the user's, and Keras reads the copy.
"""

import json
import resource
import subprocess
import sys
from pathlib import Path
from typing import Any

import h5py

_LEAST_SECONDS, _BYTES_A_SECOND = 10, 2 << 20  # of CPU time, which a sound file is far within
_OPTIMIZER = ("optimizer", "optimizer_weights")


class Unreadable(Exception):
    pass


class TooLarge(Exception):
    """At the array that it names."""


def copy(source: Path, target: Path, most_in_one: int, most_in_all: int) -> int:
    """Gives the number of values. The limits are in bytes."""
    seconds = _LEAST_SECONDS + source.stat().st_size // _BYTES_A_SECOND
    arguments = map(str, (source, target, most_in_one, most_in_all, seconds))
    done = subprocess.run([sys.executable, "-P", __file__, *arguments], capture_output=True)
    if done.returncode:
        raise Unreadable("the HDF5 library fails on it")
    match json.loads(done.stdout):
        case {"values": int(values)}:
            return values
        case {"too_large": name}:
            raise TooLarge(name)
        case outcome:
            raise Unreadable(outcome["fault"])


def _copy(source: Any, target: Any, most_in_one: int, most_in_all: int) -> int:
    links: dict[str, Any] = {}
    source.visititems_links(links.__setitem__)
    target.attrs.update(source.attrs)
    values = size = 0
    for name, link in links.items():
        if name.partition("/")[0] in _OPTIMIZER:
            continue
        item = source[name] if isinstance(link, h5py.HardLink) else None
        if isinstance(item, h5py.Group):
            target.create_group(name).attrs.update(item.attrs)
            continue
        if item is None or item.external or item.is_virtual:
            raise Unreadable(f"{name!r} is a link to data elsewhere")
        values, size = values + item.size, size + item.nbytes
        if item.nbytes > most_in_one or size > most_in_all:
            raise TooLarge(name)
        target.create_dataset(name, data=item[()]).attrs.update(item.attrs)
    return values


def _main(source: str, target: str, *numbers: str) -> dict[str, Any]:
    most_in_one, most_in_all, seconds = map(int, numbers)
    if resource.getrlimit(resource.RLIMIT_CPU)[1] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
    try:
        with h5py.File(source, locking=False) as old, h5py.File(target, "w", locking=False) as new:
            return {"values": _copy(old, new, most_in_one, most_in_all)}
    except TooLarge as error:
        return {"too_large": str(error)[:200]}
    except Exception as error:  # h5py has no exception of its own
        return {"fault": str(error.__cause__ or error)[:200]}


if __name__ == "__main__":
    print(json.dumps(_main(*sys.argv[1:])))
