"""The routes under ``/_llmstub``."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from itertools import chain
from typing import IO, Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from llmstub.core import fastjson, jsontext, limits, names
from llmstub.core.errors import Failed, LlmstubError, NotFound, UsageError
from llmstub.report.page import Live
from llmstub.script import document, library, loader
from llmstub.server import guard
from llmstub.server.host import Host
from llmstub.server.parameters import Parameters
from llmstub.sink.files import Files
from llmstub.sink.query import Search
from llmstub.sink.reader import pauses
from llmstub.sink.source import LocalSource, Marks, blocks

_LINES = "application/x-ndjson"
_STATUSES = ((UsageError, 400), (NotFound, 404), (Failed, 409), (LlmstubError, 503))


def control_app(host: Host) -> ASGIApp:
    control = _Control(host)
    table = (
        ("GET", "", control.page),
        ("GET", "/", control.page),
        ("GET", "/health", control.health),
        ("GET", "/stubs", control.stubs),
        ("GET", "/stubs/{name}", control.status),
        ("PUT", "/stubs/{name}", control.load),
        ("DELETE", "/stubs/{name}", control.unload),
        ("GET", "/stubs/{name}/requests", control.requests),
        ("GET", "/stubs/{name}/events", control.events),
        ("GET", "/stubs/{name}/trace", control.trace),
        ("POST", "/stubs/{name}/release", control.release),
    )
    listed = ", ".join(f"{method} /_llmstub{path}" for method, path, _ in table[1:])

    def no_route(request: Request, error: Any) -> Response:
        message = f"There is no route {request.method} {request.scope['path']}."
        return _failure(error.status_code, message, f"The routes are {listed}.")

    def explained(request: Request, error: Any) -> Response:
        status = next(status for kind, status in _STATUSES if isinstance(error, kind))
        return _failure(status, error.message, error.hint)

    app = Starlette(
        routes=[Route(f"/_llmstub{path}", end, methods=[method]) for method, path, end in table],
        exception_handlers={
            HTTPException: no_route,
            LlmstubError: explained,
            ClientDisconnect: lambda request, error: Response(status_code=400),
        },
    )

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        refused = guard.refusal(Request(scope), host)
        await (_failure(*refused) if refused else app)(scope, receive, send)

    return guarded


def _json(value: Any, status: int = 200) -> Response:
    return Response(fastjson.dumps(value) + b"\n", status, media_type="application/json")


def _failure(status: int, message: str, hint: str) -> Response:
    return _json({"ok": False, "error": message, "hint": hint}, status)


def _name(request: Request) -> str:
    return names.checked(request.path_params["name"])


class _Control:
    def __init__(self, host: Host) -> None:
        self.host = host
        self.live = Live()

    def _source(self, name: str) -> LocalSource:
        return LocalSource(Files(self.host.dir, name))

    def _as_reached(self, request: Request, url: str) -> str:
        """A sidecar does not know its own address as the caller does."""
        return (
            f"http://{request.headers['host']}{url.removeprefix(self.host.url)}"
            if "host" in request.headers
            else url
        )

    async def health(self, request: Request) -> Response:
        if not all(stub.writer.can_write(stub.place) for stub in self.host.stubs.values()):
            return _failure(503, "A log cannot be written.", "Make room on the disk.")
        return _json({"ok": True})

    async def stubs(self, request: Request) -> Response:
        host = self.host
        stubs = [stub.status() for stub in host.stubs.values()]
        scripts = library.available(host.settings.steps_dir)
        return _json({"ok": True, "own": host.settings.name, "stubs": stubs, "scripts": scripts})

    async def status(self, request: Request) -> Response:
        await self.host.settled()
        return _json({"ok": True, **self.host.get(_name(request)).status()})

    async def load(self, request: Request) -> Response:
        given = Parameters(request, "fresh", "keep_position")
        name, fresh, keep = _name(request), given.flag("fresh"), given.flag("keep_position")
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > limits.SCRIPT_BYTES:
                break
        script = await asyncio.to_thread(
            lambda: loader.load(document.parse(bytes(body), "The body"))
        )
        answer = self.host.load(name, script, fresh, keep)
        return _json(
            answer | {k: self._as_reached(request, answer[k]) for k in ("url", "base_url")}
        )

    async def unload(self, request: Request) -> Response:
        Parameters(request)
        await self.host.settled()
        self.host.unload(name := _name(request))
        return _json({"ok": True, "stopped": [name]})

    async def release(self, request: Request) -> Response:
        given = Parameters(request, "gate", "timeout")
        gate, waits = given.text("gate") or "default", self.host.find(_name(request)).waits
        asker = request.scope["state"]["connection"]
        released = await waits.release(gate, given.seconds("timeout", 10), lambda: asker.left)
        return _json({"ok": True, "gate": gate, "released": released})

    async def events(self, request: Request) -> Response:
        events = await asyncio.to_thread(self._source(_name(request)).events)
        return _json({"ok": True, "events": events})

    async def requests(self, request: Request) -> Response:
        source = self._source(name := _name(request))
        await self.host.settled()
        if stub := self.host.stubs.get(name):
            stub.notice_removal()
        if "offset" in request.query_params:
            marks, file = source.open(Parameters(request, "offset").number("offset"))
            return self._lines(name, marks, _raw(file))
        query, wait = Parameters.query(request)
        search, waits = Search(source, query), pauses(wait)
        while True:
            found = (match._line + b"\n" for match in search.new())
            first = await asyncio.to_thread(next, found, b"")
            if first or (pause := next(waits, None)) is None or await request.is_disconnected():
                return self._lines(name, search.reader.marks, chain([first], found))
            await asyncio.sleep(pause)

    def _lines(self, name: str, marks: Marks, lines: Iterator[bytes]) -> Response:
        if stub := self.host.stubs.get(name):
            marks = marks._replace(missing=stub.writer.missing)
        headers = {"x-llmstub-marks": jsontext.dumps(marks._asdict()), "cache-control": "no-store"}
        return StreamingResponse(lines, headers=headers, media_type=_LINES)

    async def page(self, request: Request) -> Response:
        name = Parameters(request, "stub", "token").text("stub") or self.host.settings.name
        html = await asyncio.to_thread(self.live.page, self._source(name), sorted(self.host.stubs))
        headers = {"cache-control": "no-store", "x-frame-options": "DENY"}
        return HTMLResponse(html, headers=headers)

    async def trace(self, request: Request) -> Response:
        source, seen = self._source(_name(request)), Parameters(request, "seen").text("seen")
        data = await asyncio.to_thread(self.live.data, source, sorted(self.host.stubs), seen)
        return Response(data, 200 if data else 204, media_type="application/json")


def _raw(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        yield from blocks(file)
