"""Which calls a diff compares, when it is not told.

This looks only at each call's first user message, so it is quick on a log of any length. The views
of a whole run tell conversations apart by all their messages, in ``report.conversations``.
"""

from collections import deque
from collections.abc import Hashable, Iterable, Iterator

from llmstub.core.errors import Failed, UsageError
from llmstub.log.entry import LogEntry
from llmstub.log.spool import Spool
from llmstub.trace.diff import message_key


def pick(requests: Iterable[LogEntry], a: int | None, b: int | None) -> tuple[LogEntry, LogEntry]:
    """The calls with those numbers, or else the last two of the conversation."""
    if (a is None) != (b is None):
        raise UsageError("Give two call numbers, or none for the last two.")
    if a is not None and b is not None:
        found = {request.call: request for request in requests if request.call in (a, b)}
        if absent := [call for call in (a, b) if call not in found]:
            raise UsageError(f"There is no call {absent[0]}.", "Calls count from 0.")
        return found[a], found[b]
    last = deque(pairs(requests), maxlen=1)
    if not last or last[0][0] is None:
        raise too_few_calls()
    return last[0][0], last[0][1]


def too_few_calls() -> Failed:
    return Failed("There are not two calls to compare.", "`llmstub sink show` lists the calls.")


def pairs(requests: Iterable[LogEntry]) -> Iterator[tuple[LogEntry | None, LogEntry]]:
    """Each call of a conversation with the one before it, or else with the last call at all."""
    threads = _Threads()
    for request in requests:
        if request.is_turn:
            latest = threads.latest
            yield threads.add(request) or latest, request


class _Threads:
    """Tells interleaved conversations apart by their first user message."""

    def __init__(self) -> None:
        self.latest: LogEntry | None = None
        self._latest_opening: Hashable = None
        self._set_aside = Spool()
        self._by_opening: dict[Hashable, int] = {}
        """Where the spool has the last call of each conversation but the latest."""

    def add(self, request: LogEntry) -> LogEntry | None:
        """The call before this one in its conversation."""
        conversation = request.conversation
        assert conversation is not None
        from_user = (message for message in conversation.messages if message.role == "user")
        opening = next((hash(message_key(message)) for message in from_user), None)
        before = self.latest
        if self.latest and opening != self._latest_opening:
            self._by_opening[self._latest_opening] = self._set_aside.append(self.latest)
            index = self._by_opening.pop(opening, None)
            if index is not None and not conversation.partial:
                before = self._set_aside[index]
            elif not (conversation.partial or conversation.turn):
                before = None
        self.latest, self._latest_opening = request, opening
        return before
