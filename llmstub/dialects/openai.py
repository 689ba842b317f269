"""What OpenAI's APIs share: errors, the model list, embeddings and moderations."""

import base64
import re
import struct
from collections.abc import Iterable
from typing import Any

from llmstub.core import limits
from llmstub.core.answer import CREATED, Failure, Usage
from llmstub.core.conversation import Conversation, Demands, Message, Tool, estimate_tokens
from llmstub.core.errors import BadRequest
from llmstub.core.kinds import EMBEDDING_INPUT
from llmstub.dialects.base import MODEL, Dialect, ErrorRow, Target
from llmstub.dialects.embeddings import embed
from llmstub.dialects.shapes import (
    At,
    Json,
    between,
    content,
    integer_or_none,
    need,
    object_or_empty,
    objects,
    one_of,
    optional,
    text_or_empty,
    texts_in,
    wrong,
)

_INVALID = "invalid_request_error"

ERRORS = {
    "auth": ErrorRow(
        401, _INVALID, "Incorrect API key provided. Check the key and try again.", "invalid_api_key"
    ),
    "permission": ErrorRow(403, _INVALID, "You are not allowed to use the model `{model}`."),
    "model_not_found": ErrorRow(
        404,
        _INVALID,
        "The model `{model}` does not exist or you do not have access to it.",
        "model_not_found",
    ),
    "context_length": ErrorRow(
        400,
        _INVALID,
        "This model's maximum context length is {window} tokens. However, your messages resulted "
        "in {tokens} tokens. Please reduce the length of the messages.",
        "context_length_exceeded",
    ),
    "content_filter": ErrorRow(
        400,
        _INVALID,
        "The response was filtered due to the prompt triggering the content management policy.",
        "content_filter",
    ),
    "too_large": ErrorRow(413, _INVALID, "The request is larger than the maximum allowed size."),
    "rate_limit": ErrorRow(
        429,
        "tokens",
        "Rate limit reached for {model} on tokens per min (TPM). Please try again shortly.",
        "rate_limit_exceeded",
    ),
    "insufficient_quota": ErrorRow(
        429,
        "insufficient_quota",
        "You exceeded your current quota, please check your plan and billing details.",
        "insufficient_quota",
    ),
    "server_error": ErrorRow(
        500, "server_error", "The server had an error while processing your request."
    ),
    "overloaded": ErrorRow(
        503,
        "service_unavailable_error",
        "Our servers are currently overloaded. Please try again later.",
        "server_is_overloaded",
    ),
}


class OpenAI(Dialect):
    errors = ERRORS
    error_types = {400: _INVALID, 500: "server_error"}

    def envelope(self, row: ErrorRow, failure: Failure) -> Json:
        error = {"message": row.message, "type": row.type, "param": failure.param, "code": row.code}
        return {"error": error}

    def model(self, name: str) -> Json:
        return {"id": name, "object": "model", "created": CREATED, "owned_by": "llmstub"}

    def models(self) -> Json:
        return {"object": "list", "data": [self.model(MODEL)]}


def obfuscation(body: Json) -> Json:
    """The padding on each delta of a stream, unless the request turns it off."""
    is_off = object_or_empty(body.get("stream_options")).get("include_obfuscation") is False
    return {} if is_off else {"obfuscation": "x"}


def unhonoured(body: Json, *keys: str) -> list[str]:
    """A sentence for each of those parameters that is set. They would add to the answer."""
    return [f"the answer lacks what the parameter {key} asks for" for key in keys if body.get(key)]


def alternatives_wanted(body: Json) -> int:
    return min(max(integer_or_none(body.get("top_logprobs")) or 0, 0), 20)


def logprobs(pieces: Iterable[str], alternatives: int) -> list[Json]:
    """Each piece of a text is a token that was certain. Its rivals are named by their rank."""
    rivals = [_token(f"<{rank}>", -100.0 * rank) for rank in range(1, alternatives)]
    tokens = (_token(piece, 0.0) for piece in pieces)
    return [{**token, "top_logprobs": [token, *rivals][:alternatives]} for token in tokens]


def _token(text: str, logprob: float) -> Json:
    return {"token": text, "logprob": logprob, "bytes": list(text.encode(errors="replace"))}


def model_of(target: Target, body: Json) -> str:
    if model := optional(body.get("model"), "", "model"):
        return model
    deployment = re.search(r"/deployments/([^/]+)/", target.path)  # Azure names it in the path.
    return deployment[1] if deployment else MODEL


def read_usage(usage: Json | None, prompt: str, completion: str) -> Usage | None:
    """The two APIs differ only in what they call the two counts."""
    if not usage:
        return None
    return Usage(
        usage.get(prompt) or 0,
        usage.get(completion) or 0,
        (usage.get(f"{prompt}_details") or {}).get("cached_tokens") or 0,
        (usage.get(f"{completion}_details") or {}).get("reasoning_tokens") or 0,
    )


def function_tool(function: Json, at: int, *path: At) -> Tool:
    name = need(function.get("name"), str, *path, "name")
    description = text_or_empty(function.get("description"))
    schema = function.get("parameters")
    return Tool(name, description, schema, function.get("strict") is True, at, parameters=schema)


def read_demands(body: Json, text_format: Any) -> Demands:
    """The two APIs differ only in how deep they nest a tool's name and a schema."""
    text_format = object_or_empty(text_format)
    schema = None
    if text_format.get("type") in ("json_schema", "json_object"):
        holder = object_or_empty(text_format.get("json_schema")) or text_format
        schema = holder.get("schema") or {"type": "object"}
    allows_parallel_calls = body.get("parallel_tool_calls") is not False
    choice: Any = body.get("tool_choice")
    named: list[Json] = []
    if type(choice) is dict and choice.get("type") == "allowed_tools":
        subset = object_or_empty(choice.get("allowed_tools")) or choice
        choice, named = subset.get("mode"), objects(subset.get("tools"))
    elif type(choice) is dict:
        named = [choice]
        choice = "required"
    mode: Any = choice if choice in ("none", "required") else "auto"
    limit = (
        body.get("max_completion_tokens") or body.get("max_tokens") or body.get("max_output_tokens")
    )
    return Demands(
        mode,
        list(map(_tool_name, named)),
        allows_parallel_calls,
        schema,
        integer_or_none(limit),
        texts_in(body.get("stop")),
    )


def _tool_name(tool: Json) -> str:
    kind = text_or_empty(tool.get("type"))
    return text_or_empty((object_or_empty(tool.get(kind)) or tool).get("name")) or kind


def texts_or_tokens(given: Any, key: str) -> list[str]:
    """One input or several, each a text or a list of tokens."""
    if type(given) not in (str, list):
        raise wrong(given, "a string or an array", key)
    is_one_input = type(given) is str or (given and _is_tokens(given))
    inputs: Any = [given] if is_one_input else given
    if not 1 <= len(inputs) <= limits.EMBEDDING_INPUTS:
        message = f"Invalid '{key}': expected between 1 and {limits.EMBEDDING_INPUTS} items."
        raise BadRequest(message, key)
    return [
        " ".join(map(str, item)) if _is_tokens(item) else need(item, str, key, at)
        for at, item in enumerate(inputs)
    ]


def parse_embeddings(target: Target, body: Json) -> Conversation:
    texts = texts_or_tokens(body.get("input"), "input")
    messages = [Message(EMBEDDING_INPUT, text) for text in texts]
    model = model_of(target, body)
    usual = 3072 if model.endswith("-large") else 1536
    dimensions = between(body.get("dimensions"), usual, limits.EMBEDDING_DIMENSIONS, "dimensions")
    form = one_of(body.get("encoding_format") or "float", ("float", "base64"), "encoding_format")
    return Conversation(model, messages, options=(dimensions, form))


def _is_tokens(value: Any) -> bool:
    return type(value) is list and all(type(item) is int for item in value)


def respond_embeddings(conversation: Conversation) -> Json:
    dimensions, form = conversation.options

    def item(index: int, message: Message) -> Json:
        embedding: list[float] | str = embed(message.text, dimensions)
        if form == "base64":
            embedding = base64.b64encode(struct.pack(f"<{dimensions}f", *embedding)).decode()
        return {"object": "embedding", "index": index, "embedding": embedding}

    data = (item(index, message) for index, message in enumerate(conversation.messages))
    tokens = sum(estimate_tokens(len(message.text)) for message in conversation.messages)
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return {"object": "list", "data": data, "model": conversation.model, "usage": usage}


# Moderations. Nothing is flagged, unless a rule of the script names categories.

_CATEGORIES = (
    *("harassment", "harassment/threatening", "hate", "hate/threatening"),
    *("illicit", "illicit/violent", "self-harm", "self-harm/instructions", "self-harm/intent"),
    *("sexual", "sexual/minors", "violence", "violence/graphic"),
)


def parse_moderations(target: Target, body: Json) -> Conversation:
    given = body.get("input")
    if type(given) is str or objects(given):  # A list of parts is one input.
        text, attachments = content(given, "input")
        inputs = [Message(EMBEDDING_INPUT, text, attachments=attachments)]
    elif type(given) is list:
        between(len(given), 1, limits.EMBEDDING_INPUTS, "input")
        inputs = [
            Message(EMBEDDING_INPUT, need(text, str, "input", at)) for at, text in enumerate(given)
        ]
    else:
        raise wrong(given, "a string or an array", "input")
    return Conversation(optional(body.get("model"), "omni-moderation-latest", "model"), inputs)


def respond_moderations(conversation: Conversation, reply: str = "") -> Json:
    """``reply`` lists the categories to flag."""
    flagged = re.findall(r"[^\s,]+", reply)
    categories = dict.fromkeys(_CATEGORIES, False) | dict.fromkeys(flagged, True)
    result = {
        "flagged": bool(flagged),
        "categories": categories,
        "category_scores": {
            name: 0.99 if is_hit else 0.0001 for name, is_hit in categories.items()
        },
        "category_applied_input_types": {name: ["text"] for name in categories},
    }
    results = (result for _ in conversation.messages)
    return {"id": "modr-llmstub", "model": conversation.model, "results": results}
