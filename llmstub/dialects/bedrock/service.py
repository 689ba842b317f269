"""What all of Bedrock's routes share: errors, and a model that the path names."""

from llmstub.core.answer import Failure
from llmstub.dialects.base import MODEL, Dialect, ErrorRow, Json, Target
from llmstub.dialects.framing import Event, Framing
from llmstub.dialects.readback import Readback

_TYPES = {
    400: "ValidationException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    408: "ModelTimeoutException",
    424: "ModelErrorException",
    429: "ThrottlingException",
    500: "InternalServerException",
    503: "ServiceUnavailableException",
}
_MESSAGES = {
    "auth": (403, "Authentication failed: Please make sure your API Key is valid."),
    "permission": (403, "You don't have access to the model with the specified model ID."),
    "model_not_found": (400, "The provided model identifier is invalid."),
    "context_length": (400, "Input is too long for requested model."),
    "content_filter": (400, "Output blocked by content filtering policy"),
    "too_large": (400, "The model returned the following errors: too many total text bytes"),
    "rate_limit": (429, "Too many requests, please wait before trying again."),
    "insufficient_quota": (429, "Too many tokens per day, please wait before trying again."),
    "server_error": (500, "The system encountered an unexpected error during processing."),
    "overloaded": (503, "Bedrock is unable to process your request."),
}


class Bedrock(Dialect):
    errors = {
        kind: ErrorRow(status, _TYPES[status], message)
        for kind, (status, message) in _MESSAGES.items()
    }
    error_indent = None
    request_id_header = "x-amzn-requestid"

    def envelope(self, row: ErrorRow, failure: Failure) -> Json:
        return {"message": row.message}

    def error_type(self, status: int) -> str:
        return _TYPES.get(status) or _TYPES[500 if status >= 500 else 400]

    def error_headers(self, status: int) -> dict[str, str]:
        return {"x-amzn-errortype": self.error_type(status)} if status >= 400 else {}

    def stream_error(self, failure: Failure, first: Event, sent: int) -> list[Event]:
        status, body = self.error(failure)
        # A stream has fewer exceptions to choose from.
        name = _TYPES[status] if status in (429, 500, 503) else _TYPES[400]
        return [Event(body, name[0].lower() + name[1:])]


def model_in(target: Target) -> str:
    """An ARN has slashes of its own."""
    return target.path.rstrip("/").partition("/model/")[2].rpartition("/")[0] or MODEL


def may_be_claude(model: str) -> bool:
    """A model's id has its maker before a dot. An ARN with no dot could be of any maker."""
    return "anthropic" in model or "claude" in model or "." not in model


class BedrockReadback(Readback):
    stream_framing: Framing

    def framing_of(self, content_type: str, start: bytes) -> Framing | None:
        return self.stream_framing if "eventstream" in content_type or start[:1] == b"\0" else None

    def error_in(self, data: Json) -> Json | None:
        return data if type(data.get("message")) is str else super().error_in(data)
