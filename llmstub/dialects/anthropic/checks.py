"""What the Messages API refuses.

The fields follow its specification. The other rules and their words are from public bug reports and
recorded calls.
"""

import base64
import re
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from llmstub.core.conversation import Refusal, Tool
from llmstub.dialects import fields, rules, signatures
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
from llmstub.dialects.rules import (
    Checked,
    Mistake,
    OfSetup,
    conflict,
    invalid,
    subschemas,
    types_of,
    unsupported,
)
from llmstub.dialects.shapes import Json, object_or_empty, objects, text_or_empty

# The history. The API joins consecutive messages of one role before it checks them, so most rules
# are about such turns.

_IMAGE_STARTS = {
    "image/jpeg": b"\xff\xd8\xff",
    "image/png": b"\x89PNG",
    "image/gif": b"GIF8",
    "image/webp": b"RIFF",
}
_MOST_CACHE_MARKS = 4
_THINKING = ("thinking", "redacted_thinking")

_ORPHAN = Refusal(
    "tool_result_orphaned",
    "messages.{at}.content.{part}: unexpected `tool_use_id` found in `tool_result` blocks: {id}. "
    "Each `tool_result` block must have a corresponding `tool_use` block in the previous message.",
)
HISTORY_WORDING = {
    "call_unanswered": Refusal(
        "tool_call_unanswered",
        "messages.{at}: `tool_use` ids were found without `tool_result` blocks immediately after: "
        "{ids}. Each `tool_use` block must have a corresponding `tool_result` block in the next "
        "message.",
    ),
    "result_alone": _ORPHAN,
    "result_unknown": _ORPHAN,
    "result_repeated": Refusal(
        "tool_result_duplicated",
        "messages.{at}.content.{part}: each tool_use must have a single result. Found multiple "
        "`tool_result` blocks with id: {id}",
    ),
    "call_id_repeated": Refusal(
        "id_duplicated", "messages.{at}.content.{part}: `tool_use` ids must be unique"
    ),
    "call_id_invalid": Refusal(
        "id_invalid",
        "messages.{at}.content.{part}.tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'",
    ),
    "input_not_an_object": Refusal(
        "content_invalid", "{where}.tool_use.input: Input should be a valid dictionary"
    ),
    "user_empty": Refusal(
        "content_empty", "messages.{at}: user messages must have non-empty content"
    ),
    "assistant_empty": Refusal(
        "content_empty",
        "messages.{at}: all messages must have non-empty content except for the optional final "
        "assistant message",
        is_disputed=True,
    ),
    "text_empty": Refusal("content_empty", "messages: text content blocks must be non-empty"),
    "system_empty": Refusal("content_empty", "system: text content blocks must be non-empty"),
    "text_blank": Refusal(
        "content_empty", "messages: text content blocks must contain non-whitespace text"
    ),
    "error_empty": Refusal(
        "content_empty", "{where}.tool_result: content cannot be empty if `is_error` is true"
    ),
    "system_first": Refusal("content_invalid", "messages.0: use the top-level 'system' parameter"),
    "image_type_unknown": Refusal(
        "content_invalid",
        "{where}.image.source.base64.media_type: Input should be 'image/jpeg', 'image/png', "
        "'image/gif' or 'image/webp'",
    ),
    "image_type_wrong": Refusal(
        "content_invalid",
        "{where}.image.source.base64: The image was specified using the {said} media type, but the "
        "image appears to be a {seen} image",
    ),
    "prefill": Refusal(
        "prefill_refused",
        "This model does not support assistant message prefill. The conversation must end with a "
        "user message.",
    ),
    "prefill_ends_in_space": Refusal(
        "prefill_refused", "messages: final assistant content cannot end with trailing whitespace"
    ),
    "signature_absent": Refusal("signature_missing", "{where}.thinking.signature: Field required"),
    "signature_empty": Refusal(
        "signature_missing", "{where}: Invalid `signature` in `thinking` block"
    ),
    "signature_damaged": Refusal(
        "reasoning_altered", "{where}: Invalid `signature` in `thinking` block"
    ),
    "thinking_edited": Refusal(
        "reasoning_altered",
        "{where}: `thinking` or `redacted_thinking` blocks in the latest assistant message cannot "
        "be modified. These blocks must remain as they were in the original response.",
    ),
    "thinking_last": Refusal(
        "reasoning_orphaned",
        "messages.{at}: The final block in an assistant message cannot be `thinking`.",
    ),
    "too_many_cache_marks": Refusal(
        "too_many_cache_marks",
        "A maximum of 4 blocks with cache_control may be provided. Found {count}.",
    ),
    "long_ttl_after_short": Refusal(
        "cache_mark_invalid",
        "{where}.cache_control.ttl: a ttl='1h' cache_control block must not come after a ttl='5m' "
        "cache_control block. Note that blocks are processed in the following order: `tools`, "
        "`system`, `messages`.",
    ),
}


class _Turn(NamedTuple):
    role: str
    at: int
    """The index of its last message."""
    blocks: list[tuple[str, Json]]
    """Each with its path."""


def _turns(messages: list[Json]) -> Iterator[_Turn]:
    for role, group in groupby(enumerate(messages), lambda pair: pair[1]["role"]):
        blocks = []
        for at, message in group:
            content = message["content"]
            if type(content) is str:
                content = [{"type": "text", "text": content}] if content else []
            blocks += _with_paths(f"messages.{at}.content", content)
        yield _Turn(role, at, blocks)


def _with_paths(path: str, blocks: object) -> list[tuple[str, Json]]:
    return [(f"{path}.{index}", block) for index, block in enumerate(objects(blocks))]


def _history(request: Checked) -> Iterator[Mistake]:
    turns = list(_turns(request.body["messages"]))
    if turns[0].role == "system":
        yield "system_first", {}
    blocks = []
    for turn in turns:
        yield from _turn(turn, is_last=turn is turns[-1])
        for where, block in turn.blocks:
            if block["type"] == "tool_result":
                blocks += _with_paths(f"{where}.tool_result.content", block.get("content"))
            blocks.append((where, block))
    # Older models drop the thinking of earlier turns unread, so only the latest must be intact.
    latest = next((dict(turn.blocks) for turn in reversed(turns) if turn.role == "assistant"), {})
    for where, block in blocks:
        for name, facts in _block(block):
            if name != "thinking_edited" or where in latest:
                yield name, {"where": where, **facts}
    if any(block.get("text") == "" for block in objects(request.body.get("system"))):
        yield "system_empty", {}
    if turns[-1].role == "assistant":
        yield from _prefill(turns[-1], request)
    before = [
        pair for key in ("tools", "system") for pair in _with_paths(key, request.body.get(key))
    ]
    yield from _cache_marks(before + blocks)


def _turn(turn: _Turn, is_last: bool) -> Iterator[Mistake]:
    if not turn.blocks:
        if turn.role == "user" or (turn.role == "assistant" and not is_last):
            yield f"{turn.role}_empty", {"at": turn.at}
        return
    texts = [block["text"] for _, block in turn.blocks if block["type"] == "text"]
    if "" in texts:
        yield "text_empty", {}
    elif len(texts) == len(turn.blocks) and all(text.isspace() for text in texts):
        yield "text_blank", {}
    if turn.role == "assistant" and turn.blocks[-1][1]["type"] in _THINKING:
        yield "thinking_last", {"at": turn.at}


def _block(block: Json) -> Iterator[Mistake]:
    kind = block["type"]
    if kind == "tool_use" and type(block.get("input")) is not dict:
        yield "input_not_an_object", {}
    elif kind == "tool_result" and block.get("is_error") is True and not block.get("content"):
        yield "error_empty", {}
    elif kind == "thinking":
        yield from check_signature(block)
    elif kind == "image":
        yield from _image(object_or_empty(block.get("source")))


def check_signature(block: Json) -> Iterator[Mistake]:
    signature = text_or_empty(block.get("signature"))
    if not signature:
        yield ("signature_empty" if block.get("signature") == "" else "signature_absent"), {}
    verdict = signatures.verify(signature, text_or_empty(block.get("thinking")))
    if verdict == "damaged":
        yield "signature_damaged", {}
    elif verdict == "edited":
        yield "thinking_edited", {}


def _image(source: Json) -> Iterator[Mistake]:
    if source.get("type") != "base64":
        return
    said = text_or_empty(source.get("media_type"))
    if said not in _IMAGE_STARTS:
        yield "image_type_unknown", {}
        return
    try:
        start = base64.b64decode(text_or_empty(source.get("data"))[:8])
    except ValueError:
        return
    for seen, magic in _IMAGE_STARTS.items():
        if start.startswith(magic) and seen != said:
            yield "image_type_wrong", {"said": said, "seen": seen}


def _prefill(turn: _Turn, request: Checked) -> Iterator[Mistake]:
    """An answer that paused while the provider ran a tool is sent back last, and is no prefill."""
    may_have_paused = any(tool.kind == "hosted" for tool in request.conversation.tools)
    last = turn.blocks[-1][1] if turn.blocks else {}
    if may_have_paused or last.get("type") != "text":
        return
    if request.model.is_from("claude", 4, 6):
        yield "prefill", {}
    elif last["text"][-1:].isspace():
        yield "prefill_ends_in_space", {}


def _cache_marks(blocks: list[tuple[str, Json]]) -> Iterator[Mistake]:
    marks = [
        (where, block["cache_control"]) for where, block in blocks if block.get("cache_control")
    ]
    if len(marks) > _MOST_CACHE_MARKS:
        yield "too_many_cache_marks", {"count": len(marks)}
    has_short = False
    for where, mark in marks:
        is_long = object_or_empty(mark).get("ttl") == "1h"
        if is_long and has_short:
            yield "long_ttl_after_short", {"where": where}
        has_short = has_short or not is_long


_HISTORY_CHECKS = (_history, rules.results_follow_calls, rules.call_ids)


# Parameters and tools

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
    **HISTORY_WORDING,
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
    checks: list[rules.Check] = [own_check, _fields, *of_setup, *_HISTORY_CHECKS]
    return rules.Rules(checks, _WORDING)


RULES = rules_with(_model_is_named)
