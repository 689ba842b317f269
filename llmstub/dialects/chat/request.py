"""Reading a request to Chat Completions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from llmstub.core import jsontext, limits
from llmstub.core.conversation import Conversation, Message, Tool, ToolCall
from llmstub.dialects import openai
from llmstub.dialects.base import Target
from llmstub.dialects.shapes import (
    Json,
    between,
    need,
    object_or_empty,
    objects,
    one_of,
    optional,
    optional_list,
    optional_object,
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
ARGUMENTS_KEY = {"function": "arguments", "custom": "input"}


class Options(NamedTuple):
    include_usage: bool = False
    padding: Json = {}
    logprobs: int | None = None
    """If they are wanted, how many alternatives each token is to have."""
    effort: str = ""
    thinking: str = ""
    """DeepSeek's switch for reasoning."""
    unhonoured: Sequence[str] = ()


def parse(target: Target, body: Json) -> Conversation:
    conversation = Conversation(openai.model_of(target, body))
    read_history(body, conversation)
    tools = optional_list(body.get("tools"), "tools")
    conversation.tools = [_tool(tool, at) for at, tool in enumerate(tools)]
    conversation.stream = optional(body.get("stream"), False, "stream")
    conversation.choices = between(body.get("n"), 1, limits.CHOICES, "n")
    stream_options = optional_object(body.get("stream_options"), "stream_options")
    conversation.options = Options(
        stream_options.get("include_usage") is True,
        openai.obfuscation(body),
        openai.alternatives_wanted(body) if body.get("logprobs") is True else None,
        text_or_empty(body.get("reasoning_effort")),
        text_or_empty(object_or_empty(body.get("thinking")).get("type")),
        openai.unhonoured(body, "audio", "moderation"),
    )
    conversation.demands = openai.read_demands(body, body.get("response_format"))
    return conversation


def read_history(body: Json, conversation: Conversation) -> None:
    for at, item in enumerate(need(body.get("messages"), list, "messages")):
        conversation.messages.append(read_message(item, at, conversation.ids))


def read_message(item: Any, at: int, ids: list[str]) -> Message:
    """Every call brings all its messages again, so the usual shape is tried before any check."""
    try:
        role = _ROLES[item["role"]]
    except (KeyError, TypeError):
        role = one_of(need(item, dict, "messages", at).get("role"), _ROLES, "messages", at, "role")
    message = Message(role, item.get("content"))
    message.position = at, 0
    if type(message.text) is not str:
        content = item.get("content")
        if role == "assistant" and (thoughts := list(filter(is_thought, objects(content)))):
            message.reasoning = "".join(map(text_of_thought, thoughts))
            content = [part for part in content if not is_thought(part)]
        read_content(message, content, "messages", at, "content")
    if role == "assistant":
        if item.get("tool_calls") is not None:
            calls = need(item["tool_calls"], list, "messages", at, "tool_calls")
            message.tool_calls = []
            for part, call in enumerate(calls):
                message.tool_calls.append(_call(call, at, part))
                ids.append(message.tool_calls[-1].id)
        if reasoning := item.get("reasoning_content") or item.get("reasoning"):
            message.reasoning = text_or_empty(reasoning)
        message.text = message.text or text_or_empty(item.get("refusal"))
    elif item["role"] == "tool":
        message.tool_call_id = need(item.get("tool_call_id"), str, "messages", at, "tool_call_id")
        ids.append(message.tool_call_id)
    return message


def is_thought(part: Any) -> bool:
    """Mistral has its reasoning in a part of the content."""
    return type(part) is dict and type(part.get("thinking")) is list


def text_of_thought(part: Json) -> str:
    return "".join(text_or_empty(piece.get("text")) for piece in objects(part["thinking"]))


def _call(item: Any, at: int, part: int) -> ToolCall:
    try:
        function = item["function"]
        call_id, name, arguments = item["id"], function["name"], function["arguments"]
    except (KeyError, TypeError):
        return _other_call(item, at, part)
    if type(call_id) is type(name) is type(arguments) is str:
        return ToolCall(call_id, name, arguments, (at, part))
    return _other_call(item, at, part)


def _other_call(item: Any, at: int, part: int) -> ToolCall:
    """A call to something other than a function, or else an error that names what is wrong."""
    path = ("messages", at, "tool_calls", part)
    call_id = need(need(item, dict, *path).get("id"), str, *path, "id")
    kind = optional(item.get("type"), "function", *path, "type")
    if kind == "function":
        function = need(item.get("function"), dict, *path, "function")
        # Mistral takes an object, so that is left to the checks.
        if type(function.get("arguments")) is dict:
            name = need(function.get("name"), str, *path, "function", "name")
            return ToolCall(call_id, name, jsontext.dumps(function["arguments"]), (at, part))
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
