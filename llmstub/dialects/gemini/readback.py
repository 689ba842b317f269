"""Reading the provider's answers back, for ``record`` and ``import``."""

from typing import Any

from llmstub.core import jsontext
from llmstub.core.answer import Usage
from llmstub.core.conversation import ToolCall
from llmstub.core.text import quote
from llmstub.dialects.framing import Framing, JsonArray
from llmstub.dialects.readback import Author, Readback, author_by_role
from llmstub.dialects.reading import AnswerBuilder, Reading
from llmstub.dialects.shapes import Json, object_or_empty, objects

_FINISH_REASONS = {
    "STOP": None,
    "MAX_TOKENS": "length",
    "SAFETY": "content_filter",
    "MALFORMED_FUNCTION_CALL": "malformed_function_call",
}
_FILTERS = ("RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR", "IMAGE_SAFETY")
_NEAREST = dict.fromkeys(_FILTERS, "content_filter") | {
    "UNEXPECTED_TOOL_CALL": "malformed_function_call"
}
# Beside the content, these are the ratings and remarks that come with any answer.
_CANDIDATE_KEYS = (
    "content",
    "index",
    "finishReason",
    "finishMessage",
    "avgLogprobs",
    "safetyRatings",
    "tokenCount",
)
# The Python SDK saves a history with its names in snake_case.
_CALL_KEYS = ("functionCall", "function_call")
_PART_KEYS = (*_CALL_KEYS, "text", "thought", "thoughtSignature", "thought_signature")


class GeminiReadback(Readback):
    def framing_of(self, content_type: str, start: bytes) -> Framing | None:
        if start.lstrip().startswith(b"["):
            return JsonArray()
        return super().framing_of(content_type, start)

    def read_answer(self, body: Json) -> Reading:
        builder = AnswerBuilder()
        if not body.get("candidates") and "promptFeedback" in body:
            _read_blocked_prompt(body["promptFeedback"], builder)
        else:
            _read_candidate(body["candidates"][0], builder)
            builder.leave_out_choices(len(body["candidates"]))
        if body.get("usageMetadata"):
            builder.usage = _read_usage(body["usageMetadata"])
        return builder.build()

    def assemble(self, events: list[Json]) -> Json:
        body: Json = {}
        candidates: dict[int, Json] = {}
        parts: list[Json] = []
        for event in events:
            body |= event
            for candidate in event.get("candidates") or ():
                index = candidate.get("index") or 0
                candidates.setdefault(index, {}).update(candidate)
                if index == 0:
                    parts += _parts_of(candidate)
        if not candidates and "promptFeedback" in body:
            return body
        first = candidates.pop(0, {}) | {"content": {"parts": parts}}
        return body | {"candidates": [first, *candidates.values()]}

    def ends_stream(self, data: Json | bytes) -> bool:
        if not isinstance(data, dict):
            return False
        if object_or_empty(data.get("promptFeedback")).get("blockReason"):
            return True
        return any(candidate.get("finishReason") for candidate in objects(data.get("candidates")))

    def error_kind(self, error: Json) -> str | None:
        quotas = [
            str(violation.get("quotaId"))
            for detail in objects(error.get("details"))
            for violation in objects(detail.get("violations"))
        ]
        if not quotas or error.get("status") != "RESOURCE_EXHAUSTED":
            return None
        return "insufficient_quota" if any("PerDay" in quota for quota in quotas) else "rate_limit"

    def saved_history(self, saved: Json | list[Any]) -> Any:
        if isinstance(saved, dict):
            return _listed(saved.get("contents"))
        return saved if any("parts" in item for item in objects(saved)) else None

    def authors(self, history: list[Json]) -> list[Author]:
        return [author_by_role(entry.get("role") or "user", "model") for entry in history]

    def read_turn(self, entries: list[Json]) -> Reading:
        builder = AnswerBuilder()
        for content in entries:
            for part in _listed(content.get("parts")) or ():
                _read_part(part, builder)
        return builder.build()


def _listed(value: Any) -> Any:
    """The API takes one object where it wants a list of them."""
    return [value] if type(value) is dict else value


def _parts_of(candidate: Json) -> list[Json]:
    return (candidate.get("content") or {}).get("parts") or []


def _read_blocked_prompt(feedback: Json, builder: AnswerBuilder) -> None:
    builder.finish_reason = "content_filter"
    builder.quirks.append("no_candidates")
    if feedback.get("blockReason") != "SAFETY":
        builder.leave_out(f"the block reason {quote(str(feedback.get('blockReason')), 60)}")


def _read_candidate(candidate: Json, builder: AnswerBuilder) -> None:
    parts = _parts_of(candidate)
    for part in parts:
        _read_part(part, builder)
    word = candidate.get("finishReason", "")
    builder.end_with(word, _FINISH_REASONS, _NEAREST.get(word, ""))
    if not parts and word == "STOP":
        builder.quirks.append("no_parts")
    builder.leave_out_fields(candidate, "the candidate", _CANDIDATE_KEYS)


def _read_part(part: Json, builder: AnswerBuilder) -> None:
    # A stream cuts one text into many parts, and every SDK joins them.
    add = builder.add_reasoning if part.get("thought") else builder.add_text
    add(part.get("text"), continues=True)
    for call in filter(None, map(part.get, _CALL_KEYS)):
        builder.add_call(ToolCall("", call.get("name", ""), jsontext.dumps(call.get("args") or {})))
        builder.leave_out_fields(call, "a call", ("id", "name", "args"))
    builder.leave_out_fields(part, "a part", _PART_KEYS)


def _read_usage(usage: Json) -> Usage:
    thoughts = usage.get("thoughtsTokenCount", 0)
    return Usage(
        usage.get("promptTokenCount", 0),
        usage.get("candidatesTokenCount", 0) + thoughts,
        usage.get("cachedContentTokenCount", 0),
        thoughts,
    )
