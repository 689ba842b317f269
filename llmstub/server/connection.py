"""What ASGI cannot say: cut this connection, and do not lose what came before the client left.

This extends uvicorn's protocol class, so pyproject.toml bounds uvicorn's version.
"""

from __future__ import annotations

import asyncio
import logging
import re
import socket
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import httptools
from uvicorn.config import Config
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle
from uvicorn.server import ServerState

if TYPE_CHECKING:
    from llmstub.server.host import Host

Rejected = Callable[[str, str], None]

# A client's bad HTTP is answered, not printed, and the host program's logging is left alone.
_SILENT = logging.Logger("llmstub.http", logging.CRITICAL)

# With less, Node reads a reset as a plain close, or loses the bytes before it.
_BEFORE_RESET = 0.05


class Output:
    """The transport as an answer sees it. It can send the headers in one packet with the body."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._write, self.close, self.is_closing = (
            transport.write,
            transport.close,
            transport.is_closing,
        )
        self.holds_next = False
        self._held = b""

    def write(self, data: bytes) -> None:
        if self.holds_next:
            self.holds_next, self._held = False, data
        elif not self.is_closing():
            self._write(self._held + data)
            self._held = b""


class Connection(HttpToolsProtocol):
    def __init__(self, config: Config, state: ServerState, host: Host, rejected: Rejected) -> None:
        super().__init__(config, state, {"connection": self})
        self._host, self._rejected = host, rejected
        self.logger, self.access_log = _SILENT, False
        self.left = False
        """The client has closed at least its own half."""
        self.on_leave: Callable[[], object] | None = None
        self._active: RequestResponseCycle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.output = Output(transport)
        self._host.activity += 1

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._active = cycle
        cycle.transport = self.output  # type: ignore[assignment]
        self._task = self.loop.create_task(cycle.run_asgi(app))

    def on_response_complete(self) -> None:
        # No keep-alive timer: closing an idle connection races with the client's pool.
        if not self.transport.is_closing():
            self.flow.resume_reading()
            if self.pipeline:
                self._start_asgi_task(*self.pipeline.pop())

    def _should_upgrade(self) -> bool:
        return True  # Makes uvicorn skip a request that asks for one; `_decline` reads it again.

    def data_received(self, data: bytes) -> None:
        self._host.activity += 1
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserError as error:
            self._reject(data, f"The request is not valid HTTP: {error}.")
        except httptools.HttpParserUpgrade as upgrade:
            self._decline(data[upgrade.args[0] :])

    def _reject(self, data: bytes, why: str) -> None:
        if self.cycle and self.cycle.scope is self.scope and self.cycle.more_body:
            self.cycle.scope["state"]["garbled"] = why
        elif self.scope and self.parser.get_method() == b"POST":
            first = re.match(rb"POST (.*?)(?: HTTP/\S*)?(?:\r|\n|$)", data)
            self._rejected((first[1] if first else self.url).decode(errors="replace"), why)
        self.send_400_response(why)

    def _decline(self, rest: bytes) -> None:
        """Java and ``curl --http2`` send ``Upgrade: h2c``, and the parser then skips the body."""
        if (method := self.scope["method"]) == "CONNECT":
            self.send_400_response("llmstub is not a proxy.")
            return
        headers = b"".join(b"%b: %b\r\n" % pair for pair in self.headers if pair[0] != b"upgrade")
        self.parser = httptools.HttpRequestParser(self)
        self.data_received(
            b"%b %b HTTP/1.1\r\n%b\r\n%b" % (method.encode(), self.url, headers, rest)
        )

    def eof_received(self) -> bool:  # type: ignore[override]
        """A client that closes only its sending half still gets an answer that is ready."""
        self._leave()
        if (cycle := self.cycle) is None or cycle.response_complete or cycle.more_body:
            return False
        cycle.keep_alive = False
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        # uvicorn would drop a body that the app has not read yet, and any request queued behind it.
        queued = list(reversed(self.pipeline))
        self.pipeline.clear()
        for cycle in (self._active, *(cycle for cycle, _ in queued)):
            if cycle and not cycle.response_complete:
                cycle.scope["state"]["unread"] = bytes(cycle.body), not cycle.more_body
                cycle.disconnected = True
                cycle.message_event.set()
        super().connection_lost(exc)
        self._leave()
        for cycle, app in queued:
            self._start_asgi_task(cycle, app)
        self._active, self.app_state = None, {}

    def _leave(self) -> None:
        self.left = True
        if self.on_leave:
            self.on_leave()

    def watch(self, on_leave: Callable[[], object] | None) -> None:
        self.on_leave = on_leave
        if on_leave and self.left:
            on_leave()
        elif on_leave:
            self.flow.resume_reading()  # After a large body it is paused, and would see no close.

    def cut(self) -> None:
        """Close once what was written is sent. The app's later sends go nowhere."""
        self._mute()
        self.transport.close()

    def abort(self) -> None:
        self._mute()
        self.transport.abort()

    async def reset(self) -> None:
        while not self.transport.is_closing() and self.transport.get_write_buffer_size():
            await asyncio.sleep(0.01)
        await asyncio.sleep(_BEFORE_RESET)
        if not self.transport.is_closing():
            linger = struct.pack("hh" if sys.platform == "win32" else "ii", 1, 0)
            with suppress(OSError):
                sock = self.transport.get_extra_info("socket")
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        self.abort()

    def _mute(self) -> None:
        if self._active:
            self._active.disconnected = True
