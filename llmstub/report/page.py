"""The trace as one HTML file that needs no network. page.js builds it from data, as text only."""

import base64
import threading
from hashlib import sha256
from importlib.resources import files
from typing import Any

from llmstub.core import jsontext
from llmstub.report import words
from llmstub.report.trace import Trace
from llmstub.sink.reader import Reader, Since
from llmstub.sink.source import Source

_TRACES_KEPT = 4


class PageData:
    """A trace that is brought up to date by reading only the new lines."""

    def __init__(self, source: Source, since: Since = None) -> None:
        self._reader = Reader(source, since, on_restart=self._start_over)
        self._start_over()

    def _start_over(self) -> None:
        self._trace = Trace()

    def data(self) -> dict[str, Any]:
        reader = self._reader
        events = reader.source.events()
        for entry in reader.read():
            self._trace.add(entry)
        events = [event for event in events if event["call"] >= reader.first_call()]
        ended = [event for event in events if event.get("event") == "ended"]
        return {
            "name": reader.source.name,
            "version": f"{reader.state.epoch}.{reader.offset}.{len(events)}.{reader.state.missing}",
            "missing": reader.state.missing,
            "texts": self._trace.texts,
            "turns": self._trace.turns,
            "ended": {str(event["call"]): words.ending(event) for event in ended},
            "marks": [[e["call"], words.event(e)] for e in events if e.get("event") != "ended"],
        }


class LivePage:
    """The page of a running server. Its methods run in worker threads."""

    def __init__(self) -> None:
        self._pages: dict[str, PageData] = {}
        self._lock = threading.Lock()

    def page(self, source: Source, stubs: list[str]) -> str:
        with self._lock:
            return render(self._data(source, stubs))

    def data(self, source: Source, stubs: list[str], seen: str | None) -> str:
        """Empty if the page has this version already."""
        with self._lock:
            data = self._data(source, stubs)
            return "" if data["version"] == seen else jsontext.dumps(data)

    def _data(self, source: Source, stubs: list[str]) -> dict[str, Any]:
        page = self._pages.pop(source.name, None) or PageData(source)
        data = page.data()
        self._pages[source.name] = page
        if len(self._pages) > _TRACES_KEPT:
            del self._pages[next(iter(self._pages))]
        return data | {"stubs": stubs, "version": f"{data['version']}.{hash(tuple(stubs))}"}


def render(data: dict[str, Any]) -> str:
    html, style, script = (
        files(__package__).joinpath(f"page.{kind}").read_text("utf-8")
        for kind in ("html", "css", "js")
    )
    policy = f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}"
    policy += "; img-src data:"
    if "stubs" in data:  # Only a running server's page asks for more.
        policy += "; connect-src 'self'"
    for name, text in (("policy", policy), ("style", style), ("script", script)):
        html = html.replace(f"@{name}@", text)
    return html.replace("@data@", jsontext.dumps(data).replace("<", "\\u003c"), 1)


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(sha256(text.encode()).digest()).decode()}'"
