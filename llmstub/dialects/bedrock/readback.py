"""Reading Converse's answers back, for ``record`` and ``import``."""

from copy import deepcopy
from typing import Any

from llmstub.core import jsontext
from llmstub.core.answer import Usage
from llmstub.core.conversation import ToolCall
from llmstub.dialects.bedrock import service
from llmstub.dialects.bedrock.eventstream import EventStream
from llmstub.dialects.readback import read_entries, saved_messages
from llmstub.dialects.reading import AnswerBuilder, Reading
from llmstub.dialects.shapes import Json, objects

_STOP_REASONS = {
    "end_turn": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "content_filtered": "content_filter",
    "stop_sequence": "stop_sequence",
    "malformed_tool_use": "malformed_function_call",
    "model_context_window_exceeded": "model_context_window_exceeded",
}
_HELD = ("output", "stopReason", "usage", "metrics", "p", "performanceConfig", "serviceTier")
_OWN_BLOCKS = {"text", "toolUse", "toolResult", "reasoningContent"}


class ConverseReadback(service.BedrockReadback):
    stream_framing = EventStream()

    def read_answer(self, body: Json) -> Reading:
        builder = AnswerBuilder()
        _read_message(body["output"]["message"], builder)
        reason = body.get("stopReason")
        nearest = "content_filter" if reason == "guardrail_intervened" else ""
        builder.end_with(reason, _STOP_REASONS, nearest)
        if usage := body.get("usage"):
            cached = usage.get("cacheReadInputTokens") or 0
            uncached = usage["inputTokens"] + (usage.get("cacheWriteInputTokens") or 0)
            builder.usage = Usage(uncached + cached, usage["outputTokens"], cached)
        builder.leave_out_fields(body, "the answer", _HELD)
        return builder.build()

    def assemble(self, events: list[Json]) -> Json:
        body: Json = {}
        blocks: dict[int, Json] = {}
        for event in events:
            ((name, payload),) = event.items()
            if name == "contentBlockStart":
                blocks[payload["contentBlockIndex"]] = deepcopy(payload["start"])
            elif name == "contentBlockDelta":
                _add_delta(blocks.setdefault(payload["contentBlockIndex"], {}), payload["delta"])
            elif name in ("messageStop", "metadata"):
                body |= payload
        return body | {"output": {"message": {"content": list(blocks.values())}}}

    def ends_stream(self, data: Json | bytes) -> bool:
        return isinstance(data, dict) and "metadata" in data

    def ends_answer(self, event: Json) -> bool:
        return "messageStop" in event

    def saved_history(self, saved: Json | list[Any]) -> Any:
        return saved_messages(saved, _is_own)

    def read_turn(self, entries: list[Json]) -> Reading:
        return read_entries(entries, _read_message)


def _add_delta(block: Json, delta: Json) -> None:
    for kind, value in delta.items():
        if kind == "text":
            block["text"] = block.get("text", "") + value
        elif kind == "toolUse":
            block[kind]["input"] = block[kind].get("input", "") + value["input"]
        elif kind == "reasoningContent" and "redactedContent" not in value:
            reasoning = block.setdefault(kind, {"reasoningText": {"text": ""}})["reasoningText"]
            reasoning["text"] += value.get("text", "")
        else:
            block[kind] = value


def _is_own(message: Json) -> bool:
    blocks = objects(message.get("content"))
    return any(len(block) == 1 and block.keys() <= _OWN_BLOCKS for block in blocks)


def _read_message(message: Json, builder: AnswerBuilder) -> None:
    for kind, value in (pair for block in message["content"] for pair in block.items()):
        if kind == "text":
            builder.add_text(value)
        elif kind == "reasoningContent" and "reasoningText" in value:
            builder.add_reasoning(value["reasoningText"]["text"])
        elif kind == "toolUse" and value.get("type") != "server_tool_use":
            given = value.get("input") or {}
            arguments = given if type(given) is str else jsontext.dumps(given)
            builder.add_call(ToolCall("", value["name"], arguments))
        elif kind == "citationsContent":
            builder.leave_out_type("a block", kind)
            for cited in objects(value.get("content")):
                builder.add_text(cited.get("text"), continues=True)
        elif kind != "cachePoint":
            builder.leave_out_type("a block", kind)
