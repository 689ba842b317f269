"""``LogView``: a log as a test sees it. ``Stub`` and the control routes both ask it."""

import threading
from contextlib import suppress
from itertools import islice
from typing import Any

from llmstub.core.errors import NotFound
from llmstub.log.gaps import Gap, gaps_in
from llmstub.log.mark import Mark
from llmstub.log.reader import Reader
from llmstub.log.source import Source
from llmstub.log.spool import Spool
from llmstub.log.state import LogState
from llmstub.trace import check


class LogView:
    """The calls and events after a mark.

    ``loads_on_use`` says that the stub gets its log with its first call, so no log means no call.
    """

    def __init__(self, source: Source, mark: Mark, loads_on_use: bool = False) -> None:
        self.name = source.name
        self.entries = Spool()
        """This and ``state`` are as of the last reading."""
        self._mark = mark
        self._loads_on_use = loads_on_use and not mark.epoch
        self.log_start = 0
        """The index of the first entry since the log last started over."""
        self._reader = Reader(source, on_restart=self._start_over)
        self._reader.state, self._reader.offset = mark.state, mark.offset
        self._reading = threading.Lock()
        self._last_events: list[dict[str, Any]] | None = None
        """It is None until the view is closed."""

    def _start_over(self) -> None:
        self.log_start = len(self.entries)

    @property
    def state(self) -> LogState:
        return self._reader.state

    def read(self) -> None:
        if self._last_events is not None:
            return
        with self._reading:
            try:
                for entry in self._reader.read():
                    self.entries.append(entry)
                self._loads_on_use = False
            except NotFound:
                if not self._loads_on_use:  # A misspelt name must not read as "no requests".
                    raise

    def gaps(self, bodies: bool = False) -> list[Gap]:
        """What the log has lost since the mark. ``bodies`` says whether a lost body counts."""
        return gaps_in(self.state, None, bodies=bodies, before=self._mark.state)

    def events(self) -> list[dict[str, Any]]:
        if self._last_events is not None:
            return self._last_events
        return self._mark.later_events(self._reader.source.events())

    def check(self, demands: check.Demands | None, skipped: int = 0) -> dict[str, Any]:
        """The JSON that ``sink check`` prints, as of the last reading, less ``skipped`` calls."""
        missing = max(0, self.state.missing - self._mark.missing)
        evidence = check.Evidence(
            lambda: islice(self.entries, skipped, None),
            self.events(),
            self.state,
            missing,
            self._reader.source,
        )
        return check.check(evidence, demands)

    def end(self) -> Mark:
        """The mark after what has been read."""
        return Mark.reached_by(self._reader, self._reader.source.events())

    def close(self) -> None:
        """Read for the last time, so that the view outlasts the log's files."""
        with suppress(NotFound):
            self.read()
        self._last_events = self.events()
