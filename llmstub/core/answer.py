"""What the stub answers, in words that belong to no provider."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence, Sized
from dataclasses import dataclass
from typing import NamedTuple

from llmstub.core import limits
from llmstub.core.conversation import ToolCall

CREATED = 1767225600  # 2026-01-01T00:00:00Z: an answer never shows the clock.
STAMP_LENGTH = 20

_PIECE = re.compile(r"\s*\S{1,24}|\s+")


class Usage(NamedTuple):
    prompt: int = 10
    completion: int = 5
    cached: int = 0
    """The part of ``prompt`` that was read from a cache."""
    reasoning: int = 0
    """The part of ``completion`` that was spent on reasoning."""


@dataclass(slots=True)
class Answer:
    text: str | None = None
    reasoning: str | None = None
    calls: Sequence[ToolCall] = ()
    """A call whose id is empty gets one from ``call_id``."""
    is_refusal: bool = False
    finish_reason: str = "stop"
    usage: Usage | None = None
    chunks: Sequence[str] | None = None
    quirks: Collection[str] = ()
    stamp: str = "0" * STAMP_LENGTH
    """Hex digits that every generated id of this answer holds, and no id in the request does."""

    def call_id(self, prefix: str, index: int, choice: int = 0) -> str:
        return self.calls[index].id or generated_id(prefix, self.stamp, index, choice)

    def text_pieces(self) -> Sequence[str]:
        return self.chunks if self.chunks is not None else pieces(self.text or "")

    def argument_pieces(self, call: ToolCall) -> list[str]:
        if "whole_tool_calls" in self.quirks:
            return [call.arguments]
        return [call.arguments[at : at + 12] for at in range(0, len(call.arguments), 12)]

    def order(self) -> list[str | int]:
        """The parts as they are sent: ``"reasoning"``, ``"text"`` and the calls by index."""
        text: list[str | int] = ["text"] if self.text is not None else []
        calls: list[str | int] = list(range(len(self.calls)))
        rest = calls + text if "text_after_tools" in self.quirks else text + calls
        return ["reasoning", *rest] if self.reasoning else rest


def usual_finish(calls: Sized) -> str:
    return "tool_calls" if calls else "stop"


def generated_id(prefix: str, stamp: str, index: int = 0, choice: int = 0) -> str:
    # What differs between parallel calls comes first, because some frameworks shorten ids.
    serial = (int(stamp[-4:], 16) + index + choice * limits.PARALLEL_CALLS) % 0x10000
    return f"{prefix}{serial:04x}{stamp}"


def pieces(text: str) -> list[str]:
    """A word at a time, with the space before it, as a tokenizer would."""
    return _PIECE.findall(text)


class Failure(NamedTuple):
    """An error to answer with: a named ``kind``, or else a status and perhaps a message."""

    kind: str | None = None
    status: int = 400
    message: str | None = None
    param: str | None = None
    code: str | None = None
    model: str = ""
    tokens: int = 128_001
    window: int = 128_000
    retry_after: float | None = None
    request_id: str = "req_llmstub"
