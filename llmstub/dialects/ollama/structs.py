"""The Go types that Ollama decodes a request into, which its refusals name.

Go matches a key to a field in any case, takes null for anything, and skips a key that it lacks.
"""

import re
from collections.abc import Iterator
from typing import Any

from llmstub.dialects import media
from llmstub.dialects.shapes import Json

_SHARED = {"model": "string", "options": "map[string]interface {}"}
_GENERATING = {
    **_SHARED,
    **dict.fromkeys(("stream", "truncate", "shift", "logprobs"), "bool"),
    "top_logprobs": "int",
}
_STRUCTS: dict[str, dict[str, str]] = {
    "ChatRequest": {**_GENERATING, "messages": "[]api.Message", "tools": "api.Tools"},
    "GenerateRequest": {
        **_GENERATING,
        **dict.fromkeys(("prompt", "suffix", "system", "template"), "string"),
        "context": "[]int",
        "raw": "bool",
        **dict.fromkeys(("width", "height", "steps"), "int32"),
        "images": "[]api.ImageData",
    },
    "EmbedRequest": {**_SHARED, "truncate": "bool", "dimensions": "int"},
    "EmbeddingRequest": {**_SHARED, "prompt": "string"},
    "api.Message": {
        **dict.fromkeys(("role", "content", "thinking", "tool_name", "tool_call_id"), "string"),
        "images": "[]api.ImageData",
        "tool_calls": "[]api.ToolCall",
    },
    "api.ToolCall": {"id": "string", "function": "api.ToolCallFunction"},
    "api.ToolCallFunction": {"index": "int", "name": "string", "arguments": "ordered:"},
    "api.Tool": {"type": "string", "function": "api.ToolFunction"},
    "api.ToolFunction": {
        "name": "string",
        "description": "string",
        "parameters": "api.ToolFunctionParameters",
    },
    "api.ToolFunctionParameters": {
        "type": "string",
        "required": "[]string",
        "properties": "ordered:api.ToolProperty",
    },
    "api.ToolProperty": {
        "type": "api.PropertyType",
        "description": "string",
        "enum": "[]interface {}",
        "required": "[]string",
        "anyOf": "[]api.ToolProperty",
        "properties": "ordered:api.ToolProperty",
    },
}
_FIELDS = {
    struct: {name.lower(): (name, go_type) for name, go_type in fields.items()}
    for struct, fields in _STRUCTS.items()
}
_SCALARS = {"string": str, "bool": bool, "int": int, "int32": int, "map[string]interface {}": dict}
_KINDS = {str: "string", bool: "bool", int: "number", float: "number", list: "array"}
# These decode their insides themselves, so a mistake there is reported for what holds them.
_NAMED_BY_HOLDER = ("api.Message", "api.ToolCall", "api.ToolCallFunction", "api.ToolProperty")
_NOT_BASE64 = re.compile(r"[^A-Za-z0-9+/\r\n]")


def folded(holder: Any) -> Json:
    """An object's fields by their names in lower case. Null has none."""
    return {key.lower(): value for key, value in holder.items()} if type(holder) is dict else {}


def mismatches(value: Any, go_type: str, struct: str = "", path: str = "") -> Iterator[str]:
    """Ollama's words for each value that it cannot decode. ``ordered:`` marks a map."""
    kind = type(value)
    if value is None or kind is _SCALARS.get(go_type) or go_type in ("", "interface {}"):
        return
    if go_type in _FIELDS and kind is dict:
        holder = struct if go_type in _NAMED_BY_HOLDER else go_type.removeprefix("api.")
        for key, inner in value.items():
            name, inner_type = _FIELDS[go_type].get(key.lower(), (key, ""))
            if type(inner) is not _SCALARS.get(inner_type):
                yield from mismatches(inner, inner_type, holder, f"{path}.{name}")
    elif go_type.startswith("ordered:"):
        if kind is not dict:
            yield "Value looks like object, but can't find closing '}' symbol"
        for inner in value.values() if kind is dict else ():
            yield from mismatches(inner, go_type.removeprefix("ordered:"), struct, path)
    elif go_type == "api.PropertyType":
        yield from mismatches([value] if kind is str else value, "[]string", struct, path)
    elif go_type == "api.ImageData" and kind in (str, list):
        if kind is str and (at := _illegal_byte(value)) is not None:
            yield f"illegal base64 data at input byte {at}"
    elif kind is list and (go_type == "api.Tools" or go_type.startswith("[]")):
        item_type = "api.Tool" if go_type == "api.Tools" else go_type[2:]
        for item in value:
            yield from mismatches(item, item_type, struct, path)
    else:
        got = _KINDS.get(kind, "object")
        yield f"json: cannot unmarshal {got} into Go struct field {struct}{path} of type {go_type}"


def _illegal_byte(data: str) -> int | None:
    """Go demands the padding, and skips line breaks."""
    if not media.is_base64(data):
        found = _NOT_BASE64.search(data)
        return found.start() if found else 0
    if len(data) % 4 and "\n" not in data:
        return len(data) - len(data) % 4
    return None
