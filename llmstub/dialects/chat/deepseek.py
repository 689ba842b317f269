"""DeepSeek's own models, which it serves through Chat Completions.

The rules and their words are from its guide to the thinking mode and from public bug reports.
"""

from collections.abc import Iterator

from llmstub.core.answer import Answer, Failure
from llmstub.core.conversation import Conversation, Refusal
from llmstub.dialects import openai_checks, rules
from llmstub.dialects.base import ErrorRow
from llmstub.dialects.chat import Chat, checks
from llmstub.dialects.models import known_model
from llmstub.dialects.rules import Checked, Mistake, OfSetup, conflict, invalid, unsupported
from llmstub.dialects.shapes import Json, object_or_empty, objects

_LONGEST_ANSWER = 393_216
# An empty text would not do, as agents that keep every real reasoning drop an empty one.
_UNSCRIPTED_REASONING = "A tool is needed."
_UNREAD = "Failed to deserialize the JSON body into the target type: messages[{at}]"
_NO_IMAGES = Refusal("content_invalid", f"{_UNREAD}: unknown variant `image_url`, expected `text`")
_AS_AT_OPENAI = (
    *("missing", "wrong_type", "too_small", "too_large", "no_calls", "no_messages"),
    *("tool_name_invalid", "needs_stream", "result_repeated"),
)

_WORDING = {
    **{name: checks.WORDING[name] for name in _AS_AT_OPENAI},
    "reasoning_dropped": Refusal(
        "reasoning_missing",
        "The `reasoning_content` in the thinking mode must be passed back to the API.",
    ),
    "forced_tool": conflict("Thinking mode does not support this tool_choice"),
    "json_schema": unsupported("This response_format type is unavailable now"),
    "choices": invalid("Invalid n value (currently only n = 1 is supported)"),
    "limit": invalid(
        f"Invalid max_tokens value, the valid range of max_tokens is [1, {_LONGEST_ANSWER}]"
    ),
    "developer": invalid(
        f"{_UNREAD}.role: unknown variant `developer`, expected one of `system`, `user`, "
        "`assistant`, `tool`"
    ),
    "image": _NO_IMAGES,
    # The older names may lead to a newer model, which takes images.
    "image_for_alias": _NO_IMAGES._replace(is_disputed=True),
    "content_null": Refusal(
        "content_empty", "Invalid assistant message: content or tool_calls must be set"
    ),
    "tool_repeated": Refusal("tool_name_invalid", "Tool names must be unique."),
    "call_unanswered": Refusal(
        "tool_call_unanswered",
        "An assistant message with 'tool_calls' must be followed by tool messages responding to "
        "each 'tool_call_id'. (insufficient tool messages following tool_calls message)",
    ),
    **dict.fromkeys(
        ("result_alone", "result_unknown"),
        Refusal(
            "tool_result_orphaned",
            "Messages with role 'tool' must be a response to a preceding message with 'tool_calls'",
        ),
    ),
    "json_unprompted": Refusal(
        "json_mode_unprompted",
        "Prompt must contain the word 'json' in some form to use 'response_format' of type "
        "'json_object'.",
    ),
}


def _thinks(conversation: Conversation) -> bool:
    options = conversation.options
    if options.thinking:
        return bool(options.thinking == "enabled")
    return options.effort != "none" and known_model(conversation.model).tier != "chat"


def _parameters(request: Checked) -> Iterator[Mistake]:
    body, conversation = request.body, request.conversation
    is_forced = body.get("tool_choice") == "required" or type(body.get("tool_choice")) is dict
    if is_forced and _thinks(conversation):
        yield "forced_tool", {}
    if object_or_empty(body.get("response_format")).get("type") == "json_schema":
        yield "json_schema", {}
    if conversation.choices > 1:
        yield "choices", {}
    if body.get("max_tokens") and (conversation.demands.max_tokens or 0) > _LONGEST_ANSWER:
        yield "limit", {}
    if len({tool.name for tool in conversation.tools}) < len(conversation.tools):
        yield "tool_repeated", {}


def _messages(request: Checked) -> Iterator[Mistake]:
    model = request.model
    for at, given in enumerate(request.body["messages"]):
        if given["role"] == "developer":
            yield "developer", {"at": at}
        has_image = any(part["type"] == "image_url" for part in objects(given.get("content")))
        if has_image and model.tier != "flash":
            yield "image" if model.tier == "v4-pro" else "image_for_alias", {"at": at}


def _reasoning_returns(request: Checked) -> Iterator[Mistake]:
    """Before V4, and with no tool on offer, only the turns since the user last spoke count."""
    conversation = request.conversation
    if not _thinks(conversation):
        return
    counts_all = conversation.tools and request.model.tier not in ("chat", "reasoner")
    for given in reversed(request.body["messages"]):
        if given["role"] == "user" and not counts_all:
            return
        if given.get("tool_calls") and given.get("reasoning_content") is None:
            yield "reasoning_dropped", {}


class DeepSeek(Chat):
    rules = rules.Rules(
        (
            OfSetup(checks.parameters),
            OfSetup(_parameters),
            checks.json_is_prompted,
            checks.messages,
            _messages,
            rules.results_follow_calls,
            _reasoning_returns,
            OfSetup(openai_checks.check_tools),
        ),
        _WORDING,
    )

    def envelope(self, row: ErrorRow, failure: Failure) -> Json:
        code = row.type if failure.kind is None and row.status == 400 else row.code
        return {"error": {"message": row.message, "type": row.type, "param": None, "code": code}}

    def opening(self, answer: Answer, conversation: Conversation) -> Json:
        message = super().opening(answer, conversation)
        if answer.calls and not answer.reasoning and _thinks(conversation):
            message["reasoning_content"] = _UNSCRIPTED_REASONING
        return message
