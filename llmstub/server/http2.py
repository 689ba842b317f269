"""HTTP/2 without TLS, for a client that begins with it, as AWS's SDK for JavaScript does.

This module makes an ASGI call of each stream. uvicorn has HTTP/2 only from 0.58, far above the
oldest version that llmstub accepts, and only through zttp, which is at version 0.0.
"""

import asyncio
import logging
from collections.abc import Coroutine, Iterator
from contextlib import suppress
from typing import Any, cast
from urllib.parse import unquote

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.exceptions import InvalidBodyLengthError, ProtocolError
from h2.settings import SettingCodes, Settings
from hpack import Decoder

from llmstub.core import limits
from llmstub.server.channel import (
    CONNECTION,
    HEAD_TOO_LARGE,
    HTTP2_PREFACE,
    ONE_HOP,
    Cuttable,
    Scope,
    Served,
)

_FRAME_HEAD = 9
_GOAWAY = 7
_LARGEST_FRAME = 16384  # Every client accepts this size.
_SETTINGS = {SettingCodes.MAX_CONCURRENT_STREAMS: 100_000}
# Node takes an answer with one of these for a protocol error (RFC 9113, 8.2.2).
_OF_HTTP_1 = ONE_HOP - {b"trailer"} | {b"proxy-connection"}


class _PathDecoder(Decoder):
    """It keeps the last path that it has read, also of a head which h2 goes on to refuse."""

    path = "/"

    def decode(self, data: bytes, raw: bool = False) -> Any:
        headers: Any = super().decode(data, raw)
        if target := dict(headers).get(b":path"):
            self.path = unquote(target.partition(b"?")[0])
        return headers


class Http2Protocol(asyncio.Protocol):
    """One HTTP/2 connection. ``Connection`` has read the preface, and passes on what follows."""

    def __init__(self, app: Served, connection: Cuttable) -> None:
        self._app = app
        self._connection = connection
        # A request with odd headers must be logged, and a script may send odd ones back.
        config = H2Configuration(
            client_side=False, validate_inbound_headers=False, validate_outbound_headers=False
        )
        self.h2 = H2Connection(config)
        self.h2.local_settings = Settings(client=False, initial_values=_SETTINGS)
        # A head past the limit is still read, as its path says which stub is to log it.
        self.h2.decoder = self._decoder = _PathDecoder(16 * limits.HEAD_BYTES)
        self.is_paused = False
        self._has_ended = False
        self._unread = bytearray()
        self._streams: dict[int, _Stream] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.peer = transport.get_extra_info("peername")
        self.h2.initiate_connection()
        self.h2.receive_data(HTTP2_PREFACE)

    def data_received(self, data: bytes) -> None:
        if self._has_ended:
            return
        self._unread += data
        try:
            for frame in self._frames():
                for event in self.h2.receive_data(frame):
                    self._handle(event)
        except InvalidBodyLengthError:
            self._end()  # Node ends a body early when its upload is cancelled.
        except ProtocolError as error:
            self._log_malformed(f"The request is not valid HTTP/2: {type(error).__name__}.")
            self._end()
        self.flush()

    def connection_lost(self, exc: Exception | None) -> None:
        for stream in self._streams.values():
            stream.leave()

    def pause_writing(self) -> None:
        self.is_paused = True

    def resume_writing(self) -> None:
        self.is_paused = False
        self._wake_senders()

    def flush(self) -> None:
        self._transport.write(self.h2.data_to_send())

    async def reset(self) -> None:
        """The client first gets time to read what was sent."""
        await self._connection.cut(reset=True)
        self._connection.abort()

    def _frames(self) -> Iterator[bytes]:
        """Each whole frame by itself, so that a bad one loses none of those before it."""
        while len(self._unread) >= _FRAME_HEAD:
            size = _FRAME_HEAD + int.from_bytes(self._unread[:3])
            if len(self._unread) < size:
                return
            frame = bytes(self._unread[:size])
            del self._unread[:size]
            # Node sends GOAWAY while it still reads an answer, and h2 sends nothing after one.
            if frame[3] != _GOAWAY:
                yield frame

    def _handle(self, event: events.Event) -> None:
        if isinstance(event, events.RequestReceived):
            self._begin(event.stream_id, event.headers)
        elif isinstance(event, events.WindowUpdated | events.RemoteSettingsChanged):
            self._wake_senders()
        elif isinstance(event, events.DataReceived):
            self.h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
        stream = self._streams.get(getattr(event, "stream_id", 0))
        if stream:
            stream.take(event)

    def _wake_senders(self) -> None:
        for stream in self._streams.values():
            stream.may_send.set()

    def _begin(self, stream_id: int, headers: list[tuple[bytes, bytes]]) -> None:
        stream = self._streams[stream_id] = _Stream(self, stream_id, headers)
        if (b"expect", b"100-continue") in headers:
            self.h2.send_headers(stream_id, [(b":status", b"100")])
        self._start(self._serve(stream))

    def _start(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _serve(self, stream: "_Stream") -> None:
        scope = stream.scope()
        try:
            if stream.head_size > limits.HEAD_BYTES:
                self._app.log_malformed(scope["path"], HEAD_TOO_LARGE, 431)
                await stream.send({"type": "http.response.start", "status": 431, "headers": []})
                await stream.send({"type": "http.response.body", "body": HEAD_TOO_LARGE.encode()})
            else:
                await self._app(scope, stream.receive, stream.send)
        except Exception:
            logging.getLogger("llmstub").exception("A call over HTTP/2 failed.")
        finally:
            stream.abort()
            del self._streams[stream.id]

    def _log_malformed(self, why: str) -> None:
        unfinished = [stream for stream in self._streams.values() if not stream.is_received]
        for stream in unfinished:
            stream.syntax_error = why
        if not unfinished:
            # If the head itself is unreadable, the call before it is the best sign of its stub.
            self._app.log_malformed(self._decoder.path, why, 400)

    def _end(self) -> None:
        """h2 can do no more with a connection after an error than send its GOAWAY."""
        self._has_ended = True
        self.connection_lost(None)
        self._unread.clear()
        self._start(self.reset())


class _Stream:
    """One request and its answer. A fault acts on it as on a ``Connection`` in HTTP/1."""

    def __init__(
        self, protocol: Http2Protocol, stream_id: int, headers: list[tuple[bytes, bytes]]
    ) -> None:
        self.id = stream_id
        self.departure: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.syntax_error = ""
        self.head_size = sum(len(name) + len(value) for name, value in headers)
        self.is_received = False
        self.may_send = asyncio.Event()
        self._protocol = protocol
        self._headers = headers
        self._pseudo_headers = {name: value for name, value in headers if name.startswith(b":")}
        self._messages: asyncio.Queue[Scope] = asyncio.Queue()
        self._is_open = True

    # The request

    def scope(self) -> Scope:
        pseudo = self._pseudo_headers
        path, _, query = pseudo.get(b":path", b"/").partition(b"?")
        headers = [(name.lower(), value) for name, value in self._headers if name not in pseudo]
        if b":authority" in pseudo and b"host" not in dict(headers):
            headers.insert(0, (b"host", pseudo[b":authority"]))
        return {
            "type": "http",
            "http_version": "2",
            "scheme": "http",
            "method": pseudo.get(b":method", b"POST").decode("latin-1"),
            "path": unquote(path),
            "query_string": query,
            "headers": headers,
            "client": self._protocol.peer[:2],
            "state": {CONNECTION: self},
        }

    def take(self, event: events.Event) -> None:
        if isinstance(event, events.DataReceived):
            message = {"type": "http.request", "body": event.data, "more_body": True}
            self._messages.put_nowait(message)
        elif isinstance(event, events.StreamEnded):
            self.is_received = True
            self._messages.put_nowait({"type": "http.request"})
        elif isinstance(event, events.StreamReset):
            self.leave()

    async def receive(self) -> Scope:
        return await self._messages.get()

    def leave(self) -> None:
        """What the client sent before it left is still read."""
        self._is_open = False
        self._messages.put_nowait({"type": "http.disconnect"})
        self.may_send.set()
        if not self.departure.done():
            self.departure.set_result(None)

    # The answer

    async def send(self, message: Scope) -> None:
        # Node cannot take an answer, such as a 413, while it still has much to send.
        while self._is_open and not self.is_received:
            await self.receive()
        if self._is_open and message["type"] == "http.response.start":
            status = b":status", b"%d" % message["status"]
            headers = [pair for pair in message["headers"] if pair[0].lower() not in _OF_HTTP_1]
            self._protocol.h2.send_headers(self.id, [status, *headers])
        elif self._is_open:
            if self._pseudo_headers.get(b":method") != b"HEAD":
                await self._send_data(message.get("body", b""))
            if self._is_open and not message.get("more_body"):
                self._is_open = False
                self._protocol.h2.end_stream(self.id)
        self._protocol.flush()

    async def _send_data(self, data: bytes) -> None:
        protocol, sent = self._protocol, 0
        while self._is_open and sent < len(data):
            room = min(protocol.h2.local_flow_control_window(self.id), _LARGEST_FRAME)
            if room <= 0 or protocol.is_paused:
                self.may_send.clear()
                await self.may_send.wait()
                continue
            protocol.h2.send_data(self.id, data[sent : sent + room])
            protocol.flush()
            sent += room

    def join_next_write(self) -> None:
        """A head is a frame of its own here, and is sent at once."""

    async def cut(self, reset: bool) -> None:
        """It always resets, because Node takes a plain close for the end of the answer."""
        await self._protocol.reset()

    def abort(self) -> None:
        if self._is_open:
            self._is_open = False
            with suppress(ProtocolError):
                self._protocol.h2.reset_stream(self.id, ErrorCodes.INTERNAL_ERROR)
            self._protocol.flush()
