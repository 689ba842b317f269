"""Finding the commits in Redis's protocol: each command or MULTI that wrote.

The server says which commands may write, and a reply often shows that one did not. What a script
did cannot be seen, so it is taken to write.
"""

import asyncio
import re
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain, repeat
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from llmstub.backends import resp
from llmstub.backends.relay import TO_CONNECT
from llmstub.backends.resp import Value
from llmstub.backends.store import (
    CannotRelay,
    Reply,
    Session,
    StoreRelay,
    Write,
    receive,
    send,
    without_ids,
)

_SCRIPTS = {"EVAL", "EVALSHA", "FCALL"}
_WITH_SUBCOMMANDS = re.compile("CLIENT|CLUSTER|FUNCTION|XGROUP")
_SUBSCRIBING = re.compile("[PS]?(UN)?SUBSCRIBE")
_MESSAGE = re.compile("[PS]?MESSAGE")
_FINDING_NODES = re.compile("SENTINEL|CLUSTER (SLOTS|SHARDS|NODES)")
# Their reply is the number of changes. That of HSET or ZADD leaves out what was overwritten.
_COUNTING = re.compile(
    "DEL|UNLINK|[HMS]?SETNX|RENAMENX|COPY|S?MOVE|SADD|[SZL]REM|[HX]DEL|ZREMRANGEBY.*|[LR]PUSHX"
    "|P?EXPIRE(AT)?|PERSIST|XACK|XTRIM"
)
# For a server that will not list its commands. Any other counts, as a point too many does no harm.
_USUAL_READS = re.compile(
    r"AUTH|HELLO|PING|ECHO|SELECT|QUIT|RESET|INFO|TIME|DBSIZE|WAIT|(UN)?WATCH|MULTI|DISCARD"
    r"|CLIENT.*|COMMAND|CONFIG|SCRIPT|S?PUBLISH|PUBSUB|EXISTS|TYPE|P?TTL|KEYS|[HSZ]?SCAN|.*_RO"
    r"|(H|M|HM|JSON\.M?)?GET|GETRANGE|H(GETALL|KEYS|VALS|EXISTS)|(STR|[HLX])LEN|L(INDEX|POS)"
    r"|[LXZ](REV)?RANGE(BY.*)?|[SZ]CARD|S(M?ISMEMBER|MEMBERS)|Z(M?SCORE|COUNT|(REV)?RANK)"
    r"|X(READ|INFO|PENDING)|FT\.(SEARCH|AGGREGATE|INFO|_LIST)"
)
_NOT_ONE_SERVER = (
    "it is a Redis Cluster or Sentinel, which sends its clients to other addresses.",
    "Use a single Redis server for the test.",
)

# By the server's address and login. The list is long, and a crash test has a relay for each point.
_listed_writes: dict[str, set[str]] = {}


class _Command(NamedTuple):
    name: str
    arguments: list[str]

    @classmethod
    def of(cls, request: Value) -> "_Command":
        name, *arguments = (item.text.decode(errors="replace") for item in request.items)
        if arguments and _WITH_SUBCOMMANDS.fullmatch(name.upper()):
            name += " " + arguments.pop(0)
        return cls(name.upper(), arguments)

    def has_written(self, reply: Value) -> bool:
        """For a command that may write."""
        if reply.is_error:
            return False
        if self.name in _SCRIPTS or self.name == "GETSET":
            return True
        if self.name == "SET" and "GET" in (options := {w.upper() for w in self.arguments[2:]}):
            # The reply is the old value.
            return reply.is_null if "NX" in options else not (reply.is_null and "XX" in options)
        if self.name == "XAUTOCLAIM":  # A cursor comes before what was claimed.
            return not all(item.is_empty for item in reply.items[1:])
        if self.name == "XREADGROUP":  # Each stream is named, even one with no entries.
            streams = reply.items[1::2] if reply.kind == b"%" else [s.items[1] for s in reply.items]
            return not all(entries.is_empty for entries in streams)
        return not (reply.is_empty or (reply.text == b"0" and _COUNTING.fullmatch(self.name)))

    def as_write(self) -> Write:
        name, keys = self.name, self.arguments[:1]
        if name in _SCRIPTS:
            # A client sends the script or only its hash, by what the server has seen before.
            count = "".join(self.arguments[1:2])
            name, keys = "EVAL", self.arguments[2 : 2 + int(count)] if count.isdecimal() else []
        return Write(self.name, " ".join([name, *dict.fromkeys(map(without_ids, keys))]))


class _Session(Session):
    def __init__(self, may_write: Callable[[str], bool]) -> None:
        self._may_write = may_write
        self._requests = resp.Reader(of_requests=True)
        self._replies = resp.Reader()
        self._awaited: deque[_Command] = deque()
        self._queued: list[_Command] = []
        """Those of a MULTI."""
        self._is_subscribed = False
        """In RESP2, where a push looks like any array."""

    def read_requests(self, data: bytes) -> None:
        for request, _ in self._requests.feed(data):
            if request.items:  # An empty one gets no reply.
                command = _Command.of(request)
                if command.name == "CLIENT REPLY" and "".join(command.arguments).upper() != "ON":
                    why = "the command turns replies off, and llmstub finds commits by them."
                    raise CannotRelay(why, "Leave out CLIENT REPLY for the test.")
                self._awaited.append(command)

    @property
    def may_be_committing(self) -> bool:
        name = self._awaited[0].name if self._awaited else "PING"
        return self._replies.is_inside_a_value and (name == "EXEC" or self._may_write(name))

    def read_replies(self, data: bytes) -> Iterator[Reply]:
        for reply, end in self._replies.feed(data):
            if self._take_push(reply) or not self._awaited:
                yield Reply(end)
            else:
                yield Reply(end, self._committed_by(self._awaited.popleft(), reply))

    def _take_push(self, reply: Value) -> bool:
        """Returns whether it is one. A push is the only answer to SUBSCRIBE and its kin."""
        if not reply.items:
            return False
        event = reply.items[0].text.decode(errors="replace").upper()
        is_answer = bool(self._awaited) and self._awaited[0].name == event
        may_be_push = reply.kind == b">" or self._is_subscribed
        if _SUBSCRIBING.fullmatch(event) and (may_be_push or is_answer):
            self._is_subscribed = reply.kind == b"*" and reply.items[-1].text != b"0"
            if is_answer:
                self._awaited.popleft()
            return True
        return reply.kind == b">" or (may_be_push and bool(_MESSAGE.fullmatch(event)))

    def _committed_by(self, command: _Command, reply: Value) -> list[Write]:
        is_redirect = reply.is_error and reply.text.startswith((b"MOVED ", b"ASK "))
        if is_redirect or (_FINDING_NODES.fullmatch(command.name) and not reply.is_error):
            raise CannotRelay(*_NOT_ONE_SERVER)
        done = [(command, reply)]
        if (reply.kind, reply.text) == (b"+", b"QUEUED"):
            self._queued.append(command)
            return []
        if command.name in ("EXEC", "DISCARD", "RESET"):
            queued, self._queued, self._is_subscribed = self._queued, [], False
            done = []
            if reply.items:  # Those of a very long MULTI are not all kept.
                done = list(zip(queued, chain(reply.items, repeat(Value(b"+"))), strict=False))
        return [
            each.as_write()
            for each, result in done
            if self._may_write(each.name) and each.has_written(result)
        ]


class RedisRelay(StoreRelay):
    default_port = 6379

    def new_session(self) -> Session:
        return _Session(self._may_write)

    def _may_write(self, name: str) -> bool:
        if listed := _listed_writes[self.url.netloc]:
            # Before Redis 7, subcommands are not listed.
            return name in _SCRIPTS or name in listed or name.partition(" ")[0] in listed
        return not (_USUAL_READS.fullmatch(name) or _SUBSCRIBING.fullmatch(name))

    async def prepare(self) -> None:
        if re.search("cluster|sentinel", self.url.scheme):
            raise CannotRelay(*_NOT_ONE_SERVER)
        if self.url.netloc not in _listed_writes:
            try:
                commands = await asyncio.wait_for(self._list_commands(), TO_CONNECT)
            except (OSError, EOFError):
                why = "it does not answer as Redis does. It may insist on TLS."
                raise CannotRelay(why, "Give it a test server that takes redis://.") from None
            _listed_writes[self.url.netloc] = set(_writes_among(commands))

    async def _list_commands(self) -> Value:
        """It is an error, and so has no items, if the login fails or may not ask."""
        user = self.url.username or self.options.get("username", "")
        password = self.url.password or self.options.get("password", "")
        login = [unquote_to_bytes(word) for word in (user, password) if word]
        requests = [resp.encode(b"AUTH", *login)] if password else []
        requests.append(resp.encode(b"COMMAND"))
        reader, replies = resp.Reader(), list[Value]()
        with await self.connect() as store:
            await send(store, b"".join(requests))
            while len(replies) < len(requests):
                if not (data := await receive(store)):
                    raise EOFError
                replies += (reply for reply, _ in reader.feed(data))
        return replies[-1]


def _writes_among(commands: Value) -> Iterator[str]:
    """A command is listed as its name, its arity, its flags and, tenth, its subcommands."""
    for command in commands.items:
        name, _, flags, *more = command.items
        if any(flag.text == b"write" for flag in flags.items):
            yield name.text.decode(errors="replace").upper().replace("|", " ")
        for subcommands in more[6:7]:
            yield from _writes_among(subcommands)
