"""Waiting for a call, and explaining why none came."""

from collections import deque
from collections.abc import Generator, Iterable, Mapping
from contextlib import suppress
from typing import Any

from llmstub.core import clock, values
from llmstub.core.errors import Failed, NotFound, UsageError
from llmstub.core.match import Match
from llmstub.core.text import count as counted
from llmstub.sink.entry import LogEntry
from llmstub.sink.reader import Since, checked_since
from llmstub.sink.source import hung_up_calls
from llmstub.sink.view import LogView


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
        self._since = None if since is None else checked_since(str(since))
        self._timeout = values.seconds(timeout, "timeout")
        self._hung_up = hung_up

    def run(self, view: LogView, base_url: str) -> Generator[float, None, int]:
        """Returns the index of the call among the view's entries, or raises ``Failed``.

        It yields how long to pause, so that one piece of code serves sync and async callers.
        """
        pauses = clock.backoff(self._timeout)
        matches: list[tuple[int, int]] = []  # Each is an index among the entries, and a call.
        misses: deque[LogEntry] = deque(maxlen=3)
        seen = 0
        while True:
            with suppress(NotFound):  # Someone may yet load it.
                view.read()
            while seen < len(view.entries):
                entry = view.entries[seen]
                if self._match.matches(entry):
                    matches.append((seen, entry.call))
                else:
                    misses.append(entry)
                seen += 1
            first = view.state.first_call(self._since)
            found = [(index, call) for index, call in matches if call >= first]
            if self._hung_up and found:
                hangups = hung_up_calls(view.events())
                found = [(index, call) for index, call in found if call in hangups]
            if len(found) >= self._count:
                return found[self._count - 1][0]
            pause = next(pauses, None)
            if pause is None:
                break
            yield pause
        lines = [f"Waited {self._timeout:g} s for {self._wanted()}; {len(found)} came."]
        if not view.entries:
            lines.append(f"The stub got no call at all. Is the agent's base URL {base_url}?")
        raise Failed("\n".join([*lines, *self._explained(misses)]))

    def _wanted(self) -> str:
        wanted = counted(self._count, "request")
        if self._match.given:
            wanted += f" with {self._match}"
        if self._since is not None:
            wanted += f" since {self._since}"
        if self._hung_up:
            wanted += " whose client hung up"
        return wanted

    def _explained(self, misses: Iterable[LogEntry]) -> list[str]:
        return [f"Call {miss.call}: {'; and '.join(self._match.explain(miss))}." for miss in misses]
