"""A request taken apart, so that it can be compared with those of another run part by part."""

import json
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

from llmstub.core import jsontext
from llmstub.core.conversation import Message, ToolCall, full_name
from llmstub.engine.request import ParsedRequest
from llmstub.engine.stamps import read_bookmark
from llmstub.trace.diff import canonical


class Result(NamedTuple):
    call_id: str
    slot: Hashable
    """Which call it answers, in a form that is the same in every run."""
    position: int | None
    """The position of the step that made the call, if its id says."""
    tool: str
    text: str


@dataclass
class Sent:
    agent: str
    messages: list[Message]
    """The whole history, also where the request only refers to it."""
    tools: dict[str, str]
    parameters: dict[str, Any]
    """Each leaf under its path."""

    def texts(self, role: str) -> list[str]:
        """The parts of that role's messages, with an attachment as its digest."""
        parts = []
        for message in self.messages:
            if message.role == role:
                parts += [*(message.parts or [message.text]), *message.attachments]
        return [part for part in parts if part.strip()]

    def with_summarised(self, summarised: "Sent") -> "Sent":
        """The request with the messages that its summary stands for, which are not lost."""
        kept = set(self.texts("user"))
        gone = []
        for message in summarised.messages:
            if message.role == "user":
                # Some dialects join a user's messages, so they are compared part by part.
                parts = [part for part in message.parts or [message.text] if part not in kept]
                files = [file for file in message.attachments if file not in kept]
                gone.append(replace(message, text="\n".join(parts), parts=parts, attachments=files))
            elif message.role != "system" and message not in self.messages:
                gone.append(message)
        return replace(self, messages=gone + self.messages)

    @cached_property
    def prompt_words(self) -> set[str]:
        return {word for text in self.texts("system") + self.texts("user") for word in text.split()}

    @cached_property
    def calls(self) -> list[ToolCall]:
        return [call for message in self.messages for call in message.tool_calls]

    @cached_property
    def turns(self) -> list[Message]:
        """Each run of assistant messages as one, since splitting an answer counts for nothing."""
        turns = []
        for role, group in groupby(self.messages, lambda message: message.role):
            if role == "assistant":
                run = list(group)
                turn = Message(role, "\n".join(message.text for message in run))
                turn.parts = [part for message in run for part in message.parts or [message.text]]
                turn.tool_calls = [call for message in run for call in message.tool_calls]
                turn.reasoning = "".join(message.reasoning for message in run)
                turn.signature = "".join(message.signature for message in run)
                turns.append(turn)
        return turns

    def position_of(self, call: ToolCall) -> int | None:
        found = read_bookmark(call.id, self.agent)
        return found[1].next_position - 1 if found and found[1].is_step else None

    @cached_property
    def results(self) -> list[Result]:
        made: dict[str, Result] = {}
        seen: Counter[str] = Counter()
        results = []
        for message in self.messages:
            for call in message.tool_calls:
                slot: Hashable = call.name, canonical(call.arguments)
                if found := read_bookmark(call.id, self.agent):
                    slot = found[1].next_position, seen[found[0]]
                    seen[found[0]] += 1
                made[call.id] = Result(call.id, slot, self.position_of(call), call.name, "")
            if message.role == "tool":
                call_id = message.tool_call_id or ""
                result = made.get(call_id, Result(call_id, None, None, "a tool", ""))
                results.append(
                    result._replace(text="\n".join((message.text, *message.attachments)))
                )
        return results


def take_apart(
    request: ParsedRequest, agent: str, held: list[Message], neutral: Callable[[str], str]
) -> Sent:
    """``held`` is the history that it refers to. ``neutral`` hides the run's paths and ports."""
    conversation = request.conversation
    assert conversation
    own = [
        replace(message, text=neutral(message.text), parts=list(map(neutral, message.parts)))
        for message in conversation.messages
    ]
    tools = {
        full_name(tool.namespace, tool.name): neutral(
            f"{tool.description} {json.dumps(tool.schema, sort_keys=True)}"
        )
        for tool in conversation.tools
    }
    dialect = request.dialect
    given = {
        key: value
        for key, value in dialect.parameters_in(request.body).items()
        if key not in dialect.delivery_keys
    }
    parameters = {
        path: neutral(value) if isinstance(value, str) else value
        for path, value in _leaves(given | {"model": conversation.model}, "")
    }
    return Sent(agent, held + own, tools, parameters)


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(inner, f"{path}.{key}" if path else key)
    elif isinstance(value, list):
        yield path, jsontext.dumps(value)
    elif value is not None:
        yield path, value
