"""What the stub answers, in words that belong to no provider."""

import re
from collections.abc import Collection, Sequence, Sized
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from llmstub.core import limits
from llmstub.core.conversation import ToolCall

# This is 2026-01-01T00:00:00Z. An answer never shows the real clock.
CREATED = 1767225600

# A stamp is a run of hex digits that every generated id of one answer holds.
STAMP_LENGTH = 20

# A dialect that has no word for one of the rarer finish reasons sends the one beside it.
_NEAREST_FINISH = {
    "stop_sequence": "stop",
    "pause_turn": "stop",
    "model_context_window_exceeded": "length",
    "malformed_function_call": "stop",
}

_WORD = re.compile(r"\s*\S{1,24}|\s+")
_ARGUMENT_PIECE = 12


class Usage(NamedTuple):
    prompt: int = 10
    completion: int = 5
    cached: int = 0
    """The part of ``prompt`` that was read from a cache."""
    reasoning: int = 0
    """The part of ``completion`` that was spent on reasoning."""


class Part(NamedTuple):
    """The reasoning, the text or one tool call of an answer."""

    kind: Literal["reasoning", "text", "call"]
    text: str
    """For a call, its arguments."""
    pieces: Sequence[str]
    """The text as a stream delivers it."""
    call_index: int = 0


@dataclass(frozen=True)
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
    history_tokens: int = 0
    """The size of the history up to its end, if a later call that refers to it must know that."""

    def call_id(self, prefix: str, stamp: str, index: int, choice: int = 0) -> str:
        return self.calls[index].id or generated_id(prefix, stamp, index, choice)

    @property
    def common_finish(self) -> str:
        """The finish reason as one of the four that every dialect has."""
        return _NEAREST_FINISH.get(self.finish_reason, self.finish_reason)

    @cached_property
    def parts(self) -> list[Part]:
        """The parts in the order in which they are sent."""
        parts = [
            Part("call", call.arguments, self._argument_pieces(call.arguments), index)
            for index, call in enumerate(self.calls)
        ]
        if self.text is not None:
            pieces = _WORD.findall(self.text) if self.chunks is None else self.chunks
            position = len(parts) if "text_after_tools" in self.quirks else 0
            parts.insert(position, Part("text", self.text, pieces))
        if self.reasoning:
            parts.insert(0, Part("reasoning", self.reasoning, _WORD.findall(self.reasoning)))
        return parts

    @property
    def text_pieces(self) -> list[str]:
        return [piece for part in self.parts if part.kind == "text" for piece in part.pieces]

    @property
    def filled_parts(self) -> list[Part]:
        """The parts without an empty text, for a provider that refuses one in a history."""
        return [part for part in self.parts if part.kind != "text" or part.text]

    def _argument_pieces(self, arguments: str) -> list[str]:
        if "whole_tool_calls" in self.quirks:
            return [arguments]
        starts = range(0, len(arguments), _ARGUMENT_PIECE)
        return [arguments[start : start + _ARGUMENT_PIECE] for start in starts]


def usual_finish(calls: Sized) -> str:
    return "tool_calls" if calls else "stop"


def generated_id(prefix: str, stamp: str, index: int = 0, choice: int = 0) -> str:
    # What differs between parallel calls comes first, because some frameworks shorten ids.
    serial = (int(stamp[-4:], 16) + index + choice * limits.PARALLEL_CALLS) % 0x10000
    return f"{prefix}{serial:04x}{stamp}"


def short_id(stamp: str, index: int = 0) -> str:
    """An id of nine digits. It has room only for a stamp's start, and so for no bookmark."""
    return f"{(int(stamp[-3:], 16) + index) % 0x1000:03x}{stamp[:6]}"


def is_made_from(issued_id: str, stamp: str) -> bool:
    return stamp in issued_id or issued_id[3:] == stamp[:6]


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
