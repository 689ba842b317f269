"""Ids of the Responses API that carry their own meaning, so the server stores no history.

A response's id holds the turn, the calls it left open and perhaps the size of the history. A call
item's id holds the call's, and a compaction holds the turn.

Each ends in a checksum that no secret goes into, so any llmstub, also one started later,
knows an id that llmstub issued from one that it did not.
"""

from hashlib import blake2b
from typing import NamedTuple

from llmstub.core import jsontext
from llmstub.core.answer import STAMP_LENGTH, Answer, generated_id

_ITEM_PREFIXES = {
    "function": "fc_",
    "custom": "ctc_",
    "shell": "sh_",
    "local_shell": "lsh_",
    "apply_patch": "apc_",
    "tool_search": "tsc_",
}


class Previous(NamedTuple):
    turns: int
    open_calls: list[str]
    stored: bool
    tokens: int


def response_id(answer: Answer, stamp: str, turns: int, stored: bool) -> str:
    scripted = [call.id for call in answer.calls]
    tail = _hex(jsontext.dumps(scripted)) if any(scripted) else ""
    if answer.history_tokens:
        tail += f"t{answer.history_tokens:x}"
    return _with_checksum("resp_", f"{stamp}{turns:08x}{len(scripted):03x}{stored:d}{tail}")


def read_response_id(response_id: str) -> Previous | None:
    payload = _verified("resp_", response_id)
    if payload is None:
        return None
    stamp = payload[:STAMP_LENGTH]
    rest, _, tokens = payload[STAMP_LENGTH:].partition("t")
    turns, call_count, stored, tail = rest[:8], rest[8:11], rest[11], rest[12:]
    scripted = jsontext.loads(bytes.fromhex(tail)) if tail else [""] * int(call_count, 16)
    calls = [given or generated_id("call_", stamp, at) for at, given in enumerate(scripted)]
    return Previous(int(turns, 16), calls, stored == "1", int(tokens or "0", 16))


def item_id(answer: Answer, stamp: str, index: int) -> str:
    call = answer.calls[index]
    return _with_checksum(_ITEM_PREFIXES[call.kind], generated_id("", stamp, index) + _hex(call.id))


def call_id_in(item_id: str) -> str | None:
    prefix = item_id.partition("_")[0] + "_"
    payload = _verified(prefix, item_id) if prefix in _ITEM_PREFIXES.values() else None
    if payload is None:
        return None
    generated, scripted = payload[: STAMP_LENGTH + 4], payload[STAMP_LENGTH + 4 :]
    return bytes.fromhex(scripted).decode(errors="surrogatepass") or f"call_{generated}"


def compacted(stamp: str, turns: int) -> str:
    """The encrypted content of a compaction."""
    return _with_checksum("gAAAA", f"{stamp}{turns:08x}")


def turns_in(encrypted_content: str) -> int | None:
    payload = _verified("gAAAA", encrypted_content)
    return None if payload is None else int(payload[STAMP_LENGTH:], 16)


def _hex(text: str) -> str:
    return text.encode(errors="surrogatepass").hex()


def _with_checksum(prefix: str, payload: str) -> str:
    return prefix + payload + blake2b((prefix + payload).encode(), digest_size=8).hexdigest()


def _verified(prefix: str, given: str) -> str | None:
    """The payload of an id that llmstub issued, or None for any other."""
    payload = given[len(prefix) : -16]
    return payload if given.isascii() and _with_checksum(prefix, payload) == given else None
