"""A loaded script, and its steps as they are played. ``loader`` builds one; it never changes."""

import re
from bisect import bisect_right
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from hashlib import blake2b
from itertools import accumulate
from typing import Any

from pydantic import ValidationError

from llmstub.core import jsontext
from llmstub.core.answer import Answer, Usage, usual_finish
from llmstub.core.conversation import Conversation, ToolCall, estimate_tokens
from llmstub.core.cursor import MAIN
from llmstub.core.match import Match, Matchable
from llmstub.script.schema import (
    ANY_TEXT,
    Advance,
    Call,
    EffectRule,
    ScriptKeys,
    Step,
    Then,
    Tokens,
    UsageSpec,
)

# HTTP calls these safe: they change nothing. So such a request is neither a call nor an effect.
READ_METHODS = ("GET", "HEAD", "OPTIONS")
_SIDE_CALLS = {"when": {"has_tools": False}, "auto": True}
# Most steps of a long script play once, and keeping them all only busies the garbage collector.
_MOST_RESOLVED = 256


@dataclass(frozen=True)
class ResolvedStep:
    """A step as it is played and logged, with all that the script alone decides worked out."""

    step: Step
    """The step, with ``finish`` decided and its captures filled in."""
    answer: Answer
    estimates_usage: bool
    calls_digest: str

    def answer_to(self, conversation: Conversation) -> Answer:
        answer = self.answer
        if not self.estimates_usage:
            return answer
        reasoning = estimate_tokens(len(answer.reasoning or ""))
        usage = Usage(conversation.estimate_tokens(), self.estimate_tokens(), 0, reasoning)
        return replace(answer, usage=usage)

    def estimate_tokens(self) -> int:
        answer = self.answer
        size = len(answer.text or "")
        size += sum(len(call.name) + len(call.arguments) for call in answer.calls)
        return estimate_tokens(size) + estimate_tokens(len(answer.reasoning or ""))


def resolve(step: Step, usage: UsageSpec | None = None, quirks: Sequence[str] = ()) -> ResolvedStep:
    """``usage`` and ``quirks`` are the script's own."""
    calls = _calls(step)
    all_quirks = {*step.quirks, *quirks}
    usage = step.usage or usage
    has_usage = "no_usage" not in all_quirks
    answer = Answer(
        text=_text(step, calls),
        reasoning=step.reasoning,
        calls=calls,
        is_refusal=step.refusal is not None,
        finish_reason=step.finish_reason or usual_finish(calls),
        usage=_usage(usage) if has_usage else None,
        chunks=step.chunks,
        quirks=all_quirks,
    )
    called = ascii([(call.name, call.arguments) for call in calls])
    digest = blake2b(called.encode(), digest_size=8).hexdigest()
    return ResolvedStep(step, answer, has_usage and usage == "estimate", digest)


def as_played(keys: Mapping[str, Any]) -> Step:
    """The step with these keys, which come from a checked step and may hold any text."""
    return Step.model_validate(keys, context=ANY_TEXT)


def logged_step(keys: Mapping[str, Any] | None) -> ResolvedStep:
    """The step of a log line. One that this version cannot read counts as an empty answer."""
    try:
        return resolve(as_played(keys or {}))
    except ValidationError:
        return resolve(as_played({}))


def with_finish_decided(step: Step, as_tool: bool) -> Step:
    keys = dict(step.answer_keys)
    text = keys.pop("finish")
    if as_tool:
        return as_played({"tool": "finish", "args": {"message": text}, **keys})
    return as_played({"reply": text, **keys})


def with_captures(step: Step, values: Mapping[str, str]) -> Step:
    def fill(text: str) -> str:
        return re.sub(r"\$\{([\w-]+)\}", lambda found: values.get(found[1], found[0]), text)

    return as_played(jsontext.with_texts(step.answer_keys, fill))


def _calls(step: Step) -> list[ToolCall]:
    calls: Sequence[Step | Call] = [step] if step.tool is not None else step.tools or []
    return [ToolCall(call.id or "", call.tool or "", _arguments(call.args)) for call in calls]


def _arguments(args: dict[str, Any] | str) -> str:
    return args if isinstance(args, str) else jsontext.dumps(args)


def _text(step: Step, calls: Sequence[ToolCall]) -> str | None:
    if step.refusal is not None:
        return step.refusal
    if step.chunks is not None:
        return "".join(step.chunks)
    if "json" in step.written:
        return jsontext.dumps(step.json_value)
    if step.reply is None and not calls:
        return ""
    return step.reply


def _usage(usage: UsageSpec | None) -> Usage:
    if isinstance(usage, Tokens):
        return Usage(usage.prompt, usage.completion, usage.cached, usage.reasoning)
    if isinstance(usage, list):
        return Usage(*usage)
    return Usage()


class StepSequence:
    """Steps that play in order: the script's own, or those of one of its agents.

    A position counts steps from 0 with each ``repeat`` written out, and may lie past the end.
    """

    def __init__(
        self, agent: str, when: Match | None, steps: Sequence[Step], then: Then, advance: Advance
    ) -> None:
        self.agent = agent
        self.when = when
        self.steps = steps
        self.then = then
        self.advance = advance
        self.starts = [0, *accumulate(step.repeat for step in steps)]
        self.length = self.starts.pop()

    def within(self, position: int) -> int | None:
        """The position whose step plays there, going by ``then``, or None if no step does."""
        if position < self.length:
            return position
        if self.then == "fail" or not self.length:
            return None
        return position % self.length if self.then == "loop" else self.length - 1

    def index_at(self, position: int) -> int | None:
        """Which of the written steps plays at a position."""
        within = self.within(position)
        return None if within is None else bisect_right(self.starts, within) - 1

    @cached_property
    def answers(self) -> list[list[Answer]]:
        """For each written step, the answers that it can give. A ``finish`` step has two."""
        answers = []
        for step in self.steps:
            forms = [step]
            if step.finish is not None:
                forms = [with_finish_decided(step, as_tool) for as_tool in (False, True)]
            answers.append([resolve(form).answer for form in forms])
        return answers


def _fits(pattern: str, method: str, name: str) -> bool:
    """Whether a key of ``effects`` fits a request. With no method, it fits any but a read."""
    wanted, glob = method_and_glob(pattern)
    is_read = method in READ_METHODS
    fits_method = wanted == method.replace("HEAD", "GET") or not (wanted or is_read)
    return fits_method and (name == glob or fnmatchcase(name, glob))


def method_and_glob(pattern: str) -> tuple[str, str]:
    method, _, glob = pattern.partition(" ")
    if method not in ("GET", "OPTIONS", "POST", "PUT", "PATCH", "DELETE"):
        method, glob = "", pattern
    return method, glob.strip("/ ")


class Script(ScriptKeys):
    @cached_property
    def sequences(self) -> list[StepSequence]:
        """Those of the agents in their order, and last the script's own."""
        agents = []
        for name, agent in self.agents.items():
            then, advance = agent.then or self.then, agent.advance or self.advance
            agents.append(StepSequence(name, agent.when, agent.steps, then, advance))
        return [*agents, StepSequence(MAIN, None, self.steps, self.then, self.advance)]

    def sequence_for(self, request: Matchable) -> StepSequence:
        for sequence in self.sequences:
            if sequence.when and sequence.when.matches(request):
                return sequence
        return self.sequences[-1]

    @property
    def length(self) -> int:
        """The number of the script's own steps, with each ``repeat`` written out."""
        return self.sequences[-1].length

    @cached_property
    def all_rules(self) -> list[Step]:
        if self.side_calls:
            return [*self.rules, Step.model_validate(_SIDE_CALLS)]
        return self.rules

    def fingerprint(self, without: Collection[str]) -> str:
        """It is the same for scripts that differ only in those options, or in spelling defaults."""
        fields = ScriptKeys.model_fields
        kept = {key: value for key, value in self.written.items() if value != fields[key].default}
        text = ascii([(key, kept[key]) for key in sorted(kept.keys() - {*without, "description"})])
        return blake2b(text.encode(), digest_size=16).hexdigest()

    def has_same_rules_as(self, other: "Script") -> bool:
        ours = [rule.written for rule in self.all_rules]
        return ours == [rule.written for rule in other.all_rules]

    @cached_property
    def all_steps(self) -> list[Step]:
        """Every step and rule that is written in the script."""
        return [*(step for sequence in self.sequences for step in sequence.steps), *self.rules]

    @cached_property
    def _resolved(self) -> dict[tuple[int, bool], tuple[Step, ResolvedStep]]:
        """By a step's id. The step is kept too, so that no other object can get that id."""
        return {}

    def resolve(self, step: Step, offers_finish: bool) -> ResolvedStep:
        """One of this script's steps as it is played."""
        key = id(step), offers_finish
        if (kept := self._resolved.get(key)) is None:
            if len(self._resolved) >= _MOST_RESOLVED:
                self._resolved.clear()
            played = step if step.finish is None else with_finish_decided(step, offers_finish)
            kept = self._resolved[key] = step, resolve(played, self.usage, self.quirks)
        return kept[1]

    @cached_property
    def matches_fields(self) -> bool:
        matches = [match for step in self.all_steps for match in (step.when, step.expect)]
        matches += [sequence.when for sequence in self.sequences]
        return any(match and "field" in match.given for match in matches)

    def effect_rule(self, method: str, name: str) -> EffectRule:
        """Each key as the first entry that fits has it. One with no glob comes first."""
        fitting = [item for item in self._effect_rules.items() if _fits(item[0], method, name)]
        fitting.sort(key=lambda item: not item[0].endswith(name))
        keys = {key: value for _, rule in reversed(fitting) for key, value in rule.written.items()}
        return EffectRule.model_validate(keys)

    @property
    def _effect_rules(self) -> dict[str, EffectRule]:
        return self.effects or {}

    @cached_property
    def effect_times(self) -> dict[str, int]:
        rules = {} if "effect_count" in self.allow else self._effect_rules
        return {pattern: rule.times for pattern, rule in rules.items() if rule.times is not None}

    def effects_counted_for(self, method: str, name: str) -> tuple[str, ...]:
        return tuple(pattern for pattern in self.effect_times if _fits(pattern, method, name))

    def notes(self) -> Iterator[str]:
        """Sentences about what is valid, but seldom meant."""
        for number, rule in enumerate(self.rules, 1):
            if rule.when and rule.when.given.get("path", "").endswith("/models"):
                yield f"Rule {number} will not play for the list of models; no script does."
        for sequence in self.sequences:
            if not sequence.steps or sequence.then != "last":
                continue
            last = sequence.steps[-1]
            if last.tools or last.tool not in (None, "finish"):
                whose = f" of the agent {sequence.agent!r}" if sequence.agent else ""
                yield (
                    f"The last step{whose} calls a tool and plays again on every later call, so an "
                    "agent will loop until it gives up. End with finish or reply, or set "
                    "then: fail."
                )
