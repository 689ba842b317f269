"""Whether something in a request is one of llmstub's answers, sent back by the agent.

This is the one place that says so. The engine asks about the script's answers, to find a call's
step, and the trace about those that were played.
"""

import json
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any, Literal, NamedTuple

from llmstub.core import jsontext, search
from llmstub.core.answer import Answer
from llmstub.core.conversation import (
    REFERENCE,
    Conversation,
    Message,
    ToolCall,
    as_kind,
    full_name,
    texts_of,
)
from llmstub.engine.auto import AUTO_TEXT
from llmstub.script.model import StepSequence
from llmstub.script.schema import Step

_PLACEHOLDER = r"\$\{[\w-]+\}"

Likeness = Literal["same", "whole", "piece", "altered"]
"""A call is still whole if the agent added arguments or dropped nulls."""


def has_calls(step: Step, answer: Answer, returned: Sequence[ToolCall], by_id: bool) -> bool:
    """Whether each of an answer's calls is among those returned, in any order.

    ``by_id`` says that they have the answer's ids, so an argument that the agent added is fine.
    """
    left = list(returned)
    for call in answer.calls:
        echo = next((echo for echo in left if _is_echo(step, call, echo, by_id)), None)
        if echo is None:
            return False
        left.remove(echo)
    return True


def likeness(step: Step, call: ToolCall, echo: ToolCall) -> Likeness:
    """How a call that was played has come back."""
    arguments = canonical(as_kind(call, echo.kind))
    if arguments == canonical(echo.arguments) and _is_named(step, call, echo):
        return "same"
    if _is_echo(step, call, echo, by_id=True):
        return "whole"
    return "piece" if _is_piece(echo.arguments, arguments) else "altered"


@lru_cache(maxsize=4096)
def canonical(arguments: str) -> str:
    """The arguments, whatever their spacing and the order of their keys."""
    value = jsontext.loads_or(arguments, search.MISSING)
    return arguments if value is search.MISSING else json.dumps(value, sort_keys=True)


def _is_piece(arguments: str, whole: str) -> bool:
    """Whether they are what an agent may have of the whole when a stream breaks."""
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


def _is_named(step: Step, call: ToolCall, echo: ToolCall) -> bool:
    names = (echo.name, full_name(echo.namespace, echo.name))
    return any(_fits(call.name, name, step) for name in names)


def _is_echo(step: Step, call: ToolCall, echo: ToolCall, by_id: bool) -> bool:
    if echo.name == REFERENCE:
        return by_id or echo.id == call.id
    if not _is_named(step, call, echo):
        return False
    arguments = as_kind(call, echo.kind)
    sent, returned = jsontext.loads_or(arguments), jsontext.loads_or(echo.arguments or "{}")
    if type(sent) is not dict:
        # An agent may well replace arguments that the script broke on purpose.
        is_broken = echo.kind == "function" and (by_id or returned == {})
        return is_broken or _fits(arguments.strip(), echo.arguments.strip(), step)
    if type(returned) is dict:
        sent, returned = _without_nulls(sent), _without_nulls(returned)
    if by_id or step.auto:
        returned = _keys_of(sent, returned)
    return _fits(sent, returned, step)


def _without_nulls(arguments: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in arguments.items() if value is not None}


def _keys_of(scripted: Any, value: Any) -> Any:
    """A value without the keys that were added to it, at any depth."""
    if type(scripted) is not dict or type(value) is not dict:
        return value
    return {key: _keys_of(item, value[key]) for key, item in scripted.items() if key in value}


def _fits(scripted: Any, value: Any, step: Step) -> bool:
    """Equality, except that any text may stand where the step has a capture."""
    if not step.capture:
        return bool(scripted == value)
    if type(scripted) is dict and type(value) is dict and len(scripted) == len(value):
        return all(_fits(item, value.get(key), step) for key, item in scripted.items())
    if type(scripted) is list and type(value) is list and len(scripted) == len(value):
        return all(_fits(*pair, step) for pair in zip(scripted, value, strict=True))
    if type(scripted) is str and type(value) is str:
        return _fills(re.split(_PLACEHOLDER, scripted), value)
    return bool(scripted == value)


def _fills(fragments: list[str], text: str) -> bool:
    """Whether a text is these fragments with anything between them."""
    if len(fragments) == 1:
        return text == fragments[0]
    if not (text.startswith(fragments[0]) and text.endswith(fragments[-1])):
        return False
    offset = 0
    for fragment in fragments:
        offset = text.find(fragment, offset)
        if offset < 0:
            return False
        offset += len(fragment)
    return True


def squeezed(text: str) -> str:
    """A text without its white space, which agents change freely."""
    return "".join(text.split())


class AssistantText:
    """The text of an assistant message. It may hold several answers, and notes of the agent's.

    An answer begins where a part does, or after a closing tag, as some agents put the reasoning in
    front of it. It ends where a part or a line does, as some append a line with a tool's result.
    """

    def __init__(self, message: Message) -> None:
        parts = message.parts or [message.text]
        lines = [squeezed(line) for part in parts for line in part.split("\n")]
        self._text = "".join(lines)
        self._ends = set(accumulate(map(len, lines)))
        self._parts = list(map(squeezed, parts))
        starts = {0, *accumulate(map(len, self._parts))}
        ends = zip(lines, accumulate(map(len, lines)), strict=True)
        starts |= {end for line, end in ends if re.search(r"</[\w-]+>$", line)}
        self.starts = sorted(start for start in starts if start < len(self._text))

    def whole_piece(self, start: int, length: int) -> str | None:
        """The text of that length from ``start``, if a line or a part ends with it."""
        return self._text[start : start + length] if start + length in self._ends else None

    def end_of(self, step: Step, answer: Answer, start: int) -> int | None:
        """Where an answer's text ends, if it begins at ``start``."""
        wanted = squeezed(AUTO_TEXT if step.auto else answer.text or "")
        if wanted and self.whole_piece(start, len(wanted)) == wanted:
            return start + len(wanted)
        if step.auto:
            return self._end_of_json(start)
        if step.capture:
            return self._end_of_template(re.split(_PLACEHOLDER, wanted), start)
        return None

    def _end_of_json(self, start: int) -> int | None:
        if self._text[start] not in "{[":
            return None
        try:
            _, end = json.JSONDecoder().raw_decode(self._text, start)
        except (ValueError, RecursionError):
            return None
        return end if end in self._ends else None

    def _end_of_template(self, fragments: list[str], start: int) -> int | None:
        if not self._text.startswith(fragments[0], start):
            return None
        ends = (
            end
            for end in self._ends
            if end > start and self._text.endswith(fragments[-1], start, end)
        )
        end = max(ends, default=None)
        return end if end and _fills(fragments, self._text[start:end]) else None

    def end_of_capture(self, values: Iterable[str], start: int, fragments: list[str]) -> int | None:
        """Where a text ends that is one of the values between the two fragments."""
        for value in values:
            wanted = squeezed(value.join(fragments))
            if wanted and self.whole_piece(start, len(wanted)) == wanted:
                return start + len(wanted)
        return None

    def holds(self, step: Step, answer: Answer) -> bool:
        return any(self.end_of(step, answer, start) for start in self.starts)


class AnswerForm(NamedTuple):
    """One answer, and the indexes of all the steps that give it."""

    step: Step
    answer: Answer
    indexes: list[int]


class KnownAnswers:
    """The answers of a sequence, arranged so that a long history is not compared with each."""

    def __init__(self, sequence: StepSequence) -> None:
        forms: dict[object, AnswerForm] = {}
        for index, (step, answers) in enumerate(zip(sequence.steps, sequence.answers, strict=True)):
            for answer in answers:
                calls = tuple((call.id, call.name, call.arguments) for call in answer.calls)
                key = calls or answer.text, step.auto, repr(step.capture)
                forms.setdefault(key, AnswerForm(step, answer, [])).indexes.append(index)
        self._texts: dict[str, list[int]] = defaultdict(list)
        self._varying_texts: list[AnswerForm] = []
        self._calls: dict[Hashable, list[AnswerForm]] = defaultdict(list)
        self._varying_calls: list[AnswerForm] = []
        self._all_calls = [form for form in forms.values() if form.answer.calls]
        for form in forms.values():
            self._add(form)
        self._lengths = {len(text) for text in self._texts if text}

    def _add(self, form: AnswerForm) -> None:
        varies = form.step.auto or form.step.capture
        arguments = [call.args for call in form.answer.calls]
        if not arguments and varies:
            self._varying_texts.append(form)
        elif not arguments:
            self._texts[squeezed(form.answer.text or "")] += form.indexes
        elif varies or any(type(args) is not dict for args in arguments):
            self._varying_calls.append(form)
        else:
            for key in {_lookup_key(args) for args in arguments}:
                self._calls[key].append(form)

    def with_call(self, echo: ToolCall) -> list[AnswerForm]:
        """The answers that a returned call may be part of."""
        if echo.kind != "function" or echo.name == REFERENCE:
            return self._all_calls
        key = _lookup_key(jsontext.loads_or(echo.arguments or "{}"))
        return [*self._calls.get(key, ()), *self._varying_calls]

    def with_text(
        self, text: AssistantText, start: int, conversation: Conversation
    ) -> tuple[int, list[int]]:
        """The end of the longest answer that begins at ``start``, and the steps that give it."""
        by_end: dict[int, list[int]] = defaultdict(list)
        for length in self._lengths:
            piece = text.whole_piece(start, length)
            if piece and piece in self._texts:
                by_end[start + length] += self._texts[piece]
        for form in self._varying_texts:
            if end := _end_of_varying(form, text, start, conversation):
                by_end[end] += form.indexes
        return max(by_end.items(), default=(0, []))


def _lookup_key(arguments: Any) -> Hashable:
    """It is the same for equal arguments, and seldom for others."""
    if type(arguments) is not dict:
        return None
    return frozenset(
        (key, len(value) if isinstance(value, dict | list) else value)
        for key, value in _without_nulls(arguments).items()
    )


def _end_of_varying(
    form: AnswerForm, text: AssistantText, start: int, conversation: Conversation
) -> int | None:
    template = form.answer.text or ""
    fragments = re.split(_PLACEHOLDER, template)
    if len(fragments) != 2 or re.search(r"\w", "".join(fragments)):
        return text.end_of(form.step, form.answer, start)
    # With no word of its own it would fit any text, so it must hold what there was to capture.
    sources = [source for message in conversation.messages for source in texts_of(message)]
    values = (
        match[1]
        for wanted in form.step.captures.values()
        for match in search.matches_in(wanted.regex, sources)
        if match[1]
    )
    return text.end_of_capture(values, start, fragments)


def quotes_answer(conversation: Conversation, rule: Step, answer: Answer) -> bool:
    """Whether a request holds a rule's text, as it does a summary, wherever the agent put it."""
    text = AUTO_TEXT if rule.auto else answer.text or ""
    # An agent may take the text out of its tags or its JSON, so the longest run is looked for.
    strings = list(search.strings_in(jsontext.loads_or(text))) or [text]
    runs = [run for string in strings for run in re.split(f"</?\\w+>|{_PLACEHOLDER}", string)]
    words = max(runs, key=len).split()
    if not words:
        return False
    pattern = re.compile(r"(?<!\w)" + r"\s+".join(map(re.escape, words[:200])) + r"(?!\w)")
    return any(pattern.search(message.text) for message in conversation.messages)
