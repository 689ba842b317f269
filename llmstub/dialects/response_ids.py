"""Ids of the Responses API that carry their own meaning, so the server stores no history.

A response's id holds the turn and the calls it left open; a function call item's id holds the
call's. Each ends in a checksum that no secret goes into, so any llmstub, also one started later,
knows an id that llmstub issued from one that it did not.
"""

from hashlib import blake2b
from typing import NamedTuple

from llmstub.core import jsontext
from llmstub.core.answer import STAMP_LENGTH, Answer, generated_id


class Previous(NamedTuple):
    turns: int
    open_calls: list[str]
    stored: bool


def response_id(answer: Answer, stamp: str, turn: int, stored: bool) -> str:
    scripted = [call.id for call in answer.calls]
    tail = _hex(jsontext.dumps(scripted)) if any(scripted) else ""
    return _with_checksum("resp_", f"{stamp}{turn + 1:08x}{len(scripted):03x}{stored:d}{tail}")


def read_response_id(response_id: str) -> Previous | None:
    payload = _verified("resp_", response_id)
    if payload is None:
        return None
    stamp, rest = payload[:STAMP_LENGTH], payload[STAMP_LENGTH:]
    turns, call_count, stored, tail = rest[:8], rest[8:11], rest[11], rest[12:]
    scripted = jsontext.loads(bytes.fromhex(tail)) if tail else [""] * int(call_count, 16)
    calls = [given or generated_id("call_", stamp, at) for at, given in enumerate(scripted)]
    return Previous(int(turns, 16), calls, stored == "1")


def item_id(answer: Answer, stamp: str, index: int) -> str:
    return _with_checksum("fc_", generated_id("", stamp, index) + _hex(answer.calls[index].id))


def call_id_in(item_id: str) -> str | None:
    payload = _verified("fc_", item_id)
    if payload is None:
        return None
    generated, scripted = payload[: STAMP_LENGTH + 4], payload[STAMP_LENGTH + 4 :]
    return bytes.fromhex(scripted).decode(errors="surrogatepass") or f"call_{generated}"


def _hex(text: str) -> str:
    return text.encode(errors="surrogatepass").hex()


def _with_checksum(prefix: str, payload: str) -> str:
    return prefix + payload + blake2b((prefix + payload).encode(), digest_size=8).hexdigest()


def _verified(prefix: str, given: str) -> str | None:
    """The payload of an id that llmstub issued, or None for any other."""
    payload = given[len(prefix) : -16]
    return payload if given.isascii() and _with_checksum(prefix, payload) == given else None
