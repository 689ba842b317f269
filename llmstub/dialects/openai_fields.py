"""The shapes that OpenAI's APIs share, as the SDK's request types give them."""

from llmstub.dialects.fields import (
    BOOLEAN,
    Field,
    array,
    enum,
    holding,
    integer,
    map_of,
    number,
    or_string,
    required,
    string,
)

TEXT = string()
TEXTS = array(TEXT)
NAMED = holding(name=required(TEXT))
EFFORT = enum("none", "minimal", "low", "medium", "high", "xhigh", "max")
LEVEL = enum("low", "medium", "high")
DETAIL = enum("auto", "low", "high", "original")
TOOL_CHOICES = ("none", "auto", "required")
STOP = or_string(array(TEXT, longest=4))
BIAS = map_of(number(-100, 100))

FUNCTION = {"description": TEXT, "parameters": holding(), "strict": BOOLEAN}
GRAMMAR = holding(definition=required(TEXT), syntax=required(enum("lark", "regex")))
ALLOWED_TOOLS = holding(mode=required(enum("auto", "required")), tools=required(array(holding())))
ANSWER_SCHEMA = {
    "name": required(string(pattern="^[a-zA-Z0-9_-]+$")),
    "description": TEXT,
    "schema": holding(),
    "strict": BOOLEAN,
}
LOCATION = holding(city=TEXT, country=TEXT, region=TEXT, timezone=TEXT)
FILE = {"file_data": TEXT, "file_id": TEXT, "filename": TEXT}

_TTL = enum("30m", "12h")
_POLICY = holding(mode=required(enum("score", "block")))

FIELDS = {
    "frequency_penalty": number(-2, 2),
    "metadata": map_of(string(longest=512), longest=16),
    "moderation": holding(model=required(TEXT), policy=holding(input=_POLICY, output=_POLICY)),
    "parallel_tool_calls": BOOLEAN,
    "presence_penalty": number(-2, 2),
    "prompt_cache_key": string(longest=64),
    "prompt_cache_options": holding(
        comparison_response_id=TEXT, mode=enum("implicit", "explicit"), prewarm=BOOLEAN, ttl=_TTL
    ),
    "prompt_cache_retention": enum("in_memory", "in-memory", "24h"),
    "safety_identifier": string(longest=64),
    "service_tier": enum("auto", "default", "flex", "scale", "priority", "fast", "ultrafast"),
    "store": BOOLEAN,
    "stream_options": holding(include_usage=BOOLEAN, include_obfuscation=BOOLEAN),
    "temperature": number(0, 2),
    "top_logprobs": integer(0, 20),
    "top_p": number(0, 1),
    "user": TEXT,
}


def part(**variants: Field) -> Field:
    """A part of some content. One of any type may mark the end of what is to be cached."""
    mark = holding(mode=required(enum("explicit")), ttl=_TTL)
    return Field((dict,), members={"prompt_cache_breakpoint": mark}, variants=variants)


def typed(kind: Field, **variants: Field) -> Field:
    """An object that must say its type."""
    return Field((dict,), members={"type": required(kind)}, variants=variants)
