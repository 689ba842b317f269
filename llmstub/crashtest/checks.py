"""The findings that the calls before and after a kill give. These are pure functions."""

from collections.abc import Iterator

from llmstub.core import kinds
from llmstub.core.kinds import Finding
from llmstub.script.resolved import logged_step
from llmstub.sink import diff
from llmstub.sink.entry import LogEntry


def judge(before: list[LogEntry], after: list[LogEntry]) -> Iterator[Finding]:
    yield from _refusals(before + after)
    yield from _damage(before, after)
    yield from _tools_lost(before, after)


def _finding(code: str, message: str) -> Finding:
    return {"code": code, "message": message}


def _refusals(requests: list[LogEntry]) -> Iterator[Finding]:
    for request in requests:
        refused = (found for found in request.warnings if found["code"] in kinds.PROVIDER_CODES)
        for found in (*request.problems, *refused):
            yield _finding(found["code"], f"Call {request.call}: {found['message']}")


def _damage(before: list[LogEntry], after: list[LogEntry]) -> Iterator[Finding]:
    last = next((request for request in reversed(before) if request.is_turn), None)
    first = next((request for request in after if request.is_turn), None)
    if not (last and last.conversation and first and first.conversation):
        return
    changes = diff.compare(last, first)
    between = f"From call {last.call} to call {first.call}"
    if changes.system and not changes.system[1] and not changes.partial:
        yield _finding("messages_lost", f"{between} it lost the system prompt.")
    if not changes.partial and (changes.lost or changes.changed):
        yield _finding("messages_lost", f"{between} {diff.losses(changes)}.")
    elif changes.partial and first.conversation.turn < last.conversation.turn:
        yield _finding("messages_lost", f"{between} it went back to an earlier turn.")
    # What earlier calls left with the provider is part of this one too.
    held = [request for request in before if request.is_turn and first.conversation.partial]
    try:
        for repeats in (changes, *(diff.compare(request, first) for request in held)):
            repeats.expect_no_duplicates()
    except AssertionError as error:
        yield _finding("messages_duplicated", str(error))


def _tools_lost(before: list[LogEntry], after: list[LogEntry]) -> Iterator[Finding]:
    conversations = [entry.conversation for entry in before if entry.conversation]
    for entry in after:
        for call in logged_step(entry.step).answer.calls:
            was_offered = any(conversation.offers(call.name) for conversation in conversations)
            if was_offered and entry.conversation and not entry.conversation.offers(call.name):
                message = f"Call {entry.call} no longer offers {call.name}."
                yield _finding("tool_not_offered", message)
