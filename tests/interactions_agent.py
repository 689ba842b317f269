"""An agent on google-genai's Interactions API that saves its place, for crash tests.

Its first word is `chained` or `stateless`. With a second it has a bug: it never saves a result.
"""

import json
import os
import sys
from pathlib import Path

from sdks import Interactions

state = Path(os.environ["LLMSTUB_WORKDIR"], "state.json")
lost = "function_result" if sys.argv[2:] else ""

with Interactions(os.environ["GOOGLE_GEMINI_BASE_URL"]) as sdk:
    sdk.model, sdk.chains = "gemini-3.5-flash", sys.argv[1] == "chained"
    if state.exists():
        sdk.previous, sdk.history = json.loads(state.read_text())
    while sdk.ask(stream=True).calls:
        sdk.answer("sunny")
        kept = [step for step in sdk.history if step["type"] != lost]
        draft = state.with_suffix(".new")
        draft.write_text(json.dumps([sdk.previous, kept]))
        draft.replace(state)
