"""Gemini's Interactions API: its routes and errors, and its answers in both directions."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from llmstub.core import clock
from llmstub.core.answer import CREATED, Answer, Failure, Part, Usage
from llmstub.core.conversation import Conversation
from llmstub.dialects import base, signatures
from llmstub.dialects.base import Dialect, ErrorRow, Route, Stored, object_arguments
from llmstub.dialects.framing import Event
from llmstub.dialects.gemini import Gemini
from llmstub.dialects.interactions.checks import RULES
from llmstub.dialects.interactions.request import (
    MEDIA,
    NOT_FOUND,
    Options,
    contents_in,
    interaction_id,
    is_from_model,
    parse,
    parse_cancel,
    read_interaction_id,
    stamp_in,
)
from llmstub.dialects.models import known_model
from llmstub.dialects.readback import DONE, AnswerBuilder, Author, Readback, Reading, read_entries
from llmstub.dialects.shapes import Json, objects, text_or_empty

# Reading answers back, for `record` and `import`

# By an interaction's status, or by the code of the error with which it failed.
_FINISH_REASONS = {
    "completed": None,
    "requires_action": None,
    "incomplete": "length",
    "safety": "content_filter",
    "malformed_tool_call": "malformed_function_call",
    "malformed_function_call": "malformed_function_call",
}
_FILTERS = ("recitation", "prohibited_content", "spii", "blocklist", "content_blocked")
# The Responses API has a `function_call` too.
_OWN_STEPS = ("user_input", "system_input", "model_output", "thought", "function_result")


class InteractionsReadback(Readback):
    def read_answer(self, body: Json) -> Reading:
        builder = AnswerBuilder()
        # With no step at all the key is left out, but `outputs` is the API's earlier form.
        for step in body["steps"] if "outputs" in body else body.get("steps") or ():
            _read_step(step, builder)
        word = body["status"]
        if word == "failed" and body.get("errors"):
            word = body["errors"][0]["code"]
        builder.end_with(word, _FINISH_REASONS, "content_filter" if word in _FILTERS else "")
        if body.get("usage"):
            builder.usage = _read_usage(body["usage"])
        return builder.build()

    def assemble(self, events: list[Json]) -> Json:
        steps: dict[int, Json] = {}
        body: Json = {"status": None}
        for event in events:
            if event["event_type"] == "step.start":
                steps[event["index"]] = dict(event["step"])
            elif event["event_type"] == "step.delta":
                _add_delta(steps[event["index"]], event["delta"])
            elif event["event_type"].startswith("content."):
                raise ValueError("it is in the API's earlier form")
            elif self.ends_stream(event):
                body = event["interaction"]
        return body | {"steps": list(steps.values())}

    def ends_stream(self, data: Json | bytes) -> bool:
        return isinstance(data, dict) and data.get("event_type") == "interaction.completed"

    def saved_history(self, saved: Json | list[Any]) -> Any:
        steps = saved.get("steps", saved.get("input")) if isinstance(saved, dict) else saved
        return steps if any(map(self.is_entry, objects(steps))) else None

    def is_entry(self, value: Json) -> bool:
        return value.get("type") in _OWN_STEPS

    def authors(self, history: list[Json]) -> list[Author]:
        return [_author(text_or_empty(step.get("type"))) for step in history]

    def read_turn(self, entries: list[Json]) -> Reading:
        return read_entries(entries, _read_step)


def _author(kind: str) -> Author:
    if is_from_model(kind):
        return "model"
    return "agent" if kind in (*_OWN_STEPS, *MEDIA, "text") else "unknown"


def _add_delta(step: Json, delta: Json) -> None:
    """A list is replaced, not changed, as the events are assembled more than once."""
    if delta["type"] == "arguments_delta":
        step["arguments"] = text_or_empty(step.get("arguments")) + delta.get("arguments", "")
    elif delta["type"] == "thought_summary":
        step["summary"] = [*step.get("summary", ()), delta["content"]]
    elif step["type"] == "model_output":
        step["content"] = [*step.get("content", ()), delta]


def _read_step(step: Json, builder: AnswerBuilder) -> None:
    if step["type"] == "function_call":
        builder.add_function_call(step.get("name", ""), step.get("arguments") or {})
    elif step["type"] in ("thought", "model_output"):
        add = builder.add_reasoning if step["type"] == "thought" else builder.add_text
        for content in objects(step.get("summary")) or _contents(step):
            if content["type"] == "text":
                add(content.get("text"), continues=True)
                builder.leave_out_fields(content, "a text", ("type", "text"))
            else:
                builder.leave_out_type("content", content["type"])
    else:
        builder.leave_out_type("a step", step["type"])


def _contents(step: Json) -> list[Json]:
    content = step.get("content")
    return contents_in(content) if type(content) is str else objects(content)


def _read_usage(usage: Json) -> Usage:
    thoughts = usage.get("total_thought_tokens") or 0
    return Usage(
        usage.get("total_input_tokens") or 0,
        (usage.get("total_output_tokens") or 0) + thoughts,
        usage.get("total_cached_tokens") or 0,
        thoughts,
    )


# Routes, errors and answers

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
