"""Reading the provider's answers back, for ``record`` and ``import``."""

from typing import Any

from llmstub.core.answer import Answer, Usage, usual_finish
from llmstub.core.conversation import (
    Conversation,
)
from llmstub.dialects.anthropic.request import read_blocks
from llmstub.dialects.base import Json
from llmstub.dialects.readback import Readback
from llmstub.dialects.shapes import (
    objects,
    text_or_empty,
)

_DELTA_KEYS = {"text": "text", "thinking": "thinking", "partial_json": "input"}
_STOP_REASONS = {
    "stop": "end_turn",
    "tool_calls": "tool_use",
    "length": "max_tokens",
    "content_filter": "refusal",
}


class AnthropicReadback(Readback):
    def read_answer(self, body: Json) -> Answer:
        conversation = Conversation("")
        read_blocks(body["content"], "assistant", 0, conversation)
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


def _read_usage(usage: Json) -> Usage:
    cached = usage.get("cache_read_input_tokens") or 0
    uncached = (usage.get("input_tokens") or 0) + (usage.get("cache_creation_input_tokens") or 0)
    thinking = (usage.get("output_tokens_details") or {}).get("thinking_tokens") or 0
    return Usage(uncached + cached, usage.get("output_tokens") or 0, cached, thinking)
