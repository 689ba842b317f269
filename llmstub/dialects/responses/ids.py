"""Ids of the Responses API that carry their own meaning, so the server stores no history.

A response's id holds the turn, the calls it left open and perhaps the size of the history. An
item's id holds its call's, and whether reasoning came just before it. A compaction holds the turn.

Each ends in a checksum that no secret goes into, so any llmstub, also one started later,
knows an id that llmstub issued from one that it did not.

No id may be over 64 characters, so a call id that a script gives goes in as a digest, and is known
again among the ids of the request's results.
"""

from collections.abc import Iterable, Sequence
from hashlib import blake2b
from typing import NamedTuple

from llmstub.core.answer import STAMP_LENGTH, Answer, generated_id

# Encrypted content starts so.
ENCRYPTED = "gAAAA"
_ITEM_PREFIXES = {
    "function": "fc_",
    "custom": "ctc_",
    "shell": "sh_",
    "local_shell": "lsh_",
    "apply_patch": "apc_",
    "tool_search": "tsc_",
}
# None of these marks is a hex digit.
_SCRIPTED, _TOKENS, _AFTER_REASONING = "s", "t", "r"
_CHECKSUM, _SHORT_CHECKSUM = 16, 8

# This stands for a scripted call id that no result of the request has.
_UNKNOWN = "(as scripted)"


class Previous(NamedTuple):
    turns: int
    open_calls: list[str]
    stored: bool
    tokens: int


def response_id(answer: Answer, stamp: str, turns: int, stored: bool) -> str:
    payload = f"{stamp}{turns:08x}{len(answer.calls):03x}{stored:d}"
    tokens = f"{_TOKENS}{answer.history_tokens:x}" if answer.history_tokens else ""
    if not any(call.id for call in answer.calls):
        return _with_checksum("resp_", payload + tokens)
    calls = _digest(answer.call_id("call_", stamp, at) for at in range(len(answer.calls)))
    return _with_checksum("resp_", f"{payload}{_SCRIPTED}{calls}{tokens}", _SHORT_CHECKSUM)


def stamp_in(response_id: str) -> str:
    """That of a stored response of llmstub's, or else an empty text."""
    previous = read_response_id(response_id, [])
    return response_id.removeprefix("resp_")[:STAMP_LENGTH] if previous and previous.stored else ""


def read_response_id(response_id: str, answered: Sequence[str]) -> Previous | None:
    """``answered`` has the call ids of those results whose calls the request does not hold."""
    payload = _verified("resp_", response_id) or _verified("resp_", response_id, _SHORT_CHECKSUM)
    if payload is None:
        return None
    stamp = payload[:STAMP_LENGTH]
    rest, _, tokens = payload[STAMP_LENGTH:].partition(_TOKENS)
    turns, call_count, stored, tail = rest[:8], rest[8:11], rest[11], rest[12:]
    if tail.startswith(_SCRIPTED):
        calls = list(answered) if tail[1:] == _digest(answered) else [_UNKNOWN, *answered]
    else:
        calls = [generated_id("call_", stamp, at) for at in range(int(call_count, 16))]
    return Previous(int(turns, 16), calls, stored == "1", int(tokens or "0", 16))


def call_item_id(answer: Answer, stamp: str, index: int, follows_reasoning: bool) -> str:
    call = answer.calls[index]
    payload = generated_id("", stamp, index)
    if call.id:
        payload += _SCRIPTED + _digest([call.id])
    if follows_reasoning:
        payload += _AFTER_REASONING
    return _with_checksum(_ITEM_PREFIXES[call.kind], payload)


def message_id(stamp: str, follows_reasoning: bool) -> str:
    if follows_reasoning:
        return _with_checksum("msg_", generated_id("", stamp) + _AFTER_REASONING)
    return generated_id("msg_", stamp)


def reasoning_id(stamp: str) -> str:
    return generated_id("rs_", stamp)


def reasoning_before(item_id: str) -> str | None:
    """The id of the reasoning item that llmstub sent just before this item, if it sent one."""
    if item_id[-_CHECKSUM - 1 : -_CHECKSUM] != _AFTER_REASONING:
        return None
    payload = _verified(item_id.partition("_")[0] + "_", item_id)
    return reasoning_id(payload[4 : STAMP_LENGTH + 4]) if payload else None


def by_digest(call_ids: Iterable[str]) -> dict[str, str]:
    return {_digest([call_id]): call_id for call_id in call_ids}


def call_id_in(item_id: str, answered: dict[str, str]) -> str | None:
    """``answered`` is what ``by_digest`` makes of the call ids of the request's results."""
    prefix = item_id.partition("_")[0] + "_"
    payload = _verified(prefix, item_id) if prefix in _ITEM_PREFIXES.values() else None
    if payload is None:
        return None
    generated = payload[: STAMP_LENGTH + 4]
    scripted = payload[STAMP_LENGTH + 4 :].removesuffix(_AFTER_REASONING)
    if scripted.startswith(_SCRIPTED):
        return answered.get(scripted[1:], _UNKNOWN)
    return f"call_{generated}"


def compacted(stamp: str, turns: int) -> str:
    """The encrypted content of a compaction."""
    return _with_checksum(ENCRYPTED, f"{stamp}{turns:08x}")


def turns_in(encrypted_content: str) -> int | None:
    payload = _verified(ENCRYPTED, encrypted_content)
    return None if payload is None else int(payload[STAMP_LENGTH:], 16)


def _digest(call_ids: Iterable[str]) -> str:
    return blake2b(ascii(sorted(set(call_ids))).encode(), digest_size=4).hexdigest()


def _with_checksum(prefix: str, payload: str, digits: int = _CHECKSUM) -> str:
    checksum = blake2b((prefix + payload).encode(), digest_size=digits // 2).hexdigest()
    return prefix + payload + checksum


def _verified(prefix: str, given: str, digits: int = _CHECKSUM) -> str | None:
    """The payload of an id that llmstub issued, or None for any other."""
    payload = given[len(prefix) : -digits]
    return payload if given.isascii() and _with_checksum(prefix, payload, digits) == given else None
