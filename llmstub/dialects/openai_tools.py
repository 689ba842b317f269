"""The tools that OpenAI's two APIs refuse, and the words that they refuse them with."""

from collections.abc import Iterator
from typing import Any

from llmstub.core.conversation import Conversation, Refusal
from llmstub.dialects.rules import Mistake, tool_name

NOT_PLAIN = (
    "string does not match pattern. Expected a string that matches the pattern '^[a-zA-Z0-9_-]+$'."
)

_MAX_TOOLS = 128
_LONGEST_NAME = 64
_HOLD_ONE_SCHEMA = ("items", "additionalProperties", "anyOf", "oneOf", "allOf", "prefixItems")
_HOLD_SCHEMAS = frozenset(("properties", "$defs", "definitions", *_HOLD_ONE_SCHEMA))


def wording(function: str) -> dict[str, Refusal]:
    """For an API that keeps a tool's name and schema under the path ``function``."""
    name = f"{function}.name"

    def bad_schema(words: str) -> Refusal:
        message = "Invalid schema for function '{name}': In context={path}, " + words
        param = f"{function}.parameters"
        return Refusal("tool_schema_invalid", message, param, "invalid_function_parameters")

    bad_name = Refusal("tool_name_invalid", f"Invalid '{name}': {NOT_PLAIN}", name, "invalid_value")
    return {
        "tool_name_invalid": bad_name,
        "tool_name_too_long": bad_name,
        "array_without_items": bad_schema("array schema missing items."),
        "object_left_open": bad_schema(
            "'additionalProperties' is required to be supplied and to be false."
        ),
        "property_not_required": bad_schema(
            "'required' is required to be supplied and to be an array including every key in "
            "properties. Missing '{key}'."
        ),
    }


def check(conversation: Conversation) -> Iterator[Mistake]:
    if len(conversation.tools) > _MAX_TOOLS:
        yield "too_many_tools", {"count": len(conversation.tools)}
    for tool in conversation.tools:
        if tool.kind != "function" or tool.index is None:
            continue
        yield from tool_name(tool, _LONGEST_NAME)
        if type(tool.schema) is dict:
            for name, facts in _check_schema(tool.schema, (), tool.strict):
                yield name, {"at": tool.index, "name": tool.name, **facts}


def _check_schema(schema: dict[str, Any], path: tuple[str, ...], strict: bool) -> list[Mistake]:
    mistakes: list[Mistake] = []
    types = schema.get("type")
    if type(types) is not list:
        types = [types]
    if "array" in types and "items" not in schema:
        mistakes.append(("array_without_items", {"path": path}))
    if strict and "object" in types:
        mistakes += _check_strict_object(schema, path)
    for key, value in schema.items():
        if key not in _HOLD_SCHEMAS:
            continue
        if key in _HOLD_ONE_SCHEMA and type(value) is dict:
            mistakes += _check_schema(value, (*path, key), strict)
        elif type(value) in (dict, list):
            for name, inner in value.items() if type(value) is dict else enumerate(value):
                if type(inner) is dict:
                    mistakes += _check_schema(inner, (*path, key, str(name)), strict)
    return mistakes


def _check_strict_object(schema: dict[str, Any], path: tuple[str, ...]) -> Iterator[Mistake]:
    if schema.get("additionalProperties") is not False:
        yield "object_left_open", {"path": path}
    properties, required = schema.get("properties"), schema.get("required")
    if type(properties) is not dict:
        return
    listed = {key for key in required if type(key) is str} if type(required) is list else set()
    for key in properties:
        if key not in listed:
            yield "property_not_required", {"path": path, "key": key}
