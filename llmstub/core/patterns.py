"""A user's regex, in the syntax of Python's ``re``, run with a time limit.

``re`` cannot be interrupted, and no other thread runs meanwhile. So one slow pattern would freeze
every call of a server, and its shutdown too. The ``regex`` package has neither fault.
"""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING

from llmstub.core import clock, limits
from llmstub.core.errors import UsageError
from llmstub.core.text import quote

if TYPE_CHECKING:
    import regex

# To ``re`` a brace such as that of ``{id}`` is plain text, where ``regex`` reads a fuzzy match.
_ESCAPE_OR_BRACE = re.compile(r"(\\N\{|\\.)|\{(?![0-9,]*\})", re.DOTALL)


class SlowRegex(UsageError):
    """Whether it matches is not known, so this must count neither as a match nor as a miss."""


def matches_in(pattern: str, texts: Iterable[str]) -> Iterator["regex.Match[str]"]:
    """All the texts together have one time limit, which grows with their size."""
    compiled = _compiled(pattern)
    deadline = clock.monotonic() + limits.REGEX_SECONDS
    for text in texts:
        deadline += len(text) / limits.MB
        left = max(0, deadline - clock.monotonic())
        try:
            for match in compiled.finditer(text, concurrent=True, timeout=left):
                yield match
                if clock.monotonic() > deadline:
                    raise TimeoutError
        except TimeoutError:
            raise SlowRegex(
                f"The regex {quote(pattern)} took over {limits.REGEX_SECONDS} s on one request.",
                "Leave out a leading .*, and any repeat inside a repeat, such as (a+)+.",
            ) from None


@lru_cache(maxsize=256)
def _compiled(pattern: str) -> "regex.Pattern[str]":
    import regex  # It is slow to import, and most runs have no regex.

    return regex.compile(_ESCAPE_OR_BRACE.sub(lambda found: found[1] or r"\{", pattern), regex.V0)
