"""A whole crash test: two unharmed runs, and then each point."""

import shlex
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from llmstub.core import kinds
from llmstub.core.conversation import Conversation
from llmstub.core.errors import ScriptError
from llmstub.core.kinds import Finding
from llmstub.core.text import count
from llmstub.crash import checks, points
from llmstub.crash.attempt import Attempt
from llmstub.crash.findings import WARNINGS, finding, with_causes
from llmstub.crash.oracle import Oracle
from llmstub.crash.points import EFFECT_MOMENTS, USUAL_SAVES, Point
from llmstub.crash.recording import Recording
from llmstub.crash.results import CrashResult, RunResult
from llmstub.crash.saves import CannotWatch
from llmstub.crash.sent import Sent
from llmstub.crash.trial import Trial
from llmstub.engine import history
from llmstub.log.source import LocalSource
from llmstub.script import loader
from llmstub.trace.check import Demands, check_source

# This hears of each run as it ends, with how many points are done and how many there are.
Progress = Callable[[RunResult, int, int], None]

# With one of these in a failed unharmed run, the script is the likelier cause.
_SCRIPT_CODES = (
    "expect_failed",
    "capture_failed",
    "auto_failed",
    "script_spent",
    "history_unseen",
    "tool_not_offered",
    "arguments_invalid",
    "answer_impossible",
)
_TRIES_TO_REACH = 3


def crashtest(trial: Trial, progress: Progress) -> CrashResult:
    """Every run is in a worker thread, so that an interrupt here can have them all end in order."""
    pool = ThreadPoolExecutor(trial.jobs + 1, thread_name_prefix="llmstub-crashtest")
    try:
        return pool.submit(_CrashTest(trial, progress, pool).run).result()
    finally:
        trial.cancelled.set()
        pool.shutdown(cancel_futures=True)


class _CrashTest:
    def __init__(self, trial: Trial, progress: Progress, pool: ThreadPoolExecutor) -> None:
        self._trial = trial
        self._progress = progress
        self._pool = pool
        self._watches = trial.coverage.needs_saves
        self._result = CrashResult()

    def run(self) -> CrashResult:
        oracle = self._unharmed_runs()
        if oracle is None:
            return self._result
        chosen, left_out = points.choose(oracle.runs, self._trial.coverage)
        self._note_what_is_unchecked(oracle, left_out)
        result = self._result
        verdicts = self._pool.map(lambda point: self._try_point(oracle, point), chosen)
        for done, (point, verdict) in enumerate(zip(chosen, verdicts, strict=True), 1):
            if verdict is None:
                result.not_reached.append(point)
            else:
                result.points.append(verdict)
                self._progress(verdict, done, len(chosen))
        if result.not_reached:
            missed = count(len(result.not_reached), "point")
            result.notes.append(
                f"{missed} came in both unharmed runs but not again, so was not tried."
            )
        if failed := [point for point in result.points if point.findings]:
            result.error = f"{len(failed)} of {count(len(result.points), 'crash point')} failed."
            result.hint = (
                f"Rerun one with --at {shlex.quote(failed[0].label)}, and read it with "
                f"`llmstub sink show --name {failed[0].name}`."
            )
        return result

    # The unharmed runs

    def _unharmed_runs(self) -> Oracle | None:
        first = self._first_run()
        if not self._passes(first, "The command fails without being killed."):
            return None
        script = self._trial.script

        def quotes_rule(sent: Sent, rule: int) -> bool:
            return history.quotes_rule(script, rule, Conversation("", sent.messages))

        oracle = Oracle(first.recording, quotes_rule)
        second = Attempt(self._trial, "control", oracle, None, self._watches).run()
        second.findings += checks.unplayed_steps(oracle, second.recording)
        if not self._passes(second, "The command passed once, but fails when it is run again."):
            self._result.hint = (
                "Does it keep state outside $LLMSTUB_WORKDIR? --home moves HOME there. "
                f"Its output is in {second.output}."
            )
            return None
        oracle.runs.append(second.recording)
        return oracle

    def _first_run(self) -> Attempt:
        """The run that becomes the oracle. If it fails, the likely remedies are tried."""
        try:
            attempt = self._unharmed(self._trial)
        except CannotWatch as error:
            coverage = self._trial.coverage
            if coverage.only or coverage.saves_in or coverage.saves != USUAL_SAVES:
                raise
            self._result.notes.append(f"{error.message} No saving point was tried.")
            self._watches = False
            attempt = self._unharmed(self._trial)
        has_failed = bool(self._failures(attempt))
        is_stolen = bool(attempt.recording.stolen_steps)
        if (has_failed or is_stolen) and attempt.recording.steps and (by_turn := self._by_turn()):
            again = self._unharmed(by_turn, "by-turn")
            if not self._failures(again):
                self._trial = by_turn
                return again
        if self._watches and any(found["code"] == "exit_failed" for found in attempt.findings):
            self._watches = False
            again = self._unharmed(self._trial, "unwatched")
            if not self._failures(again):
                self._result.notes.append(
                    "The command failed while its saves were watched, as one that uses sudo does, "
                    "and passed without. No saving point was tried."
                )
                return again
        return attempt

    def _unharmed(self, trial: Trial, label: str = "unharmed") -> Attempt:
        return Attempt(trial, label, None, None, self._watches).run()

    def _by_turn(self) -> Trial | None:
        written = self._trial.script.written
        if "advance" not in written:
            with suppress(ScriptError):
                return replace(self._trial, script=loader.from_data(written | {"advance": "turn"}))
        return None

    def _failures(self, attempt: Attempt) -> list[Finding]:
        waived = (*self._trial.allow, *WARNINGS)
        found = attempt.findings + attempt.recording.problems
        if attempt.recording.steps and not found:
            checked = check_source(LocalSource(attempt.writer.files), None, Demands())
            found += [finding(each["code"], each["message"]) for each in checked["problems"]]
        found = [each for each in found if each["code"] not in waived]
        if not attempt.recording.calls:
            found.append(finding("never_called", "It never called the stub."))
        elif not attempt.recording.steps:
            found.append(finding("never_called", "No call played a step, so there is no point."))
        return found

    def _passes(self, attempt: Attempt, error: str) -> bool:
        verdict = self._verdict(attempt, None, self._failures(attempt))
        self._result.unharmed_runs.append(verdict)
        self._progress(verdict, 0, 0)
        if verdict.findings:
            messages = " ".join(found["message"] for found in verdict.findings)
            self._result.unharmed = verdict
            self._result.error = f"{error} {messages}"
            self._result.hint = (
                f"{self._likelier_cause(attempt.recording)} Its output is in {attempt.output}."
            )
        return not verdict.findings

    def _likelier_cause(self, recording: Recording) -> str:
        script = "The script is the likelier cause."
        for found in recording.problems + recording.warnings:
            if found["code"] in _SCRIPT_CODES:
                return f"{script} {found['message']}"
        if recording.calls and not recording.steps and not recording.problems:
            return f"{script} Its rules, or --side-calls, took every call."
        if recording.steps and not recording.steps[-1].gives_answer:
            return f"{script} The last step that was played is an error or a fault."
        notes = list(self._trial.script.notes())
        if notes and len(recording.steps) > self._trial.script.length + 1:
            return f"{script} {notes[0]}"
        if not recording.calls:
            return (
                "The agent is the likelier cause. Does it start, and read the base URL variables?"
            )
        return "The agent is the likelier cause, as the script fitted every call."

    def _note_what_is_unchecked(self, oracle: Oracle, saves_left_out: int) -> None:
        notes, run = self._result.notes, oracle.runs[0]
        if not run.effects:
            notes.append(
                "No effect was seen, so a tool that runs twice or not at all could not be checked. "
                "Have each tool POST to $LLMSTUB_EFFECTS_URL/NAME."
            )
        if self._watches and not run.saves:
            notes.append("Nothing was saved in $LLMSTUB_WORKDIR, so there is no saving point.")
        if saves_left_out:
            notes.append(
                f"{count(saves_left_out, 'further save')} went untried; --saves all tries them."
            )
        for found in _first_of_each_code(run.warnings):
            unchecked = ""
            if found["code"] in kinds.PROVIDER_CODES:
                unchecked = ", so it is no finding at any point"
            notes.append(f"The unharmed run has {found['code']}{unchecked}. {found['message']}")

    # The points

    def _try_point(self, oracle: Oracle, point: Point) -> RunResult | None:
        """The first verdict with a finding, or else the last. It is None if none was reached."""
        verdict = None
        for _ in range(self._trial.repeat):
            verdict = self._try_once(oracle, point) or verdict
            if verdict and verdict.findings:
                break
        return verdict

    def _try_once(self, oracle: Oracle, point: Point) -> RunResult | None:
        # How many saves and effects come between two calls can depend on a race in the agent.
        may_vary = point.moment in ("saving", *EFFECT_MOMENTS)
        for _ in range(_TRIES_TO_REACH if may_vary else 1):
            attempt = Attempt(
                self._trial, point.label, oracle, point, point.moment == "saving"
            ).run()
            if attempt.responder.is_reached:
                break
        found = [*attempt.findings, *checks.judge(oracle, attempt.recording)]
        if not attempt.responder.is_reached:
            if may_vary and not self._trial.coverage.only:
                return None
            found.insert(0, finding("point_not_reached", "The first run never came to this point."))
        return self._verdict(attempt, point, with_causes(found))

    def _verdict(self, attempt: Attempt, point: Point | None, found: list[Finding]) -> RunResult:
        kept = _first_of_each_code(found)
        if point:
            kept = [each for each in kept if each["code"] not in self._trial.allow]
        findings = [each for each in kept if each["code"] not in WARNINGS]
        warnings = [each for each in kept if each["code"] in WARNINGS]
        writer = attempt.writer
        calls = 1 + max((call.number for call in attempt.recording.calls), default=-1)
        for event, group in (("finding", findings), ("warning", warnings)):
            for each in group:
                writer.note(event, calls, **each)
        files = writer.files
        return RunResult(
            point, findings, warnings, files.name, files.log, attempt.output, attempt.seconds
        )


def _first_of_each_code(found: list[Finding]) -> list[Finding]:
    first: dict[str, Finding] = {}
    for each in found:
        first.setdefault(each["code"], each)
    return list(first.values())
