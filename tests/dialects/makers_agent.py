"""An agent on Chat Completions that saves its history, for crash tests.

Its first word is the model. A second is a bug: `alter` changes the arguments of the calls that it
loads, and `forget` loads nothing. It then adds each call's id to the file that a third word names.
"""

import json
import os
import sys
import urllib.request
from pathlib import Path

state = Path(os.environ["LLMSTUB_WORKDIR"], "history.json")
tools = [{"type": "function", "function": {"name": "f"}}]
history = [{"role": "user", "content": "Go."}]
if state.exists() and "forget" not in sys.argv:
    saved = state.read_text()
    history = json.loads(saved.replace("Oslo", "Rome") if "alter" in sys.argv else saved)

while history[-1]["role"] != "assistant":
    body = json.dumps({"model": sys.argv[1], "messages": history, "tools": tools}).encode()
    with urllib.request.urlopen(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", body) as got:
        history.append(json.load(got)["choices"][0]["message"])
    for call in history[-1].get("tool_calls") or ():
        if "forget" in sys.argv:
            with Path(sys.argv[3]).open("a") as ids:
                print(call["id"], file=ids)
        history.append({"role": "tool", "tool_call_id": call["id"], "content": "done"})
    state.with_suffix(".new").write_text(json.dumps(history))
    state.with_suffix(".new").replace(state)
