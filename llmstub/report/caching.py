"""Which calls of a whole run should find each other's prompt in the provider's cache."""

from collections.abc import Iterable, Iterator

from llmstub.report.model import Event
from llmstub.report.trace import Added, Trace
from llmstub.sink.diff import Diff, compare
from llmstub.sink.entry import LogEntry


def cache_diffs(entries: Iterable[LogEntry], events: list[Event]) -> Iterator[Diff]:
    """Each call against the one that it goes on from, or else against its agent's last call."""
    latest: dict[str | None, LogEntry] = {}
    for item in Trace().read(entries, events):
        # A call that a rule failed counts too, as its retry is compared with it.
        if not isinstance(item, Added) or item.turn.conversation is None:
            continue
        before = item.follows or latest.get(item.entry.agent)
        latest[item.entry.agent] = item.entry
        if before:
            yield compare(before, item.entry)
