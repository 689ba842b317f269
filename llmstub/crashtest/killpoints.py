"""Catching an agent at one moment of one call. The server's loop calls it; a thread waits on it."""

import asyncio
import threading
from collections.abc import Awaitable
from dataclasses import replace
from typing import NamedTuple

from llmstub.engine.plan import Pause, Plan, halves
from llmstub.server.deliver import Delivery
from llmstub.server.responder import Call, Responder
from llmstub.server.waits import Ending

MOMENTS = ("waiting", "streaming", "answered")

_CAUGHT = Pause(gate="crashtest")
_TO_READ_HALF = 0.05


class Point(NamedTuple):
    call: int
    """Counts the calls that play a step of the script, from 0."""
    moment: str

    def __str__(self) -> str:
        return f"{self.call}:{self.moment}"


class KillSwitch(Responder):
    """Plays the script, and sets ``is_due`` when the agent has reached the point."""

    def __init__(self, point: Point | None, delay: float) -> None:
        self.is_due = threading.Event()
        self.calls = 0
        self.finished: set[int] = set()
        """The positions in the script whose answer was sent whole."""
        self._point = point
        self._delay = delay

    def disarm(self) -> None:
        self._point = None

    def deliver(self, call: Call, delivery: Delivery) -> Awaitable[Ending]:
        plan, selection = call.decision.plan, call.decision.selection
        if selection is None or selection.position is None:
            return delivery.play(plan)
        self.calls += 1
        return self._play(self.calls - 1, selection.position, plan, delivery)

    async def _play(self, number: int, position: int, plan: Plan, delivery: Delivery) -> Ending:
        point = self._point
        if point and number >= point.call:
            if number > point.call or point.moment == "waiting" or plan.status is None:
                self.is_due.set()
                plan = replace(plan, before=_CAUGHT)
            elif point.moment == "streaming":
                plan = self._stopped_halfway(plan)
        ending = await delivery.play(plan)
        if ending == "answered":
            self.finished.add(position)
            if point == (number, "answered"):
                self._due_in(self._delay)
        return ending

    def _stopped_halfway(self, plan: Plan) -> Plan:
        parts = list(plan.parts)
        if len(parts) == 1 and isinstance(parts[0], bytes):
            parts = list(halves(parts[0]))
        middle = len(parts) // 2
        pauses = [part for part in (plan.before, *parts[:middle]) if isinstance(part, Pause)]
        self._due_in(_TO_READ_HALF + sum(pause.seconds or 0 for pause in pauses))
        return replace(plan, parts=[*parts[:middle], _CAUGHT, *parts[middle:]])

    def _due_in(self, seconds: float) -> None:
        asyncio.get_running_loop().call_later(seconds, self.is_due.set)
