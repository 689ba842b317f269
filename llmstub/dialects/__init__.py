"""One module a provider. Nothing outside this package knows a provider's field names. No I/O."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from llmstub.core.conversation import Conversation
from llmstub.core.errors import BadRequest
from llmstub.dialects.anthropic import Anthropic
from llmstub.dialects.base import Dialect, Route, Target
from llmstub.dialects.chat import Chat
from llmstub.dialects.gemini import Gemini
from llmstub.dialects.responses import Responses

# Chat is last: it is what a caller is taken to speak when nothing says otherwise.
DIALECTS: tuple[Dialect, ...] = (Anthropic(), Gemini(), Responses(), Chat())

ROUTES = [route for dialect in reversed(DIALECTS) for route in dialect.routes()]


@lru_cache(maxsize=1024)
def route_for(path: str) -> Route | None:
    """Routes match by their ending, so any provider's or gateway's prefix works."""
    path = path.rstrip("/")
    return next((route for route in ROUTES if path.endswith(route.ending)), None)


def spoken_by(path: str, query: str, headers: dict[str, str]) -> Dialect:
    """The dialect to answer in, also where the path is no route."""
    if route := route_for(path):
        return route.dialect
    return next((d for d in DIALECTS if d.is_caller(path, query, headers)), DIALECTS[-1])


def conversation_of(path: str, body: Any) -> Conversation | None:
    """A logged request as a conversation, if it is one."""
    try:
        route = route_for(path)
        return route.read(Target(path), body) if route else None
    except BadRequest:
        return None
