"""Which calls of a whole run should find each other's prompt in the provider's cache."""

from collections.abc import Iterable, Iterator

from llmstub.log.entry import LogEntry
from llmstub.trace.diff import Diff, compare
from llmstub.trace.model import Event
from llmstub.trace.trace import Added, Trace


def cache_diffs(entries: Iterable[LogEntry], events: list[Event]) -> Iterator[Diff]:
    """Each call against the one that it goes on from, or else against its agent's last call."""
    latest: dict[str | None, LogEntry] = {}
    # A call that a rule failed filled no cache, so its retry is compared with what it followed.
    before_failed: dict[int, LogEntry | None] = {}
    for item in Trace().read(entries, events):
        if not isinstance(item, Added) or item.turn.conversation is None:
            continue
        entry, before = item.entry, item.follows
        if before:
            before = before_failed.pop(before.call, before)
        if not entry.is_turn:
            before_failed[entry.call] = before
            continue
        before = before or latest.get(entry.agent)
        latest[entry.agent] = entry
        if before:
            yield compare(before, entry)
