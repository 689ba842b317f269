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
    for index in reversed(range(len(events) if isinstance(since, str) else 0)):
        kind, resumed = events[index].get("event"), events[index].get("resumed")
        if (kind == "start" and (since == "start" or not resumed)) or kind == since == "load":
            return events[index:]
    return events


def check(evidence: Evidence, demands: Demands) -> dict[str, Any]:
    """The JSON that ``sink check`` prints."""
    state = evidence.state
    removed = state.removed or {"calls": 0, "problems": 0}
    calls = removed["calls"]
    problem_count = 0
    problems: list[dict[str, Any]] = []
    warnings: list[dict[str, Any]] = []
    reached: dict[str, set[int | None]] = defaultdict(set)
    suspects: list[LogEntry] = []
    cursor = None
    has_asked = False
    for entry in evidence.read_entries():
        calls += 1
        problem_count += len(entry.problems)
        if entry.load == state.load:
            reached[entry.agent or MAIN].add(entry.position)
            cursor = entry.next
            has_asked = has_asked or entry.step is not None or entry.status != 200
        for listed, findings in ((problems, entry.problems), (warnings, entry.warnings)):
            room = _MOST_LISTED - len(listed)
            listed += [{"call": entry.call, **finding} for finding in findings[:room]]
        if len(suspects) < _MOST_LISTED and stolen.is_suspect(entry):
            suspects.append(entry)
    across_calls = [*stolen.stolen_steps(suspects, evidence.read_entries), *_unlogged(evidence)]
    if calls and not state.removed:
        across_calls += _never_played(state, has_asked, Cursor.from_json(cursor or [0, []]))
    warnings += [warning for warning in across_calls if warning["code"] not in state.allow]

    errors = [describe(problem) for problem in problems[:_MOST_DESCRIBED]]
    hint = "`llmstub sink show` lists the calls."
    if problem_count:
        hint = "Mend the agent or the script; `allow: [CODE]` in the script waives a problem."
    if problem_count > _MOST_DESCRIBED:
        errors.append(f"... and {problem_count - _MOST_DESCRIBED} more problems.")
    if removed["problems"]:
        lost = count(removed["problems"], "problem")
        errors.append(f"Lines with {lost} were removed from the log.")
    if evidence.missing:
        errors.append(f"{count(evidence.missing, 'request')} could not be written to the log.")
    if not calls and not demands.allow_empty:
        errors.append("The stub got no call.")
        hint = "Check that the agent's base URL points at it. If no call is right: --allow-empty."
    elif demands.all_played:
        errors += _unplayed(state, reached)
    failing = [
        warning
        for warning in warnings
        if demands.fail_on_warning or (demands.all_played and warning["code"] == "step_stolen")
    ]
    errors += map(describe, failing[:_MOST_DESCRIBED])

    result = {"ok": not errors, "requests": calls, "problems": problems, "warnings": warnings}
    result["missing"] = evidence.missing
    if errors:
        result |= {"error": "\n".join(errors), "hint": hint}
    elif calls and not reached and state.loaded:
        result["note"] = "Every call is from before the script was loaded."
    return result


def describe(finding: dict[str, Any]) -> str:
    where = "" if finding["code"] in ABOUT_THE_SCRIPT else f"Call {finding['call']}: "
    return one_line(f"{where}{finding['code']}: {finding['message']}")


def _never_played(state: LogState, has_asked: bool, cursor: Cursor) -> Iterator[dict[str, Any]]:
    """``has_asked`` is whether a call wanted this script's answer, as an embedding does not."""
    if not has_asked and state.steps:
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
