"""The page of a running server. A poll costs what is new, however long the log is."""

import math
import os
import threading
from typing import NamedTuple

from llmstub.core import clock, jsontext, limits
from llmstub.log.files import Files, logged_names
from llmstub.log.journal import state_or_empty
from llmstub.log.reader import Log, Prefilter
from llmstub.log.source import LocalSource
from llmstub.views import page
from llmstub.views.page_data import Json, PageData, Texts

# A browser may let a tab in the background poll only once a minute.
_KEPT_SECONDS = 90
_MOST_KEPT = 32
_MOST_LISTED = 1000
_IN_A_LINE_WITH_FINDINGS = 's":[{"code":"'


class Serving(NamedTuple):
    url: str
    loaded: set[str]
    started: set[str]
    """The stubs that it has had, also those that were stopped."""


def live_page(own: str) -> str:
    return page.render([], Texts(), live={"own": own})


class _Findings:
    """The problems and warnings of a whole log, for a page that has only some of its calls."""

    def __init__(self, source: LocalSource) -> None:
        prefilter = Prefilter(_IN_A_LINE_WITH_FINDINGS)
        self._log = Log(source, prefilter=prefilter, on_restart=self._start_over)
        self._start_over()

    def _start_over(self) -> None:
        self._problems = self._warnings = 0
        self._listed: list[Json] = []

    def to_json(self) -> Json:
        for entry in self._log.read():
            self._problems += len(entry.problems)
            self._warnings += len(entry.warnings)
            room = _MOST_LISTED - len(self._listed)
            self._listed += [{"call": entry.call, **each} for each in entry.problems[:room]]
        counts = {"problems": self._problems, "warnings": self._warnings}
        return {"calls": self._log.counters.calls, **counts, "listed": self._listed}


class _Watched:
    """Some calls of one stub: the latest, or else those from ``first`` on."""

    def __init__(self, source: LocalSource, first: int | None) -> None:
        self._source = source
        self._first = first
        self._findings = _Findings(source)
        self.asked_at = 0.0
        self._begin()

    def _begin(self) -> None:
        latest = max(0, self._source.counters().calls - limits.LIVE_CALLS)
        self._first_call = latest if self._first is None else self._first
        self._data = PageData(self._source, self._first_call, Texts())
        self._was_cut_off = False
        self._id = ""
        """A page that holds the data of another id must start over."""

    def _update(self, is_new_page: bool) -> None:
        """Calls that lie in the middle of the log are read once for each page that opens."""
        shown = self._source.counters().calls - self._first_call
        is_in_the_middle = self._first is not None and shown > limits.LIVE_CALLS
        if self._first is None:
            is_stale = not 0 <= shown <= 2 * limits.LIVE_CALLS
        else:
            is_stale = self._was_cut_off and (is_new_page or not is_in_the_middle)
        if is_stale:
            self._begin()
        trace = self._data.trace
        if not self._was_cut_off:
            self._data.update(
                self._first_call + limits.LIVE_CALLS if is_in_the_middle else math.inf
            )
            self._was_cut_off = is_in_the_middle
        if not self._id or trace is not self._data.trace:
            self._id = os.urandom(8).hex()

    def news(self, seen: str, facts: Json) -> str:
        self.asked_at = clock.monotonic()
        self._update(is_new_page=not seen)
        data = self._data
        seen_id, *counts = seen.split(".")
        goes_on = seen_id == self._id and len(counts) == 2 and all(map(str.isdecimal, counts))
        first_item, first_text = map(int, counts) if goes_on else (0, 0)
        run = data.to_json(first_item)
        is_whole = self._first is None and not self._first_call
        live = facts | {
            "seen": f"{self._id}.{len(data.items)}.{len(data.texts.all)}",
            "epoch": data.epoch,
            "span": limits.LIVE_CALLS,
            "whole": None if is_whole else self._findings.to_json(),
        }
        texts = data.texts.all[first_text:]
        return jsontext.dumps({"run": run, "texts": texts, "live": live, "goesOn": goes_on})


class LivePage:
    """It is used from worker threads."""

    def __init__(self) -> None:
        self._watched: dict[tuple[str, int | None], _Watched] = {}
        self._earlier_stubs: set[str] | None = None
        self._lock = threading.Lock()

    def news(
        self, source: LocalSource, server: Serving, seen: str | None, first: int | None
    ) -> str:
        """``seen`` is what the page was last told that it has."""
        with self._lock:
            if self._earlier_stubs is None:
                self._earlier_stubs = _served_at(server.url, source.files.dir)
            stubs = sorted(self._earlier_stubs | server.started | server.loaded)
            watched = self._watched.pop((source.name, first), None) or _Watched(source, first)
            news = watched.news(
                seen or "", {"stubs": stubs, "isServed": source.name in server.loaded}
            )
            self._watched[source.name, first] = watched
            self._watched = {
                key: each
                for key, each in list(self._watched.items())[-_MOST_KEPT:]
                if each.asked_at > watched.asked_at - _KEPT_SECONDS
            }
            return news


def _served_at(url: str, dir: str) -> set[str]:
    """The stubs that an earlier server had at this address. A resume loads only its own."""
    states = ((name, state_or_empty(Files(dir, name))) for name in logged_names(dir))
    return {name for name, state in states if state.server.url == url}
