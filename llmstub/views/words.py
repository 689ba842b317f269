"""The few words that the console and the views of a run all use."""

from typing import TYPE_CHECKING

from llmstub.core import jsontext
from llmstub.core.answer import Answer
from llmstub.core.text import count, shorten
from llmstub.script.model import ResolvedStep
from llmstub.script.schema import Step

if TYPE_CHECKING:
    from llmstub.log.state import Event
    from llmstub.trace.diff import Diff
    from llmstub.trace.turn import Turn

ENDINGS = {
    "answered": "answered",
    "client_left": "the client hung up",
    "dropped": "dropped when the stub stopped",
    "lost": "lost when the stub was killed",
}
FAULTS = {
    "reset": "the connection was reset",
    "cut": "the connection was cut",
    "truncate": "the body ended too soon",
    "malformed": "what came next was not JSON",
    "empty": "with an empty body",
    "error_in_200": "with an error in place of the answer",
}
_HARMS = {"cancel": "SIGINT sent", "overlap": "the first copy is held, and a second started"}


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
    """What it was to get beside an answer, whether or not it did."""
    return manner(turn.step) or turn.line.reason or turn.errand or ""


def status_of(turn: "Turn") -> str:
    """That of a call that went wrong, if it was sent."""
    return str(turn.status) if turn.status and turn.fails else ""


def played(turn: "Turn") -> str:
    """Which step or rule a call got, as ``step 2``."""
    if turn.line.rule is not None:
        return f"rule {turn.line.rule + 1}"
    return "" if turn.line.index is None else f"step {turn.line.index + 1}"


def about(turn: "Turn") -> str:
    """How a call stands to those before it."""
    facts = [f"agent {turn.line.agent}"] if turn.line.agent else []
    if turn.line.sender:
        facts.append(turn.line.sender)
    if turn.conversation is None:
        facts.append("side call")
    if turn.follows and turn.is_retry:
        facts.append(f"the same messages as call {turn.follows.call}")
    elif turn.follows:
        facts.append(f"{turn.kept} kept from call {turn.follows.call}")
    elif turn.conversation and turn.conversation > 1:
        facts.append(f"starts conversation {turn.conversation}")
    return ", ".join(facts)


def notes_on(turn: "Turn") -> list[str]:
    if not turn.follows:
        return []
    said = notes(turn.tool_changes, turn)
    if turn.drops_answer:
        said.append(f"the answer to call {turn.follows.call} is not sent back")
    return said


def notes(tools: dict[str, list[str]], diff: "Diff | Turn") -> list[str]:
    """What changed beside the messages."""
    said = [f"tools {how}: {', '.join(names)}" for how, names in tools.items()]
    for key, (old, new) in diff.parameters.items():
        said.append(f"{key}: {jsontext.brief(old)} → {jsontext.brief(new)}")
    if diff.reordered:
        said.append("the kept messages are in another order")
    if diff.partial:
        said.append("the history is left with the provider, so only this call's own input is seen")
    return said


def ended(turn: "Turn") -> str:
    """How a call ended, unless it was simply answered at once."""
    ending = turn.ending
    if ending is None:
        return "" if turn.is_delivered else f"not yet, as far as the log says{_if_paced(turn)}"
    said = ENDINGS.get(ending.get("how", ""), "ended")
    if ending.get("how") == "lost":
        said += _if_paced(turn)
    else:
        said += f" after {ending.get('seconds', 0):g} s"
    if not turn.is_delivered:
        return f"{said}, partway through the answer" if ending.get("bytes") else said
    return FAULTS.get(turn.step.fault or "", "with an error") if turn.fails else said


def _if_paced(turn: "Turn") -> str:
    """The log hears of a paced stream only when that ends or stalls."""
    return "; more of the answer may have been sent" if turn.step.tps else ""


def unsent(turn: "Turn") -> Answer | None:
    """The whole answer, if the agent got less."""
    has_answer = turn.answer.text or turn.answer.calls
    return turn.answer if has_answer and not turn.is_answered else None


def step(resolved: ResolvedStep) -> str:
    """A played step on one line."""
    answer = resolved.answer
    words = [manner(resolved.step)]
    if answer.text:
        words.append(f"reply {shorten(answer.text, 100)}")
    words += [f"tool {call.name} {shorten(call.arguments, 100)}" for call in answer.calls[:5]]
    return ", ".join(filter(None, words)) or "an empty reply"


def event(happened: "Event", longest: int = 300) -> str:
    """It is empty for one that is not worth a line."""
    kind = happened.get("event")
    if kind in ("crashtest", "outcome") or (kind == "exit" and happened["code"] == 0):
        return ""
    if kind == "exit":
        how = "was killed" if happened["code"] is None else f"exited with code {happened['code']}"
        return f"{happened['who'].lower()} {how}"
    if kind == "verdict":
        return f"llmstub run: {happened['words']}"
    if kind == "verify":
        return f"--verify {happened['how']}"
    by = f"{happened['sender']}: " if happened.get("sender") else ""
    if kind == "route_unknown":
        return f"{happened.get('request')} got a 404"
    if kind == "commit":
        return f"{by}commit to {happened['backend']}: {happened['statement']}"
    if kind in ("effect", "refusal"):
        what = "effect" if kind == "effect" else "refused effect"
        key = f" with the key {happened['key']}" if happened.get("key") else ""
        return shorten(
            f"{by}{what} {happened.get('name')}{key} {happened.get('text')}".rstrip(), longest
        )
    if kind == "kill":
        how = f"{happened.get('signal')} sent" if happened.get("was_running") else "it had ended"
        return f"crash test at {happened.get('point')}: {how}"
    if kind in _HARMS:
        return f"crash test at {happened['point']}: {_HARMS[kind]}"
    if kind == "release":
        return "the first copy goes on"
    if kind == "removed":
        return "lines were removed from the log"
    if kind == "restart":
        return "started a third time" if happened.get("life") == 3 else "started again"
    if kind in ("finding", "warning"):
        return f"{kind} {happened.get('code')}: {happened.get('message')}"
    steps = count(happened.get("steps", 0), "step")
    if kind == "load":
        return f"script loaded ({steps})"
    if happened.get("resumed"):
        return "stub restarted and resumed"
    return f"stub {'restarted' if happened['call'] else 'started'} ({steps})"
