"""Reading a YAML or JSON file as people really save it."""

import json
import os
from typing import Any

from llmstub.core import limits
from llmstub.core.errors import ScriptError, reason
from llmstub.core.text import decode
from llmstub.script.document import Document, Path, json_lines


def read_file(path: str, limit: int = limits.SCRIPT_BYTES) -> Document:
    return parse(read_bytes(path, limit), path, limit)


def read_bytes(path: str, limit: int) -> bytes:
    """It reads one byte past the limit, so that the caller can tell a file that is too large."""
    try:
        with open(path, "rb") as file:
            return file.read(limit + 1)
    except OSError as error:
        raise ScriptError(f"Cannot read {path}: {reason(error)}.") from None


def parse(raw: bytes, origin: str, limit: int = limits.SCRIPT_BYTES) -> Document:
    if len(raw) > limit:
        raise ScriptError(f"{origin} is larger than the limit of {limit // limits.MB} MB.")
    return parse_text(text_of(raw, origin), origin)


def decoded(raw: bytes, origin: str) -> str:
    try:
        return decode(raw)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        byte = error.object[error.start]
        raise ScriptError(
            f"{origin}, line {line}: the byte {byte:#x} is not {error.encoding}.",
            "Save the file as UTF-8.",
        ) from None


def text_of(raw: bytes, origin: str) -> str:
    return decoded(raw, origin).replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def parse_text(text: str, origin: str, foreign: bool = False) -> Document:
    """A ``foreign`` file was written by another tool, whose YAML tags are read as plain data."""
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
    # The YAML parser is slow to import, and many scripts do not need it.
    from llmstub.script.yamlfile import parse_yaml

    return parse_yaml(text, origin, foreign)


def _parse_json(text: str, origin: str) -> Document:
    repeats_a_key = False

    def build(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        nonlocal repeats_a_key
        mapping = dict(pairs)
        repeats_a_key |= len(mapping) < len(pairs)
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
    if repeats_a_key:
        seen: set[Path] = set()
        for path, line in json_lines(text):
            if path in seen:
                raise ScriptError(f"{origin}, line {line}: the key {path[-1]!r} is given twice.")
            seen.add(path)
    return Document(data, origin, json_text=text)
