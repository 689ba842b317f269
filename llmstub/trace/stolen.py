"""Tool steps that a side call took, so that the call they were meant for never got them."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from llmstub.log.entry import LogEntry


def is_suspect(entry: LogEntry) -> bool:
    """Whether a call with no tools played a step that calls one."""
    has_calls = entry.step and ("tool" in entry.step or "tools" in entry.step)
    if entry.position is None or not has_calls:
        return False
    findings = (*entry.problems, *entry.warnings, *entry.waived)
    if not any(finding["code"] == "tool_not_offered" for finding in findings):
        return False
    return entry.conversation is not None and not entry.conversation.tools


def stolen_steps(
    suspects: list[LogEntry], read_entries: Callable[[], Iterable[LogEntry]]
) -> Iterator[dict[str, Any]]:
    """A problem for each suspect whose tool another call offers."""
    if not suspects:
        return
    offered_by: dict[str, int] = {}
    names = {name for suspect in suspects for name in _called(suspect)}
    for entry in read_entries():
        for name in names - offered_by.keys():
            if entry.conversation and entry.conversation.offers(name):
                offered_by[name] = entry.call
    for suspect in suspects:
        name = next((name for name in _called(suspect) if name in offered_by), "")
        if name:
            message = (
                f"This call offers no tools, but took step {(suspect.index or 0) + 1}, which calls "
                f"{name!r} and was meant for a call like {offered_by[name]}. "
                "Answer such side calls with --side-calls, or with a rule."
            )
            yield {"call": suspect.call, "code": "step_stolen", "message": message}


def _called(entry: LogEntry) -> list[str]:
    step = entry.step or {}
    return [str(call.get("tool")) for call in step.get("tools") or [step]]
