"""Converse and ConverseStream: the routes and the answers."""

import base64
from collections.abc import Collection, Iterable, Iterator, Mapping

from llmstub.core import jsontext
from llmstub.core.answer import Answer, Part, Usage
from llmstub.core.conversation import Conversation
from llmstub.core.errors import BadRequest
from llmstub.dialects import base, signatures
from llmstub.dialects.anthropic.request import parse_prompt
from llmstub.dialects.base import Json, Route, Target, counting_tokens
from llmstub.dialects.bedrock import catalogue
from llmstub.dialects.bedrock.checks import RULES
from llmstub.dialects.bedrock.eventstream import EventStream
from llmstub.dialects.bedrock.readback import ConverseReadback
from llmstub.dialects.bedrock.request import parse, read_history
from llmstub.dialects.bedrock.service import Bedrock, may_be_claude
from llmstub.dialects.framing import Event, Framing
from llmstub.dialects.shapes import need, object_or_empty, objects, text_or_empty

_STOP_REASONS = {
    "stop": "end_turn",
    "tool_calls": "tool_use",
    "length": "max_tokens",
    "content_filter": "content_filtered",
    "stop_sequence": "stop_sequence",
    "malformed_function_call": "malformed_tool_use",
    "model_context_window_exceeded": "model_context_window_exceeded",
}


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
        return catalogue.look_up(path)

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
            "stopReason": _stop_reason(answer),
            **({"usage": _usage(answer.usage)} if answer.usage else {}),
        }

    def stream(self, answer: Answer, stamp: str, conversation: Conversation) -> Iterator[Event]:
        yield Event({"role": "assistant"}, "messageStart")
        for index, part in enumerate(answer.filled_parts):
            yield from _block_events(part, _block(answer, stamp, part, conversation), index)
        yield Event({"stopReason": _stop_reason(answer)}, "messageStop")
        usage = {"usage": _usage(answer.usage)} if answer.usage else {}
        yield Event({"metrics": {"latencyMs": 1}, **usage}, "metadata")

    def framing(self, conversation: Conversation, quirks: Collection[str]) -> Framing:
        return EventStream()

    def cannot_send(self, answer: Answer, conversation: Conversation) -> Iterable[str]:
        return () if conversation.stream else base.unsendable_arguments(answer)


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


def _stop_reason(answer: Answer) -> str:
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
