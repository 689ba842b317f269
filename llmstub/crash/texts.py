"""Comparing two texts as a reader would, and showing where they differ."""

import re

from llmstub.core.text import quote, shared_start

_MARGIN = 30
_SHOWN = 120


def words(text: str) -> list[str]:
    """The words of a text, without those that hold a digit or look like an id."""
    return [word for word in re.findall(r"\w+", text) if not re.search(r"\d|^[a-f]{6,}$", word)]


def is_refreshed(old: str, new: str) -> bool:
    """Whether at least half of the old text's words remain, digits aside."""
    old_words = set(words(old))
    if not old_words:
        return not words(new)
    return 2 * len(old_words & set(words(new))) >= len(old_words)


def difference(old: str, new: str) -> str:
    """Both texts, each from a little before they first differ to a little after they last do."""
    start = shared_start(old, new)
    end = shared_start(old[start:][::-1], new[start:][::-1])
    return f"it was {_excerpt(old, start, end)} and is now {_excerpt(new, start, end)}"


def _excerpt(text: str, same_start: int, same_end: int) -> str:
    start = max(0, same_start - _MARGIN)
    stop = min(len(text) - same_end + _MARGIN, start + _SHOWN)
    return quote(f"{'…' if start else ''}{text[start:stop]}{'…' if stop < len(text) else ''}")
