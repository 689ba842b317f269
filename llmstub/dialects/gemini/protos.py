"""The fields of Gemini's messages, as its JSON mapping of protocol buffers reads them.

That takes a number or a boolean as a text too, a value of an enum in any case or by its number, and
one value where it wants a list.
"""

from llmstub.dialects.fields import (
    BOOLEAN,
    OBJECT,
    TEXT,
    Field,
    holding,
    integer,
    map_of,
    number,
    or_string,
)


class _InAnyCase(tuple[str, ...]):
    def __contains__(self, value: object) -> bool:
        return super().__contains__(str(value).upper())


def _enum(names: str, prefix: str = "") -> Field:
    return Field((str, int), values=_InAnyCase(prefix + name for name in names.split()))


def _repeated(item: Field, longest: int | None = None) -> Field:
    return Field((list, *item.types), most=longest, values=item.values, item=item)


def _all(shape: Field, names: str) -> dict[str, Field]:
    return dict.fromkeys(names.split(), shape)


_TEXTS = _repeated(TEXT)
_FLAG, _COUNT, _NUMBER = or_string(BOOLEAN), or_string(integer()), or_string(number())

# A part, and what a function's result may hold beside its response

_RESOLUTION = _enum("UNSPECIFIED LOW MEDIUM HIGH ULTRA_HIGH", "MEDIA_RESOLUTION_")
_SPAN = _all(TEXT, "start_offset end_offset")


def _layers(names: str) -> Field:
    return _repeated(_enum(f"CONTENT_LAYER_UNSPECIFIED {names}"))


_MEDIA = {
    "inline_data": holding(**_all(TEXT, "data mime_type display_name")),
    "file_data": holding(**_all(TEXT, "file_uri mime_type display_name")),
    "media_resolution": holding(level=_RESOLUTION, num_tokens=_COUNT),
    "media_processing": _enum("MEDIA_PROCESSING_UNSPECIFIED STATIC AGENTIC AUTO"),
    "video_metadata": holding(
        **_SPAN, fps=_NUMBER, content_layers=_layers("FRAMES AUDIO TRANSCRIPT")
    ),
    "audio_metadata": holding(**_SPAN),
    "document_metadata": holding(
        start_page=_COUNT, end_page=_COUNT, content_layers=_layers("PAGE_IMAGE PAGE_TEXT")
    ),
    "spreadsheet_metadata": holding(
        visible_cells=TEXT, sheet_index=_COUNT, content_layers=_layers("DATA FORMULAS VISUAL")
    ),
}
PART = holding(
    **_MEDIA,
    **_all(TEXT, "text thought_signature"),
    **_all(OBJECT, "executable_code code_execution_result tool_call tool_response"),
    **_all(OBJECT, "part_metadata audio_transcription"),
    thought=_FLAG,
    function_call=holding(id=TEXT, name=TEXT, args=OBJECT, will_continue=_FLAG),
    function_response=holding(
        **_all(TEXT, "id name"),
        response=OBJECT,
        parts=Field((list, dict)),
        will_continue=_FLAG,
        scheduling=_enum("SCHEDULING_UNSPECIFIED SILENT WHEN_IDLE INTERRUPT"),
    ),
    speech_metadata=holding(**_all(TEXT, "speaker style")),
    image_metadata=holding(reference_type=_enum("REFERENCE_TYPE_UNSPECIFIED BASE_IMAGE MASK")),
)

# Tools. A schema's own schemas are checked one by one.

SCHEMA = holding(
    **_all(TEXT, "title description format pattern ref"),
    **_all(_TEXTS, "enum required property_ordering"),
    **_all(_COUNT, "min_items max_items min_length max_length min_properties max_properties"),
    **_all(_NUMBER, "minimum maximum"),
    **_all(map_of(OBJECT), "properties defs"),
    type=_enum("TYPE_UNSPECIFIED STRING NUMBER INTEGER BOOLEAN ARRAY OBJECT NULL"),
    nullable=_FLAG,
    items=OBJECT,
    any_of=Field((list,), item=OBJECT),
)
DECLARATION = holding(
    **_all(OBJECT, "parameters response"),
    description=TEXT,
    behavior=_enum("UNSPECIFIED BLOCKING NON_BLOCKING"),
)
TOOL = holding(
    **_all(OBJECT, "google_search google_search_retrieval google_maps url_context file_search"),
    **_all(OBJECT, "code_execution computer_use retrieval"),
    **_all(OBJECT, "enterprise_web_search parallel_ai_search exa_ai_search"),
    mcp_servers=Field((list, dict)),
)

# The rest of a request

_PRIORITIES = "PRIORITIZE_QUALITY BALANCED PRIORITIZE_COST"
_HARMS = "HARASSMENT HATE_SPEECH SEXUALLY_EXPLICIT DANGEROUS_CONTENT CIVIC_INTEGRITY JAILBREAK"
_IMAGE_HARMS = "IMAGE_HATE IMAGE_DANGEROUS_CONTENT IMAGE_HARASSMENT IMAGE_SEXUALLY_EXPLICIT"
SAFETY_SETTING = holding(
    category=_enum(f"UNSPECIFIED {_HARMS} {_IMAGE_HARMS}", "HARM_CATEGORY_"),
    method=_enum("HARM_BLOCK_METHOD_UNSPECIFIED SEVERITY PROBABILITY"),
    threshold=_enum(
        "HARM_BLOCK_THRESHOLD_UNSPECIFIED BLOCK_LOW_AND_ABOVE BLOCK_MEDIUM_AND_ABOVE "
        "BLOCK_ONLY_HIGH BLOCK_NONE OFF"
    ),
)
RESPONSE_FORMAT = holding(
    **_all(OBJECT, "audio image video"), text=holding(mime_type=Field((str, int)))
)
REQUEST = holding(
    generation_config=holding(
        **_all(_FLAG, "response_logprobs audio_timestamp enable_affective_dialog"),
        **_all(OBJECT, "response_schema speech_config image_config audio_transcription_config"),
        translation_config=OBJECT,
        response_format=Field((list, dict)),
        routing_config=holding(
            auto_mode=holding(model_routing_preference=_enum(f"UNKNOWN {_PRIORITIES}")),
            manual_mode=holding(model_name=TEXT),
        ),
        model_selection_config=holding(
            feature_selection_preference=_enum(
                f"FEATURE_SELECTION_PREFERENCE_UNSPECIFIED {_PRIORITIES}"
            )
        ),
        **_all(or_string(number(-2.0, 2.0)), "presence_penalty frequency_penalty"),
        enable_enhanced_civic_answers=_FLAG,
        logprobs=or_string(integer(0, 20)),
        max_output_tokens=or_string(integer(0)),
        media_resolution=_RESOLUTION,
        response_mime_type=TEXT,
        response_modalities=_repeated(_enum("MODALITY_UNSPECIFIED TEXT IMAGE AUDIO VIDEO")),
        seed=_COUNT,
        stop_sequences=_repeated(TEXT, longest=5),
        temperature=or_string(number(0.0, 2.0)),
        thinking_config=holding(
            include_thoughts=_FLAG,
            thinking_budget=or_string(integer(-1, 65535)),
            thinking_level=_enum("THINKING_LEVEL_UNSPECIFIED MINIMAL LOW MEDIUM HIGH XHIGH"),
        ),
        top_k=_NUMBER,
        top_p=or_string(number(0.0, 1.0)),
    ),
    tool_config=holding(
        function_calling_config=holding(
            mode=_enum("MODE_UNSPECIFIED AUTO ANY NONE VALIDATED"),
            allowed_function_names=_TEXTS,
            stream_function_call_arguments=_FLAG,
        ),
        retrieval_config=holding(
            lat_lng=holding(latitude=_NUMBER, longitude=_NUMBER), language_code=TEXT
        ),
        include_server_side_tool_invocations=_FLAG,
    ),
    safety_settings=Field((list, dict)),
    system_instruction=holding(role=TEXT),
    cached_content=TEXT,
    labels=map_of(TEXT),
)

# Gemini refuses every name that it lacks. These are the ones that come from other APIs and from
# JSON Schema; any other may be newer than this table.

NOT_IN_REQUEST = (
    "messages",
    "stream",
    "stream_options",
    "temperature",
    "max_tokens",
    "tool_choice",
)
NOT_IN_CONFIG = ("max_tokens", "stop", "reasoning_effort", "thinkingBudget", "thinking_budget")
NOT_IN_CONTENT = ("content", "tool_calls", "tool_call_id")
NOT_IN_PART = ("type", "image_url")
NOT_IN_TOOL = ("function", "input_schema", "parameters")
NOT_IN_DECLARATION = ("strict", "input_schema", "inputSchema", "type")
NOT_IN_SCHEMA = (
    *("$schema", "$id", "$comment", "const", "examples", "deprecated", "readOnly", "writeOnly"),
    *("exclusiveMinimum", "exclusiveMaximum", "multipleOf", "uniqueItems", "contentEncoding"),
    *("propertyNames", "patternProperties", "unevaluatedProperties", "if", "then", "else"),
)
ONLY_IN_VERTEX_SCHEMA = ("additionalProperties", "$ref", "$defs", "definitions", "ref", "defs")
