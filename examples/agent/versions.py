"""Three versions of an agent that runs an interrupted tool again, under an idempotency key.

    python examples/agent/versions.py VERSION

1   the one in production
2   has a new system prompt
3   also has a new format for its keys, so it repeats what version 1 had begun
"""

import json
import os
import sys
from urllib.request import Request, urlopen

from agent import STATE, TASK, Message, answer, ask, remember

VERSION = sys.argv[1]
PROMPT = "You fix builds." if VERSION == "1" else "Find the cause first, and then explain it."


def run_tool(call: Message) -> str:
    key = f"terminal:{call['id']}" if VERSION == "3" else call["id"]
    url, arguments = os.environ["LLMSTUB_EFFECTS_URL"] + "/terminal", call["function"]["arguments"]
    urlopen(Request(url, arguments.encode(), {"Idempotency-Key": key})).close()
    return f"Ran {arguments}"


history: list[Message] = json.loads(STATE.read_text()) if STATE.exists() else [TASK]
while history[-1]["role"] != "assistant" or history[-1].get("tool_calls"):
    if calls := history[-1].get("tool_calls"):
        answer(history, calls[0], run_tool(calls[0]))
    else:
        remember(history, ask([{"role": "system", "content": PROMPT}, *history]))
