"""One stub on a server: its script, its log and its waiting calls."""

import base64
import os
import threading
from asyncio import Future
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple

from llmstub.core import clock
from llmstub.core.answer import Failure
from llmstub.core.credentials import redact_query
from llmstub.core.cursor import Cursor
from llmstub.core.errors import Unavailable
from llmstub.core.text import quote, shorten
from llmstub.engine.decide import Decision, Findings, refuse
from llmstub.engine.plan import Plan
from llmstub.engine.request import HttpRequest, Lookup, ParsedRequest, parse_request
from llmstub.log.effects import Arrival, Commit
from llmstub.log.entry import LogEntry
from llmstub.log.writer import Writer
from llmstub.script.model import Script
from llmstub.server import stored
from llmstub.server.channel import Channel
from llmstub.server.deliver import Delivery
from llmstub.server.responder import Call, Responder
from llmstub.server.waits import Ending, Waits

_MOST_UNKNOWN_ROUTES = 100
_LONGEST_ERROR = 10_000


class _InFlight(NamedTuple):
    epoch: str
    """A call's number alone would be ambiguous after ``--fresh``."""
    call: int
    began: float


class Peer(NamedTuple):
    """The agent's end of the connection that an effect or a commit came on."""

    port: int
    departure: Future[None]


class StubState:
    script: Script

    def __init__(self, writer: Writer, responder: Responder) -> None:
        self.name = writer.files.name
        self.writer = writer
        self.responder = responder
        self.waits = Waits()
        self.notes_on_start: list[str] = []
        self.effects_url_is_used = False
        self._lock = threading.Lock()
        self._unknown_routes: set[str] = set()
        self._in_flight: dict[Delivery, _InFlight] = {}

    def load(self, script: Script, cursor: Cursor, **how: Any) -> None:
        """The keywords are those of ``Writer.save_script``."""
        with self._lock:
            self.writer.save_script(script, cursor, **how)
            self.script = script
            self._unknown_routes.clear()

    def accept(self, request: ParsedRequest) -> Call:
        """Decide and log with no await between, so that no two calls get one step.

        The step is spent only once the line is written.
        """
        with self._lock:
            try:
                decision = self._decide(request)
            except Exception as error:
                message = f"llmstub could not answer, which is its own bug: {error!r}"
                decision = _own_failure(request, 500, "internal_error", message)
            if not request.is_logged:
                self._note_if_unknown(request, decision)
                return Call(None, request, decision)
            entry = _entry(request, decision)
            cursor = decision.new_cursor or self.writer.cursor
            try:
                self.writer.append(entry, request.body_json, cursor)
            except Unavailable as error:
                return _not_logged(request, error)
            return Call(entry.call, request, decision)

    def _decide(self, request: ParsedRequest) -> Decision:
        if isinstance(request, Lookup) and self.responder.plays_script:
            stamp = request.dialect.stamp_fetched(request.path)
            if stamp is not None:
                return stored.fetch(request, stamp, self.script, self.writer.files)
        return self.responder.decide(self.script, self.writer.cursor, request)

    def count_as_missing(self, http: HttpRequest, error: Exception) -> Call:
        """A call failed before its line was written, most likely for want of memory."""
        with self._lock:
            lost = self.writer.lost(error)
        return _not_logged(parse_request(HttpRequest(http.method, http.path)), lost)

    def _note_if_unknown(self, request: ParsedRequest, decision: Decision) -> None:
        """A GET has no line, but one that got a 404 may be why an agent failed."""
        is_asked_by_browsers = request.path == "/favicon.ico"
        if request.http.method != "GET" or decision.plan.status != 404 or is_asked_by_browsers:
            return
        if request.dialect.stamp_fetched(request.path) is not None:
            return  # The route exists.
        what = "an upgrade of" if "upgrade" in request.headers else "a GET of"
        description = f"{what} {quote(request.path)}"
        # Each is noted once, as a health check may ask for it every second.
        is_new = description not in self._unknown_routes
        if is_new and len(self._unknown_routes) < _MOST_UNKNOWN_ROUTES:
            self._unknown_routes.add(description)
            self.writer.note("route_unknown", self.writer.log.calls, request=description)

    def deliver(self, call: Call, channel: Channel) -> Awaitable[Ending]:
        delivery = Delivery(channel, self.waits, self._note_stall)
        if call.number is not None:
            epoch = self.writer.state.epoch
            self._in_flight[delivery] = _InFlight(epoch, call.number, clock.monotonic())
        elif call.request.is_logged:
            return delivery.play(call.decision.plan)  # No responder gets a call that was lost.
        return self._until_ended(delivery, self.responder.deliver(call, delivery))

    async def take_effect(
        self, arrival: Arrival, act: Callable[[], Awaitable[bool]], peer: Peer
    ) -> bool:
        """Returns whether the agent is to get its answer, and raises if it cannot be logged.

        ``act`` carries the effect out, and says whether it was accepted.
        """
        life, sender = self.responder.origin(peer.port)
        passes = partial(self._passes, peer, sender, arrival.series)
        if not await passes("before_effect"):
            return False
        is_accepted = await act()
        with self._lock:
            self.writer.append_effect(arrival._replace(life=life, sender=sender), is_accepted)
        return await passes("after_effect" if is_accepted else "")

    async def take_commit(self, commit: Commit, peer: Peer) -> bool:
        """Returns whether the agent is to hear of it."""
        sender = self.responder.origin(peer.port).sender
        with self._lock:
            self.writer.note("commit", self.writer.log.calls, **commit._asdict(), sender=sender)
        return await self._passes(peer, sender, commit.identity, "committed")

    async def _passes(self, peer: Peer, sender: str, what: str, moment: str) -> bool:
        pause = self.responder.pause_at(moment, what, sender)
        return pause is None or await self.waits.wait(pause, peer.departure) == "answered"

    async def _until_ended(self, delivery: Delivery, sending: Awaitable[Ending]) -> Ending:
        ending: Ending = "dropped"  # A server that shuts down may cancel the app.
        try:
            ending = await sending
        finally:
            self._note_ending(delivery, ending)
        return ending

    def _note_stall(self, delivery: Delivery) -> None:
        self._note_progress("stalled", self._in_flight.get(delivery), delivery, None)

    def _note_ending(self, delivery: Delivery, ending: Ending) -> None:
        self._note_progress("ended", self._in_flight.pop(delivery, None), delivery, ending)

    def _note_progress(
        self, event: str, in_flight: _InFlight | None, delivery: Delivery, ending: Ending | None
    ) -> None:
        state = self.writer.state
        if in_flight and delivery.plan and in_flight.epoch == state.epoch:
            seconds = round(clock.monotonic() - in_flight.began, 3)
            facts = {"how": ending, "load": state.script.load, "seconds": seconds}
            self.writer.note(event, in_flight.call, **facts, **delivery.sent(ending))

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
            "missing": self.writer.counters.missing,
            "requests_log": self.writer.files.log,
        }


def _not_logged(request: ParsedRequest, error: Unavailable) -> Call:
    message = f"llmstub: {error.message}"
    return Call(None, request, _own_failure(request, 507, "not_logged", message))


def _own_failure(request: ParsedRequest, status: int, code: str, message: str) -> Decision:
    findings = Findings()
    findings.add_problem(code, message)
    return refuse(request, Failure(status=status, message=message), findings)


def _error_text(request: ParsedRequest, plan: Plan) -> str:
    error, session = plan.error, request.http.session
    if error and session and plan.status:
        error = session.frames_of(request.body, plan.status, plan.headers, error)
    return shorten(error.decode(errors="replace"), _LONGEST_ERROR)


def _entry(request: ParsedRequest, decision: Decision) -> LogEntry:
    """A call's line, but for its number and cursor, which the writer adds."""
    entry = LogEntry(
        call=0,
        path=request.path,
        method=request.http.method,
        problems=decision.findings.problems,
        warnings=decision.findings.warnings,
        waived=decision.findings.waived,
        stamp=decision.stamp,
        status=decision.plan.status,
        headers=request.headers,
        query=request.http.query and redact_query(request.http.query),
        raw=request.raw,
        error=_error_text(request, decision.plan),
        reason=decision.reason,
        placed=decision.placed,
        held=request.held,
        unread=not request.is_whole,
    )
    if request.unparsed and entry.raw and "\ufffd" in entry.raw:
        entry.raw_base64 = base64.b64encode(request.unparsed).decode()
    if decision.selection and decision.resolved:
        entry.step = decision.resolved.step.answer_keys
        entry.index = decision.selection.index
        entry.position = decision.selection.position
        entry.rule = decision.selection.rule
        entry.agent = decision.selection.agent
    if decision.usage:
        entry.usage = decision.usage.prompt, decision.usage.completion
    return entry
