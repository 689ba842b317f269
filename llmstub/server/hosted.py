"""One stub on a server: its script, its place in it, its log and its waiting calls."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

from llmstub.core import jsontext
from llmstub.core.answer import Failure
from llmstub.script.model import Script
from llmstub.script.player import Place
from llmstub.server.decide import Decider, Outcome
from llmstub.server.incoming import Incoming
from llmstub.server.plan import Plan
from llmstub.server.waits import DROPPED, Waits
from llmstub.sink import line
from llmstub.sink.lock import Taken
from llmstub.sink.writer import Writer


class Interceptor(Protocol):
    """How ``crashtest`` stops a call at the moment it wants."""

    def plan_for(self, call: int, outcome: Outcome) -> Plan: ...

    def delivered(self, call: int) -> None: ...


class Hosted:
    decider: Decider

    def __init__(self, writer: Writer) -> None:
        self.name, self.writer = writer.files.name, writer
        self.place = Place()
        self.waits = Waits()
        self.trap: Interceptor | None = None
        self.problems = 0
        """Also those in a log that has since been set aside."""
        self._log_seen = False
        self._slow: dict[tuple[str, int], float] = {}

    @property
    def script(self) -> Script:
        return self.decider.script

    def load(self, script: Script, place: Place, **how: Any) -> None:
        saved = jsontext.dumps(script.data, indent=1).encode() + b"\n"
        self.writer.activate(saved, script.length, place, **how)
        self.decider, self.place = Decider(script), place

    def take(
        self, incoming: Incoming, decide: Callable[[Place, Incoming], Outcome]
    ) -> tuple[int | None, Outcome]:
        """Decide and log with no await between, so no two calls get one step.

        The step is spent only once the line is written. Returns the call's number, if it has one.
        """
        writer = self.writer
        try:
            outcome = decide(self.place, incoming)
        except Exception as error:
            outcome = self._bug(incoming, error)
        fields, played = outcome.fields, outcome.played
        if outcome.plan.status != 200:
            fields["status"] = outcome.plan.status
        fields["next"] = outcome.place.position, outcome.place.rules
        fields |= incoming.fields
        try:
            if not self._log_seen:
                self._look_at_log()
            log, load = writer.log, writer.state["load"]
            call = log.calls
            step = played.logged if played else b"null"
            log.append(
                line.encode(incoming.method, incoming.path, call, step, load, fields, incoming.text)
            )
        except (OSError, Taken) as error:
            failure = Failure(status=507, message=f"llmstub: {writer.lost(error)}")
            unlogged = Outcome(self.place, frozenset())
            unlogged.find("problems", "not_logged", writer.failure)
            return None, unlogged.fail(incoming, failure)
        self.place = outcome.place
        if writer.failure:
            writer.can_write(self.place)
        if "problems" in fields:
            writer.problems += len(fields["problems"])
            self.problems += len(fields["problems"])
        return call, outcome

    def _look_at_log(self) -> None:
        """Once for each turn of the loop is enough: all its calls had come before the look."""
        self.writer.refresh(self.place)
        self._log_seen = True
        asyncio.get_running_loop().call_soon(setattr, self, "_log_seen", False)

    def _bug(self, incoming: Incoming, error: Exception) -> Outcome:
        message = f"llmstub could not answer, which is its own bug: {error!r}"
        outcome = Outcome(self.place, frozenset())
        outcome.find("problems", "internal_error", message)
        return outcome.fail(incoming, Failure(status=500, message=message))

    def began(self, call: int) -> tuple[str, int]:
        """A call that takes time. A call number alone would be ambiguous after ``--fresh``."""
        self._slow[key := (self.writer.state["epoch"], call)] = time.monotonic()
        return key

    def ended(self, key: tuple[str, int], how: str) -> None:
        began, (epoch, call) = self._slow.pop(key, None), key
        if began is not None and epoch == self.writer.state["epoch"]:
            self.writer.note("ended", call, how=how, seconds=round(time.monotonic() - began, 3))

    def close(self, unloaded: bool) -> None:
        for key in list(self._slow):
            self.ended(key, DROPPED)
        self.waits.drop()
        if os.path.isdir(self.writer.files.folder):
            self.notice_removal()
        if unloaded:
            self.writer.mark_unloaded(self.place)
        self.writer.close()

    def notice_removal(self) -> None:
        """So that a log that was emptied is not read as one that never had a line."""
        with suppress(OSError, Taken):
            self.writer.refresh(self.place)

    def status(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "steps": self.script.length,
            "position": self.place.position,
            "calls": self.writer.log.calls,
            "waiting": self.waits.count(),
            "gates": self.waits.gates(),
            "problems": self.writer.problems,
            "missing": self.writer.missing,
            "requests_log": self.writer.files.log,
        }
