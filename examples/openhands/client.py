"""A client that sees one task through, while a crash test kills the OpenHands agent server.

With OpenHands installed as scenarios.py says:

    scripts/isolated .venv/bin/llmstub crashtest --home --timeout 180 \\
      --script examples/openhands/steps.yaml --saves 4 \\
      --service '.venv-openhands/bin/python examples/openhands/service.py' \\
      --ready 'http://127.0.0.1:$LLMSTUB_SERVICE_PORT/ready' \\
      -- .venv/bin/python examples/openhands/client.py

Version 1.58.2 fails the first save of base_state.json after the tool call. The call and its result
are on disk by then, but the pointer to the latest event is not, so the refund is paid again.
"""

import os
import time

import httpx

ID = "00000000-0000-4000-8000-000000000001"  # Chosen here, so that creating it twice is harmless.
LLM = {"model": "openai/qa-stub", "base_url": os.environ["OPENAI_BASE_URL"], "api_key": "unused"}
CONVERSATION = {
    "conversation_id": ID,
    "agent": {"kind": "Agent", "llm": LLM, "tools": [{"name": "terminal"}]},
    "workspace": {"kind": "LocalWorkspace", "working_dir": os.environ["LLMSTUB_WORKDIR"] + "/repo"},
    "autotitle": False,
}
TASK = {"role": "user", "content": [{"type": "text", "text": "Refund order 7."}], "run": True}


def see_through(server: httpx.Client) -> None:
    """Goes on from whatever the server has kept."""
    server.post("/conversations", json=CONVERSATION).raise_for_status()
    path = f"/conversations/{ID}"

    def status() -> str:
        return str(server.get(path).raise_for_status().json()["execution_status"])

    events = server.get(f"{path}/events/search").raise_for_status().json()["items"]
    if not any(event["kind"] == "MessageEvent" and event["source"] == "user" for event in events):
        server.post(f"{path}/events", json=TASK).raise_for_status()
    elif status() != "finished":
        server.post(f"{path}/run").raise_for_status()
    while (now := status()) != "finished":
        if now == "error":  # It is also the status after a restart, until the new run begins.
            server.post(f"{path}/run")
        time.sleep(0.2)


url = f"http://127.0.0.1:{os.environ['LLMSTUB_SERVICE_PORT']}/api"
with httpx.Client(base_url=url, timeout=None) as client:
    while True:
        try:
            see_through(client)
            break
        except httpx.TransportError as error:
            print(f"Reconnecting after {error!r}", flush=True)
            time.sleep(1)
