"""OpenAI's legacy Completions: a prompt in, a text out."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from llmstub.core import limits
from llmstub.core.answer import CREATED, Answer, generated_id
from llmstub.core.conversation import Conversation, Demands, Message
from llmstub.dialects import openai, openai_checks, openai_fields
from llmstub.dialects.base import Route, Target
from llmstub.dialects.fields import BOOLEAN, holding, integer, string
from llmstub.dialects.framing import Event
from llmstub.dialects.readback import DONE, AnswerBuilder, Readback, Reading
from llmstub.dialects.rules import Checked, Mistake, Rules
from llmstub.dialects.shapes import (
    Json,
    between,
    integer_or_none,
    object_or_empty,
    optional,
    texts_in,
)

# Reading answers back, for `record` and `import`

_FINISH_REASONS = {reason: reason for reason in ("stop", "length", "content_filter")}


class CompletionsReadback(Readback):
    def read_answer(self, body: Json) -> Reading:
        builder, choice = AnswerBuilder(), body["choices"][0]
        builder.add_text(choice["text"])
        builder.end_with(choice.get("finish_reason"), _FINISH_REASONS)
        builder.leave_out_choices(len(body["choices"]))
        builder.leave_out_fields(choice, "the choice", ("text", "index", "finish_reason"))
        builder.usage = openai.read_usage(body.get("usage"), "prompt_tokens", "completion_tokens")
        return builder.build()

    def assemble(self, events: list[Json]) -> Json:
        choices: dict[int, Json] = {0: {"text": ""}}
        usage = None
        for event in events:
            usage = event.get("usage") or usage
            for piece in event["choices"]:
                choice = choices.setdefault(piece.get("index", 0), {"text": ""})
                choice |= piece | {"text": choice["text"] + piece["text"]}
        return {"choices": list(choices.values()), "usage": usage}

    def ends_stream(self, data: Json | bytes) -> bool:
        return data == DONE

    def saved_history(self, saved: Json | list[Any]) -> Any:
        """A prompt has no turns."""

    def read_turn(self, entries: list[Json]) -> Reading:
        raise ValueError("a prompt has no turns")


# Requests and answers

_FIELDS = holding(
    **openai_fields.FIELDS,
    best_of=integer(0, 20),
    echo=BOOLEAN,
    logit_bias=openai_fields.BIAS,
    logprobs=integer(0, 5),
    max_tokens=integer(0),
    seed=integer(),
    stop=openai_fields.STOP,
    suffix=string(),
)
_WORDED = ("missing", "wrong_type", "not_listed", "too_small", "too_large", "too_long")


class _Options(NamedTuple):
    include_usage: bool = False
    logprobs: int | None = None
    unhonoured: Sequence[str] = ()


def _check_fields(request: Checked) -> Iterator[Mistake]:
    # Here a prompt is no stored one, which could name the model.
    return openai_checks.check_fields(
        request._replace(body=request.body | {"prompt": None}), _FIELDS
    )


class Completions(openai.OpenAI):
    rules = Rules((_check_fields,), {name: openai_checks.FIELD_WORDING[name] for name in _WORDED})
    readback = CompletionsReadback()
    content_keys = history_keys = ("prompt",)
    own_quirks = ()

    def routes(self) -> list[Route]:
        return [Route("/completions", self, _parse)]

    def render(self, answer: Answer, stamp: str, conversation: Conversation) -> Json:
        text, reason = answer.text or "", _finish_reason(answer)
        logprobs = _logprobs(answer.text_pieces, 0, conversation)
        choices = [_choice(index, text, reason) | logprobs for index in range(conversation.choices)]
        return _body(stamp, conversation, choices) | _usage(answer)

    def stream(self, answer: Answer, stamp: str, conversation: Conversation) -> Iterator[Event]:
        for index in range(conversation.choices):
            offset = 0
            for piece in answer.text_pieces:
                choice = _choice(index, piece) | _logprobs([piece], offset, conversation)
                yield Event(_body(stamp, conversation, [choice]), is_piece=True)
                offset += len(piece)
        for index in range(conversation.choices):
            yield Event(_body(stamp, conversation, [_choice(index, "", _finish_reason(answer))]))
        if _options(conversation).include_usage and answer.usage:
            yield Event(_body(stamp, conversation, []) | _usage(answer))
        yield Event(DONE)

    def cannot_send(self, answer: Answer, conversation: Conversation) -> Iterator[str]:
        if answer.calls or answer.reasoning:
            yield "only text can be sent here, and no tool call or reasoning"
        yield from conversation.options.unhonoured


def _parse(target: Target, body: Json) -> Conversation:
    """Each prompt of a batch is a user message, and gets the same text."""
    prompts = openai.texts_or_tokens(body.get("prompt"), "prompt")
    conversation = Conversation(openai.model_of(target, body))
    conversation.messages = [
        Message("user", text, position=(at, 0)) for at, text in enumerate(prompts)
    ]
    each = between(body.get("n"), 1, limits.CHOICES, "n")
    conversation.choices = between(each * len(prompts), 1, limits.CHOICES, "prompt")
    conversation.stream = optional(body.get("stream"), False, "stream")
    include_usage = object_or_empty(body.get("stream_options")).get("include_usage") is True
    logprobs = integer_or_none(body.get("logprobs"))
    conversation.options = _Options(include_usage, logprobs, openai.unhonoured(body, "echo"))
    # Unlike the newer APIs, this one stops after 16 tokens unless it is told otherwise.
    limit = integer_or_none(body.get("max_tokens", 16))
    conversation.demands = Demands(
        max_tokens=limit or None, stop_sequences=texts_in(body.get("stop"))
    )
    return conversation


def _options(conversation: Conversation) -> _Options:
    """A recording may lack its request."""
    return conversation.options or _Options()


def _finish_reason(answer: Answer) -> str:
    return "stop" if answer.common_finish == "tool_calls" else answer.common_finish


def _choice(index: int, text: str, reason: str | None = None) -> Json:
    return {"text": text, "index": index, "logprobs": None, "finish_reason": reason}


def _logprobs(pieces: list[str], offset: int, conversation: Conversation) -> Json:
    alternatives = _options(conversation).logprobs
    if alternatives is None:
        return {}
    tokens = openai.logprobs(pieces, min(alternatives, 5))
    tops = [{top["token"]: top["logprob"] for top in token["top_logprobs"]} for token in tokens]
    columns = {
        "tokens": pieces,
        "token_logprobs": [token["logprob"] for token in tokens],
        "top_logprobs": tops,
        "text_offset": list(accumulate(map(len, pieces), initial=offset))[:-1],
    }
    return {"logprobs": columns}


def _body(stamp: str, conversation: Conversation, choices: list[Any]) -> Json:
    return {
        "id": generated_id("cmpl-", stamp),
        "object": "text_completion",
        "created": CREATED,
        "model": conversation.model,
        "choices": choices,
    }


def _usage(answer: Answer) -> Json:
    if not answer.usage:
        return {}
    prompt, completion = answer.usage[:2]
    counts = {"prompt_tokens": prompt, "completion_tokens": completion}
    return {"usage": {**counts, "total_tokens": prompt + completion}}
