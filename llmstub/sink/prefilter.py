"""Skipping, as bytes, the lines of a large log that cannot hold a text.

It may let through a line that does not match, and never holds back one that does. The writer gives
each character one spelling, so a text is in the log as its UTF-8, unless it sits in JSON inside a
string (tool arguments), whose encoder may have escaped it. No encoder escapes ASCII letters.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import cache

_NEVER_ESCAPED = r"[A-Za-z0-9 _.,:;!?()#$%*@-]+"
_PLAIN_IN_THE_LOG = '[^"\\\\\x00-\x1f\ud800-\udfff]+'
# A text with a quote may match the body as JSON, where spaces and numbers are spelt freely.
_WORDS = "[A-Za-z_]{2,}|[^\x00-\x7f\ud800-\udfff]+"


class Prefilter:
    def __init__(self, run: str) -> None:
        self._needle = run.encode()
        units = re.sub(_NEVER_ESCAPED, "", run).encode("utf-16-be").hex(" ", 2).split()
        # One escaped character is enough to hide the run, and it may be any of them.
        escapes = rf"\\u(?i:{'|'.join(set(units))})" + (r"|\\/" if "/" in run else "")
        self._escaped = re.compile(escapes.encode()) if units else None
        self._gates = [b"\\u", b"\\/"] if "/" in run else [b"\\u"]

    @classmethod
    def of(cls, texts: list[str]) -> Prefilter | None:
        """For lines that hold all of ``texts``."""
        runs = [
            run
            for text in texts
            for run in re.findall(_WORDS if '"' in text else _PLAIN_IN_THE_LOG, text)
        ]
        return cls(max(runs, key=len)) if runs else None

    def lines(self, block: bytes) -> Iterator[tuple[int, int]]:
        """The start and end of each line that may match."""
        holds, escaped = _searcher(block), self._escaped
        if escaped and not any(map(holds, self._gates)):
            escaped = None
        end = 0
        plain = -1 if holds(self._needle) else len(block)
        hidden = -1 if escaped else len(block)
        while True:
            if plain < end:
                plain = found if (found := block.find(self._needle, end)) >= 0 else len(block)
            if escaped and hidden < end:
                hidden = match.start() if (match := escaped.search(block, end)) else len(block)
            if (at := min(plain, hidden)) == len(block):
                return
            start = block.rfind(b"\n", 0, at) + 1
            end = block.find(b"\n", at) + 1 or len(block)
            yield start, end


def _searcher(block: bytes) -> Callable[[bytes], bool]:
    """``needle in block``, by the C library if it can: its search uses vector instructions."""
    if (strstr := _strstr()) is None or b"\0" in block:
        return block.__contains__
    return lambda needle: strstr(block, needle) is not None


@cache
def _strstr() -> Callable[[bytes, bytes], int | None] | None:
    try:
        import ctypes

        strstr = ctypes.CDLL(None).strstr
    except (ImportError, OSError, TypeError, AttributeError):
        return None
    strstr.restype = ctypes.c_void_p
    return strstr
