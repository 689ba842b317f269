"""One writer a name. The kernel drops the lock with its process, so none is ever stale."""

import inspect
import os
from typing import Any

from filelock import FileLock, Timeout

from llmstub.core.errors import Unavailable
from llmstub.sink.files import Files

# Newer versions of filelock would otherwise fall back to a lock that outlives kill -9, and delete
# the lock file. Older ones do neither, and lack these arguments.
_WANTED = {"thread_local": False, "fallback_to_soft": False, "preserve_lock_file": True}
_KNOWN = inspect.signature(FileLock.__init__).parameters
_OPTIONS: dict[str, Any] = {name: value for name, value in _WANTED.items() if name in _KNOWN}


class Taken(Unavailable):
    """Another server writes this name."""


class Lock:
    def __init__(self, files: Files) -> None:
        self._path = files.path("lock")
        os.makedirs(files.dir, exist_ok=True)
        # A folder with other files in it is not ours to hide from git.
        if not os.path.isdir(os.path.dirname(files.folder)) and not os.listdir(files.dir):
            with open(os.path.join(files.dir, ".gitignore"), "w") as file:
                file.write("*\n")
        os.makedirs(files.folder, exist_ok=True)
        self._lock = FileLock(self._path, **_OPTIONS)
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise Taken(
                f"The stub {files.name!r} is already served from {files.dir}.",
                "Swap its script with --step or --script, or end it with `llmstub stop`.",
            ) from None
        self._inode = os.stat(self._path).st_ino

    def is_held(self) -> bool:
        """False once its file was deleted, as it then keeps nobody out."""
        return os.path.exists(self._path) and os.stat(self._path).st_ino == self._inode

    def release(self) -> None:
        self._lock.release()
