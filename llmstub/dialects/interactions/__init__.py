"""Gemini's Interactions API: its route, its errors and its answers."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from llmstub.core import clock
from llmstub.core.answer import CREATED, Answer, Failure, Part, Usage
from llmstub.core.conversation import Conversation
from llmstub.dialects import base, signatures
from llmstub.dialects.base import Dialect, ErrorRow, Route, Stored, object_arguments
from llmstub.dialects.framing import Event
from llmstub.dialects.gemini import Gemini
from llmstub.dialects.interactions.checks import RULES
from llmstub.dialects.interactions.ids import interaction_id, read_interaction_id, stamp_in
from llmstub.dialects.interactions.readback import InteractionsReadback
from llmstub.dialects.interactions.request import NOT_FOUND, Options, parse, parse_cancel
from llmstub.dialects.models import known_model
from llmstub.dialects.readback import DONE
from llmstub.dialects.shapes import Json

_FETCHED = re.compile(r"/interactions/([^/]+)/?$")
_CREATED = clock.timestamp(CREATED)
_BLOCKED = (
    "Request blocked due to safety violations (harmful content). "
    "Please modify your input and retry."
)


def _as_gemini_says(kind: str, error_type: str, code: str | None = None) -> ErrorRow:
    return Gemini.errors[kind]._replace(type=error_type, code=code)


# An error's type is its code, unless it has a narrower one.
_ERRORS = {
    "auth": _as_gemini_says("auth", "authentication")._replace(status=401),
    "permission": _as_gemini_says("permission", "permission_denied"),
    "model_not_found": ErrorRow(404, "not_found", "Model '{model}' not found.", "model_not_found"),
    "context_length": _as_gemini_says("context_length", "invalid_request"),
    "content_filter": ErrorRow(400, "invalid_request", _BLOCKED, "safety"),
    "too_large": _as_gemini_says("too_large", "invalid_request"),
    "rate_limit": _as_gemini_says("rate_limit", "too_many_requests", "rate_limit_exceeded"),
    "insufficient_quota": _as_gemini_says(
        "insufficient_quota", "too_many_requests", "quota_exceeded"
    ),
    "server_error": _as_gemini_says("server_error", "api_error"),
    "overloaded": _as_gemini_says("overloaded", "service_unavailable"),
}
# The API has no finish reasons. An interaction that ends so has failed.
_FAILURES = {
    "content_filter": {"code": "safety", "message": _BLOCKED},
    "malformed_function_call": {
        "code": "malformed_tool_call",
        "message": "Model generated invalid JSON syntax and the output could not be parsed.",
    },
}


class Interactions(Dialect):
    rules = RULES
    readback = InteractionsReadback()
    errors = _ERRORS
    error_indent = None
    history_keys = ("input", "system_instruction", "previous_interaction_id")
    content_keys = (*history_keys, "tools")
    own_finish_reasons = ("malformed_function_call",)

    def routes(self) -> list[Route]:
        return [
            Route("/interactions", self, parse),
            Route("/interactions/*/cancel", self, parse_cancel, _cancelled),
        ]

    def is_caller(self, path: str, query: str, headers: Mapping[str, str]) -> bool:
        return "/interactions/" in path

    def stamp_fetched(self, path: str) -> str | None:
        found = _FETCHED.search(path)
        return found and stamp_in(found[1])

    def fetch(self, path: str, query: str, stored: Stored | None) -> Json | list[Event] | Failure:
        previous = read_interaction_id(path.rstrip("/").rpartition("/")[2], [])
        if not (stored and previous and isinstance(stored.conversation.options, Options)):
            return Failure(status=404, message=NOT_FOUND)
        answer = replace(stored.answer, history_tokens=previous.tokens)
        done = _finished(answer, stored.stamp, stored.conversation)
        if stored.is_cancelled and stored.conversation.options.is_background:
            return _without_answer(done, "cancelled")
        if stored.has_failed:
            return _without_answer(done, "failed")
        if "stream=true" in query.split("&"):
            return list(self.stream(answer, stored.stamp, stored.conversation))
        return done

    def render(self, answer: Answer, stamp: str, conversation: Conversation) -> Json:
        body = _finished(answer, stamp, conversation)
        if conversation.options.is_background and body["id"]:
            return _without_answer(body, "in_progress")
        # Only a stream names the empty id of an interaction that is not stored.
        return {key: value for key, value in body.items() if key != "id" or value}

    def stream(self, answer: Answer, stamp: str, conversation: Conversation) -> Iterator[Event]:
        done = _summary(answer, stamp, conversation)
        begun = _without_answer(done, "in_progress")
        yield _event("interaction.created", interaction=begun)
        yield _event("interaction.status_update", interaction_id=done["id"], status="in_progress")
        for index, part in enumerate(_parts(answer, conversation)):
            yield from _step_events(index, part, _step(part, answer, stamp), _options(conversation))
        yield _event("interaction.completed", interaction=done)
        yield Event(DONE, "done")

    def cannot_send(self, answer: Answer, conversation: Conversation) -> Iterator[str]:
        options: Options = conversation.options
        if not conversation.stream:
            yield from base.unsendable_arguments(answer)
        if options.media:
            yield f"the answer has no {' or '.join(options.media)}, which the request asks for"

    def envelope(self, row: ErrorRow, failure: Failure) -> Json:
        return {"error": {"message": row.message, "code": row.code or row.type}}

    def stream_error(self, failure: Failure, first: Event, sent: int) -> list[Event]:
        return [_event("error", **self.error(failure)[1])]


def _options(conversation: Conversation) -> Options:
    """A recording may lack its request."""
    return conversation.options or Options()


def _finished(answer: Answer, stamp: str, conversation: Conversation) -> Json:
    steps = [_step(part, answer, stamp) for part in _parts(answer, conversation)]
    return _summary(answer, stamp, conversation) | {"steps": steps}


def _without_answer(interaction: Json, status: str) -> Json:
    return {key: interaction[key] for key in ("id", "object", "model")} | {"status": status}


def _cancelled(conversation: Conversation) -> Json:
    return {"id": conversation.previous_id, "object": "interaction", "status": "cancelled"}


def _parts(answer: Answer, conversation: Conversation) -> list[Part]:
    """A model that thinks sends a thought for its signature, even with no summary in it."""
    model, parts = known_model(conversation.model), answer.filled_parts
    if answer.reasoning and _options(conversation).shows_thoughts:
        return parts
    signs = model.is_from("gemini", 3) or (answer.calls and not model.is_before("gemini", 2, 5))
    thoughts = [Part("reasoning", "", ())] if signs or answer.reasoning else []
    return thoughts + [part for part in parts if part.kind != "reasoning"]


def _summary(answer: Answer, stamp: str, conversation: Conversation) -> Json:
    """All of an interaction but its steps."""
    is_stored = _options(conversation).store
    body: Json = {
        "id": interaction_id(answer, stamp, conversation.turn + 1) if is_stored else "",
        "status": "requires_action" if answer.calls else "completed",
        "created": _CREATED,
        "updated": _CREATED,
        "service_tier": "standard",
        "object": "interaction",
        "model": conversation.model,
    }
    if answer.common_finish == "length":
        body["status"] = "incomplete"
    elif failure := _FAILURES.get("content_filter" if answer.is_refusal else answer.finish_reason):
        body |= {"status": "failed", "errors": [failure]}
    return body | {"usage": _usage(answer.usage)} if answer.usage else body


def _step(part: Part, answer: Answer, stamp: str) -> Json:
    if part.kind == "text":
        return {"type": "model_output", "content": [_text(part.text)]}
    if part.kind == "reasoning":
        summary = {"summary": [_text(part.text)]} if part.text else {}
        return {"type": "thought", "signature": signatures.sign(stamp), **summary}
    call = answer.calls[part.call_index]
    return {
        "type": "function_call",
        "id": answer.call_id("call_", stamp, part.call_index),
        "name": call.name,
        "arguments": object_arguments(call),
    }


def _step_events(index: int, part: Part, step: Json, options: Options) -> Iterator[Event]:
    begun: Json = {"type": step["type"]}
    deltas: Sequence[Json]
    if part.kind == "call":
        begun = step | {"arguments": {}}
        pieces = part.pieces if options.splits_arguments else [part.text]
        deltas = [{"type": "arguments_delta", "arguments": piece} for piece in pieces]
    elif part.kind == "reasoning":
        deltas = [{"type": "thought_summary", "content": _text(piece)} for piece in part.pieces]
    else:
        deltas = [_text(piece) for piece in part.pieces]
    yield _event("step.start", index=index, step=begun)
    for delta in deltas:
        yield _event("step.delta", is_piece=True, index=index, delta=delta)
    if part.kind == "reasoning":
        signature = {"type": "thought_signature", "signature": step["signature"]}
        yield _event("step.delta", index=index, delta=signature)
    yield _event("step.stop", index=index)


def _event(kind: str, /, is_piece: bool = False, **fields: object) -> Event:
    return Event({**fields, "event_type": kind}, kind, is_piece)


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _usage(usage: Usage) -> Json:
    return {
        "total_tokens": usage.prompt + usage.completion,
        "total_input_tokens": usage.prompt,
        "input_tokens_by_modality": [{"modality": "text", "tokens": usage.prompt}],
        "total_cached_tokens": usage.cached,
        "total_output_tokens": usage.completion - usage.reasoning,
        "total_tool_use_tokens": 0,
        "total_thought_tokens": usage.reasoning,
    }
