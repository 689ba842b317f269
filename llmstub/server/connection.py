"""What ASGI cannot say: cut this connection, and lose nothing that came before the client left.

A Connection stands between the socket and uvicorn's protocol. It follows the requests with a parser
of its own, so that it knows which of them the app has yet to see.
"""

import asyncio
import re
import socket
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from typing import Any, Literal, cast

import httptools
from uvicorn.config import Config
from uvicorn.server import ServerState

from llmstub.core import limits
from llmstub.server.channel import (
    CONNECTION,
    HEAD_TOO_LARGE,
    HTTP2_PREFACE,
    Receive,
    Scope,
    Send,
    Served,
)
from llmstub.server.waits import sleep

# With a shorter pause, Node reads a reset as a plain close, or loses the bytes before it.
_BEFORE_RESET = 0.05
# Closing an idle connection races with the client's pool, so this is a year.
_KEEP_ALIVE = 365 * 24 * 3600
_UPGRADE_HEADER = re.compile(rb"(?im)^upgrade:[^\n]*\n")
_WEBSOCKET = re.compile(rb"(?im)^upgrade:[ \t]*websocket\s*$")
_POST_TARGET = re.compile(rb"\s*POST ([^?\r\n]{0,2000}?)(?:\?| HTTP/|\r|\n|$)")
_BAD_REQUEST = (
    b"HTTP/1.1 %d %b\r\ncontent-type: text/plain; charset=utf-8\r\n"
    b"content-length: %d\r\nconnection: close\r\n\r\n%b"
)


class Connection(asyncio.Protocol):
    """``make_protocol`` builds uvicorn's protocol, given the state that each scope is to carry."""

    def __init__(
        self,
        app: Served,
        make_protocol: Callable[[dict[str, Any]], asyncio.Protocol],
        open_connections: set["Connection"],
    ) -> None:
        self._app = app
        self._open_connections = open_connections
        self._protocol = make_protocol({CONNECTION: self})
        self._loop = asyncio.get_running_loop()
        self._requests = _RequestTracker()
        self._unread = b""
        self._handled = 0
        self._resets_on_abort = False
        self.departure: asyncio.Future[None] = self._loop.create_future()
        """It is done once the client has closed at least its own half."""
        self.syntax_error = ""

    @property
    def _current_protocol(self) -> asyncio.Protocol:
        return self._output.upgraded or self._protocol

    # What the event loop calls

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = cast(asyncio.Transport, transport)
        self._output = _Output(self._socket)
        self._open_connections.add(self)
        self._app.activity.count += 1
        self._protocol.connection_made(self._output)

    def data_received(self, data: bytes) -> None:
        self._app.activity.count += 1
        if self._output.upgraded:
            self._output.upgraded.data_received(data)
            return
        self._unread += data
        complete = self._requests.complete
        if len(self._unread) > limits.HEAD_BYTES and self._refuses_long_head(data):
            return
        try:
            self._requests.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._upgrade(len(self._unread) - len(data) + upgrade.args[0], complete)
            return
        except httptools.HttpParserError as error:
            if self._unread.startswith(HTTP2_PREFACE):
                self._switch_to_http2()
                return
            self._refuse(f"The request is not valid HTTP: {error}.")
        else:
            if self._requests.phase == "head" and self._requests.complete == complete:
                return  # uvicorn gets a head only when it is whole, as it may have to be changed.
        unread, self._unread = self._unread, b""
        self._protocol.data_received(unread)

    def eof_received(self) -> bool:
        self._on_departure()
        # A client that closes only its sending half still gets an answer that is ready.
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        self._current_protocol.resume_writing()
        self._on_departure()

    def pause_writing(self) -> None:
        self._current_protocol.pause_writing()

    def resume_writing(self) -> None:
        self._current_protocol.resume_writing()

    # What the app calls

    def join_next_write(self) -> None:
        """Send the next write in one packet with the one after it, to save a system call."""
        self._output.holds_next_write = True

    async def cut(self, reset: bool) -> None:
        if not reset:
            self._socket.close()
            return
        while not self._socket.is_closing() and self._socket.get_write_buffer_size():
            await sleep(0.01)
        await sleep(_BEFORE_RESET)
        self._resets_on_abort = True

    def abort(self) -> None:
        if self._socket.is_closing():
            return
        if self._resets_on_abort:
            linger = struct.pack("hh" if sys.platform == "win32" else "ii", 1, 0)
            with suppress(OSError):
                sock = self._socket.get_extra_info("socket")
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        self._socket.abort()

    def request_handled(self) -> None:
        self._handled += 1
        self._app.activity.count += 1  # The next may have been waiting behind it.
        if self.departure.done():
            self._end_if_idle()

    # Ending

    def _on_departure(self) -> None:
        if not self.departure.done():
            self.departure.set_result(None)
        self._end_if_idle()

    def _end_if_idle(self) -> None:
        """uvicorn drops what the app has not read once it hears that a client has left."""
        if self._handled >= self._requests.complete or self._output.is_closing():
            self._loop.call_soon(self._end)  # The app first gets a turn to read an unfinished body.

    def _end(self) -> None:
        if self in self._open_connections:
            self._open_connections.remove(self)
            self._socket.close()
            if self._output.upgraded:
                self._output.upgraded.connection_lost(None)
            self._protocol.connection_lost(None)

    # Requests that uvicorn would lose

    def _refuses_long_head(self, data: bytes) -> bool:
        if self._requests.phase == "body" or b"\r\n\r\n" in self._unread[: limits.HEAD_BYTES]:
            return False
        with suppress(httptools.HttpParserError):  # The parser has yet to see the method.
            self._requests.parser.feed_data(data[: limits.HEAD_BYTES - len(self._unread)])
        self._refuse(HEAD_TOO_LARGE, HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE)
        return True

    def _refuse(self, why: str, status: HTTPStatus = HTTPStatus.BAD_REQUEST) -> None:
        self.syntax_error = why
        if self._requests.phase == "head" and self._requests.parser.get_method() == b"POST":
            # Only the path is logged, because a key may be anywhere in the rest.
            target = _POST_TARGET.match(self._unread)
            path = (target[1] if target else self._requests.url).partition(b"?")[0]
            self._app.log_malformed(path.decode(errors="replace"), why, status.value)
        self._output.write(_BAD_REQUEST % (status, status.phrase.encode(), len(why), why.encode()))
        self._output.ignores_close = True
        self._socket.close()

    def _switch_to_http2(self) -> None:
        # h2 is slow to import, and few clients use HTTP/2 without TLS.
        from llmstub.server.http2 import Http2Protocol

        self._resets_on_abort = True
        frames, self._unread = self._unread.removeprefix(HTTP2_PREFACE), b""
        protocol = self._output.upgraded = Http2Protocol(self._app, self)
        protocol.connection_made(self._output)
        protocol.data_received(frames)

    def _upgrade(self, head_end: int, complete_before: int) -> None:
        head, rest = self._unread[:head_end], self._unread[head_end:]
        if head.startswith(b"GET ") and _WEBSOCKET.search(head):
            self._unread = b""
            self._protocol.data_received(head)
            if rest and self._output.upgraded:
                self._output.upgraded.data_received(rest)
            return
        # Java and `curl --http2` send `Upgrade: h2c`, and httptools then skips the body.
        plain_head = _UPGRADE_HEADER.sub(b"", head)
        if plain_head == head:
            self._refuse("llmstub is not a proxy.")
            return
        self._requests = _RequestTracker(complete_before)
        self._unread = b""
        self.data_received(plain_head + rest)


class Connections:
    """The open connections to one app. ``largest_message`` is that of a WebSocket."""

    def __init__(self, app: Served, largest_message: int) -> None:
        self._app = app
        self._open: set[Connection] = set()
        self._state = ServerState()
        self._config = Config(
            _with_request_counting(app),
            http="httptools",
            ws=cast(Any, _websocket_protocol),
            ws_max_size=largest_message,
            ws_ping_interval=None,
            ws_per_message_deflate=False,
            lifespan="off",
            interface="asgi3",
            log_config=None,
            proxy_headers=False,
            timeout_keep_alive=_KEEP_ALIVE,
        )
        self._config.load()

    def new(self) -> Connection:
        return Connection(self._app, self._make_protocol, self._open)

    def abort(self) -> None:
        """They are aborted, not closed, so that no client takes half an answer for a whole one."""
        for connection in list(self._open):
            connection.abort()

    def _make_protocol(self, state: dict[str, Any]) -> Any:
        protocol_class: Any = self._config.http_protocol_class
        return protocol_class(config=self._config, server_state=self._state, app_state=state)


def _websocket_protocol(**arguments: Any) -> asyncio.Protocol:
    # wsproto is slow to import, and few clients use a WebSocket.
    from uvicorn.protocols.websockets.wsproto_impl import WSProtocol

    return WSProtocol(**arguments)


def _with_request_counting(app: Served) -> Callable[[Scope, Receive, Send], Any]:
    """The app, made to tell each request's connection when it is done with that request."""

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await app(scope, receive, send)
        finally:
            scope["state"][CONNECTION].request_handled()

    return serve


class _RequestTracker:
    """The parser's callbacks. They count whole requests, and know how far the next has come."""

    def __init__(self, complete: int = 0) -> None:
        self.complete = complete
        self.phase: Literal["between", "head", "body"] = "between"
        self.url = b""
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # uvicorn does so too.

    def on_message_begin(self) -> None:
        self.phase = "head"
        self.url = b""

    def on_url(self, url: bytes) -> None:
        self.url += url

    def on_headers_complete(self) -> None:
        if not self.parser.should_upgrade():
            httptools.parse_url(self.url).path.decode("ascii")  # uvicorn refuses where this raises.
        self.phase = "body"

    def on_message_complete(self) -> None:
        self.phase = "between"
        if not self.parser.should_upgrade():
            self.complete += 1


class _Output(asyncio.Transport):
    """The transport as uvicorn sees it. It stays open, and drops writes, if the socket is gone."""

    def __init__(self, transport: asyncio.Transport) -> None:
        super().__init__()
        self._transport = transport
        self._held = b""
        self._is_closed = False
        self.holds_next_write = False
        self.ignores_close = False
        self.upgraded: asyncio.Protocol | None = None
        """The protocol that has taken the connection over: a WebSocket's, or HTTP/2."""

    def set_protocol(self, protocol: asyncio.BaseProtocol) -> None:
        self.upgraded = cast(asyncio.Protocol, protocol)

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if self.holds_next_write:
            self.holds_next_write = False
            self._held = bytes(data)
            return
        if not self._transport.is_closing():
            self._transport.write(self._held + data)
        self._held = b""

    def close(self) -> None:
        self._is_closed = not self.ignores_close
        self._transport.close()

    def is_closing(self) -> bool:
        return self._is_closed

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        return self._transport.get_extra_info(name, default)

    def pause_reading(self) -> None:
        """Reading never pauses, or a client that leaves during a wait would go unnoticed."""

    def resume_reading(self) -> None:
        pass
