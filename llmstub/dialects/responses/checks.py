"""What the Responses API refuses.

The fields follow its specification, as the SDK's request types give them. The other rules and their
words are from public bug reports and recorded calls.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from llmstub.core.conversation import Refusal
from llmstub.dialects import openai_checks, rules, signatures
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
from llmstub.dialects.openai_checks import invalid_content, length_facts
from llmstub.dialects.openai_fields import EFFORT, LEVEL, NAMED
from llmstub.dialects.responses import ids, tools
from llmstub.dialects.rules import Checked, Mistake, OfSetup, conflict, invalid, unsupported
from llmstub.dialects.shapes import Json, object_or_empty, objects, text_or_empty

# The fields of tools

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

_ITEMS = {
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

_PARAMETERS = holding(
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


# The further rules, and the words for each mistake

# Parameters of Chat Completions, with their names here.
_MOVED = {
    "messages": "input",
    "max_completion_tokens": "max_output_tokens",
    "reasoning_effort": "reasoning.effort",
    "response_format": "text.format",
}
_ONLY_IN_CHAT = ("max_tokens", "seed", "stop")
# The SDKs add the first to a call that they parse. The others are from Chat Completions.
_NOT_IN_AN_ITEM = ("parsed_arguments", "tool_calls", "reasoning_content")
# For the commonest items, the key of their text and all the keys that they commonly have.
_USUAL_KEYS = {
    "message": ("content", {"type", "role", "content"}),
    "function_call": ("arguments", {"type", "id", "status", "call_id", "name", "arguments"}),
    "function_call_output": ("output", {"type", "id", "status", "call_id", "output"}),
}
_ID = re.compile("[a-zA-Z0-9_-]+")
_ID_PREFIXES = {
    "custom_tool_call": "ctc",
    "function_call": "fc",
    "message": "msg",
    "reasoning": "rs",
}

_WORDING = {
    **openai_checks.wording("tools[{at}]", "text.format.schema"),
    **openai_checks.media_wording(
        "Invalid", "a valid file MIME type (e.g. 'data:text/plain;base64,SGVsbG8sIFdvcmxkIQ==')"
    ),
    "image_no_url": invalid_content(
        "Invalid '{path}'. Expected a valid URL, but got a value with an invalid format."
    ),
    "image_format": invalid_content(
        "The image data you provided does not represent a valid image. Please check your input and "
        "try again."
    ),
    "file_unnamed": openai_checks.FIELD_WORDING["missing"],
    # The SDK's request types have it.
    "reasoning_status": openai_checks.FIELD_WORDING["unknown"]._replace(is_disputed=True),
    "moved": unsupported(
        "Unsupported parameter: '{path}'. In the Responses API, this parameter has moved to "
        "'{new}'. Try again with the new parameter.",
        None,
        "unsupported_parameter",
    ),
    "choice_without_tools": Refusal(
        "tool_choice_without_tools",
        "Tool choice 'required' must be specified with 'tools' parameter.",
        "tool_choice",
    ),
    "choice_unknown": invalid(
        "Tool choice 'function' not found in 'tools' parameter.", "tool_choice"
    ),
    "output_text_from_agent": invalid_content(
        "Invalid value: 'output_text'. Supported values are: 'input_text', 'input_image', "
        "'input_file', and 'scoped_content'."
    ),
    "call_unanswered": Refusal(
        "tool_call_unanswered", "No tool output found for {kind} call {id}.", "input"
    ),
    "result_alone": Refusal(
        "tool_result_orphaned",
        "No tool call found for {kind} call output with call_id {id}.",
        "input",
    ),
    "call_name_invalid": openai_checks.invalid_name("input[{at}].name"),
    "id_characters": Refusal(
        "id_invalid",
        "Invalid 'input[{at}].id': '{id}'. Expected an ID that contains letters, numbers, "
        "underscores, or dashes, but this value contained additional characters.",
        "input[{at}].id",
        "invalid_value",
    ),
    "id_prefix": Refusal(
        "id_invalid",
        "Invalid 'input[{at}].id': '{id}'. Expected an ID that begins with '{prefix}'.",
        "input[{at}].id",
        "invalid_value",
    ),
    "reasoning_dropped": Refusal(
        "reasoning_missing",
        "Item '{id}' of type '{kind}' was provided without its required 'reasoning' item: "
        "'{reasoning}'.",
        "input",
    ),
    "reasoning_unstored": Refusal(
        "reasoning_missing",
        "Item with id '{id}' not found. Items are not persisted when `store` is set to false. Try "
        "again with `store` set to true, or remove this item from your input.",
        "input",
        status=404,
    ),
    "reasoning_damaged": Refusal(
        "reasoning_altered",
        "The encrypted content {start}...{end} could not be verified. Reason: Encrypted content "
        "could not be decrypted or parsed.",
        None,
        "invalid_encrypted_content",
    ),
    "input_from_assistant": invalid_content(
        "Invalid value: '{kind}'. Supported values are: 'output_text' and 'refusal'."
    ),
    "part_of_chat": invalid_content(
        "Invalid value: '{kind}'. Supported values are: 'input_text', 'input_image', "
        "'output_text', 'refusal', 'input_file', 'computer_screenshot', and 'summary_text'."
    ),
    "no_input": Refusal(
        "messages_empty",
        "One of \"input\" or \"previous_response_id\" or 'prompt' or 'conversation' must be "
        "provided.",
        None,
        "missing_required_parameter",
    ),
    "two_histories": conflict(
        "Mutually exclusive parameters: ''. Ensure you are only providing one of: 'pre..._id' or "
        "'conversation'.",
        None,
        "mutually_exclusive_parameters",
    ),
    "json_unprompted": Refusal(
        "json_mode_unprompted",
        "Response input messages must contain the word 'json' in some form to use 'text.format' "
        "of type 'json_object'.",
        "input",
    ),
    "effort": unsupported(
        "Unsupported value: '{value}' is not supported with the '{model}' model. Supported values "
        "are: {known}.",
        "reasoning.effort",
        "unsupported_value",
    ),
    "no_such_format": unsupported(
        "Invalid parameter: 'text.format' of type '{kind}' is not supported with model version "
        "`{model}`.",
        "text.format",
    ),
    "no_logprobs": unsupported(
        "logprobs are not supported with reasoning models.", "include", "unsupported_parameter"
    ),
    "nothing_to_encrypt": unsupported(
        "Encrypted content is not supported with this model.", "include"
    ),
}


def _parameters(request: Checked) -> Iterator[Mistake]:
    yield from openai_checks.check_fields(request, _PARAMETERS)
    yield from openai_checks.check_format(request, _text_format(request.body))
    yield from openai_checks.check_answer_schema(_text_format(request.body))


def _text_format(body: Json) -> Json:
    return object_or_empty(object_or_empty(body.get("text")).get("format"))


def _tool_choice(request: Checked) -> Iterator[Mistake]:
    body, conversation = request.body, request.conversation
    choice = body.get("tool_choice")
    may_have_more = conversation.partial or body.get("prompt")
    if not choice or may_have_more or not openai_checks.is_openai(request.model):
        return
    if any(item.get("type") == "configuration_update" for item in objects(body.get("input"))):
        return
    if choice == "required" and not conversation.tools:
        yield "choice_without_tools", {}
    is_function = object_or_empty(choice).get("type") == "function" and choice.get("name")
    if is_function and not conversation.offers(text_or_empty(choice["name"])):
        yield "choice_unknown", {}


def _sources(request: Checked) -> Iterator[Mistake]:
    body, conversation = request.body, request.conversation
    if body.get("previous_response_id") and body.get("conversation"):
        yield "two_histories", {}
    sources = ("input", "previous_response_id", "conversation", "prompt")
    if not any(map(body.get, sources)) and not conversation.errand:
        yield "no_input", {}
    is_all_seen = not (conversation.partial or body.get("prompt"))
    if _text_format(body).get("type") == "json_object" and is_all_seen:
        # The instructions do not count.
        messages = conversation.messages[1 if body.get("instructions") else 0 :]
        if not any("json" in message.text.lower() for message in messages):
            yield "json_unprompted", {}


def _for_the_model(request: Checked) -> Iterator[Mistake]:
    body, model = request.body, request.model
    effort = object_or_empty(body.get("reasoning")).get("effort")
    if openai_checks.is_reasoning(model, effort):
        for key in openai_checks.sampling_set(body):
            yield "not_with_this_model", {"path": key}
        if request.conversation.options.logprobs is not None:
            yield "no_logprobs", {}
    if known := openai_checks.lacks_effort(model, effort):
        yield "effort", {"model": request.conversation.model, "value": effort, "known": known}
    if openai_checks.is_openai(model):
        for key in body:
            if key in _MOVED and body[key] is not None:
                yield "moved", {"path": key, "new": _MOVED[key]}
            elif key in _ONLY_IN_CHAT and body[key] is not None:
                yield "unknown", {"path": key}
    if openai_checks.never_reasons(model):
        if effort:
            yield "not_with_this_model", {"path": "reasoning.effort"}
        if "reasoning.encrypted_content" in (body.get("include") or ()):
            yield "nothing_to_encrypt", {}


def _results(request: Checked) -> Iterator[Mistake]:
    for name, facts in rules.results_come_anywhere(request):
        items = objects(request.body.get("input"))
        types = [item.get("type") for item in items if item.get("call_id") == facts["id"]]
        kind = text_or_empty(types[0]).partition("_call")[0] if types else "function"
        yield name, {"kind": kind.replace("_", " "), **facts}
        if name == "result_alone":
            return  # One is enough, and each takes a search.


def _items(request: Checked) -> Iterator[Mistake]:
    items = objects(request.body.get("input"))
    known = set(request.conversation.ids)
    is_foreign = openai_checks.is_foreign(request)
    for at, item in enumerate(items):
        kind = tools.type_of(item)
        item_id = item.get("id")
        if item_id is not None and not is_foreign and not _ID.fullmatch(item_id):
            yield "id_characters", {"at": at, "id": item_id[:200]}
        if item_id:
            yield from _item_id(item_id, kind, at)
            reasoning = ids.reasoning_before(item_id)
            if reasoning and reasoning not in known and not request.conversation.partial:
                yield "reasoning_dropped", {"id": item_id, "kind": kind, "reasoning": reasoning}
        call_id = item.get("call_id")
        if type(call_id) is str and (kind in tools.CALL_KINDS or kind in tools.RESULT_TYPES):
            yield from openai_checks.check_id(call_id, f"input[{at}].call_id")
        if kind in _ITEMS and not _is_usual(item, kind):
            yield from openai_checks.check_shape(request, item, _ITEMS[kind], "input", at)
            if not is_foreign:
                yield from _keys(item, kind, at, request)
        key = "content" if kind == "message" else "output"
        if type(content := item.get(key)) is list:
            yield from _parts(item, key, at, is_foreign)
        elif type(content) is str and len(content) > openai_checks.LONGEST_CONTENT:
            yield from openai_checks.check_length(request, content, f"input[{at}].{key}")
        elif kind == "computer_call_output" and not is_foreign:
            url = object_or_empty(content).get("image_url")
            yield from openai_checks.check_image(url, f"input[{at}].output.image_url")
        if kind == "reasoning" or (kind == "item_reference" and str(item_id).startswith("rs_")):
            yield from _reasoning(item, is_stored=request.body.get("store") is not False)


def _is_usual(item: Json, kind: str) -> bool:
    """Whether the parser has checked all of it. Most of a long history is so."""
    if kind not in _USUAL_KEYS or not item.keys() <= _USUAL_KEYS[kind][1]:
        return False
    return type(item.get(_USUAL_KEYS[kind][0])) is str and item.get("status") in (None, "completed")


def _item_id(item_id: str, kind: str, at: int) -> Iterator[Mistake]:
    yield from openai_checks.check_id(item_id, f"input[{at}].id")
    prefix = _ID_PREFIXES.get(kind, "")
    if not item_id.startswith(prefix):
        yield "id_prefix", {"at": at, "id": item_id, "prefix": prefix}


def _keys(item: Json, kind: str, at: int, request: Checked) -> Iterator[Mistake]:
    if kind == "reasoning" and "status" in item:
        yield "reasoning_status" if item["status"] else "unknown", {"path": f"input[{at}].status"}
    if not openai_checks.is_openai(request.model):
        return
    if kind == "reasoning" and (content := objects(item.get("content"))):
        yield "too_long", length_facts(content, 0, f"input[{at}].content")
    if item.get("phase") and item.get("role") == "user":
        yield "unknown", {"path": f"input[{at}].phase"}
    for key in _NOT_IN_AN_ITEM:
        if item.get(key) is not None:
            yield "unknown", {"path": f"input[{at}].{key}"}


def _parts(item: Json, key: str, at: int, is_foreign: bool) -> Iterator[Mistake]:
    """Those of a message, or of a tool's output."""
    role = item.get("role")
    for index, part in enumerate(objects(item[key])):
        kind, path = part.get("type"), f"input[{at}].{key}[{index}]"
        if kind in ("input_text", "input_image", "input_file") and role == "assistant":
            yield "input_from_assistant", {"path": path, "kind": kind}
        elif kind in ("text", "image_url"):
            yield "part_of_chat", {"path": f"{path}.type", "kind": kind}
        elif is_foreign:
            continue
        elif kind == "output_text" and role != "assistant":
            yield "output_text_from_agent", {"path": path}
        elif kind == "input_image" and not part.get("file_id"):
            yield from openai_checks.check_image(part.get("image_url"), f"{path}.image_url")
        elif kind == "input_file":
            yield from openai_checks.check_file(part, path)


def _reasoning(item: Json, is_stored: bool) -> Iterator[Mistake]:
    """The provider checks the encrypted content alone, so the summary may be changed."""
    encrypted = text_or_empty(item.get("encrypted_content"))
    if not encrypted and not is_stored and item.get("id"):
        yield "reasoning_unstored", {"id": item["id"]}
    elif signatures.verify(encrypted.removeprefix(ids.ENCRYPTED)) == "damaged":
        yield "reasoning_damaged", {"start": encrypted[:4], "end": encrypted[-4:]}


RULES = rules.Rules(
    (
        OfSetup(_parameters),
        _sources,
        OfSetup(_for_the_model),
        _tool_choice,
        _items,
        _results,
        rules.call_names,
        OfSetup(openai_checks.check_tools),
    ),
    _WORDING,
)
