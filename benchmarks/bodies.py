"""The requests that are measured, encoded as the openai SDK encodes them."""

from __future__ import annotations

import itertools
import json
from typing import Any

TOOL = "tool_0"
ARGUMENTS = {"command": "make test"}
# The id of a request's last tool call. fresh() and load.lua put a new one in its place.
LAST_ID = "call_" + "x" * 24

_NUMBERS = itertools.count()
_OUTPUT = 'src/app/handler.py:{n}: warning: "retries" is read before it is set in run_once()\n'


def encoded(body: dict[str, Any]) -> bytes:
    return json.dumps(body, separators=(",", ":"), ensure_ascii=False).encode()


def fresh(body: bytes) -> bytes:
    """The same request with a new last id, so that no server can answer it from a cache."""
    return body.replace(LAST_ID.encode(), b"call_%024d" % next(_NUMBERS))


def small(**more: Any) -> bytes:
    """The least that an agent sends after a tool has run: a task, a call, its result, one tool."""
    messages = [{"role": "user", "content": "hello"}, *exchange(0, lines=1, last=True)]
    tools = [{"type": "function", "function": {"name": TOOL, "parameters": {"type": "object"}}}]
    return encoded({"model": "gpt-4o", "messages": messages, "tools": tools, **more})


def exchange(number: int, lines: int, last: bool) -> list[dict[str, Any]]:
    function = {
        "name": f"tool_{number % 5}",
        "arguments": json.dumps({"command": f"make {number}"}),
    }
    call_id = LAST_ID if last else f"call_{number:024}"
    call = {"id": call_id, "type": "function", "function": function}
    output = "".join(_OUTPUT.format(n=number + n) for n in range(lines))
    return [
        {"role": "assistant", "content": "Let me look at that.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": output},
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
    messages: list[dict[str, Any]] = [
        {"role": "system", "content": "You are a careful engineer. Read before you edit.\n" * 130},
        {"role": "user", "content": task},
    ]
    for number in range(exchanges):
        messages += exchange(number, lines, last=number == exchanges - 1)
    tools = [{"type": "function", "function": f | {"parameters": schema}} for f in functions]
    return encoded({"model": "gpt-4o", "messages": messages, "tools": tools})
