"""Reading the provider's answers back, for ``record`` and ``import``."""

from typing import Any

from llmstub.core.answer import Answer, usual_finish
from llmstub.core.conversation import Message
from llmstub.dialects import openai
from llmstub.dialects.base import Json, Target
from llmstub.dialects.readback import Readback
from llmstub.dialects.responses import tools
from llmstub.dialects.responses.request import parse
from llmstub.dialects.shapes import objects

_DELTAS = {
    "output_text.delta": ("content", "output_text", "text"),
    "refusal.delta": ("content", "refusal", "refusal"),
    "reasoning_summary_text.delta": ("summary", "summary_text", "text"),
}

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}


class ResponsesReadback(Readback):
    def read_answer(self, body: Json) -> Answer:
        messages = parse(Target(""), {"input": body["output"]}).messages
        message = messages[0] if messages else Message("assistant", "")
        parts = [part for item in body["output"] for part in objects(item.get("content"))]
        refused = any(part.get("type") == "refusal" for part in parts)
        why = (body.get("incomplete_details") or {}).get("reason")
        reasons = (ours for ours, word in _INCOMPLETE.items() if word == why)
        reason = next(reasons, usual_finish(message.tool_calls))
        usage = openai.read_usage(body.get("usage"), "input_tokens", "output_tokens")
        return Answer(message.text, message.reasoning, message.tool_calls, refused, reason, usage)

    def assemble(self, events: list[Json]) -> Json:
        items: dict[Any, Json] = {}
        response: Json = {}
        for event in events:
            kind, at = event.get("type", "").removeprefix("response."), event.get("output_index")
            response = event.get("response", response)
            if kind in ("output_item.added", "output_item.done"):
                items[at] = dict(event["item"])
            elif kind == "function_call_arguments.delta":
                items[at]["arguments"] += event["delta"]
            elif kind == "custom_tool_call_input.delta":
                items[at]["input"] += event["delta"]
            elif kind in _DELTAS:
                holder, part, key = _DELTAS[kind]
                items[at][holder] = items[at].get(holder) or [{"type": part, key: ""}]
                items[at][holder][-1][key] += event["delta"]
        return {**response, "output": response.get("output") or list(items.values())}

    def ends_stream(self, data: Json | bytes) -> bool:
        return isinstance(data, dict) and data.get("type") in _LAST_EVENTS

    def error_in(self, data: Json) -> Json | None:
        if data.get("type") == "error":
            return super().error_in(data) or data
        return super().error_in(data["response"] if type(data.get("response")) is dict else data)

    def saved_request(self, saved: Json | list[Any]) -> Json | None:
        if isinstance(saved, dict):
            items = saved.get("input", saved.get("output"))
            return None if items is None else {"input": items}
        parts = [part for item in objects(saved) for part in [item, *objects(item.get("content"))]]
        own = (*tools.CALL_KINDS, "reasoning", "input_text", "output_text")
        return {"input": saved} if any(part.get("type") in own for part in parts) else None
