"""Other people's text, made fit for a message or a terminal."""

import json
import re
from collections.abc import Iterable, Sequence

# A terminal acts on control characters and direction overrides, and lone surrogates cannot be
# encoded. Newline and tab are left to the caller.
_UNPRINTABLE = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"


def decode(raw: bytes) -> str:
    """UTF-8, 16 or 32, with or without a byte order mark. Other bytes raise UnicodeDecodeError."""
    return raw.decode(json.detect_encoding(raw))


def printable(text: str) -> str:
    return re.sub(_UNPRINTABLE, lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    """Printable, and unable to pass for a further line of llmstub's own."""
    return printable(text).replace("\n", "\\n")


def shorten(text: str, limit: int = 200) -> str:
    """The start and the end of a long text."""
    if len(text) <= limit:
        return text
    head = limit * 2 // 3
    return f"{text[:head]} … {text[head - limit :]}"


def shared_start(a: Sequence[object], b: Sequence[object]) -> int:
    """How many characters or items two sequences begin with alike."""
    differing = (at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)
    return next(differing, min(len(a), len(b)))


def quote(text: str, limit: int = 200) -> str:
    return repr(shorten(text, limit))


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def suggest(word: object, known: Iterable[str]) -> str:
    """A sentence that names the nearest known words, or else lists them."""
    import difflib  # It is slow to import, and only an error needs it.

    names = sorted(known)
    if near := difflib.get_close_matches(str(word)[:200], names, n=3):
        return f"Did you mean {' or '.join(map(repr, near))}?"
    return f"Known: {shorten(', '.join(names), 600)}." if names else ""
