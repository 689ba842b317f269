"""What a request says of its tools beside their names, descriptions and schemas."""

from typing import Any

from llmstub.dialects import spoken_by
from llmstub.log.entry import LogEntry


def tool_options(request: LogEntry) -> list[Any]:
    """Such as the version of a built-in tool, or the domains that a search is limited to."""
    tools = request.conversation.tools if request.conversation else ()
    schemas = {id(tool.schema) for tool in tools if tool.schema is not None}
    texts = {"function", "custom", *(text for t in tools for text in (t.name, t.description))}
    strict = {tool.name for tool in tools if tool.strict}

    def is_told(key: str, value: Any, name: Any) -> bool:
        if key == "strict":
            return not value or (isinstance(name, str) and name in strict)
        if key in ("name", "type", "description") and isinstance(value, str):
            return value in texts or key == "name"
        return value is None or id(value) in schemas

    def rest_of(value: Any) -> Any:
        """None stands for a value of which nothing is left."""
        if isinstance(value, list) and value:
            return [rest for rest in map(rest_of, value) if rest is not None] or None
        if not (isinstance(value, dict) and value):
            return value
        name = value.get("name")
        untold = {key: rest_of(item) for key, item in value.items() if not is_told(key, item, name)}
        rest = {key: item for key, item in untold.items() if item is not None}
        return (rest if name is None else {"name": name, **rest}) if rest else None

    return rest_of(spoken_by(request.path, "", {}).tools_in(request.body)) or []
