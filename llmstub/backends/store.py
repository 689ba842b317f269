"""Relaying the connections to a store, whatever its protocol.

Bytes pass unchanged. A ``Session`` reads along, and says which replies tell of a commit. Plain
sockets are used, as a transport drops what it has not yet read once a write to it fails.
"""

import asyncio
import re
import socket
from abc import ABC, abstractmethod
from asyncio.tasks import sleep
from collections.abc import Collection, Iterator
from contextlib import suppress
from hashlib import blake2b
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

from llmstub.backends.relay import TO_CONNECT, Relay
from llmstub.core import clock
from llmstub.core.errors import LlmstubError, UsageError
from llmstub.core.text import shorten
from llmstub.log.effects import Commit
from llmstub.server.stub_state import Peer, StubState

_CHUNK = 1 << 16
_PATIENCE = 1
_TLS_HELLO = b"\x16\x03"
_ADDRESS_OPTIONS = {"host", "hostaddr", "port", "unix_sock", "path"}
_TLS_OPTIONS = {"ssl", "tls", "sslmode", "gssencmode", "channel_binding"}
_INSISTING = {"1", "true", "require", "verify-ca", "verify-full", "no-verify"}
_UUID = re.compile(r"[0-9a-f]{8}([-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}", re.IGNORECASE)
_WORD = re.compile(r"[A-Za-z0-9]+")


def without_ids(name: str) -> str:
    """A table's or key's name, with ``*`` for each part that may be new in each run."""

    def masked(word: re.Match[str]) -> str:
        return word[0] if word[0].isalpha() and len(word[0]) < 20 else "*"

    return _WORD.sub(masked, _UUID.sub("*", name))


class Write(NamedTuple):
    """A statement or command that changed the store."""

    summary: str
    shape: str
    """What tells it from others, without values or ids. Only its digest is logged."""


class Reply(NamedTuple):
    end: int
    """The offset of its end in the latest bytes."""
    committed: Collection[Write] = ()


class CannotRelay(Exception):
    """Its arguments are the end of a sentence that begins with the backend, and a hint."""


def needs_tls(who: str) -> CannotRelay:
    why = f"{who} insists on TLS, through which llmstub cannot see a store's commits."
    return CannotRelay(why, "Use a test server without TLS, and a client that does not require it.")


class Session(ABC):
    """What one connection has asked and been told. It does no I/O."""

    interruption = b""
    """What stops its running query, if that is sent on a new connection."""

    @abstractmethod
    def read_requests(self, data: bytes) -> None: ...

    @abstractmethod
    def read_replies(self, data: bytes) -> Iterator[Reply]:
        """Those that end in ``data``."""

    @property
    @abstractmethod
    def may_be_committing(self) -> bool:
        """Whether the unfinished reply may tell of a commit. If so, its end is sure to come."""


class StoreRelay(Relay):
    default_port: int

    def __init__(self, variable: str, url: str, stub: StubState) -> None:
        super().__init__(variable, url, stub)
        self.address = unquote(self.url.hostname or ""), self.url.port or self.default_port
        self.options = dict(parse_qsl(self.url.query))
        self._listener = socket.socket()
        self._accepting: list[asyncio.Task[None]] = []
        self._links: dict[asyncio.Task[None], _Link] = {}

    @abstractmethod
    def new_session(self) -> Session: ...

    async def prepare(self) -> None:
        """Learn what there is to know of the store, before any client comes."""

    async def opening(self, client: socket.socket) -> bytes:
        """The first bytes that are meant for the store, if the relay has to read any itself."""
        return b""

    async def start(self) -> str:
        try:
            self._check_url()
            await self.probe(*self.address)
            await self.prepare()
        except CannotRelay as error:
            raise self.explained(error) from None
        self._listener.bind(("127.0.0.1", 0))
        self._listener.listen(socket.SOMAXCONN)
        self._listener.setblocking(False)
        self.port = self._listener.getsockname()[1]
        self._accepting.append(asyncio.create_task(self._accept()))
        return self.url_for_agent.geturl()

    def _check_url(self) -> None:
        host = self.address[0]
        # Part of a password would be taken for the host, and shown.
        if "@" in self.url.path + self.url.fragment:
            raise CannotRelay(
                "its URL is not valid.", "Percent-encode any / ? # or @ in a password."
            )
        if not host or re.search("[/,]", host) or _ADDRESS_OPTIONS & self.options.keys():
            why = (
                "llmstub needs one TCP host in the URL, and no Unix socket or address in its query."
            )
            raise CannotRelay(why, "Write it as SCHEME://USER:PASSWORD@HOST:PORT/DATABASE.")
        if any(self.options.get(name, "").lower() in _INSISTING for name in _TLS_OPTIONS):
            raise needs_tls("its URL")

    def explained(self, error: CannotRelay) -> LlmstubError:
        why, hint = error.args
        return UsageError(f"The backend {self.variable} cannot be relayed: {why}", hint)

    async def connect(self) -> socket.socket:
        store = await asyncio.to_thread(socket.create_connection, self.address, TO_CONNECT)
        return _tuned(store)

    async def _accept(self) -> None:
        while True:
            with suppress(ConnectionError):
                self._link(*await asyncio.get_running_loop().sock_accept(self._listener))

    def _link(self, client: socket.socket, address: tuple[str, int]) -> None:
        link = _Link(self, client, address[1])
        task = asyncio.create_task(link.run())
        self._links[task] = link
        task.add_done_callback(self._links.pop)

    async def settle(self, timeout: float) -> None:
        with suppress(OSError):  # A client may have died before it was accepted.
            while True:
                self._link(*self._listener.accept())
        await sleep(0)
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await asyncio.gather(*(link.settle(task) for task, link in self._links.items()))

    async def close(self) -> None:
        await sleep(0)  # A task that has not begun would not close its socket.
        tasks = [*self._accepting, *self._links]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        self._listener.close()


class _Link:
    """A client's connection, and the one to the store that it is given."""

    def __init__(self, relay: StoreRelay, client: socket.socket, port: int) -> None:
        self._relay = relay
        self._port = port
        self._client = client
        client.setblocking(False)
        self._session = relay.new_session()
        self._departure: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._replies: asyncio.Queue[bytes] = asyncio.Queue()
        self._client_keeps_up = asyncio.Event()
        self._client_keeps_up.set()

    async def run(self) -> None:
        """It ends when the store closes its side, which a store does after freeing its locks."""
        with self._client:
            try:
                opening = await self._relay.opening(_tuned(self._client))
                self._relay.is_used = True
                with await self._relay.connect() as store:
                    async with asyncio.TaskGroup() as group:
                        requests = group.create_task(self._pass_requests(store, opening))
                        group.create_task(self._read_replies(store))
                        await self._pass_replies()
                        requests.cancel()
            except* CannotRelay as errors:
                assert isinstance(errors.exceptions[0], CannotRelay)
                self._relay.complaint = self._relay.explained(errors.exceptions[0])
            except* (OSError, EOFError):
                pass  # The store is down, which the client learns by the close, or the client left.

    async def _pass_requests(self, store: socket.socket, opening: bytes) -> None:
        data = opening or await receive(self._client)
        if data.startswith(_TLS_HELLO):
            raise needs_tls("the command's client")
        while data:
            self._session.read_requests(data)
            await send(store, data)
            data = await receive(self._client)
        self._departure.set_result(None)
        with suppress(OSError):
            store.shutdown(socket.SHUT_WR)

    async def _read_replies(self, store: socket.socket) -> None:
        """It goes on while a commit is held. Otherwise the store might stop reading requests, and
        the client's death would go unseen behind them."""
        while data := await receive(store):
            self._replies.put_nowait(data)
            await sleep(0)
            await self._client_keeps_up.wait()
        self._replies.put_nowait(b"")

    async def _pass_replies(self) -> None:
        unsent = bytearray()
        while data := await self._replies.get():
            offset, sent, harmless = len(unsent), 0, 0
            unsent += data
            for reply in self._session.read_replies(data):
                if reply.committed:
                    await self._tell(unsent[sent:harmless])
                    sent = harmless
                    await self._commit(reply.committed)
                harmless = offset + reply.end
            if not self._session.may_be_committing:
                harmless = len(unsent)
            await self._tell(unsent[sent:harmless])
            del unsent[:harmless]

    async def _tell(self, data: bytearray) -> None:
        if data:
            self._client_keeps_up.clear()
            await send(self._client, data)
            self._client_keeps_up.set()

    async def _commit(self, writes: Collection[Write]) -> None:
        summary = shorten(", ".join(dict.fromkeys(write.summary for write in writes)), 120)
        shapes = "\n".join(sorted({write.shape for write in writes}))
        digest = blake2b(shapes.encode(), digest_size=8).hexdigest()
        commit = Commit(self._relay.variable, summary, digest)
        if not await self._relay.stub.take_commit(commit, Peer(self._port, self._departure)):
            with suppress(OSError):
                self._client.shutdown(socket.SHUT_WR)

    async def settle(self, running: asyncio.Task[None]) -> None:
        for seconds in clock.backoff(_PATIENCE):
            if running.done() or self._departure.done() or self._is_client_quiet():
                break
            await sleep(seconds)
        while self._departure.done() and not running.done():
            await asyncio.wait([running], timeout=_PATIENCE)
            if self._session.interruption and not running.done():
                # Left alone, a query that waits for a lock could land after the restart.
                with suppress(OSError), await self._relay.connect() as store:
                    await send(store, self._session.interruption)

    def _is_client_quiet(self) -> bool:
        """A dead one never is: if nothing else, the end of its stream is there to be read."""
        try:
            self._client.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False


def _tuned(connection: socket.socket) -> socket.socket:
    connection.setblocking(False)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


async def receive(connection: socket.socket, most: int = _CHUNK) -> bytes:
    """A reset counts as the end of the stream."""
    try:
        return await asyncio.get_running_loop().sock_recv(connection, most)
    except OSError:
        return b""


async def send(connection: socket.socket, data: bytes | bytearray) -> None:
    """If the peer has gone, whoever reads from it finds that out, after its last bytes."""
    with suppress(OSError):
        await asyncio.get_running_loop().sock_sendall(connection, data)
