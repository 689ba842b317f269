"""``sink read``: count the requests that match, and say whether the count is right."""

from __future__ import annotations

import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from llmstub.core import jsontext
from llmstub.core.errors import Unavailable, UsageError
from llmstub.core.match import Match
from llmstub.core.text import count, shorten
from llmstub.sink.entry import Request
from llmstub.sink.prefilter import Prefilter
from llmstub.sink.reader import Reader, Since, pauses
from llmstub.sink.source import Marks, Source


class Query(NamedTuple):
    match: Match
    since: Since = None
    with_step: bool = False
    hung_up: bool = False

    def __str__(self) -> str:
        since = "" if self.since is None else f"since={self.since}"
        return ", ".join(filter(None, (str(self.match), since, "hung_up" * self.hung_up)))


class Search:
    """Finds each match once, however often it is asked."""

    def __init__(self, source: Source, query: Query) -> None:
        self.query = query
        # A narrowed match sees texts that were put together from parts, which the bytes are not.
        texts = [] if query.match.narrowed else query.match.given.get("contains", [])
        self.reader = Reader(source, query.since, Prefilter.of(texts))
        wants_text = not query.match.given.keys().isdisjoint(("contains", "regex"))
        self._step_could_help = wants_text and not query.with_step
        self.only_with_step = False
        self.last_miss: Request | None = None
        self._left: set[int] = set()

    def new(self) -> Iterator[Request]:
        if self.query.hung_up and (left := hung_up_calls(self.reader.source)) != self._left:
            self._left = left
            self.reader.rewind()
        return filter(self._matches, self.reader.new())

    def _matches(self, request: Request) -> bool:
        match, with_step = self.query.match, self.query.with_step
        if self.query.hung_up and request.call not in self._left:
            return False
        if match.matches(request, request.step if with_step else None):
            return True
        self.last_miss = request
        if request.step and self._step_could_help and not self.only_with_step:
            self.only_with_step = match.matches(request, request.step)
        return False


def hung_up_calls(source: Source) -> set[int]:
    return {event["call"] for event in source.events() if event.get("how") == "client_left"}


class Bounds(NamedTuple):
    least: int | None = None
    most: int | None = None
    wait: float | None = None


class Tally:
    def __init__(self, show: int) -> None:
        self.requests = self.before_start = self.before_load = 0
        self.paths: Counter[str] = Counter()
        self.last: deque[Request] = deque(maxlen=show)

    def add(self, request: Request, marks: Marks) -> None:
        self.requests += 1
        self.before_start += request.call < marks.start
        self.before_load += request.call < marks.loaded
        self.paths[request.path] += 1
        self.last.append(request)


def _brief(request: Request) -> str:
    keys = ("at", "method", "path", "call", "step", "raw", "body")
    return shorten(jsontext.dumps({k: request._entry[k] for k in keys if k in request._entry}), 600)


def read(
    source: Source,
    query: Query,
    bounds: Bounds,
    show: int = 3,
    each: Callable[[Request | None], None] | None = None,
) -> dict[str, Any]:
    """``each`` gets every match, and None when those before it no longer count."""
    least, most, wait = bounds
    if least is None:
        least = 1 if wait is not None and most is None else 0
    if most is not None and least > most:
        raise UsageError(f"No count is at least {least} and at most {most}.")
    search, tally, restarts = Search(source, query), Tally(show), 0
    waits = pauses(wait or 0)
    while True:
        matches = search.new()
        if search.reader.restarts != restarts:
            tally, restarts = Tally(show), search.reader.restarts
            if each:
                each(None)
        for request in matches:
            tally.add(request, search.reader.marks)
            if each:
                each(request)
        settled = tally.requests >= least if most is None else tally.requests > most
        if settled or (pause := next(waits, None)) is None:
            return _verdict(search, tally, least, most)
        time.sleep(pause)


def _verdict(search: Search, tally: Tally, least: int, most: int | None) -> dict[str, Any]:
    marks, found = search.reader.marks, tally.requests
    result: dict[str, Any] = {
        "ok": least <= found and (most is None or found <= most),
        "requests": found,
        "paths": dict(tally.paths),
        "last": list(map(_brief, tally.last)),
        "earlier": marks.start,
        "saved": None,
    }
    warnings = []
    missing = marks.missing_since(search.query.since)
    if missing:
        result["missing"] = missing
        gap = f"{count(missing, 'request')} could not be written and may be missing from this count"
        # Only a minimum that is met stands whatever the missing requests were.
        if not (result["ok"] and least and most is None):
            raise Unavailable(f"{gap}.", "Make room on the disk, and start again with --fresh.")
        warnings.append(f"{gap}.")
    since = search.query.since
    if marks.removed and not (since == "load" and marks.load != marks.removed.get("load")):
        gone = (
            f"The log was deleted or rotated with {count(marks.removed['calls'], 'request')} in it"
        )
        if result["ok"] and most is not None and type(since) is not int:
            raise Unavailable(
                f"{gone}, so no maximum can be told.", "--since 0 counts what is left."
            )
        warnings.append(f"{gone}; those are not counted.")
    for old, mark, when in (
        (tally.before_start, "start", "the stub last started"),
        (tally.before_load, "load", "its script was loaded"),
    ):
        if result["ok"] and found - old < least and type(since) is not int:
            warnings.append(
                f"This passes only thanks to {count(old, 'request')} from before {when}. "
                f"Use --since {mark}, or --fresh."
            )
            break
    if not result["ok"]:
        wanted = f"at least {least}" if found < least else f"at most {most}"
        which = f" with {search.query}" if str(search.query) else ""
        result["error"] = f"Found {count(found, 'request')}{which}; expected {wanted}."
        result["hint"] = _hint(search) if found < least else "`llmstub sink show` lists the calls."
    return result | ({"warnings": warnings} if warnings else {})


def _hint(search: Search) -> str:
    if search.only_with_step:
        return "The text is only in the stub's own answer, which --with-step also searches."
    if miss := search.last_miss:
        return f"Call {miss.call}: {'; and '.join(search.query.match.explain(miss))}."
    if not search.reader.marks.size:
        return "The log is empty. Check that the agent's base URL points at this stub."
    return "`llmstub sink show` lists the calls; --wait SECS waits for more."
