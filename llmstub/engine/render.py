"""From a resolved step to its plan: the answer, then its errors, faults, quirks and waits."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from llmstub.core import fastjson, jsontext
from llmstub.core.answer import Answer, Failure, Usage
from llmstub.core.text import count
from llmstub.dialects.framing import Event, Framing
from llmstub.dialects.readback import Readback
from llmstub.engine.plan import (
    JSON,
    Headers,
    Pause,
    Plan,
    body_plan,
    failure_plan,
    halves,
    header_value,
    lazy_plan,
)
from llmstub.engine.request import ModelCall
from llmstub.script.schema import Step

_BETWEEN_WRITES = Pause(0.001, is_pace=True)
_FRAMING_QUIRKS = ("keepalive", "crlf")
_TOOL_QUIRKS = ("no_tool_index", "whole_tool_calls", "text_after_tools")
_ALSO_IN_PLAIN_ANSWERS = ("text_after_tools", "no_parts", "no_candidates")
# The other rare finish reasons are special cases of one that every dialect has.
_UNIQUE_FINISH_REASONS = ("pause_turn", "malformed_function_call")

_Parts = list[bytes | Pause]
_Response = tuple[Headers, Iterable[bytes | Pause]]


class Rendered(NamedTuple):
    plan: Plan
    usage: Usage | None
    """The usage, if the client gets to see it."""
    unapplied: list[str]
    """A sentence for each part of the step that this call has no room for."""


def render(step: Step, answer: Answer, stamp: str, request: ModelCall) -> Rendered:
    renderer = _Renderer(step, answer, stamp, request)
    plan = renderer.plan()
    failed = renderer.fault or step.error or step.status
    return Rendered(plan, None if failed else answer.usage, renderer.unapplied)


def render_around(step: Step, body: bytes, stamp: str, request: ModelCall) -> Rendered:
    """A step's error, fault or wait, on a route that makes its own answer."""
    renderer = _Renderer(step, Answer(), stamp, request)
    renderer.conversation = replace(renderer.conversation, stream=False)
    renderer.own_body = body
    return Rendered(renderer.plan(), None, renderer.unapplied)


class _Renderer:
    own_body = error = b""

    def __init__(self, step: Step, answer: Answer, stamp: str, request: ModelCall) -> None:
        self.step = step
        self.answer = answer
        self.stamp = stamp
        self.dialect = dialect = request.dialect
        self.conversation = request.conversation
        self.unapplied: list[str] = []
        self.fault = step.fault
        if step.fault in ("cut", "reset") and not request.http.can_cut:
            self.fault = None
            self.unapplied.append(
                f"the fault {step.fault} needs a server that can cut a connection, "
                "so the whole answer was sent"
            )
        self.pause = None
        if step.hang or step.hold is not None:
            self.pause = Pause(step.hang, step.hold)
        self.scripted_headers = {}
        if step.retry_after is not None:
            self.scripted_headers = dialect.retry_headers(step.retry_after)
        for name, value in step.headers.items():
            self.scripted_headers[name.lower()] = header_value(value)
        self.headers = {dialect.request_id_header: f"req_{stamp}", **self.scripted_headers}

    def plan(self) -> Plan:
        step = self.step
        in_stream = self.conversation.stream and step.after is not None
        if step.status or (step.error and not in_stream):
            if step.after is not None:
                self.unapplied.append("after needs a stream, so the error came as a plain answer")
            return replace(self._error(), before=self.pause)
        if self.fault == "reset" and step.after is None:
            return Plan(None, {}, [], self.pause, "reset", is_broken=True)
        if not self.own_body:
            self.unapplied += self.dialect.cannot_send(self.answer, self.conversation)
        reason = self.answer.finish_reason
        if reason in _UNIQUE_FINISH_REASONS and reason not in self.dialect.own_finish_reasons:
            self.unapplied.append(f"the finish reason {reason} has no meaning in this dialect")
        if self.answer.quirks:
            self.unapplied += self._unapplied_quirks()
        headers, body = self._streamed() if self.conversation.stream else self._plain()
        if "split_bytes" in self.answer.quirks and not self._framing().is_splittable:
            self.unapplied.append("the quirk split_bytes has no meaning on a WebSocket")
        elif "split_bytes" in self.answer.quirks:
            body = (piece for part in body for piece in _split(part))
        plan = lazy_plan(headers | self.headers, body)
        if step.after is None:
            plan.before = self.pause
        if self.fault == "cut" or self.fault == "reset":
            plan.ending = self.fault
        plan.is_broken, plan.error = bool(self.fault or step.error), self.error
        if self.conversation.stream:
            plan.read_back = partial(_read_back, self.dialect.readback, self._framing())
        return plan

    def _failure(self) -> Failure:
        step = self.step
        return Failure(
            kind=None if step.status else step.error or "server_error",
            status=step.status or 502,
            model=self.conversation.model,
            retry_after=step.retry_after,
            request_id=f"req_{self.stamp}",
        )

    def _error(self) -> Plan:
        status, body = self.step.status, self.step.body
        if status is None or body is None:
            return failure_plan(self.dialect, self._failure(), self.scripted_headers)
        headers = self.dialect.error_headers(status) | self.headers
        return body_plan(status, body, headers)

    def _unapplied_quirks(self) -> Iterator[str]:
        answer = self.answer
        for quirk in sorted(set(answer.quirks) - {"no_usage", "split_bytes"}):
            needs_text = quirk == "text_after_tools" and not answer.text
            if quirk in _TOOL_QUIRKS and (not answer.calls or needs_text):
                # A quirk that is set for the whole script is not meant for each of its steps.
                if quirk in self.step.quirks:
                    yield f"the quirk {quirk} needs a tool call{' and text' if needs_text else ''}"
            elif quirk not in (*_FRAMING_QUIRKS, *self.dialect.own_quirks):
                yield f"the quirk {quirk} has no meaning in this dialect"
            elif not self.conversation.stream and quirk not in _ALSO_IN_PLAIN_ANSWERS:
                yield f"the quirk {quirk} needs a stream"
            elif quirk in _FRAMING_QUIRKS and quirk not in self._framing().own_quirks:
                yield f"the quirk {quirk} needs server-sent events"

    def _framing(self) -> Framing:
        return self.dialect.framing(self.conversation, self.answer.quirks)

    def _plain(self) -> _Response:
        if self.fault == "empty":
            body = b""
        elif self.fault == "error_in_200":
            body = self.error = fastjson.dumps(self.dialect.error(self._failure())[1])
        elif self.own_body:
            body = self.own_body
        else:
            body = fastjson.dumps(self.dialect.render(self.answer, self.stamp, self.conversation))
        parts: _Parts = []
        if self.step.tps:
            pieces = self.dialect.count_pieces(self.answer, self.conversation)
            parts.append(Pause(pieces / self.step.tps, is_pace=True))
        stall = [self.pause] if self.pause and self.step.after is not None else []
        # A fault or a wait comes between the two halves.
        first, second = halves(body) if self.fault or stall else (body, b"")
        if self.fault == "malformed":
            second = b"\n<garbled>\n" + second
        elif self.fault == "truncate":
            second = b""
        length = len(first) + len(second)
        if self.fault in ("cut", "reset", "truncate"):
            parts += [first, *stall]
        elif stall:
            parts += [first, *stall, second]
        else:
            parts.append(first + second)
        headers = {"content-type": JSON, "content-length": str(length)}
        return headers | self.dialect.usage_headers(self.answer), parts

    def _streamed(self) -> _Response:
        framing = self._framing()
        if self.fault == "empty":
            return {"content-type": framing.content_type, "content-length": "0"}, []
        headers = {"content-type": framing.content_type, "cache-control": "no-cache"}
        if not (self.fault or self.step.error) and self.step.after is None:
            return headers, self._framed(self._events(), framing, is_start=True, is_end=True)
        break_at = self._events_before_break()
        errors = []
        if self.step.error or self.fault == "error_in_200":
            errors = self.dialect.stream_error(self._failure(), next(self._events()), break_at)
            self.error = b"\n".join(event.encoded() for event in errors)
        return headers, self._stream_parts(framing, break_at, errors)

    def _events(self) -> Iterator[Event]:
        return self.dialect.stream(self.answer, self.stamp, self.conversation)

    def _stream_parts(
        self, framing: Framing, break_at: int, errors: list[Event]
    ) -> Iterator[bytes | Pause]:
        events = self._events()
        if break_at:
            yield from self._framed(islice(events, break_at), framing, is_start=True)
        if self.pause and self.step.after is not None:
            yield self.pause._replace(ping=framing.keepalive)
        rest: Iterable[Event] = events
        if errors:
            rest = errors
        elif self.fault == "malformed":
            whole = next(events)
            rest = chain([Event(halves(whole.encoded())[0], whole.name), whole], events)
        elif self.fault:
            return
        yield from self._framed(rest, framing, is_start=not break_at, is_end=True)

    def _events_before_break(self) -> int:
        """How many events are sent before the step's wait, error or fault."""
        after = self.step.after
        if after is None and self.fault in (None, "error_in_200"):
            return 0
        are_pieces = [event.is_piece for event in self._events()]
        pieces = [index for index, is_piece in enumerate(are_pieces) if is_piece]
        if after is None:
            after = (len(pieces) + 1) // 2
        if after > len(pieces):
            has = count(len(pieces), "piece")
            self.unapplied.append(f"after is {after} but the answer has {has}, so it came sooner")
        if not pieces:
            return 1 if len(are_pieces) > 1 else 0
        if after == 0:
            return pieces[0]
        return pieces[min(after, len(pieces)) - 1] + 1

    def _framed(
        self, events: Iterable[Event], framing: Framing, is_start: bool, is_end: bool = False
    ) -> Iterator[bytes | Pause]:
        tps = self.step.tps
        for event in events:
            if tps and event.is_piece:
                yield Pause(1 / tps, is_pace=True)
            yield framing.frame(event, is_start)
            is_start = False
        if is_end and framing.closing:
            yield framing.closing


def _read_back(readback: Readback, framing: Framing, chunks: list[bytes]) -> Answer:
    """What a client can make of a stream, up to its first error or unreadable event."""
    datas, rest = [], b""
    for chunk in chunks:
        whole, rest = framing.split(rest + chunk)
        datas += whole
    events = []
    for data in filter(None, [*datas, *framing.split_rest(rest, ended_cleanly=False)]):
        event = jsontext.loads_or(data)
        if type(event) is not dict or readback.error_in(event):
            break
        events.append(event)
    return readback.read_answer(readback.assemble(events)).answer if events else Answer()


def _split(part: bytes | Pause) -> _Parts:
    """Make two writes of one, so that the first ends inside a character if there is a wide one."""
    if isinstance(part, Pause):
        return [part]
    wide = re.search(rb"[\xc0-\xff]", part)
    middle = wide.end() if wide else len(part) // 2
    return [part[:middle], _BETWEEN_WRITES, part[middle:]]
