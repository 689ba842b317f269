"""One call after the harm, with the calls that it is compared with."""

from dataclasses import dataclass
from functools import cached_property

from llmstub.core.kinds import Finding
from llmstub.crash.findings import finding
from llmstub.crash.oracle import Oracle
from llmstub.crash.recording import RecordedCall, Recording
from llmstub.crash.texts import is_refreshed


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
    def has_added(self) -> bool:
        """Whether the agent has added user parts of its own, such as a request to continue."""
        ours, theirs = self.call.sent.texts("user"), self.twin.sent.texts("user")
        is_new = any(not any(is_refreshed(old, text) for old in theirs) for text in ours)
        return is_new or len(ours) > len(theirs)

    def is_pinned(self, role: str, text: str) -> bool:
        """Whether the unharmed conversation sends a part from its first call to its last."""
        root = self.lineage[-1]
        steps = [step for step in self.oracle.steps if root in self.oracle.lineage(step)]
        return all(text in step.sent.texts(role) for step in steps)

    @cached_property
    def has_slid(self) -> bool:
        """Whether the agent keeps a window of messages, which what it added has moved on sooner."""
        ours, theirs = self.call.sent, self.twin.sent
        if not self.has_added or len(ours.messages) < len(theirs.messages) - 1:
            return False
        return any(
            follower.after and len(follower.sent.turns) <= len(step.sent.turns)
            for step in self.oracle.steps
            for follower in self.oracle.followers(step)
            if step.gives_answer and step.sent.turns
        )

    def finding(self, code: str, message: str) -> Finding:
        return finding(code, f"Call {self.call.number} {message}")
