"""How far a stub has come in its script."""

from collections.abc import Mapping
from typing import Any, NamedTuple

# Where a name stands for one of the script's agents, this one stands for the script's own steps.
MAIN = ""


class Cursor(NamedTuple):
    """All that a stub remembers between calls. Every log line holds it, for ``--resume``."""

    position: int = 0
    rules: tuple[tuple[int, int], ...] = ()
    """For each rule, how often it has matched and how often it has played."""
    agents: Mapping[str, int] = {}
    """The position of each agent that has played a step."""
    summaries: Mapping[str, Mapping[str, int]] = {}
    """By the number of a rule, where each agent was when that rule last answered."""

    def position_of(self, agent: str) -> int:
        return self.agents.get(agent, 0) if agent else self.position

    def has_played(self, rule: int) -> bool:
        return rule < len(self.rules) and self.rules[rule][1] > 0

    def moved_to(self, agent: str, position: int) -> "Cursor":
        if agent:
            return self._replace(agents={**self.agents, agent: position})
        return Cursor(position, self.rules, self.agents, self.summaries)

    def to_json(self) -> list[Any]:
        if self.agents or self.summaries:
            return list(self)
        return [self.position, self.rules]

    @classmethod
    def from_json(cls, saved: list[Any]) -> "Cursor":
        position, rules, *more = saved
        return cls(position, tuple((matched, played) for matched, played in rules), *more)
