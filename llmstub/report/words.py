"""The few words that the console, the transcript and the page all use."""

from typing import Any

from llmstub.core.text import count, shorten
from llmstub.script.resolved import ResolvedStep
from llmstub.script.schema import Step

ENDINGS = {
    "answered": "answered",
    "client_left": "the client hung up",
    "dropped": "dropped when the stub stopped",
}


def manner(step: Step) -> str:
    """All that a step does beside its answer: waits, errors and faults."""
    words = [] if step.hang is None else [f"hang {step.hang:g} s"]
    keys = {"hold": step.hold, "status": step.status, "error": step.error, "fault": step.fault}
    words += [f"{key} {value}" for key, value in keys.items() if value is not None]
    if step.after is not None and words:
        words[-1] += f" after {count(step.after, 'piece')}"
    if step.finish_reason:
        words.append(f"finish_reason {step.finish_reason}")
    if step.refusal is not None:
        words.append("refusal")
    return ", ".join(words)


def step(resolved: ResolvedStep) -> str:
    """A played step on one line."""
    answer = resolved.answer
    words = [manner(resolved.step)]
    if answer.text:
        words.append(f"reply {shorten(answer.text, 100)}")
    words += [f"tool {call.name} {shorten(call.arguments, 100)}" for call in answer.calls[:5]]
    return ", ".join(filter(None, words)) or "an empty reply"


def event(happened: dict[str, Any]) -> str:
    kind = happened.get("event")
    if kind == "route_unknown":
        return f"{happened.get('request')} got a 404"
    if kind == "effect":
        key = f" with the key {happened['key']}" if happened.get("key") else ""
        return shorten(f"effect {happened.get('name')}{key} {happened.get('text')}".rstrip(), 300)
    if kind == "kill":
        how = f"{happened.get('signal')} sent" if happened.get("was_running") else "it had ended"
        return f"crash test at {happened.get('point')}: {how}"
    if kind == "restart":
        return "started again"
    if kind in ("finding", "warning"):
        return f"{kind} {happened.get('code')}: {happened.get('message')}"
    steps = count(happened.get("steps", 0), "step")
    if happened.get("event") == "load":
        return f"script loaded ({steps})"
    if happened.get("resumed"):
        return "stub restarted and resumed"
    return f"stub {'restarted' if happened['call'] else 'started'} ({steps})"


def ending(happened: dict[str, Any]) -> str:
    return f"{ENDINGS.get(happened.get('how', ''), 'ended')} after {happened.get('seconds', 0):g} s"
