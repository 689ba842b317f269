"""The ASGI app. Model calls stay on bare ASGI, for speed; the control routes use starlette."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

from llmstub.core import fastjson, limits
from llmstub.core.answer import Failure
from llmstub.core.errors import BadRequest, LlmstubError
from llmstub.script.player import Place
from llmstub.server.console import Console
from llmstub.server.decide import NO_RETRY, Outcome
from llmstub.server.deliver import Delivery
from llmstub.server.host import Host
from llmstub.server.hosted import Hosted
from llmstub.server.incoming import Incoming, no_route, redacted_headers, too_large
from llmstub.server.plan import Plan, failure_plan, simple
from llmstub.server.waits import ANSWERED

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Receive, Scope, Send

_UNLOGGED = ("GET", "HEAD", "OPTIONS")
_CORS = [(b"access-control-allow-origin", b"*"), (b"access-control-expose-headers", b"*")]


class Upstream(Protocol):
    """What ``record`` puts in a script's place."""

    def decide(self, place: Place, incoming: Incoming) -> Outcome: ...

    async def forward(self, incoming: Incoming, body: bytes, scope: Scope, send: Send) -> None: ...

    async def close(self) -> None: ...


class App:
    def __init__(self, host: Host, console: Console | None, relay: Upstream | None) -> None:
        self._host, self._console, self._relay = host, console, relay
        self._own, self._cors = host.settings.name, host.settings.cors
        self._limit = host.settings.max_body_mb * limits.MB

    @cached_property
    def _control(self) -> ASGIApp:
        from llmstub.server.control import control_app

        return control_app(self._host)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path, name = scope["path"], self._own
        if path.startswith(("/_llmstub", "/stubs/", "//")):
            if f"/{path.lstrip('/')}/".startswith("/_llmstub/"):
                return await self._control({**scope, "path": "/" + path.lstrip("/")}, receive, send)
            name, path = self._addressed(path)
        if (taken := await self._take(name, path, scope, receive, send)) is None:
            return None
        stub, call, plan = taken
        headers = plan.headers + _CORS if self._cors else plan.headers
        connection = scope["state"]["connection"]
        if plan.whole is not None:
            connection.output.holds_next = scope["method"] != "HEAD"
            await send({"type": "http.response.start", "status": plan.status, "headers": headers})
            await send({"type": "http.response.body", "body": plan.whole})
        elif stub and call is not None:
            key = stub.began(call)
            how = await Delivery(plan, stub.waits, connection).play(headers, scope, receive, send)
            stub.ended(key, how)
            if how != ANSWERED:
                return self._console.ended(stub.name, call, how) if self._console else None
        if stub and stub.trap and call is not None:
            stub.trap.delivered(call)
        return None

    def _addressed(self, path: str) -> tuple[str, str]:
        # A base URL that ends in a slash is a common slip.
        name, rest = self._own, path.lstrip("/")
        if rest.startswith("stubs/"):
            name, _, rest = rest.removeprefix("stubs/").partition("/")
        return name, "/" + rest.lstrip("/")

    def rejected(self, target: str, why: str) -> None:
        """Log a POST that was not HTTP, but not its bytes: a key may be anywhere in them."""
        name, path = self._addressed(target.partition("?")[0][:2000])
        stub = self._host.stubs.get(name) or self._host.stubs.get(self._own)
        if stub and not path.startswith("/_llmstub"):
            incoming = Incoming("POST", path, "", {})
            incoming.refuse("request_malformed", BadRequest(why), overrule=True)
            call, outcome = stub.take(incoming, stub.decider.decide)
            if self._console:
                self._console.call(stub.name, call, path, outcome)

    async def _take(
        self, name: str, path: str, scope: Scope, receive: Receive, send: Send
    ) -> tuple[Hosted | None, int | None, Plan] | None:
        """Read and log a call. Its body ends with this frame, so a hanging call is cheap."""
        headers = redacted_headers(scope["headers"])
        incoming = Incoming(scope["method"], path, scope["query_string"].decode("latin-1"), headers)
        if incoming.method in _UNLOGGED:
            if self._relay:
                await self._relay.forward(incoming, b"", scope, send)
                return None
            return None, None, self._unlogged(name, incoming)
        body, defect = await _body(scope, receive, headers.get("content-length", ""), self._limit)
        if (stub := self._host.stubs.get(name) or self._find(name, incoming, scope)) is None:
            scope["state"]["connection"].abort()  # The server is closing.
            return None
        if defect:
            incoming.refuse(*defect, overrule=True)
            if body is not None:
                incoming.keep_raw(body)
        elif body is not None:
            incoming.read(body, self._limit, stub.decider.script.matches_fields)
        relay = None if defect or stub.name != name else self._relay
        call, outcome = stub.take(incoming, relay.decide if relay else stub.decider.decide)
        if self._console:
            self._console.call(stub.name, call, incoming.path, outcome)
        if relay and body is not None and call is not None:
            await relay.forward(incoming, body, scope, send)
            return None
        trapped = stub.trap and call is not None and stub.trap.plan_for(call, outcome)
        return stub, call, trapped or outcome.plan

    def _find(self, name: str, incoming: Incoming, scope: Scope) -> Hosted | None:
        if (own := self._host.stubs.get(self._own)) is None:
            return None
        try:
            return self._host.find(name)
        except LlmstubError as error:
            incoming.path = scope["path"]
            incoming.refuse("stub_unknown", _unknown(error), overrule=True)
            return own

    def _unlogged(self, name: str, incoming: Incoming) -> Plan:
        dialect = incoming.dialect
        if incoming.method == "OPTIONS" and self._cors:
            asked = incoming.headers.get("access-control-request-headers", "*")
            allowed = {"methods": "GET, POST", "headers": asked, "private-network": "true"}
            return simple(204, b"", {f"access-control-allow-{k}": v for k, v in allowed.items()})
        _, found, model = f"{incoming.path.rstrip('/')}/".partition("/models/")
        refused = no_route(incoming.method, incoming.path)
        if found and incoming.route is None and incoming.method != "OPTIONS":
            try:
                self._host.find(name)
                listed: Any = dialect.model(model.rstrip("/")) if model else dialect.models()
                return simple(200, fastjson.dumps(listed), {})
            except LlmstubError as error:
                refused = _unknown(error)
        return failure_plan(dialect, Failure(None, 404, refused.message), NO_RETRY)


def _unknown(error: LlmstubError) -> BadRequest:
    return BadRequest(f"llmstub: {error.message} {error.hint}".rstrip(), status=404)


async def _body(
    scope: Scope, receive: Receive, declared: str, limit: int
) -> tuple[bytes | None, tuple[str, BadRequest] | None]:
    """The body as far as it is kept, and what is wrong with it."""
    chunks, size = [], 0
    over = len(declared) > 6 and declared.isdecimal() and int(declared) > limit
    while not over:
        message = await receive()
        if message["type"] == "http.request":
            chunk, done = message["body"], not message["more_body"]
        else:
            chunk, done = scope["state"].get("unread", (b"", False))
        chunks.append(chunk)
        over = (size := size + len(chunk)) > limit
        if done and not over:
            return b"".join(chunks), None
        if message["type"] != "http.request" and not over:
            if garbled := scope["state"].get("garbled"):
                return b"".join(chunks), ("request_malformed", BadRequest(garbled))
            left = BadRequest(f"The client left after {size} bytes of the body.")
            return b"".join(chunks), ("request_incomplete", left)
    return None, ("request_malformed", too_large(limit))
