"""Which calls a question is about."""

import re
from collections.abc import Mapping
from typing import Any

from llmstub.core.errors import UsageError
from llmstub.core.text import quote
from llmstub.log.entry import LogEntry
from llmstub.log.state import LogState

Since = str | int | None
"""A call number, or one of the marks."""

# Each covers the one before it.
MARKS = ("load", "start", "run", "all")

HangUps = Mapping[int, int]
"""For each call whose client left, the number of the script that was loaded at that moment."""


def checked_since(since: str) -> Since:
    if since in ("start", "load", "all"):
        return since
    if not re.fullmatch("[0-9]{1,18}", since):
        wanted = "load, start, all or a call number"
        raise UsageError(f"since must be {wanted}, not {quote(since, 60)}.")
    return int(since)


def hang_ups(events: list[dict[str, Any]]) -> HangUps:
    return {e["call"]: e.get("load", -1) for e in events if e.get("how") == "client_left"}


def is_since(entry: LogEntry, since: Since, state: LogState, hung_up: HangUps) -> bool:
    """A hang-up counts from when it happened, which may be long after its call came."""
    if since != "load":
        return entry.call >= state.first_call(since)
    load = state.load or 0
    if not state.epoch:  # The log was copied without its state.
        return (entry.load or 0) >= load
    return entry.call >= state.loaded or hung_up.get(entry.call, -1) >= load
