"""Mistral's own models, which it serves through Chat Completions.

The rules are those of the validator in its package mistral-common, in the words that public bug
reports have from its API.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from llmstub.core.answer import Answer, Failure, short_id
from llmstub.core.conversation import Conversation, Refusal
from llmstub.dialects import fields, rules
from llmstub.dialects.base import ErrorRow
from llmstub.dialects.chat import Chat, usage_of
from llmstub.dialects.fields import BOOLEAN, holding, integer, number
from llmstub.dialects.framing import Event
from llmstub.dialects.models import known_model
from llmstub.dialects.rules import Checked, Mistake, OfSetup
from llmstub.dialects.shapes import Json, object_or_empty

_CALL_ID = re.compile("[a-zA-Z0-9]{9}")
_NAME = re.compile("[a-zA-Z0-9_-]{1,64}")
_FIELDS = holding(
    frequency_penalty=number(-2, 2),
    max_tokens=integer(0),
    parallel_tool_calls=BOOLEAN,
    presence_penalty=number(-2, 2),
    random_seed=integer(0),
    temperature=number(0, 1.5),  # Its docs name no limit; SillyTavern/SillyTavern#4856 tried it.
    top_p=number(0, 1),
)
_EXTRA = ("logit_bias", "max_completion_tokens", "reasoning", "safe_mode", "seed", "store", "user")
_MAY_NOT_FOLLOW = {
    ("system", "tool"),
    ("user", "tool"),
    ("assistant", "system"),
    ("tool", "system"),
}
_ERROR_TYPES = {
    "3230": "invalid_request_message_order",
    "3240": "invalid_request_assistant_message",
    "3280": "invalid_function_call",
}


def _unprocessable(code: str, message: str, kind: str) -> Refusal:
    return Refusal(code, f"{{dots}}: {message}", "{dots}", kind, status=422)


def _out_of_order(code: str, message: str) -> Refusal:
    return Refusal(code, message, None, "3230")


_UNEXPECTED = "Unexpected role '{role}' after role '{before}'"
_UNEQUAL = "Not the same number of function calls and responses"
_WORDING = {
    "extra": _unprocessable(
        "parameter_unsupported", "Extra inputs are not permitted", "extra_forbidden"
    ),
    "wrong_type": _unprocessable(
        "parameter_invalid", "Input should be a valid {noun}", "{noun}_type"
    ),
    "too_small": _unprocessable(
        "parameter_invalid",
        "Input should be greater than or equal to {least}",
        "greater_than_equal",
    ),
    "too_large": _unprocessable(
        "parameter_invalid", "Input should be less than or equal to {most}", "less_than_equal"
    ),
    "no_messages": Refusal(
        "messages_empty", "Conversation must have at least one message", always=True
    ),
    "call_id": Refusal(
        "id_invalid",
        "Tool call id was {id} but must be a-z, A-Z, 0-9, with a length of 9.",
        None,
        "3280",
    ),
    "name": Refusal(
        "tool_name_invalid",
        "Function name was {name} but must be a-z, A-Z, 0-9, or contain underscores and dashes, "
        "with a maximum length of 64.",
        None,
        "3280",
    ),
    "empty_turn": Refusal(
        "content_empty",
        "Assistant message must have either content or tool_calls, but not none.",
        None,
        "3240",
    ),
    "ends_with_assistant": _out_of_order(
        "prefill_refused",
        "Expected last role User or Tool (or Assistant with prefix True) for serving but got "
        "assistant",
    ),
    "tool_misplaced": _out_of_order("tool_result_orphaned", _UNEXPECTED),
    "system_misplaced": _out_of_order("content_invalid", _UNEXPECTED),
    # Many reports have it, but the validator has since come to allow it.
    "user_after_tool": _out_of_order("content_invalid", _UNEXPECTED)._replace(is_disputed=True),
    "call_unanswered": _out_of_order("tool_call_unanswered", _UNEQUAL),
    "result_alone": _out_of_order("tool_result_orphaned", _UNEQUAL),
    "result_unknown": _out_of_order(
        "tool_result_orphaned", "Unexpected tool call id {id} in tool results"
    ),
    "result_repeated": _out_of_order("tool_result_duplicated", _UNEQUAL),
}


def _parameters(request: Checked) -> Iterator[Mistake]:
    yield from fields.mistakes_in(request.body, _FIELDS)
    for key in _EXTRA:
        if request.body.get(key) is not None:
            yield "extra", {"dots": key}
    for tool in request.conversation.tools:
        if tool.kind == "function" and not _NAME.fullmatch(tool.name):
            yield "name", {"name": tool.name[:200]}


def _order(request: Checked) -> Iterator[Mistake]:
    roles = [message.role for message in request.conversation.messages]
    if not roles:
        yield "no_messages", {}
    elif roles[-1] == "assistant" and not request.body["messages"][-1].get("prefix"):
        yield "ends_with_assistant", {}
    for before, role in pairwise(roles):
        if (before, role) in _MAY_NOT_FOLLOW:
            yield f"{role}_misplaced", {"role": role, "before": before}
        elif (before, role) == ("tool", "user"):
            yield "user_after_tool", {"role": role, "before": before}


def _turns(request: Checked) -> Iterator[Mistake]:
    for at, message in enumerate(request.conversation.messages):
        given = request.body["messages"][at]
        if message.role == "user" and "name" in given:
            yield "extra", {"dots": f"messages.{at}.user.name"}
        if message.role != "assistant":
            continue
        if given.get("reasoning_content") is not None:
            yield "extra", {"dots": f"messages.{at}.assistant.reasoning_content"}
        # With `prefix` it may be an empty answer of llmstub's, sent back as it came.
        if not (given.get("content") or message.tool_calls or "prefix" in given):
            yield "empty_turn", {}
        for call in message.tool_calls:
            if not _CALL_ID.fullmatch(call.id):
                yield "call_id", {"id": call.id[:200]}
            if not _NAME.fullmatch(call.name):
                yield "name", {"name": call.name[:200]}


class Mistral(Chat):
    rules = rules.Rules(
        (OfSetup(_parameters), _turns, _order, rules.results_follow_calls), _WORDING
    )
    error_indent = None

    def envelope(self, row: ErrorRow, failure: Failure) -> Json:
        if row.status == 422 and failure.param:
            place = [int(key) if key.isdigit() else key for key in failure.param.split(".")]
            message = row.message.removeprefix(f"{failure.param}: ")
            return {"detail": [{"type": row.code, "loc": ["body", *place], "msg": message}]}
        kind = _ERROR_TYPES.get(row.code or "", row.type)
        error = {"object": "error", "message": row.message, "type": kind}
        return error | {"param": None, "code": row.code}

    def stream_error(self, failure: Failure, first: Event, sent: int) -> list[Event]:
        """Clients know an error in a stream only by OpenAI's envelope."""
        return Chat().stream_error(failure, first, sent)

    def render(self, answer: Answer, stamp: str, conversation: Conversation) -> Json:
        body = super().render(_fitted(answer, stamp, conversation), stamp, conversation)
        for choice in body["choices"]:
            message = _with_thinking(choice["message"])
            content, calls = message["content"] or "", message.get("tool_calls")
            choice["message"] = {
                "role": "assistant",
                "content": content,
                "tool_calls": calls,
                "prefix": False,
            }
        return body

    def stream(self, answer: Answer, stamp: str, conversation: Conversation) -> Iterator[Event]:
        # Its SDK reads a call only if that comes whole.
        quirks = {*answer.quirks, "whole_tool_calls"}
        fitted = replace(_fitted(answer, stamp, conversation), quirks=quirks)
        # The usage always comes, and with the finish reason rather than after it.
        options = conversation.options._replace(include_usage=False)
        for event in super().stream(fitted, stamp, replace(conversation, options=options)):
            chunk = object_or_empty(event.data)
            for choice in chunk.get("choices", ()):
                choice["delta"] = _with_thinking(choice["delta"])
                if choice["finish_reason"] and answer.usage:
                    chunk["usage"] = usage_of(answer.usage)
            yield event

    def cannot_send(self, answer: Answer, conversation: Conversation) -> Iterator[str]:
        yield from super().cannot_send(answer, conversation)
        if answer.reasoning and not _reasons(conversation):
            yield "the reasoning was left out, as this model has none without a reasoning_effort"
        for call in answer.calls:
            if call.id and not _CALL_ID.fullmatch(call.id):
                yield f"the id {call.id} was replaced, as Mistral's are nine letters and digits"


def _reasons(conversation: Conversation) -> bool:
    is_asked = conversation.options.effort not in ("", "none")
    return is_asked or known_model(conversation.model).tier == "magistral"


def _fitted(answer: Answer, stamp: str, conversation: Conversation) -> Answer:
    calls = [
        call if _CALL_ID.fullmatch(call.id) else replace(call, id=short_id(stamp, index))
        for index, call in enumerate(answer.calls)
    ]
    reasoning = answer.reasoning if _reasons(conversation) else None
    return replace(answer, calls=calls, reasoning=reasoning, is_refusal=False)


def _with_thinking(message: Json) -> Json:
    """A message or a delta, with its reasoning as a part of its content."""
    fitted: Json = {
        key: message[key] for key in ("role", "content", "tool_calls") if key in message
    }
    if "reasoning_content" in message:
        thought = [{"type": "text", "text": message["reasoning_content"]}]
        said = [{"type": "text", "text": message["content"]}] if message.get("content") else []
        fitted["content"] = [{"type": "thinking", "thinking": thought}, *said]
    return fitted
