"""What the Messages API refuses in a history.

It joins consecutive messages of one role before it checks them, so most rules are about such turns.
"""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from llmstub.core import limits
from llmstub.core.conversation import Refusal
from llmstub.dialects import media, signatures
from llmstub.dialects.rules import Checked, Mistake
from llmstub.dialects.shapes import Json, object_or_empty, objects, text_or_empty

_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_PDF = "application/pdf"
_LONGEST_IMAGE = 10 * limits.MB
_LONGEST_SIDE = 8000
_FEW_IMAGES = 20
_LONGEST_SIDE_AMONG_MANY = 2000
_MOST_CACHE_MARKS = 4
_THINKING = ("thinking", "redacted_thinking")
_ONLY_IN = {"tool_use": "assistant", "tool_result": "user", "search_result": "user"}
# Adapters let these through from another provider's API, or from their own objects.
FOREIGN_TYPES = ("function", "image_url", "input_image", "input_text", "output_text")
_FOREIGN_IN_A_MESSAGE = frozenset(("name", "reasoning_content", "tool_calls"))
_FOREIGN_IN_A_BLOCK = {
    "text": ("annotations", "id", "index", "parsed_output"),
    "thinking": ("cache_control",),
    "tool_use": ("index", "partial_json", "text"),
}

_ORPHAN = Refusal(
    "tool_result_orphaned",
    "messages.{at}.content.{part}: unexpected `tool_use_id` found in `tool_result` blocks: {id}. "
    "Each `tool_result` block must have a corresponding `tool_use` block in the previous message.",
)
_UNANSWERED = Refusal(
    "tool_call_unanswered",
    "messages.{at}: `tool_use` ids were found without `tool_result` blocks immediately after: "
    "{ids}. Each `tool_use` block must have a corresponding `tool_result` block in the next "
    "message.",
)
# Only a warning, as the quirk `text_after_tools` sends such a turn.
TEXT_AFTER_CALL = _UNANSWERED._replace(
    message=f"{_UNANSWERED.message} (Text follows the last call of that turn.)", is_disputed=True
)
WORDING = {
    "call_unanswered": _UNANSWERED,
    "text_after_call": TEXT_AFTER_CALL,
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
    "system_blank": Refusal(
        "content_empty", "system: text content blocks must contain non-whitespace text"
    ),
    "system_unsupported": Refusal(
        "content_invalid", "role 'system' is not supported on this model"
    ),
    "assistants_image": Refusal(
        "content_invalid",
        "messages.{at}.content: 'image' blocks are not permitted within assistant turns.",
    ),
    "text_blank": Refusal(
        "content_empty", "messages: text content blocks must contain non-whitespace text"
    ),
    "error_empty": Refusal(
        "content_empty", "{where}.tool_result: content cannot be empty if `is_error` is true"
    ),
    "error_not_text": Refusal(
        "content_invalid",
        "{where}.tool_result: all content must be type `text` if `is_error` is true",
    ),
    "block_misplaced": Refusal(
        "content_invalid", "messages.{at}: `{kind}` blocks can only be in `{role}` messages"
    ),
    "foreign_type": Refusal(
        "content_invalid",
        "{where}: Input tag '{kind}' found using 'type' does not match any of the expected tags",
    ),
    "server_call_unanswered": Refusal(
        "tool_call_unanswered",
        "messages.{at}: `{name}` tool use with id `{id}` was found without a corresponding "
        "`{name}_tool_result` block",
    ),
    "server_result_alone": Refusal(
        "tool_result_orphaned",
        "{where}: unexpected `tool_use_id` found in `{kind}` blocks: {id}. Each `{kind}` block "
        "must have a corresponding `server_tool_use` block before it.",
    ),
    "reference_unknown": Refusal(
        "content_invalid", "Tool reference '{name}' not found in available tools"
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
    "image_unreadable": Refusal(
        "content_invalid",
        "{where}.image.source.base64.data: The image was specified using the {said} media type, "
        "but does not appear to be a valid {format} image",
    ),
    "data_invalid": Refusal("content_invalid", "{where}.{kind}.source.base64: {why}"),
    "image_too_wide": Refusal(
        "content_invalid",
        "{where}.image.source.base64.data: At least one of the image dimensions exceed max allowed "
        "size{among}: {most} pixels",
    ),
    "pdf_invalid": Refusal(
        "content_invalid", "{where}.pdf.source.base64.data: The PDF specified was not valid."
    ),
    "url_source": Refusal(
        "content_invalid", "{where}.image.source.base64.data: URL image sources are not supported"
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
    "result_marked_twice": Refusal(
        "cache_mark_invalid",
        "{where}.cache_control: cache_control may not be specified within `tool_result.content`. "
        "Instead, place it directly on `tool_result`",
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


def _nested(blocks: list[tuple[str, Json]]) -> list[tuple[str, Json]]:
    """The blocks and all those in them, inner ones first."""
    found = []
    for where, block in blocks:
        kind = block.get("type")
        if kind in ("tool_result", "search_result") and type(block.get("content")) is list:
            found += _nested(_with_paths(f"{where}.{kind}.content", block["content"]))
        elif kind == "document":
            inner = object_or_empty(block.get("source")).get("content")
            found += _with_paths(f"{where}.document.source.content.content", inner)
        found.append((where, block))
    return found


def check_history(request: Checked) -> Iterator[Mistake]:
    for at, message in enumerate(request.body["messages"]):
        if len(message) > 2:
            for key in sorted(_FOREIGN_IN_A_MESSAGE.intersection(message)):
                yield "foreign_field", {"key": f"messages.{at}.{key}"}
    turns = list(_turns(request.body["messages"]))
    if turns[0].role == "system":
        yield "system_first", {}
    elif request.model.is_before("claude", 4, 6) and any(turn.role == "system" for turn in turns):
        yield "system_unsupported", {}
    for turn in turns:
        yield from _turn(turn, is_last=turn is turns[-1])
        if len(turn.blocks) > 1 and turn.blocks[-1][1]["type"] == "text":
            calls = [str(each.get("id")) for _, each in turn.blocks if each["type"] == "tool_use"]
            if calls and request.model.family == "claude":
                yield "text_after_call", {"at": turn.at, "ids": ", ".join(calls)}
    blocks = _nested([pair for turn in turns for pair in turn.blocks])
    # Older models drop the thinking of earlier turns unread, so only the latest must be intact.
    latest = next((dict(turn.blocks) for turn in reversed(turns) if turn.role == "assistant"), {})
    for where, block in blocks:
        if len(block) > 2 or block.get("type") != "text":
            for name, facts in _block(block, where):
                if name != "thinking_edited" or where in latest:
                    yield name, {"where": where, **facts}
    yield from _system(request.body.get("system"))
    if turns[-1].role == "assistant":
        yield from _prefill(turns[-1], request)
    before = [
        pair for key in ("tools", "system") for pair in _with_paths(key, request.body.get(key))
    ]
    yield from check_cache_marks(before + blocks)
    yield from check_images(_images(blocks))
    yield from _server_tools(turns)
    yield from _references(blocks, request)


def _system(system: object) -> Iterator[Mistake]:
    texts = [block.get("text") for block in objects(system)]
    if "" in texts:
        yield "system_empty", {}
    elif any(text_or_empty(text).isspace() for text in (system, *texts)):
        yield "system_blank", {}


def images_are_inline(request: Checked) -> Iterator[Mistake]:
    blocks = [pair for turn in _turns(request.body["messages"]) for pair in turn.blocks]
    for where, source in _images(_nested(blocks)):
        if source.get("type") == "url":
            yield "url_source", {"where": where}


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
    for _, block in turn.blocks:
        if (role := _ONLY_IN.get(block["type"], turn.role)) != turn.role:
            yield "block_misplaced", {"at": turn.at, "kind": block["type"], "role": role}
        elif block["type"] == "image" and turn.role == "assistant":
            yield "assistants_image", {"at": turn.at}
    if turn.role == "assistant" and turn.blocks[-1][1]["type"] in _THINKING:
        yield "thinking_last", {"at": turn.at}


def _block(block: Json, where: str) -> Iterator[Mistake]:
    kind = text_or_empty(block.get("type"))
    for key in _FOREIGN_IN_A_BLOCK.get(kind, ()):
        if key in block:
            yield "foreign_field", {"key": f"{where}.{kind}.{key}"}
    if kind == "tool_use" and type(block.get("input")) is not dict:
        yield "input_not_an_object", {}
    elif kind == "tool_result":
        yield from _result(block, where)
    elif kind == "thinking":
        yield from check_signature(block)
    elif kind == "document":
        yield from _document(object_or_empty(block.get("source")))
    elif kind in FOREIGN_TYPES:
        yield "foreign_type", {"kind": kind}


def _result(block: Json, where: str) -> Iterator[Mistake]:
    if block.get("is_error") is True:
        if not block.get("content"):
            yield "error_empty", {}
        elif any(part["type"] in ("image", "document") for part in objects(block["content"])):
            yield "error_not_text", {}
    if block.get("cache_control"):
        for inner, part in _with_paths(f"{where}.tool_result.content", block.get("content")):
            if part.get("cache_control"):
                yield "result_marked_twice", {"where": inner}


def check_signature(block: Json) -> Iterator[Mistake]:
    signature = text_or_empty(block.get("signature"))
    if not signature:
        yield ("signature_empty" if block.get("signature") == "" else "signature_absent"), {}
    verdict = signatures.verify(signature, text_or_empty(block.get("thinking")))
    if verdict == "damaged":
        yield "signature_damaged", {}
    elif verdict == "edited":
        yield "thinking_edited", {}


def _document(source: Json) -> Iterator[Mistake]:
    data = source.get("data")
    if source.get("type") != "base64" or type(data) is not str:
        return
    if not data:
        yield "data_invalid", {"kind": "pdf", "why": "PDF cannot be empty"}
    elif not media.is_base64(data):
        yield "data_invalid", {"kind": "pdf", "why": "invalid base64 data"}
    elif source.get("media_type") == _PDF and media.is_not_of_type(data, _PDF):
        yield "pdf_invalid", {}


def _images(blocks: list[tuple[str, Json]]) -> list[tuple[str, Json]]:
    """The source of each."""
    return [
        (where, object_or_empty(block.get("source")))
        for where, block in blocks
        if block.get("type") == "image"
    ]


def check_images(sources: list[tuple[str, Json]]) -> Iterator[Mistake]:
    most, among = _LONGEST_SIDE, ""
    if len(sources) > _FEW_IMAGES:
        most, among = _LONGEST_SIDE_AMONG_MANY, " for many-image requests"
    for where, source in sources:
        data = source.get("data")
        if source.get("type") == "base64" and type(data) is str:
            for name, facts in _image(data, text_or_empty(source.get("media_type"))):
                yield name, {"where": where, "kind": "image", **facts}
            if media.longest_side(data) > most:
                yield "image_too_wide", {"where": where, "most": most, "among": among}


def _image(data: str, said: str) -> Iterator[Mistake]:
    if said not in _IMAGE_TYPES:
        yield "image_type_unknown", {}
    elif not data:
        yield "data_invalid", {"why": "image cannot be empty"}
    elif not media.is_base64(data):
        yield "data_invalid", {"why": "invalid base64 data"}
    elif len(data) > _LONGEST_IMAGE:
        why = f"image exceeds 10 MB maximum: {len(data)} bytes > {_LONGEST_IMAGE} bytes"
        yield "data_invalid", {"why": why}
    elif media.is_not_of_type(data, said):
        seen = media.type_of(data)
        facts = {"said": said, "seen": seen, "format": said.removeprefix("image/")}
        yield ("image_type_wrong" if seen in _IMAGE_TYPES else "image_unreadable"), facts


def _server_tools(turns: list[_Turn]) -> Iterator[Mistake]:
    """A tool that the provider runs may wait for the client's own results, but for nothing else."""
    called: set[str] = set()
    waiting: dict[str, Json] = {}
    for turn in turns:
        if turn.role == "user":
            if waiting and all(block["type"] != "tool_result" for _, block in turn.blocks):
                yield "server_call_unanswered", next(iter(waiting.values()))
            continue
        for where, block in turn.blocks:
            kind = block["type"]
            if kind.endswith("_tool_use"):
                call_id = text_or_empty(block.get("id"))
                called.add(call_id)
                if kind == "server_tool_use":
                    waiting[call_id] = {"at": turn.at, "id": call_id, "name": block.get("name")}
            elif kind.endswith("_tool_result"):
                call_id = text_or_empty(block.get("tool_use_id"))
                waiting.pop(call_id, None)
                if call_id not in called:
                    yield "server_result_alone", {"where": where, "kind": kind, "id": call_id}


def _references(blocks: list[tuple[str, Json]], request: Checked) -> Iterator[Mistake]:
    names = [block.get("tool_name") for _, block in blocks if block.get("type") == "tool_reference"]
    if not names or any(block.get("type") == "tool_addition" for _, block in blocks):
        return
    if offered := tool_names(request.body):
        for name in names:
            if type(name) is str and name not in offered:
                yield "reference_unknown", {"name": name}


def tool_names(body: Json) -> set[str]:
    """There are none if a set of tools is offered, as the request does not name its members."""
    names = {text_or_empty(tool.get("name")) for tool in objects(body.get("tools"))}
    return set() if "" in names else names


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


def check_cache_marks(blocks: list[tuple[str, Json]]) -> Iterator[Mistake]:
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
