"""More rules of OpenAI's APIs, and those of the makers who serve its Chat Completions."""

from helpers import assistant, calling, chat_body, offering, result, user
from rule_cases import (
    CLOSED,
    HI,
    OBJECT,
    SAID,
    THOUGHT,
    closed,
    function_call,
    items,
    output,
    part,
    with_schema,
)

PNG = "data:image/png;base64,iVBORw0KGgo="
PDF = "data:application/pdf;base64,JVBERi0="
SVG = "data:image/svg+xml;base64,PHN2Zz4="
NINE = "a1B2c3D4e"
F = [{"type": "function", "name": "f"}]
LOGPROBS = ["message.output_text.logprobs"]
NO_THINKING = {"thinking": {"type": "disabled"}}
OBJECT_ARGUMENTS = calling(NINE, arguments={"a": 1})


def picture(url, role="user"):
    return part("image_url", role, image_url={"url": url})


def document(**file):
    return chat_body(part("file", file=file))


def returning(kind, **keys):
    return items(function_call("a"), {**output("a"), "output": [{"type": kind, **keys}]})


def screenshot(url):
    shot = {"type": "computer_screenshot", "image_url": url}
    return items({"type": "computer_call_output", "call_id": "a", "output": shot})


def custom_call(item_id):
    call = {"type": "custom_tool_call", "id": item_id, "call_id": "a", "name": "f", "input": ""}
    return items(call, {**output("a"), "type": "custom_tool_call_output"})


def with_calls(count):
    call_ids = list(map(str, range(count)))
    return chat_body(HI, calling(*call_ids), *map(result, call_ids))


def choosing(name):
    return {"tool_choice": {"type": "function", "function": {"name": name}}, "tools": offering("f")}


def gpt(*messages, **more):
    return chat_body(*messages, model="gpt-4o", **more)


def deepseek(*messages, model="deepseek-v4-pro", **more):
    return chat_body(*messages, model=model, **more)


def mistral(*messages, model="mistral-large-latest", **more):
    return chat_body(*messages, model=model, **more)


def reasoned(call_id):
    return {**calling(call_id), "reasoning_content": ""}


# The sources of these rules conflict.
DISPUTED = [
    items({**THOUGHT, "status": "completed"}, SAID, HI),
    deepseek(picture(PNG), model="deepseek-chat"),
    mistral(HI, calling(NINE), result(NINE), HI),
    with_schema({"type": "object"}) | {"model": "gpt-4o"},
    items(model="gpt-5", tools=[{**F[0], "parameters": {"type": "object"}}]),
]

# A case with no source named has its words from error texts quoted in public repositories.
_CHAT = [
    # openai/openai-dotnet#317
    ("parameter_invalid", with_calls(129), with_calls(128), "Invalid 'messages[1].tool_calls': array too long. Expected an array with maximum length 128"),
    # Alibaba-NLP/OmniSearch#3
    ("content_invalid", chat_body(picture("iVBORw0KGgo=")), chat_body(picture(PNG)), "Invalid image URL: 'messages[0].content[0].image_url.url'. Expected a base64-encoded data URL"),
    ("content_invalid", chat_body(picture("data:image/png;base64,b'iVBO'")), chat_body(picture("file:///a.png"), model="qwen3-vl"), "but got an invalid base64-encoded value."),
    # vercel/ai#1544, open-webui/open-webui#30100, NousResearch/hermes-agent#52196; the guide
    # "Images and vision" lists the formats.
    ("content_invalid", chat_body(picture(SVG)), chat_body(picture("https://example.com/a")), "You uploaded an unsupported image."),
    # openai/openai-node#1030, OpenHands/OpenHands#7700
    ("content_invalid", gpt(HI, calling("a"), {**picture(PNG, "tool"), "tool_call_id": "a"}), gpt(HI, calling("a"), result("a"), picture(PNG)), "this message with role 'tool' contains an image URL."),
    # openai/openai-agents-python#1513
    ("parameter_missing", document(file_data=PDF), document(file_id="file-1"), "'messages[0].content[0].file.file_id'"),
    # vercel/ai#7266
    ("content_invalid", document(filename="a", file_data="JVBERi0="), document(filename="a", file_data=PDF), "Invalid file data: 'messages[0].content[0].file.file_data'"),
    # onyx-dot-app/onyx#15008, genkit-ai/genkit#6303
    ("parameter_unsupported", chat_body(model="gpt-6-sol", tools=offering("f")), chat_body(model="gpt-6-sol", tools=offering("f"), reasoning_effort="none"), "Function tools with reasoning_effort are not supported for gpt-6-sol"),
    # FlowiseAI/Flowise#2948, with the wider pattern that errors in public repositories now quote
    ("parameter_invalid", chat_body({**HI, "name": "a b"}), chat_body({**HI, "name": "a.b"}), "Invalid 'messages[0].name': string does not match pattern."),
    # enoch3712/ExtractThinker#346, charmbracelet/catwalk#41
    ("parameter_invalid", gpt(max_tokens=16385), gpt(max_tokens=16384), "This model supports at most 16384 completion tokens"),
    ("parameter_invalid", chat_body(model="gpt-4.1", max_tokens=32769), chat_body(model="gpt-4o-64k-output-alpha", max_tokens=32769), "at most 32768 completion tokens"),
    # diegosouzapw/OmniRoute#12981
    ("parameter_unsupported", chat_body(model="gpt-6-astra", max_tokens=9), chat_body(model="gpt-6-astra", max_completion_tokens=9), "Use 'max_completion_tokens' instead."),
    # spring-projects/spring-ai#4776, wakehacker/wake-ai#16
    ("tool_schema_invalid", with_schema({"type": "object"}) | {"model": "gpt-4o"}, with_schema({"type": "object", "properties": {}}) | {"model": "gpt-4o"}, "object schema missing properties."),
    # The SDK's request types
    ("content_invalid", gpt(part("input_text", text="a")), gpt(part("novel")), "Invalid value: 'input_text'. Supported values are: 'text'"),
    ("parameter_invalid", chat_body(HI, OBJECT_ARGUMENTS, result(NINE)), mistral(HI, OBJECT_ARGUMENTS, result(NINE)), "function.arguments': expected a string, but got an object"),
    ("parameter_invalid", chat_body(metadata={"a": "b" * 513}), chat_body(metadata={"a": "b" * 512}), "Invalid 'metadata.a': string too long."),
    ("parameter_invalid", gpt(reasoning={"effort": "low"}), chat_body(reasoning={"effort": "low"}), "Unknown parameter: 'reasoning'."),
    ("parameter_invalid", gpt(**choosing("g")), gpt(**choosing("f")), "no function named 'g' was specified"),
    ("parameters_conflict", gpt(top_logprobs=1), gpt(top_logprobs=1, logprobs=True), "only allowed when 'logprobs' is enabled."),
    ("parameters_conflict", gpt(max_tokens=9, max_completion_tokens=9), gpt(max_tokens=None, max_completion_tokens=9), "at the same time is not supported."),
    ("parameter_unsupported", chat_body(model="gpt-5", presence_penalty=1), chat_body(model="gpt-5", presence_penalty=0), "'presence_penalty' is not supported with this model."),
    ("parameter_unsupported", chat_body(model="gpt-5", logprobs=True), chat_body(model="gpt-5", logprobs=False), "'logprobs' is not supported with this model."),
    ("parameter_unsupported", chat_body(model="gpt-5-mini", reasoning_effort="none"), chat_body(model="gpt-5.1", reasoning_effort="none"), "does not support 'none' with this model."),
]  # fmt: skip
# What is wrong with a schema, the nearest one that is right, and words of the refusal. The guide
# "Structured model outputs" lists what a strict one may have.
_SCHEMAS = [
    (closed({"type": "str"}), CLOSED, "'str' is not valid under any of the given schemas."),
    (closed({"type": "string", "required": True}), CLOSED, "True is not of type 'array'."),
    ({**CLOSED, "required": ["a", "b"]}, CLOSED, "Extra required key 'b' supplied."),
    (closed({"type": "array", "items": CLOSED, "uniqueItems": True}), closed({"type": "array", "items": CLOSED}), "'uniqueItems' is not permitted."),
]  # fmt: skip
_RESPONSES = [
    # openai/openai-python#3008
    ("parameter_invalid", items({**THOUGHT, "status": None}, SAID, HI), items({**THOUGHT, "content": None}, SAID, HI), "Unknown parameter: 'input[1].status'."),
    # 1jehuang/jcode#1028
    ("parameter_invalid", DISPUTED[0], items(THOUGHT, {**SAID, "status": "completed"}, HI), "Unknown parameter: 'input[1].status'."),
    # langchain-ai/langchainjs#11044
    ("id_invalid", items({**SAID, "id": ""}, HI), items({**SAID, "id": None}, HI), "Expected an ID that contains letters, numbers, underscores, or dashes"),
    ("id_invalid", custom_call("fc_1"), custom_call("ctc_1"), "Expected an ID that begins with 'ctc'."),
    # dcdpr/jp#1086, and Pydantic AI's notes on its live calls
    ("parameter_unsupported", items(model="gpt-6-astra", reasoning={"effort": "none"}), items(model="gpt-6-sol", reasoning={"effort": "none"}), "'none' is not supported with the 'gpt-6-astra' model."),
    # BerriAI/litellm#39631
    ("parameter_unsupported", items(model="gpt-6-astra", temperature=0), items(model="gpt-6-astra", temperature=1), "'temperature' is not supported with this model."),
    # querymt/querymt#976
    ("parameter_invalid", items({**THOUGHT, "content": [{"text": "a"}]}, SAID, HI, model="gpt-5"), items({**THOUGHT, "content": []}, SAID, HI, model="gpt-5"), "Expected an array with maximum length 0"),
    # openai/codex#33011
    ("content_invalid", returning("input_image", image_url="[image removed]"), returning("input_image", image_url=PNG), "Invalid 'input[2].output[0].image_url'. Expected a valid URL"),
    ("content_invalid", screenshot("a.png"), screenshot(PNG), "Invalid 'input[1].output.image_url'. Expected a valid URL"),
    # anomalyco/opencode#23983
    ("content_invalid", items(part("input_image", image_url="data:image/png;base64,")), items(part("input_image", file_id="file-1")), "but got empty base64-encoded bytes."),
    ("content_invalid", returning("input_image", image_url=PDF), returning("input_file", filename="a", file_data=PDF), "but got unsupported MIME type 'application/pdf'."),
    ("content_invalid", returning("input_image", image_url=SVG), returning("input_image", image_url=PNG), "does not represent a valid image."),
    # laravel/ai#321
    ("parameter_missing", items(part("input_file", file_data=PDF)), items(part("input_file", file_data=PDF, filename="a")), "Missing required parameter: 'input[1].content[0]'."),
    # vercel/ai#7776, strands-agents/harness-sdk#3576
    ("content_invalid", returning("input_file", filename="a", file_data="JVBERi0="), returning("input_file", file_url="https://example.com/a"), "'input[2].output[0].file_data'"),
    # The SDK's request types
    ("content_invalid", returning("output_text", text="a"), returning("input_text", text="a"), "Invalid value: 'output_text'."),
    ("content_invalid", returning("text", text="a"), returning("novel"), "Invalid value: 'text'."),
    ("content_invalid", items(part("input_image", "assistant", image_url=PNG), HI), items(part("input_image", image_url=PNG)), "Invalid value: 'input_image'. Supported values are: 'output_text'"),
    ("parameter_missing", items(user(None)), items(user("")), "Missing required parameter: 'input[1].content'."),
    ("parameter_invalid", items({**assistant("a"), "tool_calls": []}, HI, model="gpt-5"), items({**assistant("a"), "novel": []}, HI, model="gpt-5"), "Unknown parameter: 'input[1].tool_calls'."),
    ("parameter_invalid", items(text={"format": {"type": "json_schema", "name": "a b", "schema": {}}}), items(text={"format": {"type": "json_schema", "name": "a-b", "schema": {}}}), "Invalid 'text.format.name': string does not match pattern."),
    ("tool_schema_invalid", items(model="gpt-5", tools=[{**F[0], "parameters": {"type": "object"}}]), items(model="gpt-5", tools=[{**F[0], "parameters": OBJECT}]), "object schema missing properties."),
    # cline/cline#5419, MuiseDestiny/zotero-gpt#502
    ("parameter_unsupported", items(model="gpt-5", max_completion_tokens=99), items(model="gpt-5", max_output_tokens=99), "this parameter has moved to 'max_output_tokens'."),
    ("parameter_unsupported", items(model="gpt-5", include=LOGPROBS), items(model="gpt-4.1", include=LOGPROBS), "logprobs are not supported with reasoning models."),
    ("tool_choice_without_tools", items(model="gpt-5", tool_choice="required"), items(model="gpt-5", tool_choice="auto"), "Tool choice 'required' must be specified with 'tools' parameter."),
    ("parameter_invalid", items(model="gpt-5", tools=F, tool_choice={"type": "function", "name": "g"}), items(model="gpt-5", tools=F, tool_choice=F[0]), "Tool choice 'function' not found in 'tools' parameter."),
]  # fmt: skip
_DEEPSEEK = [
    # The guide "Thinking Mode"; the-open-agent/openagent#2206, langbot-app/LangBot#2223
    ("reasoning_missing", deepseek(HI, calling("a"), result("a")), deepseek(HI, reasoned("a"), result("a")), "The `reasoning_content` in the thinking mode must be passed back to the API."),
    ("reasoning_missing", deepseek(HI, calling("a"), result("a"), HI, tools=offering("f")), deepseek(HI, calling("a"), result("a"), **NO_THINKING), "must be passed back"),
    ("reasoning_missing", deepseek(HI, calling("a"), result("a"), model="deepseek-reasoner"), deepseek(HI, calling("a"), result("a"), model="deepseek-chat"), "must be passed back"),
    # deepseek-ai/DeepSeek-V3#1376
    ("parameters_conflict", deepseek(**choosing("f")), deepseek(**choosing("f"), **NO_THINKING), "Thinking mode does not support this tool_choice"),
    # ItzCrazyKns/Vane#969
    ("parameter_unsupported", deepseek(response_format={"type": "json_schema", "json_schema": {"name": "a", "schema": OBJECT}}), deepseek("json", response_format={"type": "json_object"}), "This response_format type is unavailable now"),
    # nesquena/hermes-webui#2297, Zoo-Code-Org/Zoo-Code#1106
    ("content_invalid", deepseek(picture(PNG)), deepseek(picture(PNG), model="deepseek-flash"), "messages[0]: unknown variant `image_url`, expected `text`"),
    ("content_invalid", DISPUTED[1], deepseek(part("text", text="a")), "unknown variant `image_url`"),
    # Gitlawb/openclaude#35, with the limit that its list of models now gives
    ("parameter_invalid", deepseek(max_tokens=393_217), deepseek(max_tokens=393_216), "the valid range of max_tokens is [1, 393216]"),
    ("parameter_invalid", deepseek({"role": "developer", "content": "a"}, HI), deepseek({"role": "system", "content": "a"}, HI), "messages[0].role: unknown variant `developer`"),
    ("parameter_invalid", deepseek(n=2), deepseek(n=1, stop=list("abcde")), "currently only n = 1 is supported"),
    ("content_empty", deepseek(HI, assistant(None), HI), deepseek(HI, assistant(""), HI), "content or tool_calls must be set"),
    ("tool_name_invalid", deepseek(tools=offering("f", "f")), deepseek(tools=offering("f", "g")), "Tool names must be unique."),
    ("tool_call_unanswered", deepseek(HI, reasoned("a"), HI), deepseek(HI, reasoned("a"), result("a"), HI), "(insufficient tool messages following tool_calls message)"),
    ("tool_result_orphaned", deepseek(HI, result("a")), deepseek(HI), "must be a response to a preceding message"),
]  # fmt: skip
# Each is also in the validator of the package mistral-common.
_MISTRAL = [
    # karthink/gptel#1203, nearai/ironclaw#1241
    ("id_invalid", mistral(HI, calling("call_1"), result("call_1")), mistral(HI, calling("call_1"), result("call_1"), model="mistral-small3.2:24b"), "Tool call id was call_1 but must be a-z, A-Z, 0-9, with a length of 9."),
    # 0xPlaygrounds/rig#1130
    ("prefill_refused", mistral(HI, assistant("a")), mistral(HI, {**assistant("a"), "prefix": True}), "Expected last role User or Tool"),
    # camel-ai/camel#1467, miquido/draive#398
    ("tool_call_unanswered", mistral(HI, calling(NINE), HI), mistral(HI, calling(NINE), result(NINE)), "Not the same number of function calls and responses"),
    # charmbracelet/crush#279
    ("tool_result_orphaned", mistral(HI, result(NINE)), mistral(HI, HI), "Unexpected role 'tool' after role 'user'"),
    # onyx-dot-app/onyx#6458, against mistralai/mistral-common#169
    ("content_invalid", DISPUTED[2], mistral(HI, calling(NINE), result(NINE), assistant("a"), HI), "Unexpected role 'user' after role 'tool'"),
    ("content_invalid", mistral(HI, assistant("a"), {"role": "system", "content": "a"}, HI), mistral(HI, {"role": "system", "content": "a"}, HI), "Unexpected role 'system' after role 'assistant'"),
    ("content_empty", mistral(HI, assistant(""), HI), mistral(HI, {**assistant("a"), "tool_calls": []}, HI), "either content or tool_calls, but not none."),
    ("tool_name_invalid", mistral(tools=offering("a" * 65)), mistral(tools=offering("a" * 64), tool_choice="any"), "with a maximum length of 64."),
]  # fmt: skip


def strictly(schema):
    return {"name": "a", "schema": schema, "strict": True}


def _of_schemas(whose, body):
    return [
        (f"{whose}_schema_invalid", body(wrong), body(right), words)
        for wrong, right, words in _SCHEMAS
    ]


RULES = {
    "chat": [
        *_CHAT,
        *_DEEPSEEK,
        *_MISTRAL,
        *_of_schemas("tool", lambda schema: with_schema(schema, strict=True)),
        *_of_schemas(
            "response",
            lambda schema: chat_body(
                response_format={"type": "json_schema", "json_schema": strictly(schema)}
            ),
        ),
    ],
    "responses": [
        *_RESPONSES,
        *_of_schemas(
            "tool", lambda schema: items(tools=[{**F[0], "parameters": schema, "strict": True}])
        ),
        *_of_schemas(
            "response",
            lambda schema: items(text={"format": {"type": "json_schema", **strictly(schema)}}),
        ),
    ],
}
