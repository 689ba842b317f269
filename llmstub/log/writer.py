"""The one writer of a stub's log. It keeps the journal and the counters true to it."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import blake2b
from io import FileIO
from pathlib import Path
from typing import Any
from weakref import WeakSet

from llmstub.core import clock, jsontext, limits
from llmstub.core.cursor import MAIN, Cursor
from llmstub.core.errors import Unavailable, UsageError, reason
from llmstub.core.fastjson import dumps
from llmstub.log import git, journal
from llmstub.log.awaited import awaited_in
from llmstub.log.effects import Arrival
from llmstub.log.entry import LogEntry, whole_line
from llmstub.log.files import DEFAULT_DIR, Files, is_foreign
from llmstub.log.state import Counters, LoadedScript, Removed, Run, ServerInfo, State, Window
from llmstub.script.model import Script

if sys.platform == "win32":
    import msvcrt

    def _lock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
else:
    import fcntl

    def _lock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def _forget_in_child() -> None:
        """A forked child that outlived its parent would otherwise keep the parent's locks."""
        for lock in list(_LOCKS):
            lock.release()

    os.register_at_fork(after_in_child=_forget_in_child)

_LOCKS: "WeakSet[Lock]" = WeakSet()


class Taken(Unavailable):
    """Another server writes this name."""


class Lock:
    """One writer a name. The kernel drops the lock with its process, so none is ever stale.

    filelock would do this, but agents pin ranges of it that no one declaration leaves untouched.
    """

    def __init__(self, files: Files) -> None:
        self._path = files.path("lock")
        if is_foreign(files.log):
            raise UsageError(
                f"{files.log} is not a log of llmstub's, so it is left as it is.",
                "Choose another --name or --dir, or move that file.",
            )
        _make_folders(files)
        self._file = open(self._path, "ab", buffering=0)  # noqa: SIM115
        try:
            _lock(self._file.fileno())
        except OSError as error:
            self._file.close()
            if not isinstance(error, BlockingIOError | PermissionError):
                raise
            raise Taken(
                f"The stub {files.name!r} is already served from {files.dir}.",
                "Swap its script with --step or --script, or end it with `llmstub stop`.",
            ) from None
        self._inode = os.fstat(self._file.fileno()).st_ino
        _LOCKS.add(self)

    def is_held(self) -> bool:
        """False once its file was deleted, as it then keeps nobody out."""
        return os.path.exists(self._path) and os.stat(self._path).st_ino == self._inode

    def release(self) -> None:
        self._file.close()


def is_served(files: Files) -> bool:
    """Whether a server has the lock, also one in another container. In doubt it has."""
    try:
        with open(files.path("lock"), "rb") as file:
            _lock(file.fileno())
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return False


def _make_folders(files: Files) -> None:
    """The folder of the logs alone says who may read them: a new one is private.

    What is in it has the usual modes, so that a volume can be read under another user's id.
    """
    dir = Path(files.dir)
    with suppress(FileExistsError):
        dir.mkdir(0o700, parents=True)
        if dir.name == DEFAULT_DIR:  # All in it is ours, and a list would grow with each run.
            (dir / ".gitignore").write_bytes(b"*\n")
    with suppress(OSError):  # A list that cannot be written is no reason not to serve.
        git.ignore(files)
    os.makedirs(files.folder, exist_ok=True)


class LogFile:
    """The log as a file that holds whole lines only.

    Opening reads the last line alone, so it takes as long on a huge log as on an empty one.
    """

    def __init__(self, path: str, torn_path: str) -> None:
        if is_foreign(path):  # It took the log's place while the stub ran.
            raise OSError(errno.EEXIST, "another file has taken its place", path)
        self._path = path
        self._file = FileIO(path, "a+")
        try:
            self._mend(torn_path)
            self.last = self._last_entry()
            self.calls: int = self.last["call"] + 1 if self.last else self.count_lines()
        except BaseException:
            self._file.close()
            raise
        status = os.fstat(self._file.fileno())
        self._inode, self.size = status.st_ino, status.st_size

    def is_current(self) -> bool:
        """False once the file was deleted, moved or changed: a write would then go nowhere."""
        try:
            status = os.stat(self._path)
        except OSError:
            return False
        return status.st_size == self.size and status.st_ino == self._inode

    def append(self, line: bytes) -> None:
        journal.append_whole(self._file, line, self.size)
        self.size += len(line)
        self.calls += 1

    def close(self) -> None:
        self._file.close()

    def _mend(self, torn_path: str) -> None:
        """Finish a last line that lacks only its newline, and move a torn one away."""
        self._file.seek(0)
        if b"\0" in self._file.read(4):
            raise OSError(errno.EILSEQ, "it is not UTF-8; --fresh sets it aside", self._path)
        tail = next(journal.lines_backwards(self._file))
        if whole_line(tail):
            self._file.write(b"\n")
        elif tail:
            with open(torn_path, "ab") as torn:
                torn.write(tail + b"\n")
            self._file.truncate(self._file.seek(-len(tail), os.SEEK_END))

    def _last_entry(self) -> dict[str, Any] | None:
        """Its body, which may be large, is not kept."""
        entry = whole_line(next(filter(bytes.strip, journal.lines_backwards(self._file)), b""))
        return entry and {key: entry.get(key) for key in ("call", "load", "next")}

    def count_lines(self) -> int:
        with open(self._path, "rb") as file:
            return sum(1 for line in file if line.strip())


class Writer:
    def __init__(self, files: Files) -> None:
        self.files = files
        try:
            self._lock = Lock(files)
        except OSError as error:
            raise self._cannot_write(error) from None
        self.state = journal.state_or_empty(files)
        self.counters = journal.read_counters(files)
        self.cursor = Cursor()
        self.failure = ""
        """Why the last line could not be written."""
        self.problems = 0
        self.problems_set_aside = 0
        """The problems in logs that ``--fresh`` has moved away since the stub started."""
        self._script: Script | None = None
        self._saved_script = b""
        self._log: LogFile | None = None
        self._journal = journal.Journal(files)
        self._counters_file: journal.CountersFile | None = None
        try:
            self._take_over()
        except OSError as error:
            self.close()
            raise self._cannot_write(error) from None

    def _take_over(self) -> None:
        """Count a request that the last server died of, and convert an earlier release's files."""
        missing = self.counters.missing + self.counters.parsing
        self.counters = self.counters._replace(missing=missing, parsing=0)
        self._open_counters()
        if journal.has_old_state(self.files):
            self._commit("migrate", self.counters.calls, self.state)
            journal.remove_old_state(self.files)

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
        script = self.state.script
        if last and last["load"] == script.load and last["next"]:
            return Cursor.from_json(last["next"])
        return Cursor.from_json(script.place) if script.place else Cursor()

    def save_script(
        self,
        script: Script,
        cursor: Cursor,
        *,
        server: ServerInfo | None = None,
        fresh: bool = False,
        resumed: bool = False,
        keeps_position: bool = False,
        first_script: str = "",
    ) -> None:
        """Make a script the current one. To resume one is no load, even with other flags.

        ``server`` and ``first_script`` are given when the stub starts.
        """
        saved = jsontext.dumps(script.written, indent=1).encode() + b"\n"
        if len(saved) > limits.SCRIPT_BYTES:  # Indented, it could not be loaded.
            saved = jsontext.dumps(script.written).encode()
        try:
            if not server:
                self._follow_log()
            is_load = fresh or not (resumed and self._is_state_current())
            self._stage_script(saved)  # If the disk is full, that shows before anything changes.
            if fresh:
                self._set_aside()
            state, counters = self.state, self.counters
            if server:
                state, counters = self._started(server, cursor, resumed, first_script)
            if is_load:
                state = self._loaded(state, script, cursor, is_swap=resumed or not server)
            loaded = state.script._replace(digest=_digest(saved), allow=list(script.allow))
            state = state._replace(script=loaded)
            kind = "start" if server else "load"
            self._commit_script(kind, state, script, cursor, resumed or keeps_position)
            self._count_log(counters)
        except OSError as error:
            raise self._cannot_write(error) from None
        self._script, self._saved_script = script, saved
        self.cursor = cursor

    def _is_state_current(self) -> bool:
        """After a crash, the saved script can be one swap apart from the state."""
        return _digest(Path(self.files.script).read_bytes()) == self.state.script.digest

    def _from_now_on(self) -> Window:
        return Window(self.log.calls, self._journal.next_seq)

    def _started(
        self, server: ServerInfo, cursor: Cursor, resumed: bool, first_script: str
    ) -> tuple[State, Counters]:
        """Lines may have been removed while no server was there to see it."""
        state, counters = self.state, self.counters
        # The last line's number does not show that lines before it are gone.
        left = self.log.count_lines() if self.log.size < counters.size else self.log.calls
        if left < counters.calls:
            state, counters = self._after_removal(cursor, counters.calls - left)
        elif not state.epoch or any(each.call > self.log.calls for each in state.windows.values()):
            state = state.for_new_log()
        state = state._replace(server=server).beginning("start", self._from_now_on())
        if resumed:
            return state, counters
        run = Run(first_script, missing_before=counters.missing)
        state = state._replace(run=run, removed=Removed()).beginning("run", self._from_now_on())
        return state, counters._replace(problems=0)

    def _loaded(self, state: State, script: Script, cursor: Cursor, is_swap: bool) -> State:
        earlier = (state.script.load, self.log.last and self.log.last["load"])
        load = max((load + 1 for load in earlier if type(load) is int), default=0)
        spans = {}
        for sequence in script.sequences:
            # A position past the end must not make every step count as played.
            first = min(cursor.position_of(sequence.agent), max(sequence.length - 1, 0))
            spans[sequence.agent] = first, sequence.length
        first, steps = spans.pop(MAIN)
        rules = sum(not rule.optional for rule in script.rules)
        side_call_rule = len(script.rules) if steps or spans else -1
        return state.beginning("load", self._from_now_on())._replace(
            script=LoadedScript(load, steps, first, spans, [], rules, side_call_rule),
            run=state.run._replace(was_swapped=is_swap),
        )

    def _set_aside(self) -> None:
        self._count(Counters(missing=self.counters.missing))
        self._close_log()
        kept_journal = None
        if os.path.exists(self.files.log) and os.path.getsize(self.files.log):
            archive = self.files.path("archive")
            os.makedirs(archive, exist_ok=True)
            taken = filter(str.isdecimal, (file.partition(".")[0] for file in os.listdir(archive)))
            stem = os.path.join(archive, str(1 + max(map(int, taken), default=0)))
            os.replace(self.files.log, f"{stem}.jsonl")
            kept_journal = f"{stem}.events.jsonl"
        self._journal.set_aside(kept_journal)
        self.state = State(server=self.state.server, run=Run(self.state.run.first_script))
        self.state = self.state.for_new_log()
        self._count(Counters())
        self.problems_set_aside += self.problems
        self.problems = 0

    def _stage_script(self, saved: bytes) -> None:
        Path(self.files.script + ".new").write_bytes(saved)

    def _commit_script(
        self, kind: str, state: State, script: Script, cursor: Cursor, resumed: bool
    ) -> None:
        """Put the state in the journal, and then the staged script in its place."""
        self._commit(
            kind,
            self.log.calls,
            _at_cursor(state, cursor),
            steps=script.length,
            resumed=resumed,
            load=state.script.load,
            awaited=[list(each) for each in awaited_in(script, cursor)],
            times=script.effect_times,
        )
        os.replace(self.files.script + ".new", self.files.script)

    # Lines

    def append(self, entry: LogEntry, body: bytes, cursor: Cursor) -> None:
        """Number and write a line, and move to its cursor. On an error neither happens."""
        try:
            self._follow_log()
            log = self.log
            entry.call = log.calls
            entry.load = self.state.script.load
            entry.next = cursor.to_json()
            log.append(entry.encode(dumps, body))
        except (OSError, Taken) as error:
            raise self.lost(error) from None
        self.cursor = cursor
        self.problems += len(entry.problems)
        _, _, problems, whole_bodies_from, *others = self.counters
        if not entry.is_whole:
            whole_bodies_from = log.calls
        problems += len(entry.problems)
        self._count(Counters(log.size, log.calls, problems, whole_bodies_from, *others))
        if self.failure:
            self.can_write()

    @contextmanager
    def parsing(self) -> Iterator[None]:
        """If the process dies meanwhile, as for want of memory, a request counts as missing."""
        self._count(self.counters._replace(parsing=1))
        try:
            yield
        finally:
            self._count(self.counters._replace(parsing=0))

    def lost(self, error: Exception) -> Unavailable:
        """Count a request as missing, and return the error that says why."""
        why = error.message.rstrip(".") if isinstance(error, Taken) else reason(error)
        self.failure = f"Cannot write to the log {self.files.log}: {why}."
        self._count(self.counters._replace(missing=self.counters.missing + 1))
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
        try:
            self._stage_script(self._saved_script)
            self._open_counters()
            state, counters = self.state, self.counters
            if self.log.size < old.size:
                gone = max(1, old.calls - self.log.calls)
                state, counters = self._after_removal(self.cursor, gone)
            assert self._script
            kind = "removed" if self._journal.is_empty() else "restore"
            self._commit_script(kind, state, self._script, self.cursor, resumed=True)
            self._count_log(counters)
        except OSError:
            self._close_log()
            self._log = old
            raise
        old.close()

    def _after_removal(self, cursor: Cursor, calls: int) -> tuple[State, Counters]:
        """The log starts over, so the journal does too."""
        self._journal.set_aside(self.files.path("events.removed.jsonl"))
        state = self.state.after_removal(cursor, calls, self.counters.problems)
        return state, self.counters._replace(whole_bodies_from=0, whole_endings_from=0)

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
                self._open_counters()
                self.failure = ""
        return not self.failure

    # Events

    def append_effect(self, arrival: Arrival, is_accepted: bool) -> None:
        """An effect that cannot be written counts as missing, as a request does."""
        try:
            self._follow_log()
            self._add_event("effect" if is_accepted else "refusal", self.log.calls, arrival.facts())
        except (OSError, Taken) as error:
            raise self.lost(error) from None

    def note(self, event: str, call: int, **facts: Any) -> None:
        """Record what happened between calls. That is not worth failing a call for."""
        try:
            self._add_event(event, call, facts)
        except OSError:
            if event == "ended" and call >= self.counters.whole_endings_from:
                self._count(self.counters._replace(whole_endings_from=call + 1))

    def mark_unloaded(self) -> None:
        state = self.state._replace(server=self.state.server._replace(unloaded=True))
        with suppress(OSError):
            self._commit("unload", self.counters.calls, _at_cursor(state, self.cursor))

    def _add_event(self, kind: str, call: int, facts: dict[str, Any]) -> None:
        if self._journal.is_empty():  # It was deleted, and the state with it.
            self._commit("restore", self.counters.calls, self.state)
        self._write_event(kind, call, facts)

    def _commit(self, kind: str, call: int, state: State, **facts: Any) -> None:
        """Change the state. The old offset goes first, so that no crash leaves it standing."""
        self.counters = self.counters._replace(state_offset=-1)
        self._save_counters()
        offset = self._write_event(kind, call, {**facts, "state": state.to_json()})
        self.state = state
        self._count(self.counters._replace(state_offset=offset))

    def _write_event(self, kind: str, call: int, facts: dict[str, Any]) -> int:
        at, seq = clock.timestamp(int(clock.now())), self._journal.next_seq
        event = {"at": at, "event": kind, "call": call, "seq": seq, **facts}
        return self._journal.append(dumps(event) + b"\n")

    # Counters

    def _open_counters(self) -> None:
        old, self._counters_file = self._counters_file, journal.CountersFile(self.files)
        if old:
            old.close()
        self._save_counters()

    def _save_counters(self) -> None:
        if self._counters_file:
            self._counters_file.save(self.counters)

    def _count(self, counters: Counters) -> None:
        """A count that lags behind its log claims no loss, and ``can_write`` saves it again."""
        self.counters = counters
        with suppress(OSError):
            self._save_counters()

    def _count_log(self, counters: Counters) -> None:
        """Count the log as it is now. It hides any removal, so that must be in the state first."""
        offset = self.counters.state_offset
        self._count(
            counters._replace(size=self.log.size, calls=self.log.calls, state_offset=offset)
        )

    def _close_log(self) -> None:
        if self._log:
            self._log.close()
            self._log = None

    def close(self) -> None:
        self._close_log()
        if self._counters_file:
            self._counters_file.close()
            self._counters_file = None
        self._lock.release()


def _at_cursor(state: State, cursor: Cursor) -> State:
    return state._replace(script=state.script._replace(place=cursor.to_json()))


def _digest(script: bytes) -> str:
    return blake2b(script, digest_size=16).hexdigest()
