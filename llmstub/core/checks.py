"""Mistakes that are the same in every dialect, found on the neutral conversation.

A rule yields its name and the facts. The dialect's ``wording`` turns that into the provider's own
error, and a rule that a dialect has no words for does not apply there.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from llmstub.core import fastjson, jsontext
from llmstub.core.conversation import Conversation, Message, Refusal, Tool, ToolCall

Mistake = tuple[str, dict[str, Any]]

_is_plain = re.compile(r"[a-zA-Z0-9_-]+").fullmatch
_MAX_TOOLS = 128


class Rules(NamedTuple):
    wording: Mapping[str, Refusal]
    """By rule name; ``message`` and ``param`` are templates over the rule's facts."""
    results_come: Literal["next", "anywhere"] = "next"
    longest_tool_name: int = 64


def refusals(conversation: Conversation, rules: Rules) -> list[Refusal]:
    """All that the provider would refuse in a request, once for each rule."""
    mistakes: list[Mistake] = []
    if conversation.ids:  # Without any, the history has no call and no result.
        pairing = _pair_next if rules.results_come == "next" else _pair_anywhere
        mistakes += (*pairing(conversation), *_history(conversation, rules))
    if conversation.tools:
        spelt = fastjson.dumps([tool[:] for tool in conversation.tools])
        mistakes += _known_tools(
            spelt, rules.longest_tool_name, "array_without_items" in rules.wording
        )
    if not mistakes:
        return conversation.refusals
    worded: dict[str, Refusal] = {}
    for rule, facts in mistakes:
        if rule not in worded and (words := rules.wording.get(rule)):
            worded[rule] = words._replace(
                message=words.message.format(**facts),
                param=words.param and words.param.format(**facts),
            )
    return [*conversation.refusals, *worded.values()]


def _unanswered(calls: Sequence[ToolCall]) -> Mistake:
    ids = [call.id for call in calls]
    return "call_unanswered", {"ids": ", ".join(ids), "id": ids[0], "at": calls[0]._at[0]}


def _result(rule: str, message: Message, **facts: int) -> Mistake:
    return rule, {"id": message.tool_call_id, "at": message._at[0], "part": message._at[1], **facts}


def _pair_next(conversation: Conversation) -> Iterator[Mistake]:
    """Each call needs its result in the run of results straight after it."""
    waiting: list[ToolCall] = []
    answered: dict[str, int] | None = None  # None outside such a run.
    missed: set[str] = set()
    for message in conversation.messages:
        if message.role != "tool":
            if waiting:
                missed.update(call.id for call in waiting)
                yield _unanswered(waiting)
            waiting = [*message.tool_calls]
            answered = {} if waiting else None
            continue
        if (id := message.tool_call_id) is None:
            continue
        for at, call in enumerate(waiting):
            if call.id == id and answered is not None:
                del waiting[at]
                answered[id] = message._at[0]
                break
        else:
            if answered and id in answered:
                yield _result("result_repeated", message, first=answered[id])
            elif id not in missed:  # A result that comes late is one mistake, and already told.
                yield _result("result_alone" if answered is None else "result_unknown", message)
    if waiting:
        yield _unanswered(waiting)


def _pair_anywhere(conversation: Conversation) -> Iterator[Mistake]:
    """Each call needs a result somewhere, and each result a call."""
    calls = list(conversation.open_calls or ())
    calls += (call for message in conversation.messages for call in message.tool_calls)
    results = {m.tool_call_id: m for m in conversation.messages if m.tool_call_id is not None}
    if conversation.open_calls is None:
        return
    if missing := [call for call in calls if call.id not in results]:
        yield _unanswered(missing)
    known = {call.id for call in calls}
    yield from (_result("result_alone", m) for id, m in results.items() if id not in known)


def _history(conversation: Conversation, rules: Rules) -> Iterator[Mistake]:
    calls = [call for message in conversation.messages for call in message.tool_calls]
    if "call_name_invalid" in rules.wording:
        wrong = {name for name in {call.name for call in calls} if not _is_plain(name)}
        if wrong:
            yield _in_call("call_name_invalid", next(c for c in calls if c.name in wrong))
    if "call_id_invalid" in rules.wording:
        seen: set[str] = set()
        for call in calls:
            if call.id in seen:
                yield _in_call("call_id_repeated", call)
            elif not _is_plain(call.id):
                yield _in_call("call_id_invalid", call)
            seen.add(call.id)


def _in_call(rule: str, call: ToolCall) -> Mistake:
    return rule, {"at": call._at[0], "part": call._at[1]}


@lru_cache(maxsize=8)
def _known_tools(spelt: bytes, longest_name: int, checks_schemas: bool) -> list[Mistake]:
    """An agent offers the same tools on every call, and walking their schemas is slow."""
    return list(
        _tools([Tool(*tool) for tool in jsontext.loads(spelt)], longest_name, checks_schemas)
    )


def _tools(tools: Sequence[Tool], longest_name: int, checks_schemas: bool) -> Iterator[Mistake]:
    if len(tools) > _MAX_TOOLS:
        yield "too_many_tools", {"count": len(tools)}
    if len({tool.name for tool in tools}) < len(tools):
        yield "tool_names_repeated", {}
    for tool in tools:
        if not tool.is_function:
            continue
        if not _is_plain(tool.name):
            yield "tool_name_invalid", {"at": tool.at}
        elif len(tool.name) > longest_name:
            yield "tool_name_too_long", {"at": tool.at}
        if checks_schemas and type(tool.schema) is dict:
            for rule, facts in _schema(tool.schema, (), tool.strict):
                yield rule, {"at": tool.at, "name": tool.name, **facts}


_SUBSCHEMAS_BY_NAME = ("properties", "$defs", "definitions")
_SUBSCHEMAS = ("items", "additionalProperties", "anyOf", "oneOf", "allOf", "prefixItems")
_HOLDS_SCHEMAS = frozenset(_SUBSCHEMAS_BY_NAME + _SUBSCHEMAS)


def _schema(schema: dict[str, Any], path: tuple[str, ...], strict: bool) -> Iterator[Mistake]:
    kind = schema.get("type")
    kinds = kind if type(kind) is list else (kind,)
    if "array" in kinds and "items" not in schema:
        yield "array_without_items", {"path": path}
    if strict and "object" in kinds:
        if schema.get("additionalProperties") is not False:
            yield "object_left_open", {"path": path}
        properties, required = schema.get("properties"), schema.get("required")
        listed = {k for k in required if type(k) is str} if type(required) is list else ()
        for key in properties if type(properties) is dict else ():
            if key not in listed:
                yield "property_not_required", {"path": path, "key": key}
    if _HOLDS_SCHEMAS.isdisjoint(schema):
        return
    for key, value in schema.items():
        if key in _SUBSCHEMAS and type(value) is dict:
            yield from _schema(value, (*path, key), strict)
        elif key in _HOLDS_SCHEMAS and type(value) in (dict, list):
            for name, inner in value.items() if type(value) is dict else enumerate(value):
                if type(inner) is dict:
                    yield from _schema(inner, (*path, key, str(name)), strict)
