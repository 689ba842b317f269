"""What goes on the wire, as plain data: bytes, pauses and how it ends. No I/O."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from llmstub.core import jsontext
from llmstub.core.answer import Failure, Usage
from llmstub.dialects.base import Dialect

JSON = "application/json"
EVENTS = "text/event-stream; charset=utf-8"

BAD_GATEWAY = (
    b"<html>\r\n<head><title>502 Bad Gateway</title></head>\r\n"
    b"<body>\r\n<h1>502 Bad Gateway</h1>\r\n</body>\r\n</html>\r\n"
)


class Pause(NamedTuple):
    seconds: float | None = None
    gate: str | None = None
    is_pace: bool = False
    """Part of a steady flow, so the call does not count as waiting."""
    ping: bytes = b""
    """Sent once a second meanwhile."""


Part = bytes | Pause
Headers = list[tuple[bytes, bytes]]


@dataclass(slots=True)
class Plan:
    status: int | None
    """None if not even headers are sent."""
    headers: Headers
    parts: Sequence[Part]
    before: Pause | None = None
    ending: Literal["clean", "cut", "reset"] = "clean"
    is_events: bool = False
    usage: Usage | None = None
    unapplied: Sequence[str] = ()
    """A sentence for each part of the step that this call has no room for."""
    whole: bytes | None = field(init=False)
    """The body, if it can be sent in one go."""
    flows: bool = field(init=False)
    """Bytes go out as time passes, rather than at once or around one silence."""

    def __post_init__(self) -> None:
        chunks = [part for part in self.parts if isinstance(part, bytes)]
        pauses = [part for part in self.parts if isinstance(part, Pause)]
        self.flows = any(pause.is_pace or pause.ping for pause in pauses)
        at_once = not (pauses or self.before) and self.ending == "clean"
        self.whole = b"".join(chunks) if at_once else None

    def paused_halfway(self, pause: Pause) -> Plan:
        parts = list(self.parts)
        if len(parts) == 1 and isinstance(parts[0], bytes):
            parts = list(halves(parts[0]))
        middle = len(parts) // 2
        return replace(self, parts=[*parts[:middle], pause, *parts[middle:]])


def halves(body: bytes) -> tuple[bytes, bytes]:
    """Split between two characters."""
    middle = len(body[: len(body) // 2].decode(errors="ignore").encode())
    return body[:middle], body[middle:]


def headers_of(content_type: str, length: int | None, more: Mapping[str, Any]) -> Headers:
    headers: dict[str, Any] = {"content-type": content_type}
    headers |= {"cache-control": "no-cache"} if length is None else {"content-length": length}
    headers |= {name.lower(): value for name, value in more.items()}
    # A captured value is the agent's text, so it may hold what a header cannot.
    return [
        (name.encode(), "".join(c if " " <= c <= "~" else "?" for c in str(value)).strip().encode())
        for name, value in headers.items()
    ]


def simple(status: int, body: bytes, more: Mapping[str, Any], content_type: str = JSON) -> Plan:
    headers = headers_of(content_type, len(body), more)
    if status in (204, 304):
        headers, body = [header for header in headers if header[0] != b"content-length"], b""
    return Plan(status, headers, [body])


def failure_plan(dialect: Dialect, failure: Failure, more: Mapping[str, Any]) -> Plan:
    if failure.kind == "bad_gateway":
        return simple(502, BAD_GATEWAY, more, "text/html")
    status, body = dialect.error(failure)
    more = {dialect.request_id_header: failure.request_id, **more}
    return simple(status, jsontext.dumps(body, indent=dialect.error_indent).encode(), more)
