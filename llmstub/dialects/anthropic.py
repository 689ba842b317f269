"""Anthropic Messages."""

import base64
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from llmstub.core import fastjson
from llmstub.core.answer import Answer, Failure, Part, Usage, generated_id, usual_finish
from llmstub.core.conversation import (
    Conversation,
    Demands,
    Message,
    Refusal,
    Tool,
    ToolCall,
    ToolKind,
    add_call,
    add_text,
)
from llmstub.core.errors import BadRequest
from llmstub.dialects import base, rules
from llmstub.dialects.base import KEY, MODEL, Dialect, ErrorRow, Json, Route, Target
from llmstub.dialects.framing import Event
from llmstub.dialects.shapes import (
    attachment,
    content,
    need,
    object_or_empty,
    objects,
    one_of,
    optional,
    read_content,
    text_or_empty,
    wrong,
)

_INVALID = "invalid_request_error"
_ERRORS = {
    "auth": ErrorRow(401, "authentication_error", "invalid x-api-key"),
    "permission": ErrorRow(403, "permission_error", "Your API key may not use this resource."),
    "model_not_found": ErrorRow(404, "not_found_error", "model: {model}"),
    "context_length": ErrorRow(
        400, _INVALID, "prompt is too long: {tokens} tokens > {window} maximum"
    ),
    "content_filter": ErrorRow(400, _INVALID, "Output blocked by content filtering policy"),
    "too_large": ErrorRow(413, "request_too_large", "Request exceeds the maximum size"),
    "rate_limit": ErrorRow(
        429, "rate_limit_error", "This request would exceed your organization's rate limit."
    ),
    "insufficient_quota": ErrorRow(
        400, _INVALID, "Your credit balance is too low to access the Anthropic API."
    ),
    "server_error": ErrorRow(500, "api_error", "Internal server error"),
    "overloaded": ErrorRow(529, "overloaded_error", "Overloaded"),
}

_ORPHAN = Refusal(
    "tool_result_orphaned",
    "messages.{at}.content.{part}: unexpected `tool_use_id` found in `tool_result` blocks: {id}. "
    "Each `tool_result` block must have a corresponding `tool_use` block in the previous message.",
)
_TOOL_NAME = Refusal(
    "tool_name_invalid",
    "tools.{at}.custom.name: String should match pattern '^[a-zA-Z0-9_-]{{1,128}}$'",
)
_WORDING = {
    "call_unanswered": Refusal(
        "tool_call_unanswered",
        "messages.{at}: `tool_use` ids were found without `tool_result` blocks immediately after: "
        "{ids}. Each `tool_use` block must have a corresponding `tool_result` block in the next "
        "message.",
    ),
    "result_alone": _ORPHAN,
    "result_unknown": _ORPHAN,
    "call_id_repeated": Refusal(
        "id_duplicated", "messages.{at}.content.{part}: `tool_use` ids must be unique"
    ),
    "call_id_invalid": Refusal(
        "id_invalid",
        "messages.{at}.content.{part}.tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'",
    ),
    "tool_name_invalid": _TOOL_NAME,
    "tool_name_too_long": _TOOL_NAME,
    "tool_names_repeated": Refusal("tool_name_invalid", "tools: Tool names must be unique."),
}
_RUN_BY_THE_CLIENT = ("bash_", "text_editor_", "computer_", "memory_", "browser_", "wait_")
_DELTA_KEYS = {"text": "text", "thinking": "thinking", "partial_json": "input"}
_STOP_REASONS = {
    "stop": "end_turn",
    "tool_calls": "tool_use",
    "length": "max_tokens",
    "content_filter": "refusal",
}


def _check_tools(conversation: Conversation) -> Iterator[rules.Mistake]:
    if len({tool.name for tool in conversation.tools}) < len(conversation.tools):
        yield "tool_names_repeated", {}
    for tool in conversation.tools:
        if tool.kind == "function":
            yield from rules.tool_name(tool, longest=128)


class Anthropic(Dialect):
    rules = rules.Rules((rules.results_follow_calls, rules.call_ids, _check_tools), _WORDING)
    errors = _ERRORS
    error_indent = None
    request_id_header = "request-id"
    content_keys = ("messages", "system", "tools", "cache_control")
    variables = {
        **dict.fromkeys(("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"), "{url}"),
        "ANTHROPIC_API_KEY": KEY,
        **dict.fromkeys(("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_CUSTOM_HEADERS"), None),
        **dict.fromkeys(("ANTHROPIC_IDENTITY_TOKEN", "ANTHROPIC_IDENTITY_TOKEN_FILE"), None),
        **dict.fromkeys(("ANTHROPIC_AWS_API_KEY", "ANTHROPIC_FOUNDRY_API_KEY"), None),
        **dict.fromkeys(("ANTHROPIC_PROFILE", "ANTHROPIC_ENVIRONMENT_KEY"), None),
    }

    def routes(self) -> list[Route]:
        return [
            Route("/messages", self, parse),
            Route("/messages/count_tokens", self, _parse_history, _count_tokens),
        ]

    def is_caller(self, path: str, query: str, headers: Mapping[str, str]) -> bool:
        return "anthropic-version" in headers

    def render(self, answer: Answer, stamp: str, conversation: Conversation) -> Json:
        refuses = answer.is_refusal and answer.finish_reason == "stop"
        body = {
            "id": generated_id("msg_", stamp),
            "type": "message",
            "role": "assistant",
            "model": conversation.model,
            "content": [_block(answer, stamp, part) for part in _parts(answer)],
            "stop_reason": "refusal" if refuses else _STOP_REASONS[answer.finish_reason],
            "stop_sequence": None,
        }
        return {**body, "usage": _usage(answer.usage)} if answer.usage else body

    def stream(self, answer: Answer, stamp: str, conversation: Conversation) -> Iterator[Event]:
        done = self.render(answer, stamp, conversation)
        begun: Json = {**done, "content": [], "stop_reason": None}
        ending: Json = {"delta": {"stop_reason": done["stop_reason"], "stop_sequence": None}}
        if answer.usage:
            begun["usage"] = _usage(answer.usage._replace(completion=1, reasoning=0))
            ending["usage"] = dict(done["usage"])
            del ending["usage"]["service_tier"]
        yield _event("message_start", message=begun)
        for index, (part, block) in enumerate(zip(_parts(answer), done["content"], strict=True)):
            yield from _block_events(part, block, index)
        yield _event("message_delta", **ending)
        yield _event("message_stop")

    def cannot_send(self, answer: Answer, conversation: Conversation) -> Iterable[str]:
        return () if conversation.stream else base.unsendable_arguments(answer)

    def model(self, name: str) -> Json:
        facts = {"created_at": "2026-01-01T00:00:00Z", "lifecycle": "active"}
        return {"type": "model", "id": name, "display_name": name, **facts}

    def models(self) -> Json:
        return {"data": [self.model(MODEL)], "has_more": False, "first_id": MODEL, "last_id": MODEL}

    def envelope(self, row: ErrorRow, failure: Failure) -> Json:
        error = {"type": row.type, "message": row.message}
        return {"type": "error", "error": error, "request_id": failure.request_id}

    def error_type(self, status: int) -> str:
        rows = (row.type for row in _ERRORS.values() if row.status == status)
        return next(rows, "api_error" if status >= 500 else _INVALID)

    def stream_error(self, failure: Failure, first: Event, sent: int) -> list[Event]:
        return [Event(self.error(failure)[1], "error")]

    def read_answer(self, body: Json) -> Answer:
        conversation = Conversation("")
        _read_blocks(body["content"], "assistant", 0, conversation)
        message = conversation.messages[0]
        reasons = (ours for ours, word in _STOP_REASONS.items() if word == body.get("stop_reason"))
        reason = next(reasons, usual_finish(message.tool_calls))
        is_refusal = reason == "content_filter" and bool(message.text) and not message.tool_calls
        if is_refusal:
            reason = "stop"
        usage = _read_usage(body["usage"]) if body.get("usage") else None
        return Answer(
            message.text, message.reasoning, message.tool_calls, is_refusal, reason, usage
        )

    def assemble(self, events: list[Json]) -> Json:
        body: Json = {"usage": {}}
        blocks: dict[Any, Json] = {}
        for event in events:
            delta = event.get("delta") or {}
            usage = (event.get("message") or event).get("usage") or {}
            body["usage"] |= {key: value for key, value in usage.items() if value is not None}
            body["stop_reason"] = delta.get("stop_reason") or body.get("stop_reason")
            if event.get("type") == "content_block_start":
                blocks[event["index"]] = dict(event["content_block"])
            for key, into in _DELTA_KEYS.items():
                if delta.get(key):
                    block = blocks[event["index"]]
                    block[into] = text_or_empty(block.get(into)) + delta[key]
        return {**body, "content": list(blocks.values())}

    def ends_stream(self, data: Json | bytes) -> bool:
        return isinstance(data, dict) and data.get("type") == "message_stop"

    def saved_request(self, saved: Json | list[Any]) -> Json | None:
        messages = saved.get("messages") if isinstance(saved, dict) else saved
        blocks = [block for item in objects(messages) for block in objects(item.get("content"))]
        own = any(block.get("type") in ("tool_use", "tool_result", "thinking") for block in blocks)
        return {"messages": messages} if own else None


def parse(target: Target, body: Json) -> Conversation:
    conversation = _parse_history(target, body)
    conversation.stream = optional(body.get("stream"), False, "stream")
    conversation.demands = _demands(body)
    refusals = conversation.refusals
    if body.get("max_tokens") is None:
        refusals.append(Refusal("max_tokens_missing", "max_tokens: Field required"))
    else:
        need(body["max_tokens"], int, "max_tokens")
    marks = _cache_marks(body)
    if marks > 4:
        words = f"A maximum of 4 blocks with cache_control may be provided. Found {marks}."
        refusals.append(Refusal("too_many_cache_marks", words))
    char = target.lone_surrogate_at
    if char is not None:
        words = f"no low surrogate in string: line 1 column {char + 1} (char {char})"
        refusals.append(Refusal("lone_surrogate", f"The request body is not valid JSON: {words}"))
    return conversation


def _parse_history(target: Target, body: Json) -> Conversation:
    conversation = Conversation(optional(body.get("model"), MODEL, "model"))
    system = Message("system", "")
    read_content(system, body.get("system"), "system")
    if system.text:
        system.attachments = ()
        conversation.messages.append(system)
    items = need(body.get("messages"), list, "messages")
    if not items:
        raise BadRequest("messages: at least one message is required")
    for at, item in enumerate(items):
        role = need(item, dict, "messages", at).get("role")
        role = one_of(role, ("user", "assistant", "system"), "messages", at, "role")
        blocks: Any = item.get("content")
        if type(blocks) not in (str, list):
            raise wrong(blocks, "a string or an array", "messages", at, "content")
        if not blocks and role == "user":
            words = f"messages.{at}: user messages must have non-empty content"
            conversation.refusals.append(Refusal("content_empty", words))
        if type(blocks) is str:
            blocks = [{"type": "text", "text": blocks}] if blocks else []
        _read_blocks(blocks, role, at, conversation)
    tools = optional(body.get("tools"), list[Any](), "tools")
    conversation.tools = [_tool(need(tool, dict, "tools", at), at) for at, tool in enumerate(tools)]
    return conversation


def _read_blocks(blocks: list[Any], role: str, at: int, conversation: Conversation) -> None:
    """Each tool result becomes a message, and consecutive assistant messages become one."""
    messages, first = conversation.messages, len(conversation.messages)

    def current() -> Message:
        goes_on = messages and (role == "assistant" or len(messages) > first)
        if not goes_on or messages[-1].role != role:
            messages.append(Message(role, "", position=(at, 0)))
        return messages[-1]

    if not blocks:
        current()
    for part, block in enumerate(blocks):
        path = ("messages", at, "content", part)
        kind = need(need(block, dict, *path).get("type"), str, *path, "type")
        if kind == "tool_result":
            call_id = need(block.get("tool_use_id"), str, *path, "tool_use_id")
            text, attachments = content(block.get("content"), *path, "content")
            messages.append(Message("tool", text, (), call_id, "", attachments, (at, part)))
            conversation.ids.append(call_id)
            continue
        message = current()
        if kind == "text":
            text = need(block.get("text"), str, *path, "text")
            if not text:
                words = "messages: text content blocks must be non-empty"
                conversation.refusals.append(Refusal("content_empty", words))
            add_text(message, text)
        elif kind == "tool_use":
            call_id, name = (need(block.get(key), str, *path, key) for key in ("id", "name"))
            given = block.get("input", {})
            arguments = given if type(given) is str else fastjson.dumps(given).decode()
            add_call(message, ToolCall(call_id, name, arguments, (at, part)))
            conversation.ids.append(call_id)
        elif kind in ("thinking", "redacted_thinking"):
            message.reasoning += text_or_empty(block.get("thinking"))
            message.signature += text_or_empty(block.get("signature") or block.get("data"))
        else:
            message.attachments = (*message.attachments, attachment(kind, block))


def _tool(tool: Json, at: int) -> Tool:
    kind = optional(tool.get("type"), "custom", "tools", at, "type")
    if kind != "custom":
        own_kind: ToolKind = "predefined" if kind.startswith(_RUN_BY_THE_CLIENT) else "hosted"
        return Tool(text_or_empty(tool.get("name")) or f"{kind} {at}", index=at, kind=own_kind)
    name = need(tool.get("name"), str, "tools", at, "name")
    schema = tool.get("input_schema")
    return Tool(name, text_or_empty(tool.get("description")), schema, index=at, parameters=schema)


def _demands(body: Json) -> Demands:
    choice = object_or_empty(body.get("tool_choice"))
    config = object_or_empty(body.get("output_config"))
    text_format = object_or_empty(config.get("format") or body.get("output_format"))
    demands = Demands(
        allows_parallel_calls=choice.get("disable_parallel_tool_use") is not True,
        schema=text_format.get("schema"),
    )
    if choice.get("type") == "tool":
        demands = demands._replace(allowed_tools=[text_or_empty(choice.get("name"))])
    if choice.get("type") in ("tool", "any"):
        return demands._replace(tool_choice="required")
    return demands._replace(tool_choice="none") if choice.get("type") == "none" else demands


def _cache_marks(body: Json) -> int:
    blocks = [block for item in body["messages"] for block in objects(item["content"])]
    blocks += [inner for block in blocks for inner in objects(block.get("content"))]
    blocks += objects(body.get("system")) + objects(body.get("tools"))
    return sum(1 for block in blocks if block.get("cache_control"))


def _count_tokens(conversation: Conversation) -> Json:
    return {"input_tokens": conversation.estimate_tokens()}


def _parts(answer: Answer) -> list[Part]:
    # An empty text block would be refused when the agent sends it back.
    return [part for part in answer.parts if part.kind != "text" or part.text]


def _block(answer: Answer, stamp: str, part: Part) -> Json:
    if part.kind == "call":
        call = answer.calls[part.call_index]
        return {
            "type": "tool_use",
            "id": answer.call_id("toolu_", stamp, part.call_index),
            "name": call.name,
            "input": base.object_arguments(call),
        }
    if part.kind == "reasoning":
        signature = base64.b64encode(f"llmstub {stamp}".encode()).decode()
        return {"type": "thinking", "thinking": part.text, "signature": signature}
    return {"type": "text", "text": part.text}


def _event(kind: str, is_piece: bool = False, **fields: Any) -> Event:
    return Event({"type": kind, **fields}, kind, is_piece)


# For each kind of part: its block before any delta, the type of its deltas and their key.
_STREAMED: dict[str, tuple[Json, str, str]] = {
    "call": ({"input": {}}, "input_json_delta", "partial_json"),
    "reasoning": ({"thinking": "", "signature": ""}, "thinking_delta", "thinking"),
    "text": ({"text": ""}, "text_delta", "text"),
}


def _block_events(part: Part, block: Json, index: int) -> Iterator[Event]:
    empty, kind, key = _STREAMED[part.kind]
    yield _event("content_block_start", index=index, content_block=block | empty)
    for piece in part.pieces:
        yield _event("content_block_delta", True, index=index, delta={"type": kind, key: piece})
    if part.kind == "reasoning":
        delta = {"type": "signature_delta", "signature": block["signature"]}
        yield _event("content_block_delta", index=index, delta=delta)
    yield _event("content_block_stop", index=index)


def _usage(usage: Usage) -> Json:
    thinking = {"output_tokens_details": {"thinking_tokens": usage.reasoning}}
    return {
        "input_tokens": usage.prompt - usage.cached,
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": usage.cached,
        "output_tokens": usage.completion,
        **(thinking if usage.reasoning else {}),
        "service_tier": "standard",
    }


def _read_usage(usage: Json) -> Usage:
    cached = usage.get("cache_read_input_tokens") or 0
    uncached = (usage.get("input_tokens") or 0) + (usage.get("cache_creation_input_tokens") or 0)
    thinking = (usage.get("output_tokens_details") or {}).get("thinking_tokens") or 0
    return Usage(uncached + cached, usage.get("output_tokens") or 0, cached, thinking)
