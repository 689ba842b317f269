"""The fields of a request to Chat Completions, as the SDK's request types give them."""

from dataclasses import replace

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
from llmstub.dialects.openai_fields import NAMED

_PART = by_type(
    shared.ANY_PART,
    text=holding(text=required(TEXT)),
    file=holding(file=required(holding(**shared.FILE))),
    image_url=holding(image_url=required(holding(url=required(TEXT), detail=shared.DETAIL))),
    input_audio=holding(
        input_audio=required(holding(data=required(TEXT), format=required(enum("wav", "mp3"))))
    ),
)
CALL = by_type(custom=holding(custom=required(holding(name=required(TEXT), input=required(TEXT)))))

_ANY_MESSAGE = holding(
    audio=holding(id=required(TEXT)),
    content=or_string(array(_PART)),
    function_call=holding(name=required(TEXT), arguments=required(TEXT)),
    name=TEXT,
    refusal=TEXT,
)
_SPEAKER = holding(name=string(pattern=r"^[^\s<|\\/>]+$"))
MESSAGE = replace(_ANY_MESSAGE, tag="role", variants={"user": _SPEAKER, "assistant": _SPEAKER})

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

PARAMETERS = holding(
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
