"""The fields of a request to the Responses API, as the SDK's request types give them."""

from dataclasses import replace

from llmstub.dialects import openai_fields as shared
from llmstub.dialects.fields import (
    ANYTHING,
    BOOLEAN,
    OBJECT,
    TEXT,
    TEXTS,
    Field,
    array,
    by_type,
    enum,
    holding,
    integer,
    map_of,
    number,
    or_string,
    required,
)
from llmstub.dialects.openai_fields import EFFORT, LEVEL, NAMED

# Tools

_EXECUTION = enum("server", "client")
_NETWORK = by_type(
    allowlist=holding(
        allowed_domains=required(TEXTS),
        domain_secrets=array(holding(domain=TEXT, name=TEXT, value=TEXT)),
    )
)
_SKILL_SOURCE = holding(data=TEXT, media_type=enum("application/zip"))
_SKILL = holding(
    description=TEXT, name=TEXT, path=TEXT, skill_id=TEXT, source=_SKILL_SOURCE, version=TEXT
)
_CONTAINER = holding(
    container_id=TEXT,
    file_ids=TEXTS,
    memory_limit=enum("1g", "4g", "16g", "64g"),
    network_policy=_NETWORK,
    skills=array(_SKILL),
)
_MCP_FILTER = holding(read_only=BOOLEAN, tool_names=TEXTS)
_CONNECTORS = (
    *("dropbox", "gmail", "googlecalendar", "googledrive", "microsoftteams"),
    *("outlookcalendar", "outlookemail", "sharepoint"),
)
_WEB_SEARCH = holding(
    external_web_access=BOOLEAN,
    filters=holding(allowed_domains=TEXTS),
    image_settings=holding(caption=BOOLEAN, max_results=integer()),
    search_content_types=array(enum("text", "image")),
    search_context_size=LEVEL,
    user_location=shared.LOCATION,
)
_COMPARED = Field((str, int, float, bool, list), item=Field((str, int, float)))
_TOOL_KINDS = {
    "code_interpreter": holding(container=required(or_string(_CONTAINER))),
    "computer_use_preview": holding(
        display_height=required(integer()),
        display_width=required(integer()),
        environment=required(enum("windows", "mac", "linux", "ubuntu", "browser")),
    ),
    "custom": holding(name=required(TEXT), format=by_type(grammar=shared.GRAMMAR)),
    "file_search": holding(
        filters=holding(key=TEXT, value=_COMPARED, filters=array()),
        max_num_results=integer(1, 50),
        ranking_options=holding(
            hybrid_search=holding(embedding_weight=number(), text_weight=number()),
            ranker=enum("auto", "default-2024-11-15"),
            score_threshold=number(0, 1),
        ),
        vector_store_ids=required(TEXTS),
    ),
    "function": holding(name=required(TEXT), output_schema=OBJECT, **shared.FUNCTION),
    "image_generation": holding(
        action=enum("generate", "edit", "auto"),
        background=enum("transparent", "opaque", "auto"),
        complexity=LEVEL,
        frame_count=integer(),
        frame_duration_ms=integer(),
        input_fidelity=enum("high", "low"),
        input_image_mask=holding(file_id=TEXT, image_url=TEXT),
        model=TEXT,
        moderation=enum("auto", "low"),
        output_compression=integer(),
        output_format=enum("png", "webp", "jpeg", "gif", "svg"),
        partial_images=integer(0, 3),
        quality=enum("low", "medium", "high", "xhigh", "max", "auto"),
        size=TEXT,
        svg=holding(model=TEXT, reasoning=holding(effort=EFFORT)),
    ),
    "mcp": holding(
        allowed_tools=Field((list, dict), members=_MCP_FILTER.members, item=TEXT),
        authorization=TEXT,
        connector_id=enum(*(f"connector_{name}" for name in _CONNECTORS)),
        headers=map_of(TEXT),
        require_approval=Field(
            (str, dict),
            values=("always", "never"),
            members={"always": _MCP_FILTER, "never": _MCP_FILTER},
        ),
        server_description=TEXT,
        server_label=required(TEXT),
        server_url=TEXT,
        tunnel_id=TEXT,
    ),
    "shell": holding(environment=_CONTAINER),
    "tool_search": holding(execution=_EXECUTION),
    "video_read": holding(execution=_EXECUTION),
    "web_search": _WEB_SEARCH,
    "web_search_2025_08_26": _WEB_SEARCH,
    "web_search_preview": _WEB_SEARCH,
    "web_search_preview_2025_03_11": _WEB_SEARCH,
}
_TOOL = Field(
    (dict,),
    members={
        "allowed_callers": array(enum("direct", "programmatic")),
        "async": BOOLEAN,
        "defer_loading": BOOLEAN,
        "description": TEXT,
    },
    variants=_TOOL_KINDS,
)
_TOOLS = array(_TOOL)
_TOOL_KINDS["namespace"] = holding(name=required(TEXT), tools=required(_TOOLS))

# Settings that an item can change too

_SUMMARY = enum("auto", "concise", "detailed")
_REASONING = holding(
    context=enum("auto", "current_turn", "all_turns"),
    effort=EFFORT,
    experimental=holding(persistent=holding(deadline=enum("24h"))),
    generate_summary=_SUMMARY,
    mode=TEXT,
    summary=_SUMMARY,
)
_TEXT_SETTINGS = holding(
    verbosity=LEVEL,
    format=by_type(
        holding(type=required(enum("text", "json_object", "json_schema"))),
        json_schema=holding(**shared.ANSWER_SCHEMA | {"schema": required(OBJECT)}),
    ),
)

# Items

_IMAGE = holding(detail=shared.DETAIL, file_id=TEXT, image_url=TEXT)
_PART = by_type(
    shared.ANY_PART,
    input_audio=holding(audio_url=TEXT, file_id=TEXT, format=holding(sample_rate=integer())),
    input_file=holding(detail=enum("auto", "low", "high"), file_url=TEXT, **shared.FILE),
    input_image=_IMAGE,
    input_text=holding(text=required(TEXT)),
    input_video_reference=holding(execution=_EXECUTION, file_id=TEXT, video_id=TEXT),
    output_text=holding(annotations=array(OBJECT), logprobs=array(OBJECT)),
)
_CONTENT = Field((str, list), item=_PART)
_STATUS = enum("in_progress", "completed", "incomplete")
_CALL = {
    "async": BOOLEAN,
    "call_id": TEXT,
    "caller": holding(caller_id=TEXT),
    "name": TEXT,
    "namespace": TEXT,
    "status": _STATUS,
}
_TEXT_PARTS = array(holding(text=required(TEXT)))
_TOOL_REFERENCE = holding(name=TEXT, namespace=TEXT, server_label=TEXT)
_TOOL_CHANGES = array(holding(definition=_TOOL, reference=_TOOL_REFERENCE))
_SHELL_RUN = holding(outcome=required(holding(exit_code=integer())), stderr=TEXT, stdout=TEXT)

ITEMS = {
    "additional_tools": holding(role=enum("developer"), tools=_TOOLS),
    "apply_patch_call": holding(**_CALL, operation=OBJECT),
    "apply_patch_call_output": holding(
        **_CALL | {"status": required(enum("completed", "failed"))}, output=TEXT
    ),
    "compaction": holding(encrypted_content=required(TEXT)),
    "computer_call_output": holding(
        **_CALL,
        acknowledged_safety_checks=array(holding(id=required(TEXT), code=TEXT, message=TEXT)),
        output=required(_IMAGE),
    ),
    "configuration_update": holding(
        reasoning=_REASONING,
        text=_TEXT_SETTINGS,
        tools=holding(add=_TOOL_CHANGES, remove=array(_TOOL_REFERENCE), replace=_TOOL_CHANGES),
    ),
    "custom_tool_call": holding(**_CALL),
    "custom_tool_call_output": holding(**_CALL, output=required(_CONTENT)),
    "function_call": holding(**_CALL),
    "function_call_output": holding(**_CALL, output=required(_CONTENT)),
    "local_shell_call": holding(**_CALL, action=OBJECT),
    "local_shell_call_output": holding(**_CALL, output=required(ANYTHING)),
    "mcp_approval_response": holding(
        approval_request_id=required(TEXT), approve=required(BOOLEAN), reason=TEXT
    ),
    "message": holding(
        content=required(_CONTENT), phase=enum("commentary", "final_answer"), status=_STATUS
    ),
    "reasoning": holding(
        content=_TEXT_PARTS, encrypted_content=TEXT, status=_STATUS, summary=required(_TEXT_PARTS)
    ),
    "shell_call": holding(**_CALL, action=OBJECT, environment=_CONTAINER),
    "shell_call_output": holding(
        **_CALL, max_output_length=integer(), output=required(array(_SHELL_RUN))
    ),
    "tool_search_call": holding(**_CALL, execution=_EXECUTION),
    "tool_search_output": holding(**_CALL, execution=_EXECUTION, tools=_TOOLS),
}

# The request, without its history

_TOOL_CHOICE = by_type(
    allowed_tools=shared.ALLOWED_TOOLS,
    custom=NAMED,
    function=NAMED,
    mcp=holding(name=TEXT, server_label=required(TEXT)),
)
_INCLUDABLE = enum(
    *("file_search_call.results", "web_search_call.results", "web_search_call.action.sources"),
    *("message.input_image.image_url", "computer_call_output.output.image_url"),
    *("code_interpreter_call.outputs", "reasoning.encrypted_content"),
    "message.output_text.logprobs",
)

PARAMETERS = holding(
    **shared.FIELDS,
    access_programs=holding(cyber=enum("standard", "daybreak_blue", "daybreak_red")),
    background=BOOLEAN,
    background_options=holding(completion_window=enum("soonest", "2h", "8h"), continuation_id=TEXT),
    context_management=array(holding(type=required(TEXT), compact_threshold=integer())),
    conversation=or_string(holding(id=required(TEXT))),
    image=holding(context_compression=enum("auto", "enabled", "disabled")),
    include=array(_INCLUDABLE),
    max_output_tokens=integer(16),
    max_tool_calls=integer(),
    prompt=holding(id=required(TEXT), variables=map_of(or_string(_PART)), version=TEXT),
    reasoning=_REASONING,
    storage_routing=holding(routing_key=TEXT),
    text=_TEXT_SETTINGS,
    tool_choice=replace(_TOOL_CHOICE, types=(str, dict), values=shared.TOOL_CHOICES),
    tools=_TOOLS,
    truncation=enum("auto", "disabled"),
)
