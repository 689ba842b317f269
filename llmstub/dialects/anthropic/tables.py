"""The fields of a request to Messages, after the request types of Anthropic's SDK."""

from llmstub.dialects.fields import (
    BOOLEAN,
    TEXTS,
    Field,
    array,
    by_type,
    enum,
    holding,
    integer,
    map_of,
    not_null,
    number,
    or_string,
    required,
    string,
)

_TEXT = required(string())
_CACHE_CONTROL = holding(type=required(enum("ephemeral")), ttl=enum("5m", "1h"))
_CITATIONS = holding(enabled=BOOLEAN)


def _cached(**members: Field) -> Field:
    return holding(cache_control=_CACHE_CONTROL, **members)


# The history

_INDEX = required(integer())


def _cited(unit: str, **members: Field) -> Field:
    return holding(cited_text=_TEXT, **{f"start_{unit}": _INDEX, f"end_{unit}": _INDEX}, **members)


_IN_A_DOCUMENT = {"document_index": _INDEX, "document_title": string(), "file_id": string()}
_CITATION = by_type(
    char_location=_cited("char_index", **_IN_A_DOCUMENT),
    page_location=_cited("page_number", **_IN_A_DOCUMENT),
    content_block_location=_cited("block_index", **_IN_A_DOCUMENT),
    search_result_location=_cited(
        "block_index", search_result_index=_INDEX, source=_TEXT, title=string()
    ),
    web_search_result_location=holding(
        cited_text=_TEXT, encrypted_index=_TEXT, url=_TEXT, title=string()
    ),
)
_TEXT_BLOCK = _cached(text=_TEXT, citations=array(_CITATION))
_ELSEWHERE = {"url": holding(url=_TEXT), "file": holding(file_id=_TEXT)}
_IMAGE = _cached(
    source=required(by_type(base64=holding(data=_TEXT), **_ELSEWHERE)),
    transformations=holding(oversized_image=enum("downsize", "error")),
)
_DOCUMENT_SOURCE = by_type(
    base64=holding(data=_TEXT, media_type=required(enum("application/pdf"))),
    text=holding(data=_TEXT, media_type=required(enum("text/plain"))),
    content=holding(content=required(or_string(array(by_type(text=_TEXT_BLOCK, image=_IMAGE))))),
    **_ELSEWHERE,
)
_PARTS = {
    "text": _TEXT_BLOCK,
    "image": _IMAGE,
    "document": _cached(
        source=required(_DOCUMENT_SOURCE), citations=_CITATIONS, context=string(), title=string()
    ),
    "search_result": _cached(
        content=required(array(_TEXT_BLOCK)), source=_TEXT, title=_TEXT, citations=_CITATIONS
    ),
}
_TAB = holding(tab_id=_TEXT, title=_TEXT, url=_TEXT, active=BOOLEAN)
_DOWNLOAD = holding(
    download_id=_TEXT, url=_TEXT, path=string(), error=string(), size_bytes=integer()
)
_BROWSER_CHANGE = by_type(
    tab_opened=holding(tab_id=_TEXT),
    **dict.fromkeys(("download_started", "download_completed", "download_failed"), _DOWNLOAD),
)
_IN_A_RESULT = by_type(
    **_PARTS,
    tool_reference=_cached(tool_name=_TEXT),
    browser_state=_cached(tabs=required(array(_TAB)), state_changes=array(_BROWSER_CHANGE)),
)
_CALLER = holding(tool_id=string())
_BLOCK = by_type(
    **_PARTS,
    thinking=holding(thinking=_TEXT, signature=string()),
    redacted_thinking=holding(data=_TEXT),
    tool_use=_cached(name=string(200, 1), caller=_CALLER, toolset_name=string()),
    tool_result=_cached(
        content=or_string(array(_IN_A_RESULT)),
        is_error=BOOLEAN,
        status=enum("running", "completed", "failed"),
        toolset_name=string(),
    ),
    server_tool_use=_cached(
        id=required(string(pattern="^srvtoolu_[a-zA-Z0-9_]+$")),
        name=_TEXT,
        input=required(holding()),
        caller=_CALLER,
    ),
    container_upload=_cached(file_id=_TEXT),
)
BLOCKS = array(_BLOCK)
SYSTEM = or_string(array(_TEXT_BLOCK))

# Tools and parameters

_SOURCES = by_type(
    **dict.fromkeys(("only", "except"), holding(tools=required(array(holding(name=_TEXT)))))
)
_TOOL = _cached(
    **dict.fromkeys(("allowed_callers", "allowed_domains", "blocked_domains"), TEXTS),
    **dict.fromkeys(("defer_loading", "eager_input_streaming", "strict", "use_cache"), BOOLEAN),
    **dict.fromkeys(("max_characters", "max_content_tokens", "max_uses"), integer()),
    citations=_CITATIONS,
    configs=map_of(holding(defer_loading=BOOLEAN, enabled=BOOLEAN)),
    description=string(),
    input_examples=array(holding()),
    max_wait_seconds=number(),
    response_inclusion=enum("full", "excluded"),
    url_sources=holding(
        client_tool_results=_SOURCES, server_tool_results=_SOURCES, user_input=holding()
    ),
    user_location=holding(
        type=required(enum("approximate")),
        **dict.fromkeys(("city", "country", "region", "timezone"), string()),
    ),
)
# Each of the provider's own tools must have its one name.
_TOOL_TYPES = {
    "bash": ("bash_20250124",),
    "code_execution": tuple(
        f"code_execution_{day}" for day in (20250522, 20250825, 20260120, 20260521)
    ),
    "memory": ("memory_20250818",),
    "str_replace_based_edit_tool": ("text_editor_20250429", "text_editor_20250728"),
    "str_replace_editor": ("text_editor_20250124",),
    "tool_search_tool_bm25": ("tool_search_tool_bm25", "tool_search_tool_bm25_20251119"),
    "tool_search_tool_regex": ("tool_search_tool_regex", "tool_search_tool_regex_20251119"),
    "wait": ("wait_20261101",),
    "web_fetch": tuple(f"web_fetch_{day}" for day in (20250910, 20260209, 20260309, 20260318)),
    "web_search": tuple(f"web_search_{day}" for day in (20250305, 20260209, 20260318)),
}
_NAMED = {
    kind: holding(name=required(enum(name))) for name in _TOOL_TYPES for kind in _TOOL_TYPES[name]
}
_SKILL = holding(skill_id=_TEXT, type=required(enum("anthropic", "custom")), version=string())
PARAMETERS = _cached(
    container=or_string(holding(id=string(), skills=array(_SKILL))),
    diagnostics=holding(previous_message_id=string()),
    inference_geo=string(),
    max_tokens=integer(0),
    metadata=holding(user_id=string()),
    output_config=holding(
        effort=enum("low", "medium", "high", "xhigh", "max"),
        format=holding(type=required(enum("json_schema")), schema=required(holding())),
    ),
    service_tier=enum("auto", "standard_only"),
    speed=enum("standard", "fast"),
    stop_sequences=TEXTS,
    temperature=not_null(number(0, 1)),
    thinking=by_type(
        holding(
            type=required(enum("enabled", "disabled", "adaptive", "between_tools")),
            display=string(),
        ),
        enabled=holding(budget_tokens=required(integer(1024))),
    ),
    tool_choice=by_type(
        holding(
            type=required(enum("auto", "any", "tool", "none")), disable_parallel_tool_use=BOOLEAN
        ),
        tool=holding(name=_TEXT),
    ),
    tools=array(by_type(_TOOL, **_NAMED)),
    top_k=integer(),
    top_p=not_null(number(0, 1)),
)
