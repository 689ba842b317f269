"""The one writer of a name. It keeps the files beside the log true to it."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from typing import Any, cast

from llmstub.core.errors import Unavailable, reason
from llmstub.core.fastjson import dumps
from llmstub.script.player import Place
from llmstub.sink import state as states
from llmstub.sink.files import Files
from llmstub.sink.line import timestamp
from llmstub.sink.lock import Lock, Taken
from llmstub.sink.logfile import LogFile
from llmstub.sink.state import State


class Writer:
    def __init__(self, files: Files) -> None:
        self.files = files
        try:
            self._lock = Lock(files)
        except OSError as error:
            raise self._cannot(error) from None
        self.state = cast(State, files.state_or_empty())
        self.missing = files.read_missing()
        self.failure = ""
        """Why the last line could not be written."""
        self.problems = 0
        self._script = b""
        self._log: LogFile | None = None

    @property
    def log(self) -> LogFile:
        """Opened on first use, so that a start that fails leaves no log."""
        if self._log is None:
            self._log = LogFile(self.files.log, self.files.path("torn"))
        return self._log

    def _cannot(self, error: OSError) -> Unavailable:
        return Unavailable(
            f"Cannot write to {error.filename or self.files.dir}: {reason(error)}.",
            "Make room or mend its permissions, or choose another folder with --dir.",
        )

    # Loading a script

    def saved_place(self) -> Place:
        """Where the saved script was, going by the last line."""
        try:
            with open(self.files.script, "rb") as file:
                if states.digest(file.read()) != self.state.get("digest"):
                    return Place()
            last = self.log.last
        except OSError as error:
            raise self._cannot(error) from None
        logged = last and last["load"] == self.state.get("load") and last["next"]
        position, rules = logged or self.state["place"]
        return Place(position, tuple(map(tuple, rules)))

    def activate(
        self,
        script: bytes,
        steps: int,
        place: Place,
        *,
        server: dict[str, Any] | None = None,
        fresh: bool = False,
        resumed: bool = False,
    ) -> None:
        """Save a script as the current one. ``server`` is given when the stub starts."""
        try:
            if not server:
                self.refresh(place)
            _write(self.files.script + ".new", script)  # A full disk shows before any change.
            if fresh:
                self._set_aside()
            state, calls = self.state, self.log.calls
            if server:
                state = states.started(state, server, calls, self.missing, resumed)
            if not resumed or state.get("digest") != states.digest(script):
                state = states.loaded(state, script, steps, place, calls, self._next_load())
            self._save(state, place, with_script=True)
            if server or fresh:
                self.problems = 0
                self._save_missing()
        except OSError as error:
            raise self._cannot(error) from None
        self._script = script
        self.note("start" if server else "load", calls, steps=steps, resumed=resumed)

    def _next_load(self) -> int:
        earlier = (self.state.get("load"), self.log.last and self.log.last["load"])
        return max((load + 1 for load in earlier if type(load) is int), default=0)

    def _set_aside(self) -> None:
        self._close_log()
        if os.path.exists(self.files.log) and os.path.getsize(self.files.log):
            os.makedirs(archive := self.files.path("archive"), exist_ok=True)
            taken = filter(str.isdecimal, (file.partition(".")[0] for file in os.listdir(archive)))
            stem = os.path.join(archive, str(1 + max(map(int, taken), default=0)))
            os.replace(self.files.log, f"{stem}.jsonl")
            with suppress(FileNotFoundError):
                os.replace(self.files.events, f"{stem}.events.jsonl")
        with suppress(FileNotFoundError):
            os.remove(self.files.events)
        self.state, self.missing = states.for_new_log({"server": self.state.get("server", {})}), 0

    def _save(self, state: State, place: Place, with_script: bool) -> None:
        """With the script that waits in its ``.new`` file."""
        state = {**state, "place": (place.position, place.rules)}
        _write(self.files.state + ".new", dumps(state))
        for path in [self.files.script] * with_script + [self.files.state]:
            os.replace(path + ".new", path)
        self.state = state

    # Lines

    def refresh(self, place: Place) -> None:
        """Go on in the file that now has the log's name, if that is another one."""
        if (old := self.log).is_current():
            return
        if not self._lock.is_held():
            lost, self._lock = self._lock, Lock(self.files)
            lost.release()
        self._log, state = None, self.state
        try:
            if self.log.size < old.size:
                gone = max(1, old.calls - self.log.calls)
                state = states.after_removal(state, place, gone, self.problems)
                with suppress(FileNotFoundError):
                    os.replace(self.files.events, self.files.path("events.removed.jsonl"))
            _write(self.files.script + ".new", self._script)
            self._save_missing()
            self._save(state, place, with_script=True)
        except OSError:
            self._close_log()
            self._log = old
            raise
        old.close()

    def lost(self, error: OSError | Taken) -> str:
        """Count a request whose line could not be written, and say why."""
        self.missing += 1
        why = error.message.rstrip(".") if isinstance(error, Taken) else reason(error)
        self.failure = f"Cannot write to the log {self.files.log}: {why}."
        with suppress(OSError):
            self._save_missing()
        return self.failure

    def _save_missing(self) -> None:
        # Of one size and written in place, so that it still works on a full disk.
        path = self.files.missing
        with open(path, "r+b" if os.path.exists(path) else "wb") as file:
            file.write(b"%19d\n" % self.missing)

    def can_write(self, place: Place) -> bool:
        """After a failure, try again without touching the log."""
        if self.failure:
            with suppress(OSError, Taken):
                self.refresh(place)
                try:
                    _write(self.files.path("probe"), bytes(1 << 16))
                finally:
                    os.remove(self.files.path("probe"))
                self._save_missing()
                self.failure = ""
        return not self.failure

    def note(self, event: str, call: int, **facts: Any) -> None:
        """What happened between calls. It explains a log, and is not worth failing a call for."""
        at = timestamp(int(time.time())).decode()
        with suppress(OSError), open(self.files.events, "ab") as file:
            file.write(dumps({"at": at, "event": event, "call": call, **facts}) + b"\n")

    def mark_unloaded(self, place: Place) -> None:
        with suppress(OSError):
            self._save({**self.state, "unloaded": True}, place, with_script=False)

    def _close_log(self) -> None:
        if self._log:
            self._log.close()
            self._log = None

    def close(self) -> None:
        self._close_log()
        self._lock.release()


def _write(path: str, data: bytes) -> None:
    with open(path, "wb") as file:
        file.write(data)
