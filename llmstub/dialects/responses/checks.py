"""What the Responses API refuses.

The fields follow its specification. The other rules and their words are from public bug reports and
recorded calls.
"""

import re
from collections.abc import Iterator

from llmstub.core.conversation import Refusal
from llmstub.dialects import openai_checks, rules, signatures
from llmstub.dialects.openai_checks import invalid_content, length_facts
from llmstub.dialects.responses import ids, table, tools
from llmstub.dialects.rules import Checked, Mistake, OfSetup, conflict, invalid, unsupported
from llmstub.dialects.shapes import Json, object_or_empty, objects, text_or_empty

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
    yield from openai_checks.check_fields(request, table.PARAMETERS)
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
        if kind in table.ITEMS and not _is_usual(item, kind):
            yield from openai_checks.check_shape(request, item, table.ITEMS[kind], "input", at)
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
