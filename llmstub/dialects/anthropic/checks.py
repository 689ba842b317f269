"""What the Messages API refuses.

The rules and their words are from its documentation, public bug reports and recorded calls.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from llmstub.core.conversation import Refusal, Tool
from llmstub.dialects import fields, rules
from llmstub.dialects.anthropic import history
from llmstub.dialects.fields import (
    BOOLEAN,
    TEXTS,
    Field,
    array,
    by_type,
    enum,
    holding,
    integer,
    map_of,
    not_null,
    number,
    or_string,
    required,
    string,
)
from llmstub.dialects.rules import (
    JSON_TYPES,
    Checked,
    Mistake,
    OfSetup,
    conflict,
    invalid,
    subschemas,
    types_of,
    unsupported,
)
from llmstub.dialects.shapes import Json, object_or_empty, objects, texts_in

# The fields, after the request types of Anthropic's SDK

_TEXT = required(string())
_CACHE_CONTROL = holding(type=required(enum("ephemeral")), ttl=enum("5m", "1h"))
_CITATIONS = holding(enabled=BOOLEAN)


def _cached(**members: Field) -> Field:
    return holding(cache_control=_CACHE_CONTROL, **members)


# The fields of the history

_INDEX = required(integer())


def _cited(unit: str, **members: Field) -> Field:
    return holding(cited_text=_TEXT, **{f"start_{unit}": _INDEX, f"end_{unit}": _INDEX}, **members)


_IN_A_DOCUMENT = {"document_index": _INDEX, "document_title": string(), "file_id": string()}
_CITATION = by_type(
    char_location=_cited("char_index", **_IN_A_DOCUMENT),
    page_location=_cited("page_number", **_IN_A_DOCUMENT),
    content_block_location=_cited("block_index", **_IN_A_DOCUMENT),
    search_result_location=_cited(
        "block_index", search_result_index=_INDEX, source=_TEXT, title=string()
    ),
    web_search_result_location=holding(
        cited_text=_TEXT, encrypted_index=_TEXT, url=_TEXT, title=string()
    ),
)
_TEXT_BLOCK = _cached(text=_TEXT, citations=array(_CITATION))
_ELSEWHERE = {"url": holding(url=_TEXT), "file": holding(file_id=_TEXT)}
_IMAGE = _cached(
    source=required(by_type(base64=holding(data=_TEXT), **_ELSEWHERE)),
    transformations=holding(oversized_image=enum("downsize", "error")),
)
_DOCUMENT_SOURCE = by_type(
    base64=holding(data=_TEXT, media_type=required(enum("application/pdf"))),
    text=holding(data=_TEXT, media_type=required(enum("text/plain"))),
    content=holding(content=required(or_string(array(by_type(text=_TEXT_BLOCK, image=_IMAGE))))),
    **_ELSEWHERE,
)
_PARTS = {
    "text": _TEXT_BLOCK,
    "image": _IMAGE,
    "document": _cached(
        source=required(_DOCUMENT_SOURCE), citations=_CITATIONS, context=string(), title=string()
    ),
    "search_result": _cached(
        content=required(array(_TEXT_BLOCK)), source=_TEXT, title=_TEXT, citations=_CITATIONS
    ),
}
_TAB = holding(tab_id=_TEXT, title=_TEXT, url=_TEXT, active=BOOLEAN)
_DOWNLOAD = holding(
    download_id=_TEXT, url=_TEXT, path=string(), error=string(), size_bytes=integer()
)
_BROWSER_CHANGE = by_type(
    tab_opened=holding(tab_id=_TEXT),
    **dict.fromkeys(("download_started", "download_completed", "download_failed"), _DOWNLOAD),
)
_IN_A_RESULT = by_type(
    **_PARTS,
    tool_reference=_cached(tool_name=_TEXT),
    browser_state=_cached(tabs=required(array(_TAB)), state_changes=array(_BROWSER_CHANGE)),
)
_CALLER = holding(tool_id=string())
_BLOCK = by_type(
    **_PARTS,
    thinking=holding(thinking=_TEXT, signature=string()),
    redacted_thinking=holding(data=_TEXT),
    tool_use=_cached(name=string(200, 1), caller=_CALLER, toolset_name=string()),
    tool_result=_cached(
        content=or_string(array(_IN_A_RESULT)),
        is_error=BOOLEAN,
        status=enum("running", "completed", "failed"),
        toolset_name=string(),
    ),
    server_tool_use=_cached(
        id=required(string(pattern="^srvtoolu_[a-zA-Z0-9_]+$")),
        name=_TEXT,
        input=required(holding()),
        caller=_CALLER,
    ),
    container_upload=_cached(file_id=_TEXT),
)
_BLOCKS = array(_BLOCK)
_SYSTEM = or_string(array(_TEXT_BLOCK))

# The fields of tools and parameters

_SOURCES = by_type(
    **dict.fromkeys(("only", "except"), holding(tools=required(array(holding(name=_TEXT)))))
)
_TOOL = _cached(
    **dict.fromkeys(("allowed_callers", "allowed_domains", "blocked_domains"), TEXTS),
    **dict.fromkeys(("defer_loading", "eager_input_streaming", "strict", "use_cache"), BOOLEAN),
    **dict.fromkeys(("max_characters", "max_content_tokens", "max_uses"), integer()),
    citations=_CITATIONS,
    configs=map_of(holding(defer_loading=BOOLEAN, enabled=BOOLEAN)),
    description=string(),
    input_examples=array(holding()),
    max_wait_seconds=number(),
    response_inclusion=enum("full", "excluded"),
    url_sources=holding(
        client_tool_results=_SOURCES, server_tool_results=_SOURCES, user_input=holding()
    ),
    user_location=holding(
        type=required(enum("approximate")),
        **dict.fromkeys(("city", "country", "region", "timezone"), string()),
    ),
)
# Each of the provider's own tools must have its one name.
_TOOL_TYPES = {
    "bash": ("bash_20250124",),
    "code_execution": tuple(
        f"code_execution_{day}" for day in (20250522, 20250825, 20260120, 20260521)
    ),
    "memory": ("memory_20250818",),
    "str_replace_based_edit_tool": ("text_editor_20250429", "text_editor_20250728"),
    "str_replace_editor": ("text_editor_20250124",),
    "tool_search_tool_bm25": ("tool_search_tool_bm25", "tool_search_tool_bm25_20251119"),
    "tool_search_tool_regex": ("tool_search_tool_regex", "tool_search_tool_regex_20251119"),
    "wait": ("wait_20261101",),
    "web_fetch": tuple(f"web_fetch_{day}" for day in (20250910, 20260209, 20260309, 20260318)),
    "web_search": tuple(f"web_search_{day}" for day in (20250305, 20260209, 20260318)),
}
_NAMED = {
    kind: holding(name=required(enum(name))) for name in _TOOL_TYPES for kind in _TOOL_TYPES[name]
}
_SKILL = holding(skill_id=_TEXT, type=required(enum("anthropic", "custom")), version=string())
PARAMETERS = _cached(
    container=or_string(holding(id=string(), skills=array(_SKILL))),
    diagnostics=holding(previous_message_id=string()),
    inference_geo=string(),
    max_tokens=integer(0),
    metadata=holding(user_id=string()),
    output_config=holding(
        effort=enum("low", "medium", "high", "xhigh", "max"),
        format=holding(type=required(enum("json_schema")), schema=required(holding())),
    ),
    service_tier=enum("auto", "standard_only"),
    speed=enum("standard", "fast"),
    stop_sequences=TEXTS,
    temperature=not_null(number(0, 1)),
    thinking=by_type(
        holding(
            type=required(enum("enabled", "disabled", "adaptive", "between_tools")),
            display=string(),
        ),
        enabled=holding(budget_tokens=required(integer(1024))),
    ),
    tool_choice=by_type(
        holding(
            type=required(enum("auto", "any", "tool", "none")), disable_parallel_tool_use=BOOLEAN
        ),
        tool=holding(name=_TEXT),
    ),
    tools=array(by_type(_TOOL, **_NAMED)),
    top_k=integer(),
    top_p=not_null(number(0, 1)),
)


# The further rules, and the words for each mistake

# Adapters let these through from another provider's API.
_FOREIGN_FIELDS = (
    "extra_body",
    "frequency_penalty",
    "max_completion_tokens",
    "n",
    "parallel_tool_calls",
    "presence_penalty",
    "reasoning_effort",
    "response_format",
    "seed",
    "stop",
    "stream_options",
    "user",
)
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_MOST_STRICT_TOOLS = 20
_MOST_OPTIONAL = 24
_MOST_UNIONS = 16
_PROPERTY_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_WHEN_THINKING = "when thinking is enabled or in adaptive mode"
_USE_ADAPTIVE = (
    'Use "thinking.type.adaptive" and "output_config.effort" to control thinking behavior.'
)


def _bad_schema(message: str) -> Refusal:
    return Refusal("tool_schema_invalid", f"tools.{{at}}.custom.input_schema{message}")


_TOOL_NAME = Refusal(
    "tool_name_invalid",
    "tools.{at}.custom.name: String should match pattern '^[a-zA-Z0-9_-]{{1,128}}$'",
)
WORDING = {
    **history.WORDING,
    "no_version_header": Refusal("parameter_missing", "anthropic-version: header is required"),
    "missing": Refusal("parameter_missing", "{dots}: Field required"),
    "wrong_type": invalid("{dots}: Input should be a valid {noun}"),
    "not_listed": invalid("{dots}: Input should be {choices}"),
    "too_small": invalid("{dots}: Input should be greater than or equal to {least}"),
    "out_of_range": invalid("{dots}: range: {least}..{most}"),
    "wrong_length": invalid("{dots}: String should have {bound}"),
    "no_match": invalid("{dots}: String should match pattern '{pattern}'"),
    "foreign_field": invalid("{key}: Extra inputs are not permitted"),
    "blank_stop": invalid("stop_sequences: each stop sequence must contain non-whitespace"),
    "budget_too_large": conflict("`max_tokens` must be greater than `thinking.budget_tokens`."),
    "thinking_with_forced_tool": conflict(
        "Thinking may not be enabled when tool_choice forces tool use."
    ),
    "thinking_with_temperature": conflict(f"`temperature` may only be set to 1 {_WHEN_THINKING}."),
    "thinking_with_top_k": conflict(f"`top_k` must be unset {_WHEN_THINKING}"),
    "thinking_with_top_p": conflict(
        f"`top_p` must be greater than or equal to 0.95 or unset {_WHEN_THINKING}"
    ),
    "no_thinking_to_clear": conflict(
        "`clear_thinking_20251015` strategy requires `thinking` to be enabled or adaptive"
    ),
    "temperature_with_top_p": unsupported(
        "`temperature` and `top_p` cannot both be specified for this model. Please use only one."
    ),
    "deprecated": unsupported("`{key}` is deprecated for this model."),
    "thinking_type": unsupported(
        f'"thinking.type.{{kind}}" is not supported for this model. {_USE_ADAPTIVE}'
    ),
    "no_adaptive_thinking": unsupported("adaptive thinking is not supported on this model"),
    "no_forced_tool": unsupported(
        'tool_choice: type "tool" and "any" are not supported for this model.'
    ),
    "no_effort": unsupported("This model does not support the effort parameter."),
    "no_xhigh_effort": unsupported(
        "This model does not support effort level 'xhigh'. Supported levels: high, low, max, "
        "medium."
    ),
    "max_tokens_too_large": unsupported(
        "max_tokens: {size} > {most}, which is the maximum allowed number of output tokens for "
        "{model}"
    ),
    "tool_name_invalid": _TOOL_NAME,
    "tool_name_too_long": _TOOL_NAME,
    "tool_names_repeated": Refusal("tool_name_invalid", "tools: Tool names must be unique."),
    "schema_missing": _bad_schema(": Field required"),
    "schema_type_missing": _bad_schema(".type: Field required"),
    "schema_not_an_object": _bad_schema(".type: Input should be 'object'"),
    "schema_combines": _bad_schema(
        ": input_schema does not support oneOf, allOf, or anyOf at the top level"
    ),
    "schema_property_name": _bad_schema(
        ".properties: Property keys should match pattern '^[a-zA-Z0-9_.-]{{1,64}}$'"
    ),
    "schema_invalid": _bad_schema(
        ": JSON schema is invalid. It must match JSON Schema draft 2020-12."
    ),
    "answer_unsupported": Refusal("response_schema_invalid", "{where}.schema: {why}"),
    "strict_unsupported": Refusal("tool_schema_invalid", "tools.{at}.custom: {why}"),
    "too_many_strict_tools": Refusal(
        "too_many_tools",
        "Too many strict tools ({count}). The maximum number of strict tools supported is "
        f"{_MOST_STRICT_TOOLS}. Try reducing the number of tools marked as strict.",
    ),
    "too_many_optional": Refusal(
        "tool_schema_invalid",
        "Schemas contains too many optional parameters ({count}), which would make grammar "
        "compilation inefficient. Reduce the number of optional parameters in your tool schemas "
        f"(limit: {_MOST_OPTIONAL}).",
    ),
    "too_many_unions": Refusal(
        "tool_schema_invalid",
        "Schemas contains too many parameters with union types ({count} parameters with type "
        "arrays or anyOf). This causes exponential compilation cost. Reduce the number of nullable "
        f"or union-typed parameters (limit: {_MOST_UNIONS} parameters with unions).",
    ),
    "all_deferred": invalid(
        "At least one tool must have defer_loading=false. All tools cannot be deferred."
    ),
    "forced_tool_unknown": invalid("Tool '{name}' not found in provided tools"),
    "deferred_tool_cached": Refusal(
        "cache_mark_invalid",
        "Tool '{name}' cannot have both defer_loading=true and cache_control set. Tools with "
        "defer_loading cannot use prompt caching.",
    ),
}


def check_fields(value: Any, shape: Field, *path: str | int) -> Iterator[Mistake]:
    for name, facts in fields.mistakes_in(value, shape, path):
        if name == "not_listed":
            facts["choices"] = " or ".join(filter(None, (facts["others"], facts["last"])))
        if facts.get("what") == "string":
            bound = "at most {most} characters" if facts["size"] else "at least 1 character"
            yield "wrong_length", facts | {"bound": bound.format(**facts)}
        else:
            yield ("out_of_range" if facts.get("most") else name), facts


def _content_fields(request: Checked) -> Iterator[Mistake]:
    body = request.body
    if body.get("system"):
        yield from check_fields(body["system"], _SYSTEM, "system")
    for at, message in enumerate(body["messages"]):
        if type(content := message["content"]) is list:
            for name, facts in check_fields(content, _BLOCKS, "messages", at, "content"):
                yield name, facts | {"dots": _with_types(facts["dots"], body)}


def _with_types(dots: str, node: Any) -> str:
    """In the API's paths, a block and a source are each followed by their type."""
    *steps, last = dots.split(".")
    names = []
    for step in steps:
        node = node[int(step) if step.isdigit() else step]
        names.append(step)
        if (step.isdigit() or step == "source") and type(node.get("type")) is str:
            names.append(node["type"])
    return ".".join((*names, last))


def _parameters(request: Checked) -> Iterator[Mistake]:
    body = request.body
    yield from check_fields(body, PARAMETERS)
    for key in _FOREIGN_FIELDS:
        if key in body:
            yield "foreign_field", {"key": key}
    if any(sequence.isspace() for sequence in request.conversation.demands.stop_sequences):
        yield "blank_stop", {}


def check_thinking(request: Checked) -> Iterator[Mistake]:
    body, demands = request.body, request.conversation.demands
    thinking = object_or_empty(body.get("thinking"))
    kind, budget = thinking.get("type"), thinking.get("budget_tokens")
    if kind == "enabled":
        betas = f"{request.headers.get('anthropic-beta')} {body.get('anthropic_beta')}"
        is_interleaved = "interleaved-thinking" in betas
        limit = demands.max_tokens
        if type(budget) is int and limit and budget >= limit and not is_interleaved:
            yield "budget_too_large", {}
        if demands.tool_choice == "required":
            yield "thinking_with_forced_tool", {}
    if kind in ("enabled", "adaptive"):
        if body.get("temperature") not in (None, 1):
            yield "thinking_with_temperature", {}
        if body.get("top_k") is not None:
            yield "thinking_with_top_k", {}
        if type(body.get("top_p")) in (int, float) and body["top_p"] < 0.95:
            yield "thinking_with_top_p", {}
    edits = objects(object_or_empty(body.get("context_management")).get("edits"))
    if kind == "disabled" and any(edit.get("type") == "clear_thinking_20251015" for edit in edits):
        yield "no_thinking_to_clear", {}


def check_for_the_model(request: Checked) -> Iterator[Mistake]:
    body, model, demands = request.body, request.model, request.conversation.demands
    if model.family != "claude":
        return
    version = model.version
    thinking = object_or_empty(body.get("thinking")).get("type")
    effort = object_or_empty(body.get("output_config")).get("effort")
    sampling = [body.get(key) for key in ("temperature", "top_p")]
    if (4, 1) <= version <= (4, 6) and None not in sampling:
        yield "temperature_with_top_p", {}
    if version >= (4, 7) and model.tier in ("opus", "sonnet"):
        yield from _deprecated_sampling(body)
    always_thinks = (model.tier, version) in (("opus", (5, 5)), ("fable", (5, 1)))
    if (version >= (4, 7) and thinking == "enabled") or (always_thinks and thinking == "disabled"):
        yield "thinking_type", {"kind": thinking}
    if version <= (4, 5) and thinking == "adaptive":
        yield "no_adaptive_thinking", {}
    cannot_be_forced = always_thinks or (model.tier, version) == ("sonnet", (5, 5))
    if cannot_be_forced and demands.tool_choice == "required":
        yield "no_forced_tool", {}
    if (model.tier, version) == ("haiku", (4, 5)) and effort:
        yield "no_effort", {}
    if version == (4, 6) and effort == "xhigh":
        yield "no_xhigh_effort", {}
    most = 64_000 if version <= (4, 5) else 128_000
    if (4, 0) <= version <= (5, 5) and (demands.max_tokens or 0) > most:
        facts = {"size": demands.max_tokens, "most": most, "model": request.conversation.model}
        yield "max_tokens_too_large", facts


def _deprecated_sampling(body: Json) -> Iterator[Mistake]:
    """A value that changes nothing is still taken."""
    if body.get("temperature") not in (None, 1):
        yield "deprecated", {"key": "temperature"}
    if type(body.get("top_p")) in (int, float) and body["top_p"] < 0.99:
        yield "deprecated", {"key": "top_p"}
    if body.get("top_k") is not None:
        yield "deprecated", {"key": "top_k"}


def _tools(request: Checked) -> Iterator[Mistake]:
    tools, listed = request.conversation.tools, objects(request.body.get("tools"))
    if len({tool.name for tool in tools}) < len(tools):
        yield "tool_names_repeated", {}
    if listed and all(given.get("defer_loading") is True for given in listed):
        yield "all_deferred", {}
    names = history.tool_names(request.body)
    for name in request.conversation.demands.allowed_tools:
        if name and names and name not in names:
            yield "forced_tool_unknown", {"name": name}
    strict = []
    for tool, given in zip(tools, listed, strict=True):
        if given.get("defer_loading") is True and given.get("cache_control"):
            yield "deferred_tool_cached", {"name": tool.name}
        if given.get("type") in history.FOREIGN_TYPES:
            yield "foreign_type", {"where": f"tools.{tool.index}", "kind": given["type"]}
        if tool.kind == "function":
            yield from rules.tool_name(tool, longest=128)
            if given.get("strict") is True and not given.get("defer_loading"):
                strict.append(tool)
    yield from check_schemas(tools, strict)


def check_schemas(tools: Sequence[Tool], strict: Sequence[Tool]) -> Iterator[Mistake]:
    for tool in tools:
        if tool.kind == "function" and (mistake := _schema_mistake(tool)):
            yield mistake, {"at": tool.index}
    if len(strict) > _MOST_STRICT_TOOLS:
        yield "too_many_strict_tools", {"count": len(strict)}
    optional = unions = 0
    for tool in strict:
        for why in _beyond_a_grammar(tool.schema):
            yield "strict_unsupported", {"at": tool.index, "why": why}
        for _, node in subschemas(tool.schema):
            properties = object_or_empty(node.get("properties"))
            optional += len(properties.keys() - texts_in(node.get("required")))
            inner = objects(list(properties.values()))
            unions += sum("anyOf" in each or len(types_of(each)) > 1 for each in inner)
    if optional > _MOST_OPTIONAL:
        yield "too_many_optional", {"count": optional}
    if unions > _MOST_UNIONS:
        yield "too_many_unions", {"count": unions}


def _schema_mistake(tool: Tool) -> str | None:
    schema = tool.schema
    if type(schema) is not dict:
        return "schema_missing"
    if not schema.keys().isdisjoint(("oneOf", "allOf", "anyOf")):
        return "schema_combines"
    if "type" not in schema:
        return "schema_type_missing"
    if schema["type"] != "object":
        return "schema_not_an_object"
    if not all(map(_PROPERTY_NAME.fullmatch, object_or_empty(schema.get("properties")))):
        return "schema_property_name"
    if any(_breaks_the_draft(node) for _, node in subschemas(schema)):
        return "schema_invalid"
    return None


def _breaks_the_draft(node: Json) -> bool:
    """Most such schemas are of an older draft, or have the type names of a programming language."""
    properties, names = node.get("properties"), node.get("required")
    return (
        any(type(node.get(key)) is bool for key in _BOUNDS)
        or type(node.get("items")) is list
        or ("type" in node and any(kind not in JSON_TYPES for kind in types_of(node)))
        or not (properties is None or type(properties) is dict)
        or any(type(each) is str for each in object_or_empty(properties).values())
        or not (names is None or (type(names) is list and all(type(n) is str for n in names)))
    )


def _beyond_a_grammar(schema: object) -> Iterator[str]:
    """A strict tool's schema, like an answer's, is compiled to a grammar."""
    for _, node in subschemas(schema):
        kind = node.get("type")
        if "object" in types_of(node) and node.get("additionalProperties") is not False:
            yield "For 'object' type, 'additionalProperties' must be explicitly set to false"
        for key in ("maxItems",) if kind == "array" else _BOUNDS:
            if key in node and kind in ("array", "integer", "number"):
                yield f"For '{kind}' type, property '{key}' is not supported"
        if kind == "array" and node.get("minItems") not in (None, 0, 1):
            yield "For 'array' type, 'minItems' values other than 0 or 1 are not supported"


def check_answer_schema(request: Checked) -> Iterator[Mistake]:
    where = "output_format" if request.body.get("output_format") else "output_config.format"
    for why in _beyond_a_grammar(request.conversation.demands.schema):
        yield "answer_unsupported", {"where": where, "why": why}


def _model_and_version(request: Checked) -> Iterator[Mistake]:
    """A request with no key is one written by hand for the stub, and needs no version either."""
    headers = request.headers
    if "x-api-key" in headers and "anthropic-version" not in headers:
        yield "no_version_header", {}
    if not request.body.get("model"):
        yield "missing", {"dots": "model"}


def version_is_named(request: Checked) -> Iterator[Mistake]:
    """A cloud has the model in its path, and wants the API's version in the body."""
    if not request.body.get("anthropic_version"):
        yield "missing", {"dots": "anthropic_version"}


def rules_with(own_check: rules.Check) -> rules.Rules:
    """``own_check`` is for what differs between the places that serve this API."""
    of_setup = (_parameters, check_thinking, check_for_the_model, _tools, check_answer_schema)
    of_history = (_content_fields, history.check_history, rules.results_follow_calls)
    return rules.Rules([own_check, *map(OfSetup, of_setup), *of_history, rules.call_ids], WORDING)


RULES = rules_with(_model_and_version)
