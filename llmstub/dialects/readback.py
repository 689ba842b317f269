"""What a dialect must do for ``record`` and ``import``: read its provider's answers back.

An answer is read here directly, and not by the parser of requests, which keeps only what checks
and matches need.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Literal

from llmstub.dialects.framing import Framing, ServerSentEvents
from llmstub.dialects.reading import AnswerBuilder, Reading
from llmstub.dialects.shapes import Json, objects

# Chat ends a stream with this, and gateways add it to the streams of the other dialects.
DONE = b"[DONE]"

# An entry of a history comes from the model, from the agent, or from nobody who is known.
Author = Literal["model", "agent", "unknown"]

_AGENT_ROLES = ("user", "system", "developer", "tool", "function")


class Readback(ABC):
    # Answers

    def framing_of(self, content_type: str, start: bytes) -> Framing | None:
        """The framing of a provider's answer that begins so, or None if it is not a stream."""
        # Some servers name no type, and some cassettes are saved without their headers.
        begins_as_events = start[:100].lstrip().startswith((b"data:", b"event:", b": "))
        if "event-stream" in content_type or begins_as_events:
            return ServerSentEvents()
        return None

    @abstractmethod
    def read_answer(self, body: Json) -> Reading: ...

    @abstractmethod
    def assemble(self, events: list[Json]) -> Json:
        """The plain body that a stream, whole or not, adds up to."""

    @abstractmethod
    def ends_stream(self, data: Json | bytes) -> bool: ...

    def ends_answer(self, event: Json) -> bool:
        """Whether a client has the whole answer with this event, even if no other follows."""
        return self.ends_stream(event)

    def error_in(self, data: Json) -> Json | None:
        """The error in a body or event that came with status 200."""
        return data["error"] if type(data.get("error")) is dict else None

    def error_kind(self, error: Json) -> str | None:
        """The kind of an error whose type, code and message do not tell it from another."""
        return None

    # Saved conversations

    @abstractmethod
    def saved_history(self, saved: Json | list[Any]) -> Any:
        """The history in a saved request body or list, or None if that is not in this dialect."""

    def is_entry(self, value: Json) -> bool:
        """Whether an object in a transcript is something that a history holds."""
        return type(value.get("role")) is str

    def authors(self, history: list[Json]) -> list[Author]:
        return [author_by_role(entry.get("role")) for entry in history]

    def answer_id(self, entry: Json) -> str:
        """What the entries of one answer have in common, if they need not follow each other."""
        return ""

    @abstractmethod
    def read_turn(self, entries: list[Json]) -> Reading:
        """The answer that these entries of a history stand for."""


def saved_messages(saved: Json | list[Any], is_own: Callable[[Json], bool]) -> Any:
    """The history of an API that calls it ``messages``, if one of them is that API's own."""
    messages = saved.get("messages") if isinstance(saved, dict) else saved
    return messages if any(map(is_own, objects(messages))) else None


def read_entries(
    entries: list[Json], read: Callable[[Json, AnswerBuilder], None], separator: str = ""
) -> Reading:
    builder = AnswerBuilder()
    for entry in entries:
        read(entry, builder)
    return builder.build(separator, separator)


def author_by_role(role: Any, model_role: str = "assistant") -> Author:
    if role == model_role:
        return "model"
    return "agent" if role in _AGENT_ROLES else "unknown"
