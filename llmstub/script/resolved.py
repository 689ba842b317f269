"""A step as it is played and logged, with all that depends on the script alone worked out."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import Any

from pydantic import ValidationError

from llmstub.core import jsontext
from llmstub.core.answer import Answer, Usage, usual_finish
from llmstub.core.conversation import Conversation, ToolCall, estimate_tokens
from llmstub.script.schema import ANY_TEXT, Call, Step, Tokens, UsageSpec


@dataclass(frozen=True)
class ResolvedStep:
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
