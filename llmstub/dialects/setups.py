"""Reading a call whose tools and parameters have come before, without reading those again."""

from collections import deque
from collections.abc import Mapping
from typing import Any

from llmstub.core import fastjson, limits
from llmstub.core.conversation import Conversation
from llmstub.dialects.base import Route, Target
from llmstub.dialects.rules import Checked, Setup

# The other headers are no part of a setup, as they may change with every call.
_HEADERS = ("user-agent", "anthropic-beta")
LARGEST_KEPT = limits.MB // 2
_recent: deque[Setup] = deque(maxlen=16)


def read(
    route: Route, target: Target, body: Any, headers: Mapping[str, str]
) -> tuple[Conversation, Setup]:
    """The same conversation as ``route.read`` gives, and its setup."""
    if route.respond or type(body) is not dict:
        conversation = route.read(target, body)  # No check is run on such a request.
        return conversation, Setup(b"", Checked(conversation, {}, target.path, {}))
    history_keys = route.dialect.history_keys
    parameters = {key: value for key, value in body.items() if key not in history_keys}
    headers = headers_in(headers)
    place = target.path, target.query, target.method, target.lone_surrogate_at
    spelled = fastjson.dumps([place, headers, parameters])
    setup = _remembered(spelled)
    if setup and route.read_history:
        conversation = setup.request.conversation.without_history()
        route.read_history(body, conversation)
    else:
        conversation = route.read(target, body)
    if setup is None:
        alone = Checked(conversation.without_history(), parameters, target.path, headers)
        setup = Setup(spelled, alone)
        if len(spelled) <= LARGEST_KEPT:
            _recent.appendleft(setup)
    return conversation, setup


def headers_in(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: headers.get(name, "") for name in _HEADERS}


def _remembered(spelled: bytes) -> Setup | None:
    for setup in tuple(_recent):  # A stub in another thread may add one meanwhile.
        if setup.spelled == spelled:
            return setup
    return None
