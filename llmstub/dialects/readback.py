"""What a dialect must do for ``record`` and ``import``: read its provider's answers back.

An answer is read here directly, and not by the parser of requests, which keeps only what checks
and matches need.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from itertools import groupby
from typing import Any, Literal, NamedTuple

from llmstub.core import jsontext
from llmstub.core.answer import Answer, Usage, usual_finish
from llmstub.core.conversation import ToolCall
from llmstub.core.text import quote
from llmstub.dialects.framing import Framing, ServerSentEvents
from llmstub.dialects.shapes import Json, objects

# A stream that broke has none either, and there its fault says so already.
NO_STOP_REASON = "that the answer gave no stop reason: the replay gives one"

_Kind = Literal["reasoning", "text", "call"]
_USUAL_ORDER: tuple[_Kind, ...] = ("reasoning", "text", "call")


class Reading(NamedTuple):
    answer: Answer
    left_out: list[str]
    """Each is a phrase that can follow "left out:"."""


class AnswerBuilder:
    """It is given the parts of one answer in the order in which the provider sent them."""

    def __init__(self) -> None:
        self.calls: list[ToolCall] = []
        self.quirks: list[str] = []
        self.usage: Usage | None = None
        self.finish_reason: str | None = None
        self.is_refusal = False
        self._blocks: dict[_Kind, list[list[str]]] = {"reasoning": [], "text": []}
        self._order: list[_Kind] = []
        self._left_out: list[str] = []

    @property
    def has_text(self) -> bool:
        return bool(self._blocks["text"])

    def add_text(self, text: Any, continues: bool = False) -> None:
        """With ``continues``, it is one block with any text that came just before it."""
        self._add("text", text, continues)

    def add_reasoning(self, text: Any, continues: bool = False) -> None:
        self._add("reasoning", text, continues)

    def add_refusal(self, text: Any) -> None:
        self.is_refusal = self.is_refusal or bool(text)
        self.add_text(text)

    def _add(self, kind: _Kind, text: Any, continues: bool) -> None:
        if text is None or text == "":
            return
        if type(text) is not str:
            raise TypeError(f"its {kind} is not a string")
        if not continues or self._order[-1:] != [kind]:
            self._blocks[kind].append([])
            self._order.append(kind)
        self._blocks[kind][-1].append(text)

    def add_call(self, call: ToolCall) -> None:
        if type(call.name) is not str or type(call.arguments) is not str:
            raise TypeError("the name or the arguments of a call are not a string")
        if not call.name:
            self.leave_out("that a call had no name: it is replayed as 'unnamed'")
            call.name = "unnamed"
        self.calls.append(call)
        self._order.append("call")

    def add_function_call(self, name: Any, arguments: Any) -> None:
        """The arguments are a JSON value, or the text of one, as a stream's pieces add up to."""
        text = arguments if type(arguments) is str else jsontext.dumps(arguments)
        self.add_call(ToolCall("", name, text))

    def leave_out(self, what: str) -> None:
        self._left_out.append(what)

    def leave_out_type(self, noun: str, kind: Any) -> None:
        self.leave_out(f"{noun} of type {quote(str(kind), 60)}")

    def leave_out_fields(self, holder: Json, where: str, known: Collection[str]) -> None:
        """Name each field that holds something and is not known, so that a new one shows too."""
        for key, value in holder.items():
            if key not in known and holds_something(value):
                self.leave_out(f"the field {quote(key, 60)} of {where}")

    def leave_out_named(self, holder: Json, where: str, *keys: str) -> None:
        self.leave_out_fields({key: holder.get(key) for key in keys}, where, known=())

    def leave_out_choices(self, count: int) -> None:
        if count > 1:
            self.leave_out(f"all but the first of {count} choices")

    def end_with(self, word: Any, reasons: Mapping[str, str | None], nearest: str = "") -> None:
        """``reasons`` maps the provider's words to ours, or to None for the usual reason."""
        if not word:
            self.leave_out(NO_STOP_REASON)
        elif word in reasons:
            self.finish_reason = reasons[word]
        else:
            self.finish_reason = nearest or usual_finish(self.calls)
            said = quote(str(word), 60)
            self.leave_out(f"the stop reason {said}: it is replayed as {self.finish_reason}")

    def build(self, text_separator: str = "", reasoning_separator: str = "") -> Reading:
        text = self._joined("text", text_separator)
        reasoning = self._joined("reasoning", reasoning_separator)
        self._check_order()
        if self.is_refusal and self.calls:
            self.leave_out("that the text beside the calls was a refusal")
        answer = Answer(
            text,
            reasoning,
            self.calls,
            self.is_refusal,
            self.finish_reason or usual_finish(self.calls),
            self.usage,
            quirks=self.quirks,
        )
        return Reading(answer, list(dict.fromkeys(self._left_out)))

    def _joined(self, kind: _Kind, separator: str) -> str:
        blocks = self._blocks[kind]
        if len(blocks) > 1:
            self.leave_out(f"the breaks between {len(blocks)} {kind} blocks: they are joined")
        return separator.join(map("".join, blocks))

    def _check_order(self) -> None:
        order = [kind for kind, _ in groupby(self._order)]
        if order in (["call", "text"], ["reasoning", "call", "text"]):
            self.quirks.append("text_after_tools")
        elif order != [kind for kind in _USUAL_ORDER if kind in order]:
            self.leave_out("the order of its parts: a step has reasoning, then text, then calls")


def holds_something(value: Any) -> bool:
    if type(value) is dict:
        return any(map(holds_something, value.values()))
    return bool(value)


# What each dialect fills in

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
