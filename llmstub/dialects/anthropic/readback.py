"""Reading the provider's answers back, for ``record`` and ``import``."""

from typing import Any

from llmstub.core import jsontext
from llmstub.core.answer import Usage
from llmstub.core.conversation import ToolCall
from llmstub.dialects.readback import Readback, saved_messages
from llmstub.dialects.reading import AnswerBuilder, Reading
from llmstub.dialects.shapes import Json, object_or_empty, objects, text_or_empty

_DELTA_KEYS = {"text": "text", "thinking": "thinking", "partial_json": "input"}
_STOP_REASONS = {
    "end_turn": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "refusal": "content_filter",
    "stop_sequence": "stop_sequence",
    "pause_turn": "pause_turn",
    "model_context_window_exceeded": "model_context_window_exceeded",
}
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
    given = block.get("input", {})
    arguments = given if type(given) is str else jsontext.dumps(given)
    builder.add_call(ToolCall("", block["name"], arguments))
    if object_or_empty(block.get("caller")).get("type", "direct") != "direct":
        builder.leave_out("that a call came from code which the provider ran")


def _read_ending(message: Json, builder: AnswerBuilder) -> None:
    builder.end_with(message.get("stop_reason"), _STOP_REASONS)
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
