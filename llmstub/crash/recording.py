"""What is recorded of one point or unharmed run. The checks see nothing else."""

import os
from dataclasses import dataclass, field
from typing import NamedTuple

from llmstub.core.answer import Answer
from llmstub.core.kinds import Finding
from llmstub.crash.sent import Sent
from llmstub.log.effects import Effect


@dataclass(eq=False)
class RecordedCall:
    number: int
    """Its number in the log."""
    sent: Sent
    agent: str
    after: int
    """The position after the latest whole answer that it carries, or 0 if it carries none."""
    is_after_harm: bool = False
    position: int | None = None
    """The position of the step that it played, counting on past the script's end."""
    rule: int | None = None
    twin: "RecordedCall | None" = None
    """The call of the first unharmed run that it was placed at."""
    answer: Answer = field(default_factory=Answer)
    stamp: str = ""
    wire: bytes = b""
    """The bytes of its answer."""
    gives_answer: bool = False
    """Its step is an answer, and not an error or a fault."""
    has_ended: bool = False
    """It ran its course, with no harm done to it."""
    was_delivered: bool = False


class RecordedEffect(NamedTuple):
    effect: Effect
    call: int
    """The latest call that played a step, counted as a point's call is."""


class Save(NamedTuple):
    call: int
    path: str
    """It is relative to the work folder."""


@dataclass
class Recording:
    calls: list[RecordedCall] = field(default_factory=list)
    effects: list[RecordedEffect] = field(default_factory=list)
    saves: list[Save] = field(default_factory=list)
    files_with_answers: list[str] = field(default_factory=list)
    problems: list[Finding] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)
    """The problems and warnings of its calls, each with the call's number in its message."""

    @property
    def steps(self) -> list[RecordedCall]:
        return [call for call in self.calls if call.position is not None]

    @property
    def stolen_steps(self) -> list[RecordedCall]:
        """The calls with no tools that got a tool step, where other calls offer tools."""
        if not any(call.sent.tools for call in self.calls):
            return []
        return [call for call in self.steps if call.answer.calls and not call.sent.tools]

    def is_state_file(self, path: str) -> bool:
        """Whether a file ends up holding an answer, or is the journal or draft of one that does."""
        stem = _stem(path)
        return any(stem == _stem(other) for other in self.files_with_answers)


def _stem(path: str) -> tuple[str, str]:
    folder, name = os.path.split(path)
    return folder, name.lstrip(".").partition(".")[0].removesuffix("-wal").removesuffix("-journal")
