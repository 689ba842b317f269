"""Reading a log, each time from where the last reading stopped."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator

from llmstub.core.errors import Unavailable, UsageError
from llmstub.core.text import quote
from llmstub.sink.entry import Request
from llmstub.sink.prefilter import Prefilter
from llmstub.sink.source import Marks, Source, blocks

# A smaller log is parsed whole, which also finds damage in it.
PREFILTER_FROM = 4 << 20

_CALL = re.compile(rb'\{"at":"[^"]*","method":"[A-Z]+","path":"[^"\\]*","call":([0-9]{1,18}),')

Since = str | int | None
"""A call number, or a mark: ``start``, ``load`` or ``run``."""


def checked_since(since: str) -> Since:
    if since in ("start", "load"):
        return since
    if not re.fullmatch("[0-9]{1,18}", since):
        raise UsageError(f"since must be start, load or a call number, not {quote(since, 60)}.")
    return int(since)


class Reader:
    def __init__(
        self, source: Source, since: Since = None, prefilter: Prefilter | None = None
    ) -> None:
        self.source, self.since, self._prefilter = source, since, prefilter
        self.marks = Marks()
        self.offset = 0
        self.restarts = 0
        """How often the log began anew while it was being read."""
        self._first: int | None = None

    def skip_to_end(self) -> None:
        self.marks, file = self.source.open(10**18)
        file.close()
        self.offset = self.marks.size

    def rewind(self) -> None:
        self.offset, self.restarts = 0, self.restarts + 1

    def new(self, skip: bool = True) -> Iterator[Request]:
        """Opens the log at once, so ``marks`` and ``restarts`` hold for what it yields.

        Without ``skip`` it also yields the calls before ``since``.
        """
        marks, file = self.source.open(self.offset)
        if self.offset and (marks.epoch != self.marks.epoch or marks.size < self.offset):
            file.close()
            self._first = None
            self.rewind()
            return self.new(skip)
        self.marks = marks

        def requests() -> Iterator[Request]:
            with file:
                first = self.first_call() if skip else 0
                for block in blocks(file):
                    yield from self._requests(block, first)
                    self.offset += len(block)

        return requests()

    def first_call(self) -> int:
        if not isinstance(self.since, str):
            return self.since or 0
        if self.marks.load is None and self.since != "run":
            raise Unavailable(
                f"No state beside {self.source.where} says where its {self.since} is.",
                "Give a call number, or copy the whole folder and not the log alone.",
            )
        if self._first is None:
            self._first = getattr(self.marks, "loaded" if self.since == "load" else self.since)
        return self._first or 0

    def _requests(self, block: bytes, first: int) -> Iterator[Request]:
        large = self.marks.size >= PREFILTER_FROM
        for start, end in (
            self._prefilter.lines(block) if self._prefilter and large else _lines(block)
        ):
            if first and (head := _CALL.match(block, start)) and int(head[1]) < first:
                continue
            if not (line := block[start:end].removeprefix(b"\xef\xbb\xbf").strip(b" \t\r\n\x1a")):
                continue
            try:
                request = Request(line)
            except ValueError as error:
                raise self._damaged(self.offset + start, error) from None
            if request.call >= first:
                yield request

    def _damaged(self, offset: int, error: ValueError) -> Unavailable:
        number = 1
        with self.source.open(0)[1] as file:
            while offset and (block := file.read(min(offset, 1 << 20))):
                number, offset = number + block.count(b"\n"), offset - len(block)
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


def pauses(seconds: float) -> Iterator[float]:
    """How long to pause before each further look, until the time is up."""
    deadline, pause = time.monotonic() + seconds, 0.002
    while (left := deadline - time.monotonic()) > 0:
        yield min(pause, left)
        pause = min(pause * 1.5, 0.05)
