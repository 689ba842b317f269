"""A scripted call as the kind of call that a request offers under its name."""

from typing import Any

from llmstub.core import jsontext
from llmstub.core.conversation import ToolCall, ToolKind


def as_kind(call: ToolCall, kind: ToolKind) -> str:
    """The call's arguments in the form that a tool of that kind takes."""
    if kind not in ("custom", "shell", "local_shell"):
        return call.arguments
    args = call.args
    if kind == "local_shell":
        if type(args) is not dict:
            return call.arguments
        # The dialect adds these to a call, and takes them out of one that comes back.
        usual: list[tuple[str, Any]] = [("type", "exec"), ("env", {})]
        return jsontext.dumps(dict(item for item in args.items() if item not in usual))
    if kind == "custom":
        if args == {}:
            return ""
        is_wrapped = type(args) is dict and list(args) == ["input"] and type(args["input"]) is str
        return str(args["input"]) if is_wrapped else call.arguments
    if type(args) is not dict:
        return jsontext.dumps({"commands": [call.arguments]})
    if type(args.get("command")) is str and "commands" not in args:
        commands: dict[str, Any] = {"commands": [args.pop("command")]}
        return jsontext.dumps(commands | args)
    return call.arguments


def full_name(namespace: str, name: str) -> str:
    return f"{namespace}.{name}" if namespace else name
