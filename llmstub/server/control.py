"""The routes under ``/_llmstub``."""

import asyncio
import logging
from collections.abc import Iterator
from itertools import chain
from typing import IO, Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response, StreamingResponse
from starlette.routing import Route

from llmstub.core import jsontext, kinds
from llmstub.core.errors import Failed, LlmstubError, NotFound, UsageError
from llmstub.log.source import blocks
from llmstub.log.state import Counters, ServerInfo, State
from llmstub.script import files, library, loader
from llmstub.script.model import Script
from llmstub.server import guard
from llmstub.server.assertions import AssertionRoutes
from llmstub.server.channel import HttpChannel, Receive, Scope, Send
from llmstub.server.exchange import (
    departure_of,
    json_response,
    limited_body,
    sleep_through,
    stub_name,
)
from llmstub.server.parameters import Parameters, log_query
from llmstub.server.registry import ServedSource, StubRegistry
from llmstub.trace.query import Search, polling
from llmstub.views.live import LivePage
from llmstub.views.page import ask_for_token

_LINES = "application/x-ndjson"
_PAGE_HEADERS = {"cache-control": "no-store", "x-frame-options": "DENY"}
_STATUSES = ((UsageError, 400), (NotFound, 404), (Failed, 409), (LlmstubError, 503))


def _failure(status: int, message: str, hint: str) -> Response:
    return json_response({"ok": False, "error": message, "hint": hint}, status)


def _refusal(request: Request, status: int, message: str, hint: str) -> Response:
    is_the_page = request.scope["path"].rstrip("/") == "/_llmstub"
    if status == 401 and is_the_page and "text/html" in request.headers.get("accept", ""):
        html = ask_for_token(was_wrong=bool(request.query_params.get("token")))
        return HTMLResponse(html, status, _PAGE_HEADERS)
    return _failure(status, message, hint)


def _explained(request: Request, error: Any) -> Response:
    status = next(status for kind, status in _STATUSES if isinstance(error, kind))
    return _failure(status, error.message, error.hint)


def _own_bug(request: Request, error: Exception) -> Response:
    return _failure(500, f"Unexpected {error!r}.", "This is a bug in llmstub.")


class ControlApp:
    def __init__(self, registry: StubRegistry) -> None:
        self.registry = registry
        self.live = LivePage()
        assertions = AssertionRoutes(registry)
        table = (
            ("GET", "", self.page),
            ("GET", "/", self.page),
            ("GET", "/health", self.health),
            ("GET", "/stubs", self.stubs),
            ("GET", "/stubs/{name}", self.status),
            ("PUT", "/stubs/{name}", self.load),
            ("DELETE", "/stubs/{name}", self.unload),
            ("GET", "/stubs/{name}/requests", self.requests),
            ("GET", "/stubs/{name}/events", self.events),
            ("GET", "/stubs/{name}/trace", self.trace),
            ("POST", "/stubs/{name}/release", self.release),
            ("GET", "/variables", assertions.variables),
            ("GET", "/stubs/{name}/mark", assertions.mark),
            ("GET", "/stubs/{name}/calls", assertions.calls),
            ("GET", "/stubs/{name}/effects", assertions.effects),
            ("POST", "/stubs/{name}/wait", assertions.wait),
            ("GET", "/stubs/{name}/check", assertions.check),
            ("GET", "/stubs/{name}/verdict", assertions.verdict),
            ("GET", "/stubs/{name}/strays", assertions.strays),
            ("GET", "/stubs/{name}/transcript", assertions.transcript),
        )
        self._listed = ", ".join(f"{method} /_llmstub{path}" for method, path, _ in table[1:])
        self._app = Starlette(
            routes=[Route(f"/_llmstub{path}", end, methods=[verb]) for verb, path, end in table],
            exception_handlers={
                HTTPException: self._no_route,
                LlmstubError: _explained,
                ClientDisconnect: lambda request, error: Response(status_code=400),
                Exception: _own_bug,
            },
        )

    async def serve(self, path: str, scope: Scope, receive: Receive, send: Send) -> None:
        """``path`` is without the prefix that llmstub's app is mounted under."""
        channel = HttpChannel(scope, receive, send)
        extras = {"llmstub.prefix": scope.get("root_path", ""), "llmstub.channel": channel}
        scope = {**scope, "path": path, "root_path": "", **extras}
        refused = guard.refusal(Request(scope), self.registry)
        answer = _refusal(Request(scope), *refused) if refused else self._app
        try:
            await answer(scope, receive, send)
        except Exception:
            logging.getLogger("llmstub").exception("A control route failed: %r", path)
        finally:
            channel.close()

    def _no_route(self, request: Request, error: Any) -> Response:
        message = f"There is no route {request.method} {request.scope['path']}."
        return _failure(error.status_code, message, f"The routes are {self._listed}.")

    def _as_reached(self, request: Request, url: str) -> str:
        """A sidecar does not know its own address as the caller does."""
        if "host" not in request.headers:
            return url
        root = f"{request.scope.get('scheme', 'http')}://{request.headers['host']}"
        return f"{root}{request.scope['llmstub.prefix']}{url.removeprefix(self.registry.url)}"

    async def health(self, request: Request) -> Response:
        if "x-llmstub-server" in request.headers:  # A reader of the log's file is asking.
            await self.registry.settled()
        if not all(stub.writer.can_write() for stub in self.registry.stubs.values()):
            return _failure(503, "A log cannot be written.", "Make room on the disk.")
        return json_response({"ok": True})

    async def stubs(self, request: Request) -> Response:
        registry = self.registry
        stubs = [stub.status() for stub in registry.stubs.values()]
        scripts = library.available(registry.settings.steps_dir)
        return json_response(
            {"ok": True, "own": registry.settings.name, "stubs": stubs, "scripts": scripts}
        )

    async def status(self, request: Request) -> Response:
        await self.registry.settled()
        return json_response({"ok": True, **self.registry.get(stub_name(request)).status()})

    async def load(self, request: Request) -> Response:
        given = Parameters(request, "fresh", "keep_position", "resume", "strict", "allow")
        name, fresh, keep = stub_name(request), given.flag("fresh"), given.flag("keep_position")
        body = await limited_body(request)
        script = await asyncio.to_thread(_script, body, _script_defaults(given))
        await self.registry.settled()  # A call that was sent before this belongs to the old script.
        answer = self.registry.load(name, script, fresh, keep, given.flag("resume"))
        for key in ("url", "base_url"):
            answer[key] = self._as_reached(request, answer[key])
        return json_response(answer)

    async def unload(self, request: Request) -> Response:
        Parameters(request)
        await self.registry.settled()
        self.registry.unload(stub_name(request))
        return json_response({"ok": True, "stopped": [stub_name(request)]})

    async def release(self, request: Request) -> Response:
        given = Parameters(request, "gate", "timeout")
        gate = given.text("gate") or "default"
        waits = self.registry.find(stub_name(request)).waits
        released = await waits.release(gate, given.seconds("timeout", 10), departure_of(request))
        return json_response({"ok": True, "gate": gate, "released": released})

    async def events(self, request: Request) -> Response:
        events = await asyncio.to_thread(ServedSource(self.registry, stub_name(request)).events)
        return json_response({"ok": True, "events": events})

    async def requests(self, request: Request) -> Response:
        source = await self.registry.source(stub_name(request))
        if "offset" in request.query_params:
            state, counters, file = source.open(Parameters(request, "offset").number("offset"))
            return _lines(state, counters, _raw(file))
        query, wait = log_query(request)
        search = Search(source, query)
        # A process cannot exit while a thread still searches.
        self.registry.searches.add(search)
        lines: Iterator[bytes] = iter(())

        def has_match() -> bool:
            nonlocal lines
            found = (entry.line + b"\n" for entry in search.read())
            first = next(found, b"")
            lines = chain([first], found)
            return bool(first)

        await sleep_through(polling(has_match, wait), request)
        return _lines(search.log.state, search.log.counters, lines)

    async def page(self, request: Request) -> Response:
        name = Parameters(request, "stub", "token").text("stub") or self.registry.settings.name
        stubs = sorted(self.registry.stubs)
        html = await asyncio.to_thread(self.live.page, ServedSource(self.registry, name), stubs)
        return HTMLResponse(html, headers=_PAGE_HEADERS)

    async def trace(self, request: Request) -> Response:
        source = ServedSource(self.registry, stub_name(request))
        seen = Parameters(request, "seen").text("seen")
        data = await asyncio.to_thread(self.live.news, source, sorted(self.registry.stubs), seen)
        return Response(data, headers=_PAGE_HEADERS, media_type="application/json")


def _script_defaults(given: Parameters) -> dict[str, Any]:
    defaults: dict[str, Any] = {}
    if given.text("strict") is not None:
        defaults["strict"] = given.flag("strict")
    if allow := given.text("allow"):
        defaults["allow"] = kinds.checked_codes(allow.split(","), "allow")
    return defaults


def _script(body: bytes, defaults: dict[str, Any]) -> Script:
    return loader.with_defaults(loader.load(files.parse(body, "The body")), defaults)


def _lines(state: State, counters: Counters, lines: Iterator[bytes]) -> Response:
    # The server's id stays here, as it admits to the control routes.
    public = state._replace(server=ServerInfo(), script=state.script._replace(place=None))
    marks = jsontext.dumps({"state": public.to_json(), "counters": counters})
    headers = {"x-llmstub-marks": marks, "cache-control": "no-store"}
    return StreamingResponse(lines, headers=headers, media_type=_LINES)


def _raw(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        yield from blocks(file)
