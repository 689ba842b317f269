"""A server from its lock and port to its exit, in this thread or in one of its own."""

import asyncio
import logging
import socket
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent import futures
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar
from urllib.parse import urlsplit

from llmstub.core import limits
from llmstub.core.errors import Unavailable, reason
from llmstub.log.files import Files
from llmstub.log.writer import Writer
from llmstub.script import library
from llmstub.script.model import Script
from llmstub.server.app import App
from llmstub.server.connection import Connections
from llmstub.server.console import Console
from llmstub.server.registry import StubRegistry
from llmstub.server.responder import Responder
from llmstub.server.settings import DEFAULT_PORT, Settings
from llmstub.server.waits import sleep

T = TypeVar("T")

_BACKLOG = 16384
_GRACE = 0.25


class Server:
    """Once made, it holds its name and its port: calls queue until ``run`` answers them."""

    def __init__(
        self, settings: Settings, script: Script | None, responder: Responder | None = None
    ) -> None:
        library.folders(settings.steps_dir)
        with ExitStack() as undo:
            writer = Writer(Files(settings.dir, settings.name))
            undo.callback(writer.close)
            self._socket = undo.enter_context(_listen(settings, writer.state.server.url))
            address = self._socket.getsockname()[:2]
            self.registry = StubRegistry(settings, address, responder, self._exit)
            self.own = self.registry.start(writer, script, settings.fresh, settings.resume)
            undo.pop_all()
        self._console = None if settings.quiet else Console(settings.name)
        self._loop = _new_loop()
        self._stopping = asyncio.Event()
        self._listener: asyncio.Server | None = None
        self._thread: threading.Thread | None = None

    def run(self) -> None:
        try:
            with _uvicorn_quiet_in_this_thread():
                self._loop.run_until_complete(self._serve())
        finally:
            self.registry.close()
            self._loop.close()
            if self._console:
                self._console.close()

    def start_thread(self) -> "Server":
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
            self.wait(self.registry.settled)

    def stop(self) -> None:
        """This is safe from any thread, and from a signal handler."""
        with suppress(RuntimeError):  # It has stopped already.
            self._loop.call_soon_threadsafe(self._stopping.set)
        if self._thread:
            self._thread.join()

    def _exit(self) -> None:
        if self._listener:
            self._listener.close()  # The port is free by the time `stop` has its answer.
        self._loop.call_later(0.02, self._stopping.set)

    async def _serve(self) -> None:
        app = App(self.registry, self._console)
        connections = Connections(app, 2 * self.registry.settings.max_body_mb * limits.MB)
        self._listener = await self._loop.create_server(
            connections.new, sock=self._socket, backlog=_BACKLOG
        )
        await self._stopping.wait()
        await self.registry.settled()
        self._listener.close()
        await self._shut_down(connections)

    async def _shut_down(self, connections: Connections) -> None:
        for stub in self.registry.stubs.values():
            stub.waits.drop()
        connections.abort()
        await sleep(0)
        if tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            _, unfinished = await asyncio.wait(tasks, timeout=_GRACE)
            for task in unfinished:
                task.cancel()
            await asyncio.wait(tasks, timeout=_GRACE)
        await self.registry.responder.close()


@contextmanager
def _uvicorn_quiet_in_this_thread() -> Iterator[None]:
    """Keep calls and bad HTTP out of the logging of the program that the stub runs in."""
    thread = threading.get_ident()

    def is_kept(record: logging.LogRecord) -> bool:
        return record.thread != thread or record.exc_info is not None

    with ExitStack() as filters:
        for logger in map(logging.getLogger, ("uvicorn.error", "uvicorn.access")):
            logger.addFilter(is_kept)
            filters.callback(logger.removeFilter, is_kept)
        yield


def _new_loop() -> asyncio.AbstractEventLoop:
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop()
    return uvloop.new_event_loop()


def _listen(settings: Settings, last_url: str | None) -> socket.socket:
    host, port = settings.host or "127.0.0.1", settings.port
    if port is None and settings.detached:
        # An agent may still hold the old URL.
        with suppress(OSError, TypeError, ValueError):
            return _bind(host, urlsplit(last_url or "").port or 0)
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
