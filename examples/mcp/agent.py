"""An agent that pays through an MCP server, from a new account in each run.

    python server.py 8000 &
    llmstub crashtest --script steps.yaml --backend MCP_URL=http://127.0.0.1:8000/mcp \\
      -- python agent.py

It asks whether the invoice is paid before it pays. With the argument `plain` it does not, and pays
twice if it is killed before it has saved the result.
"""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

from mcp import Client

ACCOUNT = os.environ["LLMSTUB_RUN_ID"]
STATE = Path(os.environ["LLMSTUB_WORKDIR"]) / "history.json"
TOOLS = [{"type": "function", "function": {"name": "pay", "parameters": {"type": "object"}}}]


async def pay(invoice: str, cents: int) -> str:
    which = {"account": ACCOUNT, "invoice": invoice}
    async with Client(os.environ["MCP_URL"]) as client:
        if sys.argv[1:] != ["plain"]:
            is_paid = await client.call_tool("is_paid", which)
            if is_paid.structured_content["result"]:
                return "Paid."
        return (await client.call_tool("pay", which | {"cents": cents})).content[0].text


def ask() -> dict[str, Any]:
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    body = {"model": "gpt-4o", "messages": history, "tools": TOOLS, "parallel_tool_calls": False}
    request = Request(url, json.dumps(body).encode(), {"content-type": "application/json"})
    with urlopen(request) as response:
        return json.load(response)["choices"][0]["message"]


def remember(message: dict[str, Any]) -> None:
    history.append(message)
    STATE.with_suffix(".new").write_text(json.dumps(history))
    STATE.with_suffix(".new").replace(STATE)


task = {"role": "user", "content": "Pay the invoice inv_7."}
history = json.loads(STATE.read_text()) if STATE.exists() else [task]
while history[-1]["role"] != "assistant" or history[-1].get("tool_calls"):
    if calls := history[-1].get("tool_calls"):
        (call,) = calls
        result = asyncio.run(pay(**json.loads(call["function"]["arguments"])))
        remember({"role": "tool", "tool_call_id": call["id"], "content": result})
    else:
        remember(ask())
print(history[-1]["content"])
