"""Ids of the Responses API that carry their own meaning, so the server stores no history.

A response's id holds the turn and the calls it left open; a function call item's id holds the
call's. Each ends in a checksum that no secret goes into, so any llmstub, also one started later,
knows an id that llmstub issued from one that it did not.
"""

from __future__ import annotations

from hashlib import blake2b
from typing import NamedTuple

from llmstub.core import jsontext
from llmstub.core.answer import STAMP_LENGTH, Answer, generated_id


class Previous(NamedTuple):
    turns: int
    open_calls: list[str]
    stored: bool


def response_id(answer: Answer, turn: int, stored: bool) -> str:
    scripted = [call.id for call in answer.calls]
    tail = _hex(jsontext.dumps(scripted)) if any(scripted) else ""
    return _sealed("resp_", f"{answer.stamp}{turn + 1:08x}{len(scripted):03x}{stored:d}{tail}")


def read_response_id(id: str) -> Previous | None:
    if (held := _opened("resp_", id)) is None:
        return None
    stamp, rest = held[:STAMP_LENGTH], held[STAMP_LENGTH:]
    scripted = jsontext.loads(bytes.fromhex(rest[12:])) if rest[12:] else [""] * int(rest[8:11], 16)
    calls = [given or generated_id("call_", stamp, at) for at, given in enumerate(scripted)]
    return Previous(int(rest[:8], 16), calls, rest[11] == "1")


def item_id(answer: Answer, index: int) -> str:
    return _sealed("fc_", generated_id("", answer.stamp, index) + _hex(answer.calls[index].id))


def call_id_in(item_id: str) -> str | None:
    if (held := _opened("fc_", item_id)) is None:
        return None
    generated, scripted = held[: STAMP_LENGTH + 4], held[STAMP_LENGTH + 4 :]
    return bytes.fromhex(scripted).decode(errors="surrogatepass") or f"call_{generated}"


def _hex(text: str) -> str:
    return text.encode(errors="surrogatepass").hex()


def _sealed(prefix: str, held: str) -> str:
    return prefix + held + blake2b((prefix + held).encode(), digest_size=8).hexdigest()


def _opened(prefix: str, id: str) -> str | None:
    held = id[len(prefix) : -16]
    return held if id.isascii() and _sealed(prefix, held) == id else None
