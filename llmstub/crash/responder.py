"""Answering the calls of one run: placing them, recording them, and noticing when harm is due.

Its methods run on the server's loop, but for ``on_save``. Another thread does the killing.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from llmstub.core.conversation import Message
from llmstub.core.cursor import Cursor
from llmstub.core.kinds import Finding
from llmstub.crash import globs
from llmstub.crash.findings import finding
from llmstub.crash.oracle import Oracle
from llmstub.crash.points import FAULT_MOMENTS, Point, effect_number
from llmstub.crash.recording import RecordedCall, RecordedEffect, Recording, Save
from llmstub.crash.sent import Sent, take_apart
from llmstub.engine import history, select
from llmstub.engine.plan import Pause, Plan, halves
from llmstub.engine.request import ParsedRequest
from llmstub.engine.select import Selection, Selector
from llmstub.engine.stamps import Bookmark
from llmstub.log.effects import Effect
from llmstub.script.model import Script, as_played
from llmstub.script.schema import Step
from llmstub.server.deliver import Delivery
from llmstub.server.responder import Call
from llmstub.server.waits import Ending
from llmstub.testing.run import CallLimit

# Once the kill is due, every call and effect waits at this gate.
GATE = "crashtest"

_HELD = Pause(gate=GATE)
_TO_READ_HALF = 0.05


@dataclass(slots=True)
class _Placed(Selection):
    twin: RecordedCall | None = None


class CrashResponder(CallLimit, Selector):
    """With no oracle it plays the script as ``run`` does. ``wake`` is called when harm is due."""

    def __init__(
        self,
        script: Script,
        oracle: Oracle | None,
        point: Point | None,
        delay: float,
        max_calls: int,
        wake: Callable[[], None],
    ) -> None:
        super().__init__(max_calls, selector=self)
        self.recording = Recording()
        self.own_texts: list[str] = []
        """What is in this run's requests only because it is this run, such as its work folder."""
        self.is_reached = False
        self.is_holding = False
        self.is_after_harm = False
        self._script = script
        self._oracle = oracle
        self._point = point
        self._delay = delay
        self._wake = wake
        self._latest_call = -1
        self._harmed_effect = effect_number(point, oracle.runs) if point and oracle else None
        self._effects_seen = 0
        self._saves_seen = 0  # Only the save watcher's thread touches this.
        self._is_delaying = False

    # Deciding

    def select(self, script: Script, cursor: Cursor, request: ParsedRequest) -> Selection | Finding:
        chosen = super().select(script, cursor, request)
        if isinstance(chosen, Selection) and chosen.rule is not None:
            chosen.bookmark = self.bookmark_in_place(script, cursor, request)
            return chosen
        twin = None
        if self._oracle:
            ended = {call.twin for call in self.recording.steps if call.twin and call.has_ended}
            twin = self._oracle.place(self._take_apart(request), self._after(request), ended)
        if twin and twin.position is not None:
            counted = select.try_rules(script, cursor, request)[1]
            chosen = select.select_step(script.sequence_for(request), twin.position, counted)
        if not isinstance(chosen, Selection):
            return chosen
        placed = _Placed(chosen.step, chosen.cursor, chosen.index, chosen.position, twin=twin)
        placed.agent, placed.next_position = chosen.agent, chosen.next_position
        placed.bookmark = Bookmark(chosen.agent, chosen.next_position, is_step=True)
        # An answer that is given again gets new ids, or a key made from one would pass wrongly.
        placed.replays = sum(
            (call.agent, call.position) == (chosen.agent, chosen.next_position - 1)
            for call in self.recording.calls
        )
        placed.step = self._with_fault_if_due(chosen.step)
        return placed

    def _with_fault_if_due(self, step: Step) -> Step:
        number = self._latest_call + 1
        if self._is_at(number, "refused"):
            return as_played({"error": "overloaded"})
        if self._is_at(number, "cut") and not (step.status or step.error):
            return as_played({**step.written, "fault": "cut"})
        return step

    def bookmark_in_place(self, script: Script, cursor: Cursor, request: ParsedRequest) -> Bookmark:
        own = super().bookmark_in_place(script, cursor, request) if not self._oracle else None
        agent = script.sequence_for(request).agent
        return own or Bookmark(agent, self._after(request), is_step=False)

    def _after(self, request: ParsedRequest) -> int:
        assert request.conversation
        sequence = self._script.sequence_for(request)
        after = history.position_after_answers(sequence, request.conversation)
        summary = None if after else self._early_summary(request)
        return summary.after if summary else after or 0

    def _early_summary(self, request: ParsedRequest) -> RecordedCall | None:
        """The call that got the summary in this request, if the unharmed run made none there.

        What an agent adds when it resumes can fill its window sooner.
        """
        assert request.conversation
        agent = self._script.sequence_for(request).agent
        for call in reversed(self.recording.calls):
            if not (self._oracle and call.is_after_harm):
                break
            if call.rule is None or call.agent != agent or not call.after:
                continue
            if history.quotes_rule(self._script, call.rule, request.conversation):
                return None if self._oracle.restarts_at(agent, call.after) else call
        return None

    def _take_apart(self, request: ParsedRequest) -> Sent:
        def neutral(text: str) -> str:
            for own in self.own_texts:
                text = text.replace(own, "<this run>")
            return text

        agent = self._script.sequence_for(request).agent
        sent = take_apart(request, agent, self._held_history(request), neutral)
        summary = self._early_summary(request)
        return sent.with_summarised(summary.sent) if summary else sent

    def _held_history(self, request: ParsedRequest) -> list[Message]:
        """The history that a request leaves with the provider, from the calls that made it."""
        conversation = request.conversation
        assert conversation
        for call in reversed(self.recording.calls):
            if call.stamp and call.stamp in conversation.previous_id:
                made = zip(call.answer.calls, conversation.open_calls or (), strict=False)
                calls = [replace(scripted, id=issued.id) for scripted, issued in made]
                answer = Message("assistant", call.answer.text or "", calls)
                return [*(m for m in call.sent.messages if m.role != "system"), answer]
        return []

    def _is_at(self, call: int, moment: str) -> bool:
        point = self._point
        return point is not None and point[:2] == (call, moment) and not self.is_after_harm

    # Delivering

    def deliver(self, call: Call, delivery: Delivery) -> Awaitable[Ending]:
        self.count(call)
        if self.is_exceeded.is_set():
            self._wake()
        plan = call.decision.plan
        plan.render_rest()
        recorded = self._record(call)
        number = None
        if recorded and recorded.position is not None:
            number = self._latest_call = self._latest_call + 1
            plan = self._harmed(plan, number)
        if self.is_holding:
            plan = replace(plan, before=_HELD)
        return self._play(plan, delivery, recorded, number)

    def _record(self, call: Call) -> RecordedCall | None:
        request, decision = call.request, call.decision
        if call.number is None:
            return None
        sure = [warning for warning in decision.findings.warnings if "disputed" not in warning]
        for kept, found in (
            (self.recording.problems, decision.findings.problems),
            (
                self.recording.warnings,
                sure,
            ),
        ):
            kept += [finding(f["code"], f"Call {call.number}: {f['message']}") for f in found]
        if request.conversation is None or (request.route and request.route.respond):
            return None
        sent = self._take_apart(request)
        recorded = RecordedCall(call.number, sent, sent.agent, self._after(request))
        recorded.is_after_harm = self.is_after_harm
        recorded.stamp = decision.stamp
        recorded.wire = b"".join(part for part in decision.plan.parts if isinstance(part, bytes))
        if decision.selection and decision.resolved:
            step = decision.resolved.step
            recorded.answer = decision.resolved.answer
            recorded.gives_answer = not (step.status or step.error or step.fault)
            recorded.rule = decision.selection.rule
        if isinstance(decision.selection, _Placed):
            recorded.position = decision.selection.next_position - 1
            recorded.twin = decision.selection.twin
        self.recording.calls.append(recorded)
        return recorded

    def _harmed(self, plan: Plan, number: int) -> Plan:
        is_streaming = self._is_at(number, "streaming")
        has_nothing_to_stream = is_streaming and not plan.status
        if self._is_delaying or self._is_at(number, "waiting") or has_nothing_to_stream:
            self._kill_now()
        elif is_streaming:
            parts = list(plan.parts)
            if len(parts) == 1 and isinstance(parts[0], bytes):
                parts = list(halves(parts[0]))
            middle = len(parts) // 2
            pauses = [part for part in (plan.before, *parts[:middle]) if isinstance(part, Pause)]
            self._kill_in(_TO_READ_HALF + sum(pause.seconds or 0 for pause in pauses))
            return replace(plan, parts=[*parts[:middle], _HELD, *parts[middle:]])
        elif any(self._is_at(number, moment) for moment in FAULT_MOMENTS):
            self.is_reached = self.is_after_harm = True
        return plan

    async def _play(
        self, plan: Plan, delivery: Delivery, recorded: RecordedCall | None, number: int | None
    ) -> Ending:
        ending = await delivery.play(plan)
        if recorded and number is not None:
            # Only a call that was harmed is played again, so that a scripted error is not.
            is_faulted = self._point in [Point(number, moment) for moment in FAULT_MOMENTS]
            was_open_at_kill = self.is_holding or self.is_after_harm != recorded.is_after_harm
            recorded.has_ended = not is_faulted and (ending == "answered" or not was_open_at_kill)
            recorded.was_delivered = ending == "answered" and recorded.gives_answer
            if self._is_at(number, "answered"):
                self._is_delaying = True
                self._kill_in(self._delay)
        return ending

    async def take_effect(
        self, effect: Effect, record: Callable[[], Plan], delivery: Delivery
    ) -> None:
        call = self._latest_call
        self._effects_seen += 1
        is_the_one = self._effects_seen == self._harmed_effect and not self.is_after_harm
        moment = self._point.moment if self._point and is_the_one else None
        if moment == "before_effect":
            self._kill_now()
        if self.is_holding and await delivery.wait(_HELD) != "answered":
            return await delivery.channel.abort()
        plan = record()
        self.recording.effects.append(RecordedEffect(effect, call))
        if moment == "after_effect":
            self._kill_now()
            plan = replace(plan, before=_HELD)
        await delivery.play(plan)
        return None

    def on_save(self, path: str) -> bool:
        """Returns whether the save may go ahead."""
        call, point = self._latest_call, self._point  # The loop may change either meanwhile.
        if not self.is_holding:
            self.recording.saves.append(Save(call, path))
        if point and self._is_at(call, "saving") and globs.matches(point.glob, path):
            self._saves_seen += 1
            if self._saves_seen == point.nth:
                self._kill_now()
        return not self.is_holding

    # Harming

    def _kill_in(self, seconds: float) -> None:
        self.is_reached = True
        asyncio.get_running_loop().call_later(seconds, self._kill_now)

    def _kill_now(self) -> None:
        if self._point and not self.is_after_harm:
            self.is_reached = self.is_holding = True
            self._wake()

    def stop_holding(self) -> None:
        """Let an agent that was sent a signal wind down, with no further harm."""
        self._point = None
        self.is_holding = self._is_delaying = False

    def begin_second_run(self) -> None:
        self.is_after_harm = True
        self.is_holding = self._is_delaying = False
