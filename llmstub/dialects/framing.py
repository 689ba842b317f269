"""How the events of a stream become bytes, and how such bytes are split into events again."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from llmstub.core import fastjson, jsontext


@dataclass(slots=True)
class Event:
    data: dict[str, Any] | bytes
    name: str = ""
    is_piece: bool = False
    """It is one delta of text, reasoning or arguments, which ``after`` and ``tps`` count."""

    def encoded(self) -> bytes:
        return self.data if isinstance(self.data, bytes) else fastjson.dumps(self.data)


class Framing(ABC):
    content_type: str
    own_quirks: Collection[str] = ()
    is_splittable = True
    """Whether an event may be sent in several writes."""
    keepalive = b""
    """What is sent once a second while a stream stalls."""
    closing = b""
    """What follows the last event."""

    @abstractmethod
    def frame(self, event: Event, is_first: bool) -> bytes: ...

    def split(self, received: bytes) -> tuple[list[bytes], bytes]:
        """The data of each event that is known to be whole, and the bytes that are left."""
        return [], received

    def split_rest(self, rest: bytes, ended_cleanly: bool) -> list[bytes]:
        """The data of the events in what ``split`` left, once no more bytes will come."""
        return []


class ServerSentEvents(Framing):
    content_type = "text/event-stream; charset=utf-8"
    own_quirks = ("keepalive", "crlf")

    def __init__(self, quirks: Collection[str] = (), line_end: bytes = b"\n") -> None:
        self._space, self._end = (b"", b"\r\n") if "crlf" in quirks else (b" ", line_end)
        if "keepalive" in quirks:
            self.keepalive = b": keep-alive" + 2 * self._end

    def frame(self, event: Event, is_first: bool) -> bytes:
        space, end = self._space, self._end
        name = b"event:" + space + event.name.encode() + end if event.name else b""
        return b"".join((self.keepalive, name, b"data:", space, event.encoded(), end, end))

    def split(self, received: bytes) -> tuple[list[bytes], bytes]:
        *events, rest = re.split(rb"\r?\n\r?\n", received)
        return [b"\n".join(re.findall(rb"(?m)^data: ?([^\r\n]*)", event)) for event in events], rest

    def split_rest(self, rest: bytes, ended_cleanly: bool) -> list[bytes]:
        # Some servers leave out the blank line after the last event.
        if ended_cleanly and rest.rstrip().endswith((b"}", b"]")):
            return self.split(rest.rstrip() + b"\n\n")[0]
        return []


class JsonArray(Framing):
    content_type = "application/json"
    closing = b"]"

    def frame(self, event: Event, is_first: bool) -> bytes:
        return (b"[" if is_first else b",\r\n") + event.encoded()

    def split_rest(self, rest: bytes, ended_cleanly: bool) -> list[bytes]:
        # The array may be whole, or cut between two of its items.
        items = jsontext.loads_or(rest) or jsontext.loads_or(rest.rstrip(b", \r\n") + b"]") or []
        return [fastjson.dumps(item) for item in items if type(item) is dict]


class JsonLines(Framing):
    content_type = "application/x-ndjson"

    def frame(self, event: Event, is_first: bool) -> bytes:
        line = event.encoded()
        # JSON allows these in a string, but httpx ends a line at each.
        for character in "\x85\u2028\u2029":
            line = line.replace(character.encode(), b"\\u%04x" % ord(character))
        return line + b"\n"

    def split(self, received: bytes) -> tuple[list[bytes], bytes]:
        *lines, rest = received.split(b"\n")
        return lines, rest

    def split_rest(self, rest: bytes, ended_cleanly: bool) -> list[bytes]:
        return [rest] if ended_cleanly else []


class WebSocketFrames(Framing):
    content_type = "application/json"
    is_splittable = False

    def frame(self, event: Event, is_first: bool) -> bytes:
        return event.encoded()

    def split(self, received: bytes) -> tuple[list[bytes], bytes]:
        return [received], b""
