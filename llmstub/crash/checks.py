"""Judging a run by the unharmed ones. Everything here is a pure function of what was recorded."""

from collections.abc import Iterator

from llmstub.core import kinds
from llmstub.core.kinds import Finding
from llmstub.core.text import count
from llmstub.crash import check_answers, check_effects, check_messages, check_settings
from llmstub.crash.comparison import Comparison
from llmstub.crash.findings import finding
from llmstub.crash.oracle import Oracle
from llmstub.crash.recording import RecordedCall, Recording


def judge(oracle: Oracle, run: Recording) -> Iterator[Finding]:
    """Findings and warnings, which their codes tell apart."""
    yield from run.problems
    unharmed_codes = {warning["code"] for other in oracle.runs for warning in other.warnings}
    for warning in run.warnings:
        if warning["code"] in kinds.PROVIDER_CODES and warning["code"] not in unharmed_codes:
            yield warning
    for call in run.steps:
        if call.is_after_harm and call.twin:
            yield from _judge_call(Comparison(oracle, run, call, call.twin))
    yield from check_effects.check(oracle, run)
    yield from unplayed_steps(oracle, run)


def _judge_call(comparison: Comparison) -> Iterator[Finding]:
    losses = list(check_messages.losses(comparison))
    yield from losses
    yield from check_messages.duplicates(comparison)
    has_lost = any(loss["code"] == "messages_lost" for loss in losses)
    yield from check_answers.check(comparison, has_lost)
    yield from check_settings.check(comparison)
    yield from _repeated_work(comparison)


def _repeated_work(comparison: Comparison) -> Iterator[Finding]:
    twin = comparison.twin
    is_final = not comparison.oracle.followers(twin)
    for earlier in comparison.before_harm:
        if earlier.twin is twin and earlier.was_delivered and (twin.answer.calls or is_final):
            what = "tool call" if twin.answer.calls else "last answer"
            message = f"asks again for the {what} that call {earlier.number} got whole."
            yield comparison.finding("work_repeated", message)


def unplayed_steps(oracle: Oracle, run: Recording) -> Iterator[Finding]:
    delivered = {call.twin for call in run.steps if call.was_delivered}
    # A side call that took a tool step could do nothing with it, and need not be made again.
    stolen = oracle.runs[0].stolen_steps
    unplayed = [
        call
        for call in oracle.steps
        if call not in delivered and call.was_delivered and call not in stolen
    ]
    skipped = [call for call in unplayed if _lies_in_interrupted_tool(oracle, run, call)]
    missed = [call for call in unplayed if call not in skipped]
    for code, calls, where in (
        ("script_unfinished", missed, ""),
        ("steps_skipped", skipped, " inside the tool call that was interrupted"),
    ):
        if calls:
            first = calls[0]
            whose = f" of the agent {first.agent}" if first.agent else ""
            message = (
                f"It never got {count(len(calls), 'answer')}{where} that the unharmed run got, "
                f"from step {(first.position or 0) + 1}{whose}."
            )
            yield finding(code, message)


def _lies_in_interrupted_tool(oracle: Oracle, run: Recording, call: RecordedCall) -> bool:
    delivered_before = {c.twin for c in run.steps if c.was_delivered and not c.is_after_harm}
    sent_before = {c.twin for c in run.steps if not c.is_after_harm}
    parent = oracle.caller_of(call)
    while parent and parent not in delivered_before:
        parent = oracle.caller_of(parent)
    return parent is not None and sent_before.isdisjoint(oracle.followers(parent))
