"""The dates and times in a text, and whether two texts differ only by the clock having run on."""

import re
from contextlib import suppress
from datetime import date
from typing import NamedTuple

_DAY = 86400
# A bare number that lies further from now than this is taken for an id, and not for a time.
_FURTHEST = 5 * 365 * _DAY
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?"
# A date with or without a time, a time alone, and the epoch's seconds with any smaller units.
_READING = re.compile(
    rf"(?<!\d)(\d{{4}}-\d\d-\d\d(?:[T ]{_CLOCK})?|{_CLOCK}|"
    r"[12]\d{9}(?:\.\d+|(?:\d{3}){0,3}))(?!\d)"
)


class Span(NamedTuple):
    """When a run began and ended, in seconds since the epoch."""

    start: int
    end: int


def are_alike(old: str, old_span: Span, new: str, new_span: Span) -> bool:
    """Whether they are equal, but for times that have moved as far as the clock has.

    So "now" and "now plus 30 days" stay the same, while an appointment that is moved does not.
    """
    old_pieces, new_pieces = _READING.split(old), _READING.split(new)
    if old_pieces[::2] != new_pieces[::2]:
        return False
    for before, after in zip(old_pieces[1::2], new_pieces[1::2], strict=True):
        (then, unit), (now, _) = _seconds(before), _seconds(after)
        least = new_span.start // unit - old_span.end // unit
        most = new_span.end // unit - old_span.start // unit
        has_ticked = least <= (now - then) // unit <= most and (then != now or unit == 1)
        is_id = before.isdigit() and abs(then - old_span.start) > _FURTHEST
        if before != after and (is_id or not has_ticked):
            return False
    return True


def timeless(text: str) -> str:
    return _READING.sub("<time>", text)


def without_time_of_day(text: str) -> str:
    return re.sub(_CLOCK, "<time>", text)


def without_now(text: str, span: Span) -> str:
    """The text without its times that lie within a day of the run."""

    def masked(found: re.Match[str]) -> str:
        return "<time>" if abs(_seconds(found[0])[0] - span.start) <= _DAY else found[0]

    return _READING.sub(masked, text)


def _seconds(reading: str) -> tuple[int, int]:
    """Its value, and the smallest step that it shows, of a second or more."""
    if ":" not in reading and "-" not in reading:
        return int(reading[:10]), 1
    total, unit = 0, _DAY
    with suppress(ValueError):
        total = (date.fromisoformat(reading[:10]) - date(1970, 1, 1)).days * _DAY
    if clock := re.search(r"(\d\d?):(\d\d)(?::(\d\d))?", reading):
        total += 3600 * int(clock[1]) + 60 * int(clock[2]) + int(clock[3] or 0)
        unit = 1 if clock[3] else 60
    return total, unit
