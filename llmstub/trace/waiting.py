"""Waiting for a call, and explaining why none came."""

from collections import deque
from collections.abc import Generator, Iterable, Mapping
from contextlib import suppress
from typing import Any

from llmstub.core import clock, values
from llmstub.core.errors import Failed, NotFound, UsageError
from llmstub.core.match import Match
from llmstub.core.text import count as counted
from llmstub.log.entry import LogEntry
from llmstub.log.state import LogState
from llmstub.log.window import Since, checked_since, hang_ups, is_since
from llmstub.trace.view import LogView


class Wait:
    """A wait for ``count`` calls that match. With ``hung_up``, their clients must have left."""

    def __init__(
        self, match: Mapping[str, Any], count: int, timeout: float, since: Since, hung_up: bool
    ) -> None:
        if type(count) is not int or count < 1:
            raise UsageError(
                f"count must be a whole number from 1 up, not {count!r}.",
                "For text, use contains=.",
            )
        self._match = Match(match)
        self._count = count
        self._given_since = since
        self._since = "load" if since is None else checked_since(str(since))
        self._timeout = values.seconds(timeout, "timeout")
        self._hung_up = hung_up

    def run(self, view: LogView, base_url: str) -> Generator[float, None, int]:
        """Returns the index of the call among the view's entries, or raises ``Failed``.

        It yields how long to pause, so that one piece of code serves sync and async callers.
        """
        pauses = clock.backoff(self._timeout)
        matches: dict[int, LogEntry] = {}  # By their index, and without their bodies.
        misses: deque[LogEntry] = deque(maxlen=3)
        seen = 0
        # It is the state at the first reading, so that a load during the wait drops no match.
        marks = LogState()
        while True:
            with suppress(NotFound):  # Someone may yet load it.
                view.read()
            if marks.epoch != view.state.epoch:
                marks = view.state
            while seen < len(view.entries):
                entry = view.entries[seen]
                if self._match.matches(entry):
                    matches[seen] = LogEntry(entry.call, entry.path, load=entry.load)
                else:
                    misses.append(entry)
                seen += 1
            found, earlier = self._split(matches, view, marks)
            if len(found) >= self._count:
                return found[self._count - 1]
            pause = next(pauses, None)
            if pause is None:
                break
            yield pause
        lines = [f"Waited {self._timeout:g} s for {self._wanted()}; {len(found)} came."]
        if self._since == "load" and len(found) + earlier >= self._count:
            lines.append(
                f"{earlier} more came before the script was last loaded; "
                'since="all" counts from further back.'
            )
        if not view.entries:
            lines.append(f"The stub got no call at all. Is the agent's base URL {base_url}?")
        raise Failed("\n".join([*lines, *self._explained(misses)]))

    def _split(
        self, matches: dict[int, LogEntry], view: LogView, marks: LogState
    ) -> tuple[list[int], int]:
        """The indexes of the matches that count, and how many others are too early."""
        hung_up = hang_ups(view.events()) if self._hung_up and matches else {}
        found, earlier = [], 0
        for index, entry in matches.items():
            if self._hung_up and entry.call not in hung_up:
                continue
            is_current = index >= view.log_start or self._since == "all"
            if is_current and is_since(entry, self._since, marks, hung_up):
                found.append(index)
            else:
                earlier += 1
        return found, earlier

    def _wanted(self) -> str:
        wanted = counted(self._count, "request")
        if self._match.given:
            wanted += f" with {self._match}"
        if self._given_since is not None:
            wanted += f" since {self._since}"
        if self._hung_up:
            wanted += " whose client hung up"
        return wanted

    def _explained(self, misses: Iterable[LogEntry]) -> list[str]:
        return [f"Call {miss.call}: {'; and '.join(self._match.explain(miss))}." for miss in misses]
