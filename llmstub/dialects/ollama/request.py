"""Reading a request to Ollama. It checks the types in a history, and takes any order of it."""

from typing import Any

from llmstub.core import fastjson, limits
from llmstub.core.conversation import Conversation, Demands, Message, ToolCall, add_call
from llmstub.core.errors import BadRequest
from llmstub.core.kinds import EMBEDDING_INPUT
from llmstub.dialects import openai
from llmstub.dialects.base import Json, Target
from llmstub.dialects.open_calls import OpenCalls
from llmstub.dialects.shapes import (
    attachment,
    between,
    each_object,
    integer_or_none,
    need,
    optional,
    optional_list,
    optional_object,
    text_or_empty,
    texts_in,
)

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
        add_call(message, _call(call, at, part))
        waiting.add(message.tool_calls[-1])
    if role == "tool":
        given_id = text_or_empty(item.get("tool_call_id"))
        answered = waiting.take(given_id, text_or_empty(item.get("tool_name")))
        message.tool_call_id = answered.id if answered else given_id or None
    return message


def _call(call: Any, at: int, part: int) -> ToolCall:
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
