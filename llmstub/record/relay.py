"""Passing calls on to the one upstream. This is the only module that makes an outbound call."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from itertools import count
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, quote, urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx

from llmstub.core import checks
from llmstub.core.credentials import REDACTED, is_credential
from llmstub.core.errors import LlmstubError, UsageError, reason
from llmstub.record.scriptfile import ScriptFile
from llmstub.record.steps import Heard, Step, scrubbed, secrets_in
from llmstub.script.player import Place
from llmstub.server.connection import Connection
from llmstub.server.decide import Outcome
from llmstub.server.incoming import Incoming
from llmstub.server.plan import Plan

if TYPE_CHECKING:
    from starlette.types import Scope, Send

_ONE_HOP = {b"connection", b"keep-alive", b"transfer-encoding", b"te", b"trailer", b"upgrade"}
_NOT_PASSED_ON = _ONE_HOP | {
    b"host",
    b"content-length",
    b"expect",
    b"accept-encoding",
    b"http2-settings",
    b"proxy-authorization",
}
# The client gave up first. Its replay must too, so the stall outlasts any usual timeout.
_STALL: Step = {"hang": 3600}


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
        "As in https://api.openai.com/v1. The agent sends its own key.",
    )


class Relay:
    def __init__(
        self, upstream: str, file: ScriptFile, timing: bool, say: Callable[[str], None]
    ) -> None:
        self._upstream, self.file, self.timing, self.say = upstream, file, timing, say
        self._order = count()
        # A proxy sees no key inside TLS; it would in a plain request.
        parts = urlsplit(upstream)
        tunnels = parts.scheme == "https" and not proxy_bypass(parts.hostname or "")
        self.transport = httpx.AsyncHTTPTransport(
            proxy=getproxies().get("https") if tunnels else None,
            limits=httpx.Limits(max_connections=None, keepalive_expiry=2),
        )

    async def close(self) -> None:
        await self.transport.aclose()

    def decide(self, place: Place, incoming: Incoming) -> Outcome:
        """The upstream judges the call. The log still says what the checks found."""
        outcome = Outcome(place, frozenset())
        outcome.plan = Plan(200, [], [])
        if incoming.refused and incoming.code == "request_malformed":
            outcome.find("warnings", incoming.code, incoming.refused.message)
        if asked := incoming._conversation:
            for refusal in checks.refusals(asked, incoming.dialect.rules):
                outcome.find("warnings", refusal.code, refusal.message)
        return outcome

    async def forward(self, incoming: Incoming, body: bytes, scope: Scope, send: Send) -> None:
        connection: Connection = scope["state"]["connection"]
        plays = incoming._conversation and incoming.route and not incoming.route.respond
        call = _Call(
            self, incoming, next(self._order) if plays else None, _secrets(incoming, scope)
        )
        request = self._request(incoming, body, scope)
        passing = asyncio.ensure_future(call.pass_on(request, connection, send))
        connection.watch(passing.cancel)
        await asyncio.wait([passing])
        if passing.cancelled():
            call.save(_STALL)
            connection.abort()
        elif error := passing.exception():
            self.say(f"A call could not be passed on: {type(error).__name__}")
            call.save({"fault": "reset"})
            connection.abort()

    def _request(self, incoming: Incoming, body: bytes, scope: Scope) -> httpx.Request:
        path = incoming.path
        if self._upstream.endswith("/v1") and path.startswith("/v1/"):
            path = path.removeprefix("/v1")
        query = f"?{incoming.query}" if incoming.query else ""
        headers = [pair for pair in scope["headers"] if pair[0] not in _NOT_PASSED_ON]
        # Only what can be read here as well.
        accepted = [
            e for e in ("gzip", "deflate") if e in incoming.headers.get("accept-encoding", "")
        ]
        headers.append((b"accept-encoding", ", ".join(accepted or ["identity"]).encode()))
        url = self._upstream + quote(path, safe="/:@") + query
        return httpx.Request(incoming.method, url, headers=headers, content=body)


def _secrets(incoming: Incoming, scope: Scope) -> list[str]:
    hidden = {name.encode() for name, value in incoming.headers.items() if REDACTED in value}
    values = [value.decode("latin-1") for name, value in scope["headers"] if name in hidden]
    return secrets_in(values + [v for name, v in parse_qsl(incoming.query) if is_credential(name)])


class _Call:
    def __init__(
        self, relay: Relay, incoming: Incoming, order: int | None, secrets: list[str]
    ) -> None:
        self._relay, self._incoming, self._order, self._secrets = relay, incoming, order, secrets
        self._heard: Heard | None = None
        self._began = time.monotonic()
        self._first_byte: float | None = None
        self._saved: Step | None = None

    async def pass_on(self, request: httpx.Request, connection: Connection, send: Send) -> None:
        try:
            response = await self._relay.transport.handle_async_request(request)
        except httpx.HTTPError as error:
            self._relay.say(
                f"The upstream did not answer: {scrubbed(reason(error), self._secrets)}"
            )
            self.save({"fault": "reset"})
            connection.watch(None)
            return await connection.reset()
        try:
            await self._stream(response, send)
        except httpx.HTTPError as error:
            was_reset = isinstance(error, httpx.ReadError)
            self.save({"fault": "reset" if was_reset else "cut"})
            connection.watch(None)
            return await connection.reset() if was_reset else connection.cut()
        finally:
            await response.aclose()

    async def _stream(self, response: httpx.Response, send: Send) -> None:
        """The step is saved before the client can know that the answer is whole."""
        status, asked = response.status_code, self._incoming._conversation
        if asked and self._order is not None:
            self._heard = Heard(self._incoming.dialect, asked, status, response.headers)
        headers = [pair for pair in response.headers.raw if pair[0].lower() not in _ONE_HOP]
        left = int(response.headers.get("content-length", -1))
        if left == 0 or status in (204, 304):
            self.save()
        await send({"type": "http.response.start", "status": status, "headers": headers})
        async for chunk in response.aiter_raw():
            self._first_byte = self._first_byte or time.monotonic()
            left -= len(chunk)
            if self._heard:
                self._heard.add(chunk)
                if left == 0 or self._heard.is_over:
                    self.save()
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
        self.save()
        await send({"type": "http.response.body"})

    def save(self, broke: Step | None = None) -> None:
        if self._order is None or (broke and self._saved):
            return
        step = scrubbed(self._heard.step(broke) if self._heard else broke, self._secrets)
        if step == self._saved:
            return
        self._saved, file = step, self._relay.file
        try:
            file.put(self._order, step | self._timed(step))
            file.save()
        except LlmstubError as error:
            self._relay.say(f"Not recorded: {error.message}")

    def _timed(self, step: Step) -> Step:
        if not self._relay.timing or not self._heard or "after" in step:
            return {}
        now = time.monotonic()
        streamed = self._incoming._conversation and self._incoming._conversation.stream
        first = (self._first_byte or now) if streamed else now
        timed: Step = {"hang": round(first - self._began, 2)}
        if now - first >= 0.01 and step.keys().isdisjoint(("status", "error", "fault")):
            timed["tps"] = round(self._heard.pieces(step) / (now - first), 2)
        return {key: value for key, value in timed.items() if value}
