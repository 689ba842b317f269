"""Calls that come over a WebSocket. Each message is logged at once, and played like any other."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from llmstub.dialects.base import SOCKET_METHOD, SocketCall, SocketSession
from llmstub.engine.request import HttpRequest, too_large
from llmstub.server.channel import (
    CONNECTION,
    Channel,
    Cuttable,
    HeaderPairs,
    Receive,
    Scope,
    Send,
    port_of,
)

_MESSAGE_TOO_BIG = 1009


class LoggedCall(NamedTuple):
    body: object
    deliver: Callable[[Channel], Awaitable[None]]


# This decides and logs a call. It returns None if the server is closing.
Log = Callable[[HttpRequest], LoggedCall | None]


class Socket:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._scope = scope
        self._receive = receive
        self._send = send
        self.connection: Cuttable | None = scope.get("state", {}).get(CONNECTION)
        self.departure: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def request(self, path: str, method: str = "GET") -> HttpRequest:
        query = self._scope["query_string"].decode("latin-1")
        can_cut = self.connection is not None
        headers, port = self._scope["headers"], port_of(self._scope)
        return HttpRequest(method, path, query, headers, can_cut=can_cut, port=port)

    async def refuse(self, status: int, why: str) -> None:
        await self._receive()
        if "websocket.http.response" not in self._scope.get("extensions", {}):
            return await self.send({"type": "websocket.close"})
        body = why.encode(errors="replace")
        headers = [(b"content-type", b"text/plain"), (b"content-length", b"%d" % len(body))]
        await self.send(
            {"type": "websocket.http.response.start", "status": status, "headers": headers}
        )
        return await self.send({"type": "websocket.http.response.body", "body": body})

    async def serve(self, path: str, session: SocketSession, max_body: int, log: Log) -> None:
        await self._receive()
        await self.send({"type": "websocket.accept"})
        request = self.request(path, SOCKET_METHOD)._replace(session=session)
        lanes: dict[str, asyncio.Task[None]] = {}

        def take(request: HttpRequest) -> None:
            logged = log(request)
            if logged:
                call = session.begin(logged.body)
                delivery = logged.deliver(_SocketChannel(self, call))
                lanes[call.lane] = asyncio.create_task(_after(lanes.get(call.lane), delivery))
            elif self.connection:
                self.connection.abort()

        try:
            while (message := await self._receive())["type"] == "websocket.receive":
                body = message.get("bytes") or (message.get("text") or "").encode()
                if len(body) > max_body:
                    take(request._replace(defect=too_large(max_body)))
                else:
                    take(request._replace(body=body))
            if message.get("code") == _MESSAGE_TOO_BIG:
                take(request._replace(defect=too_large(max_body)))
        finally:
            self.leave()
            await asyncio.gather(*lanes.values())

    def leave(self) -> None:
        if not self.departure.done():
            self.departure.set_result(None)

    async def send(self, message: Scope) -> None:
        if not self.departure.done():
            with suppress(OSError, RuntimeError):  # Servers raise either once the client has left.
                await self._send(message)


async def _after(earlier: Awaitable[None] | None, delivery: Awaitable[None]) -> None:
    """The calls of one lane are answered in the order in which they came."""
    if earlier:
        await earlier
    await delivery


class _SocketChannel:
    """One call's share of a socket, with the methods of a Channel."""

    def __init__(self, socket: Socket, call: SocketCall) -> None:
        self._socket = socket
        self._call = call
        self.departure = socket.departure

    async def send_whole(self, status: int, headers: HeaderPairs, chunks: Sequence[bytes]) -> None:
        await self.start(status, headers)
        for chunk in chunks:
            await self.write(chunk)
        await self.finish()

    async def start(self, status: int, headers: HeaderPairs) -> None:
        self._status = status
        self._headers = dict(headers)

    async def write(self, chunk: bytes) -> None:
        if self._status == 200:
            frame = self._call.frame(chunk)
        else:
            frame = self._call.error_frame(self._status, self._headers, chunk)
        await self._socket.send({"type": "websocket.send", "text": frame.decode(errors="replace")})

    async def finish(self) -> None:
        # Only by closing can a socket say that an unfinished answer will get no more.
        if not self._call.has_ended:
            await self._close(1000)

    async def cut(self, reset: bool = False) -> None:
        if self._socket.connection:
            await self._socket.connection.cut(reset)
        await self.abort()

    async def abort(self) -> None:
        if self._socket.connection:
            self._socket.connection.abort()
        await self._close(1011)

    async def _close(self, code: int) -> None:
        await self._socket.send({"type": "websocket.close", "code": code})
        self._socket.leave()
