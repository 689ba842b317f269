"""As rule_cases.py, for more of Gemini's rules and for Ollama's."""

from rule_cases import HI, OBJECT, configured, declaring, gemini, gemini_part

OLD, NEW = "gemini-2.5-flash", "gemini-3-flash-preview"
VERTEX = "publishers/google/models/"
STRING = {"type": "string"}
FUNCTIONS = {"functionDeclarations": [{"name": "f"}]}
SEARCH = {"googleSearch": {}}
JSON = {"responseMimeType": "application/json"}
PNG = {"mimeType": "image/png", "data": "iVBORw0KGgo="}


def using(*tools, model="m", **more):
    return gemini("t", model=model, tools=list(tools), **more)


def calling(mode, *names, tools=(FUNCTIONS,), **more):
    config = {"functionCallingConfig": {"mode": mode, "allowedFunctionNames": list(names)}}
    return using(*tools, toolConfig=config, **more)


def holding(node):
    return {"type": "object", "properties": {"a": node}}


def taking(node, model="m"):
    return declaring({"name": "f", "parameters": holding(node)}, model=model)


def returning(model=NEW, **result):
    part = {"functionResponse": {"name": "f", "response": {}, **result}}
    return {"model": model, "contents": [*gemini("t", "s")["contents"], {"parts": [part]}]}


def blob(model="m", **more):
    return gemini_part({"inlineData": PNG | more}, model=model)


def declared(count):
    return declaring(*({"name": f"f{number}"} for number in range(count)), model=VERTEX + NEW)


def in_both_schemas(wrong, right, words):
    def answering(node):
        return configured(**JSON, responseSchema=holding(node))

    return [
        ("tool_schema_invalid", taking(wrong), taking(right), words),
        ("response_schema_invalid", answering(wrong), answering(right), words),
    ]


UNTYPED = taking({"description": "a"}, VERTEX + NEW)
DESCRIBED_UNION = taking({"anyOf": [STRING], "description": "a"}, VERTEX + NEW)
DISPUTED_ON_VERTEX = [UNTYPED, DESCRIBED_UNION]

# A rule with no source of its own is quoted, in these words, by several public repositories.
GEMINI = [
    # Gemini API reference, "Generating content": the fields of each message
    *in_both_schemas({**STRING, "enum": [1]}, {**STRING, "enum": ["1"]}, "[a].enum[0]', 1"),
    ("tool_schema_invalid", taking({"type": "date"}), taking({"type": 1}), '[a].type\', "date"'),
    (
        "tool_schema_invalid",
        taking({**STRING, "examples": []}),
        taking({**STRING, "example": "a"}),
        'Unknown name "examples"',
    ),
    (
        "parameter_invalid",
        declaring({"name": "f", "strict": True}),
        declaring({"name": "f"}),
        "Unknown name \"strict\" at 'tools[0].function_declarations[0]'",
    ),
    (
        "parameter_invalid",
        gemini("t", stream=True),
        gemini("t", unheard_of=True),
        'Unknown name "stream": Cannot',
    ),
    (
        "parameter_invalid",
        gemini("t", safetySettings={"threshold": "NONE"}),
        gemini("t", safetySettings={"threshold": "block_none"}),
        "safety_settings[0].threshold",
    ),
    (
        "content_invalid",
        gemini_part({"type": "text", "text": "a"}),
        gemini_part({"type": None, "text": "a"}),
        'Unknown name "type"',
    ),
    ("content_invalid", returning(id=1), returning(id="1"), "parts[0].function_response.id', 1"),
    (
        "content_empty",
        gemini("t", systemInstruction={"parts": [{}]}),
        gemini("t", systemInstruction={"parts": [{"text": ""}]}),
        "system_instruction.parts[0].data",
    ),
    # decolua/9router#1036
    (
        "tool_schema_invalid",
        taking({"ref": "#/defs/a"}),
        taking({"ref": "#/defs/a"}, VERTEX + NEW),
        'Unknown name "ref"',
    ),
    # anomalyco/opencode#12911
    *in_both_schemas(
        {"enum": ["a"]},
        {"type": "integer", "format": "enum", "enum": ["1"]},
        "[a].enum: only allowed for STRING type",
    ),
    (
        "tool_schema_invalid",
        taking({"properties": {"b": STRING}}),
        taking(OBJECT),
        "[a].properties: only allowed for OBJECT type",
    ),
    *in_both_schemas({"items": STRING}, {"type": "array", "items": STRING}, "$type == Type.ARRAY"),
    # google-genai's FunctionDeclaration
    (
        "tool_schema_invalid",
        declaring({"name": "f", "parameters": OBJECT, "parametersJsonSchema": OBJECT}),
        declaring({"name": "f", "parameters": None, "parametersJsonSchema": OBJECT}),
        "must not be set when parameters is set",
    ),
    # spring-projects/spring-ai#1373
    (
        "tool_schema_invalid",
        declaring({"name": "f", "parameters": STRING}, model=VERTEX + NEW),
        taking(STRING, VERTEX + NEW),
        "`f` functionDeclaration parameters schema should be of type OBJECT",
    ),
    # earendil-works/pi#11504
    ("tool_schema_invalid", UNTYPED, taking({"description": "a"}), "`parameters.a` schema didn't"),
    (
        "tool_schema_invalid",
        DESCRIBED_UNION,
        taking({"anyOf": [STRING]}, VERTEX + NEW),
        "alongside",
    ),
    # google-gemini/gemini-cli#25440
    ("too_many_tools", declared(513), declared(512), "At most 512 function declarations"),
    ("parameter_invalid", declared(0), declaring(), "required one_of 'tool_type'"),
    # AstrBotDevs/AstrBot#7407
    (
        "tool_choice_without_tools",
        calling("AUTO", tools=[SEARCH]),
        calling("NONE", tools=[]),
        "set without function_declarations",
    ),
    ("parameters_conflict", calling("AUTO", "f"), calling("VALIDATED", "f"), "only when function"),
    ("parameter_invalid", calling("ANY", "g"), calling("ANY", "f"), "should be a subset"),
    (
        "parameters_conflict",
        calling("ANY", generationConfig=JSON),
        calling("AUTO", generationConfig=JSON),
        "Forced function calling (ANY mode)",
    ),
    # strands-agents/harness-sdk#3639
    (
        "parameters_conflict",
        using(FUNCTIONS, SEARCH, model=NEW),
        using(FUNCTIONS, SEARCH, model=NEW, toolConfig={"includeServerSideToolInvocations": True}),
        "Please enable tool_config.include_server_side_tool_invocations",
    ),
    # lbjlaq/Antigravity-Manager#2241
    (
        "parameter_unsupported",
        using(FUNCTIONS, SEARCH, model=OLD),
        using(FUNCTIONS | {"googleSearch": None}, model=OLD),
        "Built-in tools ({google_search}) and Custom tools",
    ),
    (
        "parameter_unsupported",
        using(FUNCTIONS, SEARCH, model=VERTEX + OLD),
        using(FUNCTIONS, SEARCH, model=VERTEX + NEW),
        "all search tools",
    ),
    (
        "parameter_unsupported",
        using(SEARCH, model=OLD, generationConfig=JSON),
        using(SEARCH, model=NEW, generationConfig=JSON),
        "Tool use with a response mime type",
    ),
    # PublicAffairs/openai-gemini#63
    (
        "parameter_unsupported",
        configured(OLD, presencePenalty=1),
        configured(OLD, presencePenalty=0),
        f"Penalty is not enabled for models/{OLD}",
    ),
    (
        "parameter_unsupported",
        using(FUNCTIONS, model="gemma-3-27b-it"),
        using(FUNCTIONS, model="gemma-4-31b-it"),
        "Function calling is not enabled for models/gemma-3-27b-it",
    ),
    (
        "parameter_invalid",
        configured(responseMimeType="image/png"),
        configured(responseMimeType="text/x.enum"),
        "allowed mimetypes are",
    ),
    (
        "parameter_invalid",
        configured(VERTEX + OLD, maxOutputTokens=65537),
        configured(OLD, maxOutputTokens=65537),
        "from 1 (inclusive) to 65537 (exclusive)",
    ),
    (
        "parameters_conflict",
        configured(VERTEX + OLD, thinkingConfig={"thinkingBudget": 0, "includeThoughts": True}),
        configured(VERTEX + OLD, thinkingConfig={"thinkingBudget": 0, "includeThoughts": False}),
        "only enabled when thinking is enabled",
    ),
    (
        "content_invalid",
        gemini_part({"text": "a", "inlineData": PNG}),
        gemini_part({"text": None, "inlineData": PNG}),
        "oneof field 'data' is already set. Cannot set 'inlineData'",
    ),
    # google-gemini/gemini-cli#8003
    (
        "content_invalid",
        gemini_part({"text": "a", "thoughtSignature": "YQ==YQ=="}),
        gemini_part({"text": "a", "thoughtSignature": "context_engineering_is_the_way_to_go"}),
        "thought_signature' (TYPE_BYTES), Base64 decoding failed",
    ),
    # google-gemini/deprecated-generative-ai-js#307
    (
        "content_invalid",
        returning(parts=[{"inlineData": PNG | {"data": "data:image/png;base64,AAAA"}}]),
        returning(parts=[{"inlineData": PNG | {"data": "AA-_"}}]),
        "function_response.parts[0].inline_data.data' (TYPE_BYTES)",
    ),
    ("content_invalid", blob(mimeType="application/octet-stream"), blob(), "Unsupported MIME type"),
    (
        "content_invalid",
        blob(VERTEX + NEW, mimeType="application/octet-stream"),
        blob(VERTEX + NEW),
        "a mimeType parameter with value application/octet-stream",
    ),
    ("content_invalid", blob(VERTEX + NEW, data=""), blob(VERTEX + NEW), "empty inlineData"),
    # google-gemini/gemini-cli#19436
    (
        "content_invalid",
        returning(OLD, parts=[{"inlineData": PNG}]),
        returning("gemini-2.5-computer-use-preview", parts=[{"inlineData": PNG}]),
        "Multimodal function responses are not supported",
    ),
    # twentyhq/twenty#21712
    (
        "content_invalid",
        returning(response={"a": {"$ref": "#/$defs/a"}}),
        returning(
            response={"a": {"$ref": "a.png"}, "b": '{"$ref":"#/$defs/a"}'},
            parts=[{"inlineData": PNG | {"displayName": "a.png"}}],
        ),
        "The referenced name `#/$defs/a`",
    ),
]


def chat(**more):
    return {"model": "m", "messages": [HI], **more}


def prompt(**more):
    return {"model": "m", "prompt": "a", **more}


def offering(parameters):
    return chat(tools=[{"type": "function", "function": {"name": "f", "parameters": parameters}}])


def parameter(key, wrong, right, words):
    return "parameter_invalid", chat(**{key: wrong}), chat(**{key: right}), words


# A real server of version 0.24 said each of these, but for `format`, which is from its program.
IN_PARAMETERS = "into Go struct field ToolFunctionParameters.tools.function.parameters"
OLLAMA = [
    (
        "tool_schema_invalid",
        offering(holding(holding({"required": True}))),
        offering(holding({"items": {"required": True}})),
        f"bool {IN_PARAMETERS}.properties.properties.required of type []string",
    ),
    (
        "tool_schema_invalid",
        offering(holding({"anyOf": [True]})),
        offering(holding({"oneOf": [True]})),
        f"bool {IN_PARAMETERS}.properties.anyOf of type api.ToolProperty",
    ),
    (
        "tool_schema_invalid",
        offering({"type": ["object"]}),
        offering(holding({"type": ["string", "null"]})),
        f"array {IN_PARAMETERS}.type of type string",
    ),
    parameter("Truncate", 1, True, "number into Go struct field ChatRequest.truncate of type bool"),
    parameter("keep_alive", "-1", -1, 'time: missing unit in duration "-1"'),
    parameter("keep_alive", "1d", ".5h30m", 'time: unknown unit "d" in duration "1d"'),
    parameter("keep_alive", "forever", "0", 'time: invalid duration "forever"'),
    parameter("keep_alive", True, "-1m", "Unsupported type: 'bool'"),
    parameter("think", "minimal", "max", 'invalid think value: "minimal" (must be "high"'),
    parameter("think", 1, True, "think must be a boolean or string"),
    parameter("top_logprobs", 21, 20, "top_logprobs must be between 0 and 20"),
    parameter("options", {"num_ctx": "1"}, {"num_ctx": 1.5}, '"num_ctx" must be of type integer'),
    parameter("options", {"stop": [1]}, {"stop": ["a"]}, "must be of an array of strings"),
    parameter("format", "xml", "", 'invalid format: "xml"; expected "json"'),
]

RULES = {
    "gemini": GEMINI,
    "ollama": OLLAMA,
    "ollama generate": [
        (
            "parameters_conflict",
            prompt(raw=True, system="a"),
            prompt(raw=True, system=""),
            "raw mode",
        )
    ],
}
