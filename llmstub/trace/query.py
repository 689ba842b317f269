"""``sink read``: count the requests that match, and say whether the count is right."""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import IO, Any, NamedTuple

from llmstub.core import clock, jsontext
from llmstub.core.errors import Unavailable, UsageError
from llmstub.core.match import Match
from llmstub.core.text import count, shorten, suggest
from llmstub.log.entry import LogEntry
from llmstub.log.reader import Gap, Log, Prefilter
from llmstub.log.source import Source
from llmstub.log.state import WINDOWS, HangUps, Since, hang_ups_in


def polling(is_over: Callable[[], bool], timeout: float) -> Iterator[float]:
    """The one way to wait. It asks at once, and then again until it is over or the time is up.

    It yields how long to pause in between, so that it serves sync and async callers alike.
    """
    pauses = clock.backoff(timeout)
    while not is_over():
        pause = next(pauses, None)
        if pause is None:
            return
        yield pause


class Query(NamedTuple):
    match: Match
    since: Since = None
    with_step: bool = False
    hung_up: bool = False

    def __str__(self) -> str:
        terms = [str(self.match)]
        if self.since is not None:
            terms.append(f"since={self.since}")
        if self.hung_up:
            terms.append("hung_up")
        return ", ".join(filter(None, terms))


class Search:
    """Finds each match once, however often it is asked."""

    def __init__(
        self, source: Source, query: Query, on_restart: Callable[[], None] = lambda: None
    ) -> None:
        self.query = query
        # A narrowed match sees texts that were joined from parts, and the bytes hold no such text.
        texts = [] if query.match.is_narrowed else query.match.given.get("contains", [])
        # A hang-up may be more recent than its call.
        first = None if query.hung_up and query.since == "load" else query.since
        self.log = Log(source, first, prefilter=Prefilter.of(texts), on_restart=on_restart)
        seeks_text = "contains" in query.match.given or "regex" in query.match.given
        self._step_could_help = seeks_text and not query.with_step
        self._found_only_in_step = False
        self._last_miss: LogEntry | None = None
        self._hang_ups: HangUps = {}
        self._is_abandoned = False

    def abandon(self) -> None:
        """End a reading that another thread is in the middle of."""
        self._is_abandoned = True

    def read(self) -> Iterator[LogEntry]:
        hang_ups = hang_ups_in(self.log.source.events() if self.query.hung_up else [])
        if hang_ups != self._hang_ups:
            self._hang_ups = hang_ups
            self.log.restart()
        return filter(self._matches, self.log.read())

    def is_since(self, entry: LogEntry, since: Since) -> bool:
        return self.log.is_since(entry, since, self._hang_ups)

    def _matches(self, entry: LogEntry) -> bool:
        if self._is_abandoned:
            raise Unavailable("The search was abandoned.")
        match = self.query.match
        if self.query.hung_up and entry.call not in self._hang_ups:
            return False
        if not self.is_since(entry, self.query.since):
            return False
        if match.matches(entry, entry.step if self.query.with_step else None):
            return True
        self._last_miss = entry
        if entry.step and self._step_could_help and not self._found_only_in_step:
            self._found_only_in_step = match.matches(entry, entry.step)
        return False

    def why_not_more(self) -> str:
        if self._found_only_in_step:
            return "The text is only in the stub's own answer, which --with-step also searches."
        miss = self._last_miss
        if miss:
            return f"Call {miss.call}: {'; and '.join(self.query.match.explain(miss))}."
        if not self.log.counters.size:
            return "The log is empty. Check that the agent's base URL points at this stub."
        return "`llmstub sink show` lists the calls; --wait SECS waits for more."


class Tally:
    """The matches so far. Their lines are written to ``keep`` if it is given."""

    def __init__(self, show: int, keep: IO[bytes] | None = None) -> None:
        self.last: deque[LogEntry] = deque(maxlen=show)
        self._keep = keep
        self.reset()

    def reset(self) -> None:
        self.totals: Counter[Since] = Counter()
        """How many there are in each window."""
        self.paths: Counter[str] = Counter()
        self.last.clear()
        if self._keep:
            self._keep.seek(0)
            self._keep.truncate()

    def show(self, entry: LogEntry) -> None:
        self.paths[entry.path] += 1
        self.last.append(entry)
        if self._keep:
            self._keep.write(entry.line + b"\n")


class Bounds(NamedTuple):
    """No call of an earlier script meets a minimum, and no swap hides one from a maximum."""

    least: int | None
    most: int | None
    since: Since

    @property
    def least_since(self) -> Since:
        return "load" if self.since is None else self.since

    @property
    def most_since(self) -> Since:
        return "run" if self.since is None else self.since

    @property
    def shown_since(self) -> Since:
        if self.least is not None:
            return self.least_since
        return self.since if self.most is None else self.most_since

    @property
    def widest_since(self) -> Since:
        return self.shown_since if self.most is None else self.most_since

    def has_too_few(self, totals: Counter[Since]) -> bool:
        return totals[self.least_since] < (self.least or 0)

    def has_too_many(self, totals: Counter[Since]) -> bool:
        return self.most is not None and totals[self.most_since] > self.most


def read(
    source: Source,
    query: Query,
    tally: Tally,
    least: int | None,
    most: int | None,
    wait: float | None,
) -> dict[str, Any]:
    """The JSON that ``sink read`` prints."""
    if least is None and most is None and wait is not None:
        least = 1
    if least and most is not None and least > most:
        raise UsageError(f"No count is at least {least} and at most {most}.")
    bounds = Bounds(least, most, query.since)
    windows = (*WINDOWS, None) if query.since is None else (query.since,)
    search = Search(source, query, tally.reset)
    servers = []

    def is_decided() -> bool:
        if most is not None:
            servers.append(source.catch_up())
        for entry in search.read():
            tally.totals.update(since for since in windows if search.is_since(entry, since))
            if search.is_since(entry, bounds.shown_since):
                tally.show(entry)
        if most is None:
            return not bounds.has_too_few(tally.totals)
        return bounds.has_too_many(tally.totals)

    for pause in polling(is_decided, wait or 0):
        clock.sleep(pause)
    return _verdict(search, tally, bounds, _gaps(search, bounds.widest_since, servers))


def _gaps(search: Search, since: Since, servers: list[str | None]) -> list[Gap]:
    """``servers`` has the id of the one that was live at each look."""
    query = search.query
    gaps = search.log.gaps(since, bodies=query.match.needs_body, endings=query.hung_up)
    if any(earlier and later != earlier for earlier, later in pairwise(servers)):
        hint = "A call that was sent after that is in no log."
        gaps.append(Gap("The stub stopped while it was watched", hint))
    return gaps


def _verdict(search: Search, tally: Tally, bounds: Bounds, gaps: list[Gap]) -> dict[str, Any]:
    state, totals = search.log.state, tally.totals
    agent = search.query.match.given.get("agent")
    if agent and not totals.total() and state.epoch and agent not in state.script.agents:
        raise UsageError(f"The script has no agent {agent!r}.", suggest(agent, state.script.agents))
    ok = not (bounds.has_too_few(totals) or bounds.has_too_many(totals))
    result: dict[str, Any] = {
        "ok": ok,
        "requests": totals[bounds.shown_since],
        "paths": dict(tally.paths),
        "last": list(map(_excerpt, tally.last)),
        "earlier": state.window("start").call,
        "saved": None,
    }
    if gaps and ok and bounds.most is not None:
        raise gaps[0].error("a maximum")
    if missing := search.log.missing(bounds.widest_since):
        result["missing"] = missing
        # A minimum that is met stands whatever the missing requests were.
        if not (ok and bounds.least):
            raise gaps[0].error("the count")
    warnings = [f"{gap.message}; the count may be too low." for gap in gaps]
    if not ok:
        result["error"], result["hint"] = _failure(search, bounds, totals)
    elif bounds._replace(since="all").has_too_many(totals):
        earlier = count(totals["all"] - totals[bounds.most_since], "request")
        warnings.append(f"The maximum leaves out {earlier} of earlier runs; --since all does not.")
    if warnings:
        result["warnings"] = warnings
    return result


def _failure(search: Search, bounds: Bounds, totals: Counter[Since]) -> tuple[str, str]:
    """The error and the hint. The error names the flag with which the verdict would differ."""
    which = f" with {search.query}" if str(search.query) else ""
    if bounds.has_too_few(totals):
        found = totals[bounds.least_since]
        error = f"Found {count(found, 'request')}{which}; expected at least {bounds.least}."
        for since in ("start", "all"):
            if not bounds._replace(since=since).has_too_few(totals):
                earlier = f"{totals[since] - found} more came before the script was last loaded"
                return f"{error} {earlier}; --since {since} counts from further back.", ""
        return error, search.why_not_more()
    found = totals[bounds.most_since]
    error = f"Found {count(found, 'request')}{which}; expected at most {bounds.most}."
    if bounds.since is None and not bounds._replace(since="load").has_too_many(totals):
        earlier = f"{found - totals['load']} came before the script was last loaded"
        error += f" {earlier}; --since load counts from there."
    return error, "`llmstub sink show` lists the calls."


def _excerpt(entry: LogEntry) -> str:
    shown = {key: getattr(entry, key) for key in ("at", "method", "path", "call", "step")}
    if entry.raw is not None:
        shown["raw"] = entry.raw
    return shorten(jsontext.dumps(shown | {"body": entry.body}), 600)
