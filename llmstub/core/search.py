"""Finding text in a request the way a person thinks of it, whatever the JSON escaped.

A user's regex has the syntax of Python's ``re``, and is run with a time limit. ``re`` cannot be
interrupted, and no other thread runs meanwhile. So one slow pattern would freeze every call of a
server, and its shutdown too. The ``regex`` package has neither fault.
"""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from llmstub.core import clock, jsontext, limits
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


def strings_in(value: Any) -> Iterator[str]:
    """Each string in a JSON value, and those in a string that is itself a JSON object.

    Tool arguments and results are objects in one dialect and JSON text in another; this makes
    them read alike. One level only, which is what ``sink.prefilter`` allows for.
    """
    for text in _leaves(value):
        yield text
        if text[:1] == "{" and "\\" in text:
            yield from _leaves(jsontext.loads_or(text))


def _leaves(value: Any) -> Iterator[str]:
    stack = [value]
    while stack:
        item = stack.pop()
        if type(item) is str:
            yield item
        elif type(item) is dict:
            stack += item.values()
        elif type(item) is list:
            stack += item


def nearest(wanted: str, texts: list[str]) -> str | None:
    """The passage that shares the longest start, end or word with ``wanted``, in any case."""
    haystack = "\0".join(texts)

    def find(part: str) -> re.Match[str] | None:
        return re.search(re.escape(part), haystack, re.IGNORECASE) if len(part) >= 4 else None

    wanted = wanted[:400]
    words = sorted(wanted.split(), key=len, reverse=True)[:5]
    sizes = sorted({*range(4, 40, 4), *range(40, 400, 40), len(wanted)}, reverse=True)
    parts = [*words, *(wanted[:size] for size in sizes), *(wanted[-size:] for size in sizes)]
    for part in sorted(dict.fromkeys(parts), key=len, reverse=True):
        if found := find(part):
            margin = 40 + min(len(wanted) - len(part), 60)
            before = haystack[max(0, found.start() - margin) : found.start()].rpartition("\0")[2]
            return before + found[0] + haystack[found.end() :][:margin].partition("\0")[0]
    return None


MISSING = object()


def field_at(body: Any, path: str) -> Any:
    """The value at ``messages.0.role`` or ``messages[-1].role``, or MISSING."""
    for key in re.findall(r"[^.\[\]]+", path):
        if type(body) is dict and key in body:
            body = body[key]
        elif type(body) is list and re.fullmatch(r"-?[0-9]{1,9}", key):
            if not -len(body) <= int(key) < len(body):
                return MISSING
            body = body[int(key)]
        else:
            return MISSING
    return body


def same_json(a: Any, b: Any) -> bool:
    """Equality in which ``true`` is not 1."""
    if type(a) is dict and type(b) is dict:
        return a.keys() == b.keys() and all(same_json(a[key], b[key]) for key in a)
    if type(a) is list and type(b) is list:
        return len(a) == len(b) and all(map(same_json, a, b))
    return bool(a == b) and (type(a) is bool) == (type(b) is bool)
