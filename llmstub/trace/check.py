"""``sink check``: whether anything went wrong, also if the agent swallowed the error."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from llmstub.core.cursor import MAIN
from llmstub.core.text import count, one_line
from llmstub.log import awaited
from llmstub.log.effects import miscounted
from llmstub.log.entry import LogEntry
from llmstub.log.reader import Log
from llmstub.log.source import Source
from llmstub.log.state import Event, LoadedScript, Since, State

_MOST_LISTED = 100
_MOST_DESCRIBED = 10

# These problems are about no one call. They have the number of the script's first.
ABOUT_THE_SCRIPT = ("script_unplayed", "rule_unplayed", "expect_unreached", "effect_count")
_UNWAIVABLE = ("regex_too_slow", "too_many_calls", "internal_error")
_WHERE_TO = (
    "Did a cache answer, or is the agent's base URL another? A client that is made before its "
    "variables are set, as at import time, misses the stub."
)


CallFinding = dict[str, Any]
"""A problem or a warning, with the number of its ``call``."""


class Demands(NamedTuple):
    all_played: bool = False
    allow_empty: bool = False
    fail_on_warning: bool = False

    def unless_unscripted(self, script: LoadedScript) -> "Demands":
        """The same, but a script that asks for no call passes with none."""
        return self._replace(allow_empty=self.allow_empty or not script.awaits_calls)


class CheckResult(NamedTuple):
    requests: int
    problems: list[CallFinding]
    warnings: list[CallFinding]
    missing: int
    error: str = ""
    hint: str = ""

    @property
    def ok(self) -> bool:
        return not self.error

    @property
    def failure(self) -> str:
        """Why it failed and, for a problem, how to waive it, as a test reports that."""
        return f"{self.error}\n{self.hint}" if self.problems else self.error

    def with_error(self, error: str, hint: str) -> "CheckResult":
        return self._replace(error=f"{self.error}\n{error}".lstrip(), hint=hint)

    def with_stub(self, name: str, other: "CheckResult") -> "CheckResult":
        """This and the check of another stub, as one."""
        both = self._replace(
            requests=self.requests + other.requests,
            problems=self.problems + other.problems,
            warnings=self.warnings + other.warnings,
        )
        if other.ok:
            return both
        return both.with_error(f"On the stub {name}: {other.error}", other.hint)

    def to_json(self) -> dict[str, Any]:
        """What ``sink check`` prints."""
        keys = {"ok": self.ok, **self._asdict()}
        if self.ok:
            del keys["error"], keys["hint"]
        return keys


def check_source(source: Source, since: Since, demands: Demands) -> CheckResult:
    """Every line is parsed, also those before ``since``, so that damage anywhere is found."""
    source.catch_up()
    log = Log(source, "run" if since is None else since).look()
    first = log.window.call

    def read_entries() -> Iterator[LogEntry]:
        return (entry for entry in Log(source).read() if entry.call >= first)

    return check(log, read_entries, log.events(), demands)


class _Summary:
    """All that the check needs of a log's lines, so that they are read once and not kept."""

    def __init__(self, state: State) -> None:
        self.calls = state.removed.calls
        self.problem_count = 0
        self.problems: list[CallFinding] = []
        self.warnings: list[CallFinding] = []
        self.suspects: list[LogEntry] = []
        self.reached: dict[str, set[int | None]] = defaultdict(set)
        """The positions that each agent of the current script has played."""
        self.played: set[awaited.Place] = set()
        self.has_asked = False
        """Whether a call wanted the current script's answer, unlike an embedding or a side call."""
        self._load = state.script.load
        self._side_call_rule = state.script.side_call_rule

    def add(self, entry: LogEntry) -> None:
        self.calls += 1
        self.problem_count += len(entry.problems)
        self.played.add(awaited.place_of(entry))
        if entry.load == self._load:
            self.reached[entry.agent or MAIN].add(entry.position)
            is_own = entry.step is not None and entry.rule != self._side_call_rule
            self.has_asked = self.has_asked or is_own or entry.status != 200
        for listed, findings in ((self.problems, entry.problems), (self.warnings, entry.warnings)):
            room = _MOST_LISTED - len(listed)
            listed += [{"call": entry.call, **finding} for finding in findings[:room]]
        if len(self.suspects) < _MOST_LISTED and _is_suspect(entry):
            self.suspects.append(entry)

    def add_problems(self, problems: Iterable[CallFinding]) -> None:
        for problem in problems:
            self.problem_count += 1
            if len(self.problems) < _MOST_LISTED:
                self.problems.append(problem)


def check(
    log: Log,
    read_entries: Callable[[], Iterable[LogEntry]],
    events: list[Event],
    demands: Demands | None,
) -> CheckResult:
    """Check those entries and events of a log. With no demands, only the calls are checked."""
    state, missing = log.state, log.missing(log.since)
    summary = _Summary(state)
    for entry in read_entries():
        summary.add(entry)
    if "step_stolen" not in state.script.allow:
        summary.add_problems(_stolen_steps(summary.suspects, read_entries))
    if "route_unknown" not in state.script.allow:
        summary.warnings += _unlogged(events)
    unmet = []
    if demands:
        summary.add_problems(_script_unplayed(summary, state, demands))
        summary.add_problems(_script_unmet(summary, log, events))
        unmet = list(_unmet(demands, summary, state.script))
    result = CheckResult(summary.calls, summary.problems, summary.warnings, missing)
    errors = [*_problems(summary, state, missing), *unmet]
    return result.with_error("\n".join(errors), _hint(summary)) if errors else result


def _script_unplayed(summary: _Summary, state: State, demands: Demands) -> Iterator[CallFinding]:
    if demands.allow_empty or not state.script.awaits_calls:
        return
    was_asked_in_removed_lines = state.removed.calls and state.removed.load == state.script.load
    if not summary.calls:
        what = "The stub got no call, which a check passes only with --allow-empty."
    elif summary.has_asked or was_asked_in_removed_lines:
        return
    else:
        what = "No call asked for an answer since the script was loaded."
    call = state.window("load").call
    yield {"call": call, "code": "script_unplayed", "message": f"{what} {_WHERE_TO}"}


def _script_unmet(summary: _Summary, log: Log, events: list[Event]) -> list[CallFinding]:
    """A problem for each ``expect`` and ``times`` that the calls and effects did not come to."""
    if not any("awaited" in event for event in events):
        # The script is older than the calls that are checked, so earlier calls may have played it.
        load, every = log.state.script.load, log.source.events()
        events = list(itertools.dropwhile(lambda event: event.get("load") != load, every))
        if any(awaited.unreached(events, summary.played)):
            summary.played.update(map(awaited.place_of, Log(log.source).read()))
    unreached = list(awaited.unreached(events, summary.played))
    if any(problem["code"] == "expect_failed" for problem in summary.problems):
        # A call that fails an expect has reached it, but plays no step.
        unreached = [problem for problem in unreached if problem["code"] != "expect_unreached"]
    return [*unreached, *({"call": each.call, **each.finding} for each in miscounted(events))]


def _problems(summary: _Summary, state: State, missing: int) -> Iterator[str]:
    yield from map(describe, summary.problems[:_MOST_DESCRIBED])
    if summary.problem_count > _MOST_DESCRIBED:
        yield f"... and {summary.problem_count - _MOST_DESCRIBED} more problems."
    if state.removed.problems:
        yield f"Lines with {count(state.removed.problems, 'problem')} were removed from the log."
    if missing:
        yield f"{count(missing, 'request')} could not be written to the log."


def _unmet(demands: Demands, summary: _Summary, script: LoadedScript) -> Iterator[str]:
    if not summary.calls and not demands.allow_empty:
        if not script.awaits_calls:  # Otherwise it is a problem.
            yield "The stub got no call. If that is right: --allow-empty."
    elif demands.all_played:
        yield from _unplayed(script, summary.reached)
    if demands.fail_on_warning:
        yield from map(describe, summary.warnings[:_MOST_DESCRIBED])


def _hint(summary: _Summary) -> str:
    codes = dict.fromkeys(problem["code"] for problem in summary.problems)
    waivable = ", ".join(code for code in codes if code not in _UNWAIVABLE)
    if not waivable:
        return "`llmstub sink show` lists the calls."
    return (
        f"If that is meant, run it again with `allow: [{waivable}]` among the options of the "
        "script or the fixture, or with --allow beside --step."
    )


def describe(finding: CallFinding) -> str:
    where = "" if finding["code"] in ABOUT_THE_SCRIPT else f"Call {finding['call']}: "
    return one_line(f"{where}{finding['code']}: {finding['message']}")


def _unlogged(events: list[Event]) -> Iterator[CallFinding]:
    """A warning for each request for an unknown route that has no line, such as a GET."""
    for event in events:
        if event.get("event") == "route_unknown":
            message = f"Before this call, {event.get('request')} got a 404: there is no such route."
            yield {"call": event["call"], "code": "route_unknown", "message": message}


def _unplayed(script: LoadedScript, reached: dict[str, set[int | None]]) -> Iterator[str]:
    if script.steps is None:
        yield "There is no state beside the log, so which steps were played cannot be told."
        return
    for agent, (start, steps) in {MAIN: (script.first, script.steps), **script.agents}.items():
        positions = reached.get(agent, set())
        played = sum(1 for position in positions if position is not None and position >= start)
        left = steps - start - played
        if left > 0:
            first = next(
                position for position in itertools.count(start) if position not in positions
            )
            whose = f"the agent {agent}'s" if agent else "the script's"
            yield (
                f"{left} of {whose} {count(steps, 'step')} {'was' if left == 1 else 'were'} "
                f"never reached, from step {first + 1}."
            )


# Tool steps that a side call took, so that the call they were meant for never got them


def _is_suspect(entry: LogEntry) -> bool:
    """Whether a call with no tools played a step that calls one."""
    has_calls = entry.step and ("tool" in entry.step or "tools" in entry.step)
    if entry.position is None or not has_calls:
        return False
    findings = (*entry.problems, *entry.warnings, *entry.waived)
    if not any(finding["code"] == "tool_not_offered" for finding in findings):
        return False
    return entry.conversation is not None and not entry.conversation.tools


def _stolen_steps(
    suspects: list[LogEntry], read_entries: Callable[[], Iterable[LogEntry]]
) -> Iterator[CallFinding]:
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
