"""The fields of a request to Converse, after the service's model in botocore."""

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

NAME = "[a-zA-Z0-9_-]{1,64}"
ID = "[a-zA-Z0-9_.:-]{1,64}"

_TEXT = required(string())
_NOT_EMPTY = string(shortest=1)
_NAME = required(string(pattern=NAME))
_ID = required(string(pattern=ID))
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


# The history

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
HISTORY = holding(
    messages=array(holding(content=array(_BLOCK))),
    system=array(holding(text=_NOT_EMPTY, guardContent=_GUARDED, cachePoint=_CACHE_POINT)),
)

# Tools and parameters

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
PARAMETERS = holding(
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
