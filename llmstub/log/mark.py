"""``Mark``: a place in a log, after which a test sees the calls."""

import re
import zlib
from typing import Any, NamedTuple, Self

from llmstub.core import jsontext
from llmstub.core.errors import NotFound, UsageError
from llmstub.core.text import quote
from llmstub.log.reader import Reader
from llmstub.log.source import Source
from llmstub.log.state import LogState


class Mark(NamedTuple):
    """``Mark()`` is the start of any log. The losses are those from before the mark."""

    epoch: str = ""
    offset: int = 0
    missing: int = 0
    removed_calls: int = 0
    whole_bodies_from: int = 0
    events: int = 0
    last_event: int = 0
    """A checksum of the last of those events. It tells whether they have started over since."""

    @classmethod
    def at_end(cls, source: Source, before_last_event: bool = False) -> Self:
        reader = Reader(source)
        try:
            reader.skip_to_end()
            events = source.events()
            return cls.reached_by(reader, events[:-1] if before_last_event else events)
        except NotFound:
            return cls()

    @classmethod
    def reached_by(cls, reader: Reader, events: list[dict[str, Any]]) -> Self:
        state = reader.state
        return cls(
            epoch=state.epoch,
            offset=reader.offset,
            missing=state.missing,
            removed_calls=state.removed_calls,
            whole_bodies_from=state.whole_bodies_from,
            events=len(events),
            last_event=_checksum_of_last(events),
        )

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read what ``str`` wrote."""
        if not re.fullmatch(r"[0-9a-f]*(\.[0-9]{1,18}){6}", text):
            hint = "Give one as the server sent it."
            raise UsageError(f"{quote(text, 60)} is not a mark.", hint)
        epoch, *numbers = text.split(".")
        return cls(epoch, *map(int, numbers))

    def __str__(self) -> str:
        return ".".join(map(str, self))

    @property
    def state(self) -> LogState:
        """As much of the log's state at the mark as a reader compares with."""
        return LogState(
            epoch=self.epoch,
            missing=self.missing,
            removed={"calls": self.removed_calls, "problems": 0},
            whole_bodies_from=self.whole_bodies_from,
        )

    def later_events(self, events: list[dict[str, Any]]) -> list[dict[str, Any]]:
        has_started_over = _checksum_of_last(events[: self.events]) != self.last_event
        return events if has_started_over else events[self.events :]


def _checksum_of_last(events: list[dict[str, Any]]) -> int:
    if not events:
        return 0
    return zlib.crc32(jsontext.dumps(events[-1]).encode(errors="replace"))
