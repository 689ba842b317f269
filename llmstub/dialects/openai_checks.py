"""What both of OpenAI's APIs refuse, and the words that they refuse it with."""

import re
from collections.abc import Iterator, Sized
from typing import Any

from llmstub.core.conversation import Refusal
from llmstub.dialects import fields, media
from llmstub.dialects.fields import Field
from llmstub.dialects.models import Model
from llmstub.dialects.rules import (
    JSON_TYPES,
    Checked,
    Facts,
    Mistake,
    Path,
    invalid,
    subschemas,
    tool_name,
    types_of,
    unsupported,
)
from llmstub.dialects.shapes import MISSING, WRONG_TYPE, At, Json, text_or_empty

TOO_LONG = (
    "Invalid '{path}': {what} too long. Expected {got} with maximum length {most}, but got {got} "
    "with length {size} instead."
)
_NO_MATCH = (
    "Invalid '{path}': string does not match pattern. Expected a string that matches the pattern "
    "'{pattern}'."
)
_EMPTY = "empty string. Expected a string with minimum length 1, but got an empty string instead."

_MAX_TOOLS = 128
_LONGEST_NAME = 128
LONGEST_ID = 64
LONGEST_CONTENT = 10_485_760
_FOREIGN_MODEL = re.compile(
    r"(?i)/|llama|qwen|[sx]tral|deepseek|gemma|gemini|claude|grok|kimi|glm|gpt-oss|sonar|minimax"
)
_FOREIGN_CLIENT = re.compile(r"(?i)groq|mistral|together|fireworks|cerebras|perplexity")
_LOOKAROUND = re.compile(r"(?<!\\)\(\?<?[=!]")

_ALWAYS_REASON = (
    *(((6, 0), "astra"), ((6, 2), "astra"), ((6, 3), "astra")),
    *(((6, 1), "sol"), ((6, 2), "sol")),
)
# By the type of an answer's format, the models that came before it.
_LACK_FORMAT = {
    "json_object": re.compile(r"gpt-4(-32k)?(-0314|-0613)?"),
    "json_schema": re.compile(r"gpt-(3\.5-turbo.*|4|4-(turbo|32k|\d{4}).*|4o-2024-05-13)"),
}
_NOT_IN_STRICT_SCHEMAS = ("oneOf", "allOf", "not", "uniqueItems", "propertyNames")
_UNREAD_IMAGES = ("image/svg+xml", "image/bmp", "image/tiff")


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
    "too_long": _invalid(TOO_LONG, "{what}_above_max_length"),
    "unknown": _invalid("Unknown parameter: '{path}'.", "unknown_parameter"),
    "no_match": _invalid(_NO_MATCH, "invalid_value"),
    "id_too_long": Refusal("id_invalid", TOO_LONG, "{path}", "string_above_max_length"),
    "id_empty": Refusal("id_invalid", f"Invalid '{{path}}': {_EMPTY}", "{path}", "empty_string"),
    "not_with_this_model": unsupported(
        "Unsupported parameter: '{path}' is not supported with this model.",
        "{path}",
        "unsupported_parameter",
    ),
}


def invalid_content(message: str, code: str = "invalid_value") -> Refusal:
    return Refusal("content_invalid", message, "{path}", code)


def invalid_name(path: str) -> Refusal:
    message = _NO_MATCH.format(path=path, pattern="^[a-zA-Z0-9_-]+$")
    return Refusal("tool_name_invalid", message, path, "invalid_value")


_IMAGE_WANTED = (
    "Expected a base64-encoded data URL with an image MIME type (e.g. "
    "'data:image/png;base64,aW1nIGJ5dGVzIGhlcmU='), but got {got}."
)


def media_wording(bad_image: str, file_wanted: str) -> dict[str, Refusal]:
    """The two APIs start a refusal of an image in other words, and take other files."""
    return {
        "image_data": invalid_content(f"{bad_image} '{{path}}'. {_IMAGE_WANTED}"),
        "file_data": invalid_content(
            f"Invalid file data: '{{path}}'. Expected a base64-encoded data URL with {file_wanted}"
            ", but got {got}."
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
    "required_unknown": (
        "In context={path}, 'required' is required to be supplied and to be an array including "
        "every key in properties. Extra required key '{key}' supplied."
    ),
    "type_unknown": "{value} is not valid under any of the given schemas.",
    "keyword_mistyped": "{value} is not of type {wanted}.",
    "lookaround": "In context={path}, regex lookaround is not supported.",
}


def wording(function: str, answer_schema: str) -> dict[str, Refusal]:
    """``function`` is the path of a tool's name and schema, and ``answer_schema`` the answer's."""
    name = f"{function}.name"
    too_long = TOO_LONG.format(
        path=name, what="string", got="a string", most=_LONGEST_NAME, size="{size}"
    )

    def bad_tool(words: str) -> Refusal:
        message = f"Invalid schema for function '{{name}}': {words}"
        param = f"{function}.parameters"
        return Refusal("tool_schema_invalid", message, param, "invalid_function_parameters")

    no_properties = bad_tool("In context=(), object schema missing properties.")
    worded = {
        **FIELD_WORDING,
        "tool_name_invalid": invalid_name(name),
        # Some reports have it from any tool, and others only from a strict one or from Azure.
        "no_properties": no_properties._replace(is_disputed=True),
        "tool_name_too_long": Refusal(
            "tool_name_invalid", too_long, name, "string_above_max_length"
        ),
    }
    for mistake, words in _SCHEMA_WORDS.items():
        worded[f"tool_{mistake}"] = bad_tool(words)
        worded[f"answer_{mistake}"] = Refusal(
            "response_schema_invalid",
            f"Invalid schema for response_format '{{name}}': {words}",
            answer_schema,
        )
    return worded


def is_foreign(request: Checked) -> bool:
    """Other providers speak this API too, each with further values of its own."""
    model, client = request.conversation.model, request.headers.get("user-agent", "")
    return bool(_FOREIGN_MODEL.search(model) or _FOREIGN_CLIENT.search(client))


def check_shape(request: Checked, value: Any, shape: Field, *path: At) -> Iterator[Mistake]:
    for name, facts in fields.mistakes_in(value, shape, path):
        if name not in ("not_listed", "no_match") or not is_foreign(request):
            yield name, facts


def check_fields(request: Checked, table: Field) -> Iterator[Mistake]:
    yield from check_shape(request, request.body, table)
    # Azure names the model in the path, and a stored prompt may name it too.
    is_named_elsewhere = "/deployments/" in request.path or request.body.get("prompt")
    if not request.body.get("model") and not is_named_elsewhere:
        yield "missing", {"path": "model"}


def length_facts(value: Sized, most: int, path: str) -> Facts:
    """What ``TOO_LONG`` says of a text or an array that no table bounds."""
    what, got = ("string", "a string") if type(value) is str else ("array", "an array")
    return {"path": path, "what": what, "got": got, "most": most, "size": len(value)}


def check_id(given: str, path: str) -> Iterator[Mistake]:
    if len(given) > LONGEST_ID:
        yield "id_too_long", length_facts(given, LONGEST_ID, path)
    elif not given:
        yield "id_empty", {"path": path}


def check_length(request: Checked, text: str, path: str) -> Iterator[Mistake]:
    if len(text) > LONGEST_CONTENT and is_openai(request.model):
        yield "too_long", length_facts(text, LONGEST_CONTENT, path)


# Images and files


def check_image(url: object, path: str) -> Iterator[Mistake]:
    if type(url) is not str or url[:8].lower().startswith(("http://", "https://")):
        return
    found = media.data_url(url[:600])
    if not url.startswith("data:"):
        yield "image_no_url", {"path": path}
    elif found and not found.media_type.startswith("image/"):
        yield "image_data", {"path": path, "got": f"unsupported MIME type '{found.media_type}'"}
    elif fault := _data_url_fault(url):
        yield "image_data", {"path": path, "got": fault}
    elif found and found.media_type in _UNREAD_IMAGES:
        yield "image_format", {"path": path}


def check_file(file: Json, path: str) -> Iterator[Mistake]:
    data = text_or_empty(file.get("file_data"))
    if data and not file.get("filename") and not file.get("file_id"):
        yield "file_unnamed", {"path": path}
    if data and (fault := _data_url_fault(data)):
        yield "file_data", {"path": f"{path}.file_data", "got": fault}


def _data_url_fault(text: str) -> str:
    if not text.startswith("data:"):
        return "a value without the 'data:' prefix"
    url = media.data_url(text)
    if not (url and url.says_base64):
        return "a value without the ';base64' separator"
    if not url.data:
        return "empty base64-encoded bytes"
    is_valid = media.is_base64(url.data, may_be_url_safe=True)
    return "" if is_valid else "an invalid base64-encoded value"


# Models


def is_openai(model: Model) -> bool:
    return model.family in ("gpt", "o")


def reasons(model: Model) -> bool:
    is_gpt_5_or_6 = model.family == "gpt" and model.version[0] in (5, 6)
    is_for_chat = "chat" in model.tier or "search" in model.tier
    return model.family == "o" or (is_gpt_5_or_6 and not is_for_chat)


def is_reasoning(model: Model, effort: object) -> bool:
    """Whether it will reason in this call. From 5.1 to 5.5 a model may not unless it is asked."""
    if not reasons(model) or effort == "none":
        return False
    return effort is not None or not (5, 1) <= model.version <= (5, 5)


def never_reasons(model: Model) -> bool:
    return model.family == "gpt" and model.version[0] == 4


def lacks_effort(model: Model, effort: object) -> str:
    """If a model does not take that effort, the list of those that it does."""
    if effort in ("none", "minimal") and (model.version, model.tier) in _ALWAYS_REASON:
        return "'low', 'medium', 'high', 'xhigh', and 'max'"
    if effort == "minimal" and reasons(model) and model.version in ((5, 1), (5, 6), (6, 0), (6, 1)):
        return "'none', 'low', 'medium', and 'high'"
    if effort in ("none", "xhigh") and reasons(model) and model.version == (5, 0):
        return "'minimal', 'low', 'medium', and 'high'"
    return ""


def check_format(request: Checked, form: Json) -> Iterator[Mistake]:
    kind, model = text_or_empty(form.get("type")), request.conversation.model
    # A deployment on Azure often keeps its name when it gets a newer model.
    is_deployed = "/openai/" in request.path
    if kind in _LACK_FORMAT and _LACK_FORMAT[kind].fullmatch(model) and not is_deployed:
        yield "no_such_format", {"kind": kind, "model": model}


def sampling_set(body: Json) -> list[str]:
    """The sampling parameters that are not as a reasoning model must have them."""
    neutral = {"temperature": 1, "top_p": 1, "frequency_penalty": 0, "presence_penalty": 0}
    return [key for key, value in neutral.items() if body.get(key) not in (None, value)]


# Schemas


def check_tools(request: Checked) -> Iterator[Mistake]:
    tools = request.conversation.tools
    if len(tools) > _MAX_TOOLS:
        yield "too_many_tools", length_facts(tools, _MAX_TOOLS, "tools")
    for tool in tools:
        if tool.kind != "function" or tool.index is None:
            continue
        yield from tool_name(tool, _LONGEST_NAME)
        if tool.schema == {"type": "object"} and is_openai(request.model):
            yield "no_properties", {"at": tool.index, "name": tool.name}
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
        yield from _check_keywords(node)
        if is_strict:
            yield from _check_strictly(node, path)


def _check_keywords(node: Json) -> Iterator[Mistake]:
    """Any schema must be a JSON Schema, also one that is not strict."""
    if type(node.get("type")) is str and node["type"] not in JSON_TYPES:
        yield "type_unknown", {"value": repr(node["type"][:60])}
    for key, kind, wanted in (("required", list, "'array'"), ("properties", dict, "'object'")):
        if key in node and type(node[key]) is not kind:
            yield "keyword_mistyped", {"value": repr(node[key])[:60], "wanted": wanted}


def _check_strictly(node: Json, path: Path) -> Iterator[Mistake]:
    if "object" in types_of(node):
        yield from _check_strict_object(node, path)
    for key in _NOT_IN_STRICT_SCHEMAS:
        if key in node and path:
            yield "keyword_not_permitted", {"path": path, "key": key}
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
    for key in sorted(listed - properties.keys()):
        yield "required_unknown", {"path": path, "key": key}
