"""``record``: passing calls on to the one upstream, and writing its answers as a script.

Run as a module, it is the detached child.
"""

import asyncio
import os
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx

from llmstub import launch
from llmstub.core.conversation import Conversation
from llmstub.core.credentials import secrets_of
from llmstub.core.cursor import Cursor
from llmstub.core.errors import LlmstubError, UsageError, reason
from llmstub.core.text import printable
from llmstub.engine.decide import Decision, Findings
from llmstub.engine.plan import Plan
from llmstub.engine.request import ModelCall, ParsedRequest, Rejected
from llmstub.log.files import Files
from llmstub.record.scriptfile import ScriptFile
from llmstub.record.steps import Recorded, Step, UpstreamAnswer, fetched_by, no_step_for, scrubbed
from llmstub.script import loader
from llmstub.script.model import Script
from llmstub.server.channel import ONE_HOP, Channel
from llmstub.server.deliver import Delivery
from llmstub.server.process import Server
from llmstub.server.responder import Call, Responder
from llmstub.server.settings import Settings
from llmstub.server.waits import Ending

_NOT_PASSED_ON = ONE_HOP | {
    b"host",
    b"content-length",
    b"expect",
    b"accept-encoding",
    b"http2-settings",
    b"proxy-authorization",
}
# The client gave up first. Its replay must too, so the stall outlasts any usual timeout.
_STALL: Step = {"hang": 3600}
_VERSION = re.compile(r"v[0-9][a-z0-9.]*")


def checked_upstream(url: str) -> str:
    try:
        parts = urlsplit(url)
        plain = not (parts.username or parts.password or parts.query or parts.fragment)
        if parts.scheme in ("http", "https") and httpx.URL(url).host and plain and parts.port != 0:
            return url.rstrip("/")
    except (ValueError, httpx.InvalidURL):
        pass
    raise UsageError(
        "--upstream must be an http or https URL with no key or query in it.",
        "As in https://api.example.com/v1. The agent sends its own key.",
    )


class Options(NamedTuple):
    upstream: str
    out: str
    force: bool
    timing: bool


class Recorder(Responder):
    """Answers each call with the upstream's answer, and adds that to a script."""

    plays_script = False

    def __init__(self, options: Options, say: Callable[[str], None]) -> None:
        self._upstream = options.upstream
        self.file = ScriptFile(options.out, options.force)
        self.timing = options.timing
        self.say = say
        self._order = count()
        self.awaited: dict[str, tuple[int, int | None]] = {}
        """By the id of each answer in the background, the order and number of its call."""
        # A proxy sees no key inside TLS; it would in a plain request.
        parts = urlsplit(options.upstream)
        tunnels = parts.scheme == "https" and not proxy_bypass(parts.hostname or "")
        self.transport = httpx.AsyncHTTPTransport(
            proxy=getproxies().get("https") if tunnels else None,
            limits=httpx.Limits(max_connections=None, keepalive_expiry=2),
        )

    async def close(self) -> None:
        self.file.close()
        await self.transport.aclose()

    def decide(self, script: Script, cursor: Cursor, request: ParsedRequest) -> Decision:
        """The upstream judges the call. The log still says what the checks found."""
        if not _is_passed_on(request):
            return super().decide(script, cursor, request)
        findings = Findings()
        if isinstance(request, Rejected) and request.rejection.code == "request_malformed":
            findings.add_warning(request.rejection.code, request.rejection.message)
        if isinstance(request, ModelCall):
            for refusal in request.refusals():
                findings.add_warning(refusal.code, refusal.message)
        return Decision(Plan(200, {}, []), findings)

    def deliver(self, call: Call, delivery: Delivery) -> Awaitable[Ending]:
        request = call.request
        if not _is_passed_on(request):
            return super().deliver(call, delivery)
        exchange = _Exchange(self, call, next(self._order))
        return exchange.run(self._upstream_request(request), delivery.channel)

    def _upstream_request(self, request: ParsedRequest) -> httpx.Request:
        http = request.http
        path = _path_below(urlsplit(self._upstream).path, http.path)
        url = self._upstream + quote(path, safe="/:@") + (f"?{http.query}" if http.query else "")
        headers = [pair for pair in http.headers if pair[0] not in _NOT_PASSED_ON]
        # The upstream may use only those encodings that can be read here as well.
        wanted = request.headers.get("accept-encoding", "")
        accepted = [encoding for encoding in ("gzip", "deflate") if encoding in wanted]
        headers.append((b"accept-encoding", ", ".join(accepted or ["identity"]).encode()))
        return httpx.Request(http.method, url, headers=headers, content=http.body)


def _path_below(base: str, path: str) -> str:
    """The request's path without the version prefix that the upstream's path ends with already."""
    above, below = base.split("/")[1:], path.split("/")[1:]
    if not above or len(below) < 2 or not _VERSION.fullmatch(below[0]):
        return path
    if _VERSION.fullmatch(above[-1]):
        return "/" + "/".join(below[1:])
    for length in range(2, len(below)):
        if above[-length:] == below[:length]:
            return "/" + "/".join(below[length:])
    return path


def _left_out_whole(request: ParsedRequest) -> list[str] | None:
    """What is left out with a call that gets no step, or None if it gets one."""
    route, conversation = request.route, request.conversation
    generates = route is not None and not route.respond and request.http.method != "OPTIONS"
    if generates and conversation and not conversation.errand:
        return None
    if generates and not conversation and request.http.method == "POST":
        return ["the whole call, as llmstub cannot read its request and would refuse it"]
    return no_step_for(request.http.method, request.http.path)


def _is_passed_on(request: ParsedRequest) -> bool:
    is_for_another_stub = isinstance(request, Rejected) and request.rejection.code == "stub_unknown"
    return not (request.http.defect or is_for_another_stub)


class _Exchange:
    """One call to the upstream. ``order`` is its place in the script."""

    def __init__(self, recorder: Recorder, call: Call, order: int) -> None:
        self._recorder = recorder
        self._request = request = call.request
        self._number: int | None = call.number
        self._order = order
        self._left_out_whole = _left_out_whole(request)
        fetch = fetched_by(request.http.method, request.http.path)
        self._poll = fetch if fetch and fetch.id in recorder.awaited else None
        if self._poll:  # What it brings takes the place of the call that asked for it.
            self._order, self._number = recorder.awaited[self._poll.id]
        self._secrets = secrets_of(request.http.headers, request.http.path, request.http.query)
        self._answer: UpstreamAnswer | None = None
        self._began = time.monotonic()
        self._first_byte: float | None = None
        self._saved: Recorded | None = None

    async def run(self, request: httpx.Request, channel: Channel) -> Ending:
        passing = asyncio.create_task(self._pass_on(request, channel))
        either: list[asyncio.Future[Any]] = [passing, channel.departure]
        await asyncio.wait(either, return_when="FIRST_COMPLETED")
        if passing.cancel():
            self._save(_STALL)
            await asyncio.wait([passing])
            await channel.abort()
            return "client_left"
        if error := passing.exception():
            self._recorder.say(f"A call could not be passed on: {type(error).__name__}")
        fault = "reset" if error else passing.result()
        self._save({"fault": fault} if fault else None)
        await (channel.cut(reset=fault == "reset") if fault else channel.finish())
        return "answered"

    async def _pass_on(self, request: httpx.Request, channel: Channel) -> str | None:
        """Returns the fault that the upstream's answer ended with, if any."""
        try:
            response = await self._recorder.transport.handle_async_request(request)
        except httpx.HTTPError as error:
            why = scrubbed(reason(error), self._secrets)
            self._recorder.say(f"The upstream did not answer: {why}")
            return "reset"
        try:
            await self._stream(response, channel)
        except httpx.HTTPError as error:
            return "reset" if isinstance(error, httpx.ReadError) else "cut"
        finally:
            await response.aclose()
        return None

    async def _stream(self, response: httpx.Response, channel: Channel) -> None:
        """The step is saved before the client can know that the answer is whole."""
        status, request = response.status_code, self._request
        if self._poll:
            dialect = self._poll.dialect
            self._answer = UpstreamAnswer(dialect, Conversation(""), status, response.headers)
        elif request.conversation and self._left_out_whole is None:
            self._answer = UpstreamAnswer(
                request.dialect, request.conversation, status, response.headers
            )
        headers = [
            (name.decode("latin-1").lower(), value.decode("latin-1"))
            for name, value in response.headers.raw
            if name.lower() not in ONE_HOP
        ]
        left = int(response.headers.get("content-length", -1))
        if left == 0 or status in (204, 304):
            self._save()
        await channel.start(status, headers)
        async for chunk in response.aiter_raw():
            self._first_byte = self._first_byte or time.monotonic()
            left -= len(chunk)
            if self._answer:
                self._answer.add(chunk)
                if left == 0 or self._answer.is_over:
                    self._save()
            await channel.write(chunk)

    def _save(self, broke: Step | None = None) -> None:
        if broke and self._saved:
            return
        recorded = self._recorded(broke)._replace(call=self._number).without(self._secrets)
        if recorded == self._saved or not (recorded.step or recorded.left_out):
            return
        said = self._saved.messages() if self._saved else []
        self._saved = recorded
        if recorded.awaited:
            self._recorder.awaited[recorded.awaited] = self._order, self._number
        for message in recorded.messages():
            if message not in said:
                self._recorder.say(f"llmstub: warning: {message}")
        if recorded.step:
            recorded = recorded._replace(step=recorded.step | self._timed(recorded.step))
        try:
            self._recorder.file.put(self._order, recorded)
            self._recorder.file.save()
        except LlmstubError as error:
            self._recorder.say(f"Not recorded: {error.message}")

    def _recorded(self, broke: Step | None) -> Recorded:
        if self._poll:
            return (self._answer and self._answer.fetched()) or Recorded(None)
        if self._left_out_whole is not None:
            return Recorded(None, self._left_out_whole)
        return self._answer.recorded(broke) if self._answer else Recorded(broke)

    def _timed(self, step: Step) -> Step:
        if not self._recorder.timing or not self._answer or "after" in step:
            return {}
        now = time.monotonic()
        streamed = self._request.conversation and self._request.conversation.stream
        first = (self._first_byte or now) if streamed else now
        timed: Step = {"hang": round(first - self._began, 2)}
        if now - first >= 0.01 and step.keys().isdisjoint(("status", "error", "fault")):
            timed["tps"] = round(self._answer.pieces(step) / (now - first), 2)
        return {key: value for key, value in timed.items() if value}


def serve(
    settings: Settings, options: Options, say: Callable[[str], None], announce: launch.Announce
) -> None:
    """Record until stopped."""
    recorder = Recorder(options, say)
    server = Server(settings, loader.from_data({"then": "fail"}), recorder)
    address = urlsplit(options.upstream).netloc.replace("localhost", "127.0.0.1")
    if address == urlsplit(server.registry.url).netloc:
        raise UsageError("--upstream is the recorder's own address.")
    recorder.file.save()
    launch.until_stopped(server, lambda answer: announce(answer | {"out": recorder.file.path}))


def detach(settings: Settings, options: Options, announce: launch.Announce) -> None:
    announce(launch.start_child(__name__, settings, options))


def _serve_detached(settings: Settings, options: Any, announce: launch.Announce) -> None:
    """With no terminal, what the recorder has to say goes to a file that its answer names."""
    path = Files(settings.dir, settings.name).path("recorder.txt")

    def say(text: str) -> None:
        with suppress(OSError), open(path, "a", encoding="utf-8") as file:
            print(printable(text), file=file)

    def announce_with_path(answer: launch.Answer) -> None:
        # Only now is it certain that the file is not that of a recorder which still runs.
        with suppress(OSError):
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666))
        announce(answer | {"messages": path})

    serve(settings, Options(*options), say, announce_with_path)


if __name__ == "__main__":
    launch.run_as_child(_serve_detached)
