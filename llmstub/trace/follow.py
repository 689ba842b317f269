"""Keeping a trace up to date with its log."""

from collections.abc import Iterator

from llmstub.log.reader import Gap, Log
from llmstub.log.source import Source
from llmstub.log.state import Event, Since
from llmstub.trace.trace import Added, Trace
from llmstub.trace.turn import Turn


class Follower:
    def __init__(self, source: Source, since: Since = None) -> None:
        self.name = source.name
        self.trace = Trace()
        """It is a new one once the log has started over."""
        self._log = Log(source, since, on_restart=self._start_over)

    def _start_over(self) -> None:
        self.trace = Trace()

    def news(self) -> Iterator[Added | Turn | Event]:
        """What has happened since the last time. ``trace`` holds for it from this call on."""
        entries, events = self._log.news()
        return self.trace.read(entries, events)

    def gaps(self) -> list[Gap]:
        """What the trace lacks, as of the last news."""
        return self._log.gaps(self._log.since, bodies=True)
