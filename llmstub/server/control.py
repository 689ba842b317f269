"""The routes under ``/_llmstub``."""

import asyncio
import logging
import re
from collections.abc import Iterator
from dataclasses import asdict
from itertools import chain
from typing import IO, Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response, StreamingResponse
from starlette.routing import Route

from llmstub.core import fastjson, jsontext, kinds, limits, names
from llmstub.core.conversation import Message, ToolCall
from llmstub.core.errors import Failed, LlmstubError, NotFound, UsageError
from llmstub.core.match import FLAGS, KEYS, LISTS, Match
from llmstub.core.text import quote, suggest
from llmstub.core.values import flag, seconds, whole
from llmstub.dialects import environment
from llmstub.log.entry import LogEntry
from llmstub.log.reader import Log, Mark
from llmstub.log.source import blocks
from llmstub.log.state import Counters, ServerInfo, State, checked_since
from llmstub.script import files, library, loader
from llmstub.script.model import Script
from llmstub.server import guard
from llmstub.server.channel import HttpChannel, Receive, Scope, Send
from llmstub.server.registry import ServedSource, StubRegistry
from llmstub.server.waits import sleep
from llmstub.trace.check import Demands, describe
from llmstub.trace.query import Query, Search, polling
from llmstub.trace.watch import Wait, Watch, mark_at_end
from llmstub.views.live import LivePage, Serving, live_page
from llmstub.views.verdict import between_tests, calls_as_text, for_stub, judge, without_fixture

_LINES = "application/x-ndjson"
_PAGE_HEADERS = {"cache-control": "no-store", "x-frame-options": "DENY"}
_CALL_KEYS = ("call", "path", "headers", "body", "raw", "step", "status", "agent")
_MESSAGE_KEYS = ("role", "text", "tool_call_id", "reasoning", "attachments", "is_error")
_STATUSES = ((UsageError, 400), (NotFound, 404), (Failed, 409), (LlmstubError, 503))


def _failure(status: int, message: str, hint: str) -> Response:
    return _json_response({"ok": False, "error": message, "hint": hint}, status)


def _explained(request: Request, error: Any) -> Response:
    status = next(status for kind, status in _STATUSES if isinstance(error, kind))
    return _failure(status, error.message, error.hint)


def _own_bug(request: Request, error: Exception) -> Response:
    return _failure(500, f"Unexpected {error!r}.", "This is a bug in llmstub.")


class Parameters:
    """The query of a route. A parameter that would do nothing is an error."""

    def __init__(self, request: Request, *known: str) -> None:
        self._given = request.query_params
        for key in self._given:
            if key not in known:
                message = f"{quote(key, 60)} is not a parameter of this route."
                raise UsageError(message, suggest(key, known))

    def text(self, key: str) -> str | None:
        values = self._given.getlist(key)
        if len(values) > 1:
            raise UsageError(f"{key} is given more than once.")
        return values[0] if values else None

    def flag(self, key: str) -> bool:
        text = self.text(key)
        return text is not None and flag(text or "true", key)

    def seconds(self, key: str, default: float) -> float:
        text = self.text(key)
        return default if text is None else seconds(text, key)

    def number(self, key: str) -> int:
        return whole(self.text(key) or "", key)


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
        answer = self._refusal(Request(scope), *refused) if refused else self._app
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
        return _json_response({"ok": True})

    async def stubs(self, request: Request) -> Response:
        registry = self.registry
        stubs = [stub.status() for stub in registry.stubs.values()]
        scripts = library.available(registry.settings.steps_dir)
        return _json_response(
            {"ok": True, "own": registry.settings.name, "stubs": stubs, "scripts": scripts}
        )

    async def status(self, request: Request) -> Response:
        await self.registry.settled()
        return _json_response({"ok": True, **self.registry.get(_stub_name(request)).status()})

    async def load(self, request: Request) -> Response:
        given = Parameters(request, "fresh", "keep_position", "resume", "strict", "allow")
        name, fresh, keep = _stub_name(request), given.flag("fresh"), given.flag("keep_position")
        body = await _limited_body(request)
        script = await asyncio.to_thread(_script, body, _script_defaults(given))
        await self.registry.settled()  # A call that was sent before this belongs to the old script.
        answer = self.registry.load(name, script, fresh, keep, given.flag("resume"))
        for key in ("url", "base_url", "page"):
            answer[key] = self._as_reached(request, answer[key])
        return _json_response(answer)

    async def unload(self, request: Request) -> Response:
        Parameters(request)
        await self.registry.settled()
        self.registry.unload(_stub_name(request))
        return _json_response({"ok": True, "stopped": [_stub_name(request)]})

    async def release(self, request: Request) -> Response:
        given = Parameters(request, "gate", "timeout")
        gate = given.text("gate") or "default"
        waits = self.registry.find(_stub_name(request)).waits
        released = await waits.release(gate, given.seconds("timeout", 10), _departure_of(request))
        return _json_response({"ok": True, "gate": gate, "released": released})

    async def events(self, request: Request) -> Response:
        events = await asyncio.to_thread(ServedSource(self.registry, _stub_name(request)).events)
        return _json_response({"ok": True, "events": events})

    async def requests(self, request: Request) -> Response:
        source = await self.registry.source(_stub_name(request))
        if "offset" in request.query_params:
            state, counters, file = source.open(Parameters(request, "offset").number("offset"))
            return _lines(state, counters, _raw(file))
        query, wait = _log_query(request)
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

        await _sleep_through(polling(has_match, wait), request)
        return _lines(search.log.state, search.log.counters, lines)

    def _refusal(self, request: Request, status: int, message: str, hint: str) -> Response:
        """The page holds nothing of a log, so a browser gets it, and there gives the token."""
        is_the_page = request.scope["path"].rstrip("/") == "/_llmstub"
        if status == 401 and is_the_page and "text/html" in request.headers.get("accept", ""):
            return HTMLResponse(live_page(self.registry.settings.name), status, _PAGE_HEADERS)
        return _failure(status, message, hint)

    async def page(self, request: Request) -> Response:
        Parameters(request, "stub", "token", "from")
        return HTMLResponse(live_page(self.registry.settings.name), headers=_PAGE_HEADERS)

    async def trace(self, request: Request) -> Response:
        registry, given = self.registry, Parameters(request, "seen", "from")
        source = ServedSource(registry, _stub_name(request))
        first = None if given.text("from") is None else given.number("from")
        server = Serving(registry.url, set(registry.stubs), set(registry.started))
        data = await asyncio.to_thread(self.live.news, source, server, given.text("seen"), first)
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


class AssertionRoutes:
    """They do for another language what ``Stub`` and the fixture do for Python."""

    def __init__(self, registry: StubRegistry) -> None:
        self.registry = registry

    async def _watch(self, request: Request, given: Parameters) -> Watch:
        source = await self.registry.source(_stub_name(request))
        steps_dir = self.registry.settings.steps_dir
        is_loaded = source.name in self.registry.stubs
        loads_on_use = not is_loaded and bool(library.find(source.name, steps_dir))
        return Watch(source, _mark(given, "mark"), loads_on_use)

    async def variables(self, request: Request) -> Response:
        changes = environment.variables(_url(Parameters(request, "url")))
        # The hosts that bypass a proxy extend a list which only the caller's environment has.
        changes = {name: value for name, value in changes.items() if name.lower() != "no_proxy"}
        return _json_response({"ok": True, "variables": changes, "hosts": environment.HOSTS})

    async def mark(self, request: Request) -> Response:
        Parameters(request)
        source = await self.registry.source(_stub_name(request))
        mark = await asyncio.to_thread(mark_at_end, source)
        return _json_response({"ok": True, "mark": str(mark)})

    async def calls(self, request: Request) -> Response:
        watch = await self._watch(request, Parameters(request, "mark"))
        calls = await asyncio.to_thread(lambda: list(map(_call_json, watch.requests())))
        return _json_response({"ok": True, "calls": calls})

    async def effects(self, request: Request) -> Response:
        watch = await self._watch(request, Parameters(request, "mark"))
        effects = await asyncio.to_thread(watch.effects)
        listed = [{**asdict(effect), "body": effect.body} for effect in effects]
        return _json_response({"ok": True, "effects": listed})

    async def wait(self, request: Request) -> Response:
        given = Parameters(request, "mark", "url", "count", "timeout", "since", "hung_up")
        match = jsontext.loads_or(await _limited_body(request) or b"{}")
        if type(match) is not dict:
            raise UsageError("The body must be a match.", 'As in {"contains": "Oslo"}.')
        count = 1 if given.text("count") is None else given.number("count")
        timeout = given.seconds("timeout", 10)
        watch = await self._watch(request, given)
        wait = Wait(watch, match, count, timeout, given.text("since"), given.flag("hung_up"))
        base_url = _base_url(given)
        await _sleep_through(wait.pauses(), request)
        call = await asyncio.to_thread(lambda: _call_json(watch.entries[wait.result(base_url)]))
        return _json_response({"ok": True, "call": call})

    async def check(self, request: Request) -> Response:
        given = Parameters(request, "mark", *Demands._fields)
        demands = Demands(*map(given.flag, Demands._fields))
        watch = await self._watch(request, given)
        result = await asyncio.to_thread(watch.check, demands)
        described = list(map(describe, result.warnings))
        return _json_response({"ok": True, "check": result.to_json(), "warnings": described})

    async def verdict(self, request: Request) -> Response:
        given = Parameters(request, "url", "all_played", "strays")
        source = await self.registry.source(_stub_name(request))
        strays, mark = await asyncio.to_thread(self._strays, source.name, given)
        watch, all_played = Watch(source, Mark()), given.flag("all_played")
        verdict = await asyncio.to_thread(judge, watch, strays, _base_url(given), all_played)
        warnings = list(map(describe, verdict.findings))
        if verdict.stray_warning:
            warnings.append(verdict.stray_warning)
        return _json_response(
            {"ok": True, "failure": verdict.error, "warnings": warnings, "strays": str(mark)}
        )

    async def strays(self, request: Request) -> Response:
        given = Parameters(request, "url", "strays")
        name, base_url = _stub_name(request), _base_url(given)
        await self.registry.settled()
        strays, mark = await asyncio.to_thread(self._strays, name, given)
        answer = {"ok": True, "failure": None, "warning": None, "strays": str(mark)}
        if strays:
            answer["failure"] = without_fixture(strays, base_url)
            answer["warning"] = between_tests(strays, base_url)
        return _json_response(answer)

    def _strays(self, name: str, given: Parameters) -> tuple[list[LogEntry], Mark]:
        """The server's own stub logs the calls for a stub that is not loaded."""
        own = ServedSource(self.registry, self.registry.settings.name)
        log = Log(own, after=_mark(given, "strays"))
        return for_stub(name, log.read()), log.mark()

    async def transcript(self, request: Request) -> Response:
        base_url = _base_url(Parameters(request, "url"))
        source = await self.registry.source(_stub_name(request))
        text = await asyncio.to_thread(calls_as_text, source, base_url)
        return _json_response({"ok": True, "transcript": text})


def _mark(given: Parameters, key: str) -> Mark:
    text = given.text(key)
    return Mark.parse(text) if text else Mark()


def _url(given: Parameters) -> str:
    """A sidecar does not know the address at which its caller reaches a stub."""
    url = given.text("url") or ""
    if not re.fullmatch(r"https?://([\w.-]+|\[[0-9a-fA-F:.]+\])(:[0-9]+)?(/\S*)?", url):
        raise UsageError("url must be the stub's address.", "As in http://HOST:PORT/stubs/NAME.")
    return url


def _base_url(given: Parameters) -> str:
    return f"{_url(given)}/v1"


def _call_json(entry: LogEntry) -> dict[str, Any]:
    """A call with the fields of Python's ``Request``."""
    call = {key: getattr(entry, key) for key in (*_CALL_KEYS, "problems", "warnings")}
    conversation = entry.conversation
    if conversation is None:
        return {**call, "model": None, "tools": [], "messages": []}
    return {
        **call,
        "model": conversation.model,
        "tools": [tool.name for tool in conversation.tools],
        "messages": list(map(_message_json, conversation.messages)),
    }


def _message_json(message: Message) -> dict[str, Any]:
    fields = {key: getattr(message, key) for key in _MESSAGE_KEYS}
    return {**fields, "tool_calls": list(map(_tool_call_json, message.tool_calls))}


def _tool_call_json(call: ToolCall) -> dict[str, Any]:
    keys = ("id", "name", "arguments", "args", "kind", "namespace")
    return {key: getattr(call, key) for key in keys}


def _log_query(request: Request) -> tuple[Query, float]:
    """The filter of the ``requests`` route, and how long to wait for a match."""
    parameters = Parameters(request, *KEYS, "wait", "since", "with_step", "hung_up")
    given: dict[str, Any] = {}
    for key in KEYS:
        if key not in request.query_params:
            continue
        if key in LISTS:
            given[key] = request.query_params.getlist(key)
        else:
            given[key] = parameters.flag(key) if key in FLAGS else parameters.text(key)
    since = parameters.text("since")
    if since is None and parameters.text("wait") is not None:
        since = "load"
    query = Query(
        Match(given),
        None if since is None else checked_since(since),
        parameters.flag("with_step"),
        parameters.flag("hung_up"),
    )
    return query, parameters.seconds("wait", 0)


def _stub_name(request: Request) -> str:
    return names.checked(request.path_params["name"])


async def _limited_body(request: Request) -> bytes:
    """The body, or enough of it to show that it is over the limit of a script."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limits.SCRIPT_BYTES:
            break
    return bytes(body)


def _departure_of(request: Request) -> asyncio.Future[None]:
    """It is done once the client has left."""
    channel: HttpChannel = request.scope["llmstub.channel"]
    return channel.departure


async def _sleep_through(pauses: Iterator[float], request: Request) -> None:
    """Each look at the log is in a thread. The wait ends early if the client leaves."""
    while (pause := await asyncio.to_thread(next, pauses, None)) is not None:
        if _departure_of(request).done():
            return
        await sleep(pause)


def _json_response(value: Any, status: int = 200) -> Response:
    return Response(fastjson.dumps(value) + b"\n", status, media_type="application/json")
