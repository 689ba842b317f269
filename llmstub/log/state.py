"""What is known about a log beside its lines: the ``State`` in its journal, and its counters."""

import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

from llmstub.core.cursor import Cursor
from llmstub.core.errors import UsageError
from llmstub.core.text import quote

Event = dict[str, Any]
"""Something that happened between calls. It has ``at``, ``event``, ``call`` and ``seq``."""

Since = str | int | None
"""A call number, or the name of a window."""

# Each covers the one before it.
WINDOWS = ("load", "start", "run", "all")

HangUps = Mapping[int, int]
"""For each call whose client left, the ``seq`` of the event that says so."""


def checked_since(since: str) -> Since:
    if since in ("start", "load", "all"):
        return since
    if not re.fullmatch("[0-9]{1,18}", since):
        wanted = "load, start, all or a call number"
        raise UsageError(f"since must be {wanted}, not {quote(since, 60)}.")
    return int(since)


def hang_ups_in(events: list[Event]) -> HangUps:
    return {event["call"]: event["seq"] for event in events if event.get("how") == "client_left"}


class Window(NamedTuple):
    """The calls and events from these numbers on."""

    call: int = 0
    event: int = 0


class ServerInfo(NamedTuple):
    """The server that had the stub last."""

    id: str = ""
    url: str = ""
    pid: int = 0
    flags: dict[str, Any] = {}
    """Those that it cannot change while it runs."""
    unloaded: bool = False

    @property
    def has_no_process(self) -> bool:
        """It has ended then, unless it is in another container."""
        import psutil  # `sink read` has no need of it.

        try:
            return self.pid > 0 and psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE
        except psutil.Error as error:
            return isinstance(error, psutil.NoSuchProcess)


class Run(NamedTuple):
    """It begins with a start without ``--resume``."""

    first_script: str = ""
    """What tells its first script from any other. It is empty if that is not known."""
    was_swapped: bool = False
    missing_before: int = 0
    """How many requests of earlier runs could not be written."""


class LoadedScript(NamedTuple):
    load: int | None = None
    """Which script this is. It goes up with each swap."""
    steps: int | None = None
    first: int = 0
    """The position that it began at."""
    agents: dict[str, tuple[int, int]] = {}
    """For each of its agents, the position that it began at and its number of steps."""
    allow: list[str] = []
    """The codes that it waives."""
    rules: int = 0
    """How many of its rules are not optional."""
    side_call_rule: int = -1
    """The number under which ``side_calls`` plays, if it has steps that such a call leaves out."""
    digest: str = ""
    """That of the saved script, which a crash can leave one swap apart from the journal."""
    place: list[Any] | None = None
    """The cursor to resume from, if no line of this load has one."""

    @property
    def awaits_calls(self) -> bool:
        return bool(self.steps or self.agents or self.rules) and "script_unplayed" not in self.allow


class Removed(NamedTuple):
    """What was in the lines that were taken from the log in this run."""

    calls: int = 0
    problems: int = 0
    load: int | None = None
    """The script that was loaded then."""


class State(NamedTuple):
    """It is empty for a log that was copied without its journal."""

    epoch: str = ""
    """It changes when the log and its journal start over."""
    server: ServerInfo = ServerInfo()
    run: Run = Run()
    script: LoadedScript = LoadedScript()
    removed: Removed = Removed()
    windows: dict[str, Window] = {}
    """Since the last load, the last start, and the start of the run."""

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "State":
        return cls(
            saved["epoch"],
            _from_keys(ServerInfo, saved["server"]),
            _from_keys(Run, saved["run"]),
            _from_keys(LoadedScript, saved["script"]),
            _from_keys(Removed, saved["removed"]),
            {name: Window(*numbers) for name, numbers in saved["windows"].items()},
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "epoch": self.epoch,
            "server": self.server._asdict(),
            "run": self.run._asdict(),
            "script": self.script._asdict(),
            "removed": self.removed._asdict(),
            "windows": {name: list(window) for name, window in self.windows.items()},
        }

    def window(self, since: Since) -> Window:
        if isinstance(since, str):
            return self.windows.get(since, Window())
        return Window(since or 0)

    def is_since(self, call: int, since: Since, hang_ups: HangUps) -> bool:
        """Since a load, a hang-up counts from when it happened, which may be after its call."""
        window = self.window(since)
        if since == "load" and hang_ups.get(call, -1) >= window.event:
            return True
        return call >= window.call

    def beginning(self, name: str, window: Window) -> "State":
        return self._replace(windows={**self.windows, name: window})

    def for_new_log(self) -> "State":
        return self._replace(epoch=os.urandom(8).hex(), windows={})

    def with_removed(self, calls: int, problems: int) -> "State":
        removed = Removed(self.removed.calls + calls, problems, self.script.load or 0)
        return self._replace(removed=removed)

    def after_removal(self, cursor: Cursor, calls: int, problems: int) -> "State":
        """Lines were taken from the log. What they would have failed must still fail."""
        agents = {
            name: (cursor.position_of(name), steps)
            for name, (_, steps) in self.script.agents.items()
        }
        script = self.script._replace(first=cursor.position, agents=agents)
        return self.with_removed(calls, problems).for_new_log()._replace(script=script)


_Part = TypeVar("_Part", ServerInfo, Run, LoadedScript, Removed)


def _from_keys(part: type[_Part], keys: dict[str, Any]) -> _Part:
    return part(**{key: value for key, value in keys.items() if key in part._fields})


class Counters(NamedTuple):
    """The writer's own count. It shows a loss even after the writer is dead."""

    size: int = 0
    """The log's, in bytes."""
    calls: int = 0
    problems: int = 0
    """The problems of this run."""
    whole_bodies_from: int = 0
    """The call after the last one whose body could not be kept or read."""
    whole_endings_from: int = 0
    """The call after the last one whose ending could not be written."""
    missing: int = 0
    """How many requests could not be written."""
    parsing: int = 0
    """It is 1 while a large request is parsed. If the server dies of it, that one is missing."""
    state_offset: int = -1
    """Where in the journal the present state is, if that is known."""
