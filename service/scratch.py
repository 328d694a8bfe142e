"""A process's own temporary folder, which the next process cleans if this one is killed."""

import fcntl
import itertools
import shutil
import tempfile
import uuid
from pathlib import Path


class Scratch:
    """Takes the first numbered folder under `root` that no live process has locked."""

    def __init__(self, root: Path) -> None:
        root.mkdir(parents=True, exist_ok=True)
        for number in itertools.count():
            self._lock = (root / f"{number}.lock").open("a+")
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                self._lock.close()
        self._folder = root / str(number)
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir(exist_ok=True)

        # The lock proves that the last holder is gone, so its jobs need not wait for a takeover.
        self._lock.seek(0)
        self.last_process_id, self.process_id = self._lock.read(), uuid.uuid4().hex
        self._lock.truncate(0)
        self._lock.write(self.process_id)
        self._lock.flush()

    def folder(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(dir=self._folder, ignore_cleanup_errors=True)
