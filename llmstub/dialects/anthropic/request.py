"""Reading a request to Messages."""

from typing import Any

from llmstub.core import fastjson
from llmstub.core.conversation import (
    Conversation,
    Demands,
    Message,
    Refusal,
    Tool,
    ToolCall,
    ToolKind,
    add_call,
    add_text,
    extend,
)
from llmstub.core.errors import BadRequest
from llmstub.dialects.base import MODEL, Target
from llmstub.dialects.shapes import (
    Json,
    attachment,
    content,
    each_object,
    integer_or_none,
    need,
    object_or_empty,
    one_of,
    optional,
    read_content,
    text_or_empty,
    texts_in,
    wrong,
)

_RUN_BY_THE_CLIENT = ("bash_", "text_editor_", "computer_", "memory_", "browser_", "wait_")
# A thread would hide the tools too. The provider may lose one at any time, so its SDKs answer this
# by sending everything again.
THREAD_LOST = Refusal(
    "previous_response_unknown",
    "llmstub keeps no thread. Send the whole conversation again, with a thread of type `create`.",
    provider_code="thread_not_found",
    status=404,
)


def parse(target: Target, body: Json) -> Conversation:
    conversation = parse_prompt(target, body)
    conversation.stream = optional(body.get("stream"), False, "stream")
    conversation.demands = _demands(body)
    refusals = conversation.refusals
    if body.get("max_tokens") is None:
        refusals.append(Refusal("max_tokens_missing", "max_tokens: Field required"))
    else:
        need(body["max_tokens"], int, "max_tokens")
    char = target.lone_surrogate_at
    if char is not None:
        words = f"no low surrogate in string: line 1 column {char + 1} (char {char})"
        refusals.append(Refusal("lone_surrogate", f"The request body is not valid JSON: {words}"))
    return conversation


def parse_prompt(target: Target, body: Json) -> Conversation:
    conversation = Conversation(optional(body.get("model"), MODEL, "model"))
    read_history(body, conversation)
    conversation.tools = [_tool(tool, at) for at, tool in each_object(body.get("tools"), "tools")]
    return conversation


def read_history(body: Json, conversation: Conversation) -> None:
    system = Message("system", "")
    read_content(system, body.get("system"), "system")
    if system.text:
        system.attachments = ()
        conversation.messages.append(system)
    items = need(body.get("messages"), list, "messages")
    if object_or_empty(body.get("thread")).get("type") == "continue":
        conversation.partial, conversation.open_calls = True, None
        conversation.previous_id = text_or_empty(body["thread"].get("previous_message_id"))
        conversation.ids.append(conversation.previous_id)
        conversation.setback = THREAD_LOST
    elif not items:
        raise BadRequest("messages: at least one message is required")
    for at, item in each_object(items, "messages"):
        role = one_of(item.get("role"), ("user", "assistant", "system"), "messages", at, "role")
        blocks: Any = item.get("content")
        if type(blocks) not in (str, list):
            raise wrong(blocks, "a string or an array", "messages", at, "content")
        if type(blocks) is str:
            blocks = [{"type": "text", "text": blocks}] if blocks else []
        _read_blocks(blocks, role, at, conversation)


def _read_blocks(blocks: list[Any], role: str, at: int, conversation: Conversation) -> None:
    """Each tool result becomes a message, and consecutive assistant messages become one."""
    messages, first = conversation.messages, len(conversation.messages)

    def current() -> Message:
        goes_on = messages and (role == "assistant" or len(messages) > first)
        if not goes_on or messages[-1].role != role:
            messages.append(Message(role, "", position=(at, 0)))
        return messages[-1]

    if not blocks:
        current()
    for part, block in enumerate(blocks):
        path = ("messages", at, "content", part)
        kind = need(need(block, dict, *path).get("type"), str, *path, "type")
        if kind == "tool_result":
            call_id = need(block.get("tool_use_id"), str, *path, "tool_use_id")
            text, attachments = content(block.get("content"), *path, "content")
            messages.append(Message("tool", text, (), call_id, "", attachments, (at, part)))
            messages[-1].is_error = block.get("is_error") is True
            conversation.ids.append(call_id)
            continue
        message = current()
        if kind == "text":
            add_text(message, need(block.get("text"), str, *path, "text"))
        elif kind == "tool_use":
            call_id, name = (need(block.get(key), str, *path, key) for key in ("id", "name"))
            given = block.get("input", {})
            arguments = given if type(given) is str else fastjson.dumps(given).decode()
            add_call(message, ToolCall(call_id, name, arguments, (at, part)))
            conversation.ids.append(call_id)
        elif kind in ("thinking", "redacted_thinking"):
            extend(message, "reasoning", text_or_empty(block.get("thinking")))
            extend(message, "signature", text_or_empty(block.get("signature") or block.get("data")))
        else:
            message.attachments = (*message.attachments, attachment(kind, block))


def _tool(tool: Json, at: int) -> Tool:
    kind = optional(tool.get("type"), "custom", "tools", at, "type")
    if kind != "custom":
        own_kind: ToolKind = "predefined" if kind.startswith(_RUN_BY_THE_CLIENT) else "hosted"
        return Tool(text_or_empty(tool.get("name")) or f"{kind} {at}", index=at, kind=own_kind)
    name = need(tool.get("name"), str, "tools", at, "name")
    schema = tool.get("input_schema")
    return Tool(name, text_or_empty(tool.get("description")), schema, index=at, parameters=schema)


def _demands(body: Json) -> Demands:
    choice = object_or_empty(body.get("tool_choice"))
    config = object_or_empty(body.get("output_config"))
    text_format = object_or_empty(config.get("format") or body.get("output_format"))
    demands = Demands(
        allows_parallel_calls=choice.get("disable_parallel_tool_use") is not True,
        schema=text_format.get("schema"),
        max_tokens=integer_or_none(body.get("max_tokens")) or None,
        stop_sequences=texts_in(body.get("stop_sequences")),
    )
    if choice.get("type") == "tool":
        demands = demands._replace(allowed_tools=[text_or_empty(choice.get("name"))])
    if choice.get("type") in ("tool", "any"):
        return demands._replace(tool_choice="required")
    return demands._replace(tool_choice="none") if choice.get("type") == "none" else demands
