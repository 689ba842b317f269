"""Catching an agent at one moment of one call. The server's loop calls it; a thread waits on it."""

from __future__ import annotations

import asyncio
import threading
from dataclasses import replace
from typing import NamedTuple

from llmstub.server.decide import Outcome
from llmstub.server.plan import Pause, Plan

MOMENTS = ("waiting", "streaming", "answered")

_CAUGHT = Pause(gate="crashtest")
_TO_READ_HALF = 0.05


class Point(NamedTuple):
    call: int
    """Counts the calls that play a step of the script, from 0."""
    moment: str

    def __str__(self) -> str:
        return f"{self.call}:{self.moment}"


class Trap:
    def __init__(self, point: Point | None, delay: float) -> None:
        self.sprung = threading.Event()
        self.calls = 0
        self.finished: set[int] = set()
        """The positions in the script whose answer was sent whole."""
        self._point, self._delay = point, delay
        self._positions: dict[int, int] = {}
        self._target: int | None = None

    def disarm(self) -> None:
        self._point = None

    def plan_for(self, call: int, outcome: Outcome) -> Plan:
        plan, point = outcome.plan, self._point
        if (position := outcome.fields.get("position")) is None:
            return plan
        self._positions[call], number = position, self.calls
        self.calls += 1
        if point is None or number < point.call:
            return plan
        if number > point.call or point.moment == "waiting" or plan.status is None:
            self.sprung.set()
            return replace(plan, before=_CAUGHT)
        if point.moment == "answered":
            self._target = call
            return plan
        plan = plan.paused_halfway(_CAUGHT)
        pauses = [plan.before, *plan.parts[: plan.parts.index(_CAUGHT)]]
        self._spring(_TO_READ_HALF + sum(p.seconds or 0 for p in pauses if isinstance(p, Pause)))
        return plan

    def delivered(self, call: int) -> None:
        if call in self._positions:
            self.finished.add(self._positions[call])
        if call == self._target:
            self._spring(self._delay)

    def _spring(self, seconds: float) -> None:
        asyncio.get_running_loop().call_later(seconds, self.sprung.set)
