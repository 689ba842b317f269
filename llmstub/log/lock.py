"""One writer a name. The kernel drops the lock with its process, so none is ever stale.

filelock would do this, but agents pin ranges of it that no one declaration leaves untouched.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path
from weakref import WeakSet

from llmstub.core.errors import Unavailable, UsageError
from llmstub.log import git
from llmstub.log.files import DEFAULT_DIR, Files
from llmstub.log.logfile import is_foreign

if sys.platform == "win32":
    import msvcrt

    def _lock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
else:
    import fcntl

    def _lock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def _forget_in_child() -> None:
        """A forked child that outlived its parent would otherwise keep the parent's locks."""
        for lock in list(_LOCKS):
            lock.release()

    os.register_at_fork(after_in_child=_forget_in_child)

_LOCKS: "WeakSet[Lock]" = WeakSet()


class Taken(Unavailable):
    """Another server writes this name."""


class Lock:
    def __init__(self, files: Files) -> None:
        self._path = files.path("lock")
        if is_foreign(files.log):
            raise UsageError(
                f"{files.log} is not a log of llmstub's, so it is left as it is.",
                "Choose another --name or --dir, or move that file.",
            )
        _make_folders(files)
        self._file = open(self._path, "ab", buffering=0)  # noqa: SIM115
        try:
            _lock(self._file.fileno())
        except OSError as error:
            self._file.close()
            if not isinstance(error, BlockingIOError | PermissionError):
                raise
            raise Taken(
                f"The stub {files.name!r} is already served from {files.dir}.",
                "Swap its script with --step or --script, or end it with `llmstub stop`.",
            ) from None
        self._inode = os.fstat(self._file.fileno()).st_ino
        _LOCKS.add(self)

    def is_held(self) -> bool:
        """False once its file was deleted, as it then keeps nobody out."""
        return os.path.exists(self._path) and os.stat(self._path).st_ino == self._inode

    def release(self) -> None:
        self._file.close()


def _make_folders(files: Files) -> None:
    """The folder of the logs alone says who may read them: a new one is private.

    What is in it has the usual modes, so that a volume can be read under another user's id.
    """
    dir = Path(files.dir)
    with suppress(FileExistsError):
        dir.mkdir(0o700, parents=True)
        if dir.name == DEFAULT_DIR:  # All in it is ours, and a list would grow with each run.
            (dir / ".gitignore").write_bytes(b"*\n")
    with suppress(OSError):  # A list that cannot be written is no reason not to serve.
        git.ignore(files)
    os.makedirs(files.folder, exist_ok=True)
