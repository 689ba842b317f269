"""What Gemini refuses.

The fields follow its specification. The other rules and their words are from public bug reports.
Its messages name fields in snake_case, however the request spelt them.
"""

import re
from collections.abc import Iterator

from llmstub.core.conversation import Refusal
from llmstub.dialects import fields, rules, signatures
from llmstub.dialects.fields import Field, array, holding, integer, number, or_string
from llmstub.dialects.gemini.request import get, listed, snake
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
from llmstub.dialects.shapes import Json, object_or_empty, text_or_empty

# The API reads a number from a text too, and one value where it wants a list.
_FIELDS = holding(
    generation_config=holding(
        max_output_tokens=or_string(integer(0)),
        seed=or_string(integer()),
        stop_sequences=or_string(array(longest=5)),
        temperature=or_string(number(0, 2)),
        thinking_config=holding(thinking_budget=or_string(integer(-1))),
        top_k=or_string(number()),
        top_p=or_string(number(0, 1)),
    ),
    tool_config=holding(function_calling_config=holding()),
    safety_settings=Field((list, dict)),
)
_THINKING_LEVELS = ("THINKING_LEVEL_UNSPECIFIED", "MINIMAL", "LOW", "MEDIUM", "HIGH", "XHIGH")
_CALLING_MODES = ("MODE_UNSPECIFIED", "AUTO", "ANY", "NONE", "VALIDATED")
_BUDGETS = {"pro": (128, 32768), "flash": (0, 24576), "flash-lite": (512, 24576)}
_LACK_MINIMAL_THINKING = (("pro", (3, 1)), ("flash", (3, 7)), ("flash", (3, 8)))
_FUNCTION_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.:-]{0,127}")
# JSON Schema has these, and the OpenAPI form that `parameters` takes does not.
_NO_SUCH_KEYWORDS = ("$schema", "const", "exclusiveMinimum", "exclusiveMaximum", "propertyNames")

_REQUEST = "* GenerateContentRequest."
_UNKNOWN_NAME = "Invalid JSON payload received. Unknown name \"{key}\" at '{path}': "
_SCHEMA_WORDS = {
    "keyword_unknown": _UNKNOWN_NAME + "Cannot find field.",
    "types_listed": _UNKNOWN_NAME + "Proto field is not repeating, cannot start list.",
    "items_missing": _REQUEST + "{path}.items: missing field.",
    "required_undefined": _REQUEST + "{path}.required[{index}]: property is not defined",
    "enum_empty": _REQUEST + "{path}.enum[{index}]: cannot be empty",
}
_MISCOUNTED = Refusal(
    "tool_call_unanswered",
    "Please ensure that the number of function response parts is equal to the number of function "
    "call parts of the function call turn.",
)
_WRONG_VALUE = invalid("Invalid value at '{path}', {value}")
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
    "result_unnamed": Refusal(
        "tool_name_invalid", _REQUEST + "{path}.function_response.name: Name cannot be empty."
    ),
    "not_a_struct": Refusal(
        "content_invalid",
        "Invalid value at '{path}' (type.googleapis.com/google.protobuf.Struct)",
    ),
    "function_role": Refusal(
        "content_invalid",
        "Role 'function' is not supported. Please use a valid role: SYSTEM, SYSTEM_1, USER, "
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
    "out_of_range": invalid(
        _REQUEST + "{path}: {key} must be in the range [{least:.1f}, {most:.1f}]."
    ),
    "too_long": invalid(_REQUEST + "{path}: the number of {key} must not exceed {most}"),
    "budget_with_level": conflict(
        "You can only set only one of thinking budget and thinking level."
    ),
    "cache_with_settings": conflict(
        "CachedContent can not be used with GenerateContent request setting system_instruction, "
        "tools or tool_config."
    ),
    "json_with_functions": unsupported(
        "Function calling with a response mime type: 'application/json' is unsupported"
    ),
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


def _inside(holder: Json, *keys: str) -> Json:
    for key in keys:
        holder = object_or_empty(get(holder, key))
    return holder


def _parameters(request: Checked) -> Iterator[Mistake]:
    body = request.body
    for name, facts in fields.mistakes_in(body, _FIELDS, spell=snake):
        is_range = name != "too_long" and facts.get("most")
        yield ("out_of_range" if is_range else name), facts
    for keys, known in (
        (("generationConfig", "thinkingConfig", "thinkingLevel"), _THINKING_LEVELS),
        (("toolConfig", "functionCallingConfig", "mode"), _CALLING_MODES),
    ):
        value = get(_inside(body, *keys[:-1]), keys[-1])
        if type(value) is str and value.upper() not in known:
            yield "not_listed", {"path": ".".join(map(snake, keys)), "value": f'"{value[:60]}"'}
    settings = ("systemInstruction", "tools", "toolConfig")
    if get(body, "cachedContent") and any(get(body, key) for key in settings):
        yield "cache_with_settings", {}
    wants_json = request.conversation.demands.schema is not None
    has_functions = any(tool.kind == "function" for tool in request.conversation.tools)
    if wants_json and has_functions and request.model.is_before("gemini", 3):
        yield "json_with_functions", {}


def _thinking(request: Checked) -> Iterator[Mistake]:
    config, model = _inside(request.body, "generationConfig", "thinkingConfig"), request.model
    budget, level = get(config, "thinkingBudget"), text_or_empty(get(config, "thinkingLevel"))
    if budget is not None and level:
        yield "budget_with_level", {}
    if model.family != "gemini":
        return
    if level and model.version < (3, 0):
        yield "no_thinking_level", {}
    if level.upper() == "MINIMAL" and (model.tier, model.version) in _LACK_MINIMAL_THINKING:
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
        if not parts:
            yield "no_parts", {"at": at}
        if content.get("role") == "function" and request.model.is_from("gemini", 3, 6):
            yield "function_role", {}
        for index, part in enumerate(parts):
            yield from _part(part, f"contents[{at}].parts[{index}]")
    turns = [message for message in request.conversation.messages if message.role != "system"]
    if turns and turns[0].tool_calls and not get(request.body, "cachedContent"):
        yield "call_first", {}
    if turns and turns[-1].role == "assistant" and request.model.is_from("gemini", 3, 6):
        yield "prefill", {}


def _part(part: Json, path: str) -> Iterator[Mistake]:
    if all(value is None for value in part.values()):
        yield "part_empty", {"path": path}
    if signatures.verify(text_or_empty(get(part, "thoughtSignature"))) == "damaged":
        yield "signature_damaged", {}
    result = get(part, "functionResponse")
    if result is not None and not result.get("name"):
        yield "result_unnamed", {"path": path}
    for kind, key in (("functionResponse", "response"), ("functionCall", "args")):
        if type(_inside(part, kind).get(key)) in (str, list):
            yield "not_a_struct", {"path": f"{path}.{snake(kind)}.{key}"}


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
        for index, declared in enumerate(listed(get(group, "functionDeclarations"))):
            path = f"tools[{at}].function_declarations[{index}]"
            if not _FUNCTION_NAME.fullmatch(declared["name"]):
                yield "function_name", {"path": path}
            if declared["name"] in names:
                yield "function_repeated", {"name": declared["name"]}
            names.add(declared["name"])
            for name, facts in _schema(declared.get("parameters"), f"{path}.parameters", request):
                yield f"tool_{name}", facts
    schema = get(_inside(request.body, "generationConfig"), "responseSchema")
    for name, facts in _schema(schema, "generation_config.response_schema", request):
        yield f"answer_{name}", facts


def _schema(schema: object, root: str, request: Checked) -> Iterator[Mistake]:
    is_vertex = "/publishers/" in request.path
    unknown = _NO_SUCH_KEYWORDS if is_vertex else (*_NO_SUCH_KEYWORDS, "additionalProperties")
    for path, node in subschemas(schema):
        for name, facts in _schema_node(node, unknown):
            yield name, {"path": root + _spelt(path), **facts}


def _schema_node(node: Json, unknown: tuple[str, ...]) -> Iterator[Mistake]:
    for key in unknown:
        if node.get(key) is not None:
            yield "keyword_unknown", {"key": key}
    if type(node.get("type")) is list:
        yield "types_listed", {"key": "type"}
    if text_or_empty(node.get("type")).lower() == "array" and node.get("items") is None:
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
        OfSetup(_declarations),
        _contents,
        rules.results_follow_calls,
        _signatures,
    ),
    _WORDING,
)
