"""Reading the provider's answers back, for ``record`` and ``import``."""

from typing import Any

from llmstub.core.answer import Answer, Usage, usual_finish
from llmstub.dialects.base import Json, Target
from llmstub.dialects.framing import Framing, JsonArray
from llmstub.dialects.gemini.request import parse
from llmstub.dialects.readback import Readback
from llmstub.dialects.shapes import (
    objects,
)


class GeminiReadback(Readback):
    def framing_of(self, content_type: str, start: bytes) -> Framing | None:
        if start.lstrip().startswith(b"["):
            return JsonArray()
        return super().framing_of(content_type, start)

    def read_answer(self, body: Json) -> Answer:
        blocked: Any = [{"finishReason": "SAFETY"}] if "promptFeedback" in body else None
        candidate: Json = (body.get("candidates") or blocked or body["candidates"])[0]
        parts = (candidate.get("content") or {}).get("parts") or [{"text": ""}]
        message = parse(Target(""), {"contents": [{"role": "model", "parts": parts}]}).messages[0]
        reasons = {"MAX_TOKENS": "length", "SAFETY": "content_filter"}
        reason = reasons.get(candidate.get("finishReason", ""), usual_finish(message.tool_calls))
        usage = _read_usage(body["usageMetadata"]) if body.get("usageMetadata") else None
        return Answer(message.text, message.reasoning, message.tool_calls, False, reason, usage)

    def assemble(self, events: list[Json]) -> Json:
        parts: list[Json] = []
        body: Json = {}
        first: Json = {}
        for event in events:
            body |= event
            for candidate in event.get("candidates", ()):
                if not candidate.get("index"):
                    first |= candidate
                    parts += (candidate.get("content") or {}).get("parts") or ()
        return {**body, "candidates": [{**first, "content": {"parts": parts}}]}

    def ends_stream(self, data: Json | bytes) -> bool:
        candidates = objects(data.get("candidates")) if isinstance(data, dict) else []
        return any(candidate.get("finishReason") for candidate in candidates)

    def saved_request(self, saved: Json | list[Any]) -> Json | None:
        if isinstance(saved, dict):
            return saved if "contents" in saved else None
        return {"contents": saved} if any("parts" in item for item in objects(saved)) else None


def _read_usage(usage: Json) -> Usage:
    thoughts = usage.get("thoughtsTokenCount", 0)
    return Usage(
        usage.get("promptTokenCount", 0),
        usage.get("candidatesTokenCount", 0) + thoughts,
        usage.get("cachedContentTokenCount", 0),
        thoughts,
    )
