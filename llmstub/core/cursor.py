"""How far a stub has come in its script."""

from typing import Any, NamedTuple


class Cursor(NamedTuple):
    """All that a stub remembers between calls. Every log line holds it, for ``--resume``."""

    position: int = 0
    rules: tuple[tuple[int, int], ...] = ()
    """For each rule, how often it has matched and how often it has played."""

    def to_json(self) -> list[Any]:
        return [self.position, self.rules]

    @classmethod
    def from_json(cls, saved: list[Any]) -> "Cursor":
        position, rules = saved
        return cls(position, tuple((matched, played) for matched, played in rules))
