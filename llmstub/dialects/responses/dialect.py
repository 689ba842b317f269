"""OpenAI Responses: the routes, and the answers."""

from collections.abc import Collection, Iterator
from typing import cast

from llmstub.core.answer import CREATED, STAMP_LENGTH, Answer, Failure, Part, Usage, generated_id
from llmstub.core.conversation import Conversation
from llmstub.dialects import openai, signatures
from llmstub.dialects.base import Json, Route, counting_tokens
from llmstub.dialects.framing import Event, Framing, WebSocketFrames
from llmstub.dialects.responses import ids, tools
from llmstub.dialects.responses.checks import RULES
from llmstub.dialects.responses.readback import ResponsesReadback
from llmstub.dialects.responses.request import Echo, parse, parse_compaction, parse_for_errand
from llmstub.dialects.responses.socket import ResponsesSession
from llmstub.dialects.responses.tools import Unnumbered, text_events

_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}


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
        ]

    def render(self, answer: Answer, stamp: str, conversation: Conversation) -> Json:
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
            "background": False,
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
        done = self.render(answer, stamp, conversation)
        begun: Json = {**done, "status": "in_progress", "incomplete_details": None, "output": []}
        begun |= {"completed_at": None, "usage": None}
        events: list[Unnumbered] = [
            ("created", {"response": begun}),
            ("in_progress", {"response": begun}),
        ]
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


def _output(answer: Answer, stamp: str, conversation: Conversation) -> list[Json]:
    if conversation.errand == "warm_up":
        return []
    if conversation.errand == "compaction":
        content = ids.compacted(stamp, conversation.turn)
        return [
            {"id": generated_id("cmp_", stamp), "type": "compaction", "encrypted_content": content}
        ]
    return [_item(answer, stamp, position) for position in range(len(answer.parts))]


def _item(answer: Answer, stamp: str, position: int) -> Json:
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
    content: Json = {"type": "output_text", "annotations": [], "logprobs": [], "text": answer.text}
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
        inner = _in_part("content_part", at, item["content"][0], key, inner)
    yield "output_item.added", {"output_index": index, "item": {**item, **empty}}
    yield from inner
    yield "output_item.done", {"output_index": index, "item": item}


def _in_part(
    kind: str, at: Json, part: Json, key: str, inner: list[Unnumbered]
) -> list[Unnumbered]:
    opening = (f"{kind}.added", {**at, "part": {**part, key: ""}})
    return [opening, *inner, (f"{kind}.done", {**at, "part": part})]


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt,
        "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": 0},
        "output_tokens": usage.completion,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning},
        "total_tokens": usage.prompt + usage.completion,
    }
