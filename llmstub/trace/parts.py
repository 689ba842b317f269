"""A request as parts, and which parts of one request another lacks.

Agents split, join and reorder messages without changing what they say. So where only the meaning
matters, as across a restart, requests are compared part by part, and an added part is no change.
"""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from llmstub.core.answer import Answer
from llmstub.core.conversation import Message, ToolCall
from llmstub.core.text import quote, shared_start
from llmstub.dialects import signatures
from llmstub.engine.echoes import AssistantText, Likeness, likeness, squeezed
from llmstub.script.model import ResolvedStep

_MARGIN = 30
_SHOWN = 120


class Part(NamedTuple):
    """One text or attachment of a message, or a whole tool result."""

    role: str
    text: str
    tool: str = ""
    call_id: str = ""
    slot: Hashable = None
    """For a result, which call it answers, in a form that does not depend on the call's id."""


def parts_of(message: Message) -> list[Part]:
    if message.role == "tool":
        return [result_of(message)]
    texts = (*(message.parts or [message.text]), *message.attachments)
    return [Part(message.role, text) for text in texts if text.strip()]


def result_of(message: Message, tool: str = "a tool", slot: Hashable = None) -> Part:
    text = "\n".join((message.text, *message.attachments))
    return Part("tool", text, tool, message.tool_call_id or "", slot)


class Parts:
    """All the parts of one request. Those of a role are read when they are first asked for."""

    def __init__(self, read: Callable[[str], Iterable[Part]]) -> None:
        self._read = read
        self._by_role: dict[str, list[Part]] = {}
        self._said: dict[str, set[tuple[str, Hashable]]] = {}

    def of(self, role: str) -> list[Part]:
        if role not in self._by_role:
            self._by_role[role] = list(self._read(role))
        return self._by_role[role]

    def texts(self, role: str) -> list[str]:
        return [part.text for part in self.of(role)]

    def __contains__(self, part: Part) -> bool:
        if part.role not in self._said:
            self._said[part.role] = {(each.text, each.slot) for each in self.of(part.role)}
        return (part.text, part.slot) in self._said[part.role]

    def has_like(self, part: Part) -> bool:
        return part in self or any(is_refreshed(part.text, text) for text in self.texts(part.role))

    def lacking(self, wanted: Iterable[Part], source: "Parts") -> Iterator["Loss"]:
        """Those of the wanted parts of ``source`` that are not here, even inside a longer text."""
        for part in wanted:
            if part in self:
                continue
            if part.role == "tool":
                others = [
                    other.text
                    for other in self.of("tool")
                    if other.call_id == part.call_id or other.slot == part.slot
                ]
                if not any(squeezed(part.text) in squeezed(text) for text in others):
                    yield Loss(part, others[-1] if others else None)
            elif not stands_in(part.text, "\n".join(self.texts(part.role))):
                new = (other.text for other in self.of(part.role) if other not in source)
                yield Loss(
                    part, next((text for text in new if is_refreshed(part.text, text)), None)
                )


class Loss(NamedTuple):
    part: Part
    now: str | None
    """What has its place: another result of the same call, or a text with most of its words."""


class Returned:
    """Assistant messages in a row, which are what came back of an answer, or the agent's own."""

    def __init__(self, messages: Sequence[Message]) -> None:
        self.calls = [call for message in messages for call in message.tool_calls]
        self._messages = messages
        self._texts = [text for message in messages for text in message.parts or [message.text]]
        self._reasoning = "".join(message.reasoning for message in messages)
        self._signature = "".join(message.signature for message in messages)

    @cached_property
    def _text(self) -> AssistantText:
        return AssistantText(Message("assistant", "", parts=self._texts))

    def has_text(self, played: ResolvedStep) -> bool:
        return bool(played.answer.text) and self._text.holds(played.step, played.answer)

    def has_only_text(self, answer: Answer) -> bool:
        text = "".join(message.text for message in self._messages)
        return text.split() == (answer.text or "").split()

    def whole_parts(self, played: ResolvedStep) -> list[str]:
        """Which parts of an answer it has, given that it is that answer."""
        reasoning = squeezed(played.answer.reasoning or "")
        found = {
            "text": self.has_text(played),
            "tool call": bool(played.answer.calls),
            "reasoning": reasoning and reasoning in squeezed(self._reasoning),
            "signature": signatures.is_own(self._signature),
        }
        return [part for part, is_whole in found.items() if is_whole]

    def in_place_of(self, part: str, text: str) -> str | None:
        """What it has for a part of an answer, unless that is only a piece of it, or a note."""
        if part == "signature":
            return self._signature or None
        others = {"text": ["\n".join(self._texts), *self._texts], "reasoning": [self._reasoning]}
        for other in others.get(part, ()):
            if not squeezed(text).startswith(squeezed(other)) and is_refreshed(text, other):
                return other
        return None


def closest(played: ResolvedStep, echo: ToolCall) -> Likeness:
    """How like the nearest of an answer's calls a returned one is."""
    found = {likeness(played.step, call, echo) for call in played.answer.calls}
    return next((each for each in ("same", "whole", "piece") if each in found), "altered")


# Texts, as a reader would compare them


@lru_cache(maxsize=256)
def words(text: str) -> list[str]:
    """The words of a text, without those that hold a digit or look like an id."""
    return [word for word in re.findall(r"\w+", text) if not re.search(r"\d|^[a-f]{6,}$", word)]


def stands_in(text: str, whole: str) -> bool:
    """Whether a text is within another, whatever its spacing. Order 7 is not within order 77."""
    if squeezed(text) not in squeezed(whole):
        return False
    return set(re.findall(r"\d+", text)) <= set(re.findall(r"\d+", whole))


def is_refreshed(old: str, new: str) -> bool:
    """Whether at least half of the old text's words remain, digits aside."""
    old_words = set(words(old))
    if not old_words:
        return not words(new)
    return 2 * len(old_words & set(words(new))) >= len(old_words)


def contrast(old: str, new: str) -> str:
    """Both texts, each from a little before they first differ to a little after they last do."""
    start = shared_start(old, new)
    end = shared_start(old[start:][::-1], new[start:][::-1])
    return f"it was {_excerpt(old, start, end)} and is now {_excerpt(new, start, end)}"


def _excerpt(text: str, same_start: int, same_end: int) -> str:
    start = max(0, same_start - _MARGIN)
    stop = min(len(text) - same_end + _MARGIN, start + _SHOWN)
    return quote(f"{'…' if start else ''}{text[start:stop]}{'…' if stop < len(text) else ''}")
