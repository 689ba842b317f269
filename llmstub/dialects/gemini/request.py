"""Reading a request to Gemini, which takes every field name in camelCase and in snake_case."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from llmstub.core import fastjson, limits
from llmstub.core.conversation import (
    Conversation,
    Demands,
    Message,
    Tool,
    ToolCall,
    add_call,
    add_text,
    extend,
)
from llmstub.core.errors import BadRequest
from llmstub.core.kinds import EMBEDDING_INPUT
from llmstub.dialects.base import Target
from llmstub.dialects.shapes import (
    At,
    Json,
    OpenCalls,
    attachment,
    between,
    each_object,
    integer_or_none,
    need,
    object_or_empty,
    objects,
    one_of,
    optional,
    optional_object,
    text_or_empty,
    texts_in,
)

_NO_CONTENTS = "* GenerateContentRequest.contents: contents is not specified"
_ROLES = {"user": "user", "model": "assistant", "function": "user", "tool": "user"}


class Options(NamedTuple):
    asks_for_sse: bool
    unsent: list[str]
    """What it asks for that no step holds."""


@lru_cache(maxsize=256)
def snake(name: str) -> str:
    return re.sub("[A-Z]", lambda found: f"_{found[0].lower()}", name)


def get(holder: Json, name: str) -> Any:
    return holder[name] if name in holder else holder.get(snake(name))


def listed(value: Any, *path: At) -> list[Json]:
    """A list of objects. The API takes one object where it wants a list of them."""
    return [value] if type(value) is dict else [item for _, item in each_object(value, *path)]


def each(value: Any) -> list[Json]:
    """As ``listed``, for a look that must not fail."""
    return [value] if type(value) is dict else objects(value)


def _text(content: Any, *path: At) -> str:
    parts = listed(optional_object(content, *path).get("parts"), *path, "parts")
    return "\n".join(text_or_empty(part.get("text")) for part in parts)


def parse(target: Target, body: Json) -> Conversation:
    if target.path.endswith(":countTokens"):
        body = optional(get(body, "generateContentRequest"), body, "generateContentRequest")
    conversation = Conversation(target.google_model, stream=":stream" in target.path)
    config = optional_object(get(body, "generationConfig"), "generationConfig")
    conversation.options = Options("alt=sse" in target.query.split("&"), _unsent(config))
    conversation.choices = between(
        get(config, "candidateCount"), 1, limits.CHOICES, "candidateCount"
    )
    conversation.demands = _demands(body, config)
    read_history(body, conversation)
    conversation.tools = [
        tool
        for at, group in enumerate(listed(body.get("tools"), "tools"))
        for tool in _tools(group, at)
    ]
    return conversation


def _unsent(config: Json) -> list[str]:
    """A model may answer in text alone wherever text is among the modalities."""
    modalities = [name.lower() for name in texts_in(get(config, "responseModalities"))]
    media = [] if "text" in modalities else [m for m in modalities if "unspecified" not in m]
    return [*media, "logprobs"] if get(config, "responseLogprobs") is True else media


def read_history(body: Json, conversation: Conversation) -> None:
    if system := _text(get(body, "systemInstruction"), "systemInstruction"):
        conversation.messages.append(Message("system", system))
    if body.get("contents") is None:
        raise BadRequest(_NO_CONTENTS)
    waiting = OpenCalls()
    for at, content in enumerate(listed(body["contents"], "contents")):
        _read_content(content, at, conversation, waiting)


def _read_content(content: Json, at: int, conversation: Conversation, waiting: OpenCalls) -> None:
    role = _ROLES[one_of(content.get("role") or "user", _ROLES, "contents", at, "role")]
    parts = listed(content.get("parts"), "contents", at, "parts")
    messages = conversation.messages
    # SDKs keep a streamed answer as one content a chunk, so the model's contents join up.
    joins = role == "assistant" and messages and messages[-1].role == role
    message = messages[-1] if joins else Message(role, "", position=(at, 0))
    if role == "assistant" and not joins:
        waiting.clear()
    results = []
    for index, part in enumerate(parts):
        path = ("contents", at, "parts", index)
        result, call = get(part, "functionResponse"), get(part, "functionCall")
        extend(message, "signature", text_or_empty(get(part, "thoughtSignature")))
        if result is not None:
            results.append(_result(need(result, dict, *path, "functionResponse"), at, waiting))
        elif call is not None:
            name = need(need(call, dict, *path, "functionCall").get("name"), str, *path, "name")
            made_up_id = f"{name}#{message.position[0]}.{len(waiting)}"
            call_id = text_or_empty(call.get("id")) or made_up_id
            arguments = fastjson.dumps(call.get("args") or {}).decode()
            add_call(message, ToolCall(call_id, name, arguments, (at, index)))
            waiting.add(message.tool_calls[-1])
            conversation.ids.append(call_id)
        elif part.get("text") is not None:
            text = need(part["text"], str, *path, "text")
            if part.get("thought"):
                extend(message, "reasoning", text)
            else:
                add_text(message, text, "\n" if role == "user" else "")
        elif kind := next((key for key in part if not key.startswith("thought")), None):
            message.attachments = (*message.attachments, attachment(kind, part))
    messages += results
    conversation.ids += [result.tool_call_id or "" for result in results]
    if not joins and (len(results) < len(parts) or not parts):
        messages.append(message)


def _result(result: Json, at: int, waiting: OpenCalls) -> Message:
    call_id, name = text_or_empty(result.get("id")), text_or_empty(result.get("name"))
    if call := waiting.take(call_id, name):
        call_id = call.id
    response = result.get("response")
    values = list(response.values()) if type(response) is dict else []
    # A text result must be wrapped in an object here; unwrapped, it reads as in other dialects.
    wrapped = len(values) == 1 and type(values[0]) is str
    text = values[0] if wrapped else fastjson.dumps(response).decode()
    message = Message("tool", text, tool_call_id=call_id or f"{name}#{at}", position=(at, 0))
    message.is_error = bool(object_or_empty(response).get("error"))
    return message


def _tools(group: Json, at: int) -> Iterator[Tool]:
    path = ("tools", at, "functionDeclarations")
    for index, declared in enumerate(listed(get(group, "functionDeclarations"), *path)):
        schema = declared.get("parameters") or get(declared, "parametersJsonSchema")
        name = need(declared.get("name"), str, *path, index, "name")
        yield Tool(
            name, text_or_empty(declared.get("description")), schema, index=at, parameters=schema
        )
    yield from (Tool(key, kind="hosted") for key in group if not key.startswith("function"))


def _demands(body: Json, config: Json) -> Demands:
    schema = get(config, "responseJsonSchema") or get(config, "responseSchema")
    if get(config, "responseMimeType") != "application/json":
        schema = None
    elif schema is None:
        schema = {}
    for wanted in each(get(config, "responseFormat")):
        text = object_or_empty(wanted.get("text"))
        if text_or_empty(get(text, "mimeType")).lower().endswith("json"):
            schema = get(text, "jsonSchema") or text.get("schema") or {}
    calling = get(object_or_empty(get(body, "toolConfig")), "functionCallingConfig")
    calling = object_or_empty(calling)
    allowed = get(calling, "allowedFunctionNames")
    names = list(map(text_or_empty, allowed)) if type(allowed) is list else []
    mode = text_or_empty(calling.get("mode")).upper()
    choice: Any = {"ANY": "required", "NONE": "none"}.get(mode, "auto")
    return Demands(
        choice,
        names,
        schema=schema,
        max_tokens=integer_or_none(get(config, "maxOutputTokens")) or None,
        stop_sequences=texts_in(get(config, "stopSequences")),
    )


def parse_embeddings(target: Target, body: Json) -> Conversation:
    requests = listed(body.get("requests", body), "requests")
    between(len(requests), 1, limits.EMBEDDING_INPUTS, "requests")
    key = "outputDimensionality"
    sizes = [between(get(item, key), 3072, limits.EMBEDDING_DIMENSIONS, key) for item in requests]
    texts = [_text(need(item.get("content"), dict, "content"), "content") for item in requests]
    inputs = [Message(EMBEDDING_INPUT, text) for text in texts]
    return Conversation(target.google_model, inputs, options=sizes)
