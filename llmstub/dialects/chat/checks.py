"""What Chat Completions refuses.

The fields follow its specification. The other rules and their words are from public bug reports and
recorded calls.
"""

from collections.abc import Iterator

from llmstub.core.conversation import Refusal
from llmstub.dialects import fields, openai_checks, rules
from llmstub.dialects.fields import (
    BOOLEAN,
    Field,
    array,
    by_type,
    enum,
    holding,
    integer,
    or_string,
    required,
    string,
)
from llmstub.dialects.rules import Checked, Mistake, OfSetup, unsupported
from llmstub.dialects.shapes import Json, object_or_empty

_FIELDS = holding(
    **openai_checks.FIELDS,
    logit_bias=holding(),
    logprobs=BOOLEAN,
    max_completion_tokens=integer(1),
    max_tokens=integer(1),
    modalities=array(enum("text", "audio")),
    reasoning_effort=openai_checks.EFFORT,
    response_format=Field(
        (dict,),
        members={"type": required(enum("json_object", "json_schema", "text"))},
        variants={"json_schema": holding(json_schema=required(holding(name=required(string()))))},
    ),
    seed=integer(),
    stop=or_string(array(string(), longest=4)),
    tool_choice=Field(
        (str, dict),
        values=openai_checks.TOOL_CHOICES,
        members={"type": required(string())},
        variants={"function": holding(function=required(holding(name=required(string()))))},
    ),
    tools=array(holding(type=required(string()), function=openai_checks.FUNCTION)),
    verbosity=openai_checks.VERBOSITY,
    web_search_options=holding(search_context_size=enum("low", "medium", "high")),
)
_PARTS = array(
    by_type(
        image_url=holding(
            image_url=required(holding(url=required(string()), detail=openai_checks.DETAIL))
        ),
        input_audio=holding(input_audio=required(holding(format=required(enum("wav", "mp3"))))),
    )
)
_INSTEAD_OF_CONTENT = ("tool_calls", "function_call", "refusal", "audio")
_EMPTY = "empty array. Expected an array with minimum length 1, but got an empty array instead."
_CALL_NAME = "messages[{at}].tool_calls[{part}].function.name"

_WORDING = {
    **openai_checks.wording("tools[{at}].function", "response_format"),
    "call_unanswered": Refusal(
        "tool_call_unanswered",
        "An assistant message with 'tool_calls' must be followed by tool messages responding to "
        "each 'tool_call_id'. The following tool_call_ids did not have response messages: {ids}",
        "messages",
    ),
    "result_alone": Refusal(
        "tool_result_orphaned",
        "Invalid parameter: messages with role 'tool' must be a response to a preceeding message "
        "with 'tool_calls'.",
        "messages.[{at}].role",
    ),
    "result_unknown": Refusal(
        "tool_result_orphaned",
        "Invalid parameter: 'tool_call_id' of '{id}' not found in 'tool_calls' of previous "
        "message.",
        "messages.[{at}].tool_call_id",
    ),
    "result_repeated": Refusal(
        "tool_result_duplicated",
        "Invalid parameter: Duplicate value for 'tool_call_id' of '{id}', in messages[{first}] and "
        "messages[{at}].",
        "messages.[{at}].tool_call_id",
    ),
    "too_many_tools": Refusal(
        "too_many_tools",
        "Invalid 'tools': array too long. Expected an array with maximum length 128, but got an "
        "array with length {count} instead.",
        "tools",
        "array_above_max_length",
    ),
    "call_name_invalid": Refusal(
        "tool_name_invalid",
        f"Invalid '{_CALL_NAME}': {openai_checks.NOT_PLAIN}",
        _CALL_NAME,
        "invalid_value",
    ),
    "no_messages": Refusal(
        "messages_empty", f"Invalid 'messages': {_EMPTY}", "messages", "empty_array", always=True
    ),
    "content_null": Refusal(
        "content_empty",
        "Invalid value for 'content': expected a string, got null.",
        "messages.[{at}].content",
    ),
    "no_calls": Refusal(
        "tool_calls_empty",
        f"Invalid 'messages[{{at}}].tool_calls': {_EMPTY}",
        "messages[{at}].tool_calls",
        "empty_array",
    ),
    "needs_tools": Refusal(
        "tool_choice_without_tools",
        "Invalid value for '{key}': '{key}' is only allowed when 'tools' are specified.",
        "{key}",
    ),
    "needs_stream": Refusal(
        "stream_options_without_stream",
        "The 'stream_options' parameter is only allowed when 'stream' is enabled.",
        "stream_options",
    ),
    "json_unprompted": Refusal(
        "json_mode_unprompted",
        "'messages' must contain the word 'json' in some form, to use 'response_format' of type "
        "'json_object'.",
        "messages",
    ),
    "no_audio": Refusal(
        "content_invalid",
        "Invalid 'messages[{at}]'. Content blocks are expected to be either text or image_url "
        "type.",
        "messages[{at}]",
        "invalid_value",
    ),
    "max_tokens": unsupported(
        "Unsupported parameter: 'max_tokens' is not supported with this model. Use "
        "'max_completion_tokens' instead.",
        "max_tokens",
        "unsupported_parameter",
    ),
    "temperature": unsupported(
        "Unsupported value: 'temperature' does not support {value} with this model. Only the "
        "default (1) value is supported.",
        "temperature",
        "unsupported_value",
    ),
    "minimal_effort": unsupported(
        "Unsupported value: 'reasoning_effort' does not support 'minimal' with this model. "
        "Supported values are: 'none', 'low', 'medium', and 'high'.",
        "reasoning_effort",
        "unsupported_value",
    ),
    "effort_with_tools": unsupported(
        "Function tools with reasoning_effort are not supported for {model} in "
        "/v1/chat/completions. To use function tools, use /v1/responses or set reasoning_effort to "
        "'none'.",
        "reasoning_effort",
    ),
    "no_effort": unsupported("Unrecognized request argument supplied: reasoning_effort"),
    "no_web_search": unsupported(
        "Web search options not supported with this model.", "web_search_options"
    ),
}


# Of the o-models, these take no stop sequence.
_LACK_STOP = (((3, 0), ""), ((4, 0), "mini"))


def _parameters(request: Checked) -> Iterator[Mistake]:
    body, conversation = request.body, request.conversation
    yield from openai_checks.check_fields(request, _FIELDS)
    for key in ("tool_choice", "parallel_tool_calls"):
        if body.get("tools") is None and body.get(key) is not None:
            yield "needs_tools", {"key": key}
    if body.get("stream_options") is not None and not conversation.stream:
        yield "needs_stream", {}
    form = object_or_empty(body.get("response_format"))
    yield from openai_checks.check_answer_schema(object_or_empty(form.get("json_schema")))


def _json_is_prompted(request: Checked) -> Iterator[Mistake]:
    wants_json = object_or_empty(request.body.get("response_format")).get("type") == "json_object"
    messages = request.conversation.messages
    if wants_json and not any("json" in message.text.lower() for message in messages):
        yield "json_unprompted", {}


def _for_the_model(request: Checked) -> Iterator[Mistake]:
    body, model = request.body, request.model
    effort = body.get("reasoning_effort")
    if openai_checks.never_reasons(model):
        if effort:
            yield "no_effort", {}
        if body.get("web_search_options") is not None and "search" not in model.tier:
            yield "no_web_search", {}
    if not openai_checks.reasons(model):
        return
    if body.get("max_tokens") is not None:
        yield "max_tokens", {}
    if effort == "minimal" and openai_checks.lacks_minimal_effort(model):
        yield "minimal_effort", {}
    if not openai_checks.is_reasoning(model, effort):
        return
    for key in openai_checks.sampling_set(body):
        name = "temperature" if key == "temperature" else "not_with_this_model"
        yield name, {"path": key, "value": body[key]}
    takes_stop = model.family == "o" and (model.version, model.tier) not in _LACK_STOP
    if body.get("stop") and not takes_stop:
        yield "not_with_this_model", {"path": "stop"}
    has_functions = any(tool.kind == "function" for tool in request.conversation.tools)
    if has_functions and model.is_from("gpt", 5, 4):
        yield "effort_with_tools", {"model": request.conversation.model}


def _messages(request: Checked) -> Iterator[Mistake]:
    messages = request.conversation.messages
    if not messages:
        yield "no_messages", {}
    for at, given in enumerate(request.body["messages"]):
        if type(given.get("content")) is not str:
            yield from _content(given, at, request)
        if given["role"] != "assistant":
            continue
        if given.get("tool_calls") == []:
            yield "no_calls", {"at": at}
        for part, call in enumerate(messages[at].tool_calls):
            if not openai_checks.is_plain_id(call.id):
                yield from openai_checks.check_id(call.id, f"messages[{at}].tool_calls[{part}].id")


def _content(message: Json, at: int, request: Checked) -> Iterator[Mistake]:
    parts = message.get("content")
    if parts is None:
        has_other = message["role"] == "assistant" and any(map(message.get, _INSTEAD_OF_CONTENT))
        if not has_other and message["role"] != "function":
            yield "content_null", {"at": at}
        return
    yield from fields.mistakes_in(parts, _PARTS, ("messages", at, "content"))
    is_deaf = request.model.family in ("gpt", "o") and "audio" not in request.model.tier
    if is_deaf and any(part["type"] == "input_audio" for part in parts):
        yield "no_audio", {"at": at}


RULES = rules.Rules(
    (
        OfSetup(_parameters),
        _json_is_prompted,
        OfSetup(_for_the_model),
        _messages,
        rules.results_follow_calls,
        rules.call_names,
        OfSetup(openai_checks.check_tools),
    ),
    _WORDING,
)
