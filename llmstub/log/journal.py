"""The two files that hold a stub's state: ``events.jsonl``, the journal, and ``counters``.

The journal only grows, until it starts over with its log. An event that changes the state carries
the whole new state, so a change is one append, and a reader needs only the last such event.

What changes with every call, or must be written when the disk is full, is in the counters. That
file has a fixed size, and is written in place with one system call.
"""

import json
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from io import FileIO
from typing import IO

from llmstub.core.errors import Unavailable, reason
from llmstub.log.entry import whole_line
from llmstub.log.files import Files
from llmstub.log.state import Counters, Event, State

# These events say nothing but the state, so no view is handed them.
_ONLY_STATE = ("unload", "migrate", "restore")
_WITH_STATE = ("start", "load", "removed", *_ONLY_STATE)
_COUNTERS_LINE = b" ".join([b"%19d"] * len(Counters._fields)) + b"\n"
_BLOCK = 1 << 16


def lines_backwards(file: IO[bytes]) -> Iterator[bytes]:
    """The first is what follows the last newline, and so is empty if the last line is finished."""
    position = file.seek(0, os.SEEK_END)
    pieces: list[bytes] = []
    while position:
        size = min(position, _BLOCK)
        position = file.seek(position - size)
        first, *others = file.read(size).split(b"\n")
        for piece in reversed(others):
            yield b"".join([piece, *reversed(pieces)])
            pieces = []
        pieces.append(first)
    yield b"".join(reversed(pieces))


# Reading


def read_counters(files: Files) -> Counters:
    """All are 0 for a log that was copied without them."""
    if has_old_state(files):
        return _old_counters(files)
    return Counters(*_numbers_in(files.counters)[: len(Counters._fields)])


def _numbers_in(path: str) -> list[int]:
    try:
        with open(path, "rb") as file:
            return list(map(int, file.read(200).split()))
    except (OSError, ValueError):
        return []


def read_state(files: Files) -> State:
    path = files.path("state.json") if has_old_state(files) else files.events
    try:
        with open(path, "rb") as file:
            if path != files.events:
                return _old_state(json.load(file), EventReader(files).read())
            return _last_state(file, read_counters(files).state_offset)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        # A writer may have converted the old state just now.
        return read_state(files) if path != files.events and not has_old_state(files) else State()
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        why = reason(error) if isinstance(error, OSError | ValueError) else "its state is damaged"
        hint = "Starting the stub again rewrites it."
        raise Unavailable(f"Cannot read {path}: {why}.", hint) from None


def state_or_empty(files: Files) -> State:
    """The same, for callers that a damaged file must not stop."""
    try:
        return read_state(files)
    except Unavailable:
        return State()


def _last_state(journal: IO[bytes], offset: int) -> State:
    """The offset spares a search, so this takes as long on a huge journal as on a short one."""
    if offset >= 0:
        journal.seek(offset)
        if state := _state_in(journal.readline()):
            return state
    return next(filter(None, map(_state_in, lines_backwards(journal))), State())


def _state_in(line: bytes) -> State | None:
    event = whole_line(line) or {}
    if event.get("event") in _WITH_STATE and "state" in event:
        return State.from_json(event["state"])
    return None


class EventReader:
    """Only new lines are parsed, because a view that follows a log asks again and again."""

    def __init__(self, files: Files) -> None:
        self._path = files.events
        self._events: list[Event] = []
        self._lines = b""
        """The lines that those were read from."""
        self._lock = threading.Lock()

    def read(self) -> list[Event]:
        """Every event that a view may show, without the state that it carries."""
        try:
            with open(self._path, "rb") as file:
                lines = file.read()
        except OSError:
            return []
        with self._lock:
            if not lines.startswith(self._lines):
                self._events, self._lines = [], b""
            *whole, unfinished = lines[len(self._lines) :].split(b"\n")
            for line in whole:
                _add_event(self._events, line)
            self._lines = lines.removesuffix(unfinished)
            events = self._events.copy()
        _add_event(events, unfinished)
        return events


def _add_event(events: list[Event], line: bytes) -> None:
    event = whole_line(line)
    if event is None or event.get("event") in _ONLY_STATE:
        return
    if event.get("event") in _WITH_STATE:
        event.pop("state", None)
    if type(event.get("seq")) is not int:  # Release 0.1.0 did not number them.
        event["seq"] = events[-1]["seq"] + 1 if events else 0
    events.append(event)


# Writing


class Journal:
    """It is opened for each event, so it still takes one once its writer has closed."""

    def __init__(self, files: Files) -> None:
        self._path = files.events
        self._is_set_aside = False
        self.next_seq = _last_seq(files) + 1

    def is_empty(self) -> bool:
        return self._is_set_aside or not (
            os.path.exists(self._path) and os.path.getsize(self._path)
        )

    def append(self, line: bytes) -> int:
        """Returns the line's offset. On an error no part of it stays."""
        with FileIO(self._path + ".new" if self._is_set_aside else self._path, "a+") as file:
            size = file.truncate(0) if self._is_set_aside else file.seek(0, os.SEEK_END)
            file.seek(max(0, size - 1))
            # A crash may have torn the last line, which must not spoil this one.
            opening = b"" if file.read(1) in (b"", b"\n") else b"\n"
            append_whole(file, opening + line, size)
        if self._is_set_aside:
            os.replace(self._path + ".new", self._path)
            self._is_set_aside = False
        self.next_seq += 1
        return size + len(opening)

    def set_aside(self, keep_as: str | None) -> None:
        """The next event begins a new journal. Until then, readers find the state in this one."""
        if keep_as and os.path.exists(self._path):
            with suppress(FileNotFoundError):
                os.remove(keep_as)
            try:
                os.link(self._path, keep_as)
            except OSError:  # Not every file system has links.
                os.replace(self._path, keep_as)
        self._is_set_aside = True


def append_whole(file: FileIO, line: bytes, size: int) -> None:
    """There is no fsync, as a finished write outlives the process that made it."""
    try:
        written = file.write(line)
        while written < len(line):
            written += file.write(memoryview(line)[written:])
    except OSError:
        file.truncate(size)
        raise


def _last_seq(files: Files) -> int:
    try:
        with open(files.events, "rb") as file:
            last = next(filter(None, map(whole_line, lines_backwards(file))), {})
    except OSError:
        return -1
    if type(last.get("seq")) is int:
        return int(last["seq"])
    return max((event["seq"] for event in EventReader(files).read()), default=-1)


class CountersFile:
    def __init__(self, files: Files) -> None:
        self._file = FileIO(files.counters, "r+" if os.path.exists(files.counters) else "w")

    def save(self, counters: Counters) -> None:
        if sys.platform == "win32":
            self._file.seek(0)
            self._file.write(_COUNTERS_LINE % counters)
        else:
            os.pwrite(self._file.fileno(), _COUNTERS_LINE % counters, 0)

    def close(self) -> None:
        self._file.close()


# The files of release 0.1.0. They hold the state for as long as ``state.json`` exists.


def has_old_state(files: Files) -> bool:
    return os.path.exists(files.path("state.json"))


def remove_old_state(files: Files) -> None:
    for name in ("state.json", "written", "missing", "parsing"):
        with suppress(FileNotFoundError):
            os.remove(files.path(name))


def _old_counters(files: Files) -> Counters:
    written = Counters(*_numbers_in(files.path("written"))[:5])
    missing = sum(_numbers_in(files.path("missing")))
    return written._replace(missing=missing, parsing=os.path.exists(files.path("parsing")))


def _old_state(old: object, events: list[Event]) -> State:
    if type(old) is not dict:
        raise ValueError("it is not a JSON object")
    began = {"start": 0, "run": 0, "load": 0}
    for event in events:
        kind, resumed = event.get("event"), event.get("resumed")
        if kind == "start":
            began["start"] = event["seq"]
        if kind == "start" and not resumed:
            began["run"] = began["load"] = event["seq"]
        if kind == "load":
            began["load"] = event["seq"]
    calls = {"start": old.get("start", 0), "run": old.get("run", 0), "load": old.get("loaded", 0)}
    server = old.get("server", {})
    return State.from_json(
        {
            "epoch": old.get("epoch", ""),
            "server": {**server, "flags": server, "unloaded": old.get("unloaded", False)},
            "run": old,
            "script": old,
            "removed": old.get("removed") or {},
            "windows": {name: (calls[name], began[name]) for name in began},
        }
    )
