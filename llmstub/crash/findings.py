"""What a crash test can find, and what usually causes it. docs/crashtest.md has a row for each."""

from collections.abc import Iterable

from llmstub.core.kinds import PROVIDER_CODES, Finding
from llmstub.core.text import one_line

FINDINGS = {
    "exit_failed": "state that is written in place, half a line or a stale lock",
    "timed_out": "waiting for a lock or a reply of the killed run",
    "messages_lost": "saving the history late, or not reading all of it back",
    "messages_duplicated": "adding the input on every start or retry",
    "answer_altered": "saving only a part of an answer, or keeping a broken one's text",
    "settings_changed": "rebuilding the agent from defaults on resuming",
    "effect_repeated": "running a tool again without an idempotency key that was saved first",
    "effect_missing": "saving a tool's success before it has run",
    "effect_altered": "saving only a part of a tool's arguments, or making them anew on resuming",
    "effect_after_cancel": "running the tools that are queued without looking for a cancel",
    "key_reused": "a key that is made from too little, such as the conversation's id alone",
    "script_unfinished": "taking an interrupted task for a finished one",
    "verify_failed": "a tool that ran twice, or not at all",
    "point_not_reached": "state outside $LLMSTUB_WORKDIR, or a race",
    "never_called": "a client that does not read the base URL variables",
    "requests_missing": "a full disk",
    "state_leaked": "state that is shared between runs, and not kept under $LLMSTUB_RUN_ID",
    "effects_unseen": "a tool that reaches its service directly",
    "saves_unseen": "state in a store that no --backend names",
}
WARNINGS = {
    "messages_changed": "context that is made anew on resuming",
    "effect_skipped": "reporting an interrupted tool rather than running it again",
    "effect_added": "tidying up or reporting, in a turn that was cancelled or given up",
    "gave_up": "a job that a 400 has failed for good, or else state that can no longer be read",
    "steps_skipped": "a sub-agent that is not resumed",
    "work_repeated": "a kill between an answer and its save, which only costs a call",
}
# A provider's refusal that a crash leads to has a usual cause too.
_REFUSALS = {
    "tool_call_unanswered": "resuming with no result for the tool that was running",
    "tool_result_orphaned": "saving a result without its call",
    "reasoning_orphaned": "saving the items of an answer one at a time",
    "reasoning_missing": "saving an answer's calls or text without its reasoning",
    "reasoning_altered": "trimming or encoding reasoning anew when it is saved",
    "signature_missing": "saving an answer without its signature",
}

# After these harms, a finding has another cause than after a kill.
_OF_MOMENT = {
    "overlap": {
        "effect_repeated": "two copies that work on one session, with no lock or lease",
        "work_repeated": "a second copy that asks what the first was asking",
    },
    "cancel": {"tool_call_unanswered": "leaving a call with no result when it is cancelled"},
    "rejected": {
        "effect_repeated": "a retry of the whole workflow, with its tools",
        "timed_out": "waiting for a job that has failed",
    },
}

CODES = (*FINDINGS, *WARNINGS)


def finding(code: str, message: str) -> Finding:
    return {"code": code, "message": one_line(message.strip())}


def first_of_each_code(findings: Iterable[Finding]) -> list[Finding]:
    first: dict[str, Finding] = {}
    for each in findings:
        first.setdefault(each["code"], each)
    return list(first.values())


def with_causes(findings: list[Finding], moment: str = "") -> list[Finding]:
    """One finding can make another's usual cause unlikely."""
    causes = FINDINGS | WARNINGS | _REFUSALS
    codes = {found["code"] for found in findings}
    if not codes.isdisjoint(PROVIDER_CODES):
        causes["exit_failed"] = causes["script_unfinished"] = "a request that was refused"
    if "effect_repeated" in codes:
        causes["work_repeated"] = "a kill between an answer and its save"
    causes |= _OF_MOMENT.get(moment, {})
    return [_with_cause(found, causes.get(found["code"])) for found in findings]


def _with_cause(found: Finding, cause: str | None) -> Finding:
    if cause is None:
        return found
    return finding(found["code"], f"{found['message']} The usual cause is {cause}.")
