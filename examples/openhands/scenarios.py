"""Two crash scenarios against the real OpenHands agent server, through the llmstub command.

OpenHands needs Python 3.12, tmux and an environment of its own:

    python3.12 -m venv .venv-openhands
    .venv-openhands/bin/pip install openhands-{agent-server,sdk,tools}==1.58.2
    .venv/bin/python examples/openhands/scenarios.py .venv-openhands/bin/python
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
from typing import Any

from server import AgentServer, until

NOTICE = "A restart occurred while this tool was in progress"
SLEEP = 'tool:terminal:{"command":"sleep 300"}'
FINISH = 'tool:finish:{"message":"QA_F31_RESUMED"}'
TITLE = {"when": {"contains": "Generate a title", "has_tools": False}, "reply": "A long sleep"}


def llmstub(*words: str) -> Any:
    print("$ llmstub", shlex.join(words), flush=True)
    command = [sys.executable, "-m", "llmstub", *words]
    said = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(said) if said.startswith("{") else said.strip()


def crash_during_a_tool_call(server: AgentServer, model: str, autotitle: bool) -> None:
    name = ("--name", "qa-f31-tool")

    def playing(step: str) -> tuple[str, str]:
        if not autotitle:
            return "--step", step
        (file := server.home / "script.json").write_text(
            json.dumps({"steps": [step], "rules": [TITLE]})
        )
        return "--script", str(file)

    stub = llmstub("fixture", "llm-stub", *name, *playing(SLEEP))
    conversation = server.create(model, stub["base_url"], autotitle)
    server.say(conversation, "Sleep for five minutes.")
    until("the tool runs", lambda: server.runs(["sleep", "300"]))
    server.kill()
    server.start()

    swapped = llmstub("fixture", "llm-stub", *name, *playing(FINISH))
    assert (swapped["url"], swapped["steps"], swapped["already_running"]) == (stub["url"], 1, True)
    server.call("POST", f"{conversation}/run")
    assert server.final_response(conversation) == "QA_F31_RESUMED"

    saved = ("--save", str(server.home / "F31.crash-tool-call/resumed-request"))
    found = llmstub("sink", "read", *name, "--contains", NOTICE, "--expect-min", "1", *saved)
    assert found["requests"] == 1, found
    if autotitle:
        title = ("--contains", "Generate a title", "--since", "start")
        llmstub("sink", "read", *name, *title, "--expect-min", "1")
    print(found["paths"])
    print(llmstub("sink", "diff", *name, "--expect-prefix", "--expect-no-duplicates"))
    assert not llmstub("sink", "check", *name, "--all-played")["warnings"]


def hang_that_holds_the_only_slot(server: AgentServer, model: str) -> None:
    name = ("--name", "qa-f30-hang2")
    url = llmstub("fixture", "llm-stub", *name, "--step", "hang:300", "--print-path")
    other, hanging = server.create(model, f"{url}/v1"), server.create(model, f"{url}/v1")
    server.say(hanging, "Hold the slot.")
    found = llmstub("sink", "read", *name, "--expect-min", "1", "--wait", "60")
    assert '"step":{"hang":300.0}' in found["last"][0], found
    assert server.say(other, "Is there room for me?") == 429
    server.call("DELETE", hanging)
    llmstub("sink", "read", *name, "--hung-up", "--wait", "60")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("python", help="an interpreter that has OpenHands")
    parser.add_argument(
        "--model", default="openai/qa-stub", help="or openai/gpt-5, anthropic/qa-stub"
    )
    parser.add_argument("--autotitle", action="store_true", help="a rule takes the title call")
    parser.add_argument("--only", choices=("crash", "hang"))
    args = parser.parse_args()
    for scenario in [args.only] if args.only else ["crash", "hang"]:
        server = AgentServer(
            os.path.abspath(args.python), run_slots=1 if scenario == "hang" else 10
        )
        try:
            server.start()
            if scenario == "crash":
                crash_during_a_tool_call(server, args.model, args.autotitle)
            else:
                hang_that_holds_the_only_slot(server, args.model)
            print(f"PASSED: {scenario}\n")
        finally:
            server.close()
            llmstub("stop", "--name", "qa-f31-tool" if scenario == "crash" else "qa-f30-hang2")


if __name__ == "__main__":
    main()
