"""Which step a call gets. The caller keeps the new cursor once the call is logged."""

from dataclasses import dataclass

from llmstub.core import search
from llmstub.core.conversation import Conversation, texts_of
from llmstub.core.cursor import MAIN, Cursor
from llmstub.core.kinds import Finding
from llmstub.core.match import Matchable
from llmstub.core.text import count, quote
from llmstub.engine import history
from llmstub.engine.request import ModelCall
from llmstub.engine.stamps import Bookmark, digest, make_stamp
from llmstub.script.model import ResolvedStep, Script, StepSequence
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
    agent: str = MAIN
    next_position: int = 0
    """The position after the step's, counting on past the script's end."""
    bookmark: Bookmark | None = None
    """What the answer's ids must say, if a later call is to be placed by them."""
    replays: int = 0
    """How often this answer was given before, if it is to get new ids each time."""

    @property
    def label(self) -> str:
        if self.rule is not None:
            return f"Rule {self.rule + 1}"
        whose = f" of the agent {self.agent}" if self.agent else ""
        return f"Step {(self.index or 0) + 1}{whose}"


class Selector:
    """It chooses as the script says. A crash test chooses by its unharmed run instead."""

    def select(self, script: Script, cursor: Cursor, request: ModelCall) -> Selection | Finding:
        return _select(script, cursor, request)

    def bookmark_in_place(
        self, script: Script, cursor: Cursor, request: ModelCall
    ) -> Bookmark | None:
        return _bookmark_in_place(script, cursor, request)


def _select(script: Script, cursor: Cursor, request: ModelCall) -> Selection | Finding:
    """The rule or step that a call gets, or else the problem that there is none."""
    conversation = request.conversation
    rule, cursor = try_rules(script, cursor, request)
    if rule is not None:
        return _select_rule(script, rule, cursor, request)
    sequence = script.sequence_for(request)
    if sequence.advance == "call":
        return select_step(sequence, cursor.position_of(sequence.agent), cursor)
    is_unseen = conversation.partial and not conversation.previous_id and sequence.length > 1
    if is_unseen and "history_unseen" not in script.allow:
        message = (
            "The request leaves its history in a conversation at the provider, where it is out of "
            f"sight, so advance: {sequence.advance} cannot tell which step is next. "
            "Use advance: call."
        )
        return {"code": "history_unseen", "message": message}
    if sequence.advance == "turn":
        return select_step(sequence, conversation.turn, cursor)
    position = history.next_position(script, sequence, cursor, conversation)
    return select_step(sequence, position, cursor)


def select_step(sequence: StepSequence, position: int, cursor: Cursor) -> Selection | Finding:
    index = sequence.index_at(position)
    if index is None:
        return {"code": "script_spent", "message": _spent(sequence)}
    if sequence.advance != "turn":
        cursor = cursor.moved_to(sequence.agent, position + 1)
    selection = Selection(sequence.steps[index], cursor, index, sequence.within(position))
    selection.agent = sequence.agent
    selection.next_position = position + 1
    if sequence.advance == "history":
        selection.bookmark = Bookmark(sequence.agent, position + 1, is_step=True)
    return selection


def _spent(sequence: StepSequence) -> str:
    if not sequence.length:
        return "The script has no step or rule for this call."
    whose = f"the agent {sequence.agent}'s" if sequence.agent else "the script's"
    return f"This is one call more than {whose} {count(sequence.length, 'step')}."


def _select_rule(script: Script, rule: int, cursor: Cursor, request: ModelCall) -> Selection:
    """The rule's answer may be a summary, so the cursor keeps where the conversations were."""
    positions = {}
    for sequence in script.sequences:
        if sequence.advance == "history":
            carried = history.position_after_answers(sequence, request.conversation)
            positions[sequence.agent] = carried or cursor.position_of(sequence.agent)
    bookmark = _bookmark_in_place(script, cursor, request)
    if any(positions.values()) or str(rule) in cursor.summaries:
        cursor = cursor._replace(summaries={**cursor.summaries, str(rule): positions})
    return Selection(script.all_rules[rule], cursor, rule=rule, bookmark=bookmark)


def _bookmark_in_place(script: Script, cursor: Cursor, request: ModelCall) -> Bookmark | None:
    """The bookmark of an answer that leaves its conversation where it was."""
    sequence = script.sequence_for(request)
    if sequence.advance != "history":
        return None
    position = history.next_position(script, sequence, cursor, request.conversation)
    return Bookmark(sequence.agent, position, is_step=False)


def try_rules(
    script: Script, cursor: Cursor, request: Matchable, beside: str = ""
) -> tuple[int | None, Cursor]:
    """The rule that plays, if one does, and the cursor with the rules' new counts.

    ``beside`` is given for a route that spends no step, and is the path of the one that does. Then
    only those rules are tried whose ``path`` tells the two apart.
    """
    rules = script.all_rules
    if not rules:
        return None, cursor
    counts = [*cursor.rules, *[(0, 0)] * (len(rules) - len(cursor.rules))]
    chosen = None
    for index, rule in enumerate(rules):
        matched, played = counts[index]
        if rule.times is not None and played >= rule.times:
            continue
        if beside and beside.startswith(rule.when.given.get("path", "") if rule.when else ""):
            continue
        if rule.when and not rule.when.matches(request):
            continue
        if rule.chance is None or _roll(script.seed, index, matched) < rule.chance:
            counts[index] = matched + 1, played + 1
            chosen = index
            break
        counts[index] = matched + 1, played
    return chosen, cursor._replace(rules=tuple(counts))


def capture(step: Step, conversation: Conversation) -> dict[str, str]:
    """The value of each of the step's captures that finds one."""
    values = {}
    for name, wanted in step.captures.items():
        texts = (text for message in conversation.messages for text in texts_of(message))
        matches = search.matches_in(wanted.regex, texts)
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
    """A tool call's stamp also follows from the newest id in the history.

    So an agent that trims its history to a fixed length still never sees one id twice.
    """
    ids = conversation.ids
    inputs: tuple[object, ...] = (seed, selection.position, selection.rule, conversation.turn)
    if resolved.answer.calls:
        inputs += resolved.calls_digest, ids[-1][-200:] if ids else None
    if selection.agent or selection.replays:
        inputs += selection.agent, selection.replays
    return make_stamp(inputs, selection.bookmark, ids)


def _roll(*inputs: int) -> float:
    """A number from 0 to 1 that looks random, and is the same for the same inputs."""
    return int(digest(inputs)[:12], 16) / (1 << 48)
