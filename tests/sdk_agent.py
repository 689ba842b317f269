"""An agent on the openai SDK that saves its history, for tests that kill it."""

import json
import sys
import time
from pathlib import Path

from openai import OpenAI

state = Path("history.json")
history = json.loads(state.read_text()) if state.exists() else [{"role": "user", "content": "Go."}]
for call in history[-1].get("tool_calls", ()):
    notice = [{"type": "text", "text": "A restart occurred while this tool was in progress."}]
    history.append({"role": "tool", "tool_call_id": call["id"], "content": notice})

client = OpenAI(base_url=sys.argv[1], api_key="unused", max_retries=0)
tools = [{"type": "function", "function": {"name": name}} for name in ("terminal", "finish")]
answer = client.chat.completions.create(model="qa-stub", messages=history, tools=tools)
message = answer.choices[0].message
state.write_text(json.dumps([*history, message.to_dict()]))
args = json.loads(message.tool_calls[0].function.arguments)
print(args.get("message") or args["command"], flush=True)
if "command" in args:
    time.sleep(300)
