"""A correct agent that saves each message to SQLite and to a JSONL journal, as real ones do.

It has no SDK and does no other work, so little hides what a crash test costs. Its argument is how
many seconds each tool waits.
"""

import json
import os
import sqlite3
import sys
import time
from http.client import HTTPConnection
from typing import Any
from urllib.parse import urlsplit

Message = dict[str, Any]

_TOOLS = [{"type": "function", "function": {"name": "terminal", "parameters": {"type": "object"}}}]


def _next_message(history: list[Message], stub: HTTPConnection, wait: float) -> Message:
    if not history:
        return {"role": "user", "content": "Find out why the build fails."}
    for call in history[-1].get("tool_calls", ()):
        time.sleep(wait)
        return {"role": "tool", "tool_call_id": call["id"], "content": "A line of output.\n" * 50}
    body = json.dumps({"model": "gpt-4o", "messages": history, "tools": _TOOLS}).encode()
    stub.request("POST", "/v1/chat/completions", body, {"content-type": "application/json"})
    answer: Message = json.load(stub.getresponse())["choices"][0]["message"]
    return answer


def main(wait: float) -> None:
    os.chdir(os.environ["LLMSTUB_WORKDIR"])
    stub = HTTPConnection(urlsplit(os.environ["OPENAI_BASE_URL"]).netloc)
    database = sqlite3.connect("state.db", isolation_level=None)
    # Waiting for the disk would hide the cost too.
    database.executescript(
        "PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL;"
        "CREATE TABLE IF NOT EXISTS messages (body TEXT)"
    )
    history = [json.loads(body) for (body,) in database.execute("SELECT body FROM messages")]
    with open("journal.jsonl", "a") as journal:
        while not history or history[-1]["role"] != "assistant" or history[-1].get("tool_calls"):
            history.append(_next_message(history, stub, wait))
            database.execute("INSERT INTO messages VALUES (?)", [line := json.dumps(history[-1])])
            print(line, file=journal, flush=True)


if __name__ == "__main__":
    main(float(sys.argv[1]))
    os._exit(0)  # A run that is killed spends no time on shutting down, so none may.
