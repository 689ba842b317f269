"""What is known about a log beside its lines. ``state.json`` keeps it."""

import os
from typing import Any, NamedTuple

from llmstub.core.cursor import Cursor

# A file of this name stands beside the state while the server parses a large request.
PARSING = "parsing"


class LogState(NamedTuple):
    server: dict[str, Any] = {}
    """The id, URL, process and fixed flags of the server that had the stub last."""
    unloaded: bool = False
    epoch: str = ""
    """It changes when the log starts over, and is empty for a log that has no state."""
    start: int = 0
    """The first call since the stub last started."""
    run: int = 0
    """The same, except that a start with ``--resume`` belongs to the run before it."""
    load: int | None = None
    """Which script this is. It goes up with each swap."""
    loaded: int = 0
    """The first call since the script was loaded."""
    steps: int | None = None
    first: int = 0
    """The position that the script began at."""
    agents: dict[str, tuple[int, int]] = {}
    """For each of the script's agents, the position that it began at and its number of steps."""
    allow: list[str] = []
    """The codes that the script waives."""
    rules: int = 0
    """How many of the script's rules are not optional."""
    first_script: str = ""
    """What tells the run's first script from any other. It is empty if that is not known."""
    was_swapped: bool = False
    digest: str = ""
    """The saved script's digest. That file can be one swap ahead of this one after a crash."""
    place: list[Any] | None = None
    """The cursor to resume from, if no line of this load has one."""
    missing: int = 0
    """How many requests could not be written."""
    missing_before: int = 0
    """The part of ``missing`` that is from before this run."""
    removed: dict[str, int] | None = None
    """The calls and problems in lines that were taken from under the running server."""
    whole_bodies_from: int = 0
    whole_endings_from: int = 0
    """These two are as in ``Written``."""
    size: int = 0
    """The log's size when it was opened for reading."""

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "LogState":
        return cls(**{key: value for key, value in saved.items() if key in cls._fields})

    def first_call(self, since: str | int | None) -> int:
        if isinstance(since, str):
            return {"start": self.start, "load": self.loaded, "run": self.run, "all": 0}[since]
        return since or 0

    def missing_since(self, since: str | int | None) -> int:
        return self.missing - (self.missing_before if since in ("load", "start", "run") else 0)

    @property
    def awaits_calls(self) -> bool:
        return bool(self.steps or self.agents or self.rules) and "script_unplayed" not in self.allow

    @property
    def removed_calls(self) -> int:
        return self.removed["calls"] if self.removed else 0

    def for_new_log(self) -> "LogState":
        return self._replace(epoch=os.urandom(8).hex(), start=0, run=0, loaded=0)

    def after_start(self, server: dict[str, Any], calls: int, resumed: bool) -> "LogState":
        state = self if calls and self.epoch else self.for_new_log()
        state = state._replace(server=server, start=calls, unloaded=False)
        if resumed:
            return state
        return state._replace(run=calls, missing_before=self.missing, removed=None)

    def after_removal(self, cursor: Cursor, calls: int, problems: int) -> "LogState":
        """Lines were taken from the log. What they would have failed must still fail."""
        agents = {
            name: (cursor.position_of(name), steps) for name, (_, steps) in self.agents.items()
        }
        state = self.with_removed(calls, problems).for_new_log()
        return state._replace(first=cursor.position, agents=agents)

    def with_removed(self, calls: int, problems: int) -> "LogState":
        calls += self.removed_calls
        return self._replace(removed={"calls": calls, "problems": problems, "load": self.load or 0})
