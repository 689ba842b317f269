"""An agent on a client of cloud_and_ollama_sdks.py that saves its history, for crash tests.

With a second word it has a bug: it saves a call, and never the result.
"""

import json
import os
import sys
from pathlib import Path

from cloud_and_ollama_sdks import CLIENTS

state = Path(os.environ["LLMSTUB_WORKDIR"], "history.json")


def save(history):
    draft = state.with_suffix(".new")
    draft.write_text(json.dumps(history, default=lambda block: block.to_dict()))
    draft.replace(state)


with CLIENTS[sys.argv[1]](os.environ["LLMSTUB_URL"]) as sdk:
    if state.exists():
        sdk.history = json.loads(state.read_text())
    while sdk.ask(stream=True).calls:
        if sys.argv[2:]:
            save(sdk.history)
        sdk.answer("sunny")
        if not sys.argv[2:]:
            save(sdk.history)
