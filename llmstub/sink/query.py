"""``sink read``: count the requests that match, and say whether the count is right."""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import IO, Any, NamedTuple

from llmstub.core import clock, jsontext
from llmstub.core.errors import Unavailable, UsageError
from llmstub.core.match import Match
from llmstub.core.text import count, shorten, suggest
from llmstub.sink.entry import LogEntry
from llmstub.sink.gaps import Gap, gaps_in
from llmstub.sink.prefilter import Prefilter
from llmstub.sink.reader import Reader, Since
from llmstub.sink.source import Source, hung_up_calls
from llmstub.sink.state import LogState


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
        self.reader = Reader(source, query.since, Prefilter.of(texts), on_restart)
        seeks_text = "contains" in query.match.given or "regex" in query.match.given
        self._step_could_help = seeks_text and not query.with_step
        self._found_only_in_step = False
        self._last_miss: LogEntry | None = None
        self._hung_up: set[int] = set()
        self._is_abandoned = False

    def abandon(self) -> None:
        """End a reading that another thread is in the middle of."""
        self._is_abandoned = True

    def read(self) -> Iterator[LogEntry]:
        hung_up = hung_up_calls(self.reader.source.events() if self.query.hung_up else [])
        if hung_up != self._hung_up:
            self._hung_up = hung_up
            self.reader.restart()
        return filter(self._matches, self.reader.read())

    def _matches(self, entry: LogEntry) -> bool:
        if self._is_abandoned:
            raise Unavailable("The search was abandoned.")
        match = self.query.match
        if self.query.hung_up and entry.call not in self._hung_up:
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
        if not self.reader.state.size:
            return "The log is empty. Check that the agent's base URL points at this stub."
        return "`llmstub sink show` lists the calls; --wait SECS waits for more."


class Tally:
    """The matches so far. Their lines are written to ``keep`` if it is given."""

    def __init__(self, show: int, keep: IO[bytes] | None = None) -> None:
        self.last: deque[LogEntry] = deque(maxlen=show)
        self._keep = keep
        self.reset()

    def reset(self) -> None:
        self.requests = self.before_start = self.before_load = 0
        self.paths: Counter[str] = Counter()
        self.last.clear()
        if self._keep:
            self._keep.seek(0)
            self._keep.truncate()

    def add(self, entry: LogEntry, state: LogState) -> None:
        self.requests += 1
        self.before_start += entry.call < state.start
        self.before_load += entry.call < state.loaded
        self.paths[entry.path] += 1
        self.last.append(entry)
        if self._keep:
            self._keep.write(entry.line + b"\n")


def read(
    source: Source,
    query: Query,
    tally: Tally,
    least: int | None,
    most: int | None,
    wait: float | None,
) -> dict[str, Any]:
    """The JSON that ``sink read`` prints."""
    if least is None:
        least = 1 if wait is not None and most is None else 0
    if most is not None and least > most:
        raise UsageError(f"No count is at least {least} and at most {most}.")
    search = Search(source, query, tally.reset)
    pauses = clock.backoff(wait or 0)
    servers = []
    while True:
        if most is not None:
            servers.append(source.catch_up())
        for entry in search.read():
            tally.add(entry, search.reader.state)
        is_decided = tally.requests >= least if most is None else tally.requests > most
        pause = next(pauses, None)
        if is_decided or pause is None:
            return _verdict(search, tally, least, most, _gaps(search, servers))
        clock.sleep(pause)


def _gaps(search: Search, servers: list[str | None]) -> list[Gap]:
    """``servers`` has the id of the one that was live at each look."""
    query = search.query
    gaps = gaps_in(search.reader, bodies=query.match.needs_body, endings=query.hung_up)
    if any(earlier and later != earlier for earlier, later in pairwise(servers)):
        hint = "A call that was sent after that is in no log."
        gaps.append(Gap("The stub stopped while it was watched", hint))
    return gaps


def _verdict(
    search: Search, tally: Tally, least: int, most: int | None, gaps: list[Gap]
) -> dict[str, Any]:
    state, since, found = search.reader.state, search.query.since, tally.requests
    agent = search.query.match.given.get("agent")
    if agent and not found and state.epoch and agent not in state.agents:
        raise UsageError(f"The script has no agent {agent!r}.", suggest(agent, state.agents))
    ok = least <= found and (most is None or found <= most)
    result: dict[str, Any] = {
        "ok": ok,
        "requests": found,
        "paths": dict(tally.paths),
        "last": list(map(_excerpt, tally.last)),
        "earlier": state.start,
        "saved": None,
    }
    if gaps and ok and most is not None:
        raise gaps[0].error("a maximum")
    if missing := state.missing_since(since):
        result["missing"] = missing
        if not (ok and least):  # A minimum that is met stands whatever the missing requests were.
            raise gaps[0].error("the count")
    warnings = [f"{gap.message}; the count may be too low." for gap in gaps]
    if ok and type(since) is not int:
        warnings += _stale_pass(tally, least)
    if not ok:
        wanted = f"at least {least}" if found < least else f"at most {most}"
        which = f" with {search.query}" if str(search.query) else ""
        result["error"] = f"Found {count(found, 'request')}{which}; expected {wanted}."
        result["hint"] = "`llmstub sink show` lists the calls."
        if found < least:
            result["hint"] = search.why_not_more()
    if warnings:
        result["warnings"] = warnings
    return result


def _stale_pass(tally: Tally, least: int) -> list[str]:
    """A warning, if the minimum is met only with lines from an earlier run or script."""
    for old, mark, when in (
        (tally.before_start, "start", "the stub last started"),
        (tally.before_load, "load", "its script was loaded"),
    ):
        if tally.requests - old < least:
            thanks = f"This passes only thanks to {count(old, 'request')} from before {when}."
            return [f"{thanks} Use --since {mark}, or --fresh."]
    return []


def _excerpt(entry: LogEntry) -> str:
    shown = {key: getattr(entry, key) for key in ("at", "method", "path", "call", "step")}
    if entry.raw is not None:
        shown["raw"] = entry.raw
    return shorten(jsontext.dumps(shown | {"body": entry.body}), 600)
