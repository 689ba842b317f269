"""Reading the provider's answers back, for ``record`` and ``import``."""

from typing import Any

from llmstub.core.conversation import ToolCall, ToolKind
from llmstub.dialects import openai
from llmstub.dialects.chat.request import ARGUMENTS_KEY
from llmstub.dialects.readback import DONE, Readback, read_entries, saved_messages
from llmstub.dialects.reading import AnswerBuilder, Reading
from llmstub.dialects.shapes import Json, objects, text_or_empty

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
