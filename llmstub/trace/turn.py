"""One call of a run, with all that the trace knows of it."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from llmstub.core.answer import Answer
from llmstub.core.conversation import Message, Tool
from llmstub.dialects.base import SOCKET_METHOD
from llmstub.log.entry import LogEntry
from llmstub.log.state import Event
from llmstub.script.model import ResolvedStep, logged_step
from llmstub.script.schema import Step


class Change(NamedTuple):
    """A message by which a request differs from the one before it."""

    mark: Literal["added", "lost", "changed", "duplicated"]
    message: Message
    was: Message | None = None
    tool: str = ""
    """For a result, the name of the tool that was called."""
    arguments: str = ""
    """For a result, the call's arguments, if one answer called that tool more than once."""
    is_paired: bool = False
    """It is the result of a ``MadeCall``, and can be shown there."""

    @property
    def whose(self) -> str:
        """As ``user``, or ``tool search (error)``."""
        words = [self.message.role, self.tool, "(error)" if self.message.is_error else ""]
        return " ".join(filter(None, words))


@dataclass
class MadeCall:
    """A tool call in the stub's answer, and what the agent later made of it."""

    name: str
    arguments: str
    times: int
    """How often its conversation has made this same call, with this one."""
    id: str = ""
    result: Message | None = None


@dataclass(eq=False)
class Turn:
    line: LogEntry
    """Its line without the request, which would make a long run too large to keep."""
    played: ResolvedStep
    model: str | None
    errand: str | None
    delivery: Event | None = None
    """The latest word of an answer that was slow or broken: that it stalled, or how it ended."""

    # Where it belongs
    conversation: int | None = None
    """It counts from 1, and is None for a side call."""
    follows: "Turn | None" = field(default=None, repr=False)
    summary: "Turn | None" = field(default=None, repr=False)
    """The side call whose answer it holds in place of its history."""
    restarts_from: "Turn | None" = field(default=None, repr=False)
    """The step before a summary or a refusal that may have made it drop its history."""
    opening: int | None = None
    """A hash of its first user message."""

    # What is new in it
    made_calls: list[MadeCall] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    tools: list[Tool] = field(default_factory=list)
    tool_changes: dict[str, list[str]] = field(default_factory=dict)
    parameters: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    """Each with its old value and its new one."""
    kept: int = 0
    is_retry: bool = False
    drops_answer: bool = False
    """It goes on from a call that was answered, but without that answer."""
    reordered: bool = False
    partial: bool = False
    only_appends: bool = True
    """Its new messages all come after those of the call that it follows."""

    @property
    def call(self) -> int:
        return self.line.call

    @property
    def step(self) -> Step:
        return self.played.step

    @property
    def answer(self) -> Answer:
        return self.played.answer

    @property
    def ending(self) -> Event | None:
        return self.delivery if self.delivery and self.delivery["event"] == "ended" else None

    @property
    def waits(self) -> bool:
        return bool(self.step.hang) or self.step.hold is not None

    @property
    def fails(self) -> bool:
        """Whether it was to get an error or a fault."""
        return self.line.status != 200 or self.step.fails

    @property
    def is_delivered(self) -> bool:
        """Whether all that it was to get is known to have left."""
        if self.delivery:
            return self.delivery.get("how") == "answered"
        return not (self.waits or self.step.tps)

    @property
    def is_answered(self) -> bool:
        return self.is_delivered and not self.fails

    @property
    def got(self) -> Answer:
        """As much of its answer as is known to have left."""
        if self.is_answered:
            return self.answer
        got = self.delivery and self.delivery.get("got")
        return logged_step(got).answer if got else Answer()

    @property
    def is_open(self) -> bool:
        return not (self.is_delivered or self.ending)

    @property
    def status(self) -> int | None:
        """That of its answer, if that has begun. On a socket, only an error has one."""
        if self.line.method == SOCKET_METHOD and self.line.status == 200:
            return None
        has_begun = self.delivery.get("started", True) if self.delivery else self.is_delivered
        return self.line.status if has_begun else None

    @property
    def usage(self) -> list[int] | None:
        """Its input and output tokens, which a client is told only at the end."""
        return self.line.usage if self.is_answered else None

    def lose(self) -> None:
        """Its server was killed. Of a paced stream, the log does not say how much had left."""
        self.delivery = {"started": False, **(self.delivery or {}), "event": "ended", "how": "lost"}

    @property
    def error(self) -> str:
        """The body of its error, if that has left."""
        return (self.line.error or "") if self.is_delivered else ""
