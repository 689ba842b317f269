"""The ASGI app: it reads a call, has it decided and logged, and only then delivers the answer."""

from collections.abc import Awaitable
from contextlib import nullcontext
from functools import cached_property
from typing import TYPE_CHECKING

from llmstub import dialects
from llmstub.core import fastjson, limits, names
from llmstub.core.credentials import redact_keys, redact_path
from llmstub.core.errors import LlmstubError, Unavailable
from llmstub.core.names import EFFECTS_PATH
from llmstub.engine.plan import plain_plan
from llmstub.engine.request import HttpRequest, Rejection, no_route, parse_request
from llmstub.server import effects
from llmstub.server.channel import Channel, HttpChannel, Receive, Scope, Send
from llmstub.server.console import Console
from llmstub.server.deliver import Delivery
from llmstub.server.registry import StubRegistry
from llmstub.server.stub_state import Peer, StubState
from llmstub.server.waits import Waits
from llmstub.server.websocket import LoggedCall, Socket

if TYPE_CHECKING:
    from llmstub.server.control import ControlApp

_CORS = {"access-control-allow-origin": "*", "access-control-expose-headers": "*"}


class App:
    def __init__(self, registry: StubRegistry, console: Console | None = None) -> None:
        self.registry = registry
        self.activity = registry.activity
        self._console = console
        self._max_body = registry.settings.max_body_mb * limits.MB
        self._cors_headers = _CORS if registry.settings.cors else {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = _own_path(scope)
        if scope["type"] == "websocket":
            return await self._serve_socket(path, Socket(scope, receive, send))
        if f"{path}/".startswith("/_llmstub/"):
            return await self._control.serve(path, scope, receive, send)
        channel = HttpChannel(scope, receive, send, self._cors_headers)
        try:
            if scope["method"] == "OPTIONS" and self._cors_headers:
                await _answer_preflight(scope, channel)
            elif scope["method"] == "GET" and (page := self._page_for(path, scope)):
                await Delivery(channel, Waits()).play(plain_plan(302, b"", {"location": page}))
            elif effect_target := self._effect_target(path):
                await self._take_effect(*effect_target, path, channel)
            else:
                delivery = await self._read_and_log(path, channel)
                await delivery
        finally:
            channel.close()
        return None

    async def _read_and_log(self, path: str, channel: HttpChannel) -> Awaitable[None]:
        """Read, decide and log a call, and return its delivery.

        This returns before any wait, so that the request body is freed while a call hangs.
        """
        logged = self._decide_and_log(await channel.read_request(path, self._max_body))
        return logged.deliver(channel) if logged else channel.abort()

    def _page_for(self, path: str, scope: Scope) -> str | None:
        """Where to send a browser that opens a stub's URL. It is relative, to pass any proxy."""
        name, rest = self._stub_and_path(path)
        is_browser = b"text/html" in dict(scope["headers"]).get(b"accept", b"")
        if not (is_browser and rest.rstrip("/") in ("", "/v1") and names.is_name(name)):
            return None
        up = "/".join([".", *[".."] * (path.count("/") - 1)])
        return up + names.page_of(name, self.registry.settings.name)

    def _effect_target(self, path: str) -> tuple[StubState, str] | None:
        """The stub and the name of an effect. One for no stub is logged as any stray call is."""
        name, path = self._stub_and_path(path)
        if not f"{path}/".startswith(f"{EFFECTS_PATH}/") or name not in self.registry.stubs:
            return None
        return self.registry.stubs[name], path.removeprefix(EFFECTS_PATH)

    async def _take_effect(
        self, stub: StubState, name: str, path: str, channel: HttpChannel
    ) -> None:
        http = await channel.read_request(name, self._max_body)
        if http.defect and http.defect.code == "request_incomplete":
            return await channel.abort()  # A backend would not act on half a request.
        stub.effects_url_is_used = True
        if http.defect:  # It is logged as a call that was refused, which fails the check.
            logged = self._decide_and_log(http._replace(path=redact_path(path), body=None))
            return await (logged.deliver(channel) if logged else channel.abort())
        request = effects.BackendRequest.of(http)
        arrival = effects.arrival_of(stub.script, request)
        plan = effects.scripted_answer(stub.script, request)

        async def act() -> bool:
            return effects.is_accepted(plan.status or 0)

        peer = Peer(http.port, channel.departure)
        try:
            if arrival and not await stub.take_effect(arrival, act, peer):
                return await channel.abort()
        except Unavailable as error:
            plan = plain_plan(507, fastjson.dumps({"ok": False, "error": error.message}))
        await Delivery(channel, stub.waits).play(plan)
        return None

    async def _serve_socket(self, path: str, socket: Socket) -> None:
        route = dialects.route_for(path)
        upgrade = socket.request(path)
        headers = dict(upgrade.headers)
        origin = headers.get(b"origin", b"").partition(b"://")[2]
        if b"origin" in headers and origin != headers.get(b"host") and not self._cors_headers:
            await socket.refuse(403, "A page of another origin needs --cors.")
        elif not (route and route.open_socket):
            rejection = no_route(upgrade._replace(method="WebSocket"))
            self._decide_and_log(upgrade._replace(defect=rejection))
            await socket.refuse(404, rejection.message)
        elif not self.registry.responder.plays_script:
            # This status makes a client fall back to HTTP at once.
            await socket.refuse(426, "The recorder takes no WebSocket.")
        else:
            await socket.serve(path, route.open_socket(), self._max_body, self._decide_and_log)

    def _decide_and_log(self, http: HttpRequest) -> LoggedCall | None:
        """Find a request's stub, and have that decide and log it. A closing server takes none."""
        if self.registry.is_closed:
            return None
        name, path = self._stub_and_path(http.path)
        rejection = None
        try:
            stub = self.registry.find(name)
        except LlmstubError as error:
            # The server's own stub logs the call, with the whole path.
            stub, path = self.registry.own, http.path
            message = redact_keys(f"llmstub: {error.message} {error.hint}".strip())
            rejection = Rejection("stub_unknown", message, 404)
        if path != http.path:
            http = http._replace(path=path)
        try:
            exact = stub.script.matches_fields
            with stub.writer.parsing() if _may_be_large(http) else nullcontext():
                call = stub.accept(parse_request(http, rejection, self._max_body, exact))
        except Exception as error:
            call = stub.count_as_missing(http, error)
        request = call.request
        if self._console and call.request.is_logged:
            errand = request.conversation.errand if request.conversation else None
            self._console.call(stub.name, call.number, request.path, call.decision, errand)

        def deliver(channel: Channel) -> Awaitable[None]:
            return self._report_ending(stub.name, call.number, stub.deliver(call, channel))

        return LoggedCall(request.body, deliver)

    def log_malformed(self, path: str, why: str, status: int) -> None:
        """Log a POST that was not valid HTTP, and so never reached the app."""
        path = "/" + path.lstrip("/")
        if not path.startswith("/_llmstub"):
            self._decide_and_log(
                HttpRequest("POST", path, defect=Rejection("request_malformed", why, status))
            )

    def _stub_and_path(self, path: str) -> tuple[str, str]:
        if not path.startswith("/stubs/"):
            return self.registry.settings.name, path
        name, _, rest = path.removeprefix("/stubs/").partition("/")
        return name, "/" + rest.lstrip("/")

    async def _report_ending(self, name: str, number: int | None, delivery: Awaitable[str]) -> None:
        ending = await delivery
        if self._console:
            self._console.ended(name, number, ending)

    @cached_property
    def _control(self) -> "ControlApp":
        # starlette is slow to import, and many servers never get a control request.
        from llmstub.server.control import ControlApp

        return ControlApp(self.registry)


def _may_be_large(http: HttpRequest) -> bool:
    return len(http.body or b"") > limits.LARGE_BODY or b"content-encoding" in dict(http.headers)


def _own_path(scope: Scope) -> str:
    """The path without the prefix that the app is mounted under, and with one leading slash."""
    path: str = scope["path"]
    prefix = scope.get("root_path", "").rstrip("/")
    if prefix and f"{path}/".startswith(f"{prefix}/"):
        path = path.removeprefix(prefix)
    return "/" + path.lstrip("/")  # A base URL that ends in a slash is a common slip.


async def _answer_preflight(scope: Scope, channel: Channel) -> None:
    asked = dict(scope["headers"]).get(b"access-control-request-headers", b"*")
    headers = {
        "access-control-allow-methods": "GET, POST",
        "access-control-allow-headers": asked.decode("latin-1"),
        "access-control-allow-private-network": "true",
    }
    await channel.send_whole(204, plain_plan(204, b"", headers).headers.items(), [])
