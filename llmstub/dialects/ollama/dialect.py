"""Ollama: the routes, the errors and the answers."""

from collections.abc import Collection, Iterator, Mapping

from llmstub.core import clock
from llmstub.core.answer import CREATED, Answer, Failure, Part
from llmstub.core.conversation import Conversation, estimate_tokens
from llmstub.dialects import base
from llmstub.dialects.base import MODEL, Dialect, ErrorRow, Json, Route
from llmstub.dialects.embeddings import embed
from llmstub.dialects.framing import Event, Framing, JsonLines
from llmstub.dialects.ollama.readback import OllamaReadback
from llmstub.dialects.ollama.request import parse, parse_embeddings, parse_model
from llmstub.dialects.rules import Rules

_WHEN = clock.timestamp(CREATED)
_ERRORS = {
    "auth": (401, "unauthorized"),
    "permission": (403, "forbidden"),
    "model_not_found": (404, "model '{model}' not found"),
    "context_length": (400, "the input length exceeds the context length"),
    "content_filter": (400, "the request was blocked"),
    "too_large": (413, "request body too large"),
    "rate_limit": (429, "too many requests"),
    "insufficient_quota": (429, "you've reached your weekly usage limit"),
    "server_error": (500, "model runner has unexpectedly stopped"),
    "overloaded": (503, "server busy, please try again.  maximum pending requests exceeded"),
}
_DETAILS = {
    "parent_model": "",
    "format": "gguf",
    "family": "llama",
    "families": ["llama"],
    "parameter_size": "8B",
    "quantization_level": "Q4_K_M",
}
_LISTED = {"name": MODEL, "model": MODEL, "modified_at": _WHEN, "size": 1, "digest": "0" * 64}
_GET_ROUTES: dict[str, Json] = {
    "/api/tags": {"models": [_LISTED | {"details": _DETAILS}]},
    "/api/version": {"version": "0.13.0"},
}
_DURATIONS = ("total_duration", "load_duration", "prompt_eval_duration", "eval_duration")


class Ollama(Dialect):
    rules = Rules((), {})
    readback = OllamaReadback()
    errors = {kind: ErrorRow(status, "", message) for kind, (status, message) in _ERRORS.items()}
    error_indent = None
    content_keys = ("messages", "tools")
    own_quirks = ("whole_tool_calls",)

    def routes(self) -> list[Route]:
        return [
            Route("/api/chat", self, parse),
            Route("/api/embed", self, parse_embeddings, _embed_all),
            Route("/api/embeddings", self, parse_embeddings, _embed_one),
            Route("/api/show", self, parse_model, _show),
        ]

    def is_caller(self, path: str, query: str, headers: Mapping[str, str]) -> bool:
        return self.get(path) is not None or headers.get("user-agent", "").startswith("ollama")

    def get(self, path: str) -> Json | None:
        found = (body for ending, body in _GET_ROUTES.items() if path.rstrip("/").endswith(ending))
        return next(found, None)

    def render(self, answer: Answer, stamp: str, conversation: Conversation) -> Json:
        message: Json = {}
        for part in answer.parts:
            message |= _delta(answer, stamp, part, part.text)
        if answer.calls:
            message["tool_calls"] = [_call(answer, stamp, at) for at in range(len(answer.calls))]
        return _line(conversation, message) | _ending(answer, conversation)

    def stream(self, answer: Answer, stamp: str, conversation: Conversation) -> Iterator[Event]:
        for part in answer.parts:
            # A call is never split over lines.
            for piece in [part.text] if part.kind == "call" else part.pieces:
                yield Event(_line(conversation, _delta(answer, stamp, part, piece)), is_piece=True)
        yield Event(_line(conversation, {}) | _ending(answer, conversation))

    def framing(self, conversation: Conversation, quirks: Collection[str]) -> Framing:
        return JsonLines()

    def cannot_send(self, answer: Answer, conversation: Conversation) -> Iterator[str]:
        yield from base.unsendable_arguments(answer)
        if answer.is_refusal or answer.finish_reason == "content_filter":
            yield "a refusal or a filtered answer can only be sent as a plain one here"

    def envelope(self, row: ErrorRow, failure: Failure) -> Json:
        return {"error": row.message}

    def error_type(self, status: int) -> str:
        return ""


def _line(conversation: Conversation, message: Json) -> Json:
    return {
        "model": conversation.model,
        "created_at": _WHEN,
        "message": {"role": "assistant", "content": "", **message},
        "done": False,
    }


def _delta(answer: Answer, stamp: str, part: Part, text: str) -> Json:
    if part.kind == "call":
        return {"tool_calls": [_call(answer, stamp, part.call_index)]}
    return {"thinking" if part.kind == "reasoning" else "content": text}


def _call(answer: Answer, stamp: str, index: int) -> Json:
    call = answer.calls[index]
    function = {"index": index, "name": call.name, "arguments": base.object_arguments(call)}
    return {"id": answer.call_id("call_", stamp, index), "function": function}


def _ending(answer: Answer, conversation: Conversation) -> Json:
    if conversation.errand:
        return {"done": True, "done_reason": "load"}
    reason = "length" if answer.common_finish == "length" else "stop"
    ending: Json = {"done": True, "done_reason": reason}
    if answer.usage:
        ending |= {"prompt_eval_count": answer.usage.prompt, "eval_count": answer.usage.completion}
    return ending | dict.fromkeys(_DURATIONS, 1_000_000)


def _embed_all(conversation: Conversation) -> Json:
    texts = [message.text for message in conversation.messages]
    return {
        "model": conversation.model,
        "embeddings": (embed(text, conversation.options) for text in texts),
        "prompt_eval_count": sum(estimate_tokens(len(text)) for text in texts),
    }


def _embed_one(conversation: Conversation) -> Json:
    return {"embedding": next(_embed_all(conversation)["embeddings"], [])}


def _show(conversation: Conversation) -> Json:
    """Clients read here whether a model takes tools, and how long its context is."""
    return {
        "modelfile": "",
        "parameters": "",
        "template": "{{ .Tools }} {{ .Prompt }}",
        "details": _DETAILS,
        "model_info": {"general.architecture": "llama", "llama.context_length": 131072},
        "capabilities": ["completion", "tools", "thinking", "vision"],
        "modified_at": _WHEN,
    }
