"""OpenAI Chat Completions."""

from collections.abc import Iterator

from llmstub.core.answer import CREATED, Answer, Part, Usage, generated_id
from llmstub.core.conversation import Conversation
from llmstub.dialects import moderations, openai
from llmstub.dialects.base import Json, Route
from llmstub.dialects.chat.checks import RULES
from llmstub.dialects.chat.readback import ChatReadback
from llmstub.dialects.chat.request import ARGUMENTS_KEY, StreamOptions, parse, read_history
from llmstub.dialects.framing import Event


class Chat(openai.OpenAI):
    rules = RULES
    readback = ChatReadback()
    content_keys = ("messages", "tools")
    own_quirks = ("empty_choices", "no_tool_index", "whole_tool_calls", "text_after_tools")

    def routes(self) -> list[Route]:
        return [
            Route("/chat/completions", self, parse, read_history=read_history),
            Route("/embeddings", self, openai.parse_embeddings, openai.respond_embeddings),
            Route(
                "/moderations", self, moderations.parse, moderations.respond, moderations.respond
            ),
        ]

    def render(self, answer: Answer, stamp: str, conversation: Conversation) -> Json:
        body = _head("chat.completion", stamp, conversation)
        body["choices"] = [
            _choice(index, "message", _whole(answer, stamp, index), answer.common_finish)
            for index in range(conversation.choices)
        ]
        if answer.usage:
            body["usage"] = _usage(answer.usage)
        return body

    def stream(self, answer: Answer, stamp: str, conversation: Conversation) -> Iterator[Event]:
        options: StreamOptions = conversation.options or StreamOptions()
        head = _head("chat.completion.chunk", stamp, conversation) | options.padding
        usage = answer.usage if options.include_usage else None
        if usage:
            head["usage"] = None
        if "empty_choices" in answer.quirks:
            yield Event({**head, "choices": []})
        for index in range(conversation.choices):
            for delta, is_piece in _deltas(answer, stamp, index):
                yield Event({**head, "choices": [_choice(index, "delta", delta)]}, "", is_piece)
        for index in range(conversation.choices):
            yield Event({**head, "choices": [_choice(index, "delta", {}, answer.common_finish)]})
        if usage:
            yield Event({**head, "choices": [], "usage": _usage(usage)})
        yield Event(b"[DONE]")

    def cannot_send(self, answer: Answer, conversation: Conversation) -> Iterator[str]:
        reorders = "text_after_tools" in answer.quirks and answer.text and answer.calls
        if reorders and not conversation.stream:
            yield "the quirk text_after_tools needs a stream here"


def _head(kind: str, stamp: str, conversation: Conversation) -> Json:
    return {
        "id": generated_id("chatcmpl-", stamp),
        "object": kind,
        "created": CREATED,
        "model": conversation.model,
        "service_tier": "default",
        "system_fingerprint": "fp_llmstub",
    }


def _choice(index: int, key: str, value: Json, finish_reason: str | None = None) -> Json:
    return {"index": index, key: value, "logprobs": None, "finish_reason": finish_reason}


def _tool_call(answer: Answer, stamp: str, index: int, choice: int, arguments: str) -> Json:
    call = answer.calls[index]
    return {
        "id": answer.call_id("call_", stamp, index, choice),
        "type": call.kind,
        call.kind: {"name": call.name, ARGUMENTS_KEY[call.kind]: arguments},
    }


def _whole(answer: Answer, stamp: str, choice: int) -> Json:
    message: Json = {"role": "assistant", "content": None, "refusal": None, "annotations": []}
    message["refusal" if answer.is_refusal else "content"] = answer.text
    if answer.reasoning:
        message["reasoning_content"] = answer.reasoning
    if answer.calls:
        message["tool_calls"] = [
            _tool_call(answer, stamp, index, choice, call.arguments)
            for index, call in enumerate(answer.calls)
        ]
    return message


def _deltas(answer: Answer, stamp: str, choice: int) -> Iterator[tuple[Json, bool]]:
    """Each delta, and whether it counts as a piece."""
    first: Json = {"role": "assistant", "content": None, "refusal": None}
    text_key = "refusal" if answer.is_refusal else "content"
    if answer.text is not None:
        first[text_key] = ""
    yield first, False
    for part in answer.parts:
        if part.kind == "call":
            yield from _call_deltas(answer, stamp, part, choice)
            continue
        key = "reasoning_content" if part.kind == "reasoning" else text_key
        for piece in part.pieces:
            yield {key: piece}, True


def _call_deltas(
    answer: Answer, stamp: str, part: Part, choice: int
) -> Iterator[tuple[Json, bool]]:
    index = {} if "no_tool_index" in answer.quirks else {"index": part.call_index}
    if "whole_tool_calls" in answer.quirks:
        call = _tool_call(answer, stamp, part.call_index, choice, part.text)
        yield {"tool_calls": [index | call]}, True
        return
    yield {"tool_calls": [index | _tool_call(answer, stamp, part.call_index, choice, "")]}, False
    kind = answer.calls[part.call_index].kind
    for piece in part.pieces:
        yield {"tool_calls": [{**index, kind: {ARGUMENTS_KEY[kind]: piece}}]}, True


def _usage(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.prompt,
        "completion_tokens": usage.completion,
        "total_tokens": usage.prompt + usage.completion,
        "prompt_tokens_details": {"cached_tokens": usage.cached, "audio_tokens": 0},
        "completion_tokens_details": {
            "reasoning_tokens": usage.reasoning,
            "audio_tokens": 0,
            "accepted_prediction_tokens": 0,
            "rejected_prediction_tokens": 0,
        },
    }
