"""From a played step to its plan: the answer, then its errors, faults, quirks and waits. No I/O."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from llmstub.core import fastjson, jsontext
from llmstub.core.answer import Answer, Failure
from llmstub.core.conversation import Conversation
from llmstub.core.text import count
from llmstub.dialects.base import Dialect, Event
from llmstub.script.model import Played, Script
from llmstub.server.plan import (
    EVENTS,
    JSON,
    Part,
    Pause,
    Plan,
    failure_plan,
    halves,
    headers_of,
    simple,
)

_BREATH = Pause(0.001, is_pace=True)
_FRAMING_QUIRKS = ("keepalive", "crlf")
_TOOL_QUIRKS = ("no_tool_index", "whole_tool_calls", "text_after_tools")


def stage(
    played: Played, script: Script, stamp: str, dialect: Dialect, conversation: Conversation
) -> Plan:
    return _Staging(played, script, stamp, dialect, conversation).plan()


class _Staging:
    def __init__(
        self, played: Played, script: Script, stamp: str, dialect: Dialect, asked: Conversation
    ) -> None:
        self.keys, self.dialect, self.asked = played.keys, dialect, asked
        self.answer: Answer = played.answer(asked, script, stamp)
        self.fault: str | None = self.keys.get("fault")
        self.after: int | None = self.keys.get("after")
        self.is_events = asked.stream and dialect.streams_events(asked)
        self.unapplied: list[str] = []
        waits = self.keys.get("hang") or "hold" in self.keys
        self.pause = Pause(self.keys.get("hang"), self.keys.get("hold")) if waits else None
        retry_after = self.keys.get("retry_after")
        self.failure = Failure(
            kind=self.keys.get("error", None if "status" in self.keys else "server_error"),
            status=self.keys.get("status", 502),
            model=asked.model,
            retry_after=retry_after,
            request_id=f"req_{stamp}",
        )
        retry = {} if retry_after is None else dialect.retry_headers(retry_after)
        self.scripted: dict[str, Any] = {**retry, **self.keys.get("headers", {})}
        self.headers = {dialect.request_id_header: self.failure.request_id, **self.scripted}

    def plan(self) -> Plan:
        in_stream = self.asked.stream and self.after is not None
        if "status" in self.keys or ("error" in self.keys and not in_stream):
            if self.after is not None:
                self.unapplied.append("after needs a stream, so the error came as a plain answer")
            return replace(self._error(), before=self.pause, unapplied=self.unapplied)
        if self.fault == "reset" and self.after is None:
            return Plan(None, [], [], self.pause, "reset")
        self.unapplied += self.dialect.cannot_send(self.answer, self.asked)
        self.unapplied += self._idle_quirks()
        parts, length = self._streamed() if self.asked.stream else self._plain()
        if "split_bytes" in self.answer.quirks:
            parts = [piece for part in parts for piece in _split(part)]
        return Plan(
            200,
            headers_of(EVENTS if self.is_events else JSON, length, self.headers),
            parts,
            before=self.pause if self.after is None else None,
            ending="cut" if self.fault == "cut" else "reset" if self.fault == "reset" else "clean",
            is_events=self.is_events,
            usage=None if self.fault or "error" in self.keys else self.answer.usage,
            unapplied=self.unapplied,
        )

    def _error(self) -> Plan:
        if "body" not in self.keys:
            return failure_plan(self.dialect, self.failure, self.scripted)
        status, body = self.keys["status"], self.keys["body"]
        if not isinstance(body, str):
            return simple(status, fastjson.dumps(body), self.headers)
        kind = "text/html" if body.lstrip().startswith("<") else "text/plain"
        kind = (
            JSON if isinstance(jsontext.loads_or(body), dict | list) else f"{kind}; charset=utf-8"
        )
        return simple(status, body.encode(errors="replace"), self.headers, kind)

    def _idle_quirks(self) -> Iterator[str]:
        answer = self.answer
        for quirk in sorted(set(answer.quirks) - {"no_usage", "split_bytes"}):
            needs_text = quirk == "text_after_tools" and not answer.text
            if quirk in _TOOL_QUIRKS and (not answer.calls or needs_text):
                # One that is set for the whole script is not meant for each of its steps.
                if quirk in self.keys.get("quirks", ()):
                    yield f"the quirk {quirk} needs a tool call{' and text' * needs_text}"
            elif quirk not in (*_FRAMING_QUIRKS, *self.dialect.own_quirks):
                yield f"the quirk {quirk} has no meaning in this dialect"
            elif not self.asked.stream and quirk != "text_after_tools":
                yield f"the quirk {quirk} needs a stream"
            elif quirk in _FRAMING_QUIRKS and not self.is_events:
                yield f"the quirk {quirk} needs server-sent events"

    def _plain(self) -> tuple[list[Part], int]:
        failed = self.fault == "error_in_200"
        value = self._error_body() if failed else self.dialect.render(self.answer, self.asked)
        body = b"" if self.fault == "empty" else fastjson.dumps(value)
        first, second = halves(body)
        if self.fault == "malformed":
            second = b"\n<garbled>\n" + second
        parts: list[Part] = []
        if tps := self.keys.get("tps"):
            pieces = self.dialect.count_pieces(self.answer, self.asked)
            parts.append(Pause(pieces / tps, is_pace=True))
        stalls = [self.pause] if self.pause and self.after is not None else []
        if self.fault in ("cut", "reset", "truncate"):
            return [*parts, first, *stalls], len(first if self.fault == "truncate" else body)
        parts += [first, *stalls, second] if stalls else [first + second]
        return parts, len(first) + len(second)

    def _error_body(self) -> Any:
        return self.dialect.error(self.failure)[1]

    def _streamed(self) -> tuple[list[Part], int | None]:
        if self.fault == "empty":
            return [], 0
        events = list(self.dialect.stream(self.answer, self.asked))
        at = self._turning_point(events)
        sent, rest = events[:at], events[at:]
        if "error" in self.keys or self.fault == "error_in_200":
            rest = self.dialect.stream_error(self.failure, sent)
        elif self.fault == "malformed":
            rest = [Event(halves(_data(rest[0]))[0], rest[0].name), *rest]
        elif self.fault:
            rest = []
        parts: list[Part] = list(self._framed(sent, True))
        if self.pause and self.after is not None:
            parts.append(self.pause._replace(ping=self._comment()))
        parts += self._framed(rest, not sent)
        if not self.is_events and rest:
            parts.append(b"]")
        return parts, None

    def _turning_point(self, events: list[Event]) -> int:
        """How many events are sent before the step's wait, error or fault."""
        pieces = [at for at, event in enumerate(events) if event.is_piece]
        if (after := self.after) is None:
            if self.fault in (None, "error_in_200"):
                return 0
            after = (len(pieces) + 1) // 2
        if after > len(pieces):
            has = count(len(pieces), "piece")
            self.unapplied.append(f"after is {after} but the answer has {has}, so it came sooner")
        if not pieces:
            return 1 if len(events) > 1 else 0
        return pieces[min(after, len(pieces)) - 1] + 1 if after else pieces[0]

    def _comment(self) -> bytes:
        if "keepalive" not in self.answer.quirks or not self.is_events:
            return b""
        return b": keep-alive\r\n\r\n" if "crlf" in self.answer.quirks else b": keep-alive\n\n"

    def _framed(self, events: list[Event], opens: bool) -> Iterator[Part]:
        space, end = (b"", b"\r\n") if "crlf" in self.answer.quirks else (b" ", b"\n")
        comment, tps = self._comment(), self.keys.get("tps")
        for number, event in enumerate(events):
            if tps and event.is_piece:
                yield Pause(1 / tps, is_pace=True)
            if not self.is_events:
                yield (b"[" if opens and not number else b",\r\n") + _data(event)
                continue
            name = b"event:" + space + event.name.encode() + end if event.name else b""
            yield comment + name + b"data:" + space + _data(event) + end + end


def _data(event: Event) -> bytes:
    return event.data if isinstance(event.data, bytes) else fastjson.dumps(event.data)


def _split(part: Part) -> list[Part]:
    """Writes that end inside an event and, if it has one, inside a character."""
    if isinstance(part, Pause):
        return [part]
    wide = re.search(rb"[\xc0-\xff]", part)
    at = wide.end() if wide else len(part) // 2
    return [part[:at], _BREATH, part[at:]]
