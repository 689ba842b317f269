"""Google Gemini: the routes and the errors."""

from collections.abc import Collection, Iterator, Mapping

from llmstub.core.answer import Answer, Failure
from llmstub.core.conversation import Conversation
from llmstub.dialects import base
from llmstub.dialects.base import MODEL, Dialect, ErrorRow, Json, Route, counting_tokens
from llmstub.dialects.embeddings import embed
from llmstub.dialects.framing import Event, Framing, JsonArray, ServerSentEvents
from llmstub.dialects.gemini.answer import Chunks
from llmstub.dialects.gemini.checks import RULES
from llmstub.dialects.gemini.readback import GeminiReadback
from llmstub.dialects.gemini.request import parse, parse_embeddings, read_history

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
        asks_for_sse = conversation.options
        return ServerSentEvents(quirks, line_end=b"\r\n") if asks_for_sse else JsonArray()

    def cannot_send(self, answer: Answer, conversation: Conversation) -> Iterator[str]:
        return base.unsendable_arguments(answer)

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

    def error_type(self, status: int) -> str:
        return _STATUSES.get(status, "INTERNAL" if status >= 500 else _INVALID)

    def retry_headers(self, seconds: float) -> dict[str, str]:
        return {}  # It is in the body.


def _embed_all(conversation: Conversation) -> Json:
    pairs = zip(conversation.messages, conversation.options, strict=True)
    return {"embeddings": ({"values": embed(message.text, size)} for message, size in pairs)}


def _embed_one(conversation: Conversation) -> Json:
    return {"embedding": next(_embed_all(conversation)["embeddings"])}
