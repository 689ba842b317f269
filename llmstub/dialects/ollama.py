"""Ollama's own API. It checks the types in a history, and takes any order of it."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from llmstub.core import clock, fastjson, jsontext, limits
from llmstub.core.answer import CREATED, Answer, Failure, Part, Usage
from llmstub.core.conversation import (
    Conversation,
    Demands,
    Message,
    ToolCall,
    add_call,
    estimate_tokens,
)
from llmstub.core.errors import BadRequest
from llmstub.core.kinds import EMBEDDING_INPUT
from llmstub.dialects import base, openai
from llmstub.dialects.base import MODEL, Dialect, ErrorRow, Route, Target
from llmstub.dialects.embeddings import embed
from llmstub.dialects.framing import Event, Framing, JsonLines
from llmstub.dialects.readback import AnswerBuilder, Readback, Reading, read_entries, saved_messages
from llmstub.dialects.rules import Rules
from llmstub.dialects.shapes import (
    Json,
    OpenCalls,
    attachment,
    between,
    each_object,
    integer_or_none,
    need,
    object_or_empty,
    objects,
    optional,
    optional_list,
    optional_object,
    text_or_empty,
    texts_in,
)

# Requests

_ROLES = ("system", "user", "assistant", "tool")
_DIMENSIONS = 768


def parse_model(target: Target, body: Json) -> Conversation:
    model = optional(body.get("model", body.get("name")), "", "model")
    if not model:
        raise BadRequest("model is required")
    return Conversation(model)


def parse(target: Target, body: Json) -> Conversation:
    conversation = parse_model(target, body)
    conversation.stream = optional(body.get("stream"), True, "stream")
    waiting = OpenCalls()
    for at, item in each_object(body.get("messages"), "messages"):
        message = _message(item, at, waiting)
        conversation.messages.append(message)
        conversation.ids += [call.id for call in message.tool_calls]
    if not conversation.messages:
        conversation.errand = "warm_up"  # This is how a client has a model loaded.
    functions = [tool.get("function") for _, tool in each_object(body.get("tools"), "tools")]
    conversation.tools = [
        openai.function_tool(need(function, dict, "tools", at, "function"), at, "tools", at)
        for at, function in enumerate(functions)
    ]
    conversation.demands = _demands(body)
    return conversation


def _message(item: Json, at: int, waiting: OpenCalls) -> Message:
    role = need(item.get("role"), str, "messages", at, "role").lower()
    text = optional(item.get("content"), "", "messages", at, "content")
    message = Message(role if role in _ROLES else "user", text, position=(at, 0))
    message.reasoning = text_or_empty(item.get("thinking"))
    images = optional_list(item.get("images"), "messages", at, "images")
    # A browser knows an image by its bytes, whatever type is claimed.
    sources = [{"source": {"media_type": "image/png", "data": image}} for image in images]
    message.attachments = [attachment("image", source) for source in sources]
    if role == "assistant":
        waiting.clear()
    calls = optional_list(item.get("tool_calls"), "messages", at, "tool_calls")
    for part, call in enumerate(calls):
        add_call(message, _read_call(call, at, part))
        waiting.add(message.tool_calls[-1])
    if role == "tool":
        given_id = text_or_empty(item.get("tool_call_id"))
        answered = waiting.take(given_id, text_or_empty(item.get("tool_name")))
        message.tool_call_id = answered.id if answered else given_id or None
    return message


def _read_call(call: Any, at: int, part: int) -> ToolCall:
    path = ("messages", at, "tool_calls", part)
    function = need(need(call, dict, *path).get("function"), dict, *path, "function")
    name = need(function.get("name"), str, *path, "function", "name")
    arguments = optional_object(function.get("arguments"), *path, "function", "arguments")
    call_id = text_or_empty(call.get("id")) or f"{name}#{at}.{part}"
    return ToolCall(call_id, name, fastjson.dumps(arguments).decode(), (at, part))


def _demands(body: Json) -> Demands:
    options = optional_object(body.get("options"), "options")
    wanted = body.get("format")
    schema = {"type": "object"} if wanted == "json" else wanted
    limit = integer_or_none(options.get("num_predict")) or 0
    return Demands(
        schema=schema if type(schema) is dict else None,
        max_tokens=limit if limit > 0 else None,
        stop_sequences=texts_in(options.get("stop")),
    )


def parse_embeddings(target: Target, body: Json) -> Conversation:
    conversation = parse_model(target, body)
    given = body.get("input", body.get("prompt"))
    texts = [given] if type(given) is str else optional_list(given, "input")
    between(len(texts) or 1, 1, limits.EMBEDDING_INPUTS, "input")
    for at, text in enumerate(texts):
        conversation.messages.append(Message(EMBEDDING_INPUT, need(text, str, "input", at)))
    most = limits.EMBEDDING_DIMENSIONS
    conversation.options = between(body.get("dimensions") or None, _DIMENSIONS, most, "dimensions")
    return conversation


# Reading answers back, for `record` and `import`

_MESSAGE_KEYS = ("role", "content", "thinking", "tool_calls")


class OllamaReadback(Readback):
    def framing_of(self, content_type: str, start: bytes) -> Framing | None:
        return JsonLines() if "ndjson" in content_type else None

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
