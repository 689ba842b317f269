"""``auto``: a step that answers with what the request asks for."""

from typing import Any

from llmstub.core.conversation import Conversation, Demands, Tool, full_name
from llmstub.engine.fit import may_run_hosted_tool
from llmstub.engine.jsonschemas import UnusableSchema
from llmstub.engine.least import least_value
from llmstub.script.model import as_played
from llmstub.script.schema import Step

# It is unlike anything in a prompt, so that it is known again when it comes back as a summary.
AUTO_TEXT = "An automatic answer from llmstub."


class AutoFailed(Exception):
    """Its text says what the request asks for, and why that cannot be made."""


def with_auto_decided(step: Step, conversation: Conversation) -> Step:
    keys = {key: value for key, value in step.answer_keys.items() if key != "auto"}
    demands = conversation.demands
    if "tool" in keys:
        keys = _with_required_arguments(keys, conversation)
    elif "tools" in keys:
        keys["tools"] = [_with_required_arguments(call, conversation) for call in keys["tools"]]
    elif demands.tool_choice == "required" and (tool := _forced_tool(conversation)):
        call = {"tool": full_name(tool.namespace, tool.name)}
        keys = _with_required_arguments(call, conversation) | keys
    elif demands.schema is not None:
        keys = {"json": _least(demands.schema, None, "of the answer"), **keys}
    else:
        keys = _short_text(demands) | keys
    return as_played(keys)


def _short_text(demands: Demands) -> dict[str, Any]:
    """A health check may allow one token only."""
    text = AUTO_TEXT
    for sequence in demands.stop_sequences:
        text = text.partition(sequence)[0]
    words = text.split()
    if demands.max_tokens is not None and 0 <= demands.max_tokens < len(words):
        return {"reply": " ".join(words[: demands.max_tokens]), "finish_reason": "length"}
    return {"reply": text}


def _forced_tool(conversation: Conversation) -> Tool | None:
    """It is None where the provider would run one of its own tools instead."""
    allowed = conversation.demands.allowed_tools
    for tool in conversation.tools:
        if tool.kind != "hosted" and (not allowed or tool.name in allowed):
            return tool
    if may_run_hosted_tool(conversation):
        return None
    raise AutoFailed("the request demands a call to a tool that it does not offer")


def _with_required_arguments(call: dict[str, Any], conversation: Conversation) -> dict[str, Any]:
    tools = conversation.tools_named(call["tool"])
    args = call.get("args", {})
    if not tools or tools[0].parameters is None or isinstance(args, str):
        return call
    return {**call, "args": _least(tools[0].parameters, args, f"of the tool {call['tool']!r}")}


def _least(schema: Any, given: dict[str, Any] | None, whose: str) -> Any:
    try:
        value = least_value(schema, given)
    except UnusableSchema as error:
        raise AutoFailed(f"the schema {whose} {error}") from None
    if given is not None and type(value) is not dict:
        raise AutoFailed(f"the schema {whose} is not that of an object")
    return value
