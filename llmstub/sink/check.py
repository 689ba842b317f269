"""``sink check``: whether anything went wrong, also if the agent swallowed the error."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import count as counting
from typing import Any

from llmstub.core.text import count
from llmstub.sink.entry import Request
from llmstub.sink.reader import Reader, Since
from llmstub.sink.source import Marks, Source

_LISTED = 100


def check_source(
    source: Source, since: Since, all_played: bool, allow_empty: bool
) -> dict[str, Any]:
    """Every line is parsed, also those before ``since``, so that damage anywhere is found."""
    reader = Reader(source, "run" if since is None else since)
    requests, first = reader.new(skip=False), reader.first_call()
    return check(
        (request for request in requests if request.call >= first),
        reader.marks,
        missing=reader.marks.missing_since(reader.since),
        all_played=all_played,
        allow_empty=allow_empty,
    )


def check(
    requests: Iterable[Request],
    marks: Marks,
    *,
    missing: int,
    all_played: bool = False,
    allow_empty: bool = False,
) -> dict[str, Any]:
    removed = marks.removed or {"calls": 0, "problems": 0}
    calls, reached = removed["calls"], set()
    found: dict[str, list[dict[str, Any]]] = {"problems": [], "warnings": []}
    totals = dict.fromkeys(found, 0)
    for request in requests:
        calls += 1
        if request._entry.get("load") == marks.load:
            reached.add(request._entry.get("position"))
        for kind, findings in (("problems", request.problems), ("warnings", request.warnings)):
            totals[kind] += len(findings)
            found[kind] += [
                {"call": request.call, **f} for f in findings[: _LISTED - len(found[kind])]
            ]
    faults = [describe(problem) for problem in found["problems"][:10]]
    if totals["problems"] > 10:
        faults.append(f"... and {totals['problems'] - 10} more problems.")
    hint = "Mend the agent or the script; `allow: [CODE]` in the script waives a problem."
    if removed["problems"]:
        faults.append(
            f"Lines with {count(removed['problems'], 'problem')} were removed from the log."
        )
    if missing:
        faults.append(f"{count(missing, 'request')} could not be written to the log.")
    if not totals["problems"]:
        hint = "`llmstub sink show` lists the calls."
    if not calls and not allow_empty:
        faults.append("The stub got no call.")
        hint = "Check that the agent's base URL points at it. If no call is right: --allow-empty."
    elif all_played and (unplayed := _unplayed(marks, reached)):
        faults.append(unplayed)
    result = {"ok": not faults, "requests": calls, **found, "missing": missing}
    if calls and not reached and not faults and marks.loaded:
        result["note"] = "Every call is from before the script was loaded."
    return result | ({"error": "\n".join(faults), "hint": hint} if faults else {})


def describe(finding: dict[str, Any]) -> str:
    return f"Call {finding['call']}: {finding['code']}: {finding['message']}"


def _unplayed(marks: Marks, reached: set[int | None]) -> str | None:
    if marks.steps is None:
        return "There is no state beside the log, so which steps were played cannot be told."
    played = sum(1 for at in reached if at is not None and at >= marks.first)
    if (left := marks.steps - marks.first - played) <= 0:
        return None
    first = next(at for at in counting(marks.first) if at not in reached)
    return (
        f"{left} of the script's {count(marks.steps, 'step')} {'was' if left == 1 else 'were'} "
        f"never reached, from step {first + 1}."
    )
