"""Keeping a trace up to date with its log."""

from collections.abc import Iterator

from llmstub.log.reader import Reader
from llmstub.log.source import Source
from llmstub.log.window import Since
from llmstub.trace.trace import Added, Trace
from llmstub.trace.turn import Event, Turn


class Follower:
    def __init__(self, source: Source, since: Since = None) -> None:
        self.reader = Reader(source, since, on_restart=self._start_over)
        self.trace = Trace()
        """It is a new one once the log has started over."""
        self._events_seen = 0

    def _start_over(self) -> None:
        self.trace = Trace()
        self._events_seen = 0

    def news(self) -> Iterator[Added | Turn | Event]:
        """What has happened since the last time. ``trace`` holds for it from this call on."""
        events = self.reader.source.events()
        if len(events) < self._events_seen:
            self.reader.restart()
        entries = self.reader.read()
        first = self.reader.first_call()
        new_events = [event for event in events[self._events_seen :] if event["call"] >= first]
        self._events_seen = len(events)
        return self.trace.read(entries, new_events)
