"""JSON on the per-request path: orjson, and the standard library where orjson is wrong.

orjson refuses lone surrogates and a BOM, and reads an integer over 64 bits as a float. So the log
gets the bytes that came, never a value that went through it.
"""

import codecs
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import orjson

from llmstub.core import jsontext, limits

# This matches from a string's first `\u` or `\/` to its end, and `\\` so as to step over `\\u`.
_ESCAPES = re.compile(rb'\\(?:\\|[u/](?:[^"\\]++|\\.)*+)')
_LONE_SURROGATE = re.compile(r"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)", re.IGNORECASE)


class ParsedJson(NamedTuple):
    value: Any
    text: bytes
    """The JSON on one line, with no character escaped that need not be."""
    lone_surrogate_at: int | None = None
    is_compact: bool = False
    """It came just as ``dumps`` would write it."""


def dumps(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except TypeError:
        return jsontext.dumps(value).encode()


def loads(text: str) -> Any:
    """Quick, but not exact: it raises ValueError for some JSON, and rounds some integers."""
    return orjson.loads(text)


def dump_in_pieces(members: dict[str, Any]) -> Iterator[bytes]:
    """The same bytes for an object. A member that is an iterator is written as an array."""
    yield b"{"
    for index, (name, value) in enumerate(members.items()):
        yield (b"," if index else b"") + dumps(name) + b":"
        if not isinstance(value, Iterator):
            yield dumps(value)
            continue
        yield b"["
        for position, item in enumerate(value):
            yield (b"," if position else b"") + dumps(item)
        yield b"]"
    yield b"}"


def parse(raw: bytes, exact_integers: bool = False) -> ParsedJson:
    """Read a request body, or raise ValueError."""
    if len(raw) > limits.LARGE_BODY:
        return _parse_slowly(raw)  # Out of memory, orjson crashes where json raises.
    try:
        value = orjson.loads(raw)
        # Most clients write what orjson would, which settles depth, escapes and integers at once.
        if orjson.dumps(value) == raw:
            return ParsedJson(value, raw, is_compact=True)
    except (ValueError, TypeError):
        return _parse_slowly(raw)
    if exact_integers:
        value = jsontext.loads(raw)
    return ParsedJson(value, _normalized(raw))


def _parse_slowly(raw: bytes) -> ParsedJson:
    raw = raw.removeprefix(codecs.BOM_UTF8)
    text = raw.decode()
    value = jsontext.loads(text)
    if _depth(value) > limits.BODY_DEPTH:
        raise ValueError(f"it is nested more than {limits.BODY_DEPTH} levels deep")
    surrogates = (found.end() for found in _LONE_SURROGATE.finditer(text) if found[1])
    return ParsedJson(value, _normalized(raw), next(surrogates, None))


def _depth(value: Any) -> int:
    depth = 0
    level = [value]
    while containers := [item for item in level if isinstance(item, dict | list)]:
        depth += 1
        level = []
        for container in containers:
            level += container.values() if isinstance(container, dict) else container
    return depth


def _normalized(raw: bytes) -> bytes:
    """Give each character one spelling, so that grep and the reader can search the log as bytes."""
    return _ESCAPES.sub(_unescape, raw.translate(None, b"\r\n"))


def _unescape(found: re.Match[bytes]) -> bytes:
    if found[0] == b"\\\\":
        return found[0]
    return dumps(jsontext.loads(b'"' + found[0] + b'"'))[1:-1]
