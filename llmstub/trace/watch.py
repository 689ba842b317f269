"""What a test asks of a stub's log. ``Stub``, the fixtures and the control routes all ask here."""

import threading
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from llmstub.core import values
from llmstub.core.errors import Failed, NotFound, UsageError
from llmstub.core.match import Match
from llmstub.core.text import count as counted
from llmstub.log.effects import Effect, effects_in
from llmstub.log.entry import LogEntry
from llmstub.log.reader import Log, Mark
from llmstub.log.source import Source
from llmstub.log.spool import Spool
from llmstub.log.state import Event, Since, State, checked_since, hang_ups_in
from llmstub.trace.check import CheckResult, Demands, check
from llmstub.trace.query import polling


def mark_at_end(source: Source) -> Mark:
    try:
        return Log(source).skip_to_end().mark()
    except NotFound:
        return Mark()


class Watch:
    """The calls and events after a mark. Each question reads what is new first.

    ``loads_on_use`` says that the stub gets its log with its first call, so no log means no call.
    """

    def __init__(self, source: Source, mark: Mark, loads_on_use: bool = False) -> None:
        self.log = Log(source, after=mark, on_restart=self._start_over)
        self.entries = Spool()
        """This is as of the last reading."""
        self.log_start = 0
        """The index of the first entry since the log last started over."""
        self._loads_on_use = loads_on_use and not mark.epoch
        self._reading = threading.Lock()
        self._may_be_unplayed: int | None = None
        """The script for which the test's own check has allowed that no call came."""
        self._last_events: list[Event] | None = None
        """It is None until the watch is closed."""

    def _start_over(self) -> None:
        self.log_start = len(self.entries)

    def read(self) -> Spool:
        if self._last_events is not None:
            return self.entries
        with self._reading:
            try:
                for entry in self.log.read():
                    self.entries.append(entry)
                self._loads_on_use = False
            except NotFound:
                if not self._loads_on_use:  # A misspelt name must not read as "no requests".
                    raise
        return self.entries

    def close(self) -> None:
        """Read for the last time, so that the watch outlasts the log's files."""
        with suppress(NotFound):
            self.read()
        self._last_events = self.events()

    def events(self) -> list[Event]:
        return self.log.events() if self._last_events is None else self._last_events

    def requests(self, bodies: bool = False) -> Spool:
        """It raises ``Failed`` if the log has lost one, or with ``bodies`` the body of one."""
        self.read()
        if gaps := self.log.gaps(None, bodies=bodies):
            raise Failed(f"{gaps[0].message}.")
        return self.entries

    def effects(self) -> list[Effect]:
        self.requests()  # An effect that could not be written counts as a missing request.
        return effects_in(self.events())

    def check(self, demands: Demands) -> CheckResult:
        self.read()
        if demands.allow_empty:
            self._may_be_unplayed = self.log.state.script.load
        return check(self.log, lambda: self.entries, self.events(), demands)

    def check_calls(self, first: int) -> CheckResult:
        """Only the problems of the calls from that index on, even if the log is gone by now."""
        with suppress(NotFound):
            self.read()
        return check(self.log, lambda: islice(self.entries, first, None), self.events(), None)

    def check_test(self, all_played: bool) -> CheckResult:
        """What a fixture demands when its test ends."""
        self.read()
        script = self.log.state.script
        has_script = bool(script.load)  # The fixture's own script is the first, with the number 0.
        demands = Demands(all_played and has_script, script.load == self._may_be_unplayed)
        demands = demands.unless_unscripted(script)
        return check(self.log, lambda: self.entries, self.events(), demands)


class Wait:
    """A wait for ``count`` calls that match. With ``hung_up``, their clients must have left.

    Sleep through ``pauses``, and then ask for the ``result``.
    """

    def __init__(
        self,
        watch: Watch,
        match: Mapping[str, Any],
        count: int,
        timeout: float,
        since: Since,
        hung_up: bool,
    ) -> None:
        if type(count) is not int or count < 1:
            raise UsageError(
                f"count must be a whole number from 1 up, not {count!r}.",
                "For text, use contains=.",
            )
        self._watch = watch
        self._match = Match(match)
        self._count = count
        self._given_since = since
        self._since = "load" if since is None else checked_since(str(since))
        self._timeout = values.seconds(timeout, "timeout")
        self._hung_up = hung_up
        self._first_state = State()
        """The windows are those of the first reading, so that a later load drops no match."""
        self._seen = 0
        self._matches: dict[int, int] = {}
        """The number of each call that matches, by its index among the entries."""
        self._misses: deque[LogEntry] = deque(maxlen=3)
        self._found: list[int] = []
        self._too_early = 0

    def pauses(self) -> Iterator[float]:
        return polling(self._is_over, self._timeout)

    def _is_over(self) -> bool:
        watch = self._watch
        with suppress(NotFound):  # Someone may yet load it.
            watch.read()
        if self._first_state.epoch != watch.log.state.epoch:
            self._first_state = watch.log.state
        while self._seen < len(watch.entries):
            entry = watch.entries[self._seen]
            if self._match.matches(entry):
                self._matches[self._seen] = entry.call
            else:
                self._misses.append(entry)
            self._seen += 1
        self._count_matches()
        return len(self._found) >= self._count

    def _count_matches(self) -> None:
        hang_ups = hang_ups_in(self._watch.events()) if self._hung_up and self._matches else {}
        self._found, self._too_early = [], 0
        for index, call in self._matches.items():
            if self._hung_up and call not in hang_ups:
                continue
            is_current = index >= self._watch.log_start or self._since == "all"
            if is_current and self._first_state.is_since(call, self._since, hang_ups):
                self._found.append(index)
            else:
                self._too_early += 1

    def result(self, base_url: str) -> int:
        """The index of the call among the entries. If none came, ``Failed`` says why."""
        found = len(self._found)
        if found >= self._count:
            return self._found[self._count - 1]
        lines = [f"Waited {self._timeout:g} s for {self._wanted()}; {found} came."]
        if self._since == "load" and found + self._too_early >= self._count:
            lines.append(
                f"{self._too_early} more came before the script was last loaded; "
                'since="all" counts from further back.'
            )
        if not self._watch.entries:
            lines.append(f"The stub got no call at all. Is the agent's base URL {base_url}?")
        for miss in self._misses:
            lines.append(f"Call {miss.call}: {'; and '.join(self._match.explain(miss))}.")
        raise Failed("\n".join(lines))

    def _wanted(self) -> str:
        wanted = counted(self._count, "request")
        if self._match.given:
            wanted += f" with {self._match}"
        if self._given_since is not None:
            wanted += f" since {self._since}"
        if self._hung_up:
            wanted += " whose client hung up"
        return wanted
