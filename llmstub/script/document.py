"""A YAML or JSON text as plain data that still knows which line each value came from."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from llmstub.core import jsontext, limits

Path = tuple[str | int, ...]

_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"|[\[\]{},:]|[^\s\[\]{},:"]+')


class ScriptIssue(ValueError):
    """Something wrong at a path in a document. The loader turns the path into a file and line."""

    def __init__(self, path: Path, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.path = path
        self.message = message
        self.hint = hint


@dataclass
class Document:
    data: Any
    origin: str = ""
    lines: dict[Path, int] = field(default_factory=dict)
    spellings: dict[Path, str] = field(default_factory=dict)
    """How YAML's unquoted numbers and booleans were typed, for keys that want text."""
    json_text: str = ""

    def locate(self, path: Path) -> str:
        if self.json_text and not self.lines:
            self.lines = dict(json_lines(self.json_text))
        while path and path not in self.lines:
            path = path[:-1]
        return f"{self.origin}, line {self.lines[path]}" if path in self.lines else self.origin


def json_lines(text: str) -> Iterator[tuple[Path, int]]:
    """The path and line of each value in valid JSON. Only an error pays for this."""
    path: list[Any] = []
    line, counted, previous = 1, 0, ""
    for found in _JSON_TOKEN.finditer(text):
        token = found[0]
        line += text.count("\n", counted, found.start())
        counted = found.start()
        if token in ("]", "}"):
            path.pop()
        elif previous in ("", "[", "{", ","):
            if path:
                path[-1] = path[-1] + 1 if type(path[-1]) is int else json.loads(token)
            yield tuple(path), line
        if token in ("[", "{"):
            path.append(-1 if token == "[" else "")
        previous = token


def plain(value: Any, path: Path = ()) -> Any:
    """A copy made of JSON's types alone, so that it can be saved and read back the same."""
    if len(path) > limits.SCRIPT_DEPTH:
        raise ScriptIssue(path[:3], f"it is nested more than {limits.SCRIPT_DEPTH} levels deep.")
    if isinstance(value, Mapping):
        for key in value:
            if not isinstance(key, str):
                raise ScriptIssue(path, f"the key {key!r} must be text.")
        return {key: plain(item, (*path, key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, (*path, index)) for index, item in enumerate(value)]
    if isinstance(value, float) and not math.isfinite(value):
        raise ScriptIssue(path, f"{value} is not a JSON number.")
    if value is None or isinstance(value, str | int | float):
        return value
    raise ScriptIssue(path, f"a value of type {jsontext.kind_of(value)} cannot be sent as JSON.")
