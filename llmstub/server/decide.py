"""What a call gets and what the log says about it. No I/O, and nothing is spent here."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any

from llmstub.core import checks, fastjson
from llmstub.core.answer import Failure
from llmstub.core.conversation import Conversation, Refusal
from llmstub.core.text import shorten
from llmstub.script import player
from llmstub.script.model import Played, Script
from llmstub.script.player import Move, Place
from llmstub.server.incoming import Incoming
from llmstub.server.plan import Plan, failure_plan, simple
from llmstub.server.staging import stage

NO_RETRY = {"x-should-retry": "false"}

_PLANS_KEPT = 256
_LARGEST_KEPT = 1 << 16


class Outcome:
    __slots__ = ("allow", "fields", "place", "plan", "played")

    plan: Plan

    def __init__(self, place: Place, allow: frozenset[str]) -> None:
        self.place, self.allow = place, allow
        self.played: Played | None = None
        self.fields: dict[str, Any] = {"index": None}
        """Its keys in the log line."""

    def find(self, kind: str, code: str, message: str) -> None:
        """Record one of the ``problems`` or ``warnings``, unless the script waives it."""
        found = self.fields.setdefault("waived" if code in self.allow else kind, [])
        if (finding := {"code": code, "message": shorten(message, 4000)}) not in found:
            found.append(finding)

    def fail(self, incoming: Incoming, failure: Failure) -> Outcome:
        self.plan = failure_plan(incoming.dialect, failure, NO_RETRY)
        return self


class Decider:
    def __init__(self, script: Script) -> None:
        self.script = script
        self._plans: dict[Hashable, Plan] = {}

    def decide(self, place: Place, incoming: Incoming) -> Outcome:
        script, conversation = self.script, incoming._conversation
        outcome = Outcome(place, script.allow)
        if refused := incoming.refused:
            # An agent that is killed while it sends has done nothing wrong.
            kind = "warnings" if incoming.code == "request_incomplete" else "problems"
            outcome.find(kind, incoming.code, refused.message)
            failure = Failure(None, refused.status, refused.message, refused.param)
            return outcome.fail(incoming, failure)
        assert incoming.route and conversation
        if respond := incoming.route.respond:
            outcome.plan = simple(200, fastjson.dumps(respond(conversation)), {})
            return outcome
        refusals = checks.refusals(conversation, incoming.dialect.rules)
        if refusals and (first := self._enforced(refusals, outcome)):
            failure = Failure(None, 400, first.message, first.param, first.provider_code)
            return outcome.fail(incoming, failure)
        if (window := script.context_window) and (
            tokens := conversation.estimate_tokens()
        ) > window:
            return outcome.fail(incoming, Failure("context_length", tokens=tokens, window=window))
        move = player.choose(script, place, incoming, conversation)
        for problem in move.problems:
            outcome.find("problems", problem["code"], problem["message"])
        if move.played is None:
            told = " ".join(problem["message"] for problem in move.problems)
            failure = Failure(message=f"llmstub: {told}", code=move.problems[0]["code"])
            return outcome.fail(incoming, failure)
        self._play(move, move.played, incoming, conversation, outcome)
        return outcome

    def _enforced(self, refusals: Iterable[Refusal], outcome: Outcome) -> Refusal | None:
        """Records the first refusal of each code, and returns the one to answer with, if any."""
        first, told = None, set()
        for refusal in refusals:
            if refusal.code not in told:
                told.add(refusal.code)
                strict = self.script.strict and refusal.code not in self.script.allow
                enforced = strict or refusal.always
                outcome.find("problems" if enforced else "warnings", refusal.code, refusal.message)
                first = first or (refusal if enforced else None)
        return first

    def _play(
        self, move: Move, played: Played, incoming: Incoming, asked: Conversation, outcome: Outcome
    ) -> None:
        dialect, fields = incoming.dialect, outcome.fields
        # A Responses id holds the turn, which the stamp already depends on.
        key = (played, move.stamp, dialect, asked.model, asked.stream, asked.choices, asked.options)
        if (plan := self._plans.get(key)) is None:
            plan = stage(played, self.script, move.stamp, dialect, asked)
            size = len(asked.model) + sum(len(p) if type(p) is bytes else 64 for p in plan.parts)
            if move.reusable and size < _LARGEST_KEPT:
                if len(self._plans) >= _PLANS_KEPT:
                    self._plans.clear()
                self._plans[key] = plan
        outcome.plan, outcome.played, outcome.place = plan, played, move.place
        if move.rule is None:
            fields["index"], fields["position"] = move.index, move.position
        else:
            fields["rule"] = move.rule
        if plan.usage:
            fields["usage"] = plan.usage[:2]
        for sentence in plan.unapplied:
            outcome.find("warnings", "step_not_applicable", f"For this call, {sentence}.")
        for call in played.calls:
            if not asked.offers(call.name):
                offered = shorten(", ".join(tool.name for tool in asked.tools)) or "no tools"
                message = f"The step calls the tool {call.name!r}; the request offers {offered}."
                outcome.find("warnings", "tool_not_offered", message)
