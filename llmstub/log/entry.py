"""One line of the log. This module alone knows version 1 of the log format."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from llmstub.core import clock
from llmstub.core.kinds import Finding

if TYPE_CHECKING:
    from llmstub.core.conversation import Conversation

VERSION = 1

# The types that a reader relies on. A line that breaks one of these is damaged.
_TYPES: dict[str, tuple[type, ...]] = {
    "at": (str,),
    "method": (str,),
    "step": (dict, type(None)),
    "headers": (dict,),
    "raw": (str,),
    "problems": (list,),
    "warnings": (list,),
    "v": (int,),
    "position": (int,),
    "agent": (str,),
    "stamp": (str,),
    "held": (list,),
    "error": (str,),
    "reason": (str,),
    "placed": (dict,),
    "waived": (list,),
}
_IF_GIVEN = (
    *("agent", "stamp", "usage", "problems", "warnings", "waived"),
    *("error", "reason", "placed"),
)


@dataclass
class LogEntry:
    """Each field is the key of that name in the table of docs/log.md."""

    call: int
    path: str
    method: str = "POST"
    at: str | None = None
    time: float | None = None
    step: dict[str, Any] | None = None
    load: int | None = None
    index: int | None = None
    position: int | None = None
    rule: int | None = None
    agent: str | None = None
    stamp: str = ""
    usage: Any = None
    problems: list[Finding] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)
    waived: list[Finding] = field(default_factory=list)
    status: int | None = 200
    error: str | None = None
    reason: str = ""
    placed: dict[str, Any] | None = None
    next: Any = None
    headers: dict[str, str] = field(default_factory=dict)
    query: str = ""
    raw: str | None = None
    raw_base64: str | None = None
    unread: bool = False
    held: list[Any] | None = None
    body: Any = None
    line: bytes = b""
    """The line itself, if the entry was read from a log."""

    def encode(self, dumps: Callable[[Any], bytes], body: bytes) -> bytes:
        """The line for a call that arrives now. ``body`` is JSON on one line, and stays as it is.

        The writer brings its own ``dumps``, so that readers need not load a JSON library.
        """
        now = clock.now()
        keys: dict[str, Any] = {
            "at": clock.timestamp(int(now)),
            "method": self.method,
            "path": self.path,
            "call": self.call,
            "step": self.step,
            "v": VERSION,
            "time": int(now * 1000) / 1000,
            "load": self.load,
            "index": self.index,
        }
        if self.position is not None:
            keys["position"] = self.position
        if self.rule is not None:
            keys["rule"] = self.rule
        for key in _IF_GIVEN:
            if value := getattr(self, key):
                keys[key] = value
        if self.status != 200:
            keys["status"] = self.status
        keys["next"] = self.next
        keys["headers"] = self.headers
        if self.query:
            keys["query"] = self.query
        if self.raw is not None:
            keys["raw"] = self.raw
        if self.raw_base64:
            keys["raw_base64"] = self.raw_base64
        if self.unread:
            keys["unread"] = True
        if self.held is not None:
            keys["held"] = self.held
        return b'%b,"body":%b}\n' % (dumps(keys)[:-1], body)

    @classmethod
    def decode(cls, line: bytes) -> "LogEntry":
        """Raises a ValueError that says what is wrong with the line."""
        try:
            keys = json.loads(line)
        except json.JSONDecodeError as error:
            raise ValueError(f"it is not JSON ({error.msg} at column {error.colno})") from None
        except RecursionError:
            raise ValueError("it is nested too deeply") from None
        _check(keys)
        known = {key: value for key, value in keys.items() if key in cls.__annotations__}
        known["line"] = line
        return cls(**known)

    @cached_property
    def conversation(self) -> "Conversation | None":
        # The dialects are slow to import, and most questions to a log do not need them.
        from llmstub.dialects import conversation_of
        from llmstub.dialects.base import Target

        return conversation_of(Target(self.path, method=self.method, held=self.held), self.body)

    @property
    def is_whole(self) -> bool:
        return not self.unread

    @property
    def generates(self) -> bool:
        """Whether it is a call for a model's answer, unlike an embedding or a broken request."""
        from llmstub.dialects import route_for

        route = route_for(self.path)
        return route is not None and route.respond is None and self.conversation is not None

    @property
    def sender(self) -> str:
        """In a crash test, which life or copy of the agent sent it, if there were several."""
        return str((self.placed or {}).get("sender", ""))

    @property
    def is_turn(self) -> bool:
        """Whether it is part of the agent's conversation, unlike a side call or a compaction."""
        conversation = self.conversation if self.generates and self.rule is None else None
        return conversation is not None and conversation.errand is None

    def without_request(self) -> "LogEntry":
        return replace(self, headers={}, raw=None, raw_base64=None, held=None, body=None, line=b"")


def _check(keys: Any) -> None:
    if type(keys) is not dict or type(keys.get("call")) is not int:
        raise ValueError("it is not a logged request: it has no call number")
    if type(keys.get("v")) is int and keys["v"] > VERSION:
        raise ValueError(f"it is in log format {keys['v']}, which needs a newer llmstub")
    for key, types in _TYPES.items():
        if key in keys and type(keys[key]) not in types:
            raise ValueError(f"its {key} is not what llmstub writes")
    if type(keys.get("path")) is not str:
        raise ValueError("its path is not what llmstub writes")
    for finding in (*keys.get("problems", ()), *keys.get("warnings", ())):
        is_whole = type(finding) is dict and all(
            type(finding.get(key)) is str for key in ("code", "message")
        )
        if not is_whole:
            raise ValueError("a problem or warning in it lacks its code or message")


def whole_line(line: bytes) -> dict[str, Any] | None:
    """The keys of a line, or None if a crash tore it. Readers and the writer agree on that here."""
    try:
        keys = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return keys if type(keys) is dict and type(keys.get("call")) is int else None
