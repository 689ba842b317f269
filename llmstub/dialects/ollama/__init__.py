"""Ollama's own API: its routes and errors, and its answers in both directions."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from llmstub.core import clock, jsontext
from llmstub.core.answer import CREATED, Answer, Failure, Part, Usage
from llmstub.core.conversation import Conversation, ToolCall, estimate_tokens
from llmstub.dialects import base
from llmstub.dialects.base import MODEL, Dialect, ErrorRow, Route
from llmstub.dialects.embeddings import embed
from llmstub.dialects.framing import Event, Framing, JsonLines
from llmstub.dialects.ollama.checks import CHAT_RULES, PROMPT_RULES
from llmstub.dialects.ollama.request import (
    Options,
    parse_chat,
    parse_embeddings,
    parse_model,
    parse_prompt,
)
from llmstub.dialects.ollama.structs import folded
from llmstub.dialects.readback import AnswerBuilder, Readback, Reading, read_entries, saved_messages
from llmstub.dialects.shapes import Json, object_or_empty, objects

# Reading answers back, for `record` and `import`

_MESSAGE_KEYS = ("role", "content", "thinking", "tool_calls")
_UNFINISHED_LINE = re.compile(rb'[^\n]*"done": ?false')


class OllamaReadback(Readback):
    def framing_of(self, content_type: str, start: bytes) -> Framing | None:
        return JsonLines() if "ndjson" in content_type or _UNFINISHED_LINE.match(start) else None

    def read_answer(self, body: Json) -> Reading:
        builder = AnswerBuilder()
        _read_message(body["message"], builder)
        builder.end_with(body.get("done_reason"), {"stop": None, "length": "length"})
        if "eval_count" in body:
            builder.usage = Usage(body.get("prompt_eval_count", 0), body["eval_count"])
        if body.get("logprobs"):
            builder.leave_out("the field 'logprobs' of the answer")
        return builder.build()

    def assemble(self, events: list[Json]) -> Json:
        body: Json = {}
        message: Json = {}
        for event in events:
            body |= event
            message |= event["message"]
        deltas = [event["message"] for event in events]
        for key in ("content", "thinking"):
            message[key] = "".join(delta.get(key) or "" for delta in deltas)
        message["tool_calls"] = [call for delta in deltas for call in delta.get("tool_calls") or ()]
        return body | {"message": message}

    def ends_stream(self, data: Json | bytes) -> bool:
        return isinstance(data, dict) and data.get("done") is True

    def error_in(self, data: Json) -> Json | None:
        return {"message": data["error"]} if type(data.get("error")) is str else None

    def saved_history(self, saved: Json | list[Any]) -> Any:
        return saved_messages(saved, _is_own)

    def read_turn(self, entries: list[Json]) -> Reading:
        return read_entries(entries, _read_message, separator="\n")


class _PromptReadback(OllamaReadback):
    def read_answer(self, body: Json) -> Reading:
        return super().read_answer(_as_chat(body))

    def assemble(self, events: list[Json]) -> Json:
        body = super().assemble(list(map(_as_chat, events)))
        return body | {"response": body["message"]["content"], **body["message"]}


def _as_chat(body: Json) -> Json:
    return body | {"message": {"content": body["response"], "thinking": body.get("thinking")}}


def _is_own(message: Json) -> bool:
    """Its messages are like Chat's, but for arguments that are an object."""
    functions = [
        object_or_empty(call.get("function")) for call in objects(message.get("tool_calls"))
    ]
    has_own_call = any(type(function.get("arguments")) is dict for function in functions)
    return has_own_call or type(message.get("thinking")) is str


def _read_message(message: Json, builder: AnswerBuilder) -> None:
    builder.add_reasoning(message.get("thinking"))
    builder.add_text(message.get("content"))
    for call in message.get("tool_calls") or ():
        function = call["function"]
        builder.add_call(ToolCall("", function["name"], jsontext.dumps(function["arguments"])))
    builder.leave_out_fields(message, "the message", _MESSAGE_KEYS)


# Routes, errors and answers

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
    "/api/ps": {"models": []},
    "/api/version": {"version": "0.13.0"},
}
_DURATIONS = ("total_duration", "load_duration", "prompt_eval_duration", "eval_duration")


class Ollama(Dialect):
    rules = CHAT_RULES
    readback = OllamaReadback()
    errors = {kind: ErrorRow(status, "", message) for kind, (status, message) in _ERRORS.items()}
    error_indent = None
    content_keys: Collection[str] = ("messages", "tools")
    own_quirks: Collection[str] = ("whole_tool_calls",)

    def routes(self) -> list[Route]:
        return [
            Route("/api/chat", self, parse_chat),
            Route("/api/embed", self, parse_embeddings, _embed_all),
            Route("/api/embeddings", self, parse_embeddings, _embed_one),
            Route("/api/show", self, parse_model, _show),
        ]

    def is_caller(self, path: str, query: str, headers: Mapping[str, str]) -> bool:
        is_own_lookup = self.get(path) is not None and "content-length" not in headers
        return is_own_lookup or headers.get("user-agent", "").startswith("ollama")

    def get(self, path: str) -> Json | str | None:
        if path == "/":
            return "Ollama is running"  # Its command does nothing until it has had this answer.
        found = (body for ending, body in _GET_ROUTES.items() if path.rstrip("/").endswith(ending))
        return next(found, None)

    def parameters_in(self, body: Json) -> Json:
        return super().parameters_in(folded(body))

    def tools_in(self, body: Json) -> list[Json]:
        return super().tools_in(folded(body))

    def render(self, answer: Answer, stamp: str, conversation: Conversation) -> Json:
        message: Json = {}
        for part in self._parts(answer, conversation):
            message |= _delta(answer, stamp, part, part.text)
        if "tool_calls" in message:
            message["tool_calls"] = [_call(answer, stamp, at) for at in range(len(answer.calls))]
        return self._line(conversation, message) | self._ending(answer, conversation)

    def stream(self, answer: Answer, stamp: str, conversation: Conversation) -> Iterator[Event]:
        for part in self._parts(answer, conversation):
            # A call is never split over lines.
            for piece in [part.text] if part.kind == "call" else part.pieces:
                line = self._line(conversation, _delta(answer, stamp, part, piece))
                yield Event(line, is_piece=True)
        yield Event(self._line(conversation, {}) | self._ending(answer, conversation))

    def framing(self, conversation: Conversation, quirks: Collection[str]) -> Framing:
        return JsonLines()

    def cannot_send(self, answer: Answer, conversation: Conversation) -> Iterator[str]:
        yield from base.unsendable_arguments(answer)
        if answer.is_refusal or answer.finish_reason == "content_filter":
            yield "a refusal or a filtered answer can only be sent as a plain one here"
        if answer.reasoning and not _options(conversation).may_think:
            yield "the request has think: false, so the reasoning was not sent"
        if _options(conversation).wants_logprobs:
            yield "the request asks for logprobs, and none were sent"

    def envelope(self, row: ErrorRow, failure: Failure) -> Json:
        return {"error": row.message}

    def _parts(self, answer: Answer, conversation: Conversation) -> list[Part]:
        may_think = _options(conversation).may_think
        return [part for part in answer.parts if may_think or part.kind != "reasoning"]

    def _content(self, message: Json) -> Json:
        return {"message": {"role": "assistant", "content": "", **message}}

    def _line(self, conversation: Conversation, message: Json) -> Json:
        content = self._content(message)
        return {"model": conversation.model, "created_at": _WHEN, **content, "done": False}

    def _ending(self, answer: Answer, conversation: Conversation) -> Json:
        if conversation.errand:
            reason = "unload" if _options(conversation).unloads else "load"
            return {"done": True, "done_reason": reason}
        reason = "length" if answer.common_finish == "length" else "stop"
        ending: Json = {"done": True, "done_reason": reason}
        if usage := answer.usage:
            ending |= {"prompt_eval_count": usage.prompt, "eval_count": usage.completion}
        return ending | dict.fromkeys(_DURATIONS, 1_000_000)


class OllamaGenerate(Ollama):
    """One prompt in place of a history, and no tools."""

    rules = PROMPT_RULES
    readback = _PromptReadback()
    content_keys = history_keys = ("prompt", "system", "images", "context")
    own_quirks = ()

    def routes(self) -> list[Route]:
        return [Route("/api/generate", self, parse_prompt)]

    def cannot_send(self, answer: Answer, conversation: Conversation) -> Iterator[str]:
        yield from super().cannot_send(answer, conversation)
        if answer.calls:
            yield "no tool call can be sent here"

    def _parts(self, answer: Answer, conversation: Conversation) -> list[Part]:
        return [part for part in super()._parts(answer, conversation) if part.kind != "call"]

    def _content(self, message: Json) -> Json:
        thinking = {"thinking": message["thinking"]} if "thinking" in message else {}
        return {"response": message.get("content", ""), **thinking}

    def _ending(self, answer: Answer, conversation: Conversation) -> Json:
        context = {} if conversation.errand else {"context": [1] * (conversation.turn + 1)}
        return super()._ending(answer, conversation) | context


def _options(conversation: Conversation) -> Options:
    """A recording may lack its request."""
    return conversation.options or Options()


def _delta(answer: Answer, stamp: str, part: Part, text: str) -> Json:
    if part.kind == "call":
        return {"tool_calls": [_call(answer, stamp, part.call_index)]}
    return {"thinking" if part.kind == "reasoning" else "content": text}


def _call(answer: Answer, stamp: str, index: int) -> Json:
    call = answer.calls[index]
    function = {"index": index, "name": call.name, "arguments": base.object_arguments(call)}
    return {"id": answer.call_id("call_", stamp, index), "function": function}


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
