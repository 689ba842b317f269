"""Reading a request to Chat Completions."""

from typing import Any, NamedTuple

from llmstub.core import limits
from llmstub.core.conversation import Conversation, Message, Tool, ToolCall
from llmstub.dialects import openai
from llmstub.dialects.base import Json, Target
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
ARGUMENTS_KEY = {"function": "arguments", "custom": "input"}


class StreamOptions(NamedTuple):
    include_usage: bool = False
    padding: Json = {}


def parse(target: Target, body: Json) -> Conversation:
    conversation = Conversation(openai.model_of(target, body))
    for at, item in enumerate(need(body.get("messages"), list, "messages")):
        conversation.messages.append(read_message(item, at, conversation))
    tools = optional(body.get("tools"), list[Any](), "tools")
    conversation.tools = [_tool(tool, at) for at, tool in enumerate(tools)]
    conversation.stream = optional(body.get("stream"), False, "stream")
    conversation.choices = between(body.get("n"), 1, limits.CHOICES, "n")
    options = optional(body.get("stream_options"), Json(), "stream_options")
    if conversation.stream:
        include_usage = options.get("include_usage") is True
        conversation.options = StreamOptions(include_usage, openai.obfuscation(body))
    conversation.demands = openai.read_demands(body, body.get("response_format"))
    return conversation


def read_message(item: Any, at: int, conversation: Conversation) -> Message:
    try:
        role = _ROLES[item["role"]]
    except (KeyError, TypeError):
        role = one_of(need(item, dict, "messages", at).get("role"), _ROLES, "messages", at, "role")
    message = Message(role, item.get("content"), position=(at, 0))
    if type(message.text) is not str:
        read_content(message, item.get("content"), "messages", at, "content")
    if role == "assistant":
        if item.get("tool_calls") is not None:
            message.tool_calls = _calls(item["tool_calls"], at, conversation)
        message.reasoning = text_or_empty(item.get("reasoning_content") or item.get("reasoning"))
        message.text = message.text or text_or_empty(item.get("refusal"))
    elif item["role"] == "tool":
        message.tool_call_id = need(item.get("tool_call_id"), str, "messages", at, "tool_call_id")
        conversation.ids.append(message.tool_call_id)
    return message


def _calls(items: Any, at: int, conversation: Conversation) -> list[ToolCall]:
    calls = []
    for part, item in enumerate(need(items, list, "messages", at, "tool_calls")):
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
