"""One stub on a server: its script, its log and its waiting calls."""

import base64
import os
import threading
from collections.abc import Awaitable
from typing import Any

from llmstub.core import clock, jsontext
from llmstub.core.answer import Failure
from llmstub.core.credentials import redact_query
from llmstub.core.cursor import Cursor
from llmstub.core.errors import Unavailable
from llmstub.engine.decide import Decision, Findings, refuse
from llmstub.engine.request import ParsedRequest
from llmstub.script.model import Script
from llmstub.server.channel import Channel
from llmstub.server.deliver import Delivery
from llmstub.server.responder import Call, Responder
from llmstub.server.waits import Ending, Waits
from llmstub.sink.entry import LogEntry
from llmstub.sink.writer import Writer


class StubState:
    script: Script

    def __init__(self, writer: Writer, responder: Responder, owns_process: bool) -> None:
        self.name = writer.files.name
        self.writer = writer
        self.responder = responder
        self.waits = Waits()
        self._owns_process = owns_process
        self._lock = threading.Lock()
        self._in_flight: dict[Delivery, tuple[str, int, float]] = {}

    def load(self, script: Script, cursor: Cursor, **how: Any) -> None:
        """The keywords are those of ``Writer.save_script``."""
        saved = jsontext.dumps(script.written, indent=1).encode() + b"\n"
        with self._lock:
            self.writer.save_script(saved, script.length, cursor, **how)
            self.script = script

    def accept(self, request: ParsedRequest) -> Call:
        """Decide and log with no await between, so that no two calls get one step.

        The step is spent only once the line is written.
        """
        with self._lock:
            try:
                decision = self.responder.decide(self.script, self.writer.cursor, request)
            except Exception as error:
                message = f"llmstub could not answer, which is its own bug: {error!r}"
                decision = _own_failure(request, 500, "internal_error", message)
            if not request.is_logged:
                return Call(None, request, decision)
            entry = _entry(request, decision)
            cursor = decision.selection.cursor if decision.selection else self.writer.cursor
            try:
                self.writer.append(entry, request.body_json, cursor)
            except Unavailable as error:
                message = f"llmstub: {error.message}"
                return Call(None, request, _own_failure(request, 507, "not_logged", message))
            return Call(entry.call, request, decision)

    def deliver(self, call: Call, channel: Channel) -> Awaitable[Ending]:
        delivery = Delivery(channel, self.waits, self._owns_process)
        if call.number is not None:
            # A call's number alone would be ambiguous after --fresh.
            self._in_flight[delivery] = self.writer.state.epoch, call.number, clock.monotonic()
        elif call.request.is_logged:
            return delivery.play(call.decision.plan)  # No responder gets a call that was lost.
        return self._until_ended(delivery, self.responder.deliver(call, delivery))

    async def _until_ended(self, delivery: Delivery, sending: Awaitable[Ending]) -> Ending:
        ending: Ending = "dropped"  # A server that shuts down may cancel the app.
        try:
            ending = await sending
        finally:
            self._note_ending(delivery, ending)
        return ending

    def _note_ending(self, delivery: Delivery, ending: Ending) -> None:
        in_flight = self._in_flight.pop(delivery, None)
        if in_flight and delivery.took_time:
            epoch, call, began = in_flight
            if epoch == self.writer.state.epoch:
                seconds = round(clock.monotonic() - began, 3)
                self.writer.note("ended", call, how=ending, seconds=seconds)

    def close(self, unloaded: bool) -> None:
        for delivery in list(self._in_flight):
            self._note_ending(delivery, "dropped")
        self.waits.drop()
        if os.path.isdir(self.writer.files.folder):
            self.writer.notice_removal()
        if unloaded:
            self.writer.mark_unloaded()
        self.writer.close()

    def status(self) -> dict[str, Any]:
        """The JSON of the control route for this stub."""
        return {
            "name": self.name,
            "steps": self.script.length,
            "position": self.writer.cursor.position,
            "calls": self.writer.log.calls,
            "waiting": self.waits.count(),
            "gates": self.waits.gates(),
            "problems": self.writer.problems,
            "missing": self.writer.state.missing,
            "requests_log": self.writer.files.log,
        }


def _own_failure(request: ParsedRequest, status: int, code: str, message: str) -> Decision:
    findings = Findings()
    findings.add_problem(code, message)
    return refuse(request, Failure(status=status, message=message), findings)


def _entry(request: ParsedRequest, decision: Decision) -> LogEntry:
    """A call's line, but for its number and cursor, which the writer adds."""
    entry = LogEntry(
        call=0,
        path=request.path,
        method=request.http.method,
        problems=decision.findings.problems,
        warnings=decision.findings.warnings,
        waived=decision.findings.waived,
        status=decision.plan.status,
        headers=request.headers,
        query=request.http.query and redact_query(request.http.query),
        raw=request.raw,
    )
    if request.unparsed and entry.raw and "\ufffd" in entry.raw:
        entry.raw_base64 = base64.b64encode(request.unparsed).decode()
    if decision.selection and decision.resolved:
        entry.step = decision.resolved.step.answer_keys
        entry.index = decision.selection.index
        entry.position = decision.selection.position
        entry.rule = decision.selection.rule
    if decision.usage:
        entry.usage = decision.usage.prompt, decision.usage.completion
    return entry
