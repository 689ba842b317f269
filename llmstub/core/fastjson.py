"""JSON on the per-request path: orjson, and the standard library where orjson is wrong.

orjson refuses lone surrogates and a BOM, and reads an integer over 64 bits as a float. So the log
gets the bytes that came, never a value that went through it.
"""

from __future__ import annotations

import re
from typing import Any

import orjson

from llmstub.core import jsontext, limits

# From a string's first `\u` or `\/` to its end. `\\` is matched so that `\\u` is stepped over.
_ESCAPES = re.compile(rb'\\(?:\\|[u/](?:[^"\\]++|\\.)*+)')
_LONE_SURROGATE = re.compile(r"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)", re.IGNORECASE)

Parsed = tuple[Any, bytes, int | None]


def dumps(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except TypeError:
        return jsontext.dumps(value).encode()


def parse(raw: bytes, exact_integers: bool = False) -> Parsed:
    """Read a request body, or raise ValueError.

    Returns its value; its text on one line, with no character escaped that need not be; and where
    it has a lone surrogate, if it does.
    """
    try:
        value = orjson.loads(raw)
        # Most clients write what orjson would, which settles depth, escapes and integers at once.
        if orjson.dumps(value) == raw:
            return value, raw, None
    except (ValueError, TypeError):
        return _parse_slowly(raw)
    return jsontext.loads(raw) if exact_integers else value, _one_spelling(raw), None


def _parse_slowly(raw: bytes) -> Parsed:
    raw = raw.removeprefix(b"\xef\xbb\xbf")
    value = jsontext.loads(text := raw.decode())
    level, depth = [value], 0
    while level := [item for item in level if isinstance(item, dict | list)]:
        if (depth := depth + 1) > limits.BODY_DEPTH:
            raise ValueError(f"it is nested more than {limits.BODY_DEPTH} levels deep")
        level = [v for item in level for v in (item.values() if isinstance(item, dict) else item)]
    halves = (found.end() for found in _LONE_SURROGATE.finditer(text) if found[1])
    return value, _one_spelling(raw), next(halves, None)


def _one_spelling(raw: bytes) -> bytes:
    """With one spelling for each character, grep and the reader can search the log as bytes."""
    if b"\n" in raw or b"\r" in raw:
        raw = raw.translate(None, b"\r\n")
    return _ESCAPES.sub(_respell, raw) if b"\\" in raw else raw


def _respell(found: re.Match[bytes]) -> bytes:
    if found[0] == b"\\\\":
        return found[0]
    return dumps(jsontext.loads(b'"' + found[0] + b'"'))[1:-1]
