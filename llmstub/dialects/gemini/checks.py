"""What Gemini refuses. Its fields follow its specification, and the rest public bug reports.

The Gemini API and Vertex AI check apart, so a rule holds only where it has been seen.
"""

import re
from collections.abc import Iterator

from llmstub.core import fastjson
from llmstub.core.conversation import Refusal
from llmstub.core.text import shorten
from llmstub.dialects import fields, media, rules, signatures
from llmstub.dialects.gemini import protos
from llmstub.dialects.gemini.request import each, get, listed, snake
from llmstub.dialects.rules import (
    Checked,
    Mistake,
    OfSetup,
    Path,
    conflict,
    invalid,
    subschemas,
    unsupported,
)
from llmstub.dialects.shapes import Json, object_or_empty, objects, text_or_empty, texts_in

# The words for each mistake, from public bug reports. They name fields in snake_case, however the
# request spelt them.

_REQUEST = "* GenerateContentRequest."
_UNKNOWN_NAME = "Invalid JSON payload received. Unknown name \"{key}\" at '{path}': "
_NO_FIELD = _UNKNOWN_NAME + "Cannot find field."
_AT = "Invalid value at '{path}', {value}"
_ON_VERTEX = "Unable to submit request because "
_IN_JSON = " with a response mime type: 'application/json' is unsupported"
_SCHEMA_WORDS = {
    "keyword_unknown": _NO_FIELD,
    "value_wrong": _AT,
    "types_listed": _UNKNOWN_NAME + "Proto field is not repeating, cannot start list.",
    "items_missing": _REQUEST + "{path}.items: missing field.",
    "required_undefined": _REQUEST + "{path}.required[{index}]: property is not defined",
    "enum_empty": _REQUEST + "{path}.enum[{index}]: cannot be empty",
    "keyword_misplaced": _REQUEST + "{path}.{key}: only allowed for {type} type",
    "items_misplaced": _REQUEST + "{path}.items: field predicate failed: $type == Type.ARRAY",
}
_DECLARED = _ON_VERTEX + "`{name}` functionDeclaration "
_MISCOUNTED = Refusal(
    "tool_call_unanswered",
    "Please ensure that the number of function response parts is equal to the number of function "
    "call parts of the function call turn.",
)
_WRONG_VALUE = invalid(_AT)
_WORDING = {
    "call_unanswered": _MISCOUNTED,
    "result_unknown": _MISCOUNTED,
    "result_repeated": _MISCOUNTED,
    "result_alone": Refusal(
        "tool_result_orphaned",
        "Please ensure that function response turn comes immediately after a function call turn.",
    ),
    "call_first": Refusal(
        "tool_call_misplaced",
        "Please ensure that function call turn comes immediately after a user turn or after a "
        "function response turn.",
    ),
    "no_contents": Refusal("messages_empty", _REQUEST + "contents: contents is not specified"),
    "no_parts": Refusal(
        "content_empty", _REQUEST + "contents[{at}].parts: contents.parts must not be empty."
    ),
    "part_empty": Refusal(
        "content_empty",
        _REQUEST + "{path}.data: required oneof field 'data' must have one initialized field",
    ),
    "unnamed": Refusal("tool_name_invalid", _REQUEST + "{path}.name: Name cannot be empty."),
    "part_value_wrong": Refusal("content_invalid", _AT),
    "part_name_unknown": Refusal("content_invalid", _NO_FIELD),
    "part_of_two_kinds": Refusal(
        "content_invalid",
        "Invalid value at '{path}' (oneof), oneof field 'data' is already set. Cannot set '{key}'",
    ),
    "not_base64": Refusal(
        "content_invalid",
        "Invalid value at '{path}' (TYPE_BYTES), Base64 decoding failed for \"{value}\"",
    ),
    "blob_lacks": Refusal("content_invalid", _ON_VERTEX + "it has an empty {what}."),
    "media_type": Refusal("content_invalid", "Unsupported MIME type: {type}"),
    "media_type_on_vertex": Refusal(
        "content_invalid",
        _ON_VERTEX + "it has a mimeType parameter with value {type}, which is not supported. "
        "Update the mimeType and try again.",
    ),
    "media_in_result": Refusal(
        "content_invalid", "Multimodal function responses are not supported for this model."
    ),
    "reference_unknown": Refusal(
        "content_invalid",
        "The referenced name `{name}` in function_response.response does not match to a "
        "display_name in the function_response.parts.",
    ),
    "not_a_struct": Refusal(
        "content_invalid",
        "Invalid value at '{path}' (type.googleapis.com/google.protobuf.Struct)",
    ),
    "function_role": Refusal(
        "content_invalid",
        "Role '{role}' is not supported. Please use a valid role: SYSTEM, SYSTEM_1, USER, "
        "ASSISTANT, DEVELOPER, CONTEXT, USER_CONTEXT, MODEL, USER.",
    ),
    "prefill": Refusal("prefill_refused", "Requests ending with a model turn are not supported."),
    "signature_absent": Refusal(
        "signature_missing",
        "Function call is missing a thought_signature in functionCall parts. This is required for "
        "tools to work correctly, and missing thought_signature may lead to degraded model "
        "performance. Additional data, function call `default_api:{name}` , position {position}.",
    ),
    "signature_damaged": Refusal("reasoning_altered", "Corrupted thought signature."),
    "wrong_type": _WRONG_VALUE,
    "not_listed": _WRONG_VALUE,
    "too_small": invalid(_REQUEST + "{path}: {key} must be positive."),
    "out_of_range": invalid(_REQUEST + "{path}: {key} must be in the range [{least}, {most}]."),
    "name_unknown": invalid(
        'Invalid JSON payload received. Unknown name "{key}"{where}: Cannot find field.'
    ),
    "answer_media_type": invalid(
        _REQUEST + "generation_config.response_mime_type: allowed mimetypes are `text/plain`, "
        "`application/json`, `application/xml`, `application/yaml` and `text/x.enum`."
    ),
    "too_many_tokens": invalid(
        _ON_VERTEX + "it has a maxOutputTokens value of {size} but the supported range is from 1 "
        "(inclusive) to {end} (exclusive). Update the value and try again."
    ),
    "not_enabled": unsupported("{what} is not enabled for models/{model}"),
    "thoughts_without_thinking": conflict(
        _ON_VERTEX + "Thinking_config.include_thoughts is only enabled when thinking is enabled."
    ),
    "mode_without_functions": Refusal(
        "tool_choice_without_tools", "Function calling config is set without function_declarations."
    ),
    "names_without_any": conflict(
        "Please set allowed_function_names only when function calling mode is ANY."
    ),
    "names_undeclared": invalid(
        "`allowed_function_names` should be a subset of the provided `function_declarations` names."
    ),
    "built_in_unannounced": conflict(
        "Please enable tool_config.include_server_side_tool_invocations to use Built-in tools with "
        "Function calling."
    ),
    "built_in_with_functions": unsupported(
        "Built-in tools ({{{name}}}) and Custom tools (Function Calling) cannot be combined in the "
        "same request. Please choose one to continue."
    ),
    "search_with_functions": unsupported(
        "Multiple tools are supported only when they are all search tools."
    ),
    "json_with_built_in": unsupported("Tool use" + _IN_JSON),
    "json_with_forced_call": conflict("Forced function calling (ANY mode)" + _IN_JSON),
    "tool_empty": invalid(
        _REQUEST + "{path}.tool_type: required one_of 'tool_type' must have one initialized field"
    ),
    "too_many_functions": Refusal(
        "too_many_tools",
        _REQUEST + "{path}.function_declarations: At most 512 function declarations can be "
        "specified.",
    ),
    "two_schemas": Refusal(
        "tool_schema_invalid", "parameters_json_schema must not be set when parameters is set."
    ),
    "root_not_object": Refusal(
        "tool_schema_invalid", _DECLARED + "parameters schema should be of type OBJECT."
    ),
    # Vertex AI takes these two for some models and on some days.
    "untyped": Refusal(
        "tool_schema_invalid",
        _DECLARED + "`{path}` schema didn't specify the schema type field.",
        is_disputed=True,
    ),
    "any_of_not_alone": Refusal(
        "tool_schema_invalid",
        _DECLARED + "`{path}` schema specified other fields alongside any_of. When using any_of, "
        "it must be the only field set.",
        is_disputed=True,
    ),
    "too_long": invalid(_REQUEST + "{path}: the number of {key} must not exceed {most}"),
    "budget_with_level": conflict(
        "You can only set only one of thinking budget and thinking level."
    ),
    "cache_with_settings": conflict(
        "CachedContent can not be used with GenerateContent request setting system_instruction, "
        "tools or tool_config."
    ),
    "json_with_functions": unsupported("Function calling" + _IN_JSON),
    "no_thinking_level": unsupported("Thinking level is not supported for this model."),
    "no_minimal_thinking": unsupported(
        "Thinking level MINIMAL is not supported for this model. Please retry with other thinking "
        "level."
    ),
    "always_thinks": unsupported("Budget 0 is invalid. This model only works in thinking mode."),
    "budget_out_of_range": unsupported(
        "The thinking budget {budget} is invalid. Please choose a value between {least} and {most}."
    ),
    "function_name": Refusal(
        "tool_name_invalid",
        _REQUEST + "{path}.name: Invalid function name. Must start with a letter or an underscore. "
        "Must be alphameric (a-z, A-Z, 0-9), underscores (_), dots (.), colons (:), or dashes (-), "
        "with a maximum length of 128.",
    ),
    "function_repeated": Refusal(
        "tool_name_invalid", "Duplicate function declaration found: {name}"
    ),
    **{
        f"tool_{name}": Refusal("tool_schema_invalid", words)
        for name, words in _SCHEMA_WORDS.items()
    },
    **{
        f"answer_{name}": Refusal("response_schema_invalid", words)
        for name, words in _SCHEMA_WORDS.items()
    },
}


# The checks

_BUDGETS = {"pro": (128, 32768), "flash": (0, 24576), "flash-lite": (512, 24576)}
LACK_MINIMAL_THINKING = (("pro", (3, 1)), ("flash", (3, 7)), ("flash", (3, 8)))
_MOST_TOKENS = {(2, 0): 8192, (2, 5): 65536, (3, 0): 65536, (3, 1): 65536}
_FUNCTION_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.:-]{0,127}")
_MOST_FUNCTIONS = 512
_BUILT_IN = ("google_search", "url_context", "code_execution", "google_maps", "file_search")
_ANSWER_TYPES = re.compile(r"|text/(plain|x\.enum)|application/(json|xml|yaml)")
_UNREAD_TYPES = ("application/octet-stream", "application/zip", "image/svg+xml")
_KINDS_OF_PART = frozenset(
    spelt
    for key in ("text", "inlineData", "fileData", "functionCall", "functionResponse")
    for spelt in (key, snake(key))
)
_USUAL = {
    **dict.fromkeys(("functionCall", "functionResponse", "args", "response"), dict),
    **dict.fromkeys(("id", "name", "thoughtSignature"), str),
}
# In a text, its quotes would be escaped.
_REFERENCE = re.compile(r'[{,]"\$ref":"([^"\\]*)"')


def _inside(holder: Json, *keys: str) -> Json:
    for key in keys:
        holder = object_or_empty(get(holder, key))
    return holder


def _is_vertex(request: Checked) -> bool:
    return "/publishers/" in request.path


def _is_before_3(request: Checked) -> bool:
    """Its special models, as for computer use, can do more than their version says."""
    return request.model.is_before("gemini", 3) and request.model.tier in _BUDGETS


def _fields(holder: Json, shape: fields.Field, path: str = "") -> Iterator[Mistake]:
    for name, facts in fields.mistakes_in(holder, shape, (path,) if path else (), snake):
        if facts["got"] == "a string":
            facts["value"] = f'"{facts["value"]}"'
        yield ("out_of_range" if name != "too_long" and facts.get("most") else name), facts


def _foreign(name: str, holder: Json, keys: tuple[str, ...], path: str) -> Iterator[Mistake]:
    for key in holder:
        if key in keys and holder[key] is not None:
            yield name, {"key": key, "path": path, "where": path and f" at '{path}'"}


def _setting(
    holder: Json, shape: fields.Field, foreign: tuple[str, ...], path: str
) -> Iterator[Mistake]:
    yield from _fields(holder, shape, path)
    yield from _foreign("name_unknown", holder, foreign, path)


def _items(value: object, shape: fields.Field, path: str) -> Iterator[Mistake]:
    for at, item in enumerate(value if type(value) is list else each(value)):
        yield from _fields(item, shape, f"{path}[{at}]")


def _parameters(request: Checked) -> Iterator[Mistake]:
    body, config = request.body, _inside(request.body, "generationConfig")
    yield from _setting(body, protos.REQUEST, protos.NOT_IN_REQUEST, "")
    yield from _foreign("name_unknown", config, protos.NOT_IN_CONFIG, "generation_config")
    yield from _items(get(body, "safetySettings"), protos.SAFETY_SETTING, "safety_settings")
    formats = get(config, "responseFormat")
    yield from _items(formats, protos.RESPONSE_FORMAT, "generation_config.response_format")
    settings = ("systemInstruction", "tools", "toolConfig")
    if get(body, "cachedContent") and any(get(body, key) for key in settings):
        yield "cache_with_settings", {}
    answer_type = text_or_empty(get(config, "responseMimeType"))
    if not _is_vertex(request) and not _ANSWER_TYPES.fullmatch(answer_type):
        yield "answer_media_type", {}
    size = request.conversation.demands.max_tokens or 0
    is_known = _is_vertex(request) and request.model.tier in _BUDGETS
    if is_known and size > (most := _MOST_TOKENS.get(request.model.version, size)):
        yield "too_many_tokens", {"size": size, "end": most + 1}


def _features(request: Checked) -> Iterator[Mistake]:
    conversation, config = request.conversation, _inside(request.body, "generationConfig")
    used: Json = {}
    if conversation.model.startswith(("gemma-3-", "gemma-3n-")):
        used = {
            "Developer instruction": get(request.body, "systemInstruction"),
            "Function calling": conversation.tools,
            "Json mode": conversation.demands.schema is not None,
        }
    elif _is_before_3(request) and request.model.version == (2, 5):
        used = {
            "Penalty": get(config, "presencePenalty") or get(config, "frequencyPenalty"),
            "Logprobs": get(config, "responseLogprobs") is True,
        }
    for what, is_used in used.items():
        if is_used and not _is_vertex(request):
            yield "not_enabled", {"what": what, "model": conversation.model}


def _tool_use(request: Checked) -> Iterator[Mistake]:
    tools, config = request.conversation.tools, _inside(request.body, "toolConfig")
    functions = {tool.name for tool in tools if tool.kind == "function"}
    calling = _inside(config, "functionCallingConfig")
    mode = text_or_empty(calling.get("mode")).upper()
    if names := texts_in(get(calling, "allowedFunctionNames")):
        if mode in ("AUTO", "NONE"):
            yield "names_without_any", {}
        elif functions and not functions.issuperset(names):
            yield "names_undeclared", {}
    if functions and request.conversation.demands.schema is not None:
        if mode == "ANY":
            yield "json_with_forced_call", {}
        elif request.model.is_before("gemini", 3):
            yield "json_with_functions", {}
    is_announced = bool(get(config, "includeServerSideToolInvocations"))
    needs_functions = mode == "ANY" or (tools and mode in ("AUTO", "VALIDATED"))
    if needs_functions and not (functions or is_announced or _is_vertex(request)):
        yield "mode_without_functions", {}
    yield from _built_in_tools(request, bool(functions), is_announced)


def _built_in_tools(request: Checked, has_functions: bool, is_announced: bool) -> Iterator[Mistake]:
    groups = listed(request.body.get("tools"))
    used = [snake(key) for group in groups for key, value in group.items() if value is not None]
    built_in = [name for name in used if name in _BUILT_IN]
    if _is_vertex(request):
        if has_functions and "google_search" in used and groups[1:] and _is_before_3(request):
            yield "search_with_functions", {}
    elif built_in and has_functions:
        if _is_before_3(request):
            yield "built_in_with_functions", {"name": built_in[0]}
        elif request.model.is_from("gemini", 3) and not is_announced:
            yield "built_in_unannounced", {}
    elif built_in and _is_before_3(request) and request.conversation.demands.schema is not None:
        yield "json_with_built_in", {}


def _thinking(request: Checked) -> Iterator[Mistake]:
    config, model = _inside(request.body, "generationConfig", "thinkingConfig"), request.model
    budget, level = get(config, "thinkingBudget"), text_or_empty(get(config, "thinkingLevel"))
    if budget is not None and level:
        yield "budget_with_level", {}
    if budget == 0 and get(config, "includeThoughts") is True and _is_vertex(request):
        yield "thoughts_without_thinking", {}
    if model.family != "gemini":
        return
    if level and model.version < (3, 0):
        yield "no_thinking_level", {}
    if level.upper() == "MINIMAL" and (model.tier, model.version) in LACK_MINIMAL_THINKING:
        yield "no_minimal_thinking", {}
    if budget == 0 and model.tier == "pro" and model.version in ((2, 5), (3, 1)):
        yield "always_thinks", {}
    if type(budget) is int and budget > 0 and model.version == (2, 5) and model.tier in _BUDGETS:
        least, most = _BUDGETS[model.tier]
        if not least <= budget <= most:
            yield "budget_out_of_range", {"budget": budget, "least": least, "most": most}


def _contents(request: Checked) -> Iterator[Mistake]:
    contents = listed(request.body["contents"])
    if not contents:
        yield "no_contents", {}
    for at, content in enumerate(contents):
        parts = listed(content.get("parts"))
        if not content.keys().isdisjoint(protos.NOT_IN_CONTENT):
            yield from _foreign(
                "part_name_unknown", content, protos.NOT_IN_CONTENT, f"contents[{at}]"
            )
        if not parts:
            yield "no_parts", {"at": at}
        if content.get("role") in ("function", "tool") and request.model.is_from("gemini", 3, 6):
            yield "function_role", {"role": content["role"]}
        for index, part in enumerate(parts):
            if len(part) != 1 or type(part.get("text")) is not str:
                yield from _part(part, f"contents[{at}].parts[{index}]", request)
    turns = [message for message in request.conversation.messages if message.role != "system"]
    if turns and turns[0].tool_calls and not get(request.body, "cachedContent"):
        yield "call_first", {}
    if turns and turns[-1].role == "assistant" and request.model.is_from("gemini", 3, 6):
        yield "prefill", {}


def _instruction(request: Checked) -> Iterator[Mistake]:
    for index, part in enumerate(listed(_inside(request.body, "systemInstruction").get("parts"))):
        yield from _part(part, f"system_instruction.parts[{index}]", request)


def _part(part: Json, path: str, request: Checked) -> Iterator[Mistake]:
    given = [key for key, value in part.items() if value is not None]
    kinds = [key for key in given if key in _KINDS_OF_PART]
    if not given:
        yield "part_empty", {"path": path}
    if len(kinds) > 1:
        yield "part_of_two_kinds", {"path": path, "key": kinds[1]}
    if not _is_usual(part):
        yield from _part_fields(part, path)
    if signature := text_or_empty(get(part, "thoughtSignature")):
        if signatures.verify(signature) == "damaged":
            yield "signature_damaged", {}
        elif not signatures.is_own(signature):
            yield from _bytes(signature, f"{path}.thought_signature")
    for key in kinds:
        kind, inner = snake(key), part[key]
        if type(inner) is not dict:
            continue
        if kind.startswith("function") and not inner.get("name"):
            yield "unnamed", {"path": f"{path}.{kind}"}
        if kind == "inline_data":
            yield from _blob(inner, f"{path}.{kind}", request)
        elif kind == "function_response" and "parts" in inner:
            yield from _result(inner, f"{path}.{kind}", request)


def _is_usual(holder: Json) -> bool:
    """Most parts are a plain call or result, and this is far quicker than their table."""
    for key, value in holder.items():
        if type(value) is not _USUAL.get(key) or (key in _KINDS_OF_PART and not _is_usual(value)):
            return False
    return True


def _part_fields(part: Json, path: str) -> Iterator[Mistake]:
    yield from _foreign("part_name_unknown", part, protos.NOT_IN_PART, path)
    for _, facts in _fields(part, protos.PART, path):
        yield "not_a_struct" if facts["key"] in ("args", "response") else "part_value_wrong", facts


def _bytes(data: str, path: str) -> Iterator[Mistake]:
    if not media.is_base64(data, may_be_url_safe=True):
        yield "not_base64", {"path": path, "value": shorten(data, 100)}


def _blob(blob: Json, path: str, request: Checked) -> Iterator[Mistake]:
    data, media_type = (text_or_empty(get(blob, key)) for key in ("data", "mimeType"))
    yield from _bytes(data, f"{path}.data")
    if not _is_vertex(request):
        if not media_type or media_type in _UNREAD_TYPES:
            yield "media_type", {"type": media_type}
    elif media_type in _UNREAD_TYPES:
        yield "media_type_on_vertex", {"type": media_type}
    elif not (data and media_type):
        yield (
            "blob_lacks",
            {"what": "mimeType parameter in inlineData" if data else "inlineData parameter"},
        )


def _result(result: Json, path: str, request: Checked) -> Iterator[Mistake]:
    parts = result.get("parts")
    if parts and _is_before_3(request):
        yield "media_in_result", {}
    for index, part in enumerate(parts if type(parts) is list else each(parts)):
        if type(part) is dict:
            yield from _part(part, f"{path}.parts[{index}]", request)
        else:
            yield (
                "part_value_wrong",
                {"path": f"{path}.parts[{index}]", "value": shorten(str(part))},
            )


def _references(request: Checked) -> Iterator[Mistake]:
    """A ``$ref`` in a result names one of its parts, so a tool cannot return a JSON Schema."""
    if not request.model.is_from("gemini", 3):
        return
    messages, contents = request.conversation.messages, listed(request.body["contents"])
    for at in sorted({m.position[0] for m in messages if m.role == "tool" and '"$ref"' in m.text}):
        for part in listed(contents[at]["parts"]):
            result = _inside(part, "functionResponse")
            files = [
                file for held in each(result.get("parts")) for file in objects([*held.values()])
            ]
            names = {text_or_empty(get(file, "displayName")) for file in files}
            for name in _REFERENCE.findall(fastjson.dumps(result.get("response")).decode()):
                if name not in names:
                    yield "reference_unknown", {"name": shorten(name, 100)}


def _signatures(request: Checked) -> Iterator[Mistake]:
    """The first call of each answer since the user last spoke must have its signature."""
    if not request.model.is_from("gemini", 3):
        return
    contents = listed(request.body["contents"])
    unsigned: list[Json] = []
    for message in request.conversation.messages:
        if message.role == "user":
            unsigned.clear()
        if message.tool_calls:
            call = message.tool_calls[0]
            at, index = call.position
            if not get(listed(contents[at]["parts"])[index], "thoughtSignature"):
                unsigned.append({"name": call.name, "position": at + 1})
    for facts in unsigned:
        yield "signature_absent", facts


def _declarations(request: Checked) -> Iterator[Mistake]:
    names = set()
    for at, group in enumerate(listed(request.body.get("tools"))):
        yield from _setting(group, protos.TOOL, protos.NOT_IN_TOOL, f"tools[{at}]")
        functions = listed(get(group, "functionDeclarations"))
        if _is_vertex(request) and all(value in (None, []) for value in group.values()):
            yield "tool_empty", {"path": f"tools[{at}]"}
        if _is_vertex(request) and len(functions) > _MOST_FUNCTIONS:
            yield "too_many_functions", {"path": f"tools[{at}]"}
        for index, declared in enumerate(functions):
            yield from _declaration(
                declared, f"tools[{at}].function_declarations[{index}]", request
            )
            if declared["name"] in names:
                yield "function_repeated", {"name": declared["name"]}
            names.add(declared["name"])
    schema = get(_inside(request.body, "generationConfig"), "responseSchema")
    for name, facts in _schema(schema, "generation_config.response_schema", request):
        yield f"answer_{name}", facts


def _declaration(declared: Json, path: str, request: Checked) -> Iterator[Mistake]:
    if not _FUNCTION_NAME.fullmatch(declared["name"]):
        yield "function_name", {"path": path}
    yield from _setting(declared, protos.DECLARATION, protos.NOT_IN_DECLARATION, path)
    if declared.get("parameters") and get(declared, "parametersJsonSchema"):
        yield "two_schemas", {}
    for key in ("parameters", "response"):
        for name, facts in _schema(declared.get(key), f"{path}.{key}", request):
            yield f"tool_{name}", facts
    for place, node in subschemas(declared.get("parameters")) if _is_vertex(request) else ():
        keys = {snake(key) for key, value in node.items() if value is not None}
        spelt = ".".join(("parameters", *(key for key in place if key != "properties")))
        facts = {"name": declared["name"], "path": spelt}
        if not place and _type_of(node) not in ("OBJECT", "", None):
            yield "root_not_object", facts
        elif "any_of" in keys and len(keys) > 1:
            yield "any_of_not_alone", facts
        elif keys and not keys & {"type", "any_of", "one_of", "all_of", "ref", "$ref"}:
            yield "untyped", facts


def _schema(schema: object, root: str, request: Checked) -> Iterator[Mistake]:
    is_vertex = _is_vertex(request)
    unknown = protos.NOT_IN_SCHEMA + (() if is_vertex else protos.ONLY_IN_VERTEX_SCHEMA)
    for path, node in subschemas(schema):
        spelt = root + _spelt(path)
        for name, facts in (*_schema_node(node, unknown), *(() if is_vertex else _misplaced(node))):
            yield name, {"path": spelt, **facts}
        yield from (("value_wrong", facts) for _, facts in _fields(node, protos.SCHEMA, spelt))


def _type_of(node: Json) -> str | None:
    """None if it is not given by its name."""
    kind = node.get("type") or ""
    return kind.upper() if type(kind) is str else None


def _misplaced(node: Json) -> Iterator[Mistake]:
    kind = _type_of(node)
    for key, home in (("properties", "OBJECT"), ("required", "OBJECT"), ("enum", "STRING")):
        # An enum of numbers is written as texts, with that format.
        if node.get(key) and kind not in (home, None) and node.get("format") != "enum":
            yield "keyword_misplaced", {"key": key, "type": home}
    if node.get("items") and kind not in ("ARRAY", None):
        yield "items_misplaced", {}


def _schema_node(node: Json, unknown: tuple[str, ...]) -> Iterator[Mistake]:
    for key in unknown:
        if node.get(key) is not None:
            yield "keyword_unknown", {"key": key}
    for key in ("type", "items"):
        if type(node.get(key)) is list:
            yield "types_listed", {"key": key}
    if _type_of(node) == "ARRAY" and node.get("items") is None:
        yield "items_missing", {}
    properties = object_or_empty(node.get("properties"))
    required = node["required"] if type(node.get("required")) is list else []
    for index, name in enumerate(required):
        if type(name) is str and name not in properties:
            yield "required_undefined", {"index": index}
    if type(node.get("enum")) is list and "" in node["enum"]:
        yield "enum_empty", {"index": node["enum"].index("")}


def _spelt(path: Path) -> str:
    """As ``.properties[city].items``."""
    keys, spelt = iter(path), ""
    for key in keys:
        spelt += f".{snake(key)}"
        if key not in ("items", "additionalProperties"):
            spelt += f"[{next(keys, '')}]"
    return spelt


RULES = rules.Rules(
    (
        OfSetup(_parameters),
        OfSetup(_thinking),
        OfSetup(_features),
        OfSetup(_declarations),
        OfSetup(_tool_use),
        OfSetup(_instruction),
        _contents,
        _references,
        rules.results_follow_calls,
        _signatures,
    ),
    _WORDING,
)
