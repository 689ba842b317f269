"""Answering one run of a crash test, and telling ``Harms`` of all that it passes."""

from collections.abc import Awaitable
from dataclasses import replace
from typing import Any

from llmstub.core.cursor import Cursor
from llmstub.core.kinds import Finding
from llmstub.crash.harms import Harms
from llmstub.crash.placing import Placer
from llmstub.crash.points import Boundary
from llmstub.crash.run import Placed
from llmstub.engine import select
from llmstub.engine.decide import Decision, decide
from llmstub.engine.plan import Pause, Plan, halves
from llmstub.engine.request import ModelCall, ParsedRequest
from llmstub.engine.select import Selection, Selector
from llmstub.engine.stamps import Bookmark
from llmstub.log.effects import Origin
from llmstub.script.model import Script, as_played
from llmstub.script.schema import Step
from llmstub.server.deliver import Delivery
from llmstub.server.responder import Call
from llmstub.server.waits import Ending
from llmstub.testing.run import CallLimit

# Once a harm is due, every call, effect and commit waits at this gate.
GATE = "crashtest"

_HELD = Pause(gate=GATE)
_TO_READ_HALF = 0.05
_ERRORS: dict[str, dict[str, Any]] = {
    "refused": {"error": "overloaded"},
    "rejected": {"status": 400},
}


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
        due = self._harms.due
        if not due or due.harm != "fault" or due.call != self._harms.call + 1:
            return step
        if due.moment != "cut":
            return as_played(_ERRORS[due.moment])
        return step if step.status or step.error else as_played({**step.written, "fault": "cut"})

    def bookmark_in_place(self, script: Script, cursor: Cursor, request: ModelCall) -> Bookmark:
        is_first_run = not self._placer.has_oracle
        own = super().bookmark_in_place(script, cursor, request) if is_first_run else None
        return own or Bookmark(self.placed.agent, self.placed.after, is_step=False)


class CrashResponder(CallLimit):
    """``delay`` is the time from an answer to the moment ``answered``."""

    def __init__(self, placer: Placer, harms: Harms, delay: float, max_calls: int) -> None:
        super().__init__(max_calls)
        self.placer = placer
        self.harms = harms
        self._delay = delay
        self._answered: Boundary | None = None
        """The boundary whose delay is running, which the next call cuts short."""

    def play(self, script: Script, cursor: Cursor, request: ParsedRequest) -> Decision:
        if not isinstance(request, ModelCall) or request.route.respond:
            return decide(script, cursor, request)
        sequence = script.sequence_for(request)
        located = self.placer.locate(request.conversation, sequence, self.origin(request.http.port))
        choice = _Choice(self.placer, self.harms, located)
        decision = decide(script, cursor, request, choice)
        decision.placed = (choice.placed if decision.selection else located)._asdict()
        return decision

    def deliver(self, call: Call, delivery: Delivery) -> Awaitable[Ending]:
        harms, decision = self.harms, call.decision
        self.count(call)
        if self.is_exceeded.is_set():
            harms.wake()
        placed = Placed(**decision.placed) if decision.placed else None
        if placed and call.number is not None and call.request.conversation:
            rule = decision.selection.rule if decision.selection else None
            self.placer.note(call.number, call.request.conversation, placed, rule, decision.stamp)
            if placed.position is not None:
                harms.plays_step(placed.twin, placed.sender)
                plan = self._held_if_due(self._harmed(decision.plan), placed.sender)
                return self._play_step(plan, delivery, placed, harms.call)
        return delivery.play(self._held_if_due(decision.plan, placed.sender if placed else ""))

    def _harmed(self, plan: Plan) -> Plan:
        harms, due = self.harms, self.harms.due
        harms.hold(self._answered)
        is_streaming = harms.is_at(harms.call, "streaming")
        if harms.is_at(harms.call, "waiting") or (is_streaming and not plan.status):
            harms.hold(due)
        elif is_streaming:
            plan.render_rest()
            parts = list(plan.parts)
            if len(parts) == 1 and isinstance(parts[0], bytes):
                parts = list(halves(parts[0]))
            middle = len(parts) // 2
            pauses = [part for part in (plan.before, *parts[:middle]) if isinstance(part, Pause)]
            harms.hold_in(_TO_READ_HALF + sum(pause.seconds or 0 for pause in pauses))
            plan = replace(plan, parts=[*parts[:middle], _HELD, *parts[middle:]])
        elif due and due.harm == "fault" and due.call == harms.call:
            if due.kind.may_give_up:
                self.placer.let_give_up()
            harms.reached += 1
            harms.begin_life()
        return plan

    def _held_if_due(self, plan: Plan, sender: str) -> Plan:
        return replace(plan, before=_HELD) if self.harms.holds("waiting", sender) else plan

    def _play_step(
        self, plan: Plan, delivery: Delivery, placed: Placed, number: int
    ) -> Awaitable[Ending]:
        harms = self.harms
        is_faulted = harms.life > placed.life

        async def play() -> Ending:
            ending = await delivery.play(plan)
            was_open_at_a_harm = harms.is_holding or harms.life > placed.life
            # Only a call that was harmed is played again, so that a scripted error is not.
            if not is_faulted and (ending == "answered" or not was_open_at_a_harm):
                self.placer.ended.add(placed.twin)
            if harms.life == placed.life and harms.is_at(number, "answered"):
                self._answered = harms.due
                harms.hold_in(self._delay)
            return ending

        return play()

    def origin(self, port: int) -> Origin:
        return self.harms.origin(port)

    def pause_at(self, moment: str, what: str, sender: str) -> Pause | None:
        if moment:
            self.harms.passes(moment, what, sender)
        return _HELD if self.harms.holds(moment, sender) else None

    def on_save(self, path: str, action: str) -> bool:
        """Returns whether the save may go ahead."""
        self.harms.passes("saving", path, action=action)
        return not self.harms.holds("saving", "")
