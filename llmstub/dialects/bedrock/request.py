"""Reading a request to Converse. A block has no type, and is known by its one key."""

from typing import Any, NamedTuple

from llmstub.core import fastjson, jsontext
from llmstub.core.conversation import (
    Conversation,
    Demands,
    Message,
    Tool,
    ToolCall,
    add_call,
    add_text,
    extend,
)
from llmstub.dialects.base import MODEL, Target
from llmstub.dialects.shapes import (
    At,
    Json,
    attachment,
    each_object,
    integer_or_none,
    need,
    object_or_empty,
    objects,
    one_of,
    optional_object,
    text_or_empty,
    texts_in,
)


class Options(NamedTuple):
    has_guardrail: bool = False


def model_in(target: Target) -> str:
    """An ARN has slashes of its own."""
    return target.path.rstrip("/").partition("/model/")[2].rpartition("/")[0] or MODEL


def may_be_claude(model: str) -> bool:
    """A model's id has its maker before a dot. An ARN with no dot could be of any maker."""
    return "anthropic" in model or "claude" in model or "." not in model


def parse(target: Target, body: Json) -> Conversation:
    conversation = Conversation(
        model_in(target), stream=target.path.rstrip("/").endswith("-stream")
    )
    read_history(body, conversation)
    config = optional_object(body.get("toolConfig"), "toolConfig")
    items = each_object(config.get("tools"), "toolConfig", "tools")
    conversation.tools = [tool for at, item in items if (tool := _tool(item, at))]
    conversation.demands = _demands(body, config)
    conversation.options = Options(has_guardrail=bool(body.get("guardrailConfig")))
    return conversation


def read_history(body: Json, conversation: Conversation) -> None:
    system = Message("system", "")
    _read_parts(system, body.get("system"), "system")
    if system.text:
        conversation.messages.append(system)
    # A stored prompt, which is named like a model, needs no messages.
    items: list[Any] | None = [] if "promptVariables" in body else None
    for at, item in each_object(need(body.get("messages", items), list, "messages"), "messages"):
        _read_message(item, at, conversation)


def _read_message(item: Json, at: int, conversation: Conversation) -> None:
    """A message's results come first, and consecutive assistant messages become one."""
    role = one_of(item.get("role"), ("user", "assistant", "system"), "messages", at, "role")
    blocks = need(item.get("content"), list, "messages", at, "content")
    messages = conversation.messages
    joins = role == "assistant" and bool(messages) and messages[-1].role == role
    message = messages[-1] if joins else Message(role, "", position=(at, 0))
    has_results = False
    for part, block in enumerate(blocks):
        path = ("messages", at, "content", part)
        if "toolResult" in need(block, dict, *path):
            # One in an assistant message is that of a tool which Bedrock ran itself.
            if role != "assistant":
                has_results = True
                messages.append(_result(block["toolResult"], (at, part), *path, "toolResult"))
                conversation.ids.append(messages[-1].tool_call_id or "")
        elif "toolUse" in block:
            use = need(block["toolUse"], dict, *path, "toolUse")
            if use.get("type") != "server_tool_use":
                add_call(message, _call(use, (at, part), *path, "toolUse"))
                conversation.ids.append(use["toolUseId"])
        else:
            _read_part(message, block, *path)
    if not joins and (message.text or message.attachments or not has_results):
        messages.append(message)


def _call(use: Json, position: tuple[int, int], *path: At) -> ToolCall:
    call_id, name = (need(use.get(key), str, *path, key) for key in ("toolUseId", "name"))
    return ToolCall(call_id, name, fastjson.dumps(use.get("input", {})).decode(), position)


def _result(result: Any, position: tuple[int, int], *path: At) -> Message:
    call_id = need(need(result, dict, *path).get("toolUseId"), str, *path, "toolUseId")
    message = Message("tool", "", tool_call_id=call_id, position=position)
    message.is_error = result.get("status") == "error"
    _read_parts(message, result.get("content"), *path, "content")
    return message


def _read_parts(message: Message, blocks: Any, *path: At) -> None:
    for index, block in each_object(blocks, *path):
        _read_part(message, block, *path, index)


def _read_part(message: Message, block: Json, *path: At) -> None:
    if "text" in block:
        add_text(message, need(block["text"], str, *path, "text"))
    elif "json" in block:
        add_text(message, fastjson.dumps(block["json"]).decode())
    elif "reasoningContent" in block:
        reasoning = reasoning_in(block)
        extend(message, "reasoning", text_or_empty(reasoning.get("text")))
        extend(message, "signature", text_or_empty(reasoning.get("signature")))
    elif "citationsContent" in block:
        for cited in objects(object_or_empty(block["citationsContent"]).get("content")):
            add_text(message, text_or_empty(cited.get("text")))
    elif "text" in object_or_empty(block.get("guardContent")):
        add_text(message, text_or_empty(object_or_empty(block["guardContent"]["text"]).get("text")))
    elif block and "cachePoint" not in block:
        message.attachments = (*message.attachments, attachment(next(iter(block)), block))


def reasoning_in(block: Json) -> Json:
    return object_or_empty(object_or_empty(block.get("reasoningContent")).get("reasoningText"))


def _tool(item: Json, at: int) -> Tool | None:
    path = ("toolConfig", "tools", at)
    if "systemTool" in item:
        name = text_or_empty(object_or_empty(item["systemTool"]).get("name"))
        return Tool(name, index=at, kind="hosted")
    if "toolSpec" not in item:
        return None
    spec = need(item["toolSpec"], dict, *path, "toolSpec")
    name = need(spec.get("name"), str, *path, "toolSpec", "name")
    schema = object_or_empty(spec.get("inputSchema")).get("json")
    description = text_or_empty(spec.get("description"))
    return Tool(name, description, schema, spec.get("strict") is True, at, parameters=schema)


def _demands(body: Json, config: Json) -> Demands:
    choice = object_or_empty(config.get("toolChoice"))
    forced = text_or_empty(object_or_empty(choice.get("tool")).get("name"))
    inference = object_or_empty(body.get("inferenceConfig"))
    holder = body
    for key in ("outputConfig", "textFormat", "structure", "jsonSchema"):
        holder = object_or_empty(holder.get(key))
    return Demands(
        "required" if forced or "any" in choice else "auto",
        [forced] if forced else [],
        schema=jsontext.loads_or(text_or_empty(holder.get("schema"))),
        max_tokens=integer_or_none(inference.get("maxTokens")) or None,
        stop_sequences=texts_in(inference.get("stopSequences")),
    )
