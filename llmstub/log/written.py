"""The writer's own count of what it put in a log. It shows a loss even after the writer is dead."""

import os
from contextlib import suppress
from io import FileIO
from typing import NamedTuple

from llmstub.log.entry import LogEntry

_LINE = b"%19d %19d %19d %19d %19d\n"


class Written(NamedTuple):
    size: int = 0
    calls: int = 0
    problems: int = 0
    """The problems of this run."""
    whole_bodies_from: int = 0
    """The call after the last one whose body could not be kept or read."""
    whole_endings_from: int = 0
    """The call after the last one whose ending could not be written."""

    def with_line(self, entry: LogEntry, log_size: int) -> "Written":
        calls = entry.call + 1
        problems = self.problems + len(entry.problems)
        whole_bodies_from = self.whole_bodies_from if entry.is_whole else calls
        return Written(log_size, calls, problems, whole_bodies_from, self.whole_endings_from)


def read_written(path: str) -> Written:
    """All counts are 0 for a log that was copied without them, or is from an earlier release."""
    try:
        with open(path, "rb") as file:
            return Written(*map(int, file.read(200).split()))
    except (OSError, ValueError, TypeError):
        return Written()


class WrittenFile:
    """It has a fixed size and is written in place, so it still works on a full disk."""

    def __init__(self, path: str) -> None:
        self._file = FileIO(path, "r+" if os.path.exists(path) else "w")

    def save(self, written: Written) -> None:
        with suppress(OSError):  # A count that lags behind its log claims no loss.
            self._file.seek(0)
            self._file.write(_LINE % written)

    def close(self) -> None:
        self._file.close()
