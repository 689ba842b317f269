"""The requests that are measured, encoded as the openai SDK encodes them."""

from __future__ import annotations

import itertools
import json
from typing import Any

TOOL = "tool_0"
# Every id of a request begins so. fresh() and load.lua put a new beginning in its place.
ID = "call_" + "x" * 19
# What the openai SDK sends beside the host and the length.
HEADERS = {
    "accept": "application/json",
    "accept-encoding": "gzip, deflate",
    "authorization": "Bearer llmstub-key",
    "connection": "keep-alive",
    "content-type": "application/json",
    "user-agent": "OpenAI/Python 2.0.0",
    "x-stainless-arch": "x64",
    "x-stainless-async": "false",
    "x-stainless-lang": "python",
    "x-stainless-os": "Linux",
    "x-stainless-package-version": "2.0.0",
    "x-stainless-read-timeout": "600",
    "x-stainless-retry-count": "0",
    "x-stainless-runtime": "CPython",
    "x-stainless-runtime-version": "3.11.0",
}

_NUMBERS = itertools.count()
_OUTPUT = 'src/app/handler.py:{n}: warning: "retries" is read before it is set in run_once()\n'


def encoded(body: dict[str, Any]) -> bytes:
    return json.dumps(body, separators=(",", ":"), ensure_ascii=False).encode()


def fresh(body: bytes) -> bytes:
    """The same request with new ids, so that no server can answer it from a cache."""
    return body.replace(ID.encode(), b"call_%019d" % next(_NUMBERS))


def arguments(step: int) -> dict[str, Any]:
    return {"command": f"make test-{step:04}", "timeout": 60}


def script() -> bytes:
    """5,000 tool steps, each with arguments of its own."""
    steps = [{"tool": TOOL, "args": arguments(step)} for step in range(5000)]
    return encoded({"steps": steps, "then": "loop"})


def loop(**more: Any) -> list[bytes]:
    """The 20 calls of one conversation: a prompt of 13 kB, 5 tools, 0 to 19 exchanges of 1.6 kB."""
    return [agent(exchanges, lines=16, prompt_lines=260, **more) for exchanges in range(20)]


def small() -> bytes:
    """The least that an agent sends after a tool has run: a task, a call, its result, one tool."""
    messages = [{"role": "user", "content": "hello"}, *_exchange(0, lines=1)]
    return encoded({"model": "gpt-4o", "messages": messages, "tools": [_tool(0)]})


def agent(
    exchanges: int = 10,
    lines: int = 23,
    task: str = "hello, mend the build",
    prompt_lines: int = 130,
    **more: Any,
) -> bytes:
    """By default 33 kB, with 22 messages and 5 tools."""
    prompt = "You are a careful engineer. Read before you edit.\n" * prompt_lines
    messages = [{"role": "system", "content": prompt}, {"role": "user", "content": task}]
    for number in range(exchanges):
        messages += _exchange(number, lines)
    tools = [_tool(number) for number in range(5)]
    return encoded({"model": "gpt-4o", "messages": messages, "tools": tools, **more})


def _exchange(number: int, lines: int) -> list[dict[str, Any]]:
    function = {
        "name": f"tool_{number % 5}",
        "arguments": json.dumps({"command": f"make {number}"}),
    }
    call = {"id": f"{ID}{number:05}", "type": "function", "function": function}
    output = "".join(_OUTPUT.format(n=number + n) for n in range(lines))
    return [
        {"role": "assistant", "content": "Let me look at that.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": output},
    ]


def _tool(number: int) -> dict[str, Any]:
    properties = {
        "command": {"type": "string", "description": "What to run. " * 8},
        "timeout": {"type": "integer", "description": "Seconds to wait for it."},
        "paths": {"type": "array", "items": {"type": "string"}},
    }
    schema = {"type": "object", "properties": properties, "required": ["command"]}
    function = {"name": f"tool_{number}", "description": "Does a job. " * 30, "parameters": schema}
    return {"type": "function", "function": function}
