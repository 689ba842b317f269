"""A server from its lock and port to its exit, in this thread or in one of its own."""

from __future__ import annotations

import asyncio
import socket
import sys
import threading
from collections.abc import Callable, Coroutine
from concurrent import futures
from contextlib import ExitStack, suppress
from typing import Any, TypeVar
from urllib.parse import urlsplit

from uvicorn.config import Config
from uvicorn.server import ServerState

from llmstub.core.errors import Unavailable, reason
from llmstub.script import library
from llmstub.script.model import Script
from llmstub.server.app import App, Upstream
from llmstub.server.connection import Connection
from llmstub.server.console import Console
from llmstub.server.host import Host
from llmstub.server.settings import DEFAULT_PORT, Settings
from llmstub.sink.files import Files
from llmstub.sink.writer import Writer

T = TypeVar("T")

_BACKLOG = 16384
_GRACE = 0.25


class Server:
    """Once made, it holds its name and its port: calls queue until ``run`` answers them."""

    def __init__(self, settings: Settings, script: Script | None) -> None:
        library.folders(settings.steps_dir)
        _raise_descriptor_limit()
        with ExitStack() as undo:
            writer = Writer(Files(settings.dir, settings.name))
            undo.callback(writer.close)
            self._socket = undo.enter_context(_listen(settings, writer.state.get("server")))
            self.host = Host(settings, _url(self._socket), self._exit)
            self.own = self.host.start(writer, script, settings.fresh, settings.resume)
            undo.pop_all()
        self.console = None if settings.quiet else Console(settings.name)
        self.relay: Upstream | None = None
        self._loop = _new_loop()
        self._stopping = asyncio.Event()
        self._listener: asyncio.Server | None = None
        self._thread: threading.Thread | None = None

    def run(self) -> None:
        try:
            self._loop.run_until_complete(self._serve())
        finally:
            self.host.close()
            self._loop.close()
            if self.console:
                self.console.close()

    def start_thread(self) -> Server:
        self._thread = threading.Thread(target=self.run, name="llmstub", daemon=True)
        self._thread.start()
        return self

    def call(self, function: Callable[[], T]) -> T:
        """Run a function on the server's loop, from another thread."""

        async def called() -> T:
            return function()

        return self.wait(called)

    def wait(self, function: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if self._thread and self._thread.is_alive() and not self._stopping.is_set():
            future = asyncio.run_coroutine_threadsafe(function(), self._loop)
            while self._thread.is_alive() and not future.done():
                futures.wait([future], timeout=0.1)
            if future.done() and not future.cancelled():
                return future.result()
        raise Unavailable("The stub has been stopped.")

    def settle(self) -> None:
        with suppress(Unavailable):
            self.wait(self.host.settled)

    def stop(self) -> None:
        """Safe from any thread, and from a signal handler."""
        with suppress(RuntimeError):  # It has stopped already.
            self._loop.call_soon_threadsafe(self._stopping.set)
        if self._thread:
            self._thread.join()

    def _exit(self) -> None:
        if self._listener:
            self._listener.close()  # The port is free by the time `stop` has its answer.
        self._loop.call_later(0.02, self._stopping.set)

    async def _serve(self) -> None:
        self.host.records = self.relay is not None
        config = Config(
            app := App(self.host, self.console, self.relay),
            http=Connection,
            ws="none",
            lifespan="off",
            interface="asgi3",
            log_config=None,
            proxy_headers=False,
        )
        config.load()
        state = ServerState()
        self._listener = await self._loop.create_server(
            lambda: Connection(config, state, self.host, app.rejected),
            sock=self._socket,
            backlog=_BACKLOG,
        )
        await self._stopping.wait()
        await self.host.settled()
        self._listener.close()
        for stub in self.host.stubs.values():
            stub.waits.drop()
        # Aborting, not closing: a client must never take half an answer for a whole one.
        for connection in list(state.connections):
            assert isinstance(connection, Connection)
            connection.abort()
        await asyncio.sleep(0)
        if tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in (await asyncio.wait(tasks, timeout=_GRACE))[1]:
                task.cancel()
            await asyncio.wait(tasks, timeout=_GRACE)
        if self.relay:
            await self.relay.close()


def _new_loop() -> asyncio.AbstractEventLoop:
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop()
    return uvloop.new_event_loop()


def _raise_descriptor_limit() -> None:
    """Each hanging call holds one, and without them uvloop resets clients in silence."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        for wanted in (65536, 10240):
            if 0 <= soft < wanted:
                with suppress(ValueError, OSError):
                    limit = wanted if hard < 0 else min(wanted, hard)
                    return resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
    return None


def _listen(settings: Settings, last: Any) -> socket.socket:
    host, port = settings.host or "127.0.0.1", settings.port
    if port is None and settings.detached:
        # An agent may still hold the old URL.
        with suppress(OSError, KeyError, TypeError, ValueError):
            return _bind(host, urlsplit(last["url"]).port or 0)
        port = 0
    port = DEFAULT_PORT if port is None else port
    try:
        return _bind(host, port)
    except (OSError, UnicodeError, TypeError) as error:
        raise Unavailable(
            f"Cannot listen on {host}:{port}: {reason(error).partition(' (while')[0]}.",
            "Choose another --port (0 takes any free one) or --host.",
        ) from None


def _bind(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    both = host == "::" and socket.has_dualstack_ipv6()
    sock = socket.create_server((host, port), family=family, backlog=_BACKLOG, dualstack_ipv6=both)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    return sock


def _url(sock: socket.socket) -> str:
    """By number, because ``localhost`` may resolve to another address than the one bound."""
    host, port = sock.getsockname()[:2]
    host = "127.0.0.1" if host in ("0.0.0.0", "::") else host
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"
