"""Reading a request to Ollama. It checks the types in a history, and takes any order of it."""

import re
from typing import Any, NamedTuple

from llmstub.core import fastjson, limits
from llmstub.core.conversation import Conversation, Demands, Message, Tool, ToolCall, add_call
from llmstub.core.errors import BadRequest
from llmstub.core.kinds import EMBEDDING_INPUT
from llmstub.dialects.base import Target
from llmstub.dialects.ollama.checks import refusals_to_load
from llmstub.dialects.ollama.structs import folded, mismatches
from llmstub.dialects.shapes import (
    Json,
    OpenCalls,
    attachment,
    between,
    integer_or_none,
    object_or_empty,
    text_or_empty,
    texts_in,
)

_ROLES = ("system", "user", "assistant", "tool")
_DIMENSIONS = 768
_NO_TIME = re.compile(r"0(\.0*)?[a-z]*")
# What is wrong with any other field does not keep llmstub from answering, so it is left to a rule.
_NEEDED = ("model", "stream", "options", "messages", "prompt", "system", "images", "context")


class Options(NamedTuple):
    may_think: bool = True
    wants_logprobs: bool = False
    unloads: bool = False


def _decoded(body: Json, struct: str) -> Json:
    fields = folded(body)
    for words in mismatches({key: fields.get(key) for key in _NEEDED}, struct):
        raise BadRequest(words)
    return fields


def parse_model(target: Target, body: Json) -> Conversation:
    fields = folded(body)
    model = text_or_empty(fields.get("model") or fields.get("name"))
    if not model:
        raise BadRequest("model is required")
    return Conversation(model)


def _with_parameters(target: Target, fields: Json) -> Conversation:
    conversation = parse_model(target, fields)
    conversation.stream = fields.get("stream") is not False
    options, wanted = object_or_empty(fields.get("options")), fields.get("format")
    schema = {"type": "object"} if wanted == "json" else wanted
    limit = integer_or_none(options.get("num_predict")) or 0
    conversation.demands = Demands(
        schema=schema if type(schema) is dict else None,
        max_tokens=limit if limit > 0 else None,
        stop_sequences=texts_in(options.get("stop")),
    )
    conversation.options = Options(
        # The thinking of gpt-oss cannot be turned off.
        may_think=fields.get("think") is not False or conversation.model.startswith("gpt-oss"),
        wants_logprobs=fields.get("logprobs") is True,
        unloads=bool(_NO_TIME.fullmatch(str(fields.get("keep_alive")))),
    )
    return conversation


def parse_chat(target: Target, body: Json) -> Conversation:
    fields = _decoded(body, "ChatRequest")
    conversation = _with_parameters(target, fields)
    waiting = OpenCalls()
    for at, item in enumerate(fields.get("messages") or ()):
        message = _message(folded(item), at, waiting)
        conversation.messages.append(message)
        conversation.ids += [call.id for call in message.tool_calls]
    if not conversation.messages:
        conversation.errand = "warm_up"  # This is how a client has a model loaded.
    tools = fields["tools"] if type(fields.get("tools")) is list else []
    conversation.tools = [_tool(folded(tool), at) for at, tool in enumerate(tools)]
    return conversation


def parse_prompt(target: Target, body: Json) -> Conversation:
    fields = _decoded(body, "GenerateRequest")
    conversation = _with_parameters(target, fields)
    if not fields.get("prompt"):
        conversation.errand = "warm_up"
        return conversation
    if fields.get("system"):
        conversation.messages.append(Message("system", fields["system"]))
    conversation.messages.append(Message("user", fields["prompt"], attachments=_images(fields)))
    # A real context is the tokens so far. Ours has one number for each turn.
    conversation.earlier_turns = len(fields.get("context") or ())
    conversation.partial = conversation.earlier_turns > 0
    return conversation


def _images(holder: Json) -> list[str]:
    # A browser knows an image by its bytes, whatever type is claimed.
    sources = ({"media_type": "image/png", "data": image} for image in holder.get("images") or ())
    return [attachment("image", {"source": source}) for source in sources]


def _message(item: Json, at: int, waiting: OpenCalls) -> Message:
    role = text_or_empty(item.get("role")).lower()
    text = text_or_empty(item.get("content"))
    message = Message(role if role in _ROLES else "user", text, position=(at, 0))
    message.reasoning = text_or_empty(item.get("thinking"))
    message.attachments = _images(item)
    if role == "assistant":
        waiting.clear()
    for part, call in enumerate(item.get("tool_calls") or ()):
        add_call(message, _call(folded(call), at, part))
        waiting.add(message.tool_calls[-1])
    if role == "tool":
        given_id = text_or_empty(item.get("tool_call_id"))
        answered = waiting.take(given_id, text_or_empty(item.get("tool_name")))
        message.tool_call_id = answered.id if answered else given_id or None
    return message


def _call(call: Json, at: int, part: int) -> ToolCall:
    function = folded(call.get("function"))
    name = text_or_empty(function.get("name"))
    arguments = fastjson.dumps(function.get("arguments") or {}).decode()
    return ToolCall(call.get("id") or f"{name}#{at}.{part}", name, arguments, (at, part))


def _tool(tool: Json, at: int) -> Tool:
    function = folded(tool.get("function"))
    name, description = (text_or_empty(function.get(key)) for key in ("name", "description"))
    schema = function.get("parameters")
    return Tool(name, description, schema, index=at, parameters=schema)


def parse_embeddings(target: Target, body: Json) -> Conversation:
    is_legacy = target.path.rstrip("/").endswith("embeddings")
    fields, struct = folded(body), "EmbeddingRequest" if is_legacy else "EmbedRequest"
    for words in (*mismatches(body, struct), *refusals_to_load(fields)):
        raise BadRequest(words)
    conversation = parse_model(target, body)
    given: Any = fields.get("input", fields.get("prompt"))
    texts = given if type(given) is list else [] if given is None else [given]
    if any(type(text) is not str for text in texts):
        raise BadRequest("invalid input type")
    between(len(texts) or 1, 1, limits.EMBEDDING_INPUTS, "input")
    conversation.messages = [Message(EMBEDDING_INPUT, text) for text in texts]
    size, most = fields.get("dimensions") or None, limits.EMBEDDING_DIMENSIONS
    conversation.options = between(size, _DIMENSIONS, most, "dimensions")
    return conversation
