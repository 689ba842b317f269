"""The page of a running server. A poll costs what is new, however long the log is."""

import os
import threading
from collections import OrderedDict

from llmstub.core import jsontext, limits
from llmstub.log.source import LocalSource
from llmstub.views import page
from llmstub.views.page_data import Json, PageData

_STUBS_KEPT = 4


class _Watched:
    """The latest calls of one stub."""

    def __init__(self, source: LocalSource, calls: int) -> None:
        self.first_call = max(0, calls - limits.LIVE_CALLS)
        self.data = PageData(source, self.first_call)
        self.id = ""
        """A page that holds the data of another id must start over."""

    def update(self) -> None:
        trace = self.data.trace
        self.data.update()
        if not self.id or trace is not self.data.trace:
            self.id = os.urandom(8).hex()


class LivePage:
    """Its methods run in worker threads."""

    def __init__(self) -> None:
        self._watched: OrderedDict[str, _Watched] = OrderedDict()
        self._lock = threading.Lock()

    def page(self, source: LocalSource, stubs: list[str]) -> str:
        with self._lock:
            watched = self._updated(source)
            run = watched.data.to_json()
            return page.render([run], watched.data.texts, live=_state(watched, stubs))

    def news(self, source: LocalSource, stubs: list[str], seen: str | None) -> str:
        """``seen`` is what the page was last told that it has."""
        with self._lock:
            watched = self._updated(source)
            seen_id, *counts = (seen or "").split(".")
            are_counts = len(counts) == 2 and all(map(str.isdecimal, counts))
            goes_on = seen_id == watched.id and are_counts
            first_item, first_text = map(int, counts) if goes_on else (0, 0)
            run = watched.data.to_json(first_item)
            texts = watched.data.texts.all[first_text:]
            live = _state(watched, stubs)
        return jsontext.dumps({"run": run, "texts": texts, "live": live, "goesOn": goes_on})

    def _updated(self, source: LocalSource) -> _Watched:
        calls = source.counters().calls
        watched = self._watched.pop(source.name, None)
        if not watched or not 0 <= calls - watched.first_call <= 2 * limits.LIVE_CALLS:
            watched = _Watched(source, calls)
        watched.update()
        self._watched[source.name] = watched
        if len(self._watched) > _STUBS_KEPT:
            self._watched.popitem(last=False)
        return watched


def _state(watched: _Watched, stubs: list[str]) -> Json:
    seen = f"{watched.id}.{len(watched.data.items)}.{len(watched.data.texts.all)}"
    return {"seen": seen, "stubs": stubs, "firstCall": watched.first_call}
