"""What Converse refuses.

The fields follow the service's model in botocore. The other rules and their words are from public
bug reports and recorded calls.
"""

import re
from collections.abc import Iterator

from llmstub.core.conversation import Refusal
from llmstub.dialects import fields, rules
from llmstub.dialects.anthropic.checks import HISTORY_WORDING, check_signature
from llmstub.dialects.bedrock.request import reasoning_in
from llmstub.dialects.fields import Field, array, enum, holding, integer, number, required
from llmstub.dialects.rules import Checked, Mistake
from llmstub.dialects.shapes import Json, object_or_empty, objects

_NOT_EMPTY = Field((str,), least=1)
_BLOCK = holding(
    image=holding(format=required(enum("png", "jpeg", "gif", "webp"))),
    toolResult=holding(content=required(array()), status=enum("success", "error")),
)
_TOOL = holding(toolSpec=holding(description=_NOT_EMPTY, inputSchema=required(holding())))
_FIELDS = holding(
    inferenceConfig=holding(
        maxTokens=integer(1),
        stopSequences=array(_NOT_EMPTY),
        temperature=number(0, 1),
        topP=number(0, 1),
    ),
    messages=array(holding(content=array(_BLOCK))),
    system=array(holding(text=_NOT_EMPTY)),
    toolConfig=holding(tools=required(Field((list,), least=1, item=_TOOL))),
)
_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_ID = re.compile(r"[a-zA-Z0-9_.:-]{1,64}")
_FROM_THE_MODEL = "The model returned the following errors: "


def _constraint(code: str, must: str, value: str = "'{value}'") -> Refusal:
    start = f"1 validation error detected: Value {value} at '{{dots}}'"
    return Refusal(code, f"{start} failed to satisfy constraint: Member must {must}")


_TOO_MANY_RESULTS = Refusal(
    "tool_result_orphaned",
    "The number of toolResult blocks at messages.{at}.content exceeds the number of toolUse blocks "
    "of previous turn.",
)
_WORDING = {
    "missing": _constraint("parameter_missing", "not be null", "null"),
    "wrong_type": _constraint("parameter_invalid", "be {wanted}"),
    "not_listed": _constraint("parameter_invalid", "satisfy enum value set: [{others}, {last}]"),
    "too_small": _constraint("parameter_invalid", "have {size} greater than or equal to {least}"),
    "too_large": _constraint("parameter_invalid", "have value less than or equal to {most}"),
    "name_invalid": _constraint(
        "tool_name_invalid", "satisfy regular expression pattern: [a-zA-Z0-9_-]+, up to 64 long"
    ),
    "id_invalid": _constraint(
        "id_invalid", "satisfy regular expression pattern: [a-zA-Z0-9_.:-]+, up to 64 long"
    ),
    "call_unanswered": Refusal(
        "tool_call_unanswered",
        "Expected toolResult blocks at messages.{next}.content for the following Ids: {ids}",
    ),
    "result_alone": _TOO_MANY_RESULTS,
    "result_unknown": _TOO_MANY_RESULTS,
    "result_repeated": Refusal(
        "tool_result_duplicated",
        "The toolResult blocks at messages.{at}.content contain duplicate Ids: {id}",
    ),
    "no_tool_config": Refusal(
        "parameter_missing",
        "The toolConfig field must be defined when using toolUse and toolResult content blocks.",
    ),
    "no_messages": Refusal(
        "messages_empty",
        "A conversation must start with a user message. Try again with a conversation that starts "
        "with a user message.",
    ),
    "message_empty": Refusal(
        "content_empty",
        "The content field in the Message object at messages.{at} is empty. Add a ContentBlock "
        "object to the content field and try again.",
    ),
    "text_blank": Refusal(
        "content_empty",
        "The text field in the ContentBlock object at {where} is blank. Add text to the text "
        "field, and try again.",
    ),
    "error_empty": Refusal(
        "content_empty",
        "The content field at {where}.toolResult cannot be empty when status value is error.",
    ),
    "input_not_an_object": Refusal(
        "content_invalid",
        "The format of the value at {where}.toolUse.input is invalid. Provide a json object for "
        "the field and try again.",
    ),
    "no_video": Refusal(
        "content_invalid",
        "This model doesn't support the video content block that you provided. Update the content "
        "block and try again.",
    ),
    "no_s3": Refusal(
        "content_invalid",
        "This model doesn't support the s3Uri field. Remove s3Uri and try again.",
    ),
    **{
        name: refusal._replace(message=_FROM_THE_MODEL + refusal.message)
        for name, refusal in HISTORY_WORDING.items()
        if name.startswith("signature_") or name in ("thinking_edited", "prefill")
    },
}


def _parameters(request: Checked) -> Iterator[Mistake]:
    for name, facts in fields.mistakes_in(request.body, _FIELDS):
        has_length = facts.get("what") in ("string", "array")
        yield name, facts | {"size": "length" if has_length else "value"}
    for tool in request.conversation.tools:
        if not _NAME.fullmatch(tool.name):
            path = f"toolConfig.tools.{tool.index}.toolSpec.name"
            yield "name_invalid", {"dots": path, "value": tool.name}


def _messages(request: Checked) -> Iterator[Mistake]:
    messages = objects(request.body.get("messages"))
    if not messages and "promptVariables" not in request.body:
        yield "no_messages", {}
    answers = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
    for at, message in enumerate(messages):
        if not message["content"]:
            yield "message_empty", {"at": at}
        for part, block in enumerate(message["content"]):
            where = f"messages.{at}.content.{part}"
            for name, facts in (*_block(block, where), *_for_claude(block, request)):
                if name != "thinking_edited" or [at] == answers[-1:]:
                    yield name, {"where": where, **facts}
    if answers[-1:] == [len(messages) - 1] and request.model.is_from("claude", 4, 6):
        blocks = messages[-1]["content"]
        if blocks and "text" in blocks[-1]:
            yield "prefill", {}


def _block(block: Json, where: str) -> Iterator[Mistake]:
    if block.get("text") == "":
        yield "text_blank", {}
    result = object_or_empty(block.get("toolResult"))
    if result.get("status") == "error" and not result.get("content"):
        yield "error_empty", {}
    use = object_or_empty(block.get("toolUse"))
    if not use or use.get("type") == "server_tool_use":
        return
    if type(use.get("input")) is not dict:
        yield "input_not_an_object", {}
    for name, key, pattern in (("name_invalid", "name", _NAME), ("id_invalid", "toolUseId", _ID)):
        if type(use.get(key)) is str and not pattern.fullmatch(use[key]):
            yield name, {"dots": f"{where}.toolUse.{key}", "value": use[key]}


def _for_claude(block: Json, request: Checked) -> Iterator[Mistake]:
    if request.model.family != "claude":
        return
    if reasoning := reasoning_in(block):
        yield from check_signature(reasoning | {"thinking": reasoning.get("text")})
    for part in (block, *objects(object_or_empty(block.get("toolResult")).get("content"))):
        if "video" in part:
            yield "no_video", {}
        if "s3Location" in object_or_empty(object_or_empty(part.get("image")).get("source")):
            yield "no_s3", {}


def _results(request: Checked) -> Iterator[Mistake]:
    has_calls = any(message.tool_calls for message in request.conversation.messages)
    if has_calls and request.body.get("toolConfig") is None:
        yield "no_tool_config", {}
    for name, facts in rules.results_follow_calls(request):
        yield name, facts | {"next": facts["at"] + 1}


RULES = rules.Rules((_parameters, _messages, _results), _WORDING)
