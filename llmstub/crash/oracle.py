"""The first unharmed run as the oracle: where each call of another run belongs in it."""

from collections.abc import Callable, Collection, Iterator, Sequence

from llmstub.crash.recording import RecordedCall, Recording
from llmstub.crash.sent import Sent

# This says whether a request holds the text of the rule with that number.
QuotesRule = Callable[[Sent, int], bool]


class Oracle:
    def __init__(self, run: Recording, quotes_rule: QuotesRule) -> None:
        self.runs = [run]
        """The unharmed runs. The second is added once it has been placed in the first."""
        self.steps = run.steps
        self._quotes_rule = quotes_rule
        self._restarts_from: dict[RecordedCall, tuple[int, int | None]] = {}
        self._previous: dict[RecordedCall, RecordedCall] = {}
        for call in self.steps:
            call.twin = call
            self._link(call, run.calls[: run.calls.index(call)])

    def _link(self, call: RecordedCall, earlier: list[RecordedCall]) -> None:
        """Find the call before this one in its conversation."""
        own_steps = [c for c in earlier if c.position is not None and c.agent == call.agent]
        after = call.after
        if own_steps and not after:
            last = own_steps[-1]
            assert last.position is not None
            # After a summary or a refusal, an agent may go on with none of its answers.
            for between in earlier[earlier.index(last) + 1 :]:
                is_quoted = between.rule is not None and self._quotes_rule(call.sent, between.rule)
                if is_quoted or (between.rule is None and between.after == last.position + 1):
                    after = last.position + 1
                    self._restarts_from[call] = after, between.rule
        gave_the_answer = [c for c in own_steps if c.position == after - 1]
        failed_here = [c for c in own_steps if c.after == call.after and not c.gives_answer]
        if candidates := _most_similar(gave_the_answer + failed_here, call.sent):
            self._previous[call] = candidates[-1]

    # Placing

    def place(self, sent: Sent, after: int, ended: Collection[RecordedCall]) -> RecordedCall | None:
        """The unharmed call whose step a call gets. This run has been through the ``ended``."""
        own = [call for call in self.steps if call.agent == sent.agent]
        candidates = [call for call in own if call.after == after]
        if not after:
            reached = max((c.position or 0 for c in ended if c.agent == sent.agent), default=-1) + 1
            candidates = [call for call in candidates if self._may_restart(call, sent, reached)]
        elif not candidates:
            # A resumed agent may skip its summary, or ask once more after the last answer.
            candidates = [call for call in own if self._restart_position(call) == after]
            candidates = candidates or [call for call in own if call.position == after - 1]
        best = _most_similar(candidates, sent)
        latest_restart = max(map(self._restart_position, best), default=0)
        best = [call for call in best if self._restart_position(call) == latest_restart]
        return next((call for call in best if call not in ended), best[-1] if best else None)

    def restarts_at(self, agent: str, position: int) -> bool:
        """Whether the unharmed agent went on from there with none of its answers."""
        return any(
            (call.agent, self._restart_position(call)) == (agent, position) for call in self.steps
        )

    def _restart_position(self, call: RecordedCall) -> int:
        return self._restarts_from.get(call, (0, None))[0]

    def _may_restart(self, call: RecordedCall, sent: Sent, reached: int) -> bool:
        position, rule = self._restarts_from.get(call, (0, None))
        return position <= reached and (rule is None or self._quotes_rule(sent, rule))

    # Conversations

    def lineage(self, call: RecordedCall) -> Iterator[RecordedCall]:
        """An unharmed call, and then each one before it in its conversation."""
        yield call
        while call in self._previous:
            call = self._previous[call]
            yield call

    def followers(self, call: RecordedCall) -> list[RecordedCall]:
        return [later for later, previous in self._previous.items() if previous is call]

    def caller_of(self, call: RecordedCall) -> RecordedCall | None:
        """The call whose tool ran all through this call's conversation, as for a sub-agent."""
        *_, root = self.lineage(call)
        own = [step for step in self.steps if root in self.lineage(step)]
        for parent in reversed(self.steps[: self.steps.index(root)]):
            followers = self.followers(parent)
            if parent.answer.calls and followers and followers[0].number > own[-1].number:
                return parent
        return None

    def again(self, call: RecordedCall) -> RecordedCall:
        """The same call in the second unharmed run. What differs between the two is noise."""
        return next((other for other in self.runs[-1].steps if other.twin is call), call)


def _most_similar(calls: Sequence[RecordedCall], sent: Sent) -> list[RecordedCall]:
    """Those whose system and user parts share the most words with a request's, in their order."""

    def similarity(call: RecordedCall) -> float:
        ours, theirs = sent.prompt_words, call.sent.prompt_words
        return len(ours & theirs) / max(1, len(ours | theirs))

    best = max(map(similarity, calls), default=0)
    return sorted((call for call in calls if similarity(call) == best), key=lambda c: c.number)
