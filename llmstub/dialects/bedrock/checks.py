"""What Converse refuses.

The rules and their words are from AWS's documentation, public bug reports and recorded calls.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

from llmstub.core.conversation import Refusal
from llmstub.dialects import fields, media, rules
from llmstub.dialects.anthropic import checks as claude
from llmstub.dialects.anthropic import history
from llmstub.dialects.bedrock import families
from llmstub.dialects.bedrock.request import reasoning_in
from llmstub.dialects.fields import (
    BOOLEAN,
    Field,
    array,
    enum,
    holding,
    integer,
    map_of,
    number,
    required,
    string,
)
from llmstub.dialects.rules import Checked, Mistake, OfSetup
from llmstub.dialects.shapes import Json, object_or_empty, objects, text_or_empty

# The fields, after the service's model in botocore

_NAME_PATTERN = "[a-zA-Z0-9_-]{1,64}"
_ID_PATTERN = "[a-zA-Z0-9_.:-]{1,64}"

_TEXT = required(string())
_NOT_EMPTY = string(shortest=1)
_NAME = required(string(pattern=_NAME_PATTERN))
_ID = required(string(pattern=_ID_PATTERN))
_TEXTS = array(holding(text=string()))
_CACHE_POINT = holding(type=required(enum("default")), ttl=enum("5m", "1h"))
_CITATIONS = holding(enabled=required(BOOLEAN))
_S3 = holding(
    uri=required(string(1024, 1, r"s3://[a-z0-9][.\-a-z0-9]{1,61}[a-z0-9](/.*)?")),
    bucketOwner=string(pattern="[0-9]{12}"),
)


def _media(formats: str) -> Field:
    return holding(
        format=required(enum(*formats.split())),
        source=required(holding(bytes=_NOT_EMPTY, s3Location=_S3)),
        error=holding(message=string()),
    )


# The fields of the history

_PARTS = {
    "image": _media("png jpeg gif webp"),
    "video": _media(""),  # A recorded call was accepted with a format that is not listed.
    "document": holding(
        format=enum("pdf", "csv", "doc", "docx", "xls", "xlsx", "html", "txt", "md"),
        name=required(string(200, 1)),
        source=required(holding(bytes=_NOT_EMPTY, s3Location=_S3, text=string(), content=_TEXTS)),
        context=string(),
        citations=_CITATIONS,
    ),
    "searchResult": holding(
        source=_TEXT, title=_TEXT, content=required(_TEXTS), citations=_CITATIONS
    ),
}
_GUARDED = holding(
    text=holding(text=_TEXT, qualifiers=array(enum("grounding_source", "query", "guard_content"))),
    image=_media("png jpeg"),
)
_SPAN = holding(**dict.fromkeys(("documentIndex", "searchResultIndex", "start", "end"), integer(0)))
_LOCATION = holding(
    web=holding(url=string(), domain=string()),
    documentChar=_SPAN,
    documentPage=_SPAN,
    documentChunk=_SPAN,
    searchResultLocation=_SPAN,
)
_CITATION = holding(title=string(), source=string(), sourceContent=_TEXTS, location=_LOCATION)
_TOOL_CHANGE = holding(
    tool=required(holding(type=string(64, 1), name=string(128, 1), serverName=string(128, 1)))
)
_BLOCK = holding(
    **_PARTS,
    audio=_media("mp3 opus wav aac flac mp4 ogg mkv mka x-aac m4a mpeg mpga pcm webm"),
    toolUse=holding(toolUseId=_ID, name=_NAME, type=enum("server_tool_use")),
    toolResult=holding(
        toolUseId=_ID,
        content=required(array(holding(**_PARTS))),
        status=enum("success", "error"),
        type=string(),
    ),
    guardContent=_GUARDED,
    cachePoint=_CACHE_POINT,
    reasoningContent=holding(
        reasoningText=holding(text=_TEXT, signature=string()), redactedContent=string()
    ),
    citationsContent=holding(content=_TEXTS, citations=array(_CITATION)),
    toolAddition=_TOOL_CHANGE,
    toolRemoval=_TOOL_CHANGE,
)
_HISTORY = holding(
    messages=array(holding(content=array(_BLOCK))),
    system=array(holding(text=_NOT_EMPTY, guardContent=_GUARDED, cachePoint=_CACHE_POINT)),
)

# The fields of tools and parameters

_TOOL = holding(
    toolSpec=holding(
        name=_NAME, description=_NOT_EMPTY, inputSchema=required(holding()), strict=BOOLEAN
    ),
    systemTool=holding(name=_NAME),
    cachePoint=_CACHE_POINT,
)
_ARN = "arn:aws(-[^:]+)?:bedrock:[a-z0-9-]{1,20}:[0-9]{12}"
_METADATA = string(256, pattern=r"[a-zA-Z0-9\s:_@$#=/+,-.]*")
_SCHEMA = holding(schema=_TEXT, name=string(), description=string())
_PARAMETERS = holding(
    additionalModelResponseFieldPaths=array(string(256, 1), 10),
    guardrailConfig=holding(
        guardrailIdentifier=string(2048, pattern=f"[a-z0-9]*|{_ARN}:guardrail/[a-z0-9]+"),
        guardrailVersion=string(pattern="|[1-9][0-9]{0,7}|DRAFT"),
        trace=enum("enabled", "disabled", "enabled_full"),
    ),
    inferenceConfig=holding(
        maxTokens=integer(1),
        stopSequences=array(_NOT_EMPTY, 2500),
        temperature=number(0, 1),
        topP=number(0, 1),
    ),
    outputConfig=holding(
        effort=string(16),
        textFormat=holding(
            type=required(enum("json_schema")), structure=required(holding(jsonSchema=_SCHEMA))
        ),
    ),
    performanceConfig=holding(latency=enum("standard", "optimized")),
    projectIdentifier=string(2048, 1, f"({_ARN}:project/)?[a-zA-Z0-9_-]+"),
    promptVariables=map_of(holding(text=string())),
    requestMetadata=Field((dict,), 1, 16, item=_METADATA),
    serviceTier=holding(type=required(enum("priority", "default", "flex", "reserved"))),
    toolConfig=holding(
        tools=required(array(_TOOL, shortest=1)),
        toolChoice=holding(auto=holding(), any=holding(), tool=holding(name=_NAME)),
    ),
)


# The further rules, and the words for each mistake

# Underscores are not documented, but they are accepted.
_NOT_IN_A_NAME = re.compile(r"[^a-zA-Z0-9_ ()\[\]-]|  ")
_MOST_DOCUMENTS = 5
_OF_PATTERNS = {_NAME_PATTERN: "name_invalid", _ID_PATTERN: "id_invalid"}
# Claude's own refusals are passed on, under these codes.
_FROM_CLAUDE = (
    "cache_mark_invalid",
    "content_empty",
    "content_invalid",
    "parameter_invalid",
    "parameter_missing",
    "parameter_unsupported",
    "parameters_conflict",
    "prefill_refused",
    "reasoning_altered",
    "response_schema_invalid",
    "signature_missing",
    "too_many_cache_marks",
    "too_many_tools",
    "tool_schema_invalid",
)


def _constraint(code: str, must: str, value: str = "'{value}'") -> Refusal:
    start = f"1 validation error detected: Value {value} at '{{dots}}'"
    return Refusal(code, f"{start} failed to satisfy constraint: Member must {must}")


_MATCH = "satisfy regular expression pattern: {pattern}"
_REMOVE_IT = "Please remove the invalid cache point and try again."
_TOO_MANY_RESULTS = Refusal(
    "tool_result_orphaned",
    "The number of toolResult blocks at messages.{at}.content exceeds the number of toolUse blocks "
    "of previous turn.",
)
_WORDING = {
    **families.WORDING,
    **{code: Refusal(code, families.FROM_THE_MODEL + "{message}") for code in _FROM_CLAUDE},
    "missing": _constraint("parameter_missing", "not be null", "null"),
    "wrong_type": _constraint("parameter_invalid", "be {wanted}"),
    "not_listed": _constraint("parameter_invalid", "satisfy enum value set: [{others}, {last}]"),
    "too_small": _constraint("parameter_invalid", "have {size} greater than or equal to {least}"),
    "too_large": _constraint("parameter_invalid", "have {size} less than or equal to {most}"),
    "no_match": _constraint("parameter_invalid", _MATCH),
    "name_invalid": _constraint("tool_name_invalid", _MATCH),
    "id_invalid": _constraint("id_invalid", _MATCH),
    "name_repeated": Refusal(
        "tool_name_invalid", "The tool {name} is already defined at toolConfig.tools.{at}."
    ),
    "schema_not_an_object": Refusal(
        "tool_schema_invalid",
        "The value at toolConfig.tools.{at}.toolSpec.inputSchema.json.type must be one of the "
        "following: object.",
    ),
    "call_unanswered": Refusal(
        "tool_call_unanswered",
        "Expected toolResult blocks at messages.{next}.content for the following Ids: {ids}",
    ),
    "text_after_call": history.TEXT_AFTER_CALL._replace(
        message=families.FROM_THE_MODEL + history.TEXT_AFTER_CALL.message
    ),
    "result_alone": _TOO_MANY_RESULTS,
    "result_unknown": _TOO_MANY_RESULTS,
    "result_repeated": Refusal(
        "tool_result_duplicated",
        "The toolResult blocks at messages.{at}.content contain duplicate Ids: {id}",
    ),
    "call_id_repeated": Refusal(
        "id_duplicated", "The toolUse blocks at messages.{at}.content contain duplicate Ids: {id}"
    ),
    "no_tool_config": Refusal(
        "parameter_missing",
        "The toolConfig field must be defined when using toolUse and toolResult content blocks.",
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
    "not_an_object": Refusal(
        "content_invalid",
        "The format of the value at {where}.{key} is invalid. Provide a json object for the field "
        "and try again.",
    ),
    "image_type_wrong": Refusal(
        "content_invalid",
        "The detected file MIME type {seen} does not match the expected type {said}. Reformat your "
        "input and try again.",
    ),
    "document_name_invalid": Refusal(
        "content_invalid",
        "The document file name can only contain alphanumeric characters, whitespace characters, "
        "hyphens, parentheses, and square brackets. The name can't contain more than one "
        "consecutive whitespace character.",
    ),
    "document_name_repeated": Refusal(
        "content_invalid",
        "Messages can't contain duplicate document names. Rename the document and retry your "
        "request.",
    ),
    "too_many_documents": Refusal(
        "content_invalid",
        f"You can't include more than {_MOST_DOCUMENTS} documents in a request. Reduce the number "
        "of documents and retry your request.",
    ),
    "document_alone": Refusal(
        "content_invalid",
        "A text block must be included when using documents. Add a text block and retry your "
        "request.",
    ),
    "document_without_bytes": Refusal(
        "content_invalid",
        "DocumentSource object at {where}.document.source must set one of the following keys: "
        "bytes, s3Location.",
    ),
    "nothing_to_cache": Refusal(
        "cache_mark_invalid", f"There is nothing available to cache. {_REMOVE_IT}"
    ),
    "reasoning_cached": Refusal(
        "cache_mark_invalid", f"Cache point cannot be inserted after reasoning block. {_REMOVE_IT}"
    ),
}


def _fields(body: Json, table: Field) -> Iterator[Mistake]:
    for name, facts in fields.mistakes_in(body, table):
        facts["size"] = "value" if facts.get("what") in ("integer", "decimal") else "length"
        kind = "too_large" if name == "too_long" else name
        yield _OF_PATTERNS.get(facts.get("pattern", ""), kind), facts


def _for_the_family(request: Checked, mistakes: Iterable[Mistake]) -> Iterator[Mistake]:
    """Those that are mistakes for this model."""
    if refused := families.refused_by(request.conversation.model):
        yield from (mistake for mistake in mistakes if mistake[0] in refused)


def _from_claude(request: Checked, mistakes: Iterable[Mistake]) -> Iterator[Mistake]:
    if request.model.family != "claude":
        return
    for name, facts in mistakes:
        if name == "max_tokens_too_large":
            yield "too_many_tokens", facts
        elif refusal := claude.WORDING.get(name):
            yield refusal.code, {"message": refusal.message.format(**facts)}


# Tools and parameters


def _setup(request: Checked) -> Iterator[Mistake]:
    conversation = request.conversation
    yield from _fields(request.body, _PARAMETERS)
    first: dict[str, int | None] = {}
    for tool in conversation.tools:
        if first.setdefault(tool.name, tool.index) != tool.index:
            yield "name_repeated", {"name": tool.name, "at": first[tool.name]}
        if tool.kind == "function" and object_or_empty(tool.schema).get("type") != "object":
            yield "schema_not_an_object", {"at": tool.index}
    most = families.most_tokens(conversation.model)
    if most and (conversation.demands.max_tokens or 0) > most:
        yield "too_many_tokens", {"most": most}
    yield from _for_the_family(request, _features_of_setup(request))
    yield from _from_claude(request, _claudes_setup(request))


def _features_of_setup(request: Checked) -> Iterator[Mistake]:
    for key, value in object_or_empty(request.body.get("inferenceConfig")).items():
        if key in ("stopSequences", "temperature", "topP") and value not in (None, []):
            yield key, {}
    if request.conversation.tools:
        yield "tools", {}
        if request.conversation.stream:
            yield "streamed_tools", {}
    config = object_or_empty(request.body.get("toolConfig"))
    for key in object_or_empty(config.get("toolChoice")):
        yield f"toolConfig.toolChoice.{key}", {}
    for at, tool in enumerate(objects(config.get("tools"))):
        if "cachePoint" in tool:
            yield "tools_cached", {"at": at - 1}


def _claudes_setup(request: Checked) -> Iterator[Mistake]:
    """Bedrock hands Claude the additional fields as they are, beside its own."""
    inference = object_or_empty(request.body.get("inferenceConfig"))
    more = object_or_empty(request.body.get("additionalModelRequestFields"))
    sampling = {"temperature": inference.get("temperature"), "top_p": inference.get("topP")}
    as_messages = request._replace(body=sampling | more)
    yield from claude.check_fields(more, claude.PARAMETERS)
    yield from claude.check_thinking(as_messages)
    yield from claude.check_for_the_model(as_messages)
    yield from claude.check_answer_schema(as_messages)
    tools = [
        tool
        for tool in request.conversation.tools
        if object_or_empty(tool.schema).get("type") == "object"
    ]
    yield from claude.check_schemas(tools, [tool for tool in tools if tool.strict])


# The history


class _Part(NamedTuple):
    """A block of a message, or of a tool's result in that."""

    role: str
    at: int
    place: int
    block: Json
    inner: int | None = None

    @property
    def where(self) -> str:
        inside = "" if self.inner is None else f".toolResult.content.{self.inner}"
        return f"messages.{self.at}.content.{self.place}{inside}"

    def get(self, kind: str) -> Json:
        return object_or_empty(self.block.get(kind))

    def source(self, kind: str) -> Json:
        return object_or_empty(self.get(kind).get("source"))


def _parts(messages: list[Json]) -> Iterator[_Part]:
    for at, message in enumerate(messages):
        for index, block in enumerate(message["content"]):
            yield (part := _Part(message["role"], at, index, block))
            if "toolResult" in block:
                for inner, each in enumerate(objects(part.get("toolResult").get("content"))):
                    yield _Part(part.role, at, index, each, inner)


def _history(request: Checked) -> Iterator[Mistake]:
    yield from _fields(request.body, _HISTORY)
    messages = objects(request.body.get("messages"))
    if not messages and "promptVariables" not in request.body:
        yield "no_messages", {}
    for at, message in enumerate(messages):
        if not message["content"]:
            yield "message_empty", {"at": at}
    parts = list(_parts(messages))
    # Bedrock joins consecutive messages of one role.
    outer = (part for part in parts if part.inner is None)
    turns = [list(turn) for _, turn in groupby(outer, lambda part: part.role)]
    # A text that is not empty breaks no rule by itself.
    parts = [part for part in parts if not part.block.get("text")]
    for part in parts:
        for name, facts in _part(part, request):
            yield name, {"where": part.where, **facts}
    yield from _documents([part for part in parts if "document" in part.block], turns)
    yield from _cache_points(request, turns)
    if request.model.family == "claude":
        yield from _text_after_calls(turns)
    yield from _for_the_family(request, _features_of_history(request, parts, turns))
    yield from _from_claude(request, _claudes_history(request, parts, turns))


def _part(part: _Part, request: Checked) -> Iterator[Mistake]:
    block = part.block
    if "toolResult" in block:
        result = part.get("toolResult")
        if result.get("status") == "error" and not result.get("content"):
            yield "error_empty", {}
    elif use := part.get("toolUse"):
        if type(use.get("input")) is not dict and use.get("type") != "server_tool_use":
            yield "not_an_object", {"key": "toolUse.input"}
    elif "json" in block and type(block["json"]) is not dict and part.role == "user":
        yield "not_an_object", {"key": "json"}
    elif "text" in block and part.inner is None:
        yield "text_blank", {}
    elif "reasoningContent" in block and part.role == "user":
        yield "users_reasoning", {}
    elif "image" in block and request.model.family != "claude":
        data, said = text_or_empty(part.source("image").get("bytes")), _image_type(part)
        if not media.is_base64(data) or media.is_not_of_type(data, said):
            seen = media.type_of(data) or "application/octet-stream"
            yield "image_type_wrong", {"seen": seen, "said": said}


def _image_type(part: _Part) -> str:
    return f"image/{part.get('image').get('format')}"


def _is_cited(part: _Part) -> bool:
    return object_or_empty(part.get("document").get("citations")).get("enabled") is True


def _documents(documents: list[_Part], turns: list[list[_Part]]) -> Iterator[Mistake]:
    if not documents:
        return
    names = [text_or_empty(part.get("document").get("name")) for part in documents]
    if any(map(_NOT_IN_A_NAME.search, names)):
        yield "document_name_invalid", {}
    if len(set(names)) < len(names):
        yield "document_name_repeated", {}
    if sum(part.inner is None for part in documents) > _MOST_DOCUMENTS:
        yield "too_many_documents", {}
    for part in documents:
        if set(part.source("document")) in ({"text"}, {"content"}) and not _is_cited(part):
            yield "document_without_bytes", {"where": part.where}
    for kinds in map(_kinds_in, turns):
        if "document" in kinds and kinds.isdisjoint(("text", "guardContent", "toolResult")):
            yield "document_alone", {}


def _kinds_in(turn: list[_Part]) -> set[str]:
    return {kind for part in turn for kind in part.block}


def _text_after_calls(turns: list[list[_Part]]) -> Iterator[Mistake]:
    for *earlier, last in turns:
        if earlier and "text" in last.block:
            calls = [text_or_empty(part.get("toolUse").get("toolUseId")) for part in earlier]
            if any(calls):
                yield "text_after_call", {"at": last.at, "ids": ", ".join(filter(None, calls))}


def _before_messages(request: Checked) -> dict[str, list[Json]]:
    tools = object_or_empty(request.body.get("toolConfig")).get("tools")
    return {"tools": objects(tools), "system": objects(request.body.get("system"))}


def _cache_points(request: Checked, turns: list[list[_Part]]) -> Iterator[Mistake]:
    firsts = [blocks[0] for blocks in _before_messages(request).values() if blocks]
    if any("cachePoint" in block for block in (*firsts, *(turn[0].block for turn in turns))):
        yield "nothing_to_cache", {}
    for turn in turns:
        for before, part in pairwise(turn):
            if "cachePoint" in part.block and "reasoningContent" in before.block:
                yield "reasoning_cached", {}


def _features_of_history(
    request: Checked, parts: list[_Part], turns: list[list[_Part]]
) -> Iterator[Mistake]:
    if request.body.get("system"):
        yield "system", {}
    if turns and turns[0][0].role == "assistant":
        yield "starts_with_assistant", {}
    if turns and turns[-1][0].role == "assistant":
        yield "ends_with_assistant", {}
    for turn in turns:
        if len(turn) > 1 and turn[0].role == "user":
            kinds = _kinds_in(turn)
            if "toolResult" in kinds and not kinds.isdisjoint(("text", "image", "document")):
                yield "result_not_alone", {"at": turn[0].at}
    for part in parts:
        for name in _features_of(part):
            call_id = part.get("toolUse").get("toolUseId")
            yield name, {"at": part.at, "part": part.place, "id": call_id}


def _features_of(part: _Part) -> Iterator[str]:
    block = part.block
    if "toolUse" in block:
        if len(text_or_empty(part.get("toolUse").get("toolUseId"))) < families.SHORTEST_ID:
            yield "short_id"
    elif "toolResult" in block:
        if part.get("toolResult").get("status"):
            yield "status"
    elif "reasoningContent" in block:
        yield "reasoning"
        if reasoning_in(block).get("signature"):
            yield "reasoningContent.reasoningText.signature"
    elif "image" in block:
        yield "image"
        if part.inner is not None:
            yield "image_in_result"
        if "s3Location" in part.source("image"):
            yield "s3Uri"
    elif kind := next((kind for kind in ("document", "video") if kind in block), None):
        yield "citations" if _is_cited(part) else kind
        if "s3Location" in part.source(kind) and part.inner is not None:
            yield "file_in_s3_in_result"


def _claudes_history(
    request: Checked, parts: list[_Part], turns: list[list[_Part]]
) -> Iterator[Mistake]:
    latest = next((turn[0].at for turn in reversed(turns) if turn[0].role == "assistant"), 0)
    images = []
    marked = [
        (f"{key}.{index}", block)
        for key, blocks in _before_messages(request).items()
        for index, block in enumerate(blocks)
    ]
    for part in parts:
        if "reasoningContent" in part.block and (reasoning := reasoning_in(part.block)):
            for name, _ in history.check_signature(reasoning | {"thinking": reasoning.get("text")}):
                if name != "thinking_edited" or part.at >= latest:
                    yield name, {"where": part.where}
        elif "image" in part.block and (data := part.source("image").get("bytes")):
            source = {"type": "base64", "media_type": _image_type(part), "data": data}
            images.append((part.where, source))
        elif "document" in part.block and "s3Location" in part.source("document"):
            if part.inner is None:
                yield "missing", {"dots": f"{part.where}.document.source.type"}
        elif "cachePoint" in part.block and part.inner is None:
            marked.append((part.where, part.block))
    yield from history.check_images(images)
    yield from history.check_cache_marks(
        [(where, {"cache_control": block.get("cachePoint")}) for where, block in marked]
    )
    if any(all(text_or_empty(part.block.get("text")).isspace() for part in turn) for turn in turns):
        yield "text_blank", {}
    last = turns[-1][-1] if turns else None
    is_prefill = last and last.role == "assistant" and "text" in last.block
    if is_prefill and request.model.is_from("claude", 4, 6):
        yield "prefill", {}


def _results(request: Checked) -> Iterator[Mistake]:
    messages = request.conversation.messages
    if any(message.tool_calls for message in messages) and request.body.get("toolConfig") is None:
        yield "no_tool_config", {}
    for name, facts in rules.results_follow_calls(request):
        yield name, facts | {"next": facts["at"] + 1}
    # Although it joins messages, it wants all the results of a turn in one.
    unanswered: set[str | None] = set()
    for before, message in pairwise(messages):
        if before.role == "tool":
            unanswered.discard(before.tool_call_id)
            if message.tool_call_id in unanswered and message.position[0] != before.position[0]:
                yield "call_unanswered", {"next": before.position[0], "ids": message.tool_call_id}
        else:
            unanswered = {call.id for call in before.tool_calls}


RULES = rules.Rules((OfSetup(_setup), _history, _results, rules.call_ids), _WORDING)
