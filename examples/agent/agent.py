"""A small agent that saves its history, with three bugs that can be switched on.

    llmstub crashtest --script examples/agent/steps.yaml -- python examples/agent/agent.py [BUG]

unanswered   after a restart, the tool call that was running gets no result
duplicate    the user's message is saved again on every start
forgetful    the saved history is never read
"""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

Message = dict[str, Any]

STATE = Path(os.environ.get("LLMSTUB_WORKDIR", ".")) / "history.json"
TASK = {"role": "user", "content": "Find out why the build fails."}
TOOL = {"name": "terminal", "parameters": {"type": "object", "properties": {}}}


def ask(history: list[Message]) -> Message:
    body = {
        "model": "gpt-4o",
        "messages": history,
        "tools": [{"type": "function", "function": TOOL}],
    }
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    request = Request(url, json.dumps(body).encode(), {"content-type": "application/json"})
    with urlopen(request) as response:
        message: Message = json.load(response)["choices"][0]["message"]
    return message


def run_tool(arguments: str) -> str:
    time.sleep(0.6)  # The tool at work.
    if effects := os.environ.get("LLMSTUB_EFFECTS_URL"):
        urlopen(f"{effects}/terminal", arguments.encode()).close()
    return f"Ran {arguments}"


def remember(history: list[Message], message: Message) -> None:
    history.append(message)
    STATE.with_suffix(".new").write_text(json.dumps(history))
    STATE.with_suffix(".new").replace(STATE)


def answer(history: list[Message], call: Message, text: str) -> None:
    remember(history, {"role": "tool", "tool_call_id": call["id"], "content": text})


def main(bug: str) -> None:
    history = json.loads(STATE.read_text()) if STATE.exists() and bug != "forgetful" else []
    if bug != "unanswered":
        answered = {message.get("tool_call_id") for message in history}
        for call in [call for message in history for call in message.get("tool_calls", ())]:
            if call["id"] not in answered:
                answer(history, call, "A restart interrupted this command.")
    if not history or bug == "duplicate":
        remember(history, TASK)
    while history[-1]["role"] != "assistant" or history[-1].get("tool_calls"):
        remember(history, message := ask(history))
        for call in message.get("tool_calls", ()):
            answer(history, call, run_tool(call["function"]["arguments"]))
    print(history[-1]["content"])


if __name__ == "__main__":
    if (bug := "".join(sys.argv[1:])) not in ("", "unanswered", "duplicate", "forgetful"):
        sys.exit(__doc__)
    main(bug)
