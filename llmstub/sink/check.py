"""``sink check``: whether anything went wrong, also if the agent swallowed the error."""

import itertools
from collections.abc import Iterable
from typing import Any

from llmstub.core.text import count
from llmstub.sink.entry import LogEntry
from llmstub.sink.reader import Reader, Since
from llmstub.sink.source import Source
from llmstub.sink.state import LogState

_MOST_LISTED = 100
_MOST_DESCRIBED = 10


def check_source(
    source: Source, since: Since = None, all_played: bool = False, allow_empty: bool = False
) -> dict[str, Any]:
    """Every line is parsed, also those before ``since``, so that damage anywhere is found."""
    reader = Reader(source, "run" if since is None else since)
    entries = reader.read(from_start=True)
    first = reader.first_call()
    missing = reader.state.missing_since(reader.since)
    entries = (entry for entry in entries if entry.call >= first)
    return check(entries, reader.state, missing, all_played, allow_empty)


def check(
    entries: Iterable[LogEntry], state: LogState, missing: int, all_played: bool, allow_empty: bool
) -> dict[str, Any]:
    """The JSON that ``sink check`` prints."""
    removed = state.removed or {"calls": 0, "problems": 0}
    calls = removed["calls"]
    problem_count = 0
    problems: list[dict[str, Any]] = []
    warnings: list[dict[str, Any]] = []
    reached: set[int | None] = set()
    for entry in entries:
        calls += 1
        problem_count += len(entry.problems)
        if entry.load == state.load:
            reached.add(entry.position)
        for listed, findings in ((problems, entry.problems), (warnings, entry.warnings)):
            room = _MOST_LISTED - len(listed)
            listed += [{"call": entry.call, **finding} for finding in findings[:room]]

    errors = [describe(problem) for problem in problems[:_MOST_DESCRIBED]]
    hint = "`llmstub sink show` lists the calls."
    if problem_count:
        hint = "Mend the agent or the script; `allow: [CODE]` in the script waives a problem."
    if problem_count > _MOST_DESCRIBED:
        errors.append(f"... and {problem_count - _MOST_DESCRIBED} more problems.")
    if removed["problems"]:
        lost = count(removed["problems"], "problem")
        errors.append(f"Lines with {lost} were removed from the log.")
    if missing:
        errors.append(f"{count(missing, 'request')} could not be written to the log.")
    if not calls and not allow_empty:
        errors.append("The stub got no call.")
        hint = "Check that the agent's base URL points at it. If no call is right: --allow-empty."
    elif all_played and (unplayed := _unplayed(state, reached)):
        errors.append(unplayed)

    result = {"ok": not errors, "requests": calls, "problems": problems, "warnings": warnings}
    result["missing"] = missing
    if errors:
        result |= {"error": "\n".join(errors), "hint": hint}
    elif calls and not reached and state.loaded:
        result["note"] = "Every call is from before the script was loaded."
    return result


def describe(finding: dict[str, Any]) -> str:
    return f"Call {finding['call']}: {finding['code']}: {finding['message']}"


def _unplayed(state: LogState, reached: set[int | None]) -> str | None:
    if state.steps is None:
        return "There is no state beside the log, so which steps were played cannot be told."
    played = sum(1 for position in reached if position is not None and position >= state.first)
    left = state.steps - state.first - played
    if left <= 0:
        return None
    first = next(position for position in itertools.count(state.first) if position not in reached)
    return (
        f"{left} of the script's {count(state.steps, 'step')} {'was' if left == 1 else 'were'} "
        f"never reached, from step {first + 1}."
    )
