"""Reading a call that only adds messages to an earlier one, without reading the rest again.

An agent sends its whole history with every call, so its next body is the last one with more bytes
at the end of ``messages``. The bytes are compared, so a call reads the same with or without this.
The two calls then share their older messages, which is why nothing may change one that was read.
"""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import dropwhile
from typing import Any

from llmstub.core import fastjson
from llmstub.core.conversation import Conversation
from llmstub.core.errors import BadRequest
from llmstub.dialects import setups
from llmstub.dialects.base import Route, Target
from llmstub.dialects.rules import Setup
from llmstub.dialects.shapes import Json


@dataclass(slots=True)
class Known:
    """A call that was read, with its bytes cut in two after its last message."""

    target: Target
    start: bytes
    end: bytes
    body: Json
    conversation: Conversation
    setup: Setup
    passed: int = 0
    """How many of its messages the checks need not look at again."""

    def note_that_it_passed(self) -> None:
        """The last tool calls stay to be looked at, as further results may follow them."""
        messages = self.conversation.messages
        self.passed = len(messages) - 1
        while self.passed and messages[self.passed].role == "tool":
            self.passed -= 1


_recent: deque[Known] = deque(maxlen=16)


def remember(
    target: Target, raw: bytes, body: Json, conversation: Conversation, setup: Setup
) -> Known | None:
    """``raw`` must be what ``fastjson.dumps`` makes of the body."""
    if len(raw) > setups.LARGEST_KEPT or not body["messages"]:
        return None
    from_messages = dict(dropwhile(lambda member: member[0] != "messages", body.items()))
    end = fastjson.dumps(from_messages | {"messages": []}).removeprefix(b'{"messages":[')
    known = Known(target, raw.removesuffix(end), end, body, conversation, setup)
    _recent.appendleft(known)
    return known


def read(route: Route, target: Target, raw: bytes, headers: Mapping[str, str]) -> Known | None:
    """None if the call is to be read whole, as is one with an error in it."""
    if route.read_message is None or (earlier := _continued(target, raw, headers)) is None:
        return None
    start = raw.removesuffix(earlier.end)
    added = _messages_in(start[len(earlier.start) :])
    if not added:
        return None
    conversation = earlier.conversation.without_history()
    messages = conversation.messages = earlier.conversation.messages.copy()
    conversation.ids = earlier.conversation.ids.copy()
    try:
        for item in added:
            messages.append(route.read_message(item, len(messages), conversation.ids))
    except BadRequest:
        return None
    body = earlier.body | {"messages": earlier.body["messages"] + added}
    known = Known(target, start, earlier.end, body, conversation, earlier.setup, earlier.passed)
    _recent.appendleft(known)
    return known


def _continued(target: Target, raw: bytes, headers: Mapping[str, str]) -> Known | None:
    if len(raw) > setups.LARGEST_KEPT:
        return None
    for known in tuple(_recent):  # A stub in another thread may add one meanwhile.
        if raw.startswith(known.start) and raw.endswith(known.end):
            is_alike = known.setup.request.headers == setups.headers_in(headers)
            return known if is_alike and known.target == target else None
    return None


def _messages_in(added: bytes) -> list[Any] | None:
    """They are parsed as deep as they stand. Bytes that close the array would add a member."""
    if not added.startswith(b","):
        return None
    try:
        parsed = fastjson.parse(b'{"messages":[%b]}' % added[1:])
    except ValueError:
        return None
    return parsed.value["messages"] if parsed.is_compact and len(parsed.value) == 1 else None
