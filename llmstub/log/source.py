"""Where a log is read from. ``client.Remote`` is the same for a server's URL."""

import codecs
import io
import os
from collections.abc import Iterator
from typing import IO, Protocol

from llmstub.core.errors import NotFound, Unavailable, reason
from llmstub.core.text import decode, suggest
from llmstub.log import journal
from llmstub.log.entry import whole_line
from llmstub.log.files import Files, logged_names
from llmstub.log.state import Counters, Event, ServerInfo, State

_BLOCK = 1 << 18
_PATIENCE = 10


class Source(Protocol):
    name: str
    where: str

    def open(self, offset: int) -> tuple[State, Counters, IO[bytes]]:
        """The log from that byte on. The state and counters have every loss, and its real size."""

    def events(self) -> list[Event]: ...

    def catch_up(self) -> str | None:
        """Let a live server log all that was sent to it, unless ``open`` does. Returns its id."""


class LocalSource:
    def __init__(self, files: Files) -> None:
        self.files = files
        self.name = files.name
        self.where = files.log
        self._events = journal.EventReader(files)

    def state(self) -> State:
        return journal.read_state(self.files)

    def counters(self) -> Counters:
        counters = journal.read_counters(self.files)
        if counters.parsing and not self.catch_up():
            counters = journal.read_counters(self.files)  # It may have ended in good order.
            return counters._replace(missing=counters.missing + counters.parsing)
        return counters

    def events(self) -> list[Event]:
        return self._events.read()

    def open(self, offset: int) -> tuple[State, Counters, IO[bytes]]:
        # The writer counts last, so neither the state nor the log is behind an earlier count.
        counters = self.counters()
        state = self.state()
        file = self._open_log()
        size = file.seek(0, os.SEEK_END)
        if size < counters.size:
            file.seek(0)
            calls = min(counters.calls, self.counters().calls)
            gone = calls - sum(1 for line in file if line.rstrip().endswith(b"}"))
            state = state.with_removed(gone, counters.problems) if gone > 0 else self.state()
        file.seek(min(offset, size))
        return state, counters._replace(size=size), file

    def _open_log(self) -> IO[bytes]:
        try:
            file = open(self.files.log, "rb")  # noqa: SIM115
            if file.read(2) not in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
                return file
            with file:  # PowerShell saves so.
                file.seek(0)
                return io.BytesIO(decode(file.read()).encode())
        except FileNotFoundError:
            known = suggest(self.name, logged_names(self.files.dir))
            raise NotFound(
                f"There is no log for the stub {self.name!r} in {self.files.dir}.",
                f"{known} Check --name and --dir.".lstrip(),
            ) from None
        except (OSError, UnicodeError) as error:
            raise Unavailable(f"Cannot read {self.files.log}: {reason(error)}.") from None

    def catch_up(self) -> str | None:
        server = self.state().server
        is_served = server.id and server.url and not server.unloaded
        return server.id if is_served and _has_caught_up(server) else None


def _has_caught_up(server: ServerInfo) -> bool:
    """False if the server cannot be reached from here.

    It uses a bare socket, because ``core/http.py`` would add a third to the time of ``sink read``.
    """
    import socket  # Most readings need none, and it is slow to import.

    address = server.url.removeprefix("http://")
    host, _, port = address.rpartition(":")
    headers = f"host: {address}\r\nx-llmstub-server: {server.id}\r\n"
    try:
        connection = socket.create_connection((host.strip("[]"), int(port)), 1)
    except (OSError, ValueError):
        return False
    with connection:
        try:
            connection.settimeout(_PATIENCE)
            connection.sendall(f"GET /_llmstub/health HTTP/1.1\r\n{headers}\r\n".encode())
            status = connection.recv(12)
        except TimeoutError:
            raise Unavailable(
                f"The server at {server.url} does not answer, so whether it has calls that are "
                "not yet in the log cannot be told.",
                "Is its process suspended?",
            ) from None
        except OSError:
            return False
    return status in (b"HTTP/1.1 200", b"HTTP/1.1 503")


def blocks(file: IO[bytes]) -> Iterator[bytes]:
    """The file in pieces of whole lines. An unfinished last line is left out."""
    while block := file.read(_BLOCK):
        if not block.endswith(b"\n"):
            block += file.readline()
        if block.endswith(b"\n"):
            yield block
            continue
        end = block.rfind(b"\n") + 1
        # An editor may drop the last newline; that leaves a line finished all the same.
        yield block if block.rstrip().endswith(b"}") and whole_line(block[end:]) else block[:end]
        return
