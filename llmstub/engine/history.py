"""Where a conversation is in the script, going by the answers that its request carries.

Only what llmstub wrote counts, and only if it came back whole. An answer is known by its ids where
those survive, and otherwise by its calls or text.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from llmstub.core.conversation import Conversation, Message, ToolCall
from llmstub.core.cursor import Cursor
from llmstub.engine import echoes
from llmstub.engine.stamps import read_bookmark
from llmstub.script.model import Script, StepSequence

_KNOWN_ANSWERS: WeakKeyDictionary[StepSequence, echoes.KnownAnswers] = WeakKeyDictionary()


class _Known(NamedTuple):
    """The latest answer that is known by an id."""

    next_position: int
    end: int
    """The index of the first message after it."""
    keeps_call_ids: bool = False


def next_position(
    script: Script, sequence: StepSequence, cursor: Cursor, conversation: Conversation
) -> int:
    position = position_after_answers(sequence, conversation)
    if position is not None:
        return position
    quoted = [
        positions.get(sequence.agent, 0)
        for rule, positions in cursor.summaries.items()
        if int(rule) < len(script.all_rules) and quotes_rule(script, int(rule), conversation)
    ]
    return max(quoted, default=0)


def quotes_rule(script: Script, index: int, conversation: Conversation) -> bool:
    rule = script.all_rules[index]
    return echoes.quotes_answer(conversation, rule, script.resolve(rule, False).answer)


def position_after_answers(sequence: StepSequence, conversation: Conversation) -> int | None:
    """The position after the latest whole answer, or None if the request carries none."""
    known = _latest_by_id(sequence, conversation)
    later = _by_content(sequence, conversation, known)
    if known and sequence.then != "loop":
        # What reads like a step that is over can only be the agent's own words.
        earliest = sequence.index_at(known.next_position)
        later = (steps for steps in later if earliest is not None and max(steps) >= earliest)
    latest = next(later, None)
    if latest is None:
        return known.next_position if known else None
    index = min(latest)
    if len(latest) == 1 and sequence.steps[index].repeat == 1:
        return sequence.starts[index] + 1
    return _best_fit(sequence, [latest, *later], known.next_position if known else 0) + 1


def _latest_by_id(sequence: StepSequence, conversation: Conversation) -> _Known | None:
    messages = conversation.messages
    for index in reversed(range(len(messages))):
        message = messages[index]
        call_ids = [call.id for call in message.tool_calls]
        whole = []
        for issued_id in (*call_ids, *message.item_ids):
            found = read_bookmark(issued_id, sequence.agent)
            if found is None:
                continue
            stamp, bookmark = found
            if not bookmark.is_step:
                whole.append(_Known(bookmark.next_position, index + 1))
            elif _is_whole(sequence, bookmark.next_position - 1, stamp, message, messages):
                whole.append(_Known(bookmark.next_position, index + 1, issued_id in call_ids))
        if whole:
            return max(whole)
    found = read_bookmark(conversation.previous_id, sequence.agent)
    return _Known(found[1].next_position, 0) if found else None


def _is_whole(
    sequence: StepSequence, position: int, stamp: str, message: Message, messages: Sequence[Message]
) -> bool:
    index = sequence.index_at(position)
    if index is None:
        return False
    step = sequence.steps[index]
    # Some agents put each of an answer's calls into a message of its own.
    scripted_ids = {call.id for call in sequence.answers[index][0].calls if call.id}
    calls = [call for other in messages for call in other.tool_calls if stamp in call.id]
    if calls and scripted_ids:
        calls += [
            call for other in messages for call in other.tool_calls if call.id in scripted_ids
        ]
    for answer in sequence.answers[index]:
        if answer.calls:
            if echoes.has_calls(step, answer, calls, by_id=True):
                return True
        elif calls:
            if step.auto:
                return True
        elif message.is_reference or echoes.AssistantText(message).holds(step, answer):
            return True
    return False


def _by_content(
    sequence: StepSequence, conversation: Conversation, known: _Known | None
) -> Iterator[set[int]]:
    """For each answer after the known one, latest first, the indexes of the steps that give it."""
    if sequence not in _KNOWN_ANSWERS:
        _KNOWN_ANSWERS[sequence] = echoes.KnownAnswers(sequence)
    answers = _KNOWN_ANSWERS[sequence]
    messages = conversation.messages[known.end if known else 0 :]
    calls = [call for message in messages for call in message.tool_calls]
    end = len(calls)
    for message in reversed(messages):
        if message.role != "assistant":
            continue
        start = end - len(message.tool_calls)
        has_scripted_calls = False
        while end > start:
            size, indexes = _steps_with_calls(answers, sequence.agent, calls, end, known)
            if indexes:
                has_scripted_calls = True
                yield indexes
            end -= size
        if message.parts or not has_scripted_calls:
            yield from reversed(_steps_with_text(answers, message, conversation))


def _steps_with_calls(
    answers: echoes.KnownAnswers, agent: str, calls: list[ToolCall], end: int, known: _Known | None
) -> tuple[int, set[int]]:
    """The steps whose calls are the last before ``end``, and how many calls those are."""
    if read_bookmark(calls[end - 1].id, agent):
        return 1, set()  # It is part of an answer that did not come back whole.
    by_size: dict[int, set[int]] = defaultdict(set)
    for step, answer, indexes in answers.with_call(calls[end - 1]):
        size = len(answer.calls)
        # If the agent keeps llmstub's ids, a call with another id is not llmstub's.
        is_foreign = known and known.keeps_call_ids and not any(c.id for c in answer.calls)
        if size > end or is_foreign:
            continue
        if echoes.has_calls(step, answer, calls[end - size : end], by_id=False):
            by_size[size].update(indexes)
    return max(by_size.items(), default=(1, set()))


def _steps_with_text(
    answers: echoes.KnownAnswers, message: Message, conversation: Conversation
) -> list[set[int]]:
    text = echoes.AssistantText(message)
    found = []
    covered = 0
    for start in text.starts:
        if start < covered:
            continue
        end, indexes = answers.with_text(text, start, conversation)
        if indexes:
            covered = end
            found.append(set(indexes))
    return found


def _best_fit(sequence: StepSequence, answers: list[set[int]], first: int) -> int:
    """The position of the latest answer, where several steps give it.

    It is the one that most of the answers before it lead up to. Among equals it is the nearest to
    where an uncut history would have it.
    """
    uncut = first + len(answers) - 1
    positions = {uncut}
    for index in answers[0]:
        start = sequence.starts[index]
        positions.update(range(start, start + min(sequence.steps[index].repeat, len(answers))))
    if sequence.then == "loop":
        laps = len(answers) // sequence.length + 1
        positions |= {position + laps * sequence.length for position in positions}

    def fit(position: int) -> tuple[int, bool, int]:
        run = 0
        while run < min(len(answers), position + 1):
            if sequence.index_at(position - run) not in answers[run]:
                break
            run += 1
        return run, position >= uncut, -abs(position - uncut)

    if fit(uncut)[0] == len(answers):
        return uncut
    return max(sorted(positions), key=fit)
