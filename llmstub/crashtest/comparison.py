"""One call after the harm, with the calls that it is compared with."""

from dataclasses import dataclass
from functools import cached_property

from llmstub.core.kinds import Finding
from llmstub.crashtest.findings import finding
from llmstub.crashtest.oracle import Oracle
from llmstub.crashtest.recording import RecordedCall, Recording


@dataclass
class Comparison:
    oracle: Oracle
    run: Recording
    call: RecordedCall
    twin: RecordedCall
    """What the first unharmed run sent at this place."""

    @cached_property
    def again(self) -> RecordedCall:
        """What the second unharmed run sent there."""
        return self.oracle.again(self.twin)

    @cached_property
    def lineage(self) -> list[RecordedCall]:
        return list(self.oracle.lineage(self.twin))

    @cached_property
    def before_harm(self) -> list[RecordedCall]:
        return [call for call in self.run.steps if not call.is_after_harm]

    @cached_property
    def earlier(self) -> RecordedCall | None:
        """The last call before the harm that led up to this place."""
        return next(
            (call for call in reversed(self.before_harm) if call.twin in self.lineage), None
        )

    @cached_property
    def has_slid(self) -> bool:
        """Whether the agent keeps a window of messages, which what it added has moved on sooner."""
        ours, theirs = self.call.sent, self.twin.sent
        has_added = len(ours.texts("user")) > len(theirs.texts("user"))
        if not has_added or len(ours.messages) < len(theirs.messages) - 1:
            return False
        return any(
            follower.after and len(follower.sent.turns) <= len(step.sent.turns)
            for step in self.oracle.steps
            for follower in self.oracle.followers(step)
            if step.gives_answer and step.sent.turns
        )

    def finding(self, code: str, message: str) -> Finding:
        return finding(code, f"Call {self.call.number} {message}")
