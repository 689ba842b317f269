"""Whether something in a request is a whole answer of the script, sent back by the agent."""

import re
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from llmstub.core import jsontext, search
from llmstub.core.answer import Answer
from llmstub.core.conversation import REFERENCE, Conversation, Message, ToolCall
from llmstub.core.toolcalls import as_kind, full_name
from llmstub.engine.auto import AUTO_TEXT
from llmstub.script.schema import Step

_PLACEHOLDER = r"\$\{[\w-]+\}"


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


def _is_echo(step: Step, call: ToolCall, echo: ToolCall, by_id: bool) -> bool:
    if echo.name == REFERENCE:
        return by_id or echo.id == call.id
    names = (echo.name, full_name(echo.namespace, echo.name))
    if not any(_fits(call.name, name, step) for name in names):
        return False
    arguments = as_kind(call, echo.kind)
    sent, returned = jsontext.loads_or(arguments), jsontext.loads_or(echo.arguments or "{}")
    if type(sent) is not dict:
        # An agent may well replace arguments that the script broke on purpose.
        is_broken = echo.kind == "function" and (by_id or returned == {})
        return is_broken or _fits(arguments.strip(), echo.arguments.strip(), step)
    if type(returned) is dict:
        sent, returned = _without_nulls(sent), _without_nulls(returned)
    return _fits(sent, _keys_of(sent, returned) if by_id or step.auto else returned, step)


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

    An answer begins where a part does. It ends where a part or a line does, because some agents
    append a line with the tool's result.
    """

    def __init__(self, message: Message) -> None:
        parts = message.parts or [message.text]
        lines = [squeezed(line) for part in parts for line in part.split("\n")]
        self._text = "".join(lines)
        self._ends = set(accumulate(map(len, lines)))
        self._parts = list(map(squeezed, parts))
        starts = {0, *accumulate(map(len, self._parts))}
        self.starts = sorted(start for start in starts if start < len(self._text))

    def end_of(self, step: Step, answer: Answer, start: int) -> int | None:
        """Where an answer's text ends, if it begins at ``start``."""
        wanted = squeezed(AUTO_TEXT if step.auto else answer.text or "")
        end = start + len(wanted)
        if wanted and end in self._ends and self._text.startswith(wanted, start):
            return end
        if start or not (step.auto or step.capture):
            return None
        if step.auto:
            is_whole = isinstance(jsontext.loads_or(self._text), dict | list)
        else:
            is_whole = _fits(wanted, self._text, step)
        return len(self._text) if is_whole else None

    def holds(self, step: Step, answer: Answer) -> bool:
        return any(self.end_of(step, answer, start) for start in self.starts)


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
