"""Gemini's words for each mistake, from public bug reports.

Its messages name fields in snake_case, however the request spelt them.
"""

from llmstub.core.conversation import Refusal
from llmstub.dialects.rules import conflict, invalid, unsupported

_REQUEST = "* GenerateContentRequest."
_UNKNOWN_NAME = "Invalid JSON payload received. Unknown name \"{key}\" at '{path}': "
_NO_FIELD = _UNKNOWN_NAME + "Cannot find field."
_AT = "Invalid value at '{path}', {value}"
_ON_VERTEX = "Unable to submit request because "
_IN_JSON = " with a response mime type: 'application/json' is unsupported"
_SCHEMA_WORDS = {
    "keyword_unknown": _NO_FIELD,
    "value_wrong": _AT,
    "types_listed": _UNKNOWN_NAME + "Proto field is not repeating, cannot start list.",
    "items_missing": _REQUEST + "{path}.items: missing field.",
    "required_undefined": _REQUEST + "{path}.required[{index}]: property is not defined",
    "enum_empty": _REQUEST + "{path}.enum[{index}]: cannot be empty",
    "keyword_misplaced": _REQUEST + "{path}.{key}: only allowed for {type} type",
    "items_misplaced": _REQUEST + "{path}.items: field predicate failed: $type == Type.ARRAY",
}
_DECLARED = _ON_VERTEX + "`{name}` functionDeclaration "
_MISCOUNTED = Refusal(
    "tool_call_unanswered",
    "Please ensure that the number of function response parts is equal to the number of function "
    "call parts of the function call turn.",
)
_WRONG_VALUE = invalid(_AT)
WORDING = {
    "call_unanswered": _MISCOUNTED,
    "result_unknown": _MISCOUNTED,
    "result_repeated": _MISCOUNTED,
    "result_alone": Refusal(
        "tool_result_orphaned",
        "Please ensure that function response turn comes immediately after a function call turn.",
    ),
    "call_first": Refusal(
        "tool_call_misplaced",
        "Please ensure that function call turn comes immediately after a user turn or after a "
        "function response turn.",
    ),
    "no_contents": Refusal("messages_empty", _REQUEST + "contents: contents is not specified"),
    "no_parts": Refusal(
        "content_empty", _REQUEST + "contents[{at}].parts: contents.parts must not be empty."
    ),
    "part_empty": Refusal(
        "content_empty",
        _REQUEST + "{path}.data: required oneof field 'data' must have one initialized field",
    ),
    "unnamed": Refusal("tool_name_invalid", _REQUEST + "{path}.name: Name cannot be empty."),
    "part_value_wrong": Refusal("content_invalid", _AT),
    "part_name_unknown": Refusal("content_invalid", _NO_FIELD),
    "part_of_two_kinds": Refusal(
        "content_invalid",
        "Invalid value at '{path}' (oneof), oneof field 'data' is already set. Cannot set '{key}'",
    ),
    "not_base64": Refusal(
        "content_invalid",
        "Invalid value at '{path}' (TYPE_BYTES), Base64 decoding failed for \"{value}\"",
    ),
    "blob_lacks": Refusal("content_invalid", _ON_VERTEX + "it has an empty {what}."),
    "media_type": Refusal("content_invalid", "Unsupported MIME type: {type}"),
    "media_type_on_vertex": Refusal(
        "content_invalid",
        _ON_VERTEX + "it has a mimeType parameter with value {type}, which is not supported. "
        "Update the mimeType and try again.",
    ),
    "media_in_result": Refusal(
        "content_invalid", "Multimodal function responses are not supported for this model."
    ),
    "reference_unknown": Refusal(
        "content_invalid",
        "The referenced name `{name}` in function_response.response does not match to a "
        "display_name in the function_response.parts.",
    ),
    "not_a_struct": Refusal(
        "content_invalid",
        "Invalid value at '{path}' (type.googleapis.com/google.protobuf.Struct)",
    ),
    "function_role": Refusal(
        "content_invalid",
        "Role '{role}' is not supported. Please use a valid role: SYSTEM, SYSTEM_1, USER, "
        "ASSISTANT, DEVELOPER, CONTEXT, USER_CONTEXT, MODEL, USER.",
    ),
    "prefill": Refusal("prefill_refused", "Requests ending with a model turn are not supported."),
    "signature_absent": Refusal(
        "signature_missing",
        "Function call is missing a thought_signature in functionCall parts. This is required for "
        "tools to work correctly, and missing thought_signature may lead to degraded model "
        "performance. Additional data, function call `default_api:{name}` , position {position}.",
    ),
    "signature_damaged": Refusal("reasoning_altered", "Corrupted thought signature."),
    "wrong_type": _WRONG_VALUE,
    "not_listed": _WRONG_VALUE,
    "too_small": invalid(_REQUEST + "{path}: {key} must be positive."),
    "out_of_range": invalid(_REQUEST + "{path}: {key} must be in the range [{least}, {most}]."),
    "name_unknown": invalid(
        'Invalid JSON payload received. Unknown name "{key}"{where}: Cannot find field.'
    ),
    "answer_media_type": invalid(
        _REQUEST + "generation_config.response_mime_type: allowed mimetypes are `text/plain`, "
        "`application/json`, `application/xml`, `application/yaml` and `text/x.enum`."
    ),
    "too_many_tokens": invalid(
        _ON_VERTEX + "it has a maxOutputTokens value of {size} but the supported range is from 1 "
        "(inclusive) to {end} (exclusive). Update the value and try again."
    ),
    "not_enabled": unsupported("{what} is not enabled for models/{model}"),
    "thoughts_without_thinking": conflict(
        _ON_VERTEX + "Thinking_config.include_thoughts is only enabled when thinking is enabled."
    ),
    "mode_without_functions": Refusal(
        "tool_choice_without_tools", "Function calling config is set without function_declarations."
    ),
    "names_without_any": conflict(
        "Please set allowed_function_names only when function calling mode is ANY."
    ),
    "names_undeclared": invalid(
        "`allowed_function_names` should be a subset of the provided `function_declarations` names."
    ),
    "built_in_unannounced": conflict(
        "Please enable tool_config.include_server_side_tool_invocations to use Built-in tools with "
        "Function calling."
    ),
    "built_in_with_functions": unsupported(
        "Built-in tools ({{{name}}}) and Custom tools (Function Calling) cannot be combined in the "
        "same request. Please choose one to continue."
    ),
    "search_with_functions": unsupported(
        "Multiple tools are supported only when they are all search tools."
    ),
    "json_with_built_in": unsupported("Tool use" + _IN_JSON),
    "json_with_forced_call": conflict("Forced function calling (ANY mode)" + _IN_JSON),
    "tool_empty": invalid(
        _REQUEST + "{path}.tool_type: required one_of 'tool_type' must have one initialized field"
    ),
    "too_many_functions": Refusal(
        "too_many_tools",
        _REQUEST + "{path}.function_declarations: At most 512 function declarations can be "
        "specified.",
    ),
    "two_schemas": Refusal(
        "tool_schema_invalid", "parameters_json_schema must not be set when parameters is set."
    ),
    "root_not_object": Refusal(
        "tool_schema_invalid", _DECLARED + "parameters schema should be of type OBJECT."
    ),
    # Vertex AI takes these two for some models and on some days.
    "untyped": Refusal(
        "tool_schema_invalid",
        _DECLARED + "`{path}` schema didn't specify the schema type field.",
        is_disputed=True,
    ),
    "any_of_not_alone": Refusal(
        "tool_schema_invalid",
        _DECLARED + "`{path}` schema specified other fields alongside any_of. When using any_of, "
        "it must be the only field set.",
        is_disputed=True,
    ),
    "too_long": invalid(_REQUEST + "{path}: the number of {key} must not exceed {most}"),
    "budget_with_level": conflict(
        "You can only set only one of thinking budget and thinking level."
    ),
    "cache_with_settings": conflict(
        "CachedContent can not be used with GenerateContent request setting system_instruction, "
        "tools or tool_config."
    ),
    "json_with_functions": unsupported("Function calling" + _IN_JSON),
    "no_thinking_level": unsupported("Thinking level is not supported for this model."),
    "no_minimal_thinking": unsupported(
        "Thinking level MINIMAL is not supported for this model. Please retry with other thinking "
        "level."
    ),
    "always_thinks": unsupported("Budget 0 is invalid. This model only works in thinking mode."),
    "budget_out_of_range": unsupported(
        "The thinking budget {budget} is invalid. Please choose a value between {least} and {most}."
    ),
    "function_name": Refusal(
        "tool_name_invalid",
        _REQUEST + "{path}.name: Invalid function name. Must start with a letter or an underscore. "
        "Must be alphameric (a-z, A-Z, 0-9), underscores (_), dots (.), colons (:), or dashes (-), "
        "with a maximum length of 128.",
    ),
    "function_repeated": Refusal(
        "tool_name_invalid", "Duplicate function declaration found: {name}"
    ),
    **{
        f"tool_{name}": Refusal("tool_schema_invalid", words)
        for name, words in _SCHEMA_WORDS.items()
    },
    **{
        f"answer_{name}": Refusal("response_schema_invalid", words)
        for name, words in _SCHEMA_WORDS.items()
    },
}
