"""The one way to write a file that the user names: whole or not at all, and never over a log."""

import errno
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from llmstub.core.errors import Unavailable, UsageError, reason
from llmstub.log.files import holds_calls


class UserFile:
    """A path is refused when this is made, before any long work, and again when it is written.

    ``of_calls`` says that log lines will be written, so a file that holds some may be replaced.
    """

    def __init__(self, path: str, flag: str, of_calls: bool = False) -> None:
        if not path:
            raise UsageError(f"{flag} is empty.")
        self.path = os.path.abspath(path)
        self.real = Path(os.path.realpath(path))
        self.spare = self.real.parent / f".llmstub-{os.urandom(6).hex()}.new"
        """It is written first, and then takes the file's place."""
        self._flag = flag
        self._of_calls = of_calls
        with self._explained():
            self._refuse_a_log()

    @property
    def is_stream(self) -> bool:
        """A pipe, a device or this process's own output takes bytes, and cannot be replaced."""
        if not os.path.exists(self.path) or os.path.isdir(self.path):
            return False
        return bool(self._own_output()) or not self.real.is_file()

    def write(self, pieces: Iterable[bytes], start: int = 0) -> str:
        """With ``start``, the pieces follow that many bytes which the spare already has."""
        with self._explained():
            self._refuse_a_log()
            if self.is_stream:
                # Opened anew, redirected output would be written over by what is printed next.
                own = self._own_output()
                with open(own or self.path, "wb", closefd=not own) as file:
                    file.writelines(pieces)
            else:
                self._replace(pieces, start)
        return self.path

    def _replace(self, pieces: Iterable[bytes], start: int) -> None:
        old = self.real.stat() if os.path.lexists(self.real) else None
        if old and not os.access(self.real, os.W_OK):  # A rename would not ask.
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        self.real.parent.mkdir(parents=True, exist_ok=True)
        try:
            with self.spare.open("r+b" if start else "wb") as file:
                if old:
                    with suppress(OSError, AttributeError):  # Only root may, and not on Windows.
                        os.chown(self.spare, old.st_uid, old.st_gid)
                    shutil.copymode(self.real, self.spare)
                file.seek(start)
                file.writelines(pieces)
                file.truncate()
            self.spare.replace(self.real)
        finally:
            self.spare.unlink(missing_ok=True)

    def _own_output(self) -> int | None:
        status = os.stat(self.path)
        return next((fd for fd in (1, 2) if os.path.samestat(status, os.fstat(fd))), None)

    def _refuse_a_log(self) -> None:
        is_stubs = _is_a_stubs(Path(self.path)) or _is_a_stubs(self.real)
        if is_stubs or (not self._of_calls and holds_calls(self.path)):
            raise UsageError(
                f"{self._flag} names {self.path}, a stub's log or state, which would be lost.",
                "Name another file.",
            )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Unavailable(f"Cannot write {self.path}: {reason(error)}.") from None


def _is_a_stubs(path: Path) -> bool:
    """Whether it is a log with its state beside it, or is in that state but not the work folder."""
    if path.suffix == ".jsonl" and _is_state(path.parent / "_state" / path.stem):
        return True
    return any(_is_state(each) and not path.is_relative_to(each / "work") for each in path.parents)


def _is_state(folder: Path) -> bool:
    names = ("events.jsonl", "state.json")  # Release 0.1.0 wrote the second.
    return folder.parent.name == "_state" and any(os.path.exists(folder / name) for name in names)
