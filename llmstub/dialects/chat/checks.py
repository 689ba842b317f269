"""What Chat Completions refuses.

The fields follow its specification. The other rules and their words are from public bug reports and
recorded calls.
"""

from collections.abc import Iterator
from dataclasses import replace

from llmstub.core.conversation import Refusal
from llmstub.dialects import openai_checks, rules
from llmstub.dialects import openai_fields as shared
from llmstub.dialects.fields import (
    BOOLEAN,
    TEXT,
    array,
    by_type,
    enum,
    holding,
    integer,
    or_string,
    required,
    string,
)
from llmstub.dialects.openai_checks import invalid_content, length_facts
from llmstub.dialects.openai_fields import NAMED
from llmstub.dialects.rules import Checked, Mistake, OfSetup, conflict, invalid, unsupported
from llmstub.dialects.shapes import MISSING, Json, object_or_empty

# The fields, as the SDK's request types give them

_PART = by_type(
    shared.ANY_PART,
    text=holding(text=required(TEXT)),
    file=holding(file=required(holding(**shared.FILE))),
    image_url=holding(image_url=required(holding(url=required(TEXT), detail=shared.DETAIL))),
    input_audio=holding(
        input_audio=required(holding(data=required(TEXT), format=required(enum("wav", "mp3"))))
    ),
)
_CALL = by_type(custom=holding(custom=required(holding(name=required(TEXT), input=required(TEXT)))))

_ANY_MESSAGE = holding(
    audio=holding(id=required(TEXT)),
    content=or_string(array(_PART)),
    function_call=holding(name=required(TEXT), arguments=required(TEXT)),
    name=TEXT,
    refusal=TEXT,
)
_SPEAKER = holding(name=string(pattern=r"^[^\s<|\\/>]+$"))
_MESSAGE = replace(_ANY_MESSAGE, tag="role", variants={"user": _SPEAKER, "assistant": _SPEAKER})

_CUSTOM_TOOL = holding(
    name=required(TEXT),
    description=TEXT,
    format=by_type(grammar=holding(grammar=required(shared.GRAMMAR))),
)
_FUNCTION = holding(name=required(TEXT), **shared.FUNCTION)
_TYPED = holding(type=required(TEXT))
_TOOL_CHOICE = by_type(
    _TYPED,
    function=holding(function=required(NAMED)),
    custom=holding(custom=required(NAMED)),
    allowed_tools=holding(allowed_tools=required(shared.ALLOWED_TOOLS)),
)

_PARAMETERS = holding(
    **shared.FIELDS,
    audio=holding(
        format=required(enum("wav", "aac", "mp3", "flac", "opus", "pcm16")),
        voice=required(or_string(holding(id=required(TEXT)))),
    ),
    function_call=replace(or_string(NAMED), values=("none", "auto")),
    functions=array(_FUNCTION, longest=128),
    logit_bias=shared.BIAS,
    logprobs=BOOLEAN,
    max_completion_tokens=integer(1),
    max_tokens=integer(1),
    modalities=array(enum("text", "audio")),
    prediction=holding(content=required(or_string(array(_PART)))),
    reasoning_effort=shared.EFFORT,
    response_format=by_type(
        holding(type=required(enum("json_object", "json_schema", "text"))),
        json_schema=holding(json_schema=required(holding(**shared.ANSWER_SCHEMA))),
    ),
    seed=integer(),
    stop=shared.STOP,
    tool_choice=replace(_TOOL_CHOICE, types=(str, dict), values=shared.TOOL_CHOICES),
    tools=array(
        by_type(
            _TYPED,
            function=holding(function=_FUNCTION),
            custom=holding(custom=required(_CUSTOM_TOOL)),
        )
    ),
    verbosity=shared.LEVEL,
    web_search_options=holding(
        search_context_size=shared.LEVEL,
        user_location=holding(approximate=required(shared.LOCATION)),
    ),
)


# The further rules, and the words for each mistake

_MOST_CALLS = 128
_ONLY_IN_RESPONSES = ("input", "max_output_tokens", "reasoning", "text")
# The parser has checked a message that has no parts and none of these.
_RARE_KEYS = ("audio", "function_call", "name", "refusal")
_PARTS_OF_OTHER_APIS = (
    *("input_text", "input_image", "input_file", "output_text", "reasoning"),
    *("image", "document", "thinking", "tool_use", "tool_result"),
)
_INSTEAD_OF_CONTENT = ("tool_calls", "function_call", "refusal", "audio")
_EMPTY = "empty array. Expected an array with minimum length 1, but got an empty array instead."

WORDING = {
    **openai_checks.wording("tools[{at}].function", "response_format"),
    **openai_checks.media_wording(
        "Invalid image URL:",
        "an application/pdf MIME type (e.g. 'data:application/pdf;base64,SGVsbG8sIFdvcmxkIQ==')",
    ),
    "image_format": invalid_content(
        "You uploaded an unsupported image. Please make sure your image has of one the following "
        "formats: ['png', 'jpeg', 'gif', 'webp'].",
        "invalid_image_format",
    ),
    "image_misplaced": invalid_content(
        "Invalid '{path}'. Image URLs are only allowed for messages with role 'user', but this "
        "message with role '{role}' contains an image URL."
    ),
    "file_unnamed": Refusal(
        "parameter_missing",
        MISSING.format(path="{path}.file_id"),
        "{path}.file_id",
        "missing_required_parameter",
    ),
    "part_of_other_api": invalid_content(
        "Invalid value: '{kind}'. Supported values are: 'text', 'image_url', 'input_audio', "
        "'refusal', 'audio', and 'file'."
    ),
    "choice_unknown": invalid(
        "Invalid value for 'function_call': no function named '{name}' was specified in the "
        "'functions' parameter.",
        "function_call",
    ),
    "needs_logprobs": conflict(
        "The 'top_logprobs' parameter is only allowed when 'logprobs' is enabled.", "top_logprobs"
    ),
    "two_limits": conflict(
        "Setting 'max_tokens' and 'max_completion_tokens' at the same time is not supported.",
        "max_tokens",
        "invalid_parameter_combination",
    ),
    "limit_too_large": invalid(
        "max_tokens is too large: {value}. This model supports at most {most} completion tokens, "
        "whereas you provided {value}.",
        "max_tokens",
        "invalid_value",
    ),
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
        "too_many_tools", openai_checks.TOO_LONG, "tools", "array_above_max_length"
    ),
    "call_name_invalid": openai_checks.invalid_name(
        "messages[{at}].tool_calls[{part}].function.name"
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
    "no_audio": invalid_content(
        "Invalid '{path}'. Content blocks are expected to be either text or image_url type."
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
    "effort": unsupported(
        "Unsupported value: 'reasoning_effort' does not support '{value}' with this model. "
        "Supported values are: {known}.",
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
    "no_such_format": unsupported(
        "Invalid parameter: 'response_format' of type '{kind}' is not supported with this model.",
        "response_format",
    ),
    "no_web_search": unsupported(
        "Web search options not supported with this model.", "web_search_options"
    ),
}


# Of the o-models, these take no stop sequence.
_LACK_STOP = (((3, 0), ""), ((4, 0), "mini"))
# By the start of a model's name.
_LONGEST_ANSWERS = {"gpt-4o": 16_384, "gpt-4.1": 32_768}


def parameters(request: Checked) -> Iterator[Mistake]:
    body, conversation = request.body, request.conversation
    yield from openai_checks.check_fields(request, _PARAMETERS)
    for key in ("tool_choice", "parallel_tool_calls"):
        if body.get("tools") is None and body.get(key) is not None:
            yield "needs_tools", {"key": key}
    if body.get("stream_options") is not None and not conversation.stream:
        yield "needs_stream", {}
    form = object_or_empty(body.get("response_format"))
    yield from openai_checks.check_format(request, form)
    yield from openai_checks.check_answer_schema(object_or_empty(form.get("json_schema")))


def _combinations(request: Checked) -> Iterator[Mistake]:
    body, conversation = request.body, request.conversation
    if not openai_checks.is_openai(request.model):
        return
    for key in filter(body.get, _ONLY_IN_RESPONSES):
        yield "unknown", {"path": key}
    if body.get("top_logprobs") and not body.get("logprobs"):
        yield "needs_logprobs", {}
    if body.get("max_tokens") and body.get("max_completion_tokens"):
        yield "two_limits", {}
    limit = conversation.demands.max_tokens or 0
    for start, most in _LONGEST_ANSWERS.items():
        is_usual = request.model.tier in ("", "mini", "nano")
        if conversation.model.startswith(start) and is_usual and limit > most:
            yield "limit_too_large", {"value": limit, "most": most}
    if object_or_empty(body.get("tool_choice")).get("type") == "function" and conversation.tools:
        for name in conversation.demands.allowed_tools:
            if not conversation.offers(name):
                yield "choice_unknown", {"name": name}


def json_is_prompted(request: Checked) -> Iterator[Mistake]:
    wants_json = object_or_empty(request.body.get("response_format")).get("type") == "json_object"
    texts = (message.text.lower() for message in request.conversation.messages)
    if wants_json and not any("json" in text for text in texts):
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
    if known := openai_checks.lacks_effort(model, effort):
        yield "effort", {"value": effort, "known": known}
    if not openai_checks.is_reasoning(model, effort):
        return
    for key in openai_checks.sampling_set(body):
        name = "temperature" if key == "temperature" else "not_with_this_model"
        yield name, {"path": key, "value": body[key]}
    for key in filter(body.get, ("logit_bias", "logprobs", "prediction")):
        yield "not_with_this_model", {"path": key}
    takes_stop = model.family == "o" and (model.version, model.tier) not in _LACK_STOP
    if body.get("stop") and not takes_stop:
        yield "not_with_this_model", {"path": "stop"}
    has_functions = any(tool.kind == "function" for tool in request.conversation.tools)
    if has_functions and model.is_from("gpt", 5, 4):
        yield "effort_with_tools", {"model": request.conversation.model}


def messages(request: Checked) -> Iterator[Mistake]:
    if not request.conversation.messages:
        yield "no_messages", {}
    for at, given in enumerate(request.body["messages"][request.passed :], request.passed):
        content = given.get("content")
        if type(content) is not str:
            yield from _content(given, at, request)
        elif len(content) > openai_checks.LONGEST_CONTENT:
            yield from openai_checks.check_length(request, content, f"messages[{at}].content")
        if type(content) is list or any(map(given.get, _RARE_KEYS)):
            yield from openai_checks.check_shape(request, given, _MESSAGE, "messages", at)
        if given["role"] == "assistant" and given.get("tool_calls") is not None:
            yield from _calls(request, at)


def _calls(request: Checked, at: int) -> Iterator[Mistake]:
    calls = request.conversation.messages[at].tool_calls
    if not calls:
        yield "no_calls", {"at": at}
    elif len(calls) > _MOST_CALLS and not openai_checks.is_foreign(request):
        yield "too_long", length_facts(calls, _MOST_CALLS, f"messages[{at}].tool_calls")
    for part, given in enumerate(request.body["messages"][at]["tool_calls"]):
        call = calls[part]
        if not 0 < len(call.id) <= openai_checks.LONGEST_ID:
            yield from openai_checks.check_id(call.id, f"messages[{at}].tool_calls[{part}].id")
        if call.kind != "function":
            place = "messages", at, "tool_calls", part
            yield from openai_checks.check_shape(request, given, _CALL, *place)
        elif type(given["function"]["arguments"]) is not str:
            path = f"messages[{at}].tool_calls[{part}].function.arguments"
            yield "wrong_type", {"path": path, "wanted": "a string", "got": "an object"}


def _content(message: Json, at: int, request: Checked) -> Iterator[Mistake]:
    parts, role = message.get("content"), message["role"]
    if parts is None:
        has_other = role == "assistant" and any(map(message.get, _INSTEAD_OF_CONTENT))
        if not has_other and role != "function":
            yield "content_null", {"at": at}
        return
    if openai_checks.is_foreign(request):
        return
    for index, part in enumerate(parts):
        if part["type"] != "text":
            yield from _part(part, f"messages[{at}].content[{index}]", request)
        if (
            part["type"] == "image_url"
            and role != "user"
            and openai_checks.never_reasons(request.model)
        ):
            yield "image_misplaced", {"path": f"messages[{at}]", "role": role}
        is_deaf = part["type"] == "input_audio" and "audio" not in request.model.tier
        if is_deaf and openai_checks.is_openai(request.model):
            yield "no_audio", {"path": f"messages[{at}]"}


def _part(part: Json, path: str, request: Checked) -> Iterator[Mistake]:
    kind = part["type"]
    if kind == "image_url":
        url = object_or_empty(part.get("image_url")).get("url")
        for name, facts in openai_checks.check_image(url, f"{path}.image_url.url"):
            if name == "image_no_url":
                yield "image_data", facts | {"got": "a value without the 'data:' prefix"}
            else:
                yield name, facts
    elif kind == "file":
        yield from openai_checks.check_file(object_or_empty(part.get("file")), f"{path}.file")
    elif kind in _PARTS_OF_OTHER_APIS and openai_checks.is_openai(request.model):
        yield "part_of_other_api", {"path": f"{path}.type", "kind": kind}


RULES = rules.Rules(
    (
        OfSetup(parameters),
        json_is_prompted,
        OfSetup(_for_the_model),
        OfSetup(_combinations),
        messages,
        rules.results_follow_calls,
        rules.call_names,
        OfSetup(openai_checks.check_tools),
    ),
    WORDING,
)
