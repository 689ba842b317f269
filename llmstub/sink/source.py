"""Where a log is read from. ``client.Remote`` is the same for a server's URL."""

from __future__ import annotations

import codecs
import io
import json
import os
from collections.abc import Iterator
from typing import IO, Any, NamedTuple, Protocol

from llmstub.core.errors import NotFound, Unavailable, reason
from llmstub.core.text import suggest
from llmstub.sink.files import Files, logged_names

_BLOCK = 1 << 18


class Marks(NamedTuple):
    """What the state beside a log says about its lines."""

    start: int = 0
    """The first call since the stub last started."""
    run: int = 0
    """The same, but a start with ``--resume`` is part of the run before it."""
    loaded: int = 0
    """The first call since the script was loaded."""
    load: int | None = None
    steps: int | None = None
    first: int = 0
    """The position that the script began at."""
    epoch: str = ""
    """Changes when the log starts over."""
    missing: int = 0
    missing_before: int = 0
    """The part of ``missing`` that is from before this run."""
    removed: dict[str, int] | None = None
    """Calls and problems in lines that were taken from under the running server."""
    size: int = 0

    @classmethod
    def of(cls, state: dict[str, Any]) -> Marks:
        return cls(**{key: state[key] for key in cls._fields if key in state})

    def missing_since(self, since: str | int | None) -> int:
        return self.missing - (self.missing_before if isinstance(since, str) else 0)


class Source(Protocol):
    name: str
    where: str

    def open(self, offset: int) -> tuple[Marks, IO[bytes]]: ...

    def events(self) -> list[dict[str, Any]]: ...


class LocalSource:
    def __init__(self, files: Files) -> None:
        self.files, self.name, self.where = files, files.name, files.log

    def open(self, offset: int) -> tuple[Marks, IO[bytes]]:
        state = self.files.read_state()
        try:
            file: IO[bytes] = open(self.files.log, "rb")  # noqa: SIM115
            if file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):  # As PowerShell saves.
                with file:
                    file.seek(0)
                    file = io.BytesIO(file.read().decode("utf-16").encode())
        except FileNotFoundError:
            known = suggest(self.name, logged_names(self.files.dir))
            raise NotFound(
                f"There is no log for the stub {self.name!r} in {self.files.dir}.",
                f"{known} Check --name and --dir.".lstrip(),
            ) from None
        except (OSError, UnicodeError) as error:
            raise Unavailable(f"Cannot read {self.files.log}: {reason(error)}.") from None
        size = file.seek(0, os.SEEK_END)
        file.seek(min(offset, size))
        return Marks.of({**state, "missing": self.files.read_missing(), "size": size}), file

    def events(self) -> list[dict[str, Any]]:
        try:
            with open(self.files.events, "rb") as file:
                return [event for line in file if (event := whole_line(line))]
        except OSError:
            return []


def blocks(file: IO[bytes]) -> Iterator[bytes]:
    """The file in pieces of whole lines. An unfinished last line is left out."""
    while block := file.read(_BLOCK):
        if not block.endswith(b"\n"):
            block += file.readline()
        if block.endswith(b"\n"):
            yield block
            continue
        end = block.rfind(b"\n") + 1
        # An editor may drop the last newline; that leaves a line finished all the same.
        yield block if block.rstrip().endswith(b"}") and whole_line(block[end:]) else block[:end]
        return


def whole_line(line: bytes) -> dict[str, Any] | None:
    """None for a torn one. Readers and the writer must agree on which those are."""
    try:
        value = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return value if type(value) is dict and type(value.get("call")) is int else None
