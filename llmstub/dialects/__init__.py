"""One package for each provider's API. Nothing else knows a provider's names, and none does I/O."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from llmstub.core.conversation import Conversation
from llmstub.core.errors import BadRequest
from llmstub.dialects.anthropic import Anthropic, ClaudeOnVertex
from llmstub.dialects.base import Dialect, Route, Target
from llmstub.dialects.bedrock import ClaudeOnBedrock, Converse
from llmstub.dialects.chat import Chat
from llmstub.dialects.chat.deepseek import DeepSeek
from llmstub.dialects.chat.mistral import Mistral
from llmstub.dialects.completions import Completions
from llmstub.dialects.gemini import Gemini
from llmstub.dialects.interactions import Interactions
from llmstub.dialects.ollama import Ollama, OllamaGenerate
from llmstub.dialects.responses import Responses

# Chat is last, as it is what a caller is taken to speak when nothing says otherwise.
DIALECTS: tuple[Dialect, ...] = (
    Anthropic(),
    ClaudeOnVertex(),
    ClaudeOnBedrock(),
    Converse(),
    Interactions(),
    Gemini(),
    Ollama(),
    OllamaGenerate(),
    Responses(),
    Completions(),
    Chat(deepseek=DeepSeek(), mistral=Mistral()),
)

ROUTES = [route for dialect in reversed(DIALECTS) for route in dialect.routes()]
_WITHOUT_AN_ID = [route.ending for route in ROUTES if not route.has_id]
ROUTE_LIST = ", ".join(f"POST …{ending}" for ending in _WITHOUT_AN_ID) + ", GET …/models"
_LONGEST_FIRST = sorted(ROUTES, key=lambda route: -len(route.ending))


@lru_cache(maxsize=64)
def route_for(path: str) -> Route | None:
    """Routes match by their ending, so any provider's or gateway's prefix works."""
    path = path.rstrip("/")
    for route in _LONGEST_FIRST:
        if fnmatchcase(path, f"*{route.ending}"):
            return route
    return None


def spoken_by(path: str, query: str, headers: Mapping[str, str]) -> Dialect:
    """The dialect to answer in, also where the path is no route."""
    if route := route_for(path):
        return route.dialect
    callers = (dialect for dialect in DIALECTS if dialect.is_caller(path, query, headers))
    return next(callers, DIALECTS[-1])


def conversation_of(target: Target, body: Any) -> Conversation | None:
    """A logged request as a conversation, if it is one."""
    route = route_for(target.path)
    try:
        return route.read(target, body) if route else None
    except BadRequest:
        return None
