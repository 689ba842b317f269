"""The query of a control route. A parameter that would do nothing is an error."""

from typing import Any

from starlette.requests import Request

from llmstub.core import match
from llmstub.core.errors import UsageError
from llmstub.core.match import Match
from llmstub.core.text import quote, suggest
from llmstub.core.values import flag, seconds, whole
from llmstub.log.state import checked_since
from llmstub.trace.query import Query


class Parameters:
    def __init__(self, request: Request, *known: str) -> None:
        self._given = request.query_params
        for key in self._given:
            if key not in known:
                message = f"{quote(key, 60)} is not a parameter of this route."
                raise UsageError(message, suggest(key, known))

    def text(self, key: str) -> str | None:
        values = self._given.getlist(key)
        if len(values) > 1:
            raise UsageError(f"{key} is given more than once.")
        return values[0] if values else None

    def flag(self, key: str) -> bool:
        text = self.text(key)
        return text is not None and flag(text or "true", key)

    def seconds(self, key: str, default: float) -> float:
        text = self.text(key)
        return default if text is None else seconds(text, key)

    def number(self, key: str) -> int:
        return whole(self.text(key) or "", key)


def log_query(request: Request) -> tuple[Query, float]:
    """The filter of the ``requests`` route, and how long to wait for a match."""
    parameters = Parameters(request, *match.KEYS, "wait", "since", "with_step", "hung_up")
    given: dict[str, Any] = {}
    for key in match.KEYS:
        if key not in request.query_params:
            continue
        if key in match.LISTS:
            given[key] = request.query_params.getlist(key)
        else:
            given[key] = parameters.flag(key) if key in match.FLAGS else parameters.text(key)
    since = parameters.text("since")
    if since is None and parameters.text("wait") is not None:
        since = "load"
    query = Query(
        Match(given),
        None if since is None else checked_since(since),
        parameters.flag("with_step"),
        parameters.flag("hung_up"),
    )
    return query, parameters.seconds("wait", 0)
