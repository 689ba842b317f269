"""One request's way to its client, the same on llmstub's own server and on any other."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping, MutableMapping, Sequence
from contextlib import suppress
from typing import Any, Protocol

from llmstub.core import limits
from llmstub.engine.request import HttpRequest, Rejection, too_large
from llmstub.server.waits import Activity

Scope = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Scope]]
Send = Callable[[Scope], Awaitable[None]]
HeaderPairs = Iterable[tuple[str, str]]

# llmstub's own server puts each request's Connection in the scope's state under this key.
CONNECTION = "llmstub.connection"

# A proxy does not pass these headers on.
ONE_HOP = {b"connection", b"keep-alive", b"transfer-encoding", b"te", b"trailer", b"upgrade"}

HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
HEAD_TOO_LARGE = f"The request's line and headers are larger than {limits.HEAD_BYTES // 1024} kB."
_NO_MEMORY = Rejection("internal_error", "llmstub has too little memory for this body.", 413)


def port_of(scope: Scope) -> int:
    """That of the client, or 0 if it has none."""
    client = scope.get("client")
    return client[1] if client else 0


class Served(Protocol):
    """An ASGI app on llmstub's own server: the stubs', or a relay's."""

    activity: Activity

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None: ...

    def log_malformed(self, path: str, why: str, status: int) -> None: ...


class Cuttable(Protocol):
    """What llmstub's own server can do with a connection, beyond ASGI."""

    departure: asyncio.Future[None]
    syntax_error: str

    def join_next_write(self) -> None: ...

    async def cut(self, reset: bool) -> None: ...

    def abort(self) -> None: ...


class Channel(Protocol):
    """What a plan is played on: an HTTP response, or one call's share of a WebSocket."""

    @property
    def departure(self) -> asyncio.Future[None]:
        """A future that is done once the client has left."""

    async def send_whole(
        self, status: int, headers: HeaderPairs, chunks: Sequence[bytes]
    ) -> None: ...

    async def start(self, status: int, headers: HeaderPairs) -> None: ...

    async def write(self, chunk: bytes) -> None: ...

    async def finish(self) -> None: ...

    async def cut(self, reset: bool = False) -> None:
        """Close the connection once what was written is sent, with a TCP reset if asked."""

    async def abort(self) -> None:
        """Leave the answer unfinished. Another server ends the connection as it sees fit."""


class HttpChannel:
    """``default_headers`` go on the response unless it has its own of that name."""

    def __init__(
        self, scope: Scope, receive: Receive, send: Send, default_headers: Mapping[str, str] = {}
    ) -> None:
        self._scope = scope
        self._receive = receive
        self._send = send
        self._default_headers = default_headers
        self._connection: Cuttable | None = scope.get("state", {}).get(CONNECTION)
        self._listener: asyncio.Task[None] | None = None
        self._has_started = False
        self._unsent_length = 0

    # The request

    async def read_request(self, path: str, max_body: int) -> HttpRequest:
        scope = self._scope
        try:
            body, defect = await self._read_body(max_body)
        except MemoryError:
            body, defect = None, _NO_MEMORY
        query = scope["query_string"].decode("latin-1")
        can_cut = self._connection is not None
        method, headers = scope["method"], scope["headers"]
        return HttpRequest(method, path, query, headers, body, defect, can_cut, port_of(scope))

    async def _read_body(self, limit: int) -> tuple[bytes | None, Rejection | None]:
        """The body as far as it is kept, and what is wrong with it."""
        length = dict(self._scope["headers"]).get(b"content-length", b"")
        if length.isdigit() and int(length) > limit:
            return None, too_large(limit)
        chunks, size = [], 0
        while (message := await self._receive())["type"] == "http.request":
            chunks.append(message.get("body", b""))
            size += len(chunks[-1])
            if size > limit:
                return None, too_large(limit)
            if not message.get("more_body"):
                return b"".join(chunks), None
        if self._connection and self._connection.syntax_error:
            return b"".join(chunks), Rejection("request_malformed", self._connection.syntax_error)
        left = f"The client left after {size} bytes of the body."
        return b"".join(chunks), Rejection("request_incomplete", left)

    @property
    def departure(self) -> asyncio.Future[None]:
        """Use it only after the body was read."""
        if self._connection:
            return self._connection.departure
        if self._listener is None:
            self._listener = asyncio.create_task(self._until_disconnect())
        return self._listener

    async def _until_disconnect(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass

    def close(self) -> None:
        if self._listener:
            self._listener.cancel()

    # The response

    async def send_whole(self, status: int, headers: HeaderPairs, chunks: Sequence[bytes]) -> None:
        if self._connection and self._scope["method"] != "HEAD":
            self._connection.join_next_write()
        await self.start(status, headers)
        await self.finish(b"".join(chunks))

    async def start(self, status: int, headers: HeaderPairs) -> None:
        encoded = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers]
        own = dict(encoded)
        for name, value in self._default_headers.items():
            if name.encode() not in own:
                encoded.append((name.encode(), value.encode()))
        self._has_started = True
        self._unsent_length = int(own.get(b"content-length", 0))
        await self._send({"type": "http.response.start", "status": status, "headers": encoded})

    async def write(self, chunk: bytes) -> None:
        self._unsent_length -= len(chunk)
        with suppress(OSError):  # Some servers raise when the client has left.
            await self._send({"type": "http.response.body", "body": chunk, "more_body": True})

    async def finish(self, last_chunk: bytes = b"") -> None:
        with suppress(OSError):
            await self._send({"type": "http.response.body", "body": last_chunk})

    async def cut(self, reset: bool = False) -> None:
        if self._connection:
            await self._connection.cut(reset)
        await self.abort()

    async def abort(self) -> None:
        if self._connection is None:
            if not self.departure.done():
                # A test client would take a response that merely stops for a whole one.
                raise ConnectionAbortedError("The stub was stopped while this call waited.")
            return
        self._connection.abort()
        # None of this reaches the client, but uvicorn then goes on to any request that came
        # behind this one, and that must be logged too.
        if not self._has_started:
            await self.start(200, ())
        await self.finish(bytes(max(0, self._unsent_length)))
