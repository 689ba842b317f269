"""Keeping a log's lines for later. A long run's log is far too large to hold as parsed requests."""

import tempfile
import threading
import weakref
from collections.abc import Iterator
from typing import IO

from llmstub.core import limits
from llmstub.core.errors import Unavailable, reason
from llmstub.log.entry import LogEntry

# Parsed, a line takes about four times its size.
_BYTES_IN_MEMORY = 4 * limits.MB


class Spool:
    """A list of entries. The first stay in memory, and the rest go to a file that has no name."""

    def __init__(self) -> None:
        self._kept: list[LogEntry | tuple[int, int]] = []
        """An entry, or its offset and size in the file."""
        self._size = 0
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    def append(self, entry: LogEntry) -> int:
        """Returns the entry's index."""
        with self._lock:
            self._size += len(entry.line)
            self._kept.append(entry if self._size <= _BYTES_IN_MEMORY else self._write(entry.line))
            return len(self._kept) - 1

    def _write(self, line: bytes) -> tuple[int, int]:
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(prefix="llmstub-")  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            offset = self._file.seek(0, 2)
            self._file.write(line)
            self._file.flush()
        except OSError as error:
            raise Unavailable(f"Cannot write to a temporary file: {reason(error)}.") from None
        return offset, len(line)

    def __len__(self) -> int:
        return len(self._kept)

    def __getitem__(self, index: int) -> LogEntry:
        kept = self._kept[index]
        if isinstance(kept, LogEntry):
            return kept
        assert self._file
        offset, size = kept
        with self._lock:
            self._file.seek(offset)
            line = self._file.read(size)
        return LogEntry.decode(line)

    def __iter__(self) -> Iterator[LogEntry]:
        return (self[index] for index in range(len(self)))
