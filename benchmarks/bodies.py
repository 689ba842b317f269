"""The requests that are measured, encoded as the openai SDK encodes them."""

from __future__ import annotations

import json
from typing import Any

_OUTPUT = 'src/app/handler.py:{n}: warning: "retries" is read before it is set in run_once()\n'


def encoded(body: dict[str, Any]) -> bytes:
    return json.dumps(body, separators=(",", ":"), ensure_ascii=False).encode()


def small(**more: Any) -> bytes:
    return encoded({"model": "gpt-4o", "messages": [{"role": "user", "content": "hello"}], **more})


def exchange(number: int, lines: int) -> list[dict[str, Any]]:
    function = {
        "name": f"tool_{number % 5}",
        "arguments": json.dumps({"command": f"make {number}"}),
    }
    call = {"id": f"call_{number:024}", "type": "function", "function": function}
    output = "".join(_OUTPUT.format(n=number + n) for n in range(lines))
    return [
        {"role": "assistant", "content": "Let me look at that.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": output},
    ]


def agent(exchanges: int = 10, lines: int = 23, task: str = "hello, mend the build") -> bytes:
    """By default 33 kB, with 22 messages and 5 tools."""
    properties = {
        "command": {"type": "string", "description": "What to run. " * 8},
        "timeout": {"type": "integer", "description": "Seconds to wait for it."},
        "paths": {"type": "array", "items": {"type": "string"}},
    }
    schema = {"type": "object", "properties": properties, "required": ["command"]}
    functions = ({"name": f"tool_{n}", "description": "Does a job. " * 30} for n in range(5))
    messages = [
        {"role": "system", "content": "You are a careful engineer. Read before you edit.\n" * 130},
        {"role": "user", "content": task},
        *(message for number in range(exchanges) for message in exchange(number, lines)),
    ]
    tools = [{"type": "function", "function": f | {"parameters": schema}} for f in functions]
    return encoded({"model": "gpt-4o", "messages": messages, "tools": tools})
