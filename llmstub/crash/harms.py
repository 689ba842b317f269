"""How far a run has come in its point, and holding the agent when it is at the next boundary.

``Harms`` is told of all that the agent passes: calls, effects and commits on the server's loop, and
saves in the watcher's thread. It only holds the agent. ``lives.py`` harms it, in a third thread.
"""

import asyncio
from collections.abc import Callable, Sequence

from llmstub.core import clock
from llmstub.crash import globs
from llmstub.crash.points import Boundary, Passed, Point, noise_of, occurrence
from llmstub.crash.run import Run
from llmstub.log.effects import FIRST_COPY, Origin
from llmstub.testing.processes import ProcessTree


class Harms:
    """``wake`` is called when a harm is due."""

    def __init__(self, point: Point, unharmed: Sequence[Run], wake: Callable[[], None]) -> None:
        self.life = 0
        """How many harms have been done."""
        self.starts = 1
        """How often the agent has been started."""
        self.call = -1
        """The latest call that played a step."""
        self.reached = 0
        """How many of the point's boundaries it has come to."""
        self.due: Boundary | None = None
        self.is_holding = False
        """A harm is due, so the agent must get no further."""
        self.trails: list[list[Passed]] = [[]]
        """What it has passed in each life."""
        self.copies: dict[str, ProcessTree] = {}
        self.holds_first_copy = False
        self.start_ups: dict[int, float] = {}
        """For each life, the time until its first call."""
        self.heard_at = 0.0
        """The time of its latest call or effect since a harm, but for a first copy's."""
        self.wake = wake
        self._point = point
        self._occurrence = occurrence(point[0], unharmed) if point else None
        self._noise = noise_of(unharmed) if point else set()
        self._numbers = {call.number: n for run in unharmed[:1] for n, call in enumerate(run.steps)}
        self._passed = 0
        self._began = 0.0

    def begin(self) -> None:
        self._began = clock.monotonic()
        self.due = next(iter(self._point), None)

    def origin(self, port: int) -> Origin:
        """Who sends on the connection that comes from a port."""
        if self.copies:
            names = (name for name, tree in list(self.copies.items()) if tree.has_port(port))
            return Origin(self.life, next(names, ""))
        return Origin(self.life, f"life {self.starts}" if self.starts > 1 else "")

    def is_at(self, call: int, moment: str) -> bool:
        due = self.due  # Another thread may change it meanwhile.
        return due is not None and (due.call, due.held_at) == (call, moment)

    def plays_step(self, twin: int | None, sender: str) -> None:
        """A recovery's call has the number of its twin, and ends the time for a second kill."""
        self.start_ups.setdefault(self.life, clock.monotonic() - self._began)
        self.call = self._numbers.get(twin or 0, 0) if self.life else self.call + 1
        self.trails[-1].append(Passed(self.call, "waiting"))
        self._hear(sender)
        is_second_kill = self.is_at(self.call, "waiting") or self.is_at(self.call, "streaming")
        if self.life and self.reached == self.life and not is_second_kill:
            self.due = None

    def passes(self, moment: str, what: str = "", sender: str = "", action: str = "") -> None:
        """Count an effect, a commit or a save to a file, and hold the agent if it is the one."""
        due = self.due
        if self.is_holding or (self.life and moment != "saving" and what in self._noise):
            return
        self.trails[-1].append(Passed(self.call, moment, what, action))
        if moment == "after_effect":
            self._hear(sender)
        if due is None or due.held_at != moment:
            return
        nth, is_counted = due.nth, due.call == self.call
        if due.of == "save":
            is_counted = is_counted and globs.matches(due.glob, what)
        elif self._occurrence and not self.life:
            nth, is_counted = self._occurrence.nth, self._occurrence.what == what
        self._passed += is_counted
        if is_counted and self._passed == nth:
            self.hold(due)

    def _hear(self, sender: str) -> None:
        if self.life and sender != FIRST_COPY:
            self.heard_at = clock.monotonic()

    def holds(self, moment: str, sender: str) -> bool:
        """Whether what has just come must wait. An agent that lives on may renew its lease."""
        due = self.due
        if moment in ("committed", "saving"):
            return self.is_holding and due is not None and due.harm == "kill"
        return self.is_holding or (self.holds_first_copy and sender == FIRST_COPY)

    def hold(self, boundary: Boundary | None) -> None:
        """Have the agent harmed, unless that boundary's harm is past."""
        if boundary and boundary is self.due:
            self._reach()
            self.is_holding = True
            self.wake()

    def hold_in(self, seconds: float) -> None:
        self._reach()
        asyncio.get_running_loop().call_later(seconds, self.hold, self.due)

    def _reach(self) -> None:
        """A second boundary does not count if the first was missed."""
        if self.reached == self.life:
            self.reached += 1

    def let_go(self) -> None:
        """Let an agent that was sent a signal wind down, with no further harm."""
        self.due, self.is_holding = None, False

    def begin_life(self) -> None:
        self.call = self._point[self.life].call
        self.life += 1
        self.trails.append([])
        self.due = next(iter(self._point[self.life :]), None)
        self.is_holding, self._passed, self._began = False, 0, clock.monotonic()
