"""Google Gemini: its routes and errors, and its answers in both directions."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from llmstub.core import jsontext
from llmstub.core.answer import Answer, Failure, Part, Usage, generated_id
from llmstub.core.conversation import Conversation, ToolCall
from llmstub.core.text import quote, shorten
from llmstub.dialects import base, signatures
from llmstub.dialects.base import MODEL, Dialect, ErrorRow, Route, counting_tokens, object_arguments
from llmstub.dialects.embeddings import embed
from llmstub.dialects.framing import Event, Framing, JsonArray, ServerSentEvents
from llmstub.dialects.gemini.checks import RULES
from llmstub.dialects.gemini.request import Options, parse, parse_embeddings, read_history
from llmstub.dialects.models import known_model
from llmstub.dialects.readback import AnswerBuilder, Author, Readback, Reading, author_by_role
from llmstub.dialects.shapes import Json, object_or_empty, objects

# Reading answers back, for `record` and `import`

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


# Routes and errors

_INVALID = "INVALID_ARGUMENT"
_OVER_QUOTA = "You exceeded your current quota, please check your plan and billing details."
_ERRORS = {
    "auth": ErrorRow(400, _INVALID, "API key not valid. Please pass a valid API key."),
    "permission": ErrorRow(403, "PERMISSION_DENIED", "The caller does not have permission"),
    "model_not_found": ErrorRow(
        404, "NOT_FOUND", "models/{model} is not found, or is not supported for generateContent."
    ),
    "context_length": ErrorRow(
        400,
        _INVALID,
        "The input token count ({tokens}) exceeds the maximum number of tokens allowed ({window}).",
    ),
    "content_filter": ErrorRow(400, _INVALID, "The response was blocked."),
    "too_large": ErrorRow(413, _INVALID, "Request payload size exceeds the limit."),
    # The two differ only in the quota that their details name, and in when to retry.
    "rate_limit": ErrorRow(429, "RESOURCE_EXHAUSTED", _OVER_QUOTA),
    "insufficient_quota": ErrorRow(429, "RESOURCE_EXHAUSTED", _OVER_QUOTA),
    "server_error": ErrorRow(500, "INTERNAL", "An internal error has occurred."),
    "overloaded": ErrorRow(503, "UNAVAILABLE", "The model is overloaded. Please try again later."),
}
_STATUSES = {row.status: row.type for row in _ERRORS.values()} | {
    401: "UNAUTHENTICATED",
    409: "ABORTED",
    504: "DEADLINE_EXCEEDED",
}
_DETAILS: dict[str | None, tuple[str, Json]] = {
    "auth": ("ErrorInfo", {"reason": "API_KEY_INVALID", "domain": "googleapis.com"}),
    "rate_limit": (
        "QuotaFailure",
        {"violations": [{"quotaId": "GenerateRequestsPerMinutePerProjectPerModel"}]},
    ),
    "insufficient_quota": (
        "QuotaFailure",
        {"violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}]},
    ),
}


class Gemini(Dialect):
    rules = RULES
    readback = GeminiReadback()
    errors = _ERRORS
    error_types = _STATUSES
    content_keys = ("contents", "systemInstruction", "system_instruction", "tools")
    history_keys = ("contents",)
    own_quirks = ("whole_tool_calls", "text_after_tools", "no_parts", "no_candidates")
    own_finish_reasons = ("malformed_function_call",)

    def routes(self) -> list[Route]:
        return [
            Route(":generateContent", self, parse, read_history=read_history),
            Route(":streamGenerateContent", self, parse, read_history=read_history),
            Route(":countTokens", self, parse, counting_tokens("totalTokens")),
            Route(":embedContent", self, parse_embeddings, _embed_one),
            Route(":batchEmbedContents", self, parse_embeddings, _embed_all),
        ]

    def is_caller(self, path: str, query: str, headers: Mapping[str, str]) -> bool:
        native = "/v1beta/" in path and "/openai/" not in path
        return native or "x-goog-api-key" in headers or "&key=" in f"&{query}"

    def render(self, answer: Answer, stamp: str, conversation: Conversation) -> Json:
        return Chunks(answer, stamp, conversation).whole()

    def stream(self, answer: Answer, stamp: str, conversation: Conversation) -> Iterator[Event]:
        return Chunks(answer, stamp, conversation).streamed()

    def framing(self, conversation: Conversation, quirks: Collection[str]) -> Framing:
        options = conversation.options
        asks_for_sse = isinstance(options, Options) and options.asks_for_sse
        return ServerSentEvents(quirks, line_end=b"\r\n") if asks_for_sse else JsonArray()

    def cannot_send(self, answer: Answer, conversation: Conversation) -> Iterator[str]:
        yield from base.unsendable_arguments(answer)
        for what in conversation.options.unsent:
            yield f"the request asks for {shorten(what, 40)}, which llmstub does not send"

    def model(self, name: str) -> Json:
        methods = ["generateContent", "countTokens", "embedContent"]
        return {
            "name": f"models/{name}",
            "displayName": name,
            "supportedGenerationMethods": methods,
        }

    def models(self) -> Json:
        return {"models": [self.model(MODEL)]}

    def envelope(self, row: ErrorRow, failure: Failure) -> Json:
        details = [_DETAILS[failure.kind]] if failure.kind in _DETAILS else []
        if failure.retry_after is not None or failure.kind == "rate_limit":
            seconds = 1 if failure.retry_after is None else failure.retry_after
            details.append(("RetryInfo", {"retryDelay": f"{seconds:.12g}s"}))
        error: Json = {"code": row.status, "message": row.message, "status": row.type}
        if details:
            error["details"] = [
                {"@type": f"type.googleapis.com/google.rpc.{kind}", **rest}
                for kind, rest in details
            ]
        return {"error": error}

    def retry_headers(self, seconds: float) -> dict[str, str]:
        return {}  # It is in the body.


def _embed_all(conversation: Conversation) -> Json:
    pairs = zip(conversation.messages, conversation.options, strict=True)
    return {"embeddings": ({"values": embed(message.text, size)} for message, size in pairs)}


def _embed_one(conversation: Conversation) -> Json:
    return {"embedding": next(_embed_all(conversation)["embeddings"])}


# Answers. A stream is a run of bodies, each with one piece.

_FINISH = {
    "stop": "STOP",
    "tool_calls": "STOP",
    "length": "MAX_TOKENS",
    "content_filter": "SAFETY",
    "malformed_function_call": "MALFORMED_FUNCTION_CALL",
}


class Chunks:
    def __init__(self, answer: Answer, stamp: str, conversation: Conversation) -> None:
        self._answer = answer
        self._stamp = stamp
        self._conversation = conversation
        self._model = known_model(conversation.model)
        self._choices = range(conversation.choices)
        self._finish = _FINISH.get(answer.finish_reason) or _FINISH[answer.common_finish]
        if answer.is_refusal and self._finish == "STOP":
            self._finish = "SAFETY"
        self._parts = answer.parts
        if "no_parts" in answer.quirks or "no_candidates" in answer.quirks:
            self._parts = []
        elif self._finish != "STOP":
            # An answer that was blocked, or ran out of tokens, has no empty text.
            self._parts = [part for part in answer.parts if part.text or part.kind == "call"]

    def whole(self) -> Json:
        candidates = []
        for choice in self._choices:
            parts = [self._part(part, part.text, choice) for part in self._parts]
            if parts:
                parts[-1] |= self._closing_signature()
            candidates.append(parts)
        return self._body(candidates, is_last=True)

    def streamed(self) -> Iterator[Event]:
        for part in self._parts:
            # A function call is never split over chunks.
            for piece in [part.text] if part.kind == "call" else part.pieces:
                candidates = [[self._part(part, piece, choice)] for choice in self._choices]
                yield Event(self._body(candidates, is_last=False), "", True)
        last = [{"text": "", **self._closing_signature()}] if self._parts else []
        yield Event(self._body([last for _ in self._choices], is_last=True))

    def _part(self, part: Part, text: str, choice: int) -> Json:
        if part.kind == "reasoning":
            return {"text": text, "thought": True}
        if part.kind == "text":
            return {"text": text}
        call = self._answer.calls[part.call_index]
        called: Json = {"name": call.name, "args": object_arguments(call)}
        if call.id or not self._model.is_before("gemini", 3):
            call_id = self._answer.call_id("call_", self._stamp, part.call_index, choice)
            called = {"id": call_id, **called}
        if part.call_index or self._model.is_before("gemini", 2, 5):
            return {"functionCall": called}
        return {"functionCall": called, "thoughtSignature": signatures.sign(self._stamp)}

    def _closing_signature(self) -> Json:
        """An answer without a call has its signature on its last part."""
        if self._answer.calls or not self._model.is_from("gemini", 3):
            return {}
        return {"thoughtSignature": signatures.sign(self._stamp)}

    def _body(self, candidates: list[list[Json]], is_last: bool) -> Json:
        """``candidates`` has the parts of each."""
        ending = {"finishReason": self._finish} if is_last else {}
        body: Json = {
            "candidates": [
                {"content": self._content(parts), **ending, "index": index}
                for index, parts in enumerate(candidates)
            ]
        }
        if "no_candidates" in self._answer.quirks:
            body = {"promptFeedback": {"blockReason": "SAFETY"}}
        if usage := self._answer.usage:
            so_far = usage if is_last else usage._replace(completion=0, reasoning=0)
            body["usageMetadata"] = _usage(so_far)
        body["modelVersion"] = self._conversation.model
        body["responseId"] = generated_id("", self._stamp)
        return body

    def _content(self, parts: list[Json]) -> Json:
        if parts:
            return {"parts": parts, "role": "model"}
        return {"role": "model"} if self._finish in ("STOP", "MAX_TOKENS") else {}


def _usage(usage: Usage) -> Json:
    optional_counts = {
        "candidatesTokenCount": usage.completion - usage.reasoning,
        "cachedContentTokenCount": usage.cached,
        "thoughtsTokenCount": usage.reasoning,
    }
    return {
        "promptTokenCount": usage.prompt,
        **{key: tokens for key, tokens in optional_counts.items() if tokens},
        "totalTokenCount": usage.prompt + usage.completion,
        "promptTokensDetails": [{"modality": "TEXT", "tokenCount": usage.prompt}],
    }
