"""The relay for HTTP services, MCP servers among them.

It passes an agent's requests on, and tells the stub which of them were effects. An effect that has
been sent is seen through even if the agent dies, because the service does so.
"""

import asyncio
import re
import sys
from collections.abc import Coroutine
from contextlib import aclosing, suppress
from typing import Any
from urllib.parse import quote, unquote, urljoin, urlsplit

from llmstub.backends.answers import Answer
from llmstub.backends.relay import Relay
from llmstub.backends.service import Broken, Service, Trip
from llmstub.core import jsontext, limits
from llmstub.core.credentials import REDACTED
from llmstub.core.errors import Unavailable, UsageError
from llmstub.engine.request import HttpRequest
from llmstub.server import effects
from llmstub.server.channel import HttpChannel, Receive, Scope, Send
from llmstub.server.connection import Connections
from llmstub.server.operations import Operation, dig
from llmstub.server.stub_state import Peer, StubState
from llmstub.server.waits import Activity
from llmstub.server.websocket import Socket

_BACKLOG = 4096
_PLAIN_SEGMENT = re.compile(r"[a-z_.-]{0,20}|v\d[a-z\d.]{0,8}|[\d.-]{1,10}")
_TO_LIST_TOOLS = 5
# An agent's last words may come on another connection, just after it has left this one.
_FOR_LAST_WORDS = 0.05


class HttpRelay(Relay):
    """It is the ASGI app on its own port."""

    service: Service
    """It is there once the relay has started."""

    def __init__(self, variable: str, url: str, stub: StubState) -> None:
        super().__init__(variable, url, stub)
        self.activity = Activity()
        self.tools: dict[str, bool] = {}
        """Those of an MCP server, and whether each is read-only."""
        self.open: dict[_Exchange, asyncio.Task[Any]] = {}
        self._connections = Connections(self, limits.MB)
        self._listener: asyncio.Server | None = None

    async def start(self) -> str:
        url = self.url
        if not url.hostname or url.scheme not in ("http", "https"):
            message = f"--backend {self.variable}: the URL must begin http://HOST or https://HOST."
            raise UsageError(message)
        await self.probe(url.hostname, url.port or (443 if url.scheme == "https" else 80))
        self.service = Service(url)
        self._listener = await asyncio.get_running_loop().create_server(
            self._connections.new, "127.0.0.1", 0, backlog=_BACKLOG
        )
        self.port = self._listener.sockets[0].getsockname()[1]
        return self.url_for_agent._replace(scheme="http").geturl()

    async def settle(self, timeout: float) -> None:
        """An effect that the service has not answered by then is taken to have happened."""
        await self.activity.settled()
        orphans = {each: task for each, task in self.open.items() if each.is_orphaned_effect}
        if orphans:
            await asyncio.wait(orphans.values(), timeout=timeout)
            await _abandon(orphans)

    async def close(self) -> None:
        if self._listener:
            self._listener.close()
            self._connections.abort()
            await _abandon(dict(self.open))
            await self.service.transport.aclose()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.is_used = True
        if scope["type"] != "websocket":
            return await self._serve(scope, receive, send)
        self.complaint = UsageError(
            f"The command opened a WebSocket to the backend {self.variable}. llmstub cannot see "
            "the effects in one, so there is no verdict.",
            "Have it use plain HTTP, or give it the WebSocket's URL in another variable.",
        )
        return await Socket(scope, receive, send).refuse(426, "llmstub relays no WebSocket.")

    def log_malformed(self, path: str, why: str, status: int) -> None:
        """What is not HTTP gets a 400, as it would from the service, and is no effect."""

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        channel = HttpChannel(scope, receive, send)
        http = await channel.read_request(scope["path"], sys.maxsize)
        if http.defect:
            return await channel.abort()  # A service would not act on half a request.
        path = scope.get("raw_path") or quote(http.path).encode()
        target = path + b"?" + scope["query_string"] if http.query else path
        exchange, task = _Exchange(self, http, target, channel), asyncio.current_task()
        assert task
        self.open[exchange] = task
        try:
            return await exchange.run()
        finally:
            del self.open[exchange]

    def without_secrets(self, http: HttpRequest) -> HttpRequest:
        """Any part of the backend's own URL may be a token, unless it is a plain word."""
        url = self.url
        own = {part for part in unquote(url.path).split("/") if not _PLAIN_SEGMENT.fullmatch(part)}
        path = "/".join(REDACTED if part in own else part for part in http.path.split("/"))
        own = set(unquote(url.query).split("&"))
        query = "&".join(pair for pair in http.query.split("&") if unquote(pair) not in own)
        return http._replace(path=path, query=query)

    def through_relay(self, location: str) -> str:
        """Where a redirect is to lead. One to another origin is left as it is."""
        real = self.url
        with suppress(ValueError):
            url = urlsplit(urljoin(f"{real.scheme}://", location))
            ports = {each.port or (443 if real.scheme == "https" else 80) for each in (url, real)}
            if (url.scheme, url.hostname, len(ports)) == (real.scheme, real.hostname, 1):
                return url._replace(scheme="http", netloc=self.address_for_agent).geturl()
        return location


async def _abandon(exchanges: dict["_Exchange", asyncio.Task[Any]]) -> None:
    for exchange in exchanges:
        exchange.abandon()
    if exchanges:
        await asyncio.wait(exchanges.values())


class _Exchange:
    def __init__(
        self, relay: HttpRelay, http: HttpRequest, target: bytes, channel: HttpChannel
    ) -> None:
        self._relay = relay
        self._stub = relay.stub
        self._http = http
        self._target = target
        self._channel = channel
        self._request = effects.BackendRequest.of(relay.without_secrets(http))
        self._trip = Trip(relay.service, http.method, target, http.headers, http.body or b"")
        self._writes = effects.writes_in(self._stub.script, self._request, self._read_only())
        self._answer: Answer | None = None
        self._held: list[bytes] = []
        self._has_begun = False
        self._broken: Broken | None = None
        self._abandoned: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    @property
    def is_orphaned_effect(self) -> bool:
        return bool(self._writes) and self._channel.departure.done()

    def abandon(self) -> None:
        if not self._abandoned.done():
            self._abandoned.set_result(None)

    async def run(self) -> None:
        self._note_replies()
        async with aclosing(self._trip):
            is_whole = await self._pass_request() and await self._until_left(self._pass_answer())
        if is_whole:
            await self._channel.finish()
        elif self._broken:
            await self._channel.cut(self._broken.is_reset)
        else:
            await self._channel.abort()

    async def _pass_request(self) -> bool:
        """Returns whether the agent is to get the answer."""
        tools, script = self._relay.tools, self._stub.script
        for each in self._writes:
            if each.protocol == "mcp" and each.name not in tools:
                await self._complete(self._ask_for_tools(each))
        arrival = effects.arrival_of(script, self._request, self._read_only())
        if arrival is None:
            self._writes = []
            if self._http.method == "GET":
                return await self._until_left(self._trip.send())
            return await self._complete(self._hear(self._listings()))
        peer = Peer(self._http.port, self._channel.departure)
        with suppress(Unavailable):  # The log counts it as missing.
            if not await self._stub.take_effect(arrival, self._act, peer):
                return False
        return bool(self._trip.status) and not self._abandoned.done()

    async def _act(self) -> bool:
        self._channel.departure.add_done_callback(self._abandon_if_asking)
        try:
            await self._complete(self._hear([op for op in self._writes if op.protocol != "http"]))
        finally:
            self._channel.departure.remove_done_callback(self._abandon_if_asking)
        if not self._trip.status:
            return self._trip.is_sent
        if self._trip.status == 202 and self._writes[0].protocol == "mcp":
            self._relay.complaint = UsageError(
                f"The backend {self._relay.variable} speaks MCP's older HTTP+SSE transport, "
                "which llmstub does not follow, so there is no verdict.",
                "Use its Streamable HTTP endpoint, which is often /mcp.",
            )
        is_refused = self._answer is not None and self._answer.is_refusal
        return effects.is_accepted(self._trip.status) and not is_refused

    async def _hear(self, operations: list[Operation]) -> None:
        """Send the request and read as far as those results. What a stream says before, flows."""
        await self._trip.send()
        if not operations:
            return
        answer = self._answer = Answer(operations, dict(self._trip.headers))
        if answer.is_stream:
            await self._begin()
        while not answer.is_over:
            self._held.append(await self._trip.read())
            answer.add(self._held[-1])
            if answer.is_stream and not answer.is_over:
                await self._channel.write(self._held.pop())
                self._abandon_if_asking()
        if self._listings():
            self._relay.tools |= answer.tools()

    async def _pass_answer(self) -> None:
        await self._begin()
        if self._held:
            await self._channel.write(b"".join(self._held))
        if self._broken:
            raise self._broken
        while chunk := await self._trip.read():
            await self._channel.write(chunk)

    async def _begin(self) -> None:
        if not self._has_begun:
            self._has_begun = True
            headers = [
                (name, self._relay.through_relay(value) if name == "location" else value)
                for name, value in self._trip.headers
            ]
            await self._channel.start(self._trip.status, headers)

    # Waiting

    def _until_left(self, work: Coroutine[Any, Any, None]) -> Coroutine[Any, Any, bool]:
        return self._complete(work, self._channel.departure)

    async def _complete(self, work: Coroutine[Any, Any, None], *ends: asyncio.Future[None]) -> bool:
        """Returns whether the work got to its end."""
        task = asyncio.create_task(work)
        await asyncio.wait([task, self._abandoned, *ends], return_when="FIRST_COMPLETED")
        if task.cancel():
            await asyncio.wait([task])
        try:
            return not task.cancelled() and task.result() is None
        except Broken as broken:
            self._broken, relay = broken, self._relay
            if broken.tls_failure:
                relay.complaint = Unavailable(
                    f"The backend {relay.variable} cannot be reached over TLS at "
                    f"{relay.url.hostname}: {broken.tls_failure.rstrip('.')}.",
                    "To trust a certificate authority of your own, set SSL_CERT_FILE.",
                )
            return False

    # MCP

    def _read_only(self) -> set[str]:
        return {name for name, is_read_only in self._relay.tools.items() if is_read_only}

    def _listings(self) -> list[Operation]:
        return [op for op in self._request.operations if op.message.get("method") == "tools/list"]

    async def _ask_for_tools(self, call: Operation) -> None:
        """A client need not list the tools first, and a read must not count as an effect then."""
        meta = dig(call.message, "params", "_meta")
        params: dict[str, Any] = {"_meta": meta} if meta else {}
        headers = [
            (name, b"tools/list" if name == b"mcp-method" else value)
            for name, value in self._http.headers
            if not re.match(rb"content-(length|encoding)|mcp-(name|param-)|.*idempotency", name)
        ]
        with suppress(Broken, TimeoutError):
            async with asyncio.timeout(_TO_LIST_TOOLS):
                while call.name not in self._relay.tools:
                    ask = {"jsonrpc": "2.0", "id": f"llmstub-{id(self)}", "method": "tools/list"}
                    body = jsontext.dumps(ask | {"params": params}).encode()
                    trip = Trip(self._relay.service, "POST", self._target, headers, body)
                    async with aclosing(trip):
                        await trip.send()
                        answer = Answer([Operation("mcp", None, message=ask)], dict(trip.headers))
                        while not answer.is_over:
                            answer.add(await trip.read())
                    self._relay.tools |= answer.tools()
                    params["cursor"] = dig(next(iter(answer.results), None), "result", "nextCursor")
                    if not effects.is_accepted(trip.status):
                        return  # The call will be refused too. It may come back with a login.
                    if not params["cursor"]:
                        break
        self._relay.tools.setdefault(call.name, False)

    def _note_replies(self) -> None:
        """Strike out the server's questions that this request replies to."""
        for message in (each.message for each in self._request.operations):
            if "id" in message and "method" not in message:
                for other in self._relay.open:
                    other.take_reply(self._request.headers.get("mcp-session-id"), message["id"])

    def take_reply(self, session: str | None, question: object) -> None:
        if self._answer and session == self._request.headers.get("mcp-session-id"):
            self._answer.questions.pop(repr(question), None)

    def _abandon_if_asking(self, _: object = None) -> None:
        """A tool that waits for a dead agent's reply would wait for ever."""

        def abandon_unless_replied() -> None:
            if self._answer and self._answer.questions:
                self.abandon()

        if self._channel.departure.done():
            asyncio.get_running_loop().call_later(_FOR_LAST_WORDS, abandon_unless_replied)
