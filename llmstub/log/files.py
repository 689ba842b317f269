"""Where a stub's files are, and what marks one as a log. docs/contributing.md lists them."""

import codecs
import json
import os
import re

from llmstub.core import names
from llmstub.log.entry import whole_line

DEFAULT_DIR = ".llmstub"
_HEAD_BYTES = 1 << 16
# How every line begins, with 0 for each digit.
_OPENING = b'{"at":"0000-00-00T00:00:00Z","method":"'


class Files:
    def __init__(self, dir: str | os.PathLike[str], name: str) -> None:
        self.dir = os.path.abspath(dir)
        self.name = names.checked(name)
        self.log = os.path.join(self.dir, f"{name}.jsonl")
        self.folder = os.path.join(self.dir, "_state", name)
        self.script = self.path("script.json")
        self.events = self.path("events.jsonl")
        self.counters = self.path("counters")

    def path(self, *parts: str) -> str:
        return os.path.join(self.folder, *parts)


def logged_names(dir: str) -> list[str]:
    files = os.listdir(dir) if os.path.isdir(dir) else []
    stems = (file.removesuffix(".jsonl") for file in files if file.endswith(".jsonl"))
    return sorted(filter(names.is_name, stems))


def is_foreign(path: str) -> bool:
    """Whether a file has something in it that no stub wrote."""
    return bool(_head(path)) and not holds_calls(path)


def holds_calls(path: str) -> bool:
    """Whether a file begins as a log does. Its first line may be damaged, torn or very long."""
    head = _head(path)
    lines = head.split(b"\n", 3)[:3]
    if any("path" in (whole_line(line) or ()) for line in lines):
        return True
    try:
        json.loads(lines[0])
    except (ValueError, RecursionError):
        return bool(head) and _OPENING.startswith(re.sub(rb"\d", b"0", head[: len(_OPENING)]))
    return False


def _head(path: str) -> bytes:
    if not os.path.isfile(path):
        return b""
    with open(path, "rb") as file:
        head = file.read(_HEAD_BYTES)
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # PowerShell saves so.
        head = head.decode("utf-16", "replace").encode()
    return head.removeprefix(codecs.BOM_UTF8).strip()
