"""What both of OpenAI's APIs refuse, and the words that they refuse it with."""

import re
from collections.abc import Iterator

from llmstub.core.conversation import Refusal
from llmstub.dialects import fields
from llmstub.dialects.fields import BOOLEAN, Field, enum, holding, integer, number, string
from llmstub.dialects.models import Model
from llmstub.dialects.rules import (
    Checked,
    Mistake,
    Path,
    invalid,
    subschemas,
    tool_name,
    types_of,
    unsupported,
)
from llmstub.dialects.shapes import MISSING, WRONG_TYPE, Json

NOT_PLAIN = (
    "string does not match pattern. Expected a string that matches the pattern '^[a-zA-Z0-9_-]+$'."
)
_TOO_LONG = (
    "Invalid '{path}': {what} too long. Expected {a} {what} with maximum length {most}, but got "
    "{a} {what} with length {size} instead."
)
_EMPTY = "empty string. Expected a string with minimum length 1, but got an empty string instead."

_MAX_TOOLS = 128
_LONGEST_NAME = 128
_LONGEST_ID = 64
_FOREIGN_MODEL = re.compile(
    r"(?i)/|llama|qwen|[sx]tral|deepseek|gemma|gemini|claude|grok|kimi|glm|gpt-oss|sonar|minimax"
)
_FOREIGN_CLIENT = re.compile(r"(?i)groq|mistral|together|fireworks|cerebras|perplexity")
_LOOKAROUND = re.compile(r"(?<!\\)\(\?<?[=!]")

# These come from the API's specification, as the SDK's request types give it.
EFFORT = enum("none", "minimal", "low", "medium", "high", "xhigh", "max")
VERBOSITY = enum("low", "medium", "high")
DETAIL = enum("auto", "low", "high", "original")
FIELDS = {
    "frequency_penalty": number(-2, 2),
    "metadata": Field((dict,), most=16),
    "parallel_tool_calls": BOOLEAN,
    "presence_penalty": number(-2, 2),
    "prompt_cache_key": string(longest=64),
    "prompt_cache_retention": enum("in_memory", "in-memory", "24h"),
    "safety_identifier": string(longest=64),
    "service_tier": enum("auto", "default", "flex", "scale", "priority", "fast", "ultrafast"),
    "store": BOOLEAN,
    "stream_options": holding(include_usage=BOOLEAN, include_obfuscation=BOOLEAN),
    "temperature": number(0, 2),
    "top_logprobs": integer(0, 20),
    "top_p": number(0, 1),
    "user": string(),
}
TOOL_CHOICES = ("none", "auto", "required")
FUNCTION = holding(description=string(), parameters=holding(), strict=BOOLEAN)


def _invalid(message: str, code: str) -> Refusal:
    return invalid(message, "{path}", code)


FIELD_WORDING = {
    "missing": Refusal("parameter_missing", MISSING, "{path}", "missing_required_parameter"),
    "wrong_type": _invalid(WRONG_TYPE, "invalid_type"),
    "not_listed": _invalid(
        "Invalid value: '{value}'. Supported values are: {others}, and {last}.", "invalid_value"
    ),
    "too_small": _invalid(
        "Invalid '{path}': {what} below minimum value. Expected a value >= {least}, but got "
        "{value} instead.",
        "{what}_below_min_value",
    ),
    "too_large": _invalid(
        "Invalid '{path}': {what} above maximum value. Expected a value <= {most}, but got "
        "{value} instead.",
        "{what}_above_max_value",
    ),
    "too_long": _invalid(_TOO_LONG, "{what}_above_max_length"),
    "id_too_long": Refusal("id_invalid", _TOO_LONG, "{path}", "string_above_max_length"),
    "id_empty": Refusal("id_invalid", f"Invalid '{{path}}': {_EMPTY}", "{path}", "empty_string"),
    "not_with_this_model": unsupported(
        "Unsupported parameter: '{path}' is not supported with this model.",
        "{path}",
        "unsupported_parameter",
    ),
}

# Each is the end of a message about a tool's schema or an answer's. All are from public reports.
_SCHEMA_WORDS = {
    "array_without_items": "In context={path}, array schema missing items.",
    "root_not_an_object": "schema must be a JSON Schema of 'type: \"object\"', got 'type: {got}'.",
    "root_combines": (
        "schema must have type 'object' and not have 'oneOf'/'anyOf'/'allOf'/'enum'/'not' at the "
        "top level."
    ),
    "object_left_open": (
        "In context={path}, 'additionalProperties' is required to be supplied and to be false."
    ),
    "property_not_required": (
        "In context={path}, 'required' is required to be supplied and to be an array including "
        "every key in properties. Missing '{key}'."
    ),
    "keyword_not_permitted": "In context={path}, '{key}' is not permitted.",
    "format_unknown": "In context={path}, '{key}' is not a valid format.",
    "reference_with_keyword": "context={path}, $ref cannot have keywords {{'{key}'}}.",
    "type_missing": "In context={path}, schema must have a 'type' key.",
    "lookaround": "In context={path}, regex lookaround is not supported.",
}


def wording(function: str, answer_schema: str) -> dict[str, Refusal]:
    """``function`` is the path of a tool's name and schema, and ``answer_schema`` the answer's."""
    name = f"{function}.name"
    too_long = _TOO_LONG.format(path=name, what="string", a="a", most=_LONGEST_NAME, size="{size}")
    worded = {
        **FIELD_WORDING,
        "tool_name_invalid": Refusal(
            "tool_name_invalid", f"Invalid '{name}': {NOT_PLAIN}", name, "invalid_value"
        ),
        "tool_name_too_long": Refusal(
            "tool_name_invalid", too_long, name, "string_above_max_length"
        ),
    }
    for mistake, words in _SCHEMA_WORDS.items():
        worded[f"tool_{mistake}"] = Refusal(
            "tool_schema_invalid",
            f"Invalid schema for function '{{name}}': {words}",
            f"{function}.parameters",
            "invalid_function_parameters",
        )
        worded[f"answer_{mistake}"] = Refusal(
            "response_schema_invalid",
            f"Invalid schema for response_format '{{name}}': {words}",
            answer_schema,
        )
    return worded


def check_fields(request: Checked, table: Field) -> Iterator[Mistake]:
    # Other providers speak this API too, each with further values of its own.
    model, client = request.conversation.model, request.headers.get("user-agent", "")
    is_foreign = _FOREIGN_MODEL.search(model) or _FOREIGN_CLIENT.search(client)
    for name, facts in fields.mistakes_in(request.body, table):
        if name == "not_listed" and is_foreign:
            continue
        yield name, facts | {"a": "a" if facts.get("what") == "string" else "an"}
    # Azure names the model in the path, and a stored prompt may name it too.
    is_named_elsewhere = "/deployments/" in request.path or request.body.get("prompt")
    if not request.body.get("model") and not is_named_elsewhere:
        yield "missing", {"path": "model"}


def check_id(given: str, path: str) -> Iterator[Mistake]:
    if len(given) > _LONGEST_ID:
        facts = {"what": "string", "a": "a", "most": _LONGEST_ID, "size": len(given)}
        yield "id_too_long", {"path": path, **facts}
    elif not given:
        yield "id_empty", {"path": path}


def is_plain_id(given: str) -> bool:
    return 0 < len(given) <= _LONGEST_ID


# Models


def reasons(model: Model) -> bool:
    is_gpt_5 = model.family == "gpt" and model.version[0] == 5
    is_for_chat = "chat" in model.tier or "search" in model.tier
    return model.family == "o" or (is_gpt_5 and not is_for_chat)


def is_reasoning(model: Model, effort: object) -> bool:
    """Whether it will reason in this call. From 5.1 to 5.5 a model may not unless it is asked."""
    if not reasons(model) or effort == "none":
        return False
    return effort is not None or not (5, 1) <= model.version <= (5, 5)


def never_reasons(model: Model) -> bool:
    return model.family == "gpt" and model.version[0] == 4


def lacks_minimal_effort(model: Model) -> bool:
    return reasons(model) and model.version in ((5, 1), (5, 6))


def sampling_set(body: Json) -> list[str]:
    """The sampling parameters that are not as a reasoning model must have them."""
    return [key for key in ("temperature", "top_p") if body.get(key) not in (None, 1)]


# Schemas


def check_tools(request: Checked) -> Iterator[Mistake]:
    tools = request.conversation.tools
    if len(tools) > _MAX_TOOLS:
        yield "too_many_tools", {"count": len(tools)}
    for tool in tools:
        if tool.kind != "function" or tool.index is None:
            continue
        yield from tool_name(tool, _LONGEST_NAME)
        for name, facts in _check_schema(tool.schema, tool.strict):
            yield f"tool_{name}", {"at": tool.index, "name": tool.name, **facts}


def check_answer_schema(holder: Json) -> Iterator[Mistake]:
    """``holder`` has the schema, its name and whether it is strict."""
    if holder.get("strict") is True:
        for name, facts in _check_schema(holder.get("schema"), is_strict=True):
            yield f"answer_{name}", {"name": holder.get("name"), **facts}


def _check_schema(schema: object, is_strict: bool) -> Iterator[Mistake]:
    if type(schema) is not dict:
        return
    if not schema.keys().isdisjoint(("oneOf", "anyOf", "allOf", "enum", "not")):
        yield "root_combines", {}
    elif type(schema.get("type")) is str and schema["type"] != "object":
        yield "root_not_an_object", {"got": f'"{schema["type"][:60]}"'}
    for path, node in subschemas(schema):
        if "items" not in node and "array" in types_of(node):
            yield "array_without_items", {"path": path}
        if is_strict:
            yield from _check_strictly(node, path)


def _check_strictly(node: Json, path: Path) -> Iterator[Mistake]:
    if "object" in types_of(node):
        yield from _check_strict_object(node, path)
    if "oneOf" in node and path:
        yield "keyword_not_permitted", {"path": path, "key": "oneOf"}
    if node.get("format") == "uri":
        yield "format_unknown", {"path": path, "key": "uri"}
    if type(node.get("pattern")) is str and _LOOKAROUND.search(node["pattern"]):
        yield "lookaround", {"path": path}
    for key in ("description", "default"):
        if key in node and "$ref" in node and path:
            yield "reference_with_keyword", {"path": path, "key": key}
    if path and node.keys() <= {"title", "description", "default"}:
        yield "type_missing", {"path": path}


def _check_strict_object(node: Json, path: Path) -> Iterator[Mistake]:
    if node.get("additionalProperties") is not False:
        yield "object_left_open", {"path": path}
    properties, required = node.get("properties"), node.get("required")
    if type(properties) is not dict:
        return
    listed = {key for key in required if type(key) is str} if type(required) is list else set()
    for key in properties:
        if key not in listed:
            yield "property_not_required", {"path": path, "key": key}
