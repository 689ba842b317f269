"""What the Messages API refuses in a history. The words are from public bug reports.

It joins consecutive messages of one role before it checks them, so most rules are about such turns.
"""

import base64
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from llmstub.core.conversation import Refusal
from llmstub.dialects import rules, signatures
from llmstub.dialects.rules import Checked, Mistake
from llmstub.dialects.shapes import Json, object_or_empty, objects, text_or_empty

_IMAGE_STARTS = {
    "image/jpeg": b"\xff\xd8\xff",
    "image/png": b"\x89PNG",
    "image/gif": b"GIF8",
    "image/webp": b"RIFF",
}
_MOST_CACHE_MARKS = 4
_THINKING = ("thinking", "redacted_thinking")

_ORPHAN = Refusal(
    "tool_result_orphaned",
    "messages.{at}.content.{part}: unexpected `tool_use_id` found in `tool_result` blocks: {id}. "
    "Each `tool_result` block must have a corresponding `tool_use` block in the previous message.",
)
WORDING = {
    "call_unanswered": Refusal(
        "tool_call_unanswered",
        "messages.{at}: `tool_use` ids were found without `tool_result` blocks immediately after: "
        "{ids}. Each `tool_use` block must have a corresponding `tool_result` block in the next "
        "message.",
    ),
    "result_alone": _ORPHAN,
    "result_unknown": _ORPHAN,
    "result_repeated": Refusal(
        "tool_result_duplicated",
        "messages.{at}.content.{part}: each tool_use must have a single result. Found multiple "
        "`tool_result` blocks with id: {id}",
    ),
    "call_id_repeated": Refusal(
        "id_duplicated", "messages.{at}.content.{part}: `tool_use` ids must be unique"
    ),
    "call_id_invalid": Refusal(
        "id_invalid",
        "messages.{at}.content.{part}.tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'",
    ),
    "input_not_an_object": Refusal(
        "content_invalid", "{where}.tool_use.input: Input should be a valid dictionary"
    ),
    "user_empty": Refusal(
        "content_empty", "messages.{at}: user messages must have non-empty content"
    ),
    "assistant_empty": Refusal(
        "content_empty",
        "messages.{at}: all messages must have non-empty content except for the optional final "
        "assistant message",
        is_disputed=True,
    ),
    "text_empty": Refusal("content_empty", "messages: text content blocks must be non-empty"),
    "system_empty": Refusal("content_empty", "system: text content blocks must be non-empty"),
    "text_blank": Refusal(
        "content_empty", "messages: text content blocks must contain non-whitespace text"
    ),
    "error_empty": Refusal(
        "content_empty", "{where}.tool_result: content cannot be empty if `is_error` is true"
    ),
    "system_first": Refusal("content_invalid", "messages.0: use the top-level 'system' parameter"),
    "image_type_unknown": Refusal(
        "content_invalid",
        "{where}.image.source.base64.media_type: Input should be 'image/jpeg', 'image/png', "
        "'image/gif' or 'image/webp'",
    ),
    "image_type_wrong": Refusal(
        "content_invalid",
        "{where}.image.source.base64: The image was specified using the {said} media type, but the "
        "image appears to be a {seen} image",
    ),
    "prefill": Refusal(
        "prefill_refused",
        "This model does not support assistant message prefill. The conversation must end with a "
        "user message.",
    ),
    "prefill_ends_in_space": Refusal(
        "prefill_refused", "messages: final assistant content cannot end with trailing whitespace"
    ),
    "signature_absent": Refusal("signature_missing", "{where}.thinking.signature: Field required"),
    "signature_empty": Refusal(
        "signature_missing", "{where}: Invalid `signature` in `thinking` block"
    ),
    "signature_damaged": Refusal(
        "reasoning_altered", "{where}: Invalid `signature` in `thinking` block"
    ),
    "thinking_edited": Refusal(
        "reasoning_altered",
        "{where}: `thinking` or `redacted_thinking` blocks in the latest assistant message cannot "
        "be modified. These blocks must remain as they were in the original response.",
    ),
    "thinking_last": Refusal(
        "reasoning_orphaned",
        "messages.{at}: The final block in an assistant message cannot be `thinking`.",
    ),
    "too_many_cache_marks": Refusal(
        "too_many_cache_marks",
        "A maximum of 4 blocks with cache_control may be provided. Found {count}.",
    ),
    "long_ttl_after_short": Refusal(
        "cache_mark_invalid",
        "{where}.cache_control.ttl: a ttl='1h' cache_control block must not come after a ttl='5m' "
        "cache_control block. Note that blocks are processed in the following order: `tools`, "
        "`system`, `messages`.",
    ),
}


class _Turn(NamedTuple):
    role: str
    at: int
    """The index of its last message."""
    blocks: list[tuple[str, Json]]
    """Each with its path."""


def _turns(messages: list[Json]) -> Iterator[_Turn]:
    for role, group in groupby(enumerate(messages), lambda pair: pair[1]["role"]):
        blocks = []
        for at, message in group:
            content = message["content"]
            if type(content) is str:
                content = [{"type": "text", "text": content}] if content else []
            blocks += _with_paths(f"messages.{at}.content", content)
        yield _Turn(role, at, blocks)


def _with_paths(path: str, blocks: object) -> list[tuple[str, Json]]:
    return [(f"{path}.{index}", block) for index, block in enumerate(objects(blocks))]


def _history(request: Checked) -> Iterator[Mistake]:
    turns = list(_turns(request.body["messages"]))
    if turns[0].role == "system":
        yield "system_first", {}
    blocks = []
    for turn in turns:
        yield from _turn(turn, is_last=turn is turns[-1])
        for where, block in turn.blocks:
            if block["type"] == "tool_result":
                blocks += _with_paths(f"{where}.tool_result.content", block.get("content"))
            blocks.append((where, block))
    # Older models drop the thinking of earlier turns unread, so only the latest must be intact.
    latest = next((dict(turn.blocks) for turn in reversed(turns) if turn.role == "assistant"), {})
    for where, block in blocks:
        for name, facts in _block(block):
            if name != "thinking_edited" or where in latest:
                yield name, {"where": where, **facts}
    if any(block.get("text") == "" for block in objects(request.body.get("system"))):
        yield "system_empty", {}
    if turns[-1].role == "assistant":
        yield from _prefill(turns[-1], request)
    before = [
        pair for key in ("tools", "system") for pair in _with_paths(key, request.body.get(key))
    ]
    yield from _cache_marks(before + blocks)


def _turn(turn: _Turn, is_last: bool) -> Iterator[Mistake]:
    if not turn.blocks:
        if turn.role == "user" or (turn.role == "assistant" and not is_last):
            yield f"{turn.role}_empty", {"at": turn.at}
        return
    texts = [block["text"] for _, block in turn.blocks if block["type"] == "text"]
    if "" in texts:
        yield "text_empty", {}
    elif len(texts) == len(turn.blocks) and all(text.isspace() for text in texts):
        yield "text_blank", {}
    if turn.role == "assistant" and turn.blocks[-1][1]["type"] in _THINKING:
        yield "thinking_last", {"at": turn.at}


def _block(block: Json) -> Iterator[Mistake]:
    kind = block["type"]
    if kind == "tool_use" and type(block.get("input")) is not dict:
        yield "input_not_an_object", {}
    elif kind == "tool_result" and block.get("is_error") is True and not block.get("content"):
        yield "error_empty", {}
    elif kind == "thinking":
        yield from check_signature(block)
    elif kind == "image":
        yield from _image(object_or_empty(block.get("source")))


def check_signature(block: Json) -> Iterator[Mistake]:
    signature = text_or_empty(block.get("signature"))
    if not signature:
        yield ("signature_empty" if block.get("signature") == "" else "signature_absent"), {}
    verdict = signatures.verify(signature, text_or_empty(block.get("thinking")))
    if verdict == "damaged":
        yield "signature_damaged", {}
    elif verdict == "edited":
        yield "thinking_edited", {}


def _image(source: Json) -> Iterator[Mistake]:
    if source.get("type") != "base64":
        return
    said = text_or_empty(source.get("media_type"))
    if said not in _IMAGE_STARTS:
        yield "image_type_unknown", {}
        return
    try:
        start = base64.b64decode(text_or_empty(source.get("data"))[:8])
    except ValueError:
        return
    for seen, magic in _IMAGE_STARTS.items():
        if start.startswith(magic) and seen != said:
            yield "image_type_wrong", {"said": said, "seen": seen}


def _prefill(turn: _Turn, request: Checked) -> Iterator[Mistake]:
    """An answer that paused while the provider ran a tool is sent back last, and is no prefill."""
    may_have_paused = any(tool.kind == "hosted" for tool in request.conversation.tools)
    last = turn.blocks[-1][1] if turn.blocks else {}
    if may_have_paused or last.get("type") != "text":
        return
    if request.model.is_from("claude", 4, 6):
        yield "prefill", {}
    elif last["text"][-1:].isspace():
        yield "prefill_ends_in_space", {}


def _cache_marks(blocks: list[tuple[str, Json]]) -> Iterator[Mistake]:
    marks = [
        (where, block["cache_control"]) for where, block in blocks if block.get("cache_control")
    ]
    if len(marks) > _MOST_CACHE_MARKS:
        yield "too_many_cache_marks", {"count": len(marks)}
    has_short = False
    for where, mark in marks:
        is_long = object_or_empty(mark).get("ttl") == "1h"
        if is_long and has_short:
            yield "long_ttl_after_short", {"where": where}
        has_short = has_short or not is_long


CHECKS = (_history, rules.results_follow_calls, rules.call_ids)
