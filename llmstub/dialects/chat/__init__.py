"""OpenAI Chat Completions: its routes, and its answers in both directions."""

from collections.abc import Iterator
from typing import Any

from llmstub.core.answer import CREATED, Answer, Part, Usage, generated_id
from llmstub.core.conversation import Conversation, ToolCall, ToolKind
from llmstub.dialects import openai
from llmstub.dialects.base import Route
from llmstub.dialects.chat.checks import RULES
from llmstub.dialects.chat.request import (
    ARGUMENTS_KEY,
    Options,
    is_thought,
    parse,
    read_history,
    read_message,
    text_of_thought,
)
from llmstub.dialects.framing import Event
from llmstub.dialects.models import known_model
from llmstub.dialects.readback import (
    DONE,
    AnswerBuilder,
    Readback,
    Reading,
    read_entries,
    saved_messages,
)
from llmstub.dialects.shapes import Json, objects, text_or_empty

# Reading answers back, for `record` and `import`

_FINISH_REASONS = {word: word for word in ("stop", "tool_calls", "length", "content_filter")}
_TEXT_KEYS = ("content", "refusal", "reasoning_content", "reasoning")
_SIGNATURE_KEYS = ("extra_content", "thought_signature")
_MESSAGE_KEYS = (*_TEXT_KEYS, *_SIGNATURE_KEYS, "role", "name", "id", "tool_calls", "function_call")


class ChatReadback(Readback):
    def read_answer(self, body: Json) -> Reading:
        builder = AnswerBuilder()
        choice = body["choices"][0]
        _read_message(choice["message"], builder)
        builder.end_with(choice.get("finish_reason"), _FINISH_REASONS)
        builder.usage = openai.read_usage(body.get("usage"), "prompt_tokens", "completion_tokens")
        builder.leave_out_choices(len(body["choices"]))
        builder.leave_out_named(choice, "the choice", "logprobs")
        builder.leave_out_named(body, "the answer", "citations", "search_results", "moderation")
        return builder.build()

    def assemble(self, events: list[Json]) -> Json:
        body: Json = {}
        choices: dict[int, Json] = {0: {}}
        deltas = []
        for event in events:
            body |= _filled(event)
            for choice in event.get("choices") or ():
                index = choice.get("index") or 0
                choices.setdefault(index, {}).update(_filled(choice))
                if index == 0:
                    deltas.append(choice.get("delta") or {})
        choices[0]["message"] = _message_of(deltas)
        return body | {"choices": list(choices.values())}

    def ends_stream(self, data: Json | bytes) -> bool:
        return data == DONE

    def ends_answer(self, event: Json) -> bool:
        return any(choice.get("finish_reason") for choice in objects(event.get("choices")))

    def saved_history(self, saved: Json | list[Any]) -> Any:
        return saved_messages(saved, self.is_entry)

    def read_turn(self, entries: list[Json]) -> Reading:
        return read_entries(entries, _read_message, separator="\n")


def _filled(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value}


def _read_message(message: Json, builder: AnswerBuilder) -> None:
    reasoning = text_or_empty(message.get("reasoning_content") or message.get("reasoning"))
    builder.add_reasoning(reasoning)
    content = message.get("content")
    if type(content) is list:
        for part in content:
            _read_part(part, builder)
    else:
        builder.add_text(content)
    builder.add_refusal(message.get("refusal"))
    for call in message.get("tool_calls") or ():
        kind = _kind_of(call)
        name, arguments = call[kind]["name"], call[kind][ARGUMENTS_KEY[kind]]
        builder.add_call(ToolCall("", name, arguments, kind=kind))
    if call := message.get("function_call"):
        builder.add_call(ToolCall("", call["name"], call["arguments"]))
        builder.leave_out("the old form 'function_call': it is replayed in 'tool_calls'")
    # Gateways give the same reasoning a second time, with its signature.
    repeated = ("reasoning_details", "thinking_blocks") if reasoning else ()
    builder.leave_out_fields(message, "the message", (*_MESSAGE_KEYS, *repeated))


def _read_part(part: Json, builder: AnswerBuilder) -> None:
    if part["type"] == "text":
        builder.add_text(part["text"])
    elif part["type"] == "refusal":
        builder.add_refusal(part["refusal"])
    elif is_thought(part):
        builder.add_reasoning(text_of_thought(part))
    else:
        builder.leave_out_type("a part", part["type"])


def _kind_of(call: Json) -> ToolKind:
    return "custom" if call.get("custom") else "function"


def _message_of(deltas: list[Json]) -> Json:
    message: Json = {}
    for delta in deltas:
        message |= _filled(delta)
    for key in _TEXT_KEYS:
        message[key] = "".join(_text_of(delta.get(key)) for delta in deltas)
    parts = (part for delta in deltas for part in objects(delta.get("content")))
    if others := [part for part in parts if part.get("type") != "text"]:
        message["content"] = [{"type": "text", "text": message["content"]}, *others]
    pieces = [piece for delta in deltas for piece in delta.get("tool_calls") or ()]
    message["tool_calls"] = _calls_of(pieces)
    if "function_call" in message:
        pieces = [{"function": delta.get("function_call")} for delta in deltas]
        message["function_call"] = _calls_of(pieces)[0]["function"]
    return message


def _text_of(content: Any) -> str:
    """Some servers stream typed parts in place of a string."""
    if type(content) is list:
        return "".join(part["text"] for part in content if part.get("type") == "text")
    return text_or_empty(content)


def _calls_of(pieces: list[Json]) -> list[Json]:
    calls: list[Json] = []
    by_index: dict[int | None, Json] = {}
    for piece in pieces:
        kind = _kind_of(piece)
        given = piece.get(kind) or {}
        name, call_id = given.get("name") or "", piece.get("id")
        call = by_index.get(piece.get("index"))
        # Some servers give every call the same index, or none. A new id then starts the next.
        if call is None or (name and call_id and call["id"] not in (None, call_id)):
            call = {"id": call_id, "type": kind, kind: {"name": "", ARGUMENTS_KEY[kind]: ""}}
            by_index[piece.get("index")] = call
            calls.append(call)
        so_far, key = call[call["type"]], ARGUMENTS_KEY[call["type"]]
        # A name comes once, in pieces, or again with every delta.
        so_far["name"] = name if name.startswith(so_far["name"]) else so_far["name"] + name
        so_far[key] += given.get(key) or ""
    return calls


# Routes, errors and answers


class Chat(openai.OpenAI):
    rules = RULES
    readback = ChatReadback()
    content_keys = ("messages", "tools")
    own_quirks = ("empty_choices", "no_tool_index", "whole_tool_calls", "text_after_tools")

    def __init__(self, **families: "Chat") -> None:
        self._families = families

    def for_model(self, name: str) -> "Chat":
        return self._families.get(known_model(name).family, self)

    def opening(self, answer: Answer, conversation: Conversation) -> Json:
        """What a message has before any of the answer is in it."""
        return {"role": "assistant", "content": None, "refusal": None}

    def routes(self) -> list[Route]:
        moderate = openai.respond_moderations
        return [
            Route(
                "/chat/completions",
                self,
                parse,
                read_history=read_history,
                read_message=read_message,
            ),
            Route("/embeddings", self, openai.parse_embeddings, openai.respond_embeddings),
            Route("/moderations", self, openai.parse_moderations, moderate, moderate),
        ]

    def render(self, answer: Answer, stamp: str, conversation: Conversation) -> Json:
        body = _head("chat.completion", stamp, conversation)
        opening = self.opening(answer, conversation)
        body["choices"] = [
            _choice(index, "message", opening | _whole(answer, stamp, index), answer.common_finish)
            | _logprobs(answer, None, conversation)
            for index in range(conversation.choices)
        ]
        if answer.usage:
            body["usage"] = usage_of(answer.usage)
        return body

    def stream(self, answer: Answer, stamp: str, conversation: Conversation) -> Iterator[Event]:
        options: Options = conversation.options or Options()
        head = _head("chat.completion.chunk", stamp, conversation) | options.padding
        usage = answer.usage if options.include_usage else None
        if usage:
            head["usage"] = None
        if "empty_choices" in answer.quirks:
            yield Event({**head, "choices": []})
        for index in range(conversation.choices):
            opening = self.opening(answer, conversation)
            for delta, is_piece in _deltas(answer, stamp, index, opening):
                choice = _choice(index, "delta", delta)
                if options.logprobs is not None and (piece := delta.get(_text_key(answer))):
                    choice |= _logprobs(answer, piece, conversation)
                yield Event({**head, "choices": [choice]}, "", is_piece)
        for index in range(conversation.choices):
            yield Event({**head, "choices": [_choice(index, "delta", {}, answer.common_finish)]})
        if usage:
            yield Event({**head, "choices": [], "usage": usage_of(usage)})
        yield Event(b"[DONE]")

    def cannot_send(self, answer: Answer, conversation: Conversation) -> Iterator[str]:
        reorders = "text_after_tools" in answer.quirks and answer.text and answer.calls
        if reorders and not conversation.stream:
            yield "the quirk text_after_tools needs a stream here"
        yield from conversation.options.unhonoured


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


def _text_key(answer: Answer) -> str:
    return "refusal" if answer.is_refusal else "content"


def _logprobs(answer: Answer, piece: str | None, conversation: Conversation) -> Json:
    """Those of one piece, or else of the whole text."""
    alternatives = (conversation.options or Options()).logprobs
    if alternatives is None:
        return {}
    pieces = answer.text_pieces if piece is None else [piece]
    tokens = None if answer.text is None else openai.logprobs(pieces, alternatives)
    return {"logprobs": {"content": None, "refusal": None, _text_key(answer): tokens}}


def _tool_call(answer: Answer, stamp: str, index: int, choice: int, arguments: str) -> Json:
    call = answer.calls[index]
    return {
        "id": answer.call_id("call_", stamp, index, choice),
        "type": call.kind,
        call.kind: {"name": call.name, ARGUMENTS_KEY[call.kind]: arguments},
    }


def _whole(answer: Answer, stamp: str, choice: int) -> Json:
    message: Json = {_text_key(answer): answer.text, "annotations": []}
    if answer.reasoning:
        message["reasoning_content"] = answer.reasoning
    if answer.calls:
        message["tool_calls"] = [
            _tool_call(answer, stamp, index, choice, call.arguments)
            for index, call in enumerate(answer.calls)
        ]
    return message


def _deltas(answer: Answer, stamp: str, choice: int, first: Json) -> Iterator[tuple[Json, bool]]:
    """Each delta, and whether it counts as a piece."""
    text_key = _text_key(answer)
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


def usage_of(usage: Usage) -> Json:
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
