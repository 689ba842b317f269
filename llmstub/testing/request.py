"""``Request``: a logged call as a test sees it."""

from typing import Any

from llmstub.core.conversation import Message
from llmstub.core.kinds import Finding
from llmstub.core.text import quote
from llmstub.log.entry import LogEntry


class Request:
    """A request that an agent sent, and what the stub did with it."""

    def __init__(self, line: bytes | LogEntry) -> None:
        self._entry = entry = line if isinstance(line, LogEntry) else LogEntry.decode(line)
        self.call: int = entry.call
        """Its place in the log, from 0."""
        self.path: str = entry.path
        self.headers: dict[str, str] = entry.headers
        """The names are in lower case, and credentials are redacted."""
        self.body: Any = entry.body
        """The whole request, or None if it was not JSON."""
        self.raw: str | None = entry.raw
        """The text of a request that was not JSON."""
        self.step: dict[str, Any] | None = entry.step
        """The step as it was played, or None."""
        self.status: int | None = entry.status
        """The status of its answer, or None if a fault sent none."""
        self.agent: str | None = entry.agent
        """The script's agent that took it, or None."""
        self.problems: list[Finding] = entry.problems
        self.warnings: list[Finding] = entry.warnings

    @property
    def messages(self) -> list[Message]:
        """The history that was sent, alike in every dialect, system prompt first."""
        conversation = self._entry.conversation
        return conversation.messages if conversation else []

    @property
    def model(self) -> str | None:
        conversation = self._entry.conversation
        return conversation.model if conversation else None

    @property
    def tools(self) -> list[str]:
        """The names of the tools that were offered."""
        conversation = self._entry.conversation
        return [tool.name for tool in conversation.tools] if conversation else []

    def __repr__(self) -> str:
        if not self.messages:
            return f"<Request {self.call} {self.path}>"
        last = self.messages[-1]
        return f"<Request {self.call} {self.path} {last.role}: {quote(last.text, 60)}>"
