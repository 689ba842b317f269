"""The one writer of a stub's log. It keeps the files beside the log true to it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from hashlib import blake2b
from pathlib import Path
from typing import Any

from llmstub.core import clock, jsontext, limits
from llmstub.core.cursor import MAIN, Cursor
from llmstub.core.errors import Unavailable, reason
from llmstub.core.fastjson import dumps
from llmstub.log.awaited import awaited_in
from llmstub.log.effects import Effect
from llmstub.log.entry import VERSION, LogEntry
from llmstub.log.files import Files
from llmstub.log.lock import Lock, Taken
from llmstub.log.logfile import LogFile
from llmstub.log.state import PARSING, LogState
from llmstub.log.written import Written, WrittenFile, read_written
from llmstub.script.model import Script


class Writer:
    def __init__(self, files: Files) -> None:
        self.files = files
        try:
            self._lock = Lock(files)
        except OSError as error:
            raise self._cannot_write(error) from None
        self.state = files.state_or_empty()
        if os.path.exists(files.path(PARSING)):
            self.lost(Exception("the last server died while it read a request"))
            self.failure = ""
            os.remove(files.path(PARSING))
        self.cursor = Cursor()
        self.failure = ""
        """Why the last line could not be written."""
        self.problems = 0
        self.problems_set_aside = 0
        """The problems in logs that ``--fresh`` has moved away since the stub started."""
        self._script: Script | None = None
        self._saved_script = b""
        self._log: LogFile | None = None
        self._written = read_written(files.written)
        self._written_file: WrittenFile | None = None

    @property
    def log(self) -> LogFile:
        """It is opened on first use, so that a start that fails leaves no log."""
        if self._log is None:
            self._log = LogFile(self.files.log, self.files.path("torn"))
        return self._log

    def _cannot_write(self, error: OSError) -> Unavailable:
        return Unavailable(
            f"Cannot write to {error.filename or self.files.dir}: {reason(error)}.",
            "Make room or mend its permissions, or choose another folder with --dir.",
        )

    # Loading a script

    def saved_cursor(self) -> Cursor:
        """How far the saved script had come, going by the last line."""
        try:
            if not self._is_state_current():
                return Cursor()
            last = self.log.last
        except OSError as error:
            raise self._cannot_write(error) from None
        if last and last["load"] == self.state.load and last["next"]:
            return Cursor.from_json(last["next"])
        return Cursor.from_json(self.state.place) if self.state.place else Cursor()

    def save_script(
        self,
        loaded: Script,
        cursor: Cursor,
        *,
        server: dict[str, Any] | None = None,
        fresh: bool = False,
        resumed: bool = False,
        keeps_position: bool = False,
        first_script: str = "",
    ) -> None:
        """Make a script the current one. To resume one is no load, even with other flags.

        ``server`` and ``first_script`` are given when the stub starts.
        """
        script = jsontext.dumps(loaded.written, indent=1).encode() + b"\n"
        if len(script) > limits.SCRIPT_BYTES:  # Indented, it could not be loaded.
            script = jsontext.dumps(loaded.written).encode()
        try:
            if not server:
                self._follow_log()
            is_load = fresh or not (resumed and self._is_state_current())
            self._stage_script(script)  # If the disk is full, that shows before anything changes.
            if fresh:
                self._set_aside()
            state, calls = self.state, self.log.calls
            if server:
                state = self._started(server, cursor, resumed)
            if server and not resumed:
                state = state._replace(first_script=first_script, was_swapped=False)
            if is_load:
                state = state._replace(load=self._next_load(), loaded=calls)
                state = state._replace(was_swapped=resumed or not server)
                state = _with_script(state, loaded, cursor)
            state = state._replace(digest=_digest(script), allow=list(loaded.allow))
            self._save_state(state, cursor, self.files.script)
            if server or fresh:
                self._save_missing()
                self._open_written()
        except OSError as error:
            raise self._cannot_write(error) from None
        self._script, self._saved_script = loaded, script
        self.cursor = cursor
        self._note_script("start" if server else "load", resumed or keeps_position)

    def _is_state_current(self) -> bool:
        """After a crash, the saved script can be one swap ahead of the state."""
        return _digest(Path(self.files.script).read_bytes()) == self.state.digest

    def _note_script(self, event: str, resumed: bool) -> None:
        assert self._script
        awaited = [list(each) for each in awaited_in(self._script, self.cursor)]
        facts = {"steps": self._script.length, "resumed": resumed, "load": self.state.load}
        try:
            self._append_event(event, self.log.calls, facts | {"awaited": awaited})
        except OSError as error:
            if awaited:  # A check could not tell that they were never reached.
                self.lost(error)

    def _started(self, server: dict[str, Any], cursor: Cursor, resumed: bool) -> LogState:
        """Lines may have been removed while no server was there to see it."""
        state, written = self.state, self._written
        # The last line's number does not show that lines before it are gone.
        left = self.log.count_lines() if self.log.size < written.size else self.log.calls
        gone = written.calls - left
        if gone > 0:
            state = state.after_removal(cursor, gone, written.problems)
            self._forget_removed_lines()
        if not resumed:
            self._written = self._written._replace(problems=0)
        return state.after_start(server, self.log.calls, resumed)

    def _forget_removed_lines(self) -> None:
        self._written = Written(problems=self._written.problems)
        with suppress(FileNotFoundError):
            os.replace(self.files.events, self.files.path("events.removed.jsonl"))

    def _open_written(self) -> None:
        file = WrittenFile(self.files.written)
        if self._written_file:
            self._written_file.close()
        self._written_file = file
        self._save_written(self._written._replace(size=self.log.size, calls=self.log.calls))

    def _save_written(self, written: Written) -> None:
        self._written = written
        if self._written_file:
            self._written_file.save(written)

    def _next_load(self) -> int:
        earlier = (self.state.load, self.log.last and self.log.last["load"])
        return max((load + 1 for load in earlier if type(load) is int), default=0)

    def _set_aside(self) -> None:
        self._save_written(Written())
        self._close_log()
        if os.path.exists(self.files.log) and os.path.getsize(self.files.log):
            archive = self.files.path("archive")
            os.makedirs(archive, exist_ok=True)
            taken = filter(str.isdecimal, (file.partition(".")[0] for file in os.listdir(archive)))
            stem = os.path.join(archive, str(1 + max(map(int, taken), default=0)))
            os.replace(self.files.log, f"{stem}.jsonl")
            with suppress(FileNotFoundError):
                os.replace(self.files.events, f"{stem}.events.jsonl")
        with suppress(FileNotFoundError):
            os.remove(self.files.events)
        self.state = LogState(self.state.server, first_script=self.state.first_script).for_new_log()
        self.problems_set_aside += self.problems
        self.problems = 0

    def _stage_script(self, script: bytes) -> None:
        Path(self.files.script + ".new").write_bytes(script)

    def _save_state(self, state: LogState, cursor: Cursor, *staged: str) -> None:
        """Replace the state, just after the ``staged`` files that wait under their new names."""
        state = state._replace(place=cursor.to_json())
        Path(self.files.state + ".new").write_bytes(dumps({"v": VERSION, **state._asdict()}))
        for path in (*staged, self.files.state):
            os.replace(path + ".new", path)
        self.state = state

    # Lines

    def append(self, entry: LogEntry, body: bytes, cursor: Cursor) -> None:
        """Number and write a line, and move to its cursor. On an error neither happens."""
        try:
            self._follow_log()
            entry.call = self.log.calls
            entry.load = self.state.load
            entry.next = cursor.to_json()
            self.log.append(entry.encode(dumps, body))
        except (OSError, Taken) as error:
            raise self.lost(error) from None
        self.cursor = cursor
        self.problems += len(entry.problems)
        self._save_written(self._written.with_line(entry, self.log.size))
        if self.failure:
            self.can_write()

    @contextmanager
    def parsing(self) -> Iterator[None]:
        """If the process dies meanwhile, as for want of memory, a request counts as missing."""
        marker = Path(self.files.path(PARSING))
        with suppress(OSError):
            marker.touch()
        try:
            yield
        finally:
            with suppress(OSError):
                marker.unlink()

    def append_effect(self, effect: Effect) -> None:
        """An effect that cannot be written counts as missing, as a request does."""
        try:
            self._follow_log()
            self._append_event("effect", self.log.calls, asdict(effect))
        except (OSError, Taken) as error:
            raise self.lost(error) from None

    def lost(self, error: Exception) -> Unavailable:
        """Count a request as missing, and return the error that says why."""
        why = error.message.rstrip(".") if isinstance(error, Taken) else reason(error)
        self.failure = f"Cannot write to the log {self.files.log}: {why}."
        self.state = self.state._replace(missing=self.state.missing + 1)
        with suppress(OSError):
            self._save_missing()
        return Unavailable(self.failure)

    def notice_removal(self) -> None:
        """Look at the log now, so that one that was emptied is not read as always empty."""
        with suppress(OSError, Taken):
            self._follow_log()

    def _follow_log(self) -> None:
        """Go on in the file that now has the log's name, if that is another one."""
        old = self.log
        if old.is_current():
            return
        if not self._lock.is_held():
            lost, self._lock = self._lock, Lock(self.files)
            lost.release()
        self._log = None
        state = self.state
        try:
            if self.log.size < old.size:
                gone = max(1, old.calls - self.log.calls)
                state = state.after_removal(self.cursor, gone, self._written.problems)
                self._forget_removed_lines()
            self._stage_script(self._saved_script)
            self._save_missing()
            self._save_state(state, self.cursor, self.files.script)
            self._open_written()
        except OSError:
            self._close_log()
            self._log = old
            raise
        old.close()
        if not os.path.exists(self.files.events):
            self._note_script("removed", resumed=True)

    def _save_missing(self) -> None:
        # The file has a fixed size and is written in place, so this still works on a full disk.
        path = self.files.missing
        with open(path, "r+b" if os.path.exists(path) else "wb") as file:
            file.write(b"%19d\n" % self.state.missing)

    def can_write(self) -> bool:
        """After a failure, try again without touching the log."""
        if self.failure:
            probe = Path(self.files.path("probe"))
            with suppress(OSError, Taken):
                self._follow_log()
                try:
                    probe.write_bytes(bytes(1 << 16))
                finally:
                    probe.unlink()
                self._save_missing()
                self.failure = ""
        return not self.failure

    def note(self, event: str, call: int, **facts: Any) -> None:
        """Record what happened between calls. That is not worth failing a call for."""
        try:
            self._append_event(event, call, facts)
        except OSError:
            if event == "ended" and call >= self._written.whole_endings_from:
                self._save_written(self._written._replace(whole_endings_from=call + 1))

    def _append_event(self, event: str, call: int, facts: dict[str, Any]) -> None:
        keys = {"at": clock.timestamp(clock.now()), "event": event, "call": call, **facts}
        with open(self.files.events, "a+b") as file:
            if file.seek(0, os.SEEK_END):
                file.seek(-1, os.SEEK_END)
                if file.read(1) != b"\n":  # A crash tore the last line, which must not spoil this.
                    file.write(b"\n")
            file.write(dumps(keys) + b"\n")

    def mark_unloaded(self) -> None:
        with suppress(OSError):
            self._save_state(self.state._replace(unloaded=True), self.cursor)

    def _close_log(self) -> None:
        if self._log:
            self._log.close()
            self._log = None

    def close(self) -> None:
        self._close_log()
        if self._written_file:
            self._written_file.close()
            self._written_file = None
        self._lock.release()


def _with_script(state: LogState, script: Script, cursor: Cursor) -> LogState:
    spans = {}
    for sequence in script.sequences:
        # A position past the end must not make every step count as played.
        first = min(cursor.position_of(sequence.agent), max(sequence.length - 1, 0))
        spans[sequence.agent] = first, sequence.length
    first, steps = spans.pop(MAIN)
    rules = sum(not rule.optional for rule in script.rules)
    return state._replace(first=first, steps=steps, agents=spans, rules=rules)


def _digest(script: bytes) -> str:
    return blake2b(script, digest_size=16).hexdigest()
