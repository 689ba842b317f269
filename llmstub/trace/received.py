"""What an agent really got of its answer."""

from dataclasses import replace
from typing import NamedTuple

from llmstub.core import jsontext
from llmstub.core.answer import Answer, Failure, Part
from llmstub.core.conversation import Conversation
from llmstub.dialects import spoken_by
from llmstub.log.entry import LogEntry
from llmstub.script.schema import Step
from llmstub.trace import words
from llmstub.trace.model import Turn


class Received(NamedTuple):
    got: Answer
    unsent: Answer | None = None
    """The whole answer, if the agent got less."""
    ended: str = ""
    """How the call ended, unless it was simply answered at once."""


def received(turn: Turn) -> Received:
    ending = turn.ending or {}
    if turn.is_answered:
        return Received(turn.answer, None, words.ending(ending) if ending else "")
    got = turn.before_break or Answer()
    if ending.get("how") in ("client_left", "dropped"):
        ended = words.ending(ending)
        if ending.get("started") is False or (turn.waits and turn.step.after is None):
            got = Answer()
        elif turn.before_break is None:
            ended += ", partway through the answer"
    elif turn.step.tps and not (ending or turn.waits or turn.fails):
        ended = "not yet, or the stub was killed, partway through the answer"
    elif turn.waits and not ending:
        ended = "not yet, or the stub was killed"
        got = got if turn.step.after is not None else Answer()
    else:
        ended = words.FAULTS.get(turn.step.fault or "", "with an error" if ending else "")
    return Received(got, turn.answer if turn.answer.text or turn.answer.calls else None, ended)


def before_break(entry: LogEntry, step: Step, answer: Answer) -> Answer | None:
    """The pieces that come before a step's wait, error or fault. Half a plain body has none."""
    conversation = entry.conversation
    strikes_halfway = step.fault in ("cut", "truncate", "malformed")
    if conversation is None or (step.after is None and not strikes_halfway):
        return None
    if not conversation.stream:
        return Answer()
    counts = [_count_pieces(entry, conversation, answer, part) for part in answer.parts]
    left = (sum(counts) + 1) // 2 if step.after is None else step.after
    sent = Answer()
    for part, count in zip(answer.parts, counts, strict=True):
        if left <= 0:
            break
        text = part.text if left >= count else "".join(part.pieces[:left])
        left -= count
        if part.kind == "call":
            call = replace(answer.calls[part.call_index], arguments=text)
            sent = replace(sent, calls=[*sent.calls, call])
        elif part.kind == "text":
            sent = replace(sent, text=text)
        else:
            sent = replace(sent, reasoning=text)
    return sent


def _count_pieces(entry: LogEntry, conversation: Conversation, answer: Answer, part: Part) -> int:
    """Not every dialect splits a call's arguments."""
    if part.kind != "call":
        return len(part.pieces)
    alone = Answer(calls=[answer.calls[part.call_index]], quirks=answer.quirks)
    return spoken_by(entry.path, "", {}).count_pieces(alone, replace(conversation, choices=1))


def error_body(turn: Turn) -> str:
    """What a scripted error says."""
    step = turn.step
    if step.body is not None:
        return step.body if isinstance(step.body, str) else jsontext.dumps(step.body)
    if not (step.error or step.status) or step.error == "bad_gateway":
        return ""
    failure = Failure(step.error, step.status or 500, model=turn.model or "")
    return jsontext.dumps(spoken_by(turn.path, "", {}).error(failure)[1])
