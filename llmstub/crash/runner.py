"""A whole crash test: two unharmed runs, and then each point."""

import os
import shlex
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

from llmstub.core import kinds
from llmstub.core.errors import UsageError
from llmstub.core.kinds import Finding
from llmstub.core.text import count, quote, shorten
from llmstub.crash import judge, pairs, points
from llmstub.crash.attempt import Attempt
from llmstub.crash.findings import WARNINGS, finding, first_of_each_code, with_causes
from llmstub.crash.habits import Habits
from llmstub.crash.placing import Oracle
from llmstub.crash.points import UNHARMED, USUAL_SAVES, Boundary, Passed, Point
from llmstub.crash.results import CrashResult, RunResult, junit, report
from llmstub.crash.run import Run
from llmstub.crash.saves import CannotWatch
from llmstub.crash.trial import Trial
from llmstub.log.files import DEFAULT_DIR
from llmstub.log.source import LocalSource
from llmstub.testing.run import ending_signals
from llmstub.trace.check import Demands, check_source

# With one of these in a failed unharmed run, the script is the likelier cause.
_SCRIPT_CODES = (
    "expect_failed",
    "expect_unreached",
    "rule_unplayed",
    "capture_failed",
    "auto_failed",
    "script_spent",
    "history_unseen",
    "tool_not_offered",
    "arguments_invalid",
    "answer_impossible",
)
_FURTHER_HARMS = {
    "faults": "failed calls",
    "twice": "a second kill",
    "overlap": "two copies",
    "cancel": "a cancel",
}
_TRIES_TO_REACH = 3
_FAILS_UNHARMED = "The command fails without being killed."


def run_trial(trial: Trial, say: Callable[[str], None] | None) -> CrashResult:
    """``say`` gets a few lines for each run as it ends.

    Every run is in a worker thread, so that an interrupt here can have them all end in order.
    """
    pool = ThreadPoolExecutor(trial.jobs + 1, thread_name_prefix="llmstub-crashtest")
    with _interrupted_once(trial):
        try:
            result = pool.submit(_CrashTest(trial, say, pool).run).result()
        finally:
            trial.interrupted.set()
            pool.shutdown(cancel_futures=True)
    if trial.junit:
        trial.junit.write([junit(result)])
    if trial.report:
        trial.report.write([report(result, trial.settings.name)])
    return result


@contextmanager
def _interrupted_once(trial: Trial) -> Iterator[None]:
    """Any of these signals ends the test, and a second one must not cut the killing short.

    With a handler here, the agent also does not ignore SIGINT, as it would after a shell's ``&``.
    """

    def interrupt(*_: object) -> None:
        if not trial.interrupted.is_set():
            trial.interrupted.set()
            raise KeyboardInterrupt

    with ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            for number in ending_signals():
                undo.callback(
                    signal.signal, number, signal.signal(number, interrupt) or signal.SIG_DFL
                )
        elif trial.coverage.has("cancel") and signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
            message = "This process ignores SIGINT, and so would the agent."
            raise UsageError(message, "Call crashtest() from the main thread.")
        yield


class _Outcome(NamedTuple):
    verdict: RunResult
    recovery: list[Passed]


class _CrashTest:
    def __init__(
        self, trial: Trial, say: Callable[[str], None] | None, pool: ThreadPoolExecutor
    ) -> None:
        self._trial = trial
        self._say = say or (lambda _: None)
        self._pool = pool
        self._watches = trial.coverage.needs_saves
        self._unwatched = ""
        """Why saves are not watched, though they were to be."""
        self._start_up = 0.0
        self._result = CrashResult()

    def run(self) -> CrashResult:
        result = self._result
        first = self._first_run()
        if not self._passes(first, self._failures(first), _FAILS_UNHARMED):
            return result
        first.backends.check_used()
        oracle = Oracle(first.run)
        second = self._unharmed("control", oracle)
        habits = Habits(oracle, second.run)
        found = self._failures(second, judge.unplayed_steps(habits, second.run))
        self._find(habits.effects.leaks())
        if found:
            self._passes(second, found, "The command passed once, but fails when it is run again.")
            result.hint = (
                "Does it keep state outside $LLMSTUB_WORKDIR? --home moves HOME there. In a store, "
                f"keep it under $LLMSTUB_RUN_ID. Its output is in {second.output}."
            )
            return result
        reused = [found for run in habits.runs for found in habits.effects.reused_keys(run)]
        if not self._passes(second, with_causes(self._unwaived(reused)), _FAILS_UNHARMED):
            return result
        coverage, saves = self._trial.coverage, (first.saves(), second.saves())
        chosen, saves_left_out = points.choose(habits.runs, saves, coverage)
        if coverage.has("overlap"):
            self._start_up = self._longest_start_up(habits, first, second)
        self._find(self._unseen_effects(first.run))
        self._find(self._unseen_saves(chosen, first.blind_spot))
        self._note_what_is_unchecked(habits)
        recoveries = self._try_points(habits, chosen)
        all_pairs = pairs.choose_pairs(recoveries, saves[0], coverage) if coverage.twice else []
        sample = all_pairs[: self._sample_size(chosen)]
        self._try_points(habits, sorted(sample, key=lambda pair: chosen.index(Point(pair[:1]))))
        result.not_tried = list(self._not_tried(saves_left_out, len(all_pairs) - len(sample)))
        self._conclude()
        return result

    def _conclude(self) -> None:
        result = self._result
        if result.not_reached:
            missed = count(len(result.not_reached), "point")
            result.notes.append(f"{missed} came in an earlier run but not again, so was not tried.")
        if failed := [point for point in result.points if not point.ok]:
            result.error = f"{len(failed)} of {count(len(result.points), 'crash point')} failed."
            files = failed[0].files
            is_elsewhere = files.dir != os.path.abspath(DEFAULT_DIR)
            where = f" --dir {shlex.quote(files.dir)}" if is_elsewhere else ""
            result.hint = (
                f"Rerun one with --at {shlex.quote(failed[0].at)}, and read it with "
                f"`llmstub sink show --name {files.name}{where}`."
            )
        if result.findings:
            codes = [found["code"] for found in result.findings]
            sentences = [result.error, *(found["message"] for found in result.findings)]
            result.error = "\n".join(filter(None, sentences))
            result.hint = result.hint or f"If that is meant: --allow {' --allow '.join(codes)}."

    # The whole test

    def _find(self, found: Iterable[Finding]) -> None:
        """What is waived is still said."""
        for each in with_causes(first_of_each_code(found)):
            if each["code"] in self._trial.allow:
                self._result.notes.append(each["message"])
            else:
                self._result.findings.append(each)

    def _unwaived(self, found: Iterable[Finding]) -> list[Finding]:
        return [each for each in found if each["code"] not in (*self._trial.allow, *WARNINGS)]

    def _unseen_effects(self, run: Run) -> Iterator[Finding]:
        calls = (call for step in run.steps for call in step.turn.answer.calls)
        tool = next((call.name for call in calls if call.name != "finish"), None)
        if tool and not (run.effects or self._trial.verify or self._trial.script.effects == {}):
            yield finding(
                "effects_unseen",
                f"No effect was seen, though the tool {quote(tool, 80)} was called. So a tool that "
                "runs twice or not at all would pass. Name its service with --backend, have it "
                "POST to $LLMSTUB_EFFECTS_URL/NAME, or give --verify. If it has no effect, put "
                "`effects: {}` in the script.",
            )

    def _unseen_saves(self, chosen: list[Point], blind_spot: str) -> Iterator[Finding]:
        coverage = self._trial.coverage
        if coverage.at or coverage.saves == 0:
            return
        if self._unwatched or blind_spot:
            why = self._unwatched or f"Some saves could not be watched: {blind_spot}."
        elif any(point[0].of in ("save", "commit") for point in chosen):
            return
        elif coverage.saves_in:
            why = "No save to a file of --saves-in came in both unharmed runs."
        else:
            why = "No save in $LLMSTUB_WORKDIR or a --backend came in both unharmed runs."
        unchecked = "So a kill between two saves was not tried. --saves 0 does without."
        yield finding("saves_unseen", f"{why} {unchecked}")

    # The unharmed runs

    def _first_run(self) -> Attempt:
        """The run that becomes the oracle. If it fails, the likely remedies are tried."""
        try:
            attempt = self._unharmed()
        except CannotWatch as error:
            coverage = self._trial.coverage
            if coverage.at or coverage.saves_in or coverage.saves != USUAL_SAVES:
                raise
            self._unwatched = error.message
            self._watches = False
            attempt = self._unharmed()
        if self._watches and any(
            found["code"] == "exit_failed" for found in self._failures(attempt)
        ):
            self._watches = False
            again = self._unharmed("unwatched")
            if not self._failures(again):
                self._unwatched = (
                    "The command failed while its saves were watched, as one that uses sudo does, "
                    "and passed without."
                )
                return again
        return attempt

    def _unharmed(self, label: str = "unharmed", oracle: Oracle | None = None) -> Attempt:
        return Attempt(self._trial, label, oracle).make(watched=[0] if self._watches else [])

    def _longest_start_up(self, habits: Habits, *unharmed: Attempt) -> float:
        """A second copy resumes, which may take longer than to begin. So a resume is timed too."""
        point = Point([Boundary(len(habits.runs[0].steps) - 1, "waiting")])
        resumed = Attempt(self._trial, "resumed", habits.oracle, habits, point).make(watched=())
        return max(time for each in (*unharmed, resumed) for time in each.harms.start_ups.values())

    def _failures(self, attempt: Attempt, more: Iterable[Finding] = ()) -> list[Finding]:
        run = attempt.run
        found = [*judge.failures(run), *more]
        if run.steps and not found:
            checked = check_source(LocalSource(attempt.files), None, Demands())
            found += [finding(each["code"], each["message"]) for each in checked.problems]
            # The judge has counted the effects, without those of --setup.
            found = [each for each in found if each["code"] != "effect_count"]
        found = self._unwaived(found)
        if not run.calls:
            found.append(finding("never_called", "It never called the stub."))
        elif not run.steps:
            found.append(finding("never_called", "No call played a step, so there is no point."))
        return found

    def _passes(self, attempt: Attempt, found: list[Finding], error: str) -> bool:
        verdict = self._verdict(attempt, UNHARMED, found)
        self._result.unharmed_runs.append(verdict)
        self._say(verdict.progress(""))
        if not verdict.ok:
            messages = " ".join(each["message"] for each in verdict.findings)
            self._result.unharmed = verdict
            self._result.error = f"{error} {messages}"
            cause = self._likelier_cause(attempt.run, found)
            self._result.hint = f"{cause} Its output is in {attempt.output}."
        return verdict.ok

    def _likelier_cause(self, run: Run, failures: list[Finding]) -> str:
        script = "The script is the likelier cause."
        for found in (*failures, *judge.warnings_of(run)):
            if found["code"] in _SCRIPT_CODES:
                return f"{script} {found['message']}"
        if run.calls and not run.steps and not any(line.problems for line in run.lines):
            return f"{script} Its rules, or --side-calls, took every call."
        if run.steps and not run.steps[-1].gives_answer:
            return f"{script} The last step that was played is an error or a fault."
        notes = list(self._trial.script.notes())
        if notes and len(run.steps) > self._trial.script.length + 1:
            return f"{script} {notes[0]}"
        if not run.calls:
            return (
                "The agent is the likelier cause. Does it start, and read the base URL variables?"
            )
        return "The agent is the likelier cause, as the script fitted every call."

    def _note_what_is_unchecked(self, habits: Habits) -> None:
        notes = self._result.notes
        run, second = habits.runs
        noise = points.noise_of(habits.runs)
        if varying := {each.statement for each in second.commits if each.identity in noise}:
            notes.append(
                "These commits gave no point, as their number differs between the unharmed runs: "
                f"{shorten('; '.join(sorted(varying)), 300)}."
            )
        if self._trial.coverage.has("cancel") and self._trial.verify and not run.effects:
            notes.append("No effect was seen, so a tool that runs after a cancel would not be.")
        for found in first_of_each_code(judge.warnings_of(run)):
            unchecked = ""
            if found["code"] in kinds.PROVIDER_CODES:
                unchecked = ", so it is no finding at any point"
            notes.append(f"The unharmed run has {found['code']}{unchecked}. {found['message']}")

    def _not_tried(self, saves_left_out: int, pairs_left_out: int) -> Iterator[str]:
        coverage = self._trial.coverage
        if coverage.at:
            yield "all other points (leave out --at)"
        elif coverage.saves == 0 or coverage.saves_in:
            flag = "--saves-in" if coverage.saves else "--saves"
            yield f"{'other ' if coverage.saves else ''}saves (leave out {flag})"
        if saves_left_out and coverage.saves:
            yield f"{count(saves_left_out, 'further save')} (--saves all)"
        if pairs_left_out:
            yield f"{count(pairs_left_out, 'further pair')} (--pairs all)"
        for flag, harm in _FURTHER_HARMS.items():
            if not (coverage.at or getattr(coverage, flag)):
                yield f"{harm} (--{flag})"

    # The points

    def _sample_size(self, chosen: list[Point]) -> int:
        """A pair takes three starts and a point two, so half as many take less time than those."""
        coverage = self._trial.coverage
        if coverage.pairs is not None:
            return coverage.pairs
        return USUAL_SAVES if coverage.at else sum(each[0].harm == "kill" for each in chosen) // 2

    def _try_points(self, habits: Habits, chosen: list[Point]) -> dict[Boundary, list[Passed]]:
        """Returns the recovery from each single kill that passed."""
        recoveries = {}
        outcomes = self._pool.map(partial(self._try_point, habits), chosen)
        for done, (point, outcome) in enumerate(zip(chosen, outcomes, strict=True), 1):
            if outcome is None:
                self._result.not_reached.append(point)
                continue
            self._result.points.append(outcome.verdict)
            self._say(outcome.verdict.progress(f"[{done}/{len(chosen)}]"))
            if outcome.verdict.ok and _is_one_kill(point):
                recoveries[point[0]] = outcome.recovery
        return recoveries

    def _try_point(self, habits: Habits, point: Point) -> _Outcome | None:
        """The first with a finding, or else the last. It is None if none was reached."""
        outcome = None
        for _ in range(self._trial.repeat):
            outcome = self._try_once(habits, point) or outcome
            if outcome and not outcome.verdict.ok:
                break
        return outcome

    def _try_once(self, habits: Habits, point: Point) -> _Outcome | None:
        coverage, watched = self._trial.coverage, point.watched_lives
        if coverage.twice and self._watches and _is_one_kill(point):
            watched.add(1)
        is_asked_for = point in coverage.at
        # A sample has other pairs to spend its time on.
        is_retried = point.may_vary and (is_asked_for or len(point) == 1)
        for _ in range(_TRIES_TO_REACH if is_retried else 1):
            attempt = Attempt(self._trial, point.label, habits.oracle, habits, point)
            if attempt.make(watched, self._start_up).is_reached:
                break
        recovery = pairs.recovery(next(iter(attempt.harms.trails[1:]), ()))
        if not attempt.is_reached and point.may_vary and not is_asked_for:
            return None
        missed_second_kill = attempt.harms.reached and not attempt.is_reached
        if missed_second_kill and not any(judge.failures(attempt.run)):
            raise _no_such_pair(point, recovery)
        found = with_causes(list(judge.judge(habits, attempt.run)), point[0].moment)
        kept = [each for each in found if each["code"] not in self._trial.allow]
        return _Outcome(self._verdict(attempt, point, kept), recovery)

    def _verdict(self, attempt: Attempt, point: Point, found: list[Finding]) -> RunResult:
        if attempt.teardown_failure and attempt.teardown_failure not in self._result.notes:
            self._result.notes.append(attempt.teardown_failure)
        kept = first_of_each_code(found)
        findings = [each for each in kept if each["code"] not in WARNINGS]
        warnings = [each for each in kept if each["code"] in WARNINGS]
        for event, group in (("finding", findings), ("warning", warnings)):
            for each in group:
                attempt.writer.note(event, len(attempt.run.lines), **each)
        return RunResult(point, findings, warnings, attempt.files, attempt.output, attempt.seconds)


def _is_one_kill(point: Point) -> bool:
    return len(point) == 1 and point[0].harm == "kill"


def _no_such_pair(point: Point, recovery: list[Passed]) -> UsageError:
    first, second = point
    there = shorten(", ".join(map(str, pairs.boundaries_of(recovery))), 400)
    message = (
        f"There is no point {point}: after a kill at {first}, the command does not come to "
        f"{second} before its next answer."
    )
    return UsageError(message, f"It comes to {there}." if there else "--twice lists the pairs.")
