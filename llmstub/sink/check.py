"""``sink check``: whether anything went wrong, also if the agent swallowed the error."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from llmstub.core.cursor import MAIN, Cursor
from llmstub.core.text import count, one_line
from llmstub.sink import stolen
from llmstub.sink.entry import LogEntry
from llmstub.sink.reader import Reader, Since
from llmstub.sink.source import Source
from llmstub.sink.state import LogState

_MOST_LISTED = 100
_MOST_DESCRIBED = 10

# These warnings are about no one call. They have the number of the script's first.
ABOUT_THE_SCRIPT = ("script_unplayed", "rule_unplayed")
SCRIPT_UNPLAYED = (
    "A script was loaded, and no call came after that. Did a cache answer? Or was the client made "
    "before its variables were set, as at import time? Then it called the real provider."
)


class Demands(NamedTuple):
    all_played: bool = False
    allow_empty: bool = False
    fail_on_warning: bool = False


class Evidence(NamedTuple):
    read_entries: Callable[[], Iterable[LogEntry]]
    events: list[dict[str, Any]]
    state: LogState
    missing: int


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
    return check(Evidence(read_entries, events, reader.state, missing), demands)


def _since_mark(events: list[dict[str, Any]], since: Since) -> list[dict[str, Any]]:
    """An event can have the number of the first call since a mark, and yet come before the mark."""
    if not isinstance(since, str):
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
        self.saved_cursor: list[Any] | None = None
        self.has_asked = False
        """Whether a call wanted the current script's answer, as an embedding does not."""
        self._load = state.load

    def add(self, entry: LogEntry) -> None:
        self.calls += 1
        self.problem_count += len(entry.problems)
        if entry.load == self._load:
            self.reached[entry.agent or MAIN].add(entry.position)
            self.saved_cursor = entry.next
            self.has_asked = self.has_asked or entry.step is not None or entry.status != 200
        for listed, findings in ((self.problems, entry.problems), (self.warnings, entry.warnings)):
            room = _MOST_LISTED - len(listed)
            listed += [{"call": entry.call, **finding} for finding in findings[:room]]
        if len(self.suspects) < _MOST_LISTED and stolen.is_suspect(entry):
            self.suspects.append(entry)


def check(evidence: Evidence, demands: Demands) -> dict[str, Any]:
    """The JSON that ``sink check`` prints."""
    summary = _Summary(evidence.state)
    for entry in evidence.read_entries():
        summary.add(entry)
    warnings = summary.warnings + _across_calls(summary, evidence)
    errors = [*_problems(summary, evidence), *_unmet(demands, summary, evidence.state, warnings)]
    result = {
        "ok": not errors,
        "requests": summary.calls,
        "problems": summary.problems,
        "warnings": warnings,
        "missing": evidence.missing,
    }
    if errors:
        result |= {"error": "\n".join(errors), "hint": _hint(summary, demands)}
    elif summary.calls and not summary.reached and evidence.state.loaded:
        result["note"] = "Every call is from before the script was loaded."
    return result


def _across_calls(summary: _Summary, evidence: Evidence) -> list[dict[str, Any]]:
    """The warnings that no one line holds."""
    state = evidence.state
    warnings = [*stolen.stolen_steps(summary.suspects, evidence.read_entries), *_unlogged(evidence)]
    if summary.calls and not state.removed:
        warnings += _never_played(state, summary)
    return [warning for warning in warnings if warning["code"] not in state.allow]


def _problems(summary: _Summary, evidence: Evidence) -> Iterator[str]:
    yield from map(describe, summary.problems[:_MOST_DESCRIBED])
    if summary.problem_count > _MOST_DESCRIBED:
        yield f"... and {summary.problem_count - _MOST_DESCRIBED} more problems."
    removed = evidence.state.removed
    if removed and removed["problems"]:
        yield f"Lines with {count(removed['problems'], 'problem')} were removed from the log."
    if evidence.missing:
        yield f"{count(evidence.missing, 'request')} could not be written to the log."


def _lacks_calls(summary: _Summary, demands: Demands) -> bool:
    return not summary.calls and not demands.allow_empty


def _unmet(
    demands: Demands, summary: _Summary, state: LogState, warnings: list[dict[str, Any]]
) -> Iterator[str]:
    if _lacks_calls(summary, demands):
        yield "The stub got no call."
    elif demands.all_played:
        yield from _unplayed(state, summary.reached)
    failing = [
        warning
        for warning in warnings
        if demands.fail_on_warning or (demands.all_played and warning["code"] == "step_stolen")
    ]
    yield from map(describe, failing[:_MOST_DESCRIBED])


def _hint(summary: _Summary, demands: Demands) -> str:
    if _lacks_calls(summary, demands):
        return "Check that the agent's base URL points at it. If no call is right: --allow-empty."
    if summary.problem_count:
        return "Mend the agent or the script; `allow: [CODE]` in the script waives a problem."
    return "`llmstub sink show` lists the calls."


def describe(finding: dict[str, Any]) -> str:
    where = "" if finding["code"] in ABOUT_THE_SCRIPT else f"Call {finding['call']}: "
    return one_line(f"{where}{finding['code']}: {finding['message']}")


def _never_played(state: LogState, summary: _Summary) -> Iterator[dict[str, Any]]:
    cursor = Cursor.from_json(summary.saved_cursor) if summary.saved_cursor else Cursor()
    if not summary.has_asked and state.steps:
        yield {"call": state.loaded, "code": "script_unplayed", "message": SCRIPT_UNPLAYED}
    for rule in state.awaited_rules:
        if not cursor.has_played(rule):
            message = f"Rule {rule + 1} has times, and never played. Does any call match it?"
            yield {"call": state.loaded, "code": "rule_unplayed", "message": message}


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
