"""The query of a control route. A parameter that would do nothing is an error."""

from __future__ import annotations

from typing import Any

from starlette.requests import Request

from llmstub.core import match
from llmstub.core.errors import UsageError
from llmstub.core.text import quote, suggest
from llmstub.core.values import flag, seconds, whole
from llmstub.sink.query import Query
from llmstub.sink.reader import checked_since


class Parameters:
    def __init__(self, request: Request, *known: str) -> None:
        self._given = request.query_params
        if unknown := [key for key in self._given if key not in known]:
            message = f"{quote(unknown[0], 60)} is not a parameter of this route."
            raise UsageError(message, suggest(unknown[0], known))

    def text(self, key: str) -> str | None:
        if len(values := self._given.getlist(key)) > 1:
            raise UsageError(f"{key} is given more than once.")
        return values[0] if values else None

    def flag(self, key: str) -> bool:
        return (text := self.text(key)) is not None and flag(text or "true", key)

    def seconds(self, key: str, default: float) -> float:
        return default if (text := self.text(key)) is None else seconds(text, key)

    def number(self, key: str) -> int:
        return whole(self.text(key) or "", key)

    @classmethod
    def query(cls, request: Request) -> tuple[Query, float]:
        """The filter of the ``requests`` route, and how long to wait for a match."""
        self = cls(request, *match.KEYS, "wait", "since", "with_step", "hung_up")
        given = {key: self._value(key) for key in match.KEYS if key in self._given}
        since = None if (text := self.text("since")) is None else checked_since(text)
        query = Query(match.Match(given), since, self.flag("with_step"), self.flag("hung_up"))
        return query, self.seconds("wait", 0)

    def _value(self, key: str) -> Any:
        if key in match.LISTS:
            return self._given.getlist(key)
        return self.flag(key) if key in match.FLAGS else self.text(key)
