"""Exact JSON through the standard library, for all but the server's per-request path."""

import json
import math
import re
from collections.abc import Callable
from typing import Any

from llmstub.core.text import shorten

_SURROGATE = "[\ud800-\udfff]"
_COMPACT = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


def dumps(value: Any, *, spaced: bool = False, indent: int | None = None) -> str:
    """JSON that keeps non-ASCII text as it is and always encodes as UTF-8."""
    if spaced or indent:
        text = json.dumps(value, ensure_ascii=False, indent=indent)
    else:
        text = _COMPACT.encode(value)
    if text.isascii():
        return text
    return re.sub(_SURROGATE, lambda found: f"\\u{ord(found[0]):04x}", text)


def brief(value: Any) -> str:
    """A parameter's value for a message."""
    return "unset" if value is None else shorten(dumps(value), 100)


def loads(text: str | bytes) -> Any:
    """Like ``json.loads``, but NaN and infinity are errors, and every error is a ValueError."""
    try:
        return json.loads(text, parse_constant=_finite, parse_float=_finite)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def loads_or(text: str | bytes, default: Any = None) -> Any:
    try:
        return loads(text)
    except ValueError:
        return default


def _finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{text[:40]} is not a JSON number")
    return number


def with_texts(value: Any, change: Callable[[str], str]) -> Any:
    """A copy in which every string is changed, keys too."""
    if isinstance(value, dict):
        return {with_texts(key, change): with_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [with_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def kind_of(value: Any) -> str:
    """What JSON calls a value's type."""
    return "null" if value is None else KINDS.get(type(value), type(value).__name__)


KINDS: dict[type, str] = {
    dict: "an object",
    list: "an array",
    str: "a string",
    bool: "a boolean",
    int: "an integer",
    float: "a number",
}
