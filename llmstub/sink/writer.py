"""The one writer of a name: it holds the lock, and keeps the state beside the log true."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from hashlib import blake2b
from typing import Any

from filelock import FileLock, Timeout

from llmstub.core.errors import Unavailable, reason
from llmstub.core.fastjson import dumps
from llmstub.script.player import Place
from llmstub.sink.files import VERSION, Files
from llmstub.sink.line import timestamp
from llmstub.sink.logfile import LogFile

_FROM_ZERO = {"start": 0, "run": 0, "loaded": 0}


class Taken(Unavailable):
    """Another server writes this name."""


class Writer:
    log: LogFile

    def __init__(self, files: Files) -> None:
        self.files = files
        try:
            self._take_lock()
        except OSError as error:
            raise self._cannot(error) from None
        self.state = files.state_or_empty()
        self.missing = files.read_missing()
        self.failure = ""
        """Why the last line could not be written."""
        self.problems = 0
        self._script = b""

    def _take_lock(self) -> None:
        os.makedirs(dir := self.files.dir, exist_ok=True)
        # A folder with other files in it is not ours to hide from git.
        if not os.path.isdir(os.path.dirname(self.files.folder)) and not os.listdir(dir):
            _write(os.path.join(dir, ".gitignore"), b"*\n")
        os.makedirs(self.files.folder, exist_ok=True)
        lock = FileLock(
            self.files.lock, thread_local=False, fallback_to_soft=False, preserve_lock_file=True
        )
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise Taken(
                f"The stub {self.files.name!r} is already served from {self.files.dir}.",
                "Swap its script with --step or --script, or end it with `llmstub stop`.",
            ) from None
        self._lock, self._lock_inode = lock, os.stat(self.files.lock).st_ino

    def _cannot(self, error: OSError) -> Unavailable:
        return Unavailable(
            f"Cannot write to {error.filename or self.files.dir}: {reason(error)}.",
            "Make room or mend its permissions, or choose another folder with --dir.",
        )

    # Loading a script

    def saved_place(self) -> Place:
        """Where the saved script was, going by the last line."""
        try:
            self._open()
            with open(self.files.script, "rb") as file:
                if _digest(file.read()) != self.state.get("digest"):
                    return Place()
        except OSError as error:
            raise self._cannot(error) from None
        last = self.log.last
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
            self._open()
            state = self._next_state(script, steps, place, server, resumed)
            self._save(state, "script")
            if server or fresh:
                self._save_missing()
        except OSError as error:
            raise self._cannot(error) from None
        self._script = script
        if server or fresh:
            self.problems = 0
        self.note("start" if server else "load", self.log.calls, steps=steps, resumed=resumed)

    def _next_state(
        self, script: bytes, steps: int, place: Place, server: dict[str, Any] | None, resumed: bool
    ) -> dict[str, Any]:
        calls, last = self.log.calls, self.log.last
        state = {**self.state, "v": VERSION, "unloaded": False, "place": _plain(place)}
        if server and not resumed:
            state |= {"run": calls, "missing_before": self.missing, "removed": None}
        if server:
            state |= {"server": server, "start": calls}
        if "epoch" not in state or (server and not calls):
            state |= _FROM_ZERO if not calls else {}
            state["epoch"] = os.urandom(8).hex()
        if not resumed or state.get("digest") != _digest(script):
            earlier = (state.get("load"), last and last["load"])
            state["load"] = max((load + 1 for load in earlier if type(load) is int), default=0)
            state |= {"loaded": calls, "first": place.position}
        return state | {"digest": _digest(script), "steps": steps}

    def _open(self) -> None:
        if not hasattr(self, "log"):
            self.log = LogFile(self.files.log, self.files.path("torn"))

    def _close_log(self) -> None:
        if hasattr(self, "log"):
            self.log.close()
            del self.log

    def _set_aside(self) -> None:
        self._close_log()
        if os.path.exists(self.files.log) and os.path.getsize(self.files.log):
            os.makedirs(archive := self.files.path("archive"), exist_ok=True)
            taken = (file.partition(".")[0] for file in os.listdir(archive))
            stem = os.path.join(
                archive, f"{1 + max(map(int, filter(str.isdecimal, taken)), default=0)}"
            )
            os.replace(self.files.log, f"{stem}.jsonl")
            with suppress(FileNotFoundError):
                os.replace(self.files.events, f"{stem}.events.jsonl")
        with suppress(FileNotFoundError):
            os.remove(self.files.events)
        self.state, self.missing = {"server": self.state.get("server"), **_FROM_ZERO}, 0

    def _save(self, state: dict[str, Any], *also: str) -> None:
        _write(self.files.state + ".new", dumps(state))
        for path in (*(getattr(self.files, name) for name in also), self.files.state):
            os.replace(path + ".new", path)
        self.state = state

    # Lines

    def refresh(self, place: Place) -> None:
        """Go on in the file that now has the log's name, if that is another one."""
        if hasattr(self, "log") and self.log.is_current():
            return
        if (
            not os.path.exists(self.files.lock)
            or os.stat(self.files.lock).st_ino != self._lock_inode
        ):
            lost = self._lock
            self._take_lock()
            lost.release()
        calls, size = (self.log.calls, self.log.size) if hasattr(self, "log") else (0, 0)
        log = LogFile(self.files.log, self.files.path("torn"))
        try:
            if log.size < size:
                self._start_over(max(1, calls - log.calls), place)
        except OSError:
            log.close()
            raise
        self._close_log()
        self.log = log

    def _start_over(self, gone: int, place: Place) -> None:
        """Some lines were removed. What they would have failed must still fail."""
        before = self.state.get("removed") or {"calls": 0}
        removed = {"calls": before["calls"] + gone, "problems": self.problems}
        anew = {"epoch": os.urandom(8).hex(), "first": place.position, "place": _plain(place)}
        _write(self.files.script + ".new", self._script)
        self._save({**self.state, **_FROM_ZERO, **anew, "removed": removed}, "script")
        self._save_missing()
        with suppress(FileNotFoundError):
            os.replace(self.files.events, self.files.path("events.removed.jsonl"))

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
        with open(
            self.files.missing, "r+b" if os.path.exists(self.files.missing) else "wb"
        ) as file:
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
        line = dumps(
            {"at": timestamp(int(time.time())).decode(), "event": event, "call": call, **facts}
        )
        with suppress(OSError), open(self.files.events, "ab") as file:
            file.write(line + b"\n")

    def close(self, unloaded: bool = False) -> None:
        if unloaded:
            with suppress(OSError):
                self._save({**self.state, "unloaded": True})
        self._close_log()
        self._lock.release()


def _plain(place: Place) -> list[Any]:
    return [place.position, place.rules]


def _digest(script: bytes) -> str:
    return blake2b(script, digest_size=16).hexdigest()


def _write(path: str, data: bytes) -> None:
    with open(path, "wb") as file:
        file.write(data)
