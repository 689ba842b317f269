"""The log as a file that holds whole lines only."""

import errno
import os
from io import FileIO
from typing import Any

from llmstub.sink.entry import whole_line

_BLOCK = 1 << 16


class LogFile:
    """Opening reads the last line alone, so it takes as long on a huge log as on an empty one."""

    def __init__(self, path: str, torn_path: str) -> None:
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
        """There is no fsync, as a finished write outlives the process that made it."""
        try:
            written = self._file.write(line)
            while written < len(line):
                written += self._file.write(memoryview(line)[written:])
        except OSError:
            self._file.truncate(self.size)
            raise
        self.size += written
        self.calls += 1

    def close(self) -> None:
        self._file.close()

    def _read(self, start: int, end: int) -> bytes:
        self._file.seek(start)
        return self._file.read(end - start)

    def _line_start(self, end: int) -> int:
        while end:
            start = max(0, end - _BLOCK)
            found = self._read(start, end).rfind(b"\n")
            if found >= 0:
                return start + found + 1
            end = start
        return 0

    def _mend(self, torn_path: str) -> None:
        """Finish a last line that lacks only its newline, and move a torn one away."""
        if b"\0" in self._read(0, 4):
            raise OSError(errno.EILSEQ, "it is not UTF-8; --fresh sets it aside", self._path)
        size = self._file.seek(0, os.SEEK_END)
        start = self._line_start(size)
        if start == size:
            return
        tail = self._read(start, size)
        if whole_line(tail):
            self._file.write(b"\n")
            return
        with open(torn_path, "ab") as torn:
            torn.write(tail + b"\n")
        self._file.truncate(start)

    def _last_entry(self) -> dict[str, Any] | None:
        end = self._file.seek(0, os.SEEK_END)
        while end:
            start = self._line_start(end - 1)
            line = self._read(start, end)
            if line.strip():
                entry = whole_line(line)  # Its body, which may be large, is not kept.
                return entry and {key: entry.get(key) for key in ("call", "load", "next")}
            end = start
        return None

    def count_lines(self) -> int:
        with open(self._path, "rb") as file:
            return sum(1 for line in file if line.strip())
