"""What Gemini's Interactions API refuses.

The fields follow its SDK's types. The other rules and their words are from its docs and from public
bug reports. Where its words name no cause, llmstub adds one in brackets.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile

from llmstub.core.conversation import Refusal
from llmstub.dialects import fields, media, rules, signatures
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
from llmstub.dialects.gemini import checks as gemini
from llmstub.dialects.gemini.request import listed
from llmstub.dialects.interactions.request import MEDIA, NO_TYPE, contents_in, steps_in
from llmstub.dialects.rules import Checked, Mistake, OfSetup, conflict, invalid, unsupported
from llmstub.dialects.shapes import At, Json, dotted, object_or_empty, text_or_empty

_MODE = enum("auto", "any", "none", "validated")
_FUNCTION = holding(
    name=required(TEXT), description=TEXT, short_description=TEXT, defer_loading=BOOLEAN
)
_TOOLS = array(by_type(function=_FUNCTION))
_FIELDS = holding(
    cache_control=replace(enum("off"), types=(str, dict)),
    cached_content=TEXT,
    continuation_token=TEXT,
    environment=or_string(OBJECT),
    generation_config=holding(
        audio_config=OBJECT,
        image_config=holding(aspect_ratio=TEXT, image_size=TEXT),
        max_output_tokens=integer(),
        proactivity_config=OBJECT,
        seed=integer(),
        speech_config=Field((list, dict)),
        stop_sequences=TEXTS,
        stream_function_call_arguments=BOOLEAN,
        temperature=number(),
        thinking_level=enum("minimal", "low", "medium", "high", "xhigh"),
        thinking_summaries=enum("auto", "none"),
        tool_choice=replace(
            _MODE, types=(str, dict), members={"allowed_tools": holding(mode=_MODE, tools=TEXTS)}
        ),
        top_p=number(),
        transcription_config=OBJECT,
        video_config=OBJECT,
    ),
    input_mode=enum("immediate", "silent"),
    labels=map_of(TEXT),
    response_mime_type=TEXT,
    response_modalities=TEXTS,
    safety_settings=array(holding(type=required(TEXT), threshold=required(TEXT), method=TEXT)),
    service_tier=TEXT,
    tools=_TOOLS,
    webhook_config=holding(uris=TEXTS, user_metadata=OBJECT),
)
_FORMAT = by_type(text=holding(mime_type=TEXT, schema=OBJECT))

_IMAGE_TYPES = ("png", "jpeg", "webp", "heic", "heif", "gif", "bmp", "tiff")
_FILE = {"data": TEXT, "mime_type": TEXT, "uri": TEXT, "resolution": TEXT}
_PROCESSED = {**_FILE, "processing": or_string(OBJECT)}
_CONTENT = by_type(
    text=holding(annotations=array(OBJECT)),
    image=holding(
        **_FILE | {"mime_type": enum(*(f"image/{name}" for name in _IMAGE_TYPES))},
        annotations=array(OBJECT),
    ),
    audio=holding(**_PROCESSED, channels=integer(), sample_rate=integer()),
    video=holding(**_PROCESSED, name=TEXT),
    document=holding(**_PROCESSED),
    function=_FUNCTION,
)
_STEP = by_type(
    thought=holding(signature=TEXT, summary=array(OBJECT)),
    model_output=holding(error=holding(code=integer(), message=TEXT, details=array(OBJECT))),
    function_call=holding(arguments=OBJECT),
    function_result=holding(name=TEXT, is_error=BOOLEAN, result=required(ANYTHING)),
    system_input=holding(added_tools=_TOOLS, removed_tools=_TOOLS),
)
_CONTENT_KEYS = {
    "user_input": "content",
    "system_input": "content",
    "model_output": "content",
    "thought": "summary",
    "function_result": "result",
}
# Other APIs have these, and agents bring them along.
_FOREIGN_KEYS = ("tool_config", "toolConfig", "tool_choice", "parts", "inline_data")
_FOREIGN_TYPES = ("input_text", "output_text", "input_image", "image_url", "function_response")

_GEMINI = gemini.RULES.wording
_WRONG = invalid("Invalid input at '{path}'.")
_WORDING = {
    # The docs say that it refuses these three, and tests of the live API that it does not.
    "call_unanswered": Refusal(
        "tool_call_unanswered", "No function_result answers the call {id}.", is_disputed=True
    ),
    "result_unknown": Refusal(
        "tool_result_orphaned", "input[{at}] answers {id}, which is no open call.", is_disputed=True
    ),
    "result_repeated": Refusal(
        "tool_result_duplicated", "input[{at}] answers the call {id} again.", is_disputed=True
    ),
    "result_alone": _GEMINI["result_alone"],
    "result_misnamed": Refusal(
        "tool_name_invalid", "Invalid input received. [input[{at}] needs the name of its call.]"
    ),
    "signature_absent": Refusal(
        "signature_missing",
        "Request contains an invalid argument. "
        "[The answer at input[{at}] has a call, and no signed thought at its start.]",
    ),
    "signature_damaged": _GEMINI["signature_damaged"],
    "no_input": Refusal("messages_empty", "Request has empty input."),
    "no_text": Refusal("content_empty", "Missing text in content of type text. [It is at {path}.]"),
    "not_base64": Refusal("content_invalid", "Expected string, corrupt base64 [It is at {path}.]"),
    "no_type": Refusal("content_invalid", NO_TYPE),
    "turn_list": Refusal(
        "content_invalid",
        "When using the steps-based API version, use step_list input format instead of turn_list.",
    ),
    "foreign_type": Refusal(
        "content_invalid", "The value '{value}' is not supported for 'type' at '{path}'."
    ),
    "foreign_key": unsupported("Unknown parameter '{key}'{at}."),
    "wrong_type": _WRONG,
    "missing": Refusal("parameter_missing", _WRONG.message + " [It is missing.]"),
    "not_listed": invalid(
        "The value '{value}' is not supported for '{path}'. Supported values: {others}, {last}."
    ),
    "unstored": conflict("store must be true when {key} is set."),
    "no_minimal_thinking": _GEMINI["no_minimal_thinking"],
}


def _mistakes_in(value: Json, shape: Field, *path: At) -> Iterator[Mistake]:
    for name, facts in fields.mistakes_in(value, shape, path):
        # The API once wanted its names in capitals, and may take them still.
        if name != "not_listed" or not facts["value"].isupper():
            yield name, facts
    for key in _FOREIGN_KEYS:
        if key in value:
            yield "foreign_key", {"key": key, "at": f" at '{dotted(path)}'" if path else ""}


def _parameters(request: Checked) -> Iterator[Mistake]:
    body, model = request.body, request.model
    yield from _mistakes_in(body, _FIELDS)
    for each in listed(body.get("response_format")):
        yield from fields.mistakes_in(each, _FORMAT, ("response_format",))
    level = object_or_empty(body.get("generation_config")).get("thinking_level")
    if level == "minimal" and (model.tier, model.version) in gemini.LACK_MINIMAL_THINKING:
        yield "no_minimal_thinking", {}


def _storage(request: Checked) -> Iterator[Mistake]:
    for key in ("previous_interaction_id", "background"):
        if request.body.get(key) and not request.conversation.options.store:
            yield "unstored", {"key": key}


def _steps(request: Checked) -> Iterator[Mistake]:
    if request.body.get("input") == [] and not request.conversation.partial:
        yield "no_input", {}
    for at, step in enumerate(steps_in(request.body)):
        if key := _CONTENT_KEYS.get(step.get("type", "")):
            yield from _mistakes_in(step, _STEP, "input", at)
            yield from _contents(step.get(key), key, at)
        elif step.get("type") == "function_call":
            yield from _mistakes_in(step, _STEP, "input", at)
        else:
            yield from _content(step, "input", at)
        if "type" not in step and "content" in step:
            yield "turn_list", {}
        if signatures.verify(text_or_empty(step.get("signature"))) == "damaged":
            yield "signature_damaged", {}


def _contents(value: object, key: str, at: int) -> Iterator[Mistake]:
    """Only a list in a result is content. Any other result is the tool's own."""
    if type(value) is list:
        for index, content in enumerate(value):
            if "type" in object_or_empty(content):
                yield from _content(content, "input", at, key, index)
            else:
                name = "no_type" if type(content) is dict else "wrong_type"
                yield name, {"path": dotted(("input", at, key, index))}
    elif key == "content" and type(value) is str:
        yield from _content(contents_in(value)[0], "input", at, key)


def _content(content: Json, *path: At) -> Iterator[Mistake]:
    kind, text = content.get("type"), content.get("text")
    if kind == "text" and not (text and type(text) is str):
        yield "no_text", {"path": dotted(path)}
    elif kind == "text" and len(content) == 2:
        return
    elif kind in _FOREIGN_TYPES:
        yield "foreign_type", {"value": kind, "path": dotted(path)}
    elif kind in MEDIA and not media.is_base64(text_or_empty(content.get("data")), True):
        yield "not_base64", {"path": dotted((*path, "data"))}
    yield from _mistakes_in(content, _CONTENT, *path)


def _results(request: Checked) -> Iterator[Mistake]:
    conversation = request.conversation
    check = rules.results_come_anywhere if conversation.partial else rules.results_follow_calls
    for name, facts in check(request):
        has_wrong_id = name == "result_alone" and conversation.open_calls
        yield ("result_unknown" if has_wrong_id else name), facts


def _result_names(request: Checked) -> Iterator[Mistake]:
    if not request.model.is_from("gemini", 3):
        return
    names = {}
    for at, step in enumerate(steps_in(request.body)):
        kind, name = step.get("type"), step.get("name")
        if kind == "function_call":
            names[step["id"]] = name
        elif kind == "function_result" and not (name and names.get(step["call_id"], name) == name):
            yield "result_misnamed", {"at": at}


def _signatures(request: Checked) -> Iterator[Mistake]:
    """Since the user last spoke, an answer with a call starts with a thought, or signs the call."""
    if not request.model.is_from("gemini", 3) or request.conversation.partial:
        return
    steps = steps_in(request.body)
    for message in takewhile(lambda m: m.role != "user", reversed(request.conversation.messages)):
        if message.tool_calls:
            start, call = message.position[0], message.tool_calls[0].position[0]
            thoughts = takewhile(lambda step: step.get("type") == "thought", steps[start:call])
            if not any(step.get("signature") for step in (*thoughts, steps[call])):
                yield "signature_absent", {"at": start}


RULES = rules.Rules(
    (OfSetup(_parameters), _storage, _steps, _results, _result_names, _signatures), _WORDING
)
