"""The log as a file that holds whole lines only."""

import codecs
import errno
import json
import os
import re
from io import FileIO
from typing import Any

from llmstub.log.entry import whole_line
from llmstub.log.journal import append_whole, lines_backwards

_BLOCK = 1 << 16
# How every line begins, with 0 for each digit.
_OPENING = b'{"at":"0000-00-00T00:00:00Z","method":"'


def is_foreign(path: str) -> bool:
    """Whether a file has something in it that no stub wrote."""
    return bool(_head(path)) and not holds_calls(path)


def holds_calls(path: str) -> bool:
    """Whether a file begins as a log does. Its first line may be damaged, torn or very long."""
    head = _head(path)
    lines = head.split(b"\n", 3)[:3]
    if any("path" in (whole_line(line) or ()) for line in lines):
        return True
    try:
        json.loads(lines[0])
    except (ValueError, RecursionError):
        return bool(head) and _OPENING.startswith(re.sub(rb"\d", b"0", head[: len(_OPENING)]))
    return False


def _head(path: str) -> bytes:
    if not os.path.isfile(path):
        return b""
    with open(path, "rb") as file:
        head = file.read(_BLOCK)
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # PowerShell saves so.
        head = head.decode("utf-16", "replace").encode()
    return head.removeprefix(codecs.BOM_UTF8).strip()


class LogFile:
    """Opening reads the last line alone, so it takes as long on a huge log as on an empty one."""

    def __init__(self, path: str, torn_path: str) -> None:
        if is_foreign(path):  # It took the log's place while the stub ran.
            raise OSError(errno.EEXIST, "another file has taken its place", path)
        self._path = path
        self._file = FileIO(path, "a+")
        try:
            self._mend(torn_path)
            self.last = self._last_entry()
            self.calls: int = self.last["call"] + 1 if self.last else self.count_lines()
        except BaseException:
            self._file.close()
            raise
        status = os.fstat(self._file.fileno())
        self._inode, self.size = status.st_ino, status.st_size

    def is_current(self) -> bool:
        """False once the file was deleted, moved or changed: a write would then go nowhere."""
        try:
            status = os.stat(self._path)
        except OSError:
            return False
        return status.st_size == self.size and status.st_ino == self._inode

    def append(self, line: bytes) -> None:
        append_whole(self._file, line, self.size)
        self.size += len(line)
        self.calls += 1

    def close(self) -> None:
        self._file.close()

    def _mend(self, torn_path: str) -> None:
        """Finish a last line that lacks only its newline, and move a torn one away."""
        self._file.seek(0)
        if b"\0" in self._file.read(4):
            raise OSError(errno.EILSEQ, "it is not UTF-8; --fresh sets it aside", self._path)
        tail = next(lines_backwards(self._file))
        if whole_line(tail):
            self._file.write(b"\n")
        elif tail:
            with open(torn_path, "ab") as torn:
                torn.write(tail + b"\n")
            self._file.truncate(self._file.seek(-len(tail), os.SEEK_END))

    def _last_entry(self) -> dict[str, Any] | None:
        """Its body, which may be large, is not kept."""
        entry = whole_line(next(filter(bytes.strip, lines_backwards(self._file)), b""))
        return entry and {key: entry.get(key) for key in ("call", "load", "next")}

    def count_lines(self) -> int:
        with open(self._path, "rb") as file:
            return sum(1 for line in file if line.strip())
