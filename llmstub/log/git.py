"""Where a repository keeps its files, and how ours stay out of it. git need not be installed."""

import os
import re
from contextlib import suppress
from pathlib import Path

from llmstub.log.files import Files

_OWN_LIST = b"# llmstub lists its files here. Delete the next line to commit this file.\n"
_LONG_LIST = 1 << 14


def folders(top: Path) -> tuple[Path, Path]:
    """The git folder of this work tree alone, and the one that it shares with its siblings."""
    own = top / ".git"
    if own.is_file():
        own = top / _path_in(own).removeprefix("gitdir: ")
    shared = own / _path_in(own / "commondir") if (own / "commondir").is_file() else own
    return Path(os.path.realpath(own)), Path(os.path.realpath(shared))


def _path_in(file: Path) -> str:
    return os.fsdecode(file.read_bytes()).rstrip("\r\n")


def _only_if_new(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_EXCL, 0o666)


def ignore(files: Files) -> None:
    """Hide one stub's files by name, as a pattern could also fit a file of the user's.

    Lines are only appended, in one write, so stubs that start at once lose none.
    """
    dir = Path(files.dir).resolve()
    path, prefix = dir / ".gitignore", "/"
    with suppress(FileExistsError), open(path, "ab", opener=_only_if_new) as file:
        file.write(_OWN_LIST + b"/.gitignore\n")
    with path.open("rb") as file:
        is_long = file.readline() == _OWN_LIST and file.seek(0, os.SEEK_END) > _LONG_LIST
    # A fixture adds a stub for each test, and searching a long list for each would be quadratic.
    # A stub with no folder yet is most likely not listed, and a second entry does no harm.
    if is_long and not os.path.exists(files.folder):
        _append(path, _lines_for(files, prefix))
        return
    listed = path.read_bytes()
    if b"\n*\n" in b"\n%b\n" % listed:
        return
    if _OWN_LIST not in listed:
        # The user's own list is likely committed, and a test run must not show as a change.
        top = next((each for each in (dir, *dir.parents) if (each / ".git").exists()), None)
        if top:
            path = folders(top)[1] / "info" / "exclude"
            path.parent.mkdir(exist_ok=True)
            prefix += "".join(f"{part}/" for part in dir.relative_to(top).parts)
            listed = path.read_bytes() if path.exists() else b""
    lines = _lines_for(files, prefix)
    if lines not in b"\n" + listed:
        _append(path, lines[1:] if listed.endswith(b"\n") else lines)


def _lines_for(files: Files, prefix: str) -> bytes:
    prefix = re.sub(r"[\\*?[]", r"\\\g<0>", prefix)
    return os.fsencode(f"\n{prefix}{files.name}.jsonl\n{prefix}_state/{files.name}/\n")


def _append(path: Path, lines: bytes) -> None:
    with path.open("ab") as file:
        file.write(lines)
