"""Steps that play in order: the script's own, or those of one of its agents."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate

from llmstub.core.answer import Answer
from llmstub.core.match import Match
from llmstub.script.resolved import resolve, with_finish_decided
from llmstub.script.schema import Advance, Step, Then


class StepSequence:
    """A position counts steps from 0 with each ``repeat`` written out, and may lie past the end."""

    def __init__(
        self, agent: str, when: Match | None, steps: Sequence[Step], then: Then, advance: Advance
    ) -> None:
        self.agent = agent
        self.when = when
        self.steps = steps
        self.then = then
        self.advance = advance
        self.starts = [0, *accumulate(step.repeat for step in steps)]
        self.length = self.starts.pop()

    def within(self, position: int) -> int | None:
        """The position whose step plays there, going by ``then``, or None if no step does."""
        if position < self.length:
            return position
        if self.then == "fail" or not self.length:
            return None
        return position % self.length if self.then == "loop" else self.length - 1

    def index_at(self, position: int) -> int | None:
        """Which of the written steps plays at a position."""
        within = self.within(position)
        return None if within is None else bisect_right(self.starts, within) - 1

    @cached_property
    def answers(self) -> list[list[Answer]]:
        """For each written step, the answers that it can give. A ``finish`` step has two."""
        answers = []
        for step in self.steps:
            forms = [step]
            if step.finish is not None:
                forms = [with_finish_decided(step, as_tool) for as_tool in (False, True)]
            answers.append([resolve(form).answer for form in forms])
        return answers
