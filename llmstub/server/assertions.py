"""The control routes that do for another language what ``Stub`` and the fixture do for Python."""

import asyncio
import re
from collections.abc import Generator
from dataclasses import asdict
from typing import IO, Any

from starlette.requests import Request
from starlette.responses import Response

from llmstub.core import jsontext
from llmstub.core.conversation import Message, ToolCall
from llmstub.core.errors import Failed, UsageError
from llmstub.dialects import environment
from llmstub.log.effects import effects_in
from llmstub.log.entry import LogEntry
from llmstub.log.files import Files
from llmstub.log.mark import Mark
from llmstub.log.source import LocalSource
from llmstub.log.state import LogState
from llmstub.script import library
from llmstub.server.exchange import has_left, json_response, limited_body, stub_name
from llmstub.server.parameters import Parameters
from llmstub.server.registry import StubRegistry
from llmstub.server.verdict import between_tests, calls_as_text, for_stub, judge, without_fixture
from llmstub.server.waits import sleep
from llmstub.trace import check
from llmstub.trace.view import LogView
from llmstub.trace.waiting import Wait

_CALL_KEYS = ("call", "path", "headers", "body", "raw", "step", "status", "agent")
_MESSAGE_KEYS = ("role", "text", "tool_call_id", "reasoning", "attachments", "is_error")


class _ServedSource(LocalSource):
    """A log, with the server's own count of lost calls. A full disk may not have taken that."""

    def __init__(self, registry: StubRegistry, name: str) -> None:
        super().__init__(Files(registry.dir, name))
        self._stub = registry.stubs.get(name)

    def open(self, offset: int) -> tuple[LogState, IO[bytes]]:
        state, file = super().open(offset)
        if self._stub:
            state = state._replace(missing=self._stub.writer.state.missing)
        return state, file


class AssertionRoutes:
    def __init__(self, registry: StubRegistry) -> None:
        self.registry = registry

    async def _source(self, request: Request) -> _ServedSource:
        """The stub's log, once it has all that clients have sent."""
        name = stub_name(request)
        await self.registry.settled()
        if name in self.registry.stubs:
            self.registry.stubs[name].writer.notice_removal()
        return _ServedSource(self.registry, name)

    async def _view(self, request: Request, given: Parameters) -> LogView:
        source = await self._source(request)
        steps_dir = self.registry.settings.steps_dir
        is_loaded = source.name in self.registry.stubs
        loads_on_use = not is_loaded and bool(library.find(source.name, steps_dir))
        return LogView(source, _mark(given, "mark"), loads_on_use)

    async def _whole_view(self, request: Request) -> LogView:
        """A list must not pass for complete when the log has lost part of it."""
        view = await self._view(request, Parameters(request, "mark"))
        await asyncio.to_thread(view.read)
        if gaps := view.gaps():
            raise Failed(f"{gaps[0].message}.")
        return view

    async def variables(self, request: Request) -> Response:
        changes = environment.variables(_url(Parameters(request, "url")))
        # The hosts that bypass a proxy extend a list which only the caller's environment has.
        changes = {name: value for name, value in changes.items() if name.lower() != "no_proxy"}
        return json_response({"ok": True, "variables": changes, "hosts": environment.HOSTS})

    async def mark(self, request: Request) -> Response:
        Parameters(request)
        mark = await asyncio.to_thread(Mark.at_end, await self._source(request))
        return json_response({"ok": True, "mark": str(mark)})

    async def calls(self, request: Request) -> Response:
        view = await self._whole_view(request)
        calls = await asyncio.to_thread(list, map(_call_json, view.entries))
        return json_response({"ok": True, "calls": calls})

    async def effects(self, request: Request) -> Response:
        view = await self._whole_view(request)
        effects = effects_in(await asyncio.to_thread(view.events))
        listed = [{**asdict(effect), "body": effect.body} for effect in effects]
        return json_response({"ok": True, "effects": listed})

    async def wait(self, request: Request) -> Response:
        given = Parameters(request, "mark", "url", "count", "timeout", "since", "hung_up")
        match = jsontext.loads_or(await limited_body(request) or b"{}")
        if type(match) is not dict:
            raise UsageError("The body must be a match.", 'As in {"contains": "Oslo"}.')
        count = 1 if given.text("count") is None else given.number("count")
        timeout = given.seconds("timeout", 10)
        wait = Wait(match, count, timeout, given.text("since"), given.flag("hung_up"))
        view = await self._view(request, given)
        waiting = wait.run(view, _base_url(given))
        while not has_left(request):
            pause, index = await asyncio.to_thread(_advance, waiting)
            if index is not None:
                call = await asyncio.to_thread(_call_json, view.entries[index])
                return json_response({"ok": True, "call": call})
            await sleep(pause)
        raise Failed("Whoever asked for the wait has left.")

    async def check(self, request: Request) -> Response:
        given = Parameters(request, "mark", *check.Demands._fields)
        demands = check.Demands(*map(given.flag, check.Demands._fields))
        view = await self._view(request, given)
        await asyncio.to_thread(view.read)
        result = await asyncio.to_thread(view.check, demands)
        described = list(map(check.describe, result["warnings"]))
        return json_response({"ok": True, "check": result, "warnings": described})

    async def verdict(self, request: Request) -> Response:
        given = Parameters(request, "url", "all_played", "strays")
        source = await self._source(request)
        own = self._own_view(given)

        def decide() -> dict[str, Any]:
            own.read()
            strays = for_stub(source.name, own.entries)
            all_played = given.flag("all_played")
            verdict = judge(LogView(source, Mark()), strays, _base_url(given), all_played)
            warnings = list(map(check.describe, verdict.findings))
            warnings += filter(None, [verdict.stray_warning])
            return {
                "ok": True,
                "failure": verdict.error,
                "warnings": warnings,
                "strays": str(own.end()),
            }

        return json_response(await asyncio.to_thread(decide))

    async def strays(self, request: Request) -> Response:
        given = Parameters(request, "url", "strays")
        name, base_url, own = stub_name(request), _base_url(given), self._own_view(given)
        await self.registry.settled()

        def decide() -> dict[str, Any]:
            own.read()
            answer = {"ok": True, "failure": None, "warning": None, "strays": str(own.end())}
            if strays := for_stub(name, own.entries):
                answer["failure"] = without_fixture(strays, base_url)
                answer["warning"] = between_tests(strays, base_url)
            return answer

        return json_response(await asyncio.to_thread(decide))

    def _own_view(self, given: Parameters) -> LogView:
        """The server's own stub logs the calls for a stub that is not loaded."""
        source = _ServedSource(self.registry, self.registry.settings.name)
        return LogView(source, _mark(given, "strays"))

    async def transcript(self, request: Request) -> Response:
        base_url = _base_url(Parameters(request, "url"))
        text = await asyncio.to_thread(calls_as_text, await self._source(request), base_url)
        return json_response({"ok": True, "transcript": text})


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


def _advance(waiting: Generator[float, None, int]) -> tuple[float, int | None]:
    """The next pause, or the result. A future cannot carry a ``StopIteration``."""
    try:
        return next(waiting), None
    except StopIteration as done:
        return 0, done.value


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
