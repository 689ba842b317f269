"""Anthropic Messages: its routes and errors, and its answers in both directions."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from llmstub.core.answer import Answer, Failure, Part, Usage, generated_id
from llmstub.core.conversation import Conversation
from llmstub.dialects import base, signatures
from llmstub.dialects.anthropic.checks import RULES, rules_with, version_is_named
from llmstub.dialects.anthropic.request import THREAD_LOST, parse, parse_prompt, read_history
from llmstub.dialects.base import MODEL, Dialect, ErrorRow, Route, Target, counting_tokens
from llmstub.dialects.framing import Event
from llmstub.dialects.readback import AnswerBuilder, Readback, Reading, saved_messages
from llmstub.dialects.shapes import Json, object_or_empty, objects, text_or_empty

# Reading answers back, for `record` and `import`

_DELTA_KEYS = {"text": "text", "thinking": "thinking", "partial_json": "input"}
_STOP_REASONS = {
    "stop": "end_turn",
    "tool_calls": "tool_use",
    "length": "max_tokens",
    "content_filter": "refusal",
    "stop_sequence": "stop_sequence",
    "pause_turn": "pause_turn",
    "model_context_window_exceeded": "model_context_window_exceeded",
}
_FINISH_REASONS = {word: reason for reason, word in _STOP_REASONS.items()}
_NOT_HELD = ("container", "context_management", "stop_details")
_OWN_BLOCKS = ("tool_use", "tool_result", "thinking")


class AnthropicReadback(Readback):
    def read_answer(self, body: Json) -> Reading:
        builder = AnswerBuilder()
        _read_content(body["content"], builder)
        _read_ending(body, builder)
        return builder.build()

    def assemble(self, events: list[Json]) -> Json:
        body: Json = {}
        usage: Json = {}
        blocks: dict[Any, Json] = {}
        for event in events:
            kind, delta = event.get("type"), event.get("delta") or {}
            if kind == "message_start":
                body |= event["message"]
                usage |= _given(body.get("usage"))
                blocks |= enumerate(map(dict, body.get("content") or ()))
            elif kind == "message_delta":
                body |= _given(event) | _given(delta)
                usage |= _given(event.get("usage"))
            elif kind == "content_block_start":
                blocks[event["index"]] = dict(event["content_block"])
            elif kind == "content_block_delta":
                _add_delta(blocks[event["index"]], delta)
        return {**body, "usage": usage, "content": list(blocks.values())}

    def ends_stream(self, data: Json | bytes) -> bool:
        return isinstance(data, dict) and data.get("type") == "message_stop"

    def saved_history(self, saved: Json | list[Any]) -> Any:
        return saved_messages(saved, _is_own)

    def answer_id(self, entry: Json) -> str:
        # Claude Code saves each block as a message, and results may come between them.
        return text_or_empty(entry.get("id")) if "stop_reason" in entry else ""

    def read_turn(self, entries: list[Json]) -> Reading:
        builder = AnswerBuilder()
        for message in entries:
            _read_content(message["content"], builder)
        if entries[-1].get("stop_reason"):
            _read_ending(entries[-1], builder)
        return builder.build()


def _is_own(message: Json) -> bool:
    return "stop_reason" in message or any(
        text_or_empty(block.get("type")).endswith(_OWN_BLOCKS) or "citations" in block
        for block in objects(message.get("content"))
    )


def _given(fields: Json | None) -> Json:
    return {key: value for key, value in (fields or {}).items() if value is not None}


def _add_delta(block: Json, delta: Json) -> None:
    for key, into in _DELTA_KEYS.items():
        if delta.get(key):
            block[into] = text_or_empty(block.get(into)) + delta[key]
    if delta.get("citation"):
        block["citations"] = [delta["citation"]]


def _read_content(content: Any, builder: AnswerBuilder) -> None:
    if type(content) is str:
        builder.add_text(content)
        return
    for block in content:
        kind = block["type"]
        if kind == "text":
            builder.add_text(block["text"])
            builder.leave_out_fields(block, "a text block", ("type", "text", "cache_control"))
        elif kind == "thinking":
            builder.add_reasoning(block.get("thinking"))
        elif kind == "tool_use":
            _read_call(block, builder)
        else:
            builder.leave_out_type("a block", kind)


def _read_call(block: Json, builder: AnswerBuilder) -> None:
    builder.add_function_call(block["name"], block.get("input", {}))
    if object_or_empty(block.get("caller")).get("type", "direct") != "direct":
        builder.leave_out("that a call came from code which the provider ran")


def _read_ending(message: Json, builder: AnswerBuilder) -> None:
    builder.end_with(message.get("stop_reason"), _FINISH_REASONS)
    if builder.finish_reason == "content_filter" and builder.has_text and not builder.calls:
        builder.is_refusal, builder.finish_reason = True, "stop"
    if builder.finish_reason == "stop_sequence":
        builder.leave_out("which stop sequence was met: the replay names the request's first")
    if message.get("usage"):
        builder.usage = _read_usage(message["usage"])
    builder.leave_out_named(message, "the answer", *_NOT_HELD)


def _read_usage(usage: Json) -> Usage:
    cached = usage.get("cache_read_input_tokens") or 0
    uncached = (usage.get("input_tokens") or 0) + (usage.get("cache_creation_input_tokens") or 0)
    thinking = (usage.get("output_tokens_details") or {}).get("thinking_tokens") or 0
    return Usage(uncached + cached, usage.get("output_tokens") or 0, cached, thinking)


# Routes, errors and answers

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


class Anthropic(Dialect):
    rules = RULES
    readback = AnthropicReadback()
    errors = _ERRORS
    error_indent = None
    own_finish_reasons = ("pause_turn",)
    request_id_header = "request-id"
    content_keys = ("messages", "system", "tools", "cache_control", "thread")

    def routes(self) -> list[Route]:
        return [
            Route("/messages", self, parse, read_history=read_history),
            Route("/messages/count_tokens", self, parse_prompt, counting_tokens("input_tokens")),
        ]

    def is_caller(self, path: str, query: str, headers: Mapping[str, str]) -> bool:
        return "anthropic-version" in headers

    def render(self, answer: Answer, stamp: str, conversation: Conversation) -> Json:
        refuses = answer.is_refusal and answer.finish_reason == "stop"
        reason = _STOP_REASONS.get(answer.finish_reason) or _STOP_REASONS[answer.common_finish]
        sequences = conversation.demands.stop_sequences if reason == "stop_sequence" else ()
        body = {
            "id": generated_id("msg_", stamp),
            "type": "message",
            "role": "assistant",
            "model": conversation.model,
            "content": [_block(answer, stamp, part) for part in answer.filled_parts],
            "stop_reason": "refusal" if refuses else reason,
            "stop_sequence": sequences[0] if sequences else None,
        }
        return {**body, "usage": _usage(answer.usage)} if answer.usage else body

    def stream(self, answer: Answer, stamp: str, conversation: Conversation) -> Iterator[Event]:
        done = self.render(answer, stamp, conversation)
        begun: Json = {**done, "content": [], "stop_reason": None, "stop_sequence": None}
        ending: Json = {"delta": {key: done[key] for key in ("stop_reason", "stop_sequence")}}
        if answer.usage:
            begun["usage"] = _usage(answer.usage._replace(completion=1, reasoning=0))
            ending["usage"] = dict(done["usage"])
            del ending["usage"]["service_tier"], ending["usage"]["cache_creation"]
        yield _event("message_start", message=begun)
        for index, part in enumerate(answer.filled_parts):
            yield from _block_events(part, done["content"][index], index)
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
        error: Json = {"type": row.type, "message": row.message}
        if failure.code == THREAD_LOST.provider_code:
            error["details"] = {"error_code": failure.code}
        return {"type": "error", "error": error, "request_id": failure.request_id}

    def stream_error(self, failure: Failure, first: Event, sent: int) -> list[Event]:
        return [Event(self.error(failure)[1], "error")]


def _block(answer: Answer, stamp: str, part: Part) -> Json:
    if part.kind == "call":
        call = answer.calls[part.call_index]
        return {
            "type": "tool_use",
            "id": answer.call_id("toolu_", stamp, part.call_index),
            "name": call.name,
            "input": base.object_arguments(call),
            "caller": {"type": "direct"},
        }
    if part.kind == "reasoning":
        signature = signatures.sign(stamp, part.text)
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
    if index == 0:
        yield _event("ping")
    pieces = part.pieces
    if part.kind == "call":
        # A call starts with an empty delta, and one without arguments has no other.
        yield _event("content_block_delta", index=index, delta={"type": kind, key: ""})
        pieces = () if part.text == "{}" else pieces
    for piece in pieces:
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
        "cache_creation": {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 0},
        "output_tokens": usage.completion,
        **(thinking if usage.reasoning else {}),
        "service_tier": "standard",
    }


# Claude on Vertex AI, where the path names the model


class ClaudeOnVertex(Anthropic):
    rules = rules_with(version_is_named)

    def routes(self) -> list[Route]:
        return [
            Route(":rawPredict", self, _parse_on_vertex, read_history=read_history),
            Route(":streamRawPredict", self, _parse_on_vertex, read_history=read_history),
            Route(
                "/count-tokens:rawPredict",
                self,
                parse_prompt,
                counting_tokens("input_tokens"),
            ),
        ]


def _parse_on_vertex(target: Target, body: Json) -> Conversation:
    return parse(target, body | {"model": target.google_model})
