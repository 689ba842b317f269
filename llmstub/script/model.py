"""A loaded script: checked data, with all that a call needs worked out beforehand."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from hashlib import blake2b
from itertools import accumulate
from typing import Any

from llmstub.core import fastjson, jsontext
from llmstub.core.answer import Answer, Usage, usual_finish
from llmstub.core.conversation import Conversation, ToolCall, estimate_tokens, texts_of
from llmstub.core.match import Match

CONTROL_KEYS = ("repeat", "expect", "capture", "when", "times", "chance")


class Played:
    """A step as it is played and logged: ``finish`` decided, captures filled in."""

    def __init__(self, keys: dict[str, Any]) -> None:
        self.keys = keys
        self.logged = fastjson.dumps(keys)
        self.calls = calls_of(keys)
        called = ascii([(call.name, call.arguments) for call in self.calls])
        self.signature = blake2b(called.encode(), digest_size=8).hexdigest()

    def answer(self, conversation: Conversation, script: Script, stamp: str) -> Answer:
        keys = self.keys
        text = jsontext.dumps(keys["json"]) if "json" in keys else keys.get("reply")
        if "refusal" in keys or "chunks" in keys:
            text = keys.get("refusal") or "".join(keys["chunks"])
        answer = Answer(
            text="" if text is None and not self.calls else text,
            reasoning=keys.get("reasoning"),
            calls=self.calls,
            is_refusal="refusal" in keys,
            finish_reason=keys.get("finish_reason", usual_finish(self.calls)),
            chunks=keys.get("chunks"),
            quirks={*keys.get("quirks", ()), *script.quirks},
            stamp=stamp,
        )
        if "no_usage" in answer.quirks:
            return answer
        return replace(answer, usage=_usage(keys.get("usage", script.usage), conversation, answer))


def calls_of(keys: dict[str, Any]) -> list[ToolCall]:
    return [
        ToolCall(call.get("id", ""), call["tool"], _arguments(call.get("args", {})))
        for call in ([keys] if "tool" in keys else keys.get("tools", []))
    ]


def _arguments(args: Any) -> str:
    return args if isinstance(args, str) else jsontext.dumps(args)


def _usage(usage: Any, conversation: Conversation, answer: Answer) -> Usage:
    if usage != "estimate":
        return Usage(**usage) if isinstance(usage, dict) else Usage(*usage)
    reasoning = estimate_tokens(len(answer.reasoning or ""))
    size = len(answer.text or "") + sum(len(c.name) + len(c.arguments) for c in answer.calls)
    return Usage(conversation.estimate_tokens(), estimate_tokens(size) + reasoning, 0, reasoning)


class Step:
    """A step or a rule."""

    def __init__(self, data: dict[str, Any]) -> None:
        self.repeat: int = data.get("repeat", 1)
        self.times: int | None = data.get("times")
        self.chance: float | None = data.get("chance")
        self.when = Match(data["when"]) if "when" in data else None
        self.expect = Match(data["expect"]) if "expect" in data else None
        self.captures: dict[str, dict[str, Any]] = {
            name: {"regex": capture} if isinstance(capture, str) else capture
            for name, capture in data.get("capture", {}).items()
        }
        self.keys = {key: value for key, value in data.items() if key not in CONTROL_KEYS}
        self._played: dict[bool, Played] = {}

    def captured(self, conversation: Conversation) -> dict[str, str]:
        """The value of each capture that finds one."""
        texts = [text for message in conversation.messages for text in texts_of(message)]
        values = {}
        for name, capture in self.captures.items():
            hits = (hit[1] for text in texts for hit in re.finditer(capture["regex"], text))
            found = [hit for hit in hits if hit is not None]
            nth = capture.get("nth", -1)
            if abs(nth) <= len(found):
                values[name] = found[nth - 1 if nth > 0 else nth]
        return values

    def played(self, conversation: Conversation, values: dict[str, str] | None) -> Played:
        as_tool = "finish" in self.keys and conversation.offers("finish")
        if values:
            return Played(_filled(self._decided(as_tool), values))
        if as_tool not in self._played:
            self._played[as_tool] = Played(self._decided(as_tool))
        return self._played[as_tool]

    def _decided(self, as_tool: bool) -> dict[str, Any]:
        keys = dict(self.keys)
        if (text := keys.pop("finish", None)) is None:
            return keys
        return (
            {"tool": "finish", "args": {"message": text}} if as_tool else {"reply": text}
        ) | keys


def _filled(value: Any, values: dict[str, str]) -> Any:
    if isinstance(value, str):
        return re.sub(r"\$\{([\w-]+)\}", lambda found: values.get(found[1], found[0]), value)
    if isinstance(value, dict):
        return {_filled(key, values): _filled(item, values) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, values) for item in value]
    return value


class Script:
    """Build one with ``script.loader``, which checks ``data`` first."""

    def __init__(self, data: dict[str, Any]) -> None:
        self.data = data
        self.steps = [Step(step) for step in data.get("steps", [])]
        self.rules = [Step(rule) for rule in data.get("rules", [])]
        self.then: str = data.get("then", "last")
        self.by_turn: bool = data.get("advance") == "turn"
        self.strict: bool = data.get("strict", False)
        self.seed: int = data.get("seed", 0)
        self.allow: frozenset[str] = frozenset(data.get("allow", ()))
        self.context_window: int | None = data.get("context_window")
        self.usage: Any = data.get("usage", ())
        self.quirks: list[str] = data.get("quirks", [])
        self.ends = list(accumulate(step.repeat for step in self.steps))
        self.length = self.ends[-1] if self.ends else 0

    @cached_property
    def matches_fields(self) -> bool:
        matches = (m for step in self.steps + self.rules for m in (step.when, step.expect) if m)
        return any("field" in match.given for match in matches)

    def notes(self) -> Iterator[str]:
        """What is valid, but seldom meant."""
        last = self.steps[-1].keys if self.steps else {}
        if self.then == "last" and last.get("tool") != "finish" and last.keys() & {"tool", "tools"}:
            yield (
                "The last step calls a tool and plays again on every later call, so an agent will "
                "loop until it gives up. End with finish or reply, or set then: fail."
            )
