"""Whether llmstub's answers come back as they do unharmed. Pieces of a broken one do not count."""

from collections.abc import Iterator
from typing import Any

from llmstub.core import jsontext
from llmstub.core.conversation import Message, ToolCall, as_kind
from llmstub.core.kinds import Finding
from llmstub.core.text import quote
from llmstub.crash.comparison import Comparison
from llmstub.crash.recording import RecordedCall, Recording
from llmstub.crash.sent import Sent
from llmstub.crash.texts import difference, is_refreshed
from llmstub.engine.echoes import AssistantText, squeezed
from llmstub.script.model import as_played
from llmstub.trace.diff import canonical

_PLAIN_STEP = as_played({})
_SIGNATURE_END = 24


def check(comparison: Comparison, has_lost: bool) -> Iterator[Finding]:
    """With ``has_lost``, an answer that is gone altogether has been reported already."""
    yield from _arguments(comparison)
    yield from _joined_texts(comparison)
    for theirs in comparison.lineage[1:]:
        plays = [
            call for call in comparison.run.steps if call.twin is theirs and call.was_delivered
        ]
        plays = [call for call in plays if call.number < comparison.call.number]
        if not plays:
            continue
        is_gone = not _turns_of(plays[-1], comparison.call.sent)
        if not (is_gone and (has_lost or comparison.has_slid)):
            yield from _parts(comparison, plays[-1], theirs)


def _parts(comparison: Comparison, ours: RecordedCall, theirs: RecordedCall) -> Iterator[Finding]:
    run, earlier = comparison.run, comparison.earlier
    unharmed = _parts_back(theirs, comparison.twin.sent, comparison.oracle.runs[0])
    now = _parts_back(ours, comparison.call.sent, run)
    before = _parts_back(ours, earlier.sent, run) if earlier else []
    for part in unharmed:
        if part in now:
            continue
        what = f"the {part} of the answer to call {ours.number}"
        text = {"text": ours.answer.text, "reasoning": ours.answer.reasoning}.get(part) or ""
        if altered := _in_its_place(part, text, ours, comparison.call.sent):
            shown = f": {difference(text, altered)}" if text else ""
            yield comparison.finding("answer_altered", f"has changed {what}{shown}.")
            continue
        what += f", {quote(text, 160)}" if text else ""
        if earlier and part in before:
            message = f"lacks {what}, which call {earlier.number} had sent back."
            yield comparison.finding("answer_altered", message)
        else:
            yield comparison.finding("messages_changed", f"never sends back {what}.")


def _turns_of(call: RecordedCall, sent: Sent) -> list[Message]:
    """The turns of a request that hold something of that call's answer."""
    if not call.answer.calls:
        return [turn for turn in sent.turns if _has_text(turn, call)]
    return [
        turn for turn in sent.turns if any(_is_of(call, echo, sent) for echo in turn.tool_calls)
    ]


def _is_of(call: RecordedCall, echo: ToolCall, sent: Sent) -> bool:
    position = sent.position_of(echo)
    if position is not None:
        return position == call.position
    return any(
        made.name.endswith(echo.name) and _spelled(made, echo) == canonical(echo.arguments)
        for made in call.answer.calls
    )


def _spelled(made: ToolCall, echo: ToolCall) -> str:
    return canonical(as_kind(made, echo.kind))


def _has_text(turn: Message, call: RecordedCall) -> bool:
    return AssistantText(turn).holds(_PLAIN_STEP, call.answer)


def _parts_back(call: RecordedCall, sent: Sent, run: Recording) -> list[str]:
    """Which parts of that call's answer a request has, whole."""
    turns = _turns_of(call, sent)
    reasoning = squeezed(call.answer.reasoning or "")
    found = {
        "text": any(_has_text(turn, call) for turn in turns),
        "tool call": bool(turns and call.answer.calls),
        "reasoning": bool(reasoning) and any(reasoning in squeezed(t.reasoning) for t in turns),
        "signature": any(_is_issued(turn.signature, run) for turn in turns),
    }
    return [part for part, is_back in found.items() if is_back]


def _is_issued(signature: str, run: Recording) -> bool:
    ending = f'{signature[-_SIGNATURE_END:]}"'.encode(errors="replace")
    return len(signature) >= _SIGNATURE_END and any(ending in call.wire for call in run.calls)


def _in_its_place(part: str, text: str, call: RecordedCall, sent: Sent) -> str | None:
    """What a request has where that part should be, unless that is only a piece of it or a note."""
    for turn in _turns_of(call, sent):
        if part == "signature" and turn.signature:
            return turn.signature
        texts = {"text": [turn.text, *turn.parts], "reasoning": [turn.reasoning]}
        for other in texts.get(part, ()):
            if not squeezed(text).startswith(squeezed(other)) and is_refreshed(text, other):
                return other
    return None


def _joined_texts(comparison: Comparison) -> Iterator[Finding]:
    """The start of an answer followed by all of it, with nothing between."""
    unharmed = set(comparison.twin.sent.texts("assistant"))
    answers = {call.answer.text for call in comparison.run.steps if call.answer.text}
    for part in comparison.call.sent.texts("assistant"):
        if part in unharmed or part in answers:
            continue
        for text in sorted(answers):
            start = squeezed(part).removesuffix(squeezed(text))
            if start and start != squeezed(part) and squeezed(text).startswith(start):
                message = f"joins a broken answer's text to its retry's: {difference(text, part)}."
                yield comparison.finding("answer_altered", message)


def _arguments(comparison: Comparison) -> Iterator[Finding]:
    sent = comparison.call.sent
    unharmed = {
        canonical(echo.arguments) for step in comparison.oracle.steps for echo in step.sent.calls
    }
    before = {
        echo.id: echo.arguments for call in comparison.before_harm for echo in call.sent.calls
    }
    for echo in sent.calls:
        if canonical(echo.arguments) in unharmed:
            continue
        for call in comparison.run.steps:
            if not call.stamp or call.stamp not in echo.id:
                continue
            made = [_spelled(made, echo) for made in call.answer.calls]
            is_piece = any(_is_piece(echo.arguments, arguments) for arguments in made)
            # What was sent back before the harm was not broken by it.
            earlier = canonical(before.get(echo.id, echo.arguments))
            has_shrunk = earlier in unharmed and len(canonical(echo.arguments)) < len(earlier)
            if made and (has_shrunk or not is_piece):
                shown = difference(made[0], canonical(echo.arguments))
                message = (
                    f"has changed the arguments of {echo.name} from call {call.number}: {shown}."
                )
                yield comparison.finding("answer_altered", message)


def _is_piece(arguments: str, whole: str) -> bool:
    """Whether they are the whole, or what an agent may have of them when a stream breaks."""
    value, whole_value = jsontext.loads_or(arguments), jsontext.loads_or(whole)
    if type(whole_value) is not dict:
        return whole.startswith(arguments) or value == {}
    return type(value) is not dict or _is_start(value, whole_value)


def _is_start(value: Any, whole: Any) -> bool:
    if type(value) is dict and type(whole) is dict:
        # An agent may add arguments of its own, such as a tool's defaults.
        return all(_is_start(inner, whole.get(key, inner)) for key, inner in value.items())
    if type(value) is list and type(whole) is list:
        return len(value) <= len(whole) and all(map(_is_start, value, whole))
    if type(value) is str and type(whole) is str:
        return whole.startswith(value)
    return bool(value == whole)
