"""Which step a call gets. The caller keeps the new cursor once the call is logged."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2b

from llmstub.core.answer import STAMP_LENGTH
from llmstub.core.conversation import Conversation, texts_of
from llmstub.core.cursor import Cursor
from llmstub.core.kinds import Finding
from llmstub.core.match import Matchable
from llmstub.core.text import count, quote
from llmstub.script.model import Script
from llmstub.script.resolved import ResolvedStep
from llmstub.script.schema import Step


@dataclass(slots=True)
class Selection:
    """A step or a rule that was chosen for a call."""

    step: Step
    cursor: Cursor
    """Where the stub is once this has played."""
    index: int | None = None
    position: int | None = None
    """Like ``index``, but counted with each ``repeat`` written out."""
    rule: int | None = None

    @property
    def label(self) -> str:
        if self.rule is not None:
            return f"Rule {self.rule + 1}"
        return f"Step {(self.index or 0) + 1}"


def select(
    script: Script, cursor: Cursor, request: Matchable, conversation: Conversation
) -> Selection | None:
    """Returns None if the script has nothing left for this call."""
    if script.rules:
        rule, cursor = _try_rules(script, cursor, request)
        if rule is not None:
            return Selection(script.rules[rule], cursor, rule=rule)
    if script.advance == "turn":
        position = conversation.turn
    else:
        position = cursor.position
        cursor = Cursor(position + 1, cursor.rules)
    if position >= script.length:
        if script.then == "fail" or not script.length:
            return None
        position = position % script.length if script.then == "loop" else script.length - 1
    index = script.index_at(position)
    return Selection(script.steps[index], cursor, index, position)


def _try_rules(script: Script, cursor: Cursor, request: Matchable) -> tuple[int | None, Cursor]:
    """The rule that plays, if one does, and the cursor with the rules' new counts."""
    counts = [*cursor.rules, *[(0, 0)] * (len(script.rules) - len(cursor.rules))]
    chosen = None
    for index, rule in enumerate(script.rules):
        matched, played = counts[index]
        if rule.times is not None and played >= rule.times:
            continue
        if rule.when and not rule.when.matches(request):
            continue
        if rule.chance is None or _roll(script.seed, index, matched) < rule.chance:
            counts[index] = matched + 1, played + 1
            chosen = index
            break
        counts[index] = matched + 1, played
    return chosen, cursor._replace(rules=tuple(counts))


def script_spent(script: Script) -> Finding:
    message = "The script has no step or rule for this call."
    if script.length:
        message = f"This is one call more than the script's {count(script.length, 'step')}."
    return {"code": "script_spent", "message": message}


def capture(step: Step, conversation: Conversation) -> dict[str, str]:
    """The value of each of the step's captures that finds one."""
    values = {}
    for name, wanted in step.captures.items():
        texts = (text for message in conversation.messages for text in texts_of(message))
        matches = (match for text in texts for match in re.finditer(wanted.regex, text))
        found = [match[1] for match in matches if match[1] is not None]
        nth = wanted.nth or -1
        if abs(nth) <= len(found):
            values[name] = found[nth - 1 if nth > 0 else nth]
    return values


def unmet_demands(
    selection: Selection, request: Matchable, captured: dict[str, str]
) -> list[Finding]:
    """The problems of a request that fails its step's ``expect`` or ``capture``."""
    step = selection.step
    problems: list[Finding] = []
    if step.expect and (misses := step.expect.explain(request)):
        message = f"{selection.label} {'; and '.join(misses)}."
        problems.append({"code": "expect_failed", "message": message})
    for name, wanted in step.captures.items():
        if name in captured:
            continue
        which = f"match number {wanted.nth}" if wanted.nth else "match"
        seen = "messages"
        if request.conversation and request.conversation.partial:
            seen = "own input, not the history it refers to"
        message = (
            f"{selection.label} cannot capture {name}: no {which} of {quote(wanted.regex)} "
            f"in the request's {seen}."
        )
        problems.append({"code": "capture_failed", "message": message})
    return problems


def stamp_for(
    seed: int, selection: Selection, resolved: ResolvedStep, conversation: Conversation
) -> str:
    """The digits that an answer's ids are made of. They depend on no text that the agent wrote.

    A tool call's also follow from the newest id in the history, so an agent that trims its history
    to a fixed length still never sees one twice.
    """
    ids = conversation.ids
    inputs: tuple[object, ...] = (seed, selection.position, selection.rule, conversation.turn)
    if resolved.answer.calls:
        inputs += resolved.calls_digest, ids[-1][-200:] if ids else None
    stamp = _digest(inputs)
    taken = " ".join(ids)
    while stamp in taken:
        stamp = _digest((stamp,))
    return stamp


def _digest(inputs: Sequence[object]) -> str:
    return blake2b(ascii(inputs).encode(), digest_size=STAMP_LENGTH // 2).hexdigest()


def _roll(*inputs: int) -> float:
    """A number from 0 to 1 that looks random, and is the same for the same inputs."""
    return int(_digest(inputs)[:12], 16) / (1 << 48)
