"""``sink check``: whether anything went wrong, also if the agent swallowed the error."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from llmstub.core.cursor import MAIN
from llmstub.core.text import count, one_line
from llmstub.log import awaited
from llmstub.log.entry import LogEntry
from llmstub.log.reader import Reader
from llmstub.log.source import Source
from llmstub.log.state import LogState
from llmstub.log.window import Since
from llmstub.trace import stolen

_MOST_LISTED = 100
_MOST_DESCRIBED = 10

# These problems are about no one call. They have the number of the script's first.
ABOUT_THE_SCRIPT = ("script_unplayed", "rule_unplayed", "expect_unreached")
_UNWAIVABLE = ("regex_too_slow", "too_many_calls", "internal_error")
_WHERE_TO = (
    "Did a cache answer, or is the agent's base URL another? A client that is made before its "
    "variables are set, as at import time, misses the stub."
)


class Demands(NamedTuple):
    all_played: bool = False
    allow_empty: bool = False
    fail_on_warning: bool = False

    def unless_unscripted(self, state: LogState) -> "Demands":
        """The same, but a script that asks for no call passes with none."""
        return self._replace(allow_empty=self.allow_empty or not state.awaits_calls)


class Evidence(NamedTuple):
    """The calls and events that are checked, and the whole log that they are part of."""

    read_entries: Callable[[], Iterable[LogEntry]]
    events: list[dict[str, Any]]
    state: LogState
    missing: int
    source: Source


def check_source(source: Source, since: Since, demands: Demands) -> dict[str, Any]:
    """Every line is parsed, also those before ``since``, so that damage anywhere is found."""
    source.catch_up()
    reader = Reader(source, "run" if since is None else since)
    reader.skip_to_end()
    first = reader.first_call()

    def read_entries() -> Iterator[LogEntry]:
        return (entry for entry in Reader(source).read() if entry.call >= first)

    events = _since_mark([e for e in source.events() if e["call"] >= first], reader.since)
    missing = reader.state.missing_since(reader.since)
    return check(Evidence(read_entries, events, reader.state, missing, source), demands)


def _since_mark(events: list[dict[str, Any]], since: Since) -> list[dict[str, Any]]:
    """An event can have the number of the first call since a mark, and yet come before the mark."""
    if not isinstance(since, str) or since == "all":
        return events
    for index in reversed(range(len(events))):
        kind, resumed = events[index].get("event"), events[index].get("resumed")
        if (kind == "start" and (since == "start" or not resumed)) or kind == since == "load":
            return events[index:]
    return events


class _Summary:
    """All that the check needs of a log's lines, so that they are read once and not kept."""

    def __init__(self, state: LogState) -> None:
        self.calls = state.removed_calls
        self.problem_count = 0
        self.problems: list[dict[str, Any]] = []
        self.warnings: list[dict[str, Any]] = []
        self.suspects: list[LogEntry] = []
        self.reached: dict[str, set[int | None]] = defaultdict(set)
        """The positions that each agent of the current script has played."""
        self.played: set[awaited.Place] = set()
        self.has_asked = False
        """Whether a call wanted the current script's answer, as an embedding does not."""
        self._load = state.load

    def add(self, entry: LogEntry) -> None:
        self.calls += 1
        self.problem_count += len(entry.problems)
        self.played.add(awaited.place_of(entry))
        if entry.load == self._load:
            self.reached[entry.agent or MAIN].add(entry.position)
            self.has_asked = self.has_asked or entry.step is not None or entry.status != 200
        for listed, findings in ((self.problems, entry.problems), (self.warnings, entry.warnings)):
            room = _MOST_LISTED - len(listed)
            listed += [{"call": entry.call, **finding} for finding in findings[:room]]
        if len(self.suspects) < _MOST_LISTED and stolen.is_suspect(entry):
            self.suspects.append(entry)

    def add_problems(self, problems: Iterable[dict[str, Any]]) -> None:
        for problem in problems:
            self.problem_count += 1
            if len(self.problems) < _MOST_LISTED:
                self.problems.append(problem)


def check(evidence: Evidence, demands: Demands | None) -> dict[str, Any]:
    """The JSON that ``sink check`` prints. With no demands, only the calls are checked."""
    state = evidence.state
    summary = _Summary(state)
    for entry in evidence.read_entries():
        summary.add(entry)
    if "step_stolen" not in state.allow:
        summary.add_problems(stolen.stolen_steps(summary.suspects, evidence.read_entries))
    warnings = summary.warnings
    if "route_unknown" not in state.allow:
        warnings += _unlogged(evidence)
    unmet = []
    if demands:
        summary.add_problems(_script_unplayed(summary, state, demands))
        summary.add_problems(_unreached(summary, evidence))
        unmet = list(_unmet(demands, summary, state))
    errors = [*_problems(summary, evidence), *unmet]
    result = {
        "ok": not errors,
        "requests": summary.calls,
        "problems": summary.problems,
        "warnings": warnings,
        "missing": evidence.missing,
    }
    if errors:
        result |= {"error": "\n".join(errors), "hint": _hint(summary)}
    return result


def failure_text(result: dict[str, Any]) -> str:
    """Why a check failed and, for a problem, how to waive it, as a test reports that."""
    return f"{result['error']}\n{result['hint']}" if result["problems"] else str(result["error"])


def _script_unplayed(
    summary: _Summary, state: LogState, demands: Demands
) -> Iterator[dict[str, Any]]:
    if demands.allow_empty or not state.awaits_calls:
        return
    was_asked_in_removed_lines = state.removed and state.removed.get("load") == state.load
    if not summary.calls:
        what = "The stub got no call."
    elif summary.has_asked or was_asked_in_removed_lines:
        return
    else:
        what = "No call asked for an answer since the script was loaded."
    yield {"call": state.loaded, "code": "script_unplayed", "message": f"{what} {_WHERE_TO}"}


def _unreached(summary: _Summary, evidence: Evidence) -> list[dict[str, Any]]:
    events, load = evidence.events, evidence.state.load
    if not any("awaited" in event for event in events):
        # The script is older than the calls that are checked, so earlier calls may have played it.
        events = [event for event in evidence.source.events() if event.get("load") == load]
        if any(awaited.unreached(events, summary.played)):
            summary.played.update(map(awaited.place_of, Reader(evidence.source).read()))
    unreached = list(awaited.unreached(events, summary.played))
    if any(problem["code"] == "expect_failed" for problem in summary.problems):
        # A call that fails an expect has reached it, but plays no step.
        return [problem for problem in unreached if problem["code"] != "expect_unreached"]
    return unreached


def _problems(summary: _Summary, evidence: Evidence) -> Iterator[str]:
    yield from map(describe, summary.problems[:_MOST_DESCRIBED])
    if summary.problem_count > _MOST_DESCRIBED:
        yield f"... and {summary.problem_count - _MOST_DESCRIBED} more problems."
    removed = evidence.state.removed
    if removed and removed["problems"]:
        yield f"Lines with {count(removed['problems'], 'problem')} were removed from the log."
    if evidence.missing:
        yield f"{count(evidence.missing, 'request')} could not be written to the log."


def _unmet(demands: Demands, summary: _Summary, state: LogState) -> Iterator[str]:
    if not summary.calls and not demands.allow_empty:
        if not state.awaits_calls:  # Otherwise it is a problem.
            yield "The stub got no call. If that is right: --allow-empty."
    elif demands.all_played:
        yield from _unplayed(state, summary.reached)
    if demands.fail_on_warning:
        yield from map(describe, summary.warnings[:_MOST_DESCRIBED])


def _hint(summary: _Summary) -> str:
    codes = dict.fromkeys(problem["code"] for problem in summary.problems)
    waivable = ", ".join(code for code in codes if code not in _UNWAIVABLE)
    if not waivable:
        return "`llmstub sink show` lists the calls."
    hint = f"If that is meant, give the script the option `allow: [{waivable}]`, or use --allow."
    if not summary.calls:
        hint += " `sink check` needs --allow-empty to pass with no call."
    return hint


def describe(finding: dict[str, Any]) -> str:
    where = "" if finding["code"] in ABOUT_THE_SCRIPT else f"Call {finding['call']}: "
    return one_line(f"{where}{finding['code']}: {finding['message']}")


def _unlogged(evidence: Evidence) -> Iterator[dict[str, Any]]:
    """A warning for each request for an unknown route that has no line, such as a GET."""
    for event in evidence.events:
        if event.get("event") == "route_unknown":
            message = f"Before this call, {event.get('request')} got a 404: there is no such route."
            yield {"call": event["call"], "code": "route_unknown", "message": message}


def _unplayed(state: LogState, reached: dict[str, set[int | None]]) -> Iterator[str]:
    if state.steps is None:
        yield "There is no state beside the log, so which steps were played cannot be told."
        return
    for agent, (start, steps) in {MAIN: (state.first, state.steps), **state.agents}.items():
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
