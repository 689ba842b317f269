"""Anthropic Messages."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from llmstub.core.answer import Answer, Failure, Part, Usage, generated_id
from llmstub.core.conversation import Conversation
from llmstub.dialects import base, signatures
from llmstub.dialects.anthropic.checks import RULES
from llmstub.dialects.anthropic.readback import AnthropicReadback
from llmstub.dialects.anthropic.request import parse, parse_prompt, read_history
from llmstub.dialects.base import MODEL, Dialect, ErrorRow, Json, Route, counting_tokens
from llmstub.dialects.framing import Event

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

_STOP_REASONS = {
    "stop": "end_turn",
    "tool_calls": "tool_use",
    "length": "max_tokens",
    "content_filter": "refusal",
    "stop_sequence": "stop_sequence",
    "pause_turn": "pause_turn",
    "model_context_window_exceeded": "model_context_window_exceeded",
}


class Anthropic(Dialect):
    rules = RULES
    readback = AnthropicReadback()
    errors = _ERRORS
    error_indent = None
    own_finish_reasons = ("pause_turn",)
    request_id_header = "request-id"
    content_keys = ("messages", "system", "tools", "cache_control")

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
        error = {"type": row.type, "message": row.message}
        return {"type": "error", "error": error, "request_id": failure.request_id}

    def error_type(self, status: int) -> str:
        rows = (row.type for row in _ERRORS.values() if row.status == status)
        return next(rows, "api_error" if status >= 500 else _INVALID)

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
