"""The few words that the console and the views of a run all use."""

from typing import TYPE_CHECKING, Any

from llmstub.core import jsontext
from llmstub.core.text import count, shorten
from llmstub.script.model import ResolvedStep
from llmstub.script.schema import Step

if TYPE_CHECKING:
    from llmstub.trace.diff import Diff
    from llmstub.trace.model import Turn

ENDINGS = {
    "answered": "answered",
    "client_left": "the client hung up",
    "dropped": "dropped when the stub stopped",
}
FAULTS = {
    "reset": "the connection was reset",
    "cut": "the connection was cut",
    "truncate": "the body ended too soon",
    "malformed": "what came next was not JSON",
    "empty": "with an empty body",
    "error_in_200": "with an error in place of the answer",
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


def manner_of(turn: "Turn") -> str:
    status = "" if turn.status == 200 else f"status {turn.status}"
    return manner(turn.step) or status or turn.errand or ""


def about(turn: "Turn") -> str:
    """How a call stands to those before it."""
    facts = [f"agent {turn.agent}"] if turn.agent else []
    if turn.conversation is None:
        facts.append("side call")
    if turn.is_retry:
        facts.append(f"the same messages as call {turn.follows}")
    elif turn.follows is not None:
        facts.append(f"{turn.kept} kept from call {turn.follows}")
    elif turn.conversation and turn.conversation > 1:
        facts.append(f"starts conversation {turn.conversation}")
    return ", ".join(facts)


def notes(diff: "Diff") -> list[str]:
    """What changed beside the messages."""

    def value(given: Any) -> str:
        return "unset" if given is None else shorten(jsontext.dumps(given), 100)

    said = [f"tools {how}: {', '.join(names)}" for how, names in diff.tools.items()]
    said += [f"{key}: {value(old)} → {value(new)}" for key, (old, new) in diff.parameters.items()]
    if diff.reordered:
        said.append("the kept messages are in another order")
    if diff.partial:
        said.append("the history is left with the provider, so only this call's own input is seen")
    return said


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
    if kind == "removed":
        return "lines were removed from the log"
    if kind == "restart":
        return "started again"
    if kind in ("finding", "warning"):
        return f"{kind} {happened.get('code')}: {happened.get('message')}"
    steps = count(happened.get("steps", 0), "step")
    if kind == "load":
        return f"script loaded ({steps})"
    if happened.get("resumed"):
        return "stub restarted and resumed"
    return f"stub {'restarted' if happened['call'] else 'started'} ({steps})"


def ending(happened: dict[str, Any]) -> str:
    return f"{ENDINGS.get(happened.get('how', ''), 'ended')} after {happened.get('seconds', 0):g} s"
