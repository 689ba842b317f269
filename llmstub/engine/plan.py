"""What goes on the wire, as plain data: bytes, pauses and how it ends."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from llmstub.core import fastjson, jsontext, limits
from llmstub.core.answer import Answer, Failure
from llmstub.dialects.base import Dialect

JSON = "application/json"

BAD_GATEWAY = (
    b"<html>\r\n<head><title>502 Bad Gateway</title></head>\r\n"
    b"<body>\r\n<h1>502 Bad Gateway</h1>\r\n</body>\r\n</html>\r\n"
)

Headers = dict[str, str]

# This much of a body is rendered before any of it is sent.
_RENDERED_AHEAD = limits.MB


class Pause(NamedTuple):
    """A wait for some seconds, or until a gate is released."""

    seconds: float | None = None
    gate: str | None = None
    is_pace: bool = False
    """It is part of a steady flow, so the call does not count as waiting."""
    ping: bytes = b""
    """These bytes are sent once a second meanwhile."""


@dataclass(slots=True)
class Plan:
    status: int | None
    """None if not even headers are sent."""
    headers: Headers
    parts: Sequence[bytes | Pause]
    before: Pause | None = None
    ending: Literal["clean", "cut", "reset"] = "clean"
    rest: Iterator[bytes | Pause] | None = None
    """What follows ``parts`` in a large body. It is rendered as it is sent, and only once."""
    is_broken: bool = False
    """It has a fault, or an error behind the status 200."""
    error: bytes = b""
    """The body of its error, or the event that holds it."""
    read_back: Callable[[list[bytes]], Answer] | None = None
    """For a stream, this gives as much of the answer as the first of its chunks hold."""

    def render_rest(self) -> None:
        self.parts, self.rest = [*self.parts, *(self.rest or ())], None

    def chunks_at_once(self) -> list[bytes] | None:
        """The chunks of the body, if nothing waits or breaks."""
        chunks = [part for part in self.parts if isinstance(part, bytes)]
        if self.before or self.rest or self.ending != "clean" or len(chunks) < len(self.parts):
            return None
        return chunks


def halves(body: bytes) -> tuple[bytes, bytes]:
    """Split a body in the middle, between two characters."""
    middle = len(body[: len(body) // 2].decode(errors="ignore").encode())
    return body[:middle], body[middle:]


def header_value(value: object) -> str:
    """A captured value is the agent's text, so it may hold what a header cannot."""
    return re.sub("[^ -~]", "?", str(value)).strip()


def plain_plan(
    status: int, body: bytes, more_headers: Mapping[str, str] = {}, content_type: str = JSON
) -> Plan:
    if status in (204, 304):
        return Plan(status, {"content-type": content_type, **more_headers}, [b""])
    headers = {"content-type": content_type, "content-length": str(len(body)), **more_headers}
    return Plan(status, headers, [body], error=body if status >= 300 else b"")


def body_plan(status: int, body: object, headers: Mapping[str, str]) -> Plan:
    """A script's own body: a text as it is, and anything else as JSON."""
    if not isinstance(body, str):
        return plain_plan(status, fastjson.dumps(body), headers)
    return plain_plan(status, body.encode(errors="replace"), headers, _content_type(body))


def _content_type(body: str) -> str:
    if isinstance(jsontext.loads_or(body), dict | list):
        return JSON
    if body.lstrip().startswith("<"):
        return "text/html; charset=utf-8"
    return "text/plain; charset=utf-8"


def lazy_plan(headers: Headers, body: Iterable[bytes | Pause]) -> Plan:
    """A success, with only the start of its body rendered if that is large."""
    rest = iter(body)
    parts = []
    size = 0
    for part in rest:
        parts.append(part)
        size += len(part) if isinstance(part, bytes) else 0
        if size > _RENDERED_AHEAD:
            return Plan(200, headers, parts, rest=rest)
    return Plan(200, headers, parts)


def json_plan(pieces: Iterable[bytes]) -> Plan:
    """A large body is sent chunked, as its length is not known before its end."""
    plan = lazy_plan({"content-type": JSON}, pieces)
    chunks = plan.chunks_at_once()
    return plan if chunks is None else plain_plan(200, b"".join(chunks))


def failure_plan(dialect: Dialect, failure: Failure, more_headers: Mapping[str, str]) -> Plan:
    if failure.kind == "bad_gateway":
        return plain_plan(502, BAD_GATEWAY, more_headers, "text/html")
    status, body = dialect.error(failure)
    headers = {
        dialect.request_id_header: failure.request_id,
        **dialect.error_headers(status),
        **more_headers,
    }
    return plain_plan(status, jsontext.dumps(body, indent=dialect.error_indent).encode(), headers)
