"""``Log``, the one reader: entries and events, each time from where the last reading stopped."""

import codecs
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import IO, NamedTuple, Self

from llmstub.core.errors import Unavailable, UsageError
from llmstub.core.text import count, quote
from llmstub.log.entry import LogEntry, whole_line
from llmstub.log.source import Source, blocks
from llmstub.log.state import Counters, Event, HangUps, Since, State, Window

# A smaller log is parsed whole, which also finds damage in it.
PREFILTER_FROM = 4 << 20

_CALL = re.compile(rb'\{"at":"[^"]*","method":"[A-Z]+","path":"[^"\\]*","call":([0-9]{1,18}),')
_PAST_THE_END = 10**18
_MAKE_ROOM = "Make room on the disk, and start again with --fresh."

_NEVER_ESCAPED = r"[A-Za-z0-9 _.,:;!?()#$%*@-]+"
_PLAIN_IN_THE_LOG = '[^"\\\\\x00-\x1f\ud800-\udfff]+'
# A text with a quote may match the body as JSON, where spaces and numbers are spelt freely.
_WORDS = "[A-Za-z_]{2,}|[^\x00-\x7f\ud800-\udfff]+"


class Mark(NamedTuple):
    """A place in a log, with the losses from before it. ``Mark()`` is the start of any log."""

    epoch: str = ""
    offset: int = 0
    event: int = 0
    """The lowest ``seq`` of an event after it."""
    missing: int = 0
    removed_calls: int = 0
    whole_bodies_from: int = 0

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read what ``str`` wrote."""
        if not re.fullmatch(r"[0-9a-f]*(\.[0-9]{1,18}){5}", text):
            hint = "Give one as the server sent it."
            raise UsageError(f"{quote(text, 60)} is not a mark.", hint)
        epoch, *numbers = text.split(".")
        return cls(epoch, *map(int, numbers))

    def __str__(self) -> str:
        return ".".join(map(str, self))


class Gap(NamedTuple):
    """Something that a log lacks."""

    message: str
    hint: str

    def error(self, what: str) -> Unavailable:
        return Unavailable(f"{self.message}, so {what} cannot be told.", self.hint)


class Log:
    """The part of a log that is in the window ``since``, and after a mark.

    ``on_restart`` is called when what was read so far no longer counts.
    """

    def __init__(
        self,
        source: Source,
        since: Since = None,
        *,
        after: Mark | None = None,
        prefilter: "Prefilter | None" = None,
        on_restart: Callable[[], None] = lambda: None,
    ) -> None:
        self.source = source
        self.since = since
        self._after = after or Mark()
        self.state = State(self._after.epoch)
        self.counters = Counters()
        """This and ``state`` are as of the last reading."""
        self._first_state: State | None = None
        """The windows are those of the first reading, so that a later load drops no call."""
        self._offset = self._after.offset
        self._next_event = 0
        self._prefilter = prefilter
        self._on_restart = on_restart

    # Reading

    def read(self) -> Iterator[LogEntry]:
        """The entries that are new. The log is opened at once, so ``state`` holds for them."""
        state, counters, file = self.source.open(self._offset)
        has_started_over = state.epoch != self.state.epoch or counters.size < self._offset
        if has_started_over and (self._offset or self._next_event):
            file.close()
            self._first_state = None
            self.restart()
            return self.read()
        self._take(state, counters)
        return self._entries(file)

    def news(self) -> tuple[Iterator[LogEntry], list[Event]]:
        """The entries and the events that are new."""
        # The events are read first, so that none is ahead of the calls that came before it.
        events, epoch = self.source.events(), self.state.epoch
        entries = self.read()
        if epoch and epoch != self.state.epoch:
            events = self.source.events()
        new = [event for event in self._in_window(events) if event["seq"] >= self._next_event]
        if new:
            self._next_event = new[-1]["seq"] + 1
        return entries, new

    def look(self) -> Self:
        """Read the state and the counters, and no line."""
        state, counters, file = self.source.open(_PAST_THE_END)
        file.close()
        self._take(state, counters)
        return self

    def skip_to_end(self) -> Self:
        self._offset = self.look().counters.size
        return self

    def restart(self) -> None:
        self._offset = self._next_event = 0
        self._on_restart()

    def _take(self, state: State, counters: Counters) -> None:
        self.state, self.counters = state, counters
        if self._first_state is None or self._first_state.epoch != state.epoch:
            self._first_state = state

    def events(self) -> list[Event]:
        """All those in the window, whether new or not."""
        return self._in_window(self.source.events())

    def mark(self, event: int | None = None) -> Mark:
        """The place after the lines that were read, and before ``event`` or else the next one."""
        if event is None:
            event = max((each["seq"] + 1 for each in self.source.events()), default=0)
        state, counters = self.state, self.counters
        losses = counters.missing, state.removed.calls, counters.whole_bodies_from
        return Mark(state.epoch, self._offset, event, *losses)

    # Windows

    @property
    def window(self) -> Window:
        if self.state.script.load is None and self.since in ("load", "start"):
            raise Unavailable(
                f"No state beside {self.source.where} says where its {self.since} is.",
                "Give a call number, or copy the whole folder and not the log alone.",
            )
        return (self._first_state or self.state).window(self.since)

    def is_since(self, entry: LogEntry, since: Since, hang_ups: HangUps) -> bool:
        if since == "load" and not self.state.epoch:  # The log was copied without its state.
            return (entry.load or 0) >= self._last_load
        return (self._first_state or self.state).is_since(entry.call, since, hang_ups)

    @cached_property
    def _last_load(self) -> int:
        """The number of the script that the last line played."""
        span = 1 << 16
        while True:
            start = max(0, self.counters.size - span)
            with self.source.open(start)[-1] as file:
                lines = file.read().split(b"\n")
            last = next(filter(None, map(whole_line, reversed(lines[bool(start) :]))), {})
            if last or not start:
                return last.get("load") or 0
            span *= 4

    def _in_window(self, events: list[Event]) -> list[Event]:
        first_call, first_event = self.window
        if self._after.epoch == self.state.epoch:
            first_event = max(first_event, self._after.event)
        return [
            event for event in events if event["call"] >= first_call and event["seq"] >= first_event
        ]

    # Losses

    def missing(self, since: Since) -> int:
        """How many requests could not be written."""
        earlier = self.state.run.missing_before if since in ("load", "start", "run") else 0
        return max(0, self.counters.missing - earlier - self._after.missing)

    def gaps(self, since: Since, *, bodies: bool = False, endings: bool = False) -> list[Gap]:
        """What the calls since then lack. Every verdict that rests on an absence asks here.

        ``bodies`` and ``endings`` say whether the verdict depends on those too.
        """
        state, first = self.state, self.state.window(since).call
        gaps = []
        if missing := self.missing(since):
            message = f"{count(missing, 'request')} could not be written to the log"
            gaps.append(Gap(message, _MAKE_ROOM))
        removed = state.removed.calls - self._after.removed_calls
        is_older = since == "load" and state.script.load != state.removed.load
        # A new log counts from 0 again, so no other number is sure to leave the lost calls out.
        if removed > 0 and not is_older and since != 0:
            message = f"The log was deleted or rotated with {count(removed, 'request')} in it"
            gaps.append(Gap(message, "--since 0 counts what is left."))
        whole = self.counters.whole_bodies_from
        if bodies and whole > max(first, self._after.whole_bodies_from):
            hint = f"`llmstub sink check` says why; --since {whole} leaves it out."
            gaps.append(Gap(f"The body of call {whole - 1} could not be kept or read", hint))
        whole = self.counters.whole_endings_from
        if endings and whole > first:
            gaps.append(Gap(f"How call {whole - 1} ended could not be written", _MAKE_ROOM))
        return gaps

    # Lines

    def _entries(self, file: IO[bytes]) -> Iterator[LogEntry]:
        with file:
            first = self.window.call
            for block in blocks(file):
                yield from self._entries_in(block, first)
                self._offset += len(block)

    def _entries_in(self, block: bytes, first: int) -> Iterator[LogEntry]:
        lines = _lines(block)
        if self._prefilter and self.counters.size >= PREFILTER_FROM:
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
                raise self._damaged(self._offset + start, error) from None
            if entry.call >= first:
                yield entry

    def _damaged(self, offset: int, error: ValueError) -> Unavailable:
        number = 1
        with self.source.open(0)[-1] as file:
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


class Prefilter:
    """It skips, as bytes, the lines of a large log that cannot hold a text.

    It may let through a line that does not match, and never holds back one that does. The writer
    gives each character one spelling, so a text is in the log as its UTF-8, unless it sits in JSON
    inside a string (tool arguments), whose encoder may have escaped it. No encoder escapes ASCII
    letters.
    """

    def __init__(self, run: str) -> None:
        self._needle = run.encode()
        units = re.sub(_NEVER_ESCAPED, "", run).encode("utf-16-be").hex(" ", 2).split()
        # One escaped character is enough to hide the run, and it may be any of them.
        escapes = rf"\\u(?i:{'|'.join(set(units))})" + (r"|\\/" if "/" in run else "")
        self._escaped = re.compile(escapes.encode()) if units else None

    @classmethod
    def of(cls, texts: list[str]) -> "Prefilter | None":
        """A filter for lines that hold all of ``texts``, if they have a run that is safe to use."""
        runs = []
        for text in texts:
            runs += re.findall(_WORDS if '"' in text else _PLAIN_IN_THE_LOG, text)
        return cls(max(runs, key=len)) if runs else None

    def lines(self, block: bytes) -> Iterator[tuple[int, int]]:
        """The start and end of each line that may match."""
        end = 0
        plain = escaped = -1
        while True:
            if plain < end:
                plain = block.find(self._needle, end)
                if plain < 0:
                    plain = len(block)
            if escaped < end:
                match = self._escaped and self._escaped.search(block, end)
                escaped = match.start() if match else len(block)
            hit = min(plain, escaped)
            if hit == len(block):
                return
            end = block.find(b"\n", hit) + 1 or len(block)
            yield block.rfind(b"\n", 0, hit) + 1, end
