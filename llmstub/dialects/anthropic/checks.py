"""What the Messages API refuses in a request's parameters and tools.

The fields follow its specification. The other rules and their words are from public bug reports and
recorded calls.
"""

import re
from collections.abc import Iterator

from llmstub.core.conversation import Refusal, Tool
from llmstub.dialects import fields, rules
from llmstub.dialects.anthropic import history_checks
from llmstub.dialects.fields import (
    BOOLEAN,
    Field,
    array,
    enum,
    holding,
    integer,
    not_null,
    number,
    or_string,
    required,
    string,
)
from llmstub.dialects.rules import Checked, Mistake, OfSetup, conflict, invalid, unsupported
from llmstub.dialects.shapes import object_or_empty, objects
from llmstub.dialects.subschemas import subschemas, types_of

_CACHE_CONTROL = holding(type=required(enum("ephemeral")), ttl=enum("5m", "1h"))
_BLOCK = holding(cache_control=_CACHE_CONTROL, is_error=BOOLEAN)
_FIELDS = holding(
    cache_control=_CACHE_CONTROL,
    max_tokens=integer(0),
    messages=array(holding(content=or_string(array(_BLOCK)))),
    metadata=holding(user_id=string()),
    output_config=holding(effort=enum("low", "medium", "high", "xhigh", "max")),
    service_tier=enum("auto", "standard_only"),
    speed=enum("standard", "fast"),
    stop_sequences=array(string()),
    system=or_string(array(_BLOCK)),
    temperature=not_null(number(0, 1)),
    thinking=Field(
        (dict,),
        members={"type": required(enum("enabled", "disabled", "adaptive", "between_tools"))},
        variants={"enabled": holding(budget_tokens=required(integer(1024)))},
    ),
    tool_choice=Field(
        (dict,),
        members={
            "type": required(enum("auto", "any", "tool", "none")),
            "disable_parallel_tool_use": BOOLEAN,
        },
        variants={"tool": holding(name=required(string()))},
    ),
    tools=array(holding(cache_control=_CACHE_CONTROL, description=string(), strict=BOOLEAN)),
    top_k=integer(),
    top_p=not_null(number(0, 1)),
)
# Adapters let these through from another provider's API.
_FOREIGN_FIELDS = ("n", "response_format", "seed", "stop", "user")
_PROPERTY_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_SHORT_OUTPUT = 64_000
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
_WORDING = {
    **history_checks.WORDING,
    "missing": Refusal("parameter_missing", "{dots}: Field required"),
    "wrong_type": invalid("{dots}: Input should be a valid {noun}"),
    "not_listed": invalid("{dots}: Input should be {choices}"),
    "too_small": invalid("{dots}: Input should be greater than or equal to {least}"),
    "out_of_range": invalid("{dots}: range: {least}..{most}"),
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
    "temperature_deprecated": unsupported("`temperature` is deprecated for this model."),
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
        f"max_tokens: {{size}} > {_SHORT_OUTPUT}, which is the maximum allowed number of output "
        "tokens for {model}"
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
    "schema_of_an_old_draft": _bad_schema(
        ": JSON schema is invalid. It must match JSON Schema draft 2020-12."
    ),
    "answer_left_open": Refusal(
        "response_schema_invalid",
        "{where}.schema: For 'object' type, 'additionalProperties' must be explicitly set to false",
    ),
    "answer_bounded": Refusal(
        "response_schema_invalid",
        "{where}.schema: For '{kind}' type, property '{key}' is not supported",
    ),
    "deferred_tool_cached": Refusal(
        "cache_mark_invalid",
        "Tool '{name}' cannot have both defer_loading=true and cache_control set. Tools with "
        "defer_loading cannot use prompt caching.",
    ),
}


def _fields(request: Checked) -> Iterator[Mistake]:
    body = request.body
    for name, facts in fields.mistakes_in(body, _FIELDS):
        if name == "not_listed":
            facts["choices"] = " or ".join(filter(None, (facts["others"], facts["last"])))
        yield ("out_of_range" if facts.get("most") else name), facts
    for key in _FOREIGN_FIELDS:
        if key in body:
            yield "foreign_field", {"key": key}
    if any(sequence.isspace() for sequence in request.conversation.demands.stop_sequences):
        yield "blank_stop", {}


def _thinking(request: Checked) -> Iterator[Mistake]:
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


def _for_the_model(request: Checked) -> Iterator[Mistake]:
    body, model, demands = request.body, request.model, request.conversation.demands
    if model.family != "claude":
        return
    version = model.version
    thinking = object_or_empty(body.get("thinking")).get("type")
    effort = object_or_empty(body.get("output_config")).get("effort")
    sampling = [body.get(key) for key in ("temperature", "top_p")]
    if (4, 1) <= version <= (4, 6) and None not in sampling:
        yield "temperature_with_top_p", {}
    if version >= (4, 7) and sampling[0] not in (None, 1) and model.tier in ("opus", "sonnet"):
        yield "temperature_deprecated", {}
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
    if (4, 0) <= version <= (4, 5) and (demands.max_tokens or 0) > _SHORT_OUTPUT:
        facts = {"size": demands.max_tokens, "model": request.conversation.model}
        yield "max_tokens_too_large", facts


def _tools(request: Checked) -> Iterator[Mistake]:
    tools = request.conversation.tools
    if len({tool.name for tool in tools}) < len(tools):
        yield "tool_names_repeated", {}
    for tool, given in zip(tools, objects(request.body.get("tools")), strict=True):
        if given.get("defer_loading") is True and given.get("cache_control"):
            yield "deferred_tool_cached", {"name": tool.name}
        if tool.kind == "function":
            yield from rules.tool_name(tool, longest=128)
            if mistake := _schema_mistake(tool):
                yield mistake, {"at": tool.index}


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
    if any(type(node.get("exclusiveMinimum")) is bool for _, node in subschemas(schema)):
        return "schema_of_an_old_draft"
    return None


def _answer_schema(request: Checked) -> Iterator[Mistake]:
    where = "output_format" if request.body.get("output_format") else "output_config.format"
    for _, node in subschemas(request.conversation.demands.schema):
        if "object" in types_of(node) and node.get("additionalProperties") is not False:
            yield "answer_left_open", {"where": where}
        for key in ("minimum", "maximum"):
            if key in node and node.get("type") in ("integer", "number"):
                yield "answer_bounded", {"where": where, "kind": node["type"], "key": key}


def _model_is_named(request: Checked) -> Iterator[Mistake]:
    if not request.body.get("model"):
        yield "missing", {"dots": "model"}


def version_is_named(request: Checked) -> Iterator[Mistake]:
    """A cloud has the model in its path, and wants the API's version in the body."""
    if not request.body.get("anthropic_version"):
        yield "missing", {"dots": "anthropic_version"}


def rules_with(own_check: rules.Check) -> rules.Rules:
    """``own_check`` is for what differs between the places that serve this API."""
    of_setup = map(OfSetup, (_thinking, _for_the_model, _tools, _answer_schema))
    checks: list[rules.Check] = [own_check, _fields, *of_setup, *history_checks.CHECKS]
    return rules.Rules(checks, _WORDING)


RULES = rules_with(_model_is_named)
