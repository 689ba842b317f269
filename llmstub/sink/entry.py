"""One line of the log, read back.

``Request`` is public, so what only this package may use of it begins with an underscore.
"""

from __future__ import annotations

import json
from functools import cached_property
from typing import TYPE_CHECKING, Any

from llmstub.core.kinds import Finding
from llmstub.core.text import quote
from llmstub.sink.files import VERSION

if TYPE_CHECKING:
    from llmstub.core.conversation import Conversation, Message

_TYPES: dict[str, tuple[type, ...]] = {
    "at": (str,),
    "method": (str,),
    "step": (dict, type(None)),
    "headers": (dict,),
    "raw": (str,),
    "problems": (list,),
    "warnings": (list,),
    "v": (int,),
    "position": (int,),
}


class Request:
    """A request that an agent sent, and what the stub did with it."""

    def __init__(self, line: bytes) -> None:
        self._line = line
        self._entry = entry = _parsed(line)
        self.call: int = entry["call"]
        """Its place in the log, from 0."""
        self.path: str = entry["path"]
        self.headers: dict[str, str] = entry.get("headers", {})
        """With names in lower case and credentials redacted."""
        self.body: Any = entry.get("body")
        """The whole request, or None if it was not JSON."""
        self.raw: str | None = entry.get("raw")
        """The text of a request that was not JSON."""
        self.step: dict[str, Any] | None = entry.get("step")
        """The step as it was played, or None."""
        self.problems: list[Finding] = entry.get("problems", [])
        self.warnings: list[Finding] = entry.get("warnings", [])

    @property
    def messages(self) -> list[Message]:
        """The history that was sent, alike in every dialect, system prompt first."""
        return self._conversation.messages if self._conversation else []

    @property
    def model(self) -> str | None:
        return self._conversation.model if self._conversation else None

    @property
    def tools(self) -> list[str]:
        """The names of the tools that were offered."""
        return [tool.name for tool in self._conversation.tools] if self._conversation else []

    @cached_property
    def _conversation(self) -> Conversation | None:
        from llmstub.dialects import conversation_of

        return conversation_of(self.path, self.body)

    @property
    def _is_turn(self) -> bool:
        """A call of the agent's conversation: no side call that a rule took, no embedding."""
        from llmstub.dialects import route_for

        route = route_for(self.path)
        generates = route is not None and route.respond is None
        return generates and "rule" not in self._entry and self._conversation is not None

    def __repr__(self) -> str:
        last = self.messages[-1] if self.messages else None
        said = f" {last.role}: {quote(last.text, 60)}" if last else ""
        return f"<Request {self.call} {self.path}{said}>"


def _parsed(line: bytes) -> dict[str, Any]:
    try:
        entry = json.loads(line)
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not JSON ({error.msg} at column {error.colno})") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if type(entry) is not dict or type(entry.get("call")) is not int:
        raise ValueError("it is not a logged request: it has no call number")
    if type(entry.get("v")) is int and entry["v"] > VERSION:
        raise ValueError(f"it is in log format {entry['v']}, which needs a newer llmstub")
    wrong = [key for key, types in _TYPES.items() if key in entry and type(entry[key]) not in types]
    if wrong or type(entry.get("path")) is not str:
        raise ValueError(f"its {[*wrong, 'path'][0]} is not what llmstub writes")
    for finding in (*entry.get("problems", ()), *entry.get("warnings", ())):
        if type(finding) is not dict or {type(finding.get(k)) for k in ("code", "message")} != {
            str
        }:
            raise ValueError("a problem or warning in it lacks its code or message")
    return entry
