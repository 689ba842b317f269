"""Answering one run of a crash test, and noticing when it comes to a boundary of its point.

``Harms`` knows which boundary is next. It is told of those that pass: calls, effects and commits
on the server's loop, and saves in the watcher's thread. Another thread kills.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from llmstub.core.cursor import Cursor
from llmstub.core.kinds import Finding
from llmstub.crash import globs
from llmstub.crash.placing import Placer
from llmstub.crash.points import Boundary, Point, Save, occurrence
from llmstub.crash.run import Placed, Run
from llmstub.engine import select
from llmstub.engine.decide import Decision, decide
from llmstub.engine.plan import Pause, Plan, halves
from llmstub.engine.request import ModelCall, ParsedRequest
from llmstub.engine.select import Selection, Selector
from llmstub.engine.stamps import Bookmark
from llmstub.script.model import Script, as_played
from llmstub.script.schema import Step
from llmstub.server.deliver import Delivery
from llmstub.server.responder import Call
from llmstub.server.waits import Ending
from llmstub.testing.run import CallLimit

# Once a kill is due, every call, effect and commit waits at this gate.
GATE = "crashtest"

_HELD = Pause(gate=GATE)
_TO_READ_HALF = 0.05


class Harms:
    """How far a run has come in its point. ``wake`` is called when a kill is due."""

    def __init__(self, point: Point, unharmed: Sequence[Run], wake: Callable[[], None]) -> None:
        self.life = 0
        """How many harms have been done."""
        self.call = -1
        """The latest call that played a step."""
        self.reached = 0
        """How many of the point's boundaries it has come to."""
        self.is_holding = False
        """A kill is due, so the agent must get no further."""
        self.wake = wake
        self._point = point
        self._occurrences = {
            each: occurrence(each, unharmed)
            for each in point
            if each.kind.of in ("effect", "commit")
        }
        self._passed = 0
        self.due: Boundary | None = None

    def begin(self) -> None:
        self.due = next(iter(self._point), None)

    def is_at(self, call: int, moment: str) -> bool:
        due = self.due  # Another thread may change it meanwhile.
        return due is not None and (due.call, due.moment) == (call, moment)

    def passes(self, moment: str, what: str = "") -> None:
        """Count an effect, a commit or a save to a file, and hold the agent if it is the one."""
        due = self.due
        if due is None or due.moment != moment:
            return
        if due.kind.of == "save":
            nth, is_counted = due.nth, due.call == self.call and globs.matches(due.glob, what)
        else:
            nth, is_counted = self._occurrences[due].nth, self._occurrences[due].what == what
        self._passed += is_counted
        if is_counted and self._passed == nth:
            self.hold(due)

    def hold(self, boundary: Boundary | None) -> None:
        """Have the agent killed, unless that boundary's harm is past."""
        if boundary and boundary is self.due:
            self.reached, self.is_holding = self._point.index(boundary) + 1, True
            self.wake()

    def hold_in(self, seconds: float) -> None:
        assert self.due
        self.reached = self._point.index(self.due) + 1
        asyncio.get_running_loop().call_later(seconds, self.hold, self.due)

    def let_go(self) -> None:
        """Let an agent that was sent a signal wind down, with no further harm."""
        self.due, self.is_holding = None, False

    def begin_life(self) -> None:
        self.life += 1
        self.due = next(iter(self._point[self.life :]), None)
        self.is_holding, self._passed = False, 0


class _Choice(Selector):
    """The choice of a step for one call: its twin's, unless a rule plays."""

    def __init__(self, placer: Placer, harms: Harms, placed: Placed) -> None:
        self._placer = placer
        self._harms = harms
        self.placed = placed

    def select(self, script: Script, cursor: Cursor, request: ModelCall) -> Selection | Finding:
        chosen = super().select(script, cursor, request)
        if isinstance(chosen, Selection) and chosen.rule is not None:
            return replace(chosen, bookmark=self.bookmark_in_place(script, cursor, request))
        twin = self._placer.twin(request.conversation, self.placed)
        if twin:
            counted = select.try_rules(script, cursor, request)[1]
            chosen = select.select_step(script.sequence_for(request), twin.position, counted)
        if not isinstance(chosen, Selection):
            return chosen
        position = chosen.next_position - 1
        self.placed = self.placed._replace(
            position=position, twin=twin.call.number if twin else None
        )
        return replace(
            chosen,
            step=self._with_fault_if_due(chosen.step),
            bookmark=Bookmark(chosen.agent, chosen.next_position, is_step=True),
            # An answer that is given again gets new ids, or a key made from one would pass wrongly.
            replays=self._placer.plays[chosen.agent, position] + self._placer.earlier_plays,
        )

    def _with_fault_if_due(self, step: Step) -> Step:
        harms = self._harms
        if harms.is_at(harms.call + 1, "refused"):
            return as_played({"error": "overloaded"})
        if harms.is_at(harms.call + 1, "cut") and not (step.status or step.error):
            return as_played({**step.written, "fault": "cut"})
        return step

    def bookmark_in_place(self, script: Script, cursor: Cursor, request: ModelCall) -> Bookmark:
        is_first_run = not self._placer.has_oracle
        own = super().bookmark_in_place(script, cursor, request) if is_first_run else None
        return own or Bookmark(self.placed.agent, self.placed.after, is_step=False)


class CrashResponder(CallLimit):
    """``delay`` is the time from an answer to the moment ``answered``."""

    def __init__(self, placer: Placer, harms: Harms, delay: float, max_calls: int) -> None:
        super().__init__(max_calls)
        self.saves: list[Save] = []
        self._placer = placer
        self._harms = harms
        self._delay = delay
        self._answered: Boundary | None = None
        """The boundary whose delay is running, which the next call cuts short."""

    def play(self, script: Script, cursor: Cursor, request: ParsedRequest) -> Decision:
        if not isinstance(request, ModelCall) or request.route.respond:
            return decide(script, cursor, request)
        sequence = script.sequence_for(request)
        located = self._placer.locate(request.conversation, sequence, self._harms.life)
        choice = _Choice(self._placer, self._harms, located)
        decision = decide(script, cursor, request, choice)
        decision.placed = (choice.placed if decision.selection else located)._asdict()
        return decision

    def deliver(self, call: Call, delivery: Delivery) -> Awaitable[Ending]:
        harms, decision = self._harms, call.decision
        self.count(call)
        if self.is_exceeded.is_set():
            harms.wake()
        plan = decision.plan
        placed = decision.placed and Placed(**decision.placed)
        if placed and call.number is not None and call.request.conversation:
            rule = decision.selection.rule if decision.selection else None
            self._placer.note(call.number, call.request.conversation, placed, rule, decision.stamp)
            if placed.position is not None:
                harms.call += 1
                return self._play_step(self._harmed(plan), delivery, placed, harms.call)
        return delivery.play(self._held_if_due(plan))

    def _harmed(self, plan: Plan) -> Plan:
        harms = self._harms
        harms.hold(self._answered)
        is_streaming = harms.is_at(harms.call, "streaming")
        if harms.is_at(harms.call, "waiting") or (is_streaming and not plan.status):
            harms.hold(harms.due)
        elif is_streaming:
            plan.render_rest()
            parts = list(plan.parts)
            if len(parts) == 1 and isinstance(parts[0], bytes):
                parts = list(halves(parts[0]))
            middle = len(parts) // 2
            pauses = [part for part in (plan.before, *parts[:middle]) if isinstance(part, Pause)]
            harms.hold_in(_TO_READ_HALF + sum(pause.seconds or 0 for pause in pauses))
            plan = replace(plan, parts=[*parts[:middle], _HELD, *parts[middle:]])
        elif harms.due and harms.due.kind.is_fault and harms.due.call == harms.call:
            harms.reached += 1
            harms.begin_life()
        return self._held_if_due(plan)

    def _held_if_due(self, plan: Plan) -> Plan:
        return replace(plan, before=_HELD) if self._harms.is_holding else plan

    def _play_step(
        self, plan: Plan, delivery: Delivery, placed: Placed, number: int
    ) -> Awaitable[Ending]:
        harms = self._harms
        is_faulted = harms.life > placed.life

        async def play() -> Ending:
            ending = await delivery.play(plan)
            was_open_at_a_harm = harms.is_holding or harms.life > placed.life
            # Only a call that was harmed is played again, so that a scripted error is not.
            if not is_faulted and (ending == "answered" or not was_open_at_a_harm):
                self._placer.ended.add(placed.twin)
            if harms.is_at(number, "answered"):
                self._answered = harms.due
                harms.hold_in(self._delay)
            return ending

        return play()

    def pause_at(self, moment: str, what: str) -> Pause | None:
        self._harms.passes(moment, what)
        return _HELD if self._harms.is_holding else None

    def on_save(self, path: str) -> bool:
        """Returns whether the save may go ahead."""
        if not self._harms.is_holding:
            self.saves.append(Save(self._harms.call, path))
        self._harms.passes("saving", path)
        return not self._harms.is_holding
