"""Labels in place of what differs from one run to the next."""

import re
import tempfile
from collections import defaultdict
from collections.abc import Sequence

from llmstub.core import search
from llmstub.core.match import checked_regex

_NAME = r"""[^\s/\\"'<>`,;:()\[\]]+"""
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}"
_WEEKDAY = "(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{0,6},? )?"
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?"
_TEMPORARY_FOLDERS = (r"(?:/private)?(?:/var)?/tmp", r"(?:/private)?/var/folders/[\w+]+/[\w+]+/T")


def _pattern() -> re.Pattern[str]:
    folders = "|".join((re.escape(tempfile.gettempdir()), *_TEMPORARY_FOLDERS))
    kinds = {
        "path": (
            rf"(?<![\w./-])(?:(?:/{_NAME}){{1,40}}?/_state/{_NAME}/work\b"
            rf"|(?:{folders})(?:/pytest-of-{_NAME}/pytest-\d+(?:/popen-gw\d+)?)?/{_NAME})"
        ),
        "url": r"http://127\.0\.0\.1:\d+(?:/stubs/[\w.-]+)?",
        "id": (
            r"(?<![0-9A-Za-z])(?:[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
            r"|(?:call|toolu|msg|resp|rs|fc)_(?=[A-Za-z]{0,40}\d)[0-9A-Za-z]{8,}"
            r"|(?=\d{0,63}[a-f])[0-9a-f]{16,})(?![0-9A-Za-z])"
        ),
        "date": (
            rf"(?<![0-9])\d{{4}}[-/][01]\d[-/][0-3]\d(?![0-9])"
            rf"|\b{_WEEKDAY}(?:{_MONTH} \d\d?,? \d{{4}}|\d\d? {_MONTH} \d{{4}})\b"
        ),
        "time": rf"(?<![0-9]){_CLOCK}|\b1[6-9]\d{{8}}(?:\d{{3}}|\.\d+)?\b",
    }
    return re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in kinds.items()))


class Labels:
    """Equal values get one number, so a snapshot still shows which of them belong together.

    Whether two clock readings or durations are equal is chance. So a time has no number, and the
    number of a ``scrub`` label is that of its regex.
    """

    def __init__(self, scrub: Sequence[str]) -> None:
        for regex in scrub:
            checked_regex(regex)
        self._scrub = scrub
        self._pattern = _pattern()
        self._numbers: dict[str, dict[str, int]] = defaultdict(dict)

    def put_in(self, text: str) -> str:
        return self._pattern.sub(self._label, self.scrubbed(text))

    def are_alike(self, old: str, new: str) -> bool:
        """Whether two texts differ in nothing but clock readings and what is scrubbed."""

        def timeless(text: str) -> str:
            return self._pattern.sub(lambda found: "" if found["time"] else found[0], text)

        return timeless(self.scrubbed(old)) == timeless(self.scrubbed(new))

    def scrubbed(self, text: str) -> str:
        for number, regex in enumerate(self._scrub, 1):
            pieces, end = [], 0
            for match in search.matches_in(regex, [text]):
                if match[0]:
                    pieces += [text[end : match.start()], f"<scrub-{number}>"]
                    end = match.end()
            text = "".join(pieces) + text[end:]
        return text

    def _label(self, found: re.Match[str]) -> str:
        kind = str(found.lastgroup)
        if kind == "time":
            return "<time>"
        numbers = self._numbers[kind]
        return f"<{kind}-{numbers.setdefault(found[0], len(numbers) + 1)}>"
