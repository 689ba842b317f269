"""Reading a log, each time from where the last reading stopped."""

import codecs
import re
from collections.abc import Callable, Iterator
from typing import IO

from llmstub.core.errors import Unavailable
from llmstub.log.entry import LogEntry, whole_line
from llmstub.log.prefilter import Prefilter
from llmstub.log.source import Source, blocks
from llmstub.log.state import LogState
from llmstub.log.window import Since

# A smaller log is parsed whole, which also finds damage in it.
PREFILTER_FROM = 4 << 20

_CALL = re.compile(rb'\{"at":"[^"]*","method":"[A-Z]+","path":"[^"\\]*","call":([0-9]{1,18}),')


class Reader:
    """``on_restart`` is called when the entries that were read so far no longer count."""

    def __init__(
        self,
        source: Source,
        since: Since = None,
        prefilter: Prefilter | None = None,
        on_restart: Callable[[], None] = lambda: None,
    ) -> None:
        self.source = source
        self.since = since
        self.state = LogState()
        self.offset = 0
        self._prefilter = prefilter
        self._on_restart = on_restart
        self._first: int | None = None

    def skip_to_end(self) -> None:
        self.state, file = self.source.open(10**18)
        file.close()
        self.offset = self.state.size

    def restart(self) -> None:
        self.offset = 0
        self._on_restart()

    def read(self, from_start: bool = False) -> Iterator[LogEntry]:
        """The entries that are new. The log is opened at once, so ``state`` holds for them.

        With ``from_start`` the calls before ``since`` come too.
        """
        state, file = self.source.open(self.offset)
        if self.offset and (state.epoch != self.state.epoch or state.size < self.offset):
            file.close()
            self._first = None
            self.restart()
            return self.read(from_start)
        self.state = state
        return self._entries(file, from_start)

    def first_call(self) -> int:
        if not isinstance(self.since, str):
            return self.since or 0
        if self.state.load is None and self.since in ("load", "start"):
            raise Unavailable(
                f"No state beside {self.source.where} says where its {self.since} is.",
                "Give a call number, or copy the whole folder and not the log alone.",
            )
        if self._first is None:
            self._first = self.state.first_call(self.since)
        return self._first

    def last_load(self) -> int | None:
        """The number of the script that the last line played."""
        span = 1 << 16
        while True:
            start = max(0, self.state.size - span)
            with self.source.open(start)[1] as file:
                lines = file.read().split(b"\n")
            last = next(filter(None, map(whole_line, reversed(lines[bool(start) :]))), None)
            if last or not start:
                return last.get("load") if last else None
            span *= 4

    def _entries(self, file: IO[bytes], from_start: bool) -> Iterator[LogEntry]:
        with file:
            first = 0 if from_start else self.first_call()
            for block in blocks(file):
                yield from self._entries_in(block, first)
                self.offset += len(block)

    def _entries_in(self, block: bytes, first: int) -> Iterator[LogEntry]:
        lines = _lines(block)
        if self._prefilter and self.state.size >= PREFILTER_FROM:
            lines = self._prefilter.lines(block)
        for start, end in lines:
            if first and (head := _CALL.match(block, start)) and int(head[1]) < first:
                continue
            line = block[start:end].removeprefix(codecs.BOM_UTF8).strip(b" \t\r\n\x1a")
            if not line:
                continue
            try:
                entry = LogEntry.decode(line)
            except ValueError as error:
                raise self._damaged(self.offset + start, error) from None
            if entry.call >= first:
                yield entry

    def _damaged(self, offset: int, error: ValueError) -> Unavailable:
        number = 1
        with self.source.open(0)[1] as file:
            while offset and (block := file.read(min(offset, 1 << 20))):
                number += block.count(b"\n")
                offset -= len(block)
        return Unavailable(
            f"{self.source.where}, line {number} cannot be read: {error}.",
            "Mend or remove that line, or set the log aside with `llmstub serve --fresh`.",
        )


def _lines(block: bytes) -> Iterator[tuple[int, int]]:
    start = 0
    while start < len(block):
        end = block.find(b"\n", start) + 1 or len(block)
        yield start, end
        start = end
