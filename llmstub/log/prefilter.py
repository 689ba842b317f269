"""Skipping, as bytes, the lines of a large log that cannot hold a text.

It may let through a line that does not match, and never holds back one that does. The writer gives
each character one spelling, so a text is in the log as its UTF-8, unless it sits in JSON inside a
string (tool arguments), whose encoder may have escaped it. No encoder escapes ASCII letters.
"""

import re
from collections.abc import Iterator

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

    @classmethod
    def of(cls, texts: list[str]) -> "Prefilter | None":
        """A filter for lines that hold all of ``texts``, if they have a run that is safe to use."""
        runs = []
        for text in texts:
            runs += re.findall(_WORDS if '"' in text else _PLAIN_IN_THE_LOG, text)
        return cls(max(runs, key=len)) if runs else None

    def lines(self, block: bytes) -> Iterator[tuple[int, int]]:
        """The start and end of each line that may match."""
        end = 0
        plain = escaped = -1
        while True:
            if plain < end:
                plain = block.find(self._needle, end)
                if plain < 0:
                    plain = len(block)
            if escaped < end:
                match = self._escaped and self._escaped.search(block, end)
                escaped = match.start() if match else len(block)
            hit = min(plain, escaped)
            if hit == len(block):
                return
            end = block.find(b"\n", hit) + 1 or len(block)
            yield block.rfind(b"\n", 0, hit) + 1, end
