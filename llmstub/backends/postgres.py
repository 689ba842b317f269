"""Finding the commits in PostgreSQL's protocol, version 3.

The server's command tags say what was done, and to how many rows. The client's SQL only adds what
a tag leaves out. A function that writes looks like any other SELECT, and so gives no commit.
"""

import re
import socket
import struct
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from enum import Enum, auto

from llmstub.backends.sql import Statement, statements_in
from llmstub.backends.store import Reply, Session, StoreRelay, Write, needs_tls, receive, send

_HEADER = struct.Struct("!cI")
_OPENING = struct.Struct("!II")
_CANCEL_REQUEST = 80877102
_ENCRYPTION_REQUESTS = (_OPENING.pack(8, 80877103), _OPENING.pack(8, 80877104))  # TLS and GSSAPI
_ASKS_FOR_TLS = re.compile(rb"\b(SSL|TLS|sslmode|no encryption)\b")

# How many bytes are needed of each type of message. Rows, parameters and logins are not kept.
_NAMES = 1024
_OF_REQUESTS = {b"Q": sys.maxsize, b"P": sys.maxsize, b"B": _NAMES, b"E": _NAMES, b"C": _NAMES}
_OF_REPLIES = dict.fromkeys((b"C", b"E", b"K", b"N", b"Z"), _NAMES)

_CHANGING_ROWS = {"INSERT", "UPDATE", "DELETE", "MERGE"}
# Their tags have no count. A procedure or a DO block is taken to write.
_ALWAYS_WRITING = re.compile(
    "(CREATE|ALTER|DROP|TRUNCATE|GRANT|REVOKE|COMMENT|REFRESH|IMPORT|CALL|DO|COMMIT PREPARED)\\b"
)
# The codes of the notice with which a CREATE ... IF NOT EXISTS does nothing.
_EXISTS_ALREADY = re.compile(b"\0C(42P06|42P07|42710)\0")
_UNKNOWN = Statement([""])


class _Messages:
    """It cuts one direction of a connection into messages."""

    def __init__(self, needed: Mapping[bytes, int], begun: bytes = b"") -> None:
        self._needed = needed
        self._header = begun
        self._body = bytearray()
        self._left = 0

    def feed(self, data: bytes) -> Iterator[tuple[bytes, bytes, int]]:
        """The type, the needed part and the end of each message that ends in ``data``."""
        at = 0
        while at < len(data):
            if missing := _HEADER.size - len(self._header):
                self._header += data[at : at + missing]
                at += missing
                if at > len(data):
                    return
                self._left = max(_HEADER.unpack(self._header)[1] - 4, 0)
            kind, size = self._header[:1], min(self._left, len(data) - at)
            if room := self._needed.get(kind, 0) - len(self._body):
                self._body += data[at : at + min(size, room)]
            at += size
            self._left -= size
            if not self._left:
                yield kind, bytes(self._body), at
                self._header = b""
                self._body.clear()


class _Transaction:
    def __init__(self) -> None:
        self.writes: list[Write] = []
        self.savepoints: list[tuple[str, int]] = []
        """The name of each, and the number of writes before it."""

    def unwind(self, name: str) -> int:
        """Forget the savepoints after the named one. Returns the number of writes before it."""
        while self.savepoints and self.savepoints[-1][0] != name:
            self.savepoints.pop()
        return self.savepoints[-1][1] if self.savepoints else len(self.writes)


class _End(Enum):
    """What the server answers with ReadyForQuery. Outside a BEGIN, it commits just before."""

    OF_QUERY = auto()
    SYNC = auto()


class _Session(Session):
    def __init__(self) -> None:
        self._requests = _Messages(_OF_REQUESTS, begun=b"\0")  # The first message has no type.
        self._replies = _Messages(_OF_REPLIES)
        self._prepared: dict[bytes, Statement] = {}
        self._portals: dict[bytes, Statement] = {}
        self._awaited: deque[Statement | _End] = deque([_End.OF_QUERY])  # That of the login.
        self._transaction = _Transaction()
        self._has_failed = False
        self._is_skipped = False

    def read_requests(self, data: bytes) -> None:
        for kind, body, _ in self._requests.feed(data):
            first, second = [*body.split(b"\0", 2), b""][:2]
            match kind:
                case b"Q":
                    self._awaited += (*statements_in(first), _End.OF_QUERY)
                case b"F":  # FunctionCall
                    self._awaited.append(_End.OF_QUERY)
                case b"P":  # Parse
                    self._prepared[first] = next(iter(statements_in(second)), _UNKNOWN)
                case b"B":  # Bind
                    self._portals[first] = self._prepared.get(second, _UNKNOWN)
                case b"E":  # Execute
                    self._awaited.append(self._portals.get(first, _UNKNOWN))
                case b"C":  # Close
                    (self._prepared if first[:1] == b"S" else self._portals).pop(first[1:], None)
                case b"S":
                    self._awaited.append(_End.SYNC)

    @property
    def may_be_committing(self) -> bool:
        # Until it has sent its Sync, a client may be waiting for the results so far.
        is_ending = bool(self._awaited) and isinstance(self._awaited[0], _End)
        return is_ending and bool(self._transaction.writes) and not self._has_failed

    def read_replies(self, data: bytes) -> Iterator[Reply]:
        for kind, body, end in self._replies.feed(data):
            match kind:
                case b"C" if body in (b"COMMIT\0", b"PREPARE TRANSACTION\0"):
                    self._next_statement()
                    yield Reply(end, self._end_transaction())
                case b"C":  # CommandComplete
                    self._complete(self._next_statement(), body[:-1].decode(errors="replace"))
                case b"s":  # PortalSuspended. A change is made in full before any row is sent.
                    self._complete(self._next_statement(), "SELECT 1")
                case b"I":  # EmptyQueryResponse
                    self._next_statement()
                case b"G":  # CopyInResponse: the server skips a Sync that comes before the data.
                    if len(self._awaited) > 1 and self._awaited[1] is _End.SYNC:
                        del self._awaited[1]
                case b"K":  # BackendKeyData, which ends the login.
                    self.interruption = _OPENING.pack(8 + len(body), _CANCEL_REQUEST) + body
                case b"N":  # NoticeResponse
                    self._is_skipped = self._is_skipped or bool(_EXISTS_ALREADY.search(body))
                case b"E":  # ErrorResponse
                    if not self.interruption and _ASKS_FOR_TLS.search(body):
                        raise needs_tls("the server")
                    self._has_failed = True
                case b"Z":  # ReadyForQuery
                    yield Reply(end, self._become_ready(is_idle=body == b"I"))

    def _next_statement(self) -> Statement:
        if self._awaited and isinstance(statement := self._awaited[0], Statement):
            self._awaited.popleft()
            return statement
        return _UNKNOWN

    def _complete(self, statement: Statement, tag: str) -> None:
        transaction, name = self._transaction, statement.words[-1].strip('"')
        command = tag.rstrip("0123456789 ")
        is_skipped, self._is_skipped = self._is_skipped, False
        if is_skipped and command.startswith("CREATE"):
            return
        if command == "SAVEPOINT":
            transaction.savepoints.append((name, len(transaction.writes)))
        elif command == "RELEASE":
            transaction.unwind(name)
            del transaction.savepoints[-1:]
        elif command == "ROLLBACK" and "to" in statement.words:
            del transaction.writes[transaction.unwind(name) :]
        elif command == "ROLLBACK":  # It is also the tag of a COMMIT after an error.
            self._end_transaction()
        elif self._has_written(statement, command, has_rows=not tag.endswith(" 0")):
            transaction.writes.append(statement.as_write(command))

    def _has_written(self, statement: Statement, command: str, has_rows: bool) -> bool:
        words = statement.words
        if command == "COPY":
            return has_rows and "to" not in words
        if command == "SELECT" and statement.change:
            # The count is of the rows that came back, so it says nothing without a RETURNING.
            return has_rows or "returning" not in words
        if command == "SELECT":
            return words[0] == "create" or "into" in words
        return has_rows if command in _CHANGING_ROWS else bool(_ALWAYS_WRITING.match(command))

    def _become_ready(self, is_idle: bool) -> list[Write]:
        # After an error, the server skips the statements that were left.
        while self._awaited and isinstance(self._awaited.popleft(), Statement):
            pass
        has_failed, self._has_failed = self._has_failed, False
        writes = self._end_transaction() if is_idle else []
        return [] if has_failed else writes

    def _end_transaction(self) -> list[Write]:
        ended, self._transaction = self._transaction, _Transaction()
        return ended.writes


class PostgresRelay(StoreRelay):
    default_port = 5432
    _has_declined_encryption = False

    def new_session(self) -> Session:
        return _Session()

    async def opening(self, client: socket.socket) -> bytes:
        opening = b""
        while len(opening) < _OPENING.size:
            if not (more := await receive(client, _OPENING.size - len(opening))):
                raise EOFError
            opening += more
            if opening in _ENCRYPTION_REQUESTS:
                self._has_declined_encryption, opening = True, b""
                await send(client, b"N")
        return opening

    async def close(self) -> None:
        await super().close()
        if self._has_declined_encryption and not self.is_used:
            self.complaint = self.explained(needs_tls("the command's client"))
