"""The control routes that do for another language what ``Stub`` and the fixture do for Python."""

import asyncio
import re
from dataclasses import asdict
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from llmstub.core import jsontext
from llmstub.core.conversation import Message, ToolCall
from llmstub.core.errors import UsageError
from llmstub.dialects import environment
from llmstub.log.entry import LogEntry
from llmstub.log.reader import Log, Mark
from llmstub.script import library
from llmstub.server.exchange import json_response, limited_body, sleep_through, stub_name
from llmstub.server.parameters import Parameters
from llmstub.server.registry import ServedSource, StubRegistry
from llmstub.trace.check import Demands, describe
from llmstub.trace.watch import Wait, Watch, mark_at_end
from llmstub.views.verdict import between_tests, calls_as_text, for_stub, judge, without_fixture

_CALL_KEYS = ("call", "path", "headers", "body", "raw", "step", "status", "agent")
_MESSAGE_KEYS = ("role", "text", "tool_call_id", "reasoning", "attachments", "is_error")


class AssertionRoutes:
    def __init__(self, registry: StubRegistry) -> None:
        self.registry = registry

    async def _watch(self, request: Request, given: Parameters) -> Watch:
        source = await self.registry.source(stub_name(request))
        steps_dir = self.registry.settings.steps_dir
        is_loaded = source.name in self.registry.stubs
        loads_on_use = not is_loaded and bool(library.find(source.name, steps_dir))
        return Watch(source, _mark(given, "mark"), loads_on_use)

    async def variables(self, request: Request) -> Response:
        changes = environment.variables(_url(Parameters(request, "url")))
        # The hosts that bypass a proxy extend a list which only the caller's environment has.
        changes = {name: value for name, value in changes.items() if name.lower() != "no_proxy"}
        return json_response({"ok": True, "variables": changes, "hosts": environment.HOSTS})

    async def mark(self, request: Request) -> Response:
        Parameters(request)
        source = await self.registry.source(stub_name(request))
        mark = await asyncio.to_thread(mark_at_end, source)
        return json_response({"ok": True, "mark": str(mark)})

    async def calls(self, request: Request) -> Response:
        watch = await self._watch(request, Parameters(request, "mark"))
        calls = await asyncio.to_thread(lambda: list(map(_call_json, watch.requests())))
        return json_response({"ok": True, "calls": calls})

    async def effects(self, request: Request) -> Response:
        watch = await self._watch(request, Parameters(request, "mark"))
        effects = await asyncio.to_thread(watch.effects)
        listed = [{**asdict(effect), "body": effect.body} for effect in effects]
        return json_response({"ok": True, "effects": listed})

    async def wait(self, request: Request) -> Response:
        given = Parameters(request, "mark", "url", "count", "timeout", "since", "hung_up")
        match = jsontext.loads_or(await limited_body(request) or b"{}")
        if type(match) is not dict:
            raise UsageError("The body must be a match.", 'As in {"contains": "Oslo"}.')
        count = 1 if given.text("count") is None else given.number("count")
        timeout = given.seconds("timeout", 10)
        watch = await self._watch(request, given)
        wait = Wait(watch, match, count, timeout, given.text("since"), given.flag("hung_up"))
        base_url = _base_url(given)
        await sleep_through(wait.pauses(), request)
        call = await asyncio.to_thread(lambda: _call_json(watch.entries[wait.result(base_url)]))
        return json_response({"ok": True, "call": call})

    async def check(self, request: Request) -> Response:
        given = Parameters(request, "mark", *Demands._fields)
        demands = Demands(*map(given.flag, Demands._fields))
        watch = await self._watch(request, given)
        result = await asyncio.to_thread(watch.check, demands)
        described = list(map(describe, result.warnings))
        return json_response({"ok": True, "check": result.to_json(), "warnings": described})

    async def verdict(self, request: Request) -> Response:
        given = Parameters(request, "url", "all_played", "strays")
        source = await self.registry.source(stub_name(request))
        strays, mark = await asyncio.to_thread(self._strays, source.name, given)
        watch, all_played = Watch(source, Mark()), given.flag("all_played")
        verdict = await asyncio.to_thread(judge, watch, strays, _base_url(given), all_played)
        warnings = list(map(describe, verdict.findings))
        if verdict.stray_warning:
            warnings.append(verdict.stray_warning)
        return json_response(
            {"ok": True, "failure": verdict.error, "warnings": warnings, "strays": str(mark)}
        )

    async def strays(self, request: Request) -> Response:
        given = Parameters(request, "url", "strays")
        name, base_url = stub_name(request), _base_url(given)
        await self.registry.settled()
        strays, mark = await asyncio.to_thread(self._strays, name, given)
        answer = {"ok": True, "failure": None, "warning": None, "strays": str(mark)}
        if strays:
            answer["failure"] = without_fixture(strays, base_url)
            answer["warning"] = between_tests(strays, base_url)
        return json_response(answer)

    def _strays(self, name: str, given: Parameters) -> tuple[list[LogEntry], Mark]:
        """The server's own stub logs the calls for a stub that is not loaded."""
        own = ServedSource(self.registry, self.registry.settings.name)
        log = Log(own, after=_mark(given, "strays"))
        return for_stub(name, log.read()), log.mark()

    async def transcript(self, request: Request) -> Response:
        base_url = _base_url(Parameters(request, "url"))
        source = await self.registry.source(stub_name(request))
        text = await asyncio.to_thread(calls_as_text, source, base_url)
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
