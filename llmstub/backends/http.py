"""The relay for HTTP services, MCP servers among them. ``exchange.py`` passes each request on."""

import asyncio
from typing import TYPE_CHECKING

from llmstub.backends.relay import Relay
from llmstub.core import limits
from llmstub.core.errors import UsageError
from llmstub.server.channel import Receive, Scope, Send
from llmstub.server.connection import Connections
from llmstub.server.stub_state import StubState
from llmstub.server.waits import Activity
from llmstub.server.websocket import Socket

if TYPE_CHECKING:
    from llmstub.backends.exchange import Exchanges

_BACKLOG = 4096


class HttpRelay(Relay):
    """It is the ASGI app on its own port."""

    def __init__(self, variable: str, url: str, stub: StubState) -> None:
        super().__init__(variable, url, stub)
        self.activity = Activity()
        self._connections = Connections(self, limits.MB)
        self._listener: asyncio.Server | None = None
        self._exchanges: Exchanges | None = None

    async def start(self) -> str:
        # httpx is slow to import, and most runs have no such backend.
        from llmstub.backends.exchange import Exchanges

        url = self.url
        if not url.hostname or url.scheme not in ("http", "https"):
            message = f"--backend {self.variable}: the URL must begin http://HOST or https://HOST."
            raise UsageError(message)
        await self.probe(url.hostname, url.port or (443 if url.scheme == "https" else 80))
        self._exchanges = Exchanges(self)
        self._listener = await asyncio.get_running_loop().create_server(
            self._connections.new, "127.0.0.1", 0, backlog=_BACKLOG
        )
        self.port = self._listener.sockets[0].getsockname()[1]
        return self.url_for_agent._replace(scheme="http").geturl()

    async def settle(self, timeout: float) -> None:
        await self.activity.settled()
        if self._exchanges:
            await self._exchanges.settle(timeout)

    async def close(self) -> None:
        if self._listener:
            self._listener.close()
        self._connections.abort()
        if self._exchanges:
            await self._exchanges.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        assert self._exchanges
        self.is_used = True
        if scope["type"] != "websocket":
            return await self._exchanges.serve(scope, receive, send)
        self.complaint = UsageError(
            f"The command opened a WebSocket to the backend {self.variable}. llmstub cannot see "
            "the effects in one, so there is no verdict.",
            "Have it use plain HTTP, or give it the WebSocket's URL in another variable.",
        )
        return await Socket(scope, receive, send).refuse(426, "llmstub relays no WebSocket.")

    def log_malformed(self, path: str, why: str, status: int) -> None:
        """What is not HTTP gets a 400, as it would from the service, and is no effect."""
