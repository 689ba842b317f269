"""The digits that an answer's ids are made of. They depend on no text that the agent wrote.

Where a call is placed by its history, a stamp also holds a position and a checksum. So any llmstub,
also one that started later, can tell from an id which step it belongs to.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

from llmstub.core.answer import STAMP_LENGTH

_HEX_RUN = re.compile(f"[0-9a-f]{{{STAMP_LENGTH},}}")
_FIELD = 6  # The position and the checksum each take this many digits.
_NONCE = STAMP_LENGTH - 2 * _FIELD


class Bookmark(NamedTuple):
    """What a stamp says about its answer."""

    agent: str
    next_position: int
    is_step: bool
    """It is false for an answer that played no step, such as a rule's."""


def digest(inputs: Sequence[object]) -> str:
    return blake2b(ascii(inputs).encode(), digest_size=STAMP_LENGTH // 2).hexdigest()


def make_stamp(inputs: Sequence[object], bookmark: Bookmark | None, taken_ids: list[str]) -> str:
    """A stamp that is the same for the same inputs, and that none of ``taken_ids`` holds."""
    taken = " ".join(taken_ids)
    while True:
        plain = digest(inputs)
        stamp = _with_bookmark(plain[:_NONCE], bookmark) if bookmark else plain
        if stamp not in taken:
            return stamp
        inputs = (plain,)


def _with_bookmark(nonce: str, bookmark: Bookmark) -> str:
    value = (2 * bookmark.next_position + bookmark.is_step) % 16**_FIELD
    checksum = digest((nonce, value, bookmark.agent))[:_FIELD]
    return f"{nonce}{value:0{_FIELD}x}{checksum}"


@lru_cache(maxsize=4096)
def read_bookmark(issued_id: str, agent: str) -> tuple[str, Bookmark] | None:
    """The stamp in an id and what it says, if llmstub issued it for that agent's steps."""
    for run in _HEX_RUN.findall(issued_id[:300]):
        for start in (4, 0):  # Most ids have a serial number of four digits before the stamp.
            stamp = run[start : start + STAMP_LENGTH]
            value = int(stamp[_NONCE : _NONCE + _FIELD], 16)
            bookmark = Bookmark(agent, value // 2, bool(value % 2))
            if _with_bookmark(stamp[:_NONCE], bookmark) == stamp:
                return stamp, bookmark
    return None
