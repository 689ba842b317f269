"""Which step a call gets. Pure: the caller keeps the new place once the call is logged."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b

from llmstub.core.answer import STAMP_LENGTH
from llmstub.core.conversation import Conversation
from llmstub.core.kinds import Finding
from llmstub.core.match import Sent
from llmstub.core.text import count, quote
from llmstub.script.model import Played, Script, Step


@dataclass(slots=True)
class Place:
    """All that a stub remembers between calls. Every log line holds it, for ``--resume``."""

    position: int = 0
    rules: tuple[tuple[int, int], ...] = ()
    """For each rule, how often it has matched and how often it has played."""


@dataclass(slots=True)
class Move:
    place: Place
    played: Played | None = None
    index: int | None = None
    position: int | None = None
    """Like ``index``, but counted with each ``repeat`` written out."""
    rule: int | None = None
    stamp: str = ""
    reusable: bool = True
    problems: Sequence[Finding] = ()


def choose(script: Script, place: Place, sent: Sent, conversation: Conversation) -> Move:
    turn = conversation.turn
    move = _by_rule(script, place, sent) if script.rules else Move(place)
    if move.rule is not None:
        step = script.rules[move.rule]
    else:
        wanted = turn if script.by_turn else place.position
        if wanted >= script.length and (script.then == "fail" or not script.length):
            message = f"This is one call more than the script's {count(script.length, 'step')}."
            message = message if script.length else "The script has no step or rule for this call."
            return Move(place, problems=[{"code": "script_spent", "message": message}])
        looped = script.then == "loop"
        move.position = wanted % script.length if looped else min(wanted, script.length - 1)
        move.index = bisect_right(script.ends, move.position)
        step = script.steps[move.index]
        if not script.by_turn:
            move.place = Place(wanted + 1, move.place.rules)
    values = step.captured(conversation) if step.captures else None
    if step.expect or step.captures:
        move.problems = _unmet(step, move, sent, conversation, values or {})
        if any(problem["code"] not in script.allow for problem in move.problems):
            return Move(place, problems=move.problems)
    move.played = played = step.played(conversation, values)
    move.reusable = not values and played.keys.get("usage", script.usage) != "estimate"
    move.stamp = _stamp((script.seed, move.position, move.rule, turn), played, conversation.ids)
    return move


def _by_rule(script: Script, place: Place, sent: Sent) -> Move:
    counts = list(place.rules) + [(0, 0)] * (len(script.rules) - len(place.rules))
    for index, rule in enumerate(script.rules):
        matched, played = counts[index]
        if (rule.times is not None and played >= rule.times) or (
            rule.when and not rule.when.matches(sent)
        ):
            continue
        plays = rule.chance is None or _roll(script.seed, index, matched) < rule.chance
        counts[index] = matched + 1, played + plays
        if plays:
            return Move(Place(place.position, tuple(counts)), rule=index)
    return Move(Place(place.position, tuple(counts)))


def _unmet(
    step: Step, move: Move, sent: Sent, conversation: Conversation, values: dict[str, str]
) -> list[Finding]:
    name = f"Rule {move.rule + 1}" if move.rule is not None else f"Step {(move.index or 0) + 1}"
    problems: list[Finding] = []
    if step.expect and (misses := step.expect.explain(sent)):
        problems.append({"code": "expect_failed", "message": f"{name} {'; and '.join(misses)}."})
    for variable, capture in step.captures.items():
        if variable not in values:
            which = f"match number {capture['nth']}" if "nth" in capture else "match"
            seen = "own input, not the history it refers to" if conversation.partial else "messages"
            message = (
                f"{name} cannot capture {variable}: no {which} of {quote(capture['regex'])} "
                f"in the request's {seen}."
            )
            problems.append({"code": "capture_failed", "message": message})
    return problems


def _stamp(point: tuple[object, ...], played: Played, ids: list[str]) -> str:
    """The digits that an answer's ids are made of. They depend on no text that the agent wrote.

    A tool call's also follow from the newest id in the history, so an agent that trims its history
    to a fixed length still never sees one twice.
    """
    if played.calls:
        point += played.signature, ids[-1][-200:] if ids else None
    stamp, taken = _digest(point), " ".join(ids)
    while stamp in taken:
        stamp = _digest((stamp,))
    return stamp


@lru_cache(maxsize=256)
def _digest(point: tuple[object, ...]) -> str:
    return blake2b(ascii(point).encode(), digest_size=STAMP_LENGTH // 2).hexdigest()


def _roll(*point: int) -> float:
    return int(_digest(point)[:12], 16) / (1 << 48)
