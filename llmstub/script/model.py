"""A loaded script. ``loader`` builds one, and it never changes afterwards."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import accumulate

from llmstub.script.resolved import ResolvedStep, resolve, with_captures, with_finish_decided
from llmstub.script.schema import ScriptKeys, Step


class Script(ScriptKeys):
    @cached_property
    def _ends(self) -> list[int]:
        return list(accumulate(step.repeat for step in self.steps))

    @cached_property
    def length(self) -> int:
        """The number of steps, with each ``repeat`` written out."""
        return sum(step.repeat for step in self.steps)

    def index_at(self, position: int) -> int:
        """Which of the written steps plays at a position that counts repeats."""
        return bisect_right(self._ends, position)

    @cached_property
    def _resolved(self) -> dict[tuple[int, bool], ResolvedStep]:
        return {}

    def resolve(self, step: Step, offers_finish: bool, captured: Mapping[str, str]) -> ResolvedStep:
        """One of this script's steps as it is played. Without captures it is built only once."""
        key = id(step), offers_finish
        if key in self._resolved and not captured:
            return self._resolved[key]
        if step.finish is not None:
            step = with_finish_decided(step, as_tool=offers_finish)
        if captured:
            return resolve(with_captures(step, captured), self.usage, self.quirks)
        self._resolved[key] = resolve(step, self.usage, self.quirks)
        return self._resolved[key]

    @cached_property
    def matches_fields(self) -> bool:
        matches = [match for step in self.steps + self.rules for match in (step.when, step.expect)]
        return any(match and "field" in match.given for match in matches)

    def notes(self) -> Iterator[str]:
        """Sentences about what is valid, but seldom meant."""
        if not self.steps or self.then != "last":
            return
        last = self.steps[-1]
        if last.tools or last.tool not in (None, "finish"):
            yield (
                "The last step calls a tool and plays again on every later call, so an agent will "
                "loop until it gives up. End with finish or reply, or set then: fail."
            )
