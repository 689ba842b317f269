"""The few words that the console, the transcript and the page all use."""

from __future__ import annotations

from typing import Any

from llmstub.core import jsontext
from llmstub.core.text import count, shorten
from llmstub.script.model import calls_of

ENDINGS = {
    "answered": "answered",
    "client_left": "the client hung up",
    "dropped": "dropped when the stub stopped",
}


def manner(keys: dict[str, Any]) -> str:
    """All that a step does beside its answer: waits, errors and faults."""
    said = [f"{key} {keys[key]}" for key in ("hold", "status", "error", "fault") if key in keys]
    if "hang" in keys:
        said.insert(0, f"hang {keys['hang']:g} s")
    if "after" in keys:
        said[-1] += f" after {count(keys['after'], 'piece')}"
    if "finish_reason" in keys:
        said.append(f"finish_reason {keys['finish_reason']}")
    return ", ".join(said + ["refusal"] * ("refusal" in keys))


def text_of(keys: dict[str, Any]) -> str:
    if "json" in keys:
        return jsontext.dumps(keys["json"])
    return str(keys.get("reply") or keys.get("refusal") or "".join(keys.get("chunks", ())))


def step(keys: dict[str, Any]) -> str:
    """A played step on one line."""
    said = [f"tool {call.name} {shorten(call.arguments, 100)}" for call in calls_of(keys)[:5]]
    if text := text_of(keys):
        said.insert(0, f"reply {shorten(text, 100)}")
    return ", ".join(filter(None, (manner(keys), *said))) or "an empty reply"


def event(happened: dict[str, Any]) -> str:
    steps = count(happened.get("steps", 0), "step")
    if happened.get("event") == "load":
        return f"script loaded ({steps})"
    if happened.get("resumed"):
        return "stub restarted and resumed"
    return f"stub {'restarted' if happened['call'] else 'started'} ({steps})"


def ending(happened: dict[str, Any]) -> str:
    return f"{ENDINGS.get(happened.get('how', ''), 'ended')} after {happened.get('seconds', 0):g} s"
