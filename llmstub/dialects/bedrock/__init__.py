"""Amazon Bedrock: Converse, and Claude's Messages on its ``invoke`` routes."""

import base64
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from copy import deepcopy
from typing import Any

from llmstub.core import jsontext
from llmstub.core.answer import Answer, Failure, Part, Usage, generated_id
from llmstub.core.conversation import Conversation
from llmstub.core.errors import BadRequest
from llmstub.core.text import quote
from llmstub.dialects import base, signatures
from llmstub.dialects.anthropic import Anthropic, AnthropicReadback
from llmstub.dialects.anthropic.checks import rules_with, version_is_named
from llmstub.dialects.anthropic.history import images_are_inline
from llmstub.dialects.anthropic.request import parse as parse_messages
from llmstub.dialects.anthropic.request import parse_prompt
from llmstub.dialects.base import MODEL, Dialect, ErrorRow, Route, Target, counting_tokens
from llmstub.dialects.bedrock.checks import RULES
from llmstub.dialects.bedrock.eventstream import Chunks, EventStream
from llmstub.dialects.bedrock.families import SHORTEST_ID, refused_by
from llmstub.dialects.bedrock.request import Options, may_be_claude, model_in, parse, read_history
from llmstub.dialects.framing import Event, Framing
from llmstub.dialects.readback import AnswerBuilder, Readback, Reading, read_entries, saved_messages
from llmstub.dialects.rules import Checked, Mistake
from llmstub.dialects.shapes import Json, need, object_or_empty, objects, text_or_empty

# What all of its routes share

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
    error_types = _TYPES
    error_indent = None
    request_id_header = "x-amzn-requestid"

    def envelope(self, row: ErrorRow, failure: Failure) -> Json:
        return {"message": row.message}

    def error_headers(self, status: int) -> dict[str, str]:
        return {"x-amzn-errortype": self.error_type(status)} if status >= 400 else {}

    def stream_error(self, failure: Failure, first: Event, sent: int) -> list[Event]:
        status, body = self.error(failure)
        # A stream has fewer exceptions to choose from.
        name = _TYPES[status] if status in (429, 500, 503) else _TYPES[400]
        return [Event(body, name[0].lower() + name[1:])]


class BedrockReadback(Readback):
    stream_framing: Framing

    def framing_of(self, content_type: str, start: bytes) -> Framing | None:
        return self.stream_framing if "eventstream" in content_type or start[:1] == b"\0" else None

    def error_in(self, data: Json) -> Json | None:
        return data if type(data.get("message")) is str else super().error_in(data)


# Reading Converse's answers back, for `record` and `import`

_STOP_REASONS = {
    "stop": "end_turn",
    "tool_calls": "tool_use",
    "length": "max_tokens",
    "content_filter": "content_filtered",
    "stop_sequence": "stop_sequence",
    "malformed_function_call": "malformed_tool_use",
    "model_context_window_exceeded": "model_context_window_exceeded",
}
_FINISH_REASONS = {word: reason for reason, word in _STOP_REASONS.items()}
_HELD = ("output", "stopReason", "usage", "metrics", "p", "performanceConfig", "serviceTier")
_OWN_BLOCKS = {"text", "toolUse", "toolResult", "reasoningContent"}


class ConverseReadback(BedrockReadback):
    stream_framing = EventStream()

    def read_answer(self, body: Json) -> Reading:
        builder = AnswerBuilder()
        _read_message(body["output"]["message"], builder)
        reason = body.get("stopReason")
        nearest = "content_filter" if reason == "guardrail_intervened" else ""
        builder.end_with(reason, _FINISH_REASONS, nearest)
        if usage := body.get("usage"):
            cached = usage.get("cacheReadInputTokens") or 0
            uncached = usage["inputTokens"] + (usage.get("cacheWriteInputTokens") or 0)
            builder.usage = Usage(uncached + cached, usage["outputTokens"], cached)
        builder.leave_out_fields(body, "the answer", _HELD)
        return builder.build()

    def assemble(self, events: list[Json]) -> Json:
        body: Json = {}
        blocks: dict[int, Json] = {}
        for event in events:
            ((name, payload),) = event.items()
            if name == "contentBlockStart":
                blocks[payload["contentBlockIndex"]] = deepcopy(payload["start"])
            elif name == "contentBlockDelta":
                _add_delta(blocks.setdefault(payload["contentBlockIndex"], {}), payload["delta"])
            elif name in ("messageStop", "metadata"):
                body |= payload
        return body | {"output": {"message": {"content": list(blocks.values())}}}

    def ends_stream(self, data: Json | bytes) -> bool:
        return isinstance(data, dict) and "metadata" in data

    def ends_answer(self, event: Json) -> bool:
        return "messageStop" in event

    def saved_history(self, saved: Json | list[Any]) -> Any:
        return saved_messages(saved, _is_own)

    def read_turn(self, entries: list[Json]) -> Reading:
        return read_entries(entries, _read_message)


def _add_delta(block: Json, delta: Json) -> None:
    for kind, value in delta.items():
        if kind == "text":
            block["text"] = block.get("text", "") + value
        elif kind == "toolUse":
            block[kind]["input"] = block[kind].get("input", "") + value["input"]
        elif kind == "reasoningContent" and "redactedContent" not in value:
            reasoning = block.setdefault(kind, {"reasoningText": {"text": ""}})["reasoningText"]
            reasoning["text"] += value.get("text", "")
        else:
            block[kind] = value


def _is_own(message: Json) -> bool:
    blocks = objects(message.get("content"))
    return any(len(block) == 1 and block.keys() <= _OWN_BLOCKS for block in blocks)


def _read_message(message: Json, builder: AnswerBuilder) -> None:
    for kind, value in (pair for block in message["content"] for pair in block.items()):
        if kind == "text":
            builder.add_text(value)
        elif kind == "reasoningContent" and "reasoningText" in value:
            builder.add_reasoning(value["reasoningText"]["text"])
        elif kind == "toolUse" and value.get("type") != "server_tool_use":
            builder.add_function_call(value["name"], value.get("input") or {})
        elif kind == "citationsContent":
            builder.leave_out_type("a block", kind)
            for cited in objects(value.get("content")):
                builder.add_text(cited.get("text"), continues=True)
        elif kind != "cachePoint":
            builder.leave_out_type("a block", kind)


# Converse's routes and answers


class Converse(Bedrock):
    rules = RULES
    readback = ConverseReadback()
    own_finish_reasons = ("malformed_function_call",)
    content_keys = ("messages", "system", "toolConfig")

    def routes(self) -> list[Route]:
        return [
            Route("/converse", self, parse, read_history=read_history),
            Route("/converse-stream", self, parse, read_history=read_history),
            Route("/count-tokens", self, _parse_to_count, counting_tokens("inputTokens")),
        ]

    def is_caller(self, path: str, query: str, headers: Mapping[str, str]) -> bool:
        # AWS's SDKs send this header with every request.
        return "amz-sdk-invocation-id" in headers or self.get(path) is not None

    def get(self, path: str) -> Json | None:
        return look_up(path)

    def parameters_in(self, body: Json) -> Json:
        choice = object_or_empty(body.get("toolConfig")).get("toolChoice")
        return super().parameters_in(body) | ({"toolChoice": choice} if choice else {})

    def tools_in(self, body: Json) -> list[Json]:
        tools = objects(object_or_empty(body.get("toolConfig")).get("tools"))
        return [tool for tool in tools if "cachePoint" not in tool]

    def render(self, answer: Answer, stamp: str, conversation: Conversation) -> Json:
        blocks = [_block(answer, stamp, part, conversation) for part in answer.filled_parts]
        return {
            "metrics": {"latencyMs": 1},
            "output": {"message": {"content": blocks, "role": "assistant"}},
            "stopReason": _stop_reason(answer, conversation),
            **({"usage": _usage(answer.usage)} if answer.usage else {}),
        }

    def stream(self, answer: Answer, stamp: str, conversation: Conversation) -> Iterator[Event]:
        yield Event({"role": "assistant"}, "messageStart")
        for index, part in enumerate(answer.filled_parts):
            yield from _block_events(part, _block(answer, stamp, part, conversation), index)
        yield Event({"stopReason": _stop_reason(answer, conversation)}, "messageStop")
        usage = {"usage": _usage(answer.usage)} if answer.usage else {}
        yield Event({"metrics": {"latencyMs": 1}, **usage}, "metadata")

    def framing(self, conversation: Conversation, quirks: Collection[str]) -> Framing:
        return EventStream()

    def cannot_send(self, answer: Answer, conversation: Conversation) -> Iterable[str]:
        yield from () if conversation.stream else base.unsendable_arguments(answer)
        for call in answer.calls:
            if call.id and _is_too_short(call.id, conversation):
                yield f"the id {call.id} was replaced, as this model refuses one so short"


def _is_too_short(call_id: str, conversation: Conversation) -> bool:
    return len(call_id) < SHORTEST_ID and "short_id" in refused_by(conversation.model)


def _parse_to_count(target: Target, body: Json) -> Conversation:
    given = need(body.get("input"), dict, "input")
    if "converse" in given:
        return parse(target, need(given["converse"], dict, "input", "converse"))
    encoded = text_or_empty(object_or_empty(given.get("invokeModel")).get("body"))
    try:
        inner = jsontext.loads(base64.b64decode(encoded))
    except ValueError:
        raise BadRequest("input must have converse, or invokeModel with a body.") from None
    return parse_prompt(target, need(inner, dict, "input", "invokeModel", "body"))


def _stop_reason(answer: Answer, conversation: Conversation) -> str:
    options = conversation.options or Options()  # A recording may lack its request.
    if answer.finish_reason == "content_filter" and options.has_guardrail:
        return "guardrail_intervened"
    if answer.is_refusal and answer.finish_reason == "stop":
        return _STOP_REASONS["content_filter"]
    return _STOP_REASONS.get(answer.finish_reason) or _STOP_REASONS[answer.common_finish]


def _block(answer: Answer, stamp: str, part: Part, conversation: Conversation) -> Json:
    if part.kind == "text":
        return {"text": part.text}
    if part.kind == "reasoning":
        reasoning = {"text": part.text}
        if may_be_claude(conversation.model):  # The models of other makers do not sign.
            reasoning["signature"] = signatures.sign(stamp, part.text)
        return {"reasoningContent": {"reasoningText": reasoning}}
    call = answer.calls[part.call_index]
    call_id = answer.call_id("tooluse_", stamp, part.call_index)
    if _is_too_short(call_id, conversation):
        call_id = generated_id("tooluse_", stamp, part.call_index)
    return {
        "toolUse": {"input": base.object_arguments(call), "name": call.name, "toolUseId": call_id}
    }


def _block_events(part: Part, block: Json, index: int) -> Iterator[Event]:
    """Only a call's block has an event that starts it."""

    def delta(inner: Json, is_piece: bool = True) -> Event:
        return Event({"contentBlockIndex": index, "delta": inner}, "contentBlockDelta", is_piece)

    if part.kind == "call":
        start = {"toolUse": {key: block["toolUse"][key] for key in ("name", "toolUseId")}}
        yield Event({"contentBlockIndex": index, "start": start}, "contentBlockStart")
        pieces = [""] if part.text == "{}" else part.pieces
        yield from (delta({"toolUse": {"input": piece}}) for piece in pieces)
    elif part.kind == "text":
        yield from (delta({"text": piece}) for piece in part.pieces)
    else:
        yield from (delta({"reasoningContent": {"text": piece}}) for piece in part.pieces)
        if signature := block["reasoningContent"]["reasoningText"].get("signature"):
            yield delta({"reasoningContent": {"signature": signature}}, is_piece=False)
    yield Event({"contentBlockIndex": index}, "contentBlockStop")


def _usage(usage: Usage) -> Json:
    return {
        **({"cacheReadInputTokens": usage.cached} if usage.cached else {}),
        "inputTokens": usage.prompt - usage.cached,
        "outputTokens": usage.completion,
        "totalTokens": usage.prompt + usage.completion,
    }


# The lists of models and inference profiles, which some clients read before they call

_MODEL_ARN = f"arn:aws:bedrock:us-east-1::foundation-model/{MODEL}"
_SUMMARY = {
    "modelArn": _MODEL_ARN,
    "modelId": MODEL,
    "modelName": MODEL,
    "providerName": "llmstub",
    "inputModalities": ["TEXT", "IMAGE"],
    "outputModalities": ["TEXT"],
    "responseStreamingSupported": True,
    "inferenceTypesSupported": ["ON_DEMAND"],
    "modelLifecycle": {"status": "ACTIVE"},
}


def look_up(path: str) -> Json | None:
    """Any model or profile exists, and a profile leads to the one model that is listed."""
    path = path.rstrip("/")
    if profile := path.partition("/inference-profiles/")[2]:
        return _profile(profile)
    if path.endswith("/inference-profiles"):
        return {"inferenceProfileSummaries": []}
    if model := path.partition("/foundation-models/")[2]:
        return {"modelDetails": _SUMMARY | {"modelId": model}}
    if path.endswith("/foundation-models"):
        return {"modelSummaries": [_SUMMARY]}
    return None


def _profile(identifier: str) -> Json:
    name = identifier.rpartition("/")[2]
    return {
        "inferenceProfileArn": identifier,
        "inferenceProfileId": name,
        "inferenceProfileName": name,
        "models": [{"modelArn": _MODEL_ARN}],
        "status": "ACTIVE",
        "type": "APPLICATION",
    }


# Claude's Messages, with Bedrock's errors and framing


def _envelope(checked: Checked) -> Iterator[Mistake]:
    yield from version_is_named(checked)
    yield from images_are_inline(checked)
    for key in ("model", "stream"):
        if key in checked.body:
            yield "foreign_field", {"key": key}


class _ClaudeReadback(BedrockReadback, AnthropicReadback):
    stream_framing = Chunks()


class ClaudeOnBedrock(Bedrock, Anthropic):
    rules = rules_with(_envelope)
    readback = _ClaudeReadback()

    def routes(self) -> list[Route]:
        return [
            Route("/invoke", self, _parse_for_claude),
            Route("/invoke-with-response-stream", self, _parse_for_claude),
        ]

    def framing(self, conversation: Conversation, quirks: Collection[str]) -> Framing:
        return Chunks()

    def usage_headers(self, answer: Answer) -> dict[str, str]:
        return {
            "x-amzn-bedrock-" + re.sub("(?=[A-Z])", "-", name).lower(): str(value)
            for name, value in _metrics(answer.usage).items()
        }

    def stream(self, answer: Answer, stamp: str, conversation: Conversation) -> Iterator[Event]:
        for event in super().stream(answer, stamp, conversation):
            if event.name == "message_stop" and answer.usage:
                metrics = _metrics(answer.usage) | {"firstByteLatency": 1}
                yield Event(
                    {"type": event.name, "amazon-bedrock-invocationMetrics": metrics}, event.name
                )
            else:
                yield event


def _metrics(usage: Usage | None) -> dict[str, int]:
    if usage is None:
        return {}
    return {
        "inputTokenCount": usage.prompt - usage.cached,
        "outputTokenCount": usage.completion,
        **({"cacheReadInputTokenCount": usage.cached} if usage.cached else {}),
        "invocationLatency": 1,
    }


def _parse_for_claude(target: Target, body: Json) -> Conversation:
    model = model_in(target)
    # Behind a profile's ARN, only the body shows that the model is Amazon's Nova.
    is_nova = "inferenceConfig" in body or "schemaVersion" in body
    if "messages" not in body or is_nova or not may_be_claude(model):
        raise BadRequest(
            f"llmstub cannot read this call to {quote(model)}. On this route it reads only "
            "Claude's Messages. Converse takes any chat model, and no embeddings are served."
        )
    is_stream = target.path.rstrip("/").endswith("-stream")
    return parse_messages(target, body | {"model": model, "stream": is_stream})
