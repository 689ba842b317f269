"""OpenAI Responses: its routes, and its answers in both directions."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any, cast
from urllib.parse import parse_qsl

from llmstub.core.answer import CREATED, STAMP_LENGTH, Answer, Failure, Part, Usage, generated_id
from llmstub.core.conversation import Conversation
from llmstub.core.text import quote
from llmstub.dialects import openai, signatures
from llmstub.dialects.base import Route, Stored, counting_tokens
from llmstub.dialects.framing import Event, Framing, WebSocketFrames
from llmstub.dialects.readback import (
    NO_STOP_REASON,
    AnswerBuilder,
    Author,
    Readback,
    Reading,
    author_by_role,
)
from llmstub.dialects.responses import ids, tools
from llmstub.dialects.responses.checks import RULES
from llmstub.dialects.responses.request import (
    NOT_FOUND,
    Echo,
    parse,
    parse_cancel,
    parse_compaction,
    parse_for_errand,
)
from llmstub.dialects.responses.socket import ResponsesSession
from llmstub.dialects.responses.tools import Unnumbered, text_events
from llmstub.dialects.shapes import Json, objects, text_or_empty

# Reading answers back, for `record` and `import`

# For each delta of a text: the list in its item, the type of the part, and the part's key.
_TEXT_DELTAS = {
    "output_text.delta": ("content", "output_text", "text"),
    "refusal.delta": ("content", "refusal", "refusal"),
    "reasoning_text.delta": ("content", "reasoning_text", "text"),
    "reasoning_summary_text.delta": ("summary", "summary_text", "text"),
}
_CALL_DELTAS = {
    "function_call_arguments.delta": "arguments",
    "custom_tool_call_input.delta": "input",
}
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "response.done")
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
_FINISH_REASONS = {word: reason for reason, word in _INCOMPLETE.items()}

_MODEL_TYPES = ("reasoning", "mcp_list_tools", "mcp_approval_request")
_AGENT_TYPES = (
    "agent_message",
    "additional_tools",
    "compaction",
    "compaction_trigger",
    "mcp_approval_response",
)
_OWN_PARTS = ("input_text", "output_text")


class ResponsesReadback(Readback):
    def read_answer(self, body: Json) -> Reading:
        builder = _read_items(body["output"])
        status = body.get("status")
        if status == "incomplete":
            builder.end_with((body.get("incomplete_details") or {}).get("reason"), _FINISH_REASONS)
        elif status is None:
            builder.leave_out(NO_STOP_REASON)
        elif status != "completed":
            builder.leave_out(f"the status {quote(str(status), 60)}: it is replayed as completed")
        builder.usage = openai.read_usage(body.get("usage"), "input_tokens", "output_tokens")
        return builder.build(reasoning_separator="\n")

    def assemble(self, events: list[Json]) -> Json:
        items: dict[Any, Json] = {}
        response: Json = {}
        for event in events:
            kind, at = event.get("type", "").removeprefix("response."), event.get("output_index")
            if self.ends_stream(event):
                response = event["response"]
            elif kind in ("output_item.added", "output_item.done"):
                items[at] = dict(event["item"])
            elif kind in _CALL_DELTAS:
                key = _CALL_DELTAS[kind]
                items[at][key] = text_or_empty(items[at].get(key)) + event["delta"]
            elif kind in _TEXT_DELTAS:
                holder, part, key = _TEXT_DELTAS[kind]
                item = items.setdefault(at, {"type": _type_with(part)})
                # The part is replaced, not changed, as the events are assembled more than once.
                *earlier, last = item.get(holder) or [{"type": part, key: ""}]
                item[holder] = [*earlier, last | {key: last.get(key, "") + event["delta"]}]
        return {**response, "output": response.get("output") or list(items.values())}

    def ends_stream(self, data: Json | bytes) -> bool:
        return isinstance(data, dict) and data.get("type") in _LAST_EVENTS

    def error_in(self, data: Json) -> Json | None:
        if data.get("type") == "error":
            return super().error_in(data) or data
        return super().error_in(data["response"] if type(data.get("response")) is dict else data)

    def saved_history(self, saved: Json | list[Any]) -> Any:
        if isinstance(saved, dict):
            items = saved.get("input", saved.get("output"))
            return [] if type(items) is str else items
        items = objects(saved)
        parts = [part for item in items for part in objects(item.get("content"))]
        has_own_part = any(part.get("type") in _OWN_PARTS for part in parts)
        return saved if has_own_part or any(map(_is_from_model, items)) else None

    def is_entry(self, value: Json) -> bool:
        return _author(value) != "unknown"

    def authors(self, history: list[Json]) -> list[Author]:
        return [
            "model" if is_hosted else _author(item)
            for item, is_hosted in zip(history, _are_run_by_provider(history), strict=True)
        ]

    def read_turn(self, entries: list[Json]) -> Reading:
        return _read_items(entries).build(reasoning_separator="\n")


def _type_with(part_type: str) -> str:
    return "message" if part_type in ("output_text", "refusal") else "reasoning"


def _is_from_model(item: Json) -> bool:
    """Whether it is an item, other than a message, that only an answer holds."""
    return tools.type_of(item) in _MODEL_TYPES or tools.type_of(item).endswith("_call")


def _author(item: Json) -> Author:
    kind = tools.type_of(item)
    if kind == "message":
        return author_by_role(item.get("role"))
    is_stored_answer = text_or_empty(item.get("id")).startswith(("msg_", "rs_", "fc_"))
    if _is_from_model(item) or (kind == "item_reference" and is_stored_answer):
        return "model"
    return "agent" if kind in _AGENT_TYPES or kind.endswith("_output") else "unknown"


def _are_run_by_provider(items: list[Json]) -> Iterator[bool]:
    """A result is the provider's if its call was. A call is judged by itself alone."""
    hosted_calls = set()
    for item in items:
        is_hosted = tools.is_run_by_provider(item)
        call_id = text_or_empty(item.get("call_id"))
        if is_hosted and call_id:
            hosted_calls.add(call_id)
        yield is_hosted or (tools.type_of(item).endswith("_output") and call_id in hosted_calls)


def _read_items(items: list[Json]) -> AnswerBuilder:
    builder = AnswerBuilder()
    for at, item in enumerate(items):
        kind = tools.type_of(item)
        if kind == "message":
            _read_message(item.get("content") or [], builder)
        elif kind == "reasoning":
            _read_reasoning(item, builder)
        elif kind in tools.CALL_KINDS and not tools.is_run_by_provider(item):
            builder.add_call(tools.read_call(tools.CALL_KINDS[kind], item | {"call_id": ""}, at))
        else:
            builder.leave_out_type("an item", kind)
    if not builder.calls and any(item.get("phase") == "commentary" for item in items):
        builder.leave_out("that a message was commentary, and not the final answer")
    return builder


def _read_message(content: Any, builder: AnswerBuilder) -> None:
    if type(content) is str:
        builder.add_text(content)
        return
    for part in content:
        if part["type"] in (*_OWN_PARTS, "text"):
            builder.add_text(part["text"])
            builder.leave_out_fields(part, "a text part", ("type", "text"))
        elif part["type"] == "refusal":
            builder.add_refusal(part["refusal"])
        else:
            builder.leave_out_type("a part", part["type"])


def _read_reasoning(item: Json, builder: AnswerBuilder) -> None:
    summary = [part.get("text") for part in objects(item.get("summary"))]
    content = [part.get("text") for part in objects(item.get("content"))]
    for text in summary or content:
        builder.add_reasoning(text)
    if summary and any(content) and content != summary:
        builder.leave_out("the full reasoning: its summary is kept")


# Routes and answers

_FETCHED = re.compile(r"/responses/(resp_[^/]*)/?$")
_UNFINISHED: Json = {"incomplete_details": None, "output": [], "completed_at": None, "usage": None}


class Responses(openai.OpenAI):
    rules = RULES
    readback = ResponsesReadback()
    content_keys = ("input", "instructions", "tools", "previous_response_id")
    history_keys = ("input", "instructions", "previous_response_id")
    errors = openai.ERRORS | {
        "context_length": openai.ERRORS["context_length"]._replace(
            message="Your input exceeds the context window of this model. "
            "Please adjust your input and try again."
        )
    }

    def routes(self) -> list[Route]:
        count_tokens = counting_tokens("input_tokens", object="response.input_tokens")
        return [
            Route("/responses", self, parse, open_socket=ResponsesSession),
            Route("/responses/input_tokens", self, parse_for_errand, count_tokens),
            Route("/responses/compact", self, parse_compaction),
            Route("/responses/*/cancel", self, parse_cancel, self._cancelled),
        ]

    def is_caller(self, path: str, query: str, headers: Mapping[str, str]) -> bool:
        return _FETCHED.search(path) is not None

    def stamp_fetched(self, path: str) -> str | None:
        found = _FETCHED.search(path)
        return found and ids.stamp_in(found[1])

    def fetch(self, path: str, query: str, stored: Stored | None) -> Json | list[Event] | Failure:
        response_id = path.rstrip("/").rpartition("/")[2]
        previous = ids.read_response_id(response_id, [])
        if not (stored and previous and isinstance(stored.conversation.options, Echo)):
            return Failure(status=404, message=NOT_FOUND.format(response_id[:200]))
        answer = replace(stored.answer, history_tokens=previous.tokens)
        done = self._done(answer, stored.stamp, stored.conversation)
        if stored.is_cancelled and done["background"]:
            return done | _UNFINISHED | {"status": "cancelled"}
        if stored.has_failed:
            error = {"code": "server_error", "message": self.errors["server_error"].message}
            return done | _UNFINISHED | {"status": "failed", "error": error}
        asked = dict(parse_qsl(query))
        if asked.get("stream") != "true":
            return done
        last_seen = asked.get("starting_after", "")
        start = int(last_seen) + 1 if re.fullmatch("[0-9]{1,9}", last_seen) else 0
        return list(self.stream(answer, stored.stamp, stored.conversation))[start:]

    def _cancelled(self, conversation: Conversation) -> Json:
        empty = self._done(Answer(), "0" * STAMP_LENGTH, conversation)
        return empty | _UNFINISHED | {"id": conversation.previous_id, "status": "cancelled"}

    def cannot_send(self, answer: Answer, conversation: Conversation) -> Iterator[str]:
        if conversation.errand == "steer":
            yield "no response can be steered, so the input was handed back"
        yield from conversation.options.unhonoured

    def render(self, answer: Answer, stamp: str, conversation: Conversation) -> Json:
        done = self._done(answer, stamp, conversation)
        is_to_be_fetched = done.get("background") and done["store"]
        return done | _UNFINISHED | {"status": "queued"} if is_to_be_fetched else done

    def _done(self, answer: Answer, stamp: str, conversation: Conversation) -> Json:
        echo: Echo = conversation.options or Echo()
        reason = _INCOMPLETE.get(answer.common_finish)
        output = _output(answer, stamp, conversation)
        if echo.kept_by_compaction is not None:
            return {
                "id": generated_id("resp_", stamp),
                "object": "response.compaction",
                "created_at": CREATED,
                "output": echo.kept_by_compaction + output,
                "usage": _usage(Usage()),
            }
        turns = conversation.turn + (conversation.errand is None)
        if reason and "status" in output[-1]:
            output[-1]["status"] = "incomplete"
        body = {
            "id": ids.response_id(answer, stamp, turns, echo.store),
            "object": "response",
            "created_at": CREATED,
            "status": "incomplete" if reason else "completed",
            "background": echo.is_background,
            "completed_at": None if reason else CREATED,
            "error": None,
            "incomplete_details": {"reason": reason} if reason else None,
            # This is not echoed, so that a date in a prompt cannot change the answer's bytes.
            "instructions": None,
            "model": conversation.model,
            "output": output,
            "service_tier": "default",
            "store": echo.store,
            **echo.settings,
        }
        return {**body, "usage": _usage(answer.usage)} if answer.usage else body

    def stream(self, answer: Answer, stamp: str, conversation: Conversation) -> Iterator[Event]:
        if conversation.errand == "steer":
            yield _steer_failed(conversation.options.steer)
            return
        done = self._done(answer, stamp, conversation)
        begun = {"response": done | _UNFINISHED | {"status": "in_progress"}}
        events: list[Unnumbered] = [("created", begun), ("in_progress", begun)]
        if done["background"]:
            queued = {"response": done | _UNFINISHED | {"status": "queued"}}
            events[:1] = [("created", queued), ("queued", queued)]
        for index, (part, item) in enumerate(zip(answer.parts, done["output"], strict=False)):
            events += _item_events(answer, part, item, index)
        events.append((done["status"], {"response": done}))
        for number, (kind, fields) in enumerate(events):
            if kind.endswith(".delta") and conversation.options:
                fields |= conversation.options.padding
            yield _event(f"response.{kind}", number, fields)

    def framing(self, conversation: Conversation, quirks: Collection[str]) -> Framing:
        if conversation.options.is_on_socket:
            return WebSocketFrames()
        return super().framing(conversation, quirks)

    def stream_error(self, failure: Failure, first: Event, sent: int) -> list[Event]:
        status, body = self.error(failure)
        error = body["error"]
        # A failed response has fewer codes to choose from than an error event.
        code = {429: "rate_limit_exceeded", 400: "invalid_prompt"}.get(status, "server_error")
        # The API reference has the fields at the top; the SDKs raise on those under `error`.
        fields = {key: error[key] for key in ("code", "message", "param")}
        fields["error"] = {**error, "code": error["code"] or code}
        events = [_event("error", sent, fields)]
        if sent:
            failed = {"status": "failed", "error": {"code": code, "message": error["message"]}}
            response = cast(Json, first.data)["response"] | failed
            events.append(_event("response.failed", sent + 1, {"response": response}))
        return events


def _event(kind: str, number: int, fields: Json) -> Event:
    return Event({"type": kind, "sequence_number": number, **fields}, kind, kind.endswith(".delta"))


def _steer_failed(steer: Json) -> Event:
    """This is how a model that cannot be steered says so. The client then sends the input anew."""
    error = {
        "type": "invalid_request_error",
        "code": "steering_not_supported",
        "message": "Steering is not supported for this response.",
    }
    return _event("response.steer.failed", 0, {"steer": steer, "error": error})


def _output(answer: Answer, stamp: str, conversation: Conversation) -> list[Json]:
    if conversation.errand == "warm_up":
        return []
    if conversation.errand == "compaction":
        content = ids.compacted(stamp, conversation.turn)
        return [
            {"id": generated_id("cmp_", stamp), "type": "compaction", "encrypted_content": content}
        ]
    alternatives = (conversation.options or Echo()).logprobs
    logprobs = [] if alternatives is None else openai.logprobs(answer.text_pieces, alternatives)
    return [_item(answer, stamp, position, logprobs) for position in range(len(answer.parts))]


def _item(answer: Answer, stamp: str, position: int, logprobs: list[Json]) -> Json:
    part = answer.parts[position]
    follows_reasoning = position == 1 and answer.parts[0].kind == "reasoning"
    if part.kind == "call":
        index = part.call_index
        item_id = ids.call_item_id(answer, stamp, index, follows_reasoning)
        call_id = answer.call_id("call_", stamp, index)
        return tools.call_item(answer.calls[index], item_id, call_id)
    if part.kind == "reasoning":
        return {
            "id": ids.reasoning_id(stamp),
            "type": "reasoning",
            "summary": [{"type": "summary_text", "text": part.text}],
            "encrypted_content": ids.ENCRYPTED + signatures.sign(stamp),
        }
    content: Json = {
        "type": "output_text",
        "annotations": [],
        "logprobs": logprobs,
        "text": answer.text,
    }
    return {
        "id": ids.message_id(stamp, follows_reasoning),
        "type": "message",
        "status": "completed",
        "phase": "commentary" if answer.calls else "final_answer",
        "role": "assistant",
        "content": [{"type": "refusal", "refusal": answer.text} if answer.is_refusal else content],
    }


def _item_events(answer: Answer, part: Part, item: Json, index: int) -> Iterator[Unnumbered]:
    at = {"item_id": item["id"], "output_index": index}
    empty: Json
    inner: list[Unnumbered]
    if item["type"] == "compaction":
        empty, inner = {}, []
    elif part.kind == "call":
        empty, inner = tools.call_events(item, part.pieces, index)
        empty["status"] = "in_progress"
    elif part.kind == "reasoning":
        # The encrypted content of an item that has only begun is not yet the one to keep.
        empty = {
            "summary": [],
            "encrypted_content": ids.ENCRYPTED + signatures.sign(item["id"][-STAMP_LENGTH:], "…"),
        }
        at = {**at, "summary_index": 0}
        done = {**at, "text": answer.reasoning}
        inner = text_events("reasoning_summary_text", at, part.pieces, done)
        inner = _in_part("reasoning_summary_part", at, item["summary"][0], "text", inner)
    else:
        empty, at = {"status": "in_progress", "content": []}, {**at, "content_index": 0}
        kind, key = ("refusal", "refusal") if answer.is_refusal else ("output_text", "text")
        each = at if answer.is_refusal else {**at, "logprobs": []}
        inner = text_events(kind, each, part.pieces, {**each, key: answer.text})
        if logprobs := item["content"][0].get("logprobs"):
            for (_, fields), tokens in zip(inner, [*zip(logprobs), logprobs], strict=True):
                fields["logprobs"] = list(tokens)
        inner = _in_part("content_part", at, item["content"][0], key, inner)
    yield "output_item.added", {"output_index": index, "item": {**item, **empty}}
    yield from inner
    yield "output_item.done", {"output_index": index, "item": item}


def _in_part(
    kind: str, at: Json, part: Json, key: str, inner: list[Unnumbered]
) -> list[Unnumbered]:
    opening = (f"{kind}.added", {**at, "part": {**part, key: ""}})
    if part.get("logprobs"):
        opening[1]["part"]["logprobs"] = []
    return [opening, *inner, (f"{kind}.done", {**at, "part": part})]


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt,
        "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": 0},
        "output_tokens": usage.completion,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning},
        "total_tokens": usage.prompt + usage.completion,
    }
