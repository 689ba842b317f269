"""A YAML or JSON text as plain data that still knows which line each value came from."""

from __future__ import annotations

import codecs
import json
import math
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from llmstub.core import jsontext, limits
from llmstub.core.errors import ScriptError, reason

Path = tuple[str | int, ...]

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"|[\[\]{},:]|[^\s\[\]{},:"]+')


class Wrong(Exception):
    """Something wrong at a path in a document. The loader turns the path into a place."""

    def __init__(self, path: Path, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.path, self.message, self.hint = path, message, hint


@dataclass
class Document:
    data: Any
    origin: str = ""
    lines: dict[Path, int] = field(default_factory=dict)
    spellings: dict[Path, str] = field(default_factory=dict)
    """How YAML's unquoted numbers and booleans were typed, for keys that want text."""
    json_text: str = ""

    def place(self, path: Path) -> str:
        if self.json_text and not self.lines:
            self.lines = dict(_json_lines(self.json_text))
        while path and path not in self.lines:
            path = path[:-1]
        return f"{self.origin}, line {self.lines[path]}" if path in self.lines else self.origin


def read_file(path: str, limit: int = limits.SCRIPT_BYTES, foreign: bool = False) -> Document:
    try:
        with open(path, "rb") as file:
            raw = file.read(limit + 1)
    except OSError as error:
        raise ScriptError(f"Cannot read {path}: {reason(error)}.") from None
    return parse(raw, path, limit, foreign)


def parse(
    raw: bytes, origin: str, limit: int = limits.SCRIPT_BYTES, foreign: bool = False
) -> Document:
    """A ``foreign`` file was written by another tool, whose YAML tags are read as plain data."""
    if len(raw) > limit:
        raise ScriptError(f"{origin} is larger than the limit of {limit // limits.MB} MB.")
    text = _decode(raw, origin).replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    if not text.strip():
        raise ScriptError(f"{origin} is empty.")
    if text.lstrip().startswith("```"):
        raise ScriptError(f"{origin} begins with a Markdown fence.", "Remove the ``` lines.")
    ending = os.path.splitext(origin)[1].lower()
    if ending == ".json" or text.lstrip()[0] in "[{":
        try:
            return _parse_json(text, origin)
        except ScriptError:
            if ending == ".json":
                raise
    from llmstub.script.yamlfile import parse_yaml

    return parse_yaml(text, origin, foreign)


def _decode(raw: bytes, origin: str) -> str:
    encoding = next((name for bom, name in _BOMS if raw.startswith(bom)), None)
    if encoding is None and b"\0" in raw[:2]:
        encoding = "utf-16-be" if raw[0] == 0 else "utf-16-le"
    try:
        return raw.decode(encoding or "utf-8").lstrip("\ufeff")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise ScriptError(
            f"{origin}, line {line}: the byte {raw[error.start]:#x} is not {error.encoding}.",
            "Save the file as UTF-8.",
        ) from None


def _parse_json(text: str, origin: str) -> Document:
    repeats: list[bool] = []

    def build(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(mapping := dict(pairs)) < len(pairs):
            repeats.append(True)
        return mapping

    try:
        data = json.loads(text, object_pairs_hook=build)
    except json.JSONDecodeError as error:
        raise ScriptError(
            f"{origin}, line {error.lineno}, column {error.colno}: not valid JSON: {error.msg}.",
            "JSON allows no comments, single quotes or trailing commas; a .yaml file does.",
        ) from None
    except (RecursionError, ValueError):
        raise ScriptError(f"{origin} is nested too deeply, or has a huge number.") from None
    seen: set[Path] = set()
    for path, line in _json_lines(text) if repeats else ():
        if path in seen:
            raise ScriptError(f"{origin}, line {line}: the key {path[-1]!r} is given twice.")
        seen.add(path)
    return Document(data, origin, json_text=text)


def _json_lines(text: str) -> Iterator[tuple[Path, int]]:
    """The path and line of each value in valid JSON. Only an error pays for this."""
    path: list[Any] = []
    line, counted, previous = 1, 0, ""
    for found in _JSON_TOKEN.finditer(text):
        token = found[0]
        line, counted = line + text.count("\n", counted, found.start()), found.start()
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
        raise Wrong(path[:3], f"it is nested more than {limits.SCRIPT_DEPTH} levels deep.")
    if isinstance(value, Mapping):
        if wrong := [key for key in value if not isinstance(key, str)]:
            raise Wrong(path, f"the key {wrong[0]!r} must be text.")
        return {key: plain(item, (*path, key)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, (*path, index)) for index, item in enumerate(value)]
    if isinstance(value, float) and not math.isfinite(value):
        raise Wrong(path, f"{value} is not a JSON number.")
    if value is None or isinstance(value, str | int | float):
        return value
    raise Wrong(path, f"a value of type {jsontext.kind_of(value)} cannot be sent as JSON.")
