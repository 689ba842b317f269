"""What the Responses API refuses.

The fields follow its specification. The other rules and their words are from public bug reports and
recorded calls.
"""

from collections.abc import Iterator

from llmstub.core.conversation import Refusal
from llmstub.dialects import openai_checks, rules, signatures
from llmstub.dialects.fields import (
    ANYTHING,
    BOOLEAN,
    Field,
    array,
    by_type,
    enum,
    holding,
    integer,
    or_string,
    required,
    string,
)
from llmstub.dialects.responses import ids, tools
from llmstub.dialects.rules import Checked, Mistake, OfSetup, conflict, unsupported
from llmstub.dialects.shapes import Json, object_or_empty, objects, text_or_empty

_SUMMARY = enum("auto", "concise", "detailed")
_PART = by_type(input_image=holding(detail=openai_checks.DETAIL))
_ITEM = Field(
    members={"content": Field(item=_PART), "phase": enum("commentary", "final_answer")},
    variants={
        "reasoning": holding(summary=required(array())),
        "function_call_output": holding(output=required(ANYTHING)),
    },
)
_FIELDS = holding(
    **openai_checks.FIELDS,
    background=BOOLEAN,
    conversation=or_string(holding(id=required(string()))),
    include=array(string()),
    input=or_string(array(_ITEM)),
    max_output_tokens=integer(16),
    max_tool_calls=integer(),
    prompt=holding(id=required(string())),
    reasoning=holding(effort=openai_checks.EFFORT, summary=_SUMMARY, generate_summary=_SUMMARY),
    text=holding(
        verbosity=openai_checks.VERBOSITY,
        format=Field(
            (dict,),
            members={"type": required(enum("text", "json_object", "json_schema"))},
            variants={"json_schema": holding(name=required(string()), schema=required(holding()))},
        ),
    ),
    tool_choice=Field(
        (str, dict),
        values=openai_checks.TOOL_CHOICES,
        variants={"function": holding(name=required(string()))},
    ),
    tools=array(by_type(function=openai_checks.FUNCTION)),
    truncation=enum("auto", "disabled"),
)
_ID_PREFIXES = {"function_call": "fc", "message": "msg", "reasoning": "rs"}

_WORDING = {
    **openai_checks.wording("tools[{at}]", "text.format.schema"),
    "call_unanswered": Refusal(
        "tool_call_unanswered", "No tool output found for {kind} call {id}.", "input"
    ),
    "result_alone": Refusal(
        "tool_result_orphaned",
        "No tool call found for {kind} call output with call_id {id}.",
        "input",
    ),
    "call_name_invalid": Refusal(
        "tool_name_invalid",
        f"Invalid 'input[{{at}}].name': {openai_checks.NOT_PLAIN}",
        "input[{at}].name",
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
    "input_text_from_assistant": Refusal(
        "content_invalid",
        "Invalid value: 'input_text'. Supported values are: 'output_text' and 'refusal'.",
        "input[{at}].content[{part}]",
        "invalid_value",
    ),
    "part_of_chat": Refusal(
        "content_invalid",
        "Invalid value: '{kind}'. Supported values are: 'input_text', 'input_image', "
        "'output_text', 'refusal', 'input_file', 'computer_screenshot', and 'summary_text'.",
        "input[{at}].content[{part}].type",
        "invalid_value",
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
    "minimal_effort": unsupported(
        "Unsupported value: 'minimal' is not supported with the '{model}' model. Supported values "
        "are: 'none', 'low', 'medium', and 'high'.",
        "reasoning.effort",
        "unsupported_value",
    ),
    "nothing_to_encrypt": unsupported(
        "Encrypted content is not supported with this model.", "include"
    ),
}


def _parameters(request: Checked) -> Iterator[Mistake]:
    body, conversation = request.body, request.conversation
    yield from openai_checks.check_fields(request, _FIELDS)
    if body.get("previous_response_id") and body.get("conversation"):
        yield "two_histories", {}
    sources = ("input", "previous_response_id", "conversation", "prompt")
    if not any(map(body.get, sources)) and not conversation.errand:
        yield "no_input", {}
    text_format = object_or_empty(object_or_empty(body.get("text")).get("format"))
    yield from openai_checks.check_answer_schema(text_format)
    is_all_seen = not (conversation.partial or body.get("prompt"))
    if text_format.get("type") == "json_object" and is_all_seen:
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
    if effort == "minimal" and openai_checks.lacks_minimal_effort(model):
        yield "minimal_effort", {"model": request.conversation.model}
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
    for at, item in enumerate(items):
        kind = tools.type_of(item)
        item_id = item.get("id")
        if item_id:
            yield from _item_id(item_id, kind, at)
            reasoning = ids.reasoning_before(item_id)
            if reasoning and reasoning not in known and not request.conversation.partial:
                yield "reasoning_dropped", {"id": item_id, "kind": kind, "reasoning": reasoning}
        call_id = item.get("call_id")
        if type(call_id) is str and (kind in tools.CALL_KINDS or kind in tools.RESULT_TYPES):
            yield from openai_checks.check_id(call_id, f"input[{at}].call_id")
        if kind == "message":
            yield from _parts(item, at)
        elif kind == "reasoning" or (kind == "item_reference" and str(item_id).startswith("rs_")):
            yield from _reasoning(item, is_stored=request.body.get("store") is not False)


def _item_id(item_id: str, kind: str, at: int) -> Iterator[Mistake]:
    yield from openai_checks.check_id(item_id, f"input[{at}].id")
    prefix = _ID_PREFIXES.get(kind, "")
    if not item_id.startswith(prefix):
        yield "id_prefix", {"at": at, "id": item_id, "prefix": prefix}


def _parts(message: Json, at: int) -> Iterator[Mistake]:
    for index, part in enumerate(objects(message.get("content"))):
        kind = part.get("type")
        if kind == "input_text" and message.get("role") == "assistant":
            yield "input_text_from_assistant", {"at": at, "part": index}
        elif kind in ("text", "image_url"):
            yield "part_of_chat", {"at": at, "part": index, "kind": kind}


def _reasoning(item: Json, is_stored: bool) -> Iterator[Mistake]:
    """The provider checks the encrypted content alone, so the summary may be changed."""
    encrypted = text_or_empty(item.get("encrypted_content"))
    if not encrypted and not is_stored and item.get("id"):
        yield "reasoning_unstored", {"id": item["id"]}
    elif signatures.verify(encrypted.removeprefix(ids.ENCRYPTED)) == "damaged":
        yield "reasoning_damaged", {"start": encrypted[:4], "end": encrypted[-4:]}


RULES = rules.Rules(
    (
        _parameters,
        OfSetup(_for_the_model),
        _items,
        _results,
        rules.call_names,
        OfSetup(openai_checks.check_tools),
    ),
    _WORDING,
)
