"""An agent that refunds through Stripe's SDK. Its argument says how it avoids paying twice.

key     it sends an idempotency key (the default)
look    it looks for an earlier refund first, which needs a service that remembers one
plain   it does neither, and so pays twice. The SDK's own key is new with every call

The script can answer for Stripe:

    llmstub crashtest --script steps.yaml --backend STRIPE_URL -- python agent.py

Or llmstub stands in front of a service. The agent uses a new account in each run:

    python service.py 12111 &
    llmstub crashtest --script steps.yaml --backend STRIPE_URL=http://127.0.0.1:12111 \\
      -- python agent.py look
"""

import json
import os
import sys
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

from stripe import StripeClient

HOW = sys.argv[1] if sys.argv[1:] else "key"
STATE = Path(os.environ["LLMSTUB_WORKDIR"]) / "history.json"
TOOLS = [{"type": "function", "function": {"name": "refund", "parameters": {"type": "object"}}}]

stripe = StripeClient(
    "sk_test_placeholder",
    stripe_account=os.environ["LLMSTUB_RUN_ID"],
    base_addresses={"api": os.environ["STRIPE_URL"]},
)


def refund(call_id: str, charge: str, amount: int) -> str:
    if HOW == "look" and (earlier := stripe.v1.refunds.list({"charge": charge}).data):
        return earlier[0].status
    options = {"idempotency_key": call_id} if HOW == "key" else {}
    return stripe.v1.refunds.create({"charge": charge, "amount": amount}, options).status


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


task = {"role": "user", "content": "Refund 5 dollars of ch_1."}
history = json.loads(STATE.read_text()) if STATE.exists() else [task]
while history[-1]["role"] != "assistant" or history[-1].get("tool_calls"):
    if calls := history[-1].get("tool_calls"):
        (call,) = calls
        status = refund(call["id"], **json.loads(call["function"]["arguments"]))
        remember({"role": "tool", "tool_call_id": call["id"], "content": status})
    else:
        remember(ask())
print(history[-1]["content"])
