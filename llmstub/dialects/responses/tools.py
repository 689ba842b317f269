"""The kinds of tool in OpenAI Responses: how each is offered, called, streamed and answered."""

from collections.abc import Iterator, Sequence
from typing import Any

from llmstub.core import fastjson
from llmstub.core.conversation import Tool, ToolCall, ToolKind
from llmstub.dialects import openai
from llmstub.dialects.base import object_arguments
from llmstub.dialects.shapes import (
    At,
    Json,
    content,
    each_object,
    need,
    object_or_empty,
    objects,
    text_or_empty,
)

# This is an event before it is numbered: its type without "response.", and its fields.
Unnumbered = tuple[str, Json]

CALL_TYPES: dict[ToolKind, str] = {
    "function": "function_call",
    "custom": "custom_tool_call",
    "shell": "shell_call",
    "local_shell": "local_shell_call",
    "apply_patch": "apply_patch_call",
    "tool_search": "tool_search_call",
}
CALL_KINDS = {item_type: kind for kind, item_type in CALL_TYPES.items()}
RESULT_TYPES = {f"{item_type}_output" for item_type in CALL_KINDS} | {"tool_search_output"}

# For the calls that have no name: the key that holds their arguments, and what a model leaves
# there unless it is told otherwise.
_ARGUMENTS: dict[ToolKind, tuple[str, Json]] = {
    "shell": ("action", {"timeout_ms": None, "max_output_length": None}),
    "local_shell": ("action", {"type": "exec", "env": {}}),
    "apply_patch": ("operation", {}),
    "tool_search": ("arguments", {}),
}
_WORDS = {"type": "array", "items": {"type": "string"}}
_SCHEMAS: dict[str, Json] = {
    "shell": {"properties": {"commands": _WORDS}, "required": ["commands"]},
    "local_shell": {"properties": {"command": _WORDS}, "required": ["command"]},
    "apply_patch": {
        "properties": {
            "type": {"enum": ["delete_file", "create_file", "update_file"]},
            "path": {"type": "string"},
            "diff": {"type": "string"},
        },
        "required": ["type", "path"],
        "if": {"properties": {"type": {"const": "delete_file"}}},
        "else": {"required": ["diff"]},
    },
}


def read_tools(items: Any, *path: At) -> Iterator[Tool]:
    """The tools in a list, with those of its namespaces."""
    for at, item in each_object(items, *path):
        kind = need(item.get("type"), str, *path, at, "type")
        if kind == "namespace":
            for tool in read_tools(item.get("tools"), *path, at, "tools"):
                tool.namespace = text_or_empty(item.get("name"))
                yield tool
            continue
        tool = _tool(kind, item, at, *path, at)
        if path != ("tools",):
            tool.index = None
        yield tool


def _tool(kind: Any, item: Json, at: int, *path: At) -> Tool:
    if kind == "function":
        return openai.function_tool(item, at, *path)
    is_server_search = kind == "tool_search" and item.get("execution") != "client"
    name = text_or_empty(item.get("name")) or kind
    if kind not in CALL_TYPES or _is_in_container(item) or is_server_search:
        return Tool(name, schema=item, kind="hosted")
    return Tool(name, schema=item, kind=kind, parameters=_SCHEMAS.get(kind, item.get("parameters")))


def _is_in_container(item: Json) -> bool:
    return object_or_empty(item.get("environment")).get("type") not in (None, "local")


def type_of(item: Json) -> str:
    usual = "message" if "role" in item else "item_reference"
    return text_or_empty(item.get("type")) or usual


def is_run_by_provider(item: Json) -> bool:
    """Whether a call or result is that of a tool which the provider ran within one answer."""
    is_search = text_or_empty(item.get("type")).startswith("tool_search")
    return _is_in_container(item) or (is_search and item.get("execution") != "client")


def read_call(kind: ToolKind, item: Json, at: int) -> ToolCall:
    call_id = need(item.get("call_id"), str, "input", at, "call_id")
    if kind in _ARGUMENTS:
        key, defaults = _ARGUMENTS[kind]
        given = item.get(key)
        if type(given) is dict:
            given = {k: v for k, v in given.items() if v is not None and v != defaults.get(k)}
        return ToolCall(call_id, kind, fastjson.dumps(given).decode(), (at, 0), kind)
    key = "input" if kind == "custom" else "arguments"
    name = need(item.get("name"), str, "input", at, "name")
    arguments = need(item.get(key), str, "input", at, key)
    return ToolCall(call_id, name, arguments, (at, 0), kind, text_or_empty(item.get("namespace")))


def read_result(item: Json, at: int) -> tuple[str, Sequence[str]]:
    """The text and the attachments of a tool's result."""
    output = item.get("output")
    if item["type"] == "shell_call_output" and type(output) is list:
        streams = (run.get(key) for run in objects(output) for key in ("stdout", "stderr"))
        return "\n".join(filter(None, map(text_or_empty, streams))), ()
    if item["type"] == "tool_search_output":
        return ", ".join(text_or_empty(tool.get("name")) for tool in objects(item.get("tools"))), ()
    if item["type"] == "apply_patch_call_output":
        return text_or_empty(output) or text_or_empty(item.get("status")), ()
    return content(output, "input", at, "output")


def call_item(call: ToolCall, item_id: str, call_id: str) -> Json:
    item: Json = {
        "id": item_id,
        "type": CALL_TYPES[call.kind],
        "status": "completed",
        "call_id": call_id,
    }
    if call.kind in _ARGUMENTS:
        key, defaults = _ARGUMENTS[call.kind]
        item[key] = defaults | object_arguments(call)
    else:
        item["name"] = call.name
        item["input" if call.kind == "custom" else "arguments"] = call.arguments
    if call.kind == "shell":
        item["environment"] = None
    if call.kind == "tool_search":
        item["execution"] = "client"
    if call.namespace:
        item["namespace"] = call.namespace
    return item


def call_events(item: Json, pieces: Sequence[str], index: int) -> tuple[Json, list[Unnumbered]]:
    """What a call's item lacks when it is added, and the events that fill that in."""
    at = {"item_id": item["id"], "output_index": index}
    if item["type"] == "function_call":
        done = {**at, "name": item["name"], "arguments": item["arguments"]}
        return {"arguments": ""}, text_events("function_call_arguments", at, pieces, done)
    if item["type"] == "custom_tool_call":
        done = {**at, "input": item["input"]}
        return {"input": ""}, text_events("custom_tool_call_input", at, pieces, done)
    commands = item["action"].get("commands") if item["type"] == "shell_call" else None
    if type(commands) is not list:
        return {}, []
    events: list[Unnumbered] = []
    for number, command in enumerate(commands):
        at = {"output_index": index, "command_index": number}
        events.append(("shell_call_command.added", {**at, "command": ""}))
        events += text_events("shell_call_command", at, [command], {**at, "command": command})
    return {"action": item["action"] | {"commands": []}}, events


def text_events(kind: str, at: Json, deltas: Sequence[str], done: Json) -> list[Unnumbered]:
    events = [(f"{kind}.delta", {**at, "delta": delta}) for delta in deltas]
    return [*events, (f"{kind}.done", done)]
