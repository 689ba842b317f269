"""The shapes that OpenAI's APIs share, as the SDK's request types give them."""

from llmstub.dialects.fields import (
    BOOLEAN,
    OBJECT,
    TEXT,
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

NAMED = holding(name=required(TEXT))
EFFORT = enum("none", "minimal", "low", "medium", "high", "xhigh", "max")
LEVEL = enum("low", "medium", "high")
DETAIL = enum("auto", "low", "high", "original")
TOOL_CHOICES = ("none", "auto", "required")
STOP = or_string(array(TEXT, longest=4))
BIAS = map_of(number(-100, 100))

FUNCTION = {"description": TEXT, "parameters": OBJECT, "strict": BOOLEAN}
GRAMMAR = holding(definition=required(TEXT), syntax=required(enum("lark", "regex")))
ALLOWED_TOOLS = holding(mode=required(enum("auto", "required")), tools=required(array(OBJECT)))
ANSWER_SCHEMA = {
    "name": required(string(pattern="^[a-zA-Z0-9_-]+$")),
    "description": TEXT,
    "schema": OBJECT,
    "strict": BOOLEAN,
}
LOCATION = holding(city=TEXT, country=TEXT, region=TEXT, timezone=TEXT)
FILE = {"file_data": TEXT, "file_id": TEXT, "filename": TEXT}

_TTL = enum("30m", "12h")
# A part of any type may mark the end of what is to be cached.
ANY_PART = holding(prompt_cache_breakpoint=holding(mode=required(enum("explicit")), ttl=_TTL))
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
