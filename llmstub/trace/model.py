"""A run as people read it. The transcript, the page and the snapshot are three views of this."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from llmstub.core.answer import Answer
from llmstub.core.conversation import Message, Tool
from llmstub.core.kinds import Finding
from llmstub.script.schema import Step

Event = dict[str, Any]
"""A line of the events beside a log, such as a restart, an effect or how a slow call ended."""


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


@dataclass
class Settings:
    """What a request has beside its messages, as far as that is new."""

    tools: list[Tool] = field(default_factory=list)
    """Those that are new or changed."""
    tool_changes: dict[str, list[str]] = field(default_factory=dict)
    parameters: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    """Each with its old value and its new one."""


@dataclass
class Turn:
    """One call."""

    call: int
    at: str | None
    time: float | None
    path: str
    model: str | None
    agent: str | None
    status: int | None
    usage: Any
    problems: list[Finding]
    warnings: list[Finding]
    played: str
    """Which step or rule it got, as ``step 2``."""
    step: Step
    errand: str | None
    answer: Answer
    before_break: Answer | None
    """If a wait, error or fault can break the answer, what is sent before that."""
    made_calls: list[MadeCall]
    conversation: int | None = None
    """It counts from 1, and is None for a side call."""
    follows: int | None = None
    """The call that it is compared with."""
    kept: int = 0
    is_retry: bool = False
    drops_answer: bool = False
    """It goes on from a call that was answered, but without that answer."""
    is_reordered: bool = False
    only_appends: bool = True
    """Its new messages all come after those of the call that it follows."""
    changes: list[Change] = field(default_factory=list)
    settings: Settings = field(default_factory=Settings)
    notes: list[str] = field(default_factory=list)
    ending: Event | None = None

    @property
    def waits(self) -> bool:
        return bool(self.step.hang) or self.step.hold is not None

    @property
    def fails(self) -> bool:
        """Whether it got an error or a fault."""
        return self.status != 200 or bool(self.step.status or self.step.error or self.step.fault)

    @property
    def is_answered(self) -> bool:
        """Whether the agent is known to have got the whole answer."""
        if self.ending:
            return self.ending.get("how") == "answered" and not self.fails
        return not (self.waits or self.fails or self.step.tps)


def content_of(message: Message, with_ids: bool = False) -> str:
    """All of a message as text."""
    lines = [message.text]
    for call in message.tool_calls:
        lines.append(f"{call.name} {call.arguments}" + (f" ({call.id})" if with_ids else ""))
    lines += [f"[{attachment}]" for attachment in message.attachments]
    return "\n".join(filter(None, lines))


def difference(old: Message, new: Message) -> tuple[str, str]:
    """Both as text. Ids are shown only if nothing else differs."""
    with_ids = content_of(old) == content_of(new)
    return content_of(old, with_ids), content_of(new, with_ids)
