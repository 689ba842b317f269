"""Where a log is read from. ``client.Remote`` is the same for a server's URL."""

import codecs
import io
import os
import threading
from collections.abc import Iterator
from typing import IO, Any, Protocol

from llmstub.core.errors import NotFound, Unavailable, reason
from llmstub.core.text import suggest
from llmstub.log.entry import whole_line
from llmstub.log.files import Files, logged_names
from llmstub.log.state import PARSING, LogState
from llmstub.log.written import read_written

_BLOCK = 1 << 18


class Source(Protocol):
    name: str
    where: str

    def open(self, offset: int) -> tuple[LogState, IO[bytes]]: ...

    def events(self) -> list[dict[str, Any]]: ...

    def catch_up(self) -> str | None:
        """Let a live server log all that was sent to it, unless ``open`` does. Returns its id."""


class LocalSource:
    def __init__(self, files: Files) -> None:
        self.files = files
        self.name = files.name
        self.where = files.log
        self._events: list[dict[str, Any]] = []
        self._event_lines = b""
        """The lines that those were read from."""
        self._reading_events = threading.Lock()

    def open(self, offset: int) -> tuple[LogState, IO[bytes]]:
        state = self.files.read_state()
        if self._has_died_parsing():
            state = state._replace(missing=state.missing + 1)
        written = read_written(self.files.written)  # The log is never behind an earlier count.
        try:
            file: IO[bytes] = open(self.files.log, "rb")  # noqa: SIM115
            if file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):  # PowerShell saves so.
                with file:
                    file.seek(0)
                    file = io.BytesIO(file.read().decode("utf-16").encode())
        except FileNotFoundError:
            known = suggest(self.name, logged_names(self.files.dir))
            raise NotFound(
                f"There is no log for the stub {self.name!r} in {self.files.dir}.",
                f"{known} Check --name and --dir.".lstrip(),
            ) from None
        except (OSError, UnicodeError) as error:
            raise Unavailable(f"Cannot read {self.files.log}: {reason(error)}.") from None
        size = file.seek(0, os.SEEK_END)
        if size < written.size:
            file.seek(0)
            calls = min(written.calls, read_written(self.files.written).calls)
            if (gone := calls - sum(1 for line in file if line.rstrip().endswith(b"}"))) > 0:
                state = state.with_removed(gone, written.problems)
        file.seek(min(offset, size))
        state = state._replace(
            size=size,
            whole_bodies_from=written.whole_bodies_from,
            whole_endings_from=written.whole_endings_from,
        )
        return state, file

    def _has_died_parsing(self) -> bool:
        marker = self.files.path(PARSING)
        return os.path.exists(marker) and not self.catch_up() and os.path.exists(marker)

    def catch_up(self) -> str | None:
        from llmstub.log import live  # Most readings need no socket, which is slow to import.

        return live.catch_up(self.files.read_state())

    def events(self) -> list[dict[str, Any]]:
        """Only new lines are parsed, because a view that follows a log asks again and again."""
        try:
            with open(self.files.events, "rb") as file:
                lines = file.read()
        except OSError:
            return []
        with self._reading_events:
            if not lines.startswith(self._event_lines):
                self._events, self._event_lines = [], b""
            *whole, unfinished = lines[len(self._event_lines) :].split(b"\n")
            self._events += filter(None, map(whole_line, whole))
            self._event_lines = lines.removesuffix(unfinished)
            return [*self._events, *filter(None, [whole_line(unfinished)])]


def blocks(file: IO[bytes]) -> Iterator[bytes]:
    """The file in pieces of whole lines. An unfinished last line is left out."""
    while block := file.read(_BLOCK):
        if not block.endswith(b"\n"):
            block += file.readline()
        if block.endswith(b"\n"):
            yield block
            continue
        end = block.rfind(b"\n") + 1
        # An editor may drop the last newline; that leaves a line finished all the same.
        yield block if block.rstrip().endswith(b"}") and whole_line(block[end:]) else block[:end]
        return
