"""OpenAI Chat Completions."""

from collections.abc import Iterator
from typing import Any

from llmstub.core import kinds, limits
from llmstub.core.answer import CREATED, Answer, Part, Usage, generated_id, usual_finish
from llmstub.core.conversation import Conversation, Message, Refusal, Tool, ToolCall
from llmstub.dialects import openai, openai_tools, rules
from llmstub.dialects.base import Json, Route, Target
from llmstub.dialects.framing import Event
from llmstub.dialects.shapes import (
    between,
    need,
    object_or_empty,
    one_of,
    optional,
    read_content,
    text_or_empty,
    wrong,
)

_ROLES = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
_EMPTY = "empty array. Expected an array with minimum length 1, but got an empty array instead."
_CALL_NAME = "messages[{at}].tool_calls[{part}].function.name"
_ARGUMENTS_KEY = {"function": "arguments", "custom": "input"}
_INSTEAD_OF_CONTENT = ("tool_calls", "function_call", "refusal", "audio")

_WORDING = {
    **openai_tools.wording("tools[{at}].function"),
    "call_unanswered": Refusal(
        "tool_call_unanswered",
        "An assistant message with 'tool_calls' must be followed by tool messages responding to "
        "each 'tool_call_id'. The following tool_call_ids did not have response messages: {ids}",
        "messages",
    ),
    "result_alone": Refusal(
        "tool_result_orphaned",
        "Invalid parameter: messages with role 'tool' must be a response to a preceeding message "
        "with 'tool_calls'.",
        "messages.[{at}].role",
    ),
    "result_unknown": Refusal(
        "tool_result_orphaned",
        "Invalid parameter: 'tool_call_id' of '{id}' not found in 'tool_calls' of previous "
        "message.",
        "messages.[{at}].tool_call_id",
    ),
    "result_repeated": Refusal(
        "tool_result_duplicated",
        "Invalid parameter: Duplicate value for 'tool_call_id' of '{id}', in messages[{first}] and "
        "messages[{at}].",
        "messages.[{at}].tool_call_id",
    ),
    "too_many_tools": Refusal(
        "too_many_tools",
        "Invalid 'tools': array too long. Expected an array with maximum length 128, but got an "
        "array with length {count} instead.",
        "tools",
        "array_above_max_length",
    ),
    "call_name_invalid": Refusal(
        "tool_name_invalid",
        f"Invalid '{_CALL_NAME}': {openai_tools.NOT_PLAIN}",
        _CALL_NAME,
        "invalid_value",
    ),
}


class Chat(openai.OpenAI):
    rules = rules.Rules(
        (rules.results_follow_calls, rules.call_names, openai_tools.check), _WORDING
    )
    content_keys = ("messages", "tools")
    own_quirks = ("empty_choices", "no_tool_index", "whole_tool_calls", "text_after_tools")

    def routes(self) -> list[Route]:
        return [
            Route("/chat/completions", self, parse),
            Route("/embeddings", self, openai.parse_embeddings, openai.respond_embeddings),
        ]

    def render(self, answer: Answer, stamp: str, conversation: Conversation) -> Json:
        body = _head("chat.completion", stamp, conversation)
        body["choices"] = [
            _choice(index, "message", _whole(answer, stamp, index), answer.finish_reason)
            for index in range(conversation.choices)
        ]
        if answer.usage:
            body["usage"] = _usage(answer.usage)
        return body

    def stream(self, answer: Answer, stamp: str, conversation: Conversation) -> Iterator[Event]:
        head = _head("chat.completion.chunk", stamp, conversation)
        include_usage = conversation.options
        usage = answer.usage if include_usage else None
        if usage:
            head["usage"] = None
        if "empty_choices" in answer.quirks:
            yield Event({**head, "choices": []})
        for index in range(conversation.choices):
            for delta, is_piece in _deltas(answer, stamp, index):
                yield Event({**head, "choices": [_choice(index, "delta", delta)]}, "", is_piece)
        for index in range(conversation.choices):
            yield Event({**head, "choices": [_choice(index, "delta", {}, answer.finish_reason)]})
        if usage:
            yield Event({**head, "choices": [], "usage": _usage(usage)})
        yield Event(b"[DONE]")

    def cannot_send(self, answer: Answer, conversation: Conversation) -> Iterator[str]:
        reorders = "text_after_tools" in answer.quirks and answer.text and answer.calls
        if reorders and not conversation.stream:
            yield "the quirk text_after_tools needs a stream here"

    def read_answer(self, body: Json) -> Answer:
        choice = body["choices"][0]
        message = _message({**choice["message"], "role": "assistant"}, 0, Conversation(""))
        reason = choice.get("finish_reason")
        if reason not in kinds.FINISH_REASONS:
            reason = usual_finish(message.tool_calls)
        is_refusal = bool(choice["message"].get("refusal"))
        usage = openai.read_usage(body.get("usage"), "prompt_tokens", "completion_tokens")
        return Answer(
            message.text, message.reasoning, message.tool_calls, is_refusal, reason, usage
        )

    def assemble(self, events: list[Json]) -> Json:
        message: Json = {}
        calls: dict[Any, Json] = {}
        choice: Json = {"message": message}
        body: Json = {"choices": [choice]}
        for event in events:
            body["usage"] = event.get("usage") or body.get("usage")
            for part in event.get("choices") or ():
                if part.get("index"):
                    continue
                choice["finish_reason"] = part.get("finish_reason") or choice.get("finish_reason")
                delta = part.get("delta") or {}
                for key in ("content", "refusal", "reasoning_content", "reasoning"):
                    message[key] = message.get(key, "") + text_or_empty(delta.get(key))
                for piece in delta.get("tool_calls") or ():
                    # Without an index, an id starts the next call.
                    at = piece.get("index", len(calls) - (0 if piece.get("id") else 1))
                    kind = "custom" if "custom" in piece else "function"
                    empty = {"name": "", _ARGUMENTS_KEY[kind]: ""}
                    call = calls.setdefault(at, {"id": "", "type": kind, kind: empty})
                    for key in call[call["type"]]:
                        call[call["type"]][key] += (piece.get(call["type"]) or {}).get(key) or ""
        message["tool_calls"] = list(calls.values())
        return body

    def ends_stream(self, data: Json | bytes) -> bool:
        return data == b"[DONE]"

    def saved_request(self, saved: Json | list[Any]) -> Json | None:
        if isinstance(saved, list):
            return {"messages": saved}
        return saved if "messages" in saved else None


def parse(target: Target, body: Json) -> Conversation:
    conversation = Conversation(openai.model_of(target, body))
    for at, item in enumerate(need(body.get("messages"), list, "messages")):
        conversation.messages.append(_message(item, at, conversation))
    tools = optional(body.get("tools"), list[Any](), "tools")
    conversation.tools = [_tool(tool, at) for at, tool in enumerate(tools)]
    conversation.stream = optional(body.get("stream"), False, "stream")
    conversation.choices = between(body.get("n"), 1, limits.CHOICES, "n")
    if body.get("stream_options") is not None:
        options = need(body["stream_options"], dict, "stream_options")
        conversation.options = options.get("include_usage") is True
    conversation.demands = openai.read_demands(body, body.get("response_format"))
    conversation.refusals += _refusals(body, conversation)
    return conversation


def _message(item: Any, at: int, conversation: Conversation) -> Message:
    try:
        role = _ROLES[item["role"]]
    except (KeyError, TypeError):
        role = one_of(need(item, dict, "messages", at).get("role"), _ROLES, "messages", at, "role")
    message = Message(role, item.get("content"), position=(at, 0))
    if type(message.text) is not str:
        _read_parts(item, at, message, conversation)
    if role == "assistant":
        if item.get("tool_calls") is not None:
            message.tool_calls = _calls(item["tool_calls"], at, conversation)
        message.reasoning = text_or_empty(item.get("reasoning_content") or item.get("reasoning"))
        message.text = message.text or text_or_empty(item.get("refusal"))
    elif item["role"] == "tool":
        message.tool_call_id = need(item.get("tool_call_id"), str, "messages", at, "tool_call_id")
        conversation.ids.append(message.tool_call_id)
    return message


def _read_parts(item: Json, at: int, message: Message, conversation: Conversation) -> None:
    read_content(message, item.get("content"), "messages", at, "content")
    if item.get("content") is not None or item["role"] == "function":
        return
    if item["role"] != "assistant" or not any(map(item.get, _INSTEAD_OF_CONTENT)):
        words = "Invalid value for 'content': expected a string, got null."
        conversation.refusals.append(Refusal("content_empty", words, f"messages.[{at}].content"))


def _calls(items: Any, at: int, conversation: Conversation) -> list[ToolCall]:
    if not need(items, list, "messages", at, "tool_calls"):
        param = f"messages[{at}].tool_calls"
        words = f"Invalid '{param}': {_EMPTY}"
        conversation.refusals.append(Refusal("tool_calls_empty", words, param, "empty_array"))
    calls = []
    for part, item in enumerate(items):
        calls.append(_function_call(item, at, part) or _other_call(item, at, part))
        conversation.ids.append(calls[-1].id)
    return calls


def _function_call(item: Any, at: int, part: int) -> ToolCall | None:
    """The usual call, or None if this is anything else."""
    try:
        function = item["function"]
        call = ToolCall(item["id"], function["name"], function["arguments"], (at, part))
    except (KeyError, TypeError):
        return None
    return call if type(call.id) is type(call.name) is type(call.arguments) is str else None


def _other_call(item: Any, at: int, part: int) -> ToolCall:
    """A call to something other than a function, or else an error that names what is wrong."""
    path = ("messages", at, "tool_calls", part)
    call_id = need(need(item, dict, *path).get("id"), str, *path, "id")
    kind = optional(item.get("type"), "function", *path, "type")
    if kind == "function":
        function = need(item.get("function"), dict, *path, "function")
        for key in ("name", "arguments"):
            need(function.get(key), str, *path, "function", key)
    inner = optional(item.get(kind), {"name": "unknown"}, *path, kind)
    name, arguments = text_or_empty(inner.get("name")), text_or_empty(inner.get("input"))
    return ToolCall(call_id, name, arguments, (at, part), "custom")


def _tool(tool: Any, at: int) -> Tool:
    if type(tool) is dict and type(tool.get("function")) is dict:
        return openai.function_tool(tool["function"], at, "tools", at, "function")
    kind = optional(need(tool, dict, "tools", at).get("type"), "function", "tools", at, "type")
    if kind == "function":
        raise wrong(tool.get("function"), "an object", "tools", at, "function")
    name = text_or_empty(object_or_empty(tool.get(kind)).get("name"))
    return Tool(
        name or kind, schema=tool, index=at, kind="custom" if kind == "custom" else "hosted"
    )


def _refusals(body: Json, conversation: Conversation) -> Iterator[Refusal]:
    if not conversation.messages:
        yield Refusal(
            "messages_empty", f"Invalid 'messages': {_EMPTY}", "messages", "empty_array", True
        )
    if body.get("tools") is None:
        for key in ("tool_choice", "parallel_tool_calls"):
            if body.get(key) is not None:
                words = f"'{key}' is only allowed when 'tools' are specified."
                words = f"Invalid value for '{key}': {words}"
                yield Refusal("tool_choice_without_tools", words, key)
    if conversation.options is not None and not conversation.stream:
        words = "The 'stream_options' parameter is only allowed when 'stream' is enabled."
        yield Refusal("stream_options_without_stream", words, "stream_options")
    form = body.get("response_format")
    wants_json = type(form) is dict and form.get("type") == "json_object"
    if wants_json and not any("json" in message.text.lower() for message in conversation.messages):
        words = (
            "'messages' must contain the word 'json' in some form, to use 'response_format' of "
            "type 'json_object'."
        )
        yield Refusal("json_mode_unprompted", words, "messages")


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
        call.kind: {"name": call.name, _ARGUMENTS_KEY[call.kind]: arguments},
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
        yield {"tool_calls": [{**index, kind: {_ARGUMENTS_KEY[kind]: piece}}]}, True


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
