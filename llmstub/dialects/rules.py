"""Checks that several providers make, run on the neutral conversation.

A check yields the name of each mistake with its facts. A dialect lists the checks that its provider
makes, and words each mistake as the provider does. A mistake that it has no words for is accepted.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from llmstub.core.conversation import Conversation, Message, Refusal, Tool, ToolCall
from llmstub.dialects.models import Model, known_model
from llmstub.dialects.shapes import Json

Facts = dict[str, Any]
Mistake = tuple[str, Facts]


class Checked(NamedTuple):
    """A request that has been parsed, so its body has the shape that the parser demands."""

    conversation: Conversation
    body: Json
    path: str
    headers: Mapping[str, str]
    passed: int = 0
    """So many messages have passed in an earlier call. The next one is not a tool's result."""

    @property
    def model(self) -> Model:
        return known_model(self.conversation.model)


Check = Callable[[Checked], Iterator[Mistake]]

_PLAIN = re.compile(r"[a-zA-Z0-9_-]+")


@dataclass(frozen=True, eq=False)
class OfSetup:
    """A check that needs only a request's setup, and is shown no more than that."""

    check: Check

    def __call__(self, request: Checked) -> Iterator[Mistake]:
        return self.check(request)


@dataclass(frozen=True)
class Setup:
    """All of a request but its history. An agent sends the same with every call."""

    spelled: bytes
    request: Checked
    """Its conversation has no messages, and its body and headers have only what is spelled."""
    _found: dict[OfSetup, dict[str, Facts]] = field(default_factory=dict)

    def mistakes(self, check: OfSetup) -> Iterable[Mistake]:
        """The first of each name. The check runs only once."""
        if check not in self._found:
            first: dict[str, Facts] = {}
            for name, facts in check(self.request):
                first.setdefault(name, facts)
            self._found[check] = first
        return self._found[check].items()


class Rules(NamedTuple):
    checks: Sequence[Check]
    wording: Mapping[str, Refusal]
    """By the mistake's name. Its texts are templates over its facts."""

    def refusals(self, request: Checked, setup: Setup) -> list[Refusal]:
        """All that the provider would refuse in a request, once for each kind of mistake."""
        worded: dict[str, Refusal] = {}
        for check in self.checks:
            mistakes = setup.mistakes(check) if isinstance(check, OfSetup) else check(request)
            for name, facts in mistakes:
                if name in self.wording and name not in worded:
                    worded[name] = _filled_in(self.wording[name], facts)
        return [*request.conversation.refusals, *worded.values()]


def invalid(message: str, param: str | None = None, code: str | None = None) -> Refusal:
    return Refusal("parameter_invalid", message, param, code)


def unsupported(message: str, param: str | None = None, code: str | None = None) -> Refusal:
    return Refusal("parameter_unsupported", message, param, code)


def conflict(message: str, param: str | None = None, code: str | None = None) -> Refusal:
    return Refusal("parameters_conflict", message, param, code)


def _filled_in(template: Refusal, facts: Facts) -> Refusal:
    param, code = template.param, template.provider_code
    return template._replace(
        message=template.message.format(**facts),
        param=param and param.format(**facts),
        provider_code=code and code.format(**facts),
    )


def results_follow_calls(request: Checked) -> Iterator[Mistake]:
    """Each call needs its result in the run of results straight after it."""
    waiting: dict[str, list[ToolCall]] = {}
    answered: dict[str, int] | None = None  # It is None outside such a run.
    missed: set[str] = set()
    for message in request.conversation.messages[request.passed :]:
        call_id = message.tool_call_id
        if message.role != "tool":
            if waiting:
                missed.update(waiting)
                yield _unanswered([call for calls in waiting.values() for call in calls])
            waiting = {}
            for call in message.tool_calls:
                waiting.setdefault(call.id, []).append(call)
            answered = {} if waiting else None
        elif call_id in waiting and answered is not None:
            answered[call_id] = message.position[0]
            waiting[call_id].pop()
            if not waiting[call_id]:
                del waiting[call_id]
        elif answered and call_id in answered:
            yield _in_result("result_repeated", message, first=answered[call_id])
        elif call_id is not None and call_id not in missed:
            # A late result was already reported as a missing one.
            yield _in_result("result_alone" if answered is None else "result_unknown", message)
    if waiting:
        yield _unanswered([call for calls in waiting.values() for call in calls])


def results_come_anywhere(request: Checked) -> Iterator[Mistake]:
    """Each call needs a result somewhere, and each result a call."""
    conversation = request.conversation
    if conversation.open_calls is None:
        return
    calls = [*conversation.open_calls, *_calls(conversation.messages)]
    results = {message.tool_call_id: message for message in conversation.messages}
    if missing := [call for call in calls if call.id not in results]:
        yield _unanswered(missing)
    known = {call.id for call in calls}
    for call_id, message in results.items():
        if call_id is not None and call_id not in known:
            yield _in_result("result_alone", message)


def call_names(request: Checked) -> Iterator[Mistake]:
    for call in _calls(request.conversation.messages[request.passed :]):
        if not _PLAIN.fullmatch(call.name):
            yield _in_call("call_name_invalid", call)


def call_ids(request: Checked) -> Iterator[Mistake]:
    """An id may come again in a later turn."""
    for message in request.conversation.messages:
        seen: set[str] = set()
        for call in message.tool_calls:
            if call.id in seen:
                yield _in_call("call_id_repeated", call)
            elif not _PLAIN.fullmatch(call.id):
                yield _in_call("call_id_invalid", call)
            seen.add(call.id)


def tool_name(tool: Tool, longest: int) -> Iterator[Mistake]:
    if not _PLAIN.fullmatch(tool.name):
        yield "tool_name_invalid", {"at": tool.index}
    elif len(tool.name) > longest:
        yield "tool_name_too_long", {"at": tool.index, "size": len(tool.name)}


def _calls(messages: Iterable[Message]) -> list[ToolCall]:
    return [call for message in messages for call in message.tool_calls]


def _unanswered(calls: Sequence[ToolCall]) -> Mistake:
    first = calls[0]
    kind = "custom tool" if first.kind == "custom" else first.kind.replace("_", " ")
    facts = {"id": first.id, "at": first.position[0], "kind": kind}
    return "call_unanswered", {"ids": ", ".join(call.id for call in calls), **facts}


def _in_result(name: str, message: Message, **facts: int) -> Mistake:
    at, part = message.position
    return name, {"id": message.tool_call_id, "at": at, "part": part, **facts}


def _in_call(name: str, call: ToolCall) -> Mistake:
    at, part = call.position
    return name, {"at": at, "part": part, "id": call.id}


# Walking a JSON Schema that may be of any shape

Path = tuple[str, ...]

JSON_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")

_HOLD_ONE = ("items", "additionalProperties")
_HOLD_A_LIST = ("anyOf", "any_of", "oneOf", "allOf", "prefixItems", "items")
_HOLD_NAMES = ("properties", "$defs", "defs", "definitions")
_HOLD_SCHEMAS = frozenset((*_HOLD_ONE, *_HOLD_A_LIST, *_HOLD_NAMES))


def subschemas(schema: object) -> list[tuple[Path, Json]]:
    """The schema and all those in it, outer ones first."""
    found: list[tuple[Path, Json]] = [((), schema)] if type(schema) is dict else []
    for path, node in found:  # The list grows meanwhile.
        for key, value in node.items():
            if key not in _HOLD_SCHEMAS:
                continue
            if type(value) is dict and key in _HOLD_ONE:
                found.append(((*path, key), value))
            elif type(value) is (dict if key in _HOLD_NAMES else list):
                for name, inner in value.items() if type(value) is dict else enumerate(value):
                    if type(inner) is dict:
                        found.append(((*path, key, str(name)), inner))
    return found


def types_of(node: Json) -> list[object]:
    types = node.get("type")
    return types if type(types) is list else [types]
