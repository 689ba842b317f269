"""As rule_cases.py, for more of Converse and for the models behind it.

"Profiles" are Pydantic AI's notes on its live calls, and "Features" is AWS's page "Supported models
and model features". Words with no other source are the API's own error.
"""

from cloud_and_completions_rule_cases import (  # fmt: skip
    ASKED,
    CLAUDE,
    NOVA,
    R1,
    TEXT,
    converse,
    offering,
    one_call,
    picture,
    results,
    thought,
    tuned,
    uses,
)
from helpers import assistant, user
from messages_rule_cases import HTML, PDF
from rule_cases import CLOSED, OBJECT

LLAMA = "us.meta.llama3-3-70b-instruct-v1:0"
PIXTRAL = "us.mistral.pixtral-large-2502-v1:0"
QWEN = "qwen.qwen3-32b-v1:0"
GPT = "us.openai.gpt-5.6-luna"
OPUS = "arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.anthropic.claude-opus-4-7"
POINT = {"cachePoint": {"type": "default"}}
REASONING = {"reasoningContent": {"redactedContent": "AAAA"}}
S3 = {"s3Location": {"uri": "s3://bucket/k"}}
CITED = {"citations": {"enabled": True}}
TOOL = offering()["toolConfig"]["tools"][0]
THINKING = {"thinking": {"type": "enabled", "budget_tokens": 1024}}


def document(name="a", **more):
    return {"document": {"name": name, "format": "pdf", "source": {"bytes": PDF}, **more}}


def saying(*blocks):
    return converse(user([TEXT, *blocks]))


def returning(*blocks):
    return offering(ASKED, uses("a" * 9), results("a" * 9, content=list(blocks)))


def tools(*listed, **more):
    return converse(toolConfig={"tools": list(listed or [TOOL]), **more})


def adding(fields, body=None):
    return (body or converse()) | {"model": CLAUDE, "additionalModelRequestFields": fields}


def answering(schema):
    structure = {"jsonSchema": {"schema": schema}}
    return converse(outputConfig={"textFormat": {"type": "json_schema", "structure": structure}})


def strict(count):
    spec = {"inputSchema": {"json": CLOSED}, "strict": True}
    return tools(*({"toolSpec": {"name": f"f{n}", **spec}} for n in range(count)))


def only(model, body, other=NOVA):
    """A request that one model refuses and another takes."""
    return body | {"model": model}, body | {"model": other}


RULES = {
    "converse": [
        # genkit-ai/aws-bedrock-js-plugin#664, anomalyco/opencode#41780
        ("tool_call_unanswered", offering(ASKED, uses("a", "b"), results("a"), results("b")), offering(ASKED, uses("a", "b"), results("a", "b"), ASKED), "messages.2.content for the following Ids: b"),
        ("id_duplicated", offering(ASKED, uses("a", "a"), results("a", "a")), one_call(), "toolUse blocks at messages.1.content contain duplicate Ids: a"),
        # sigoden/aichat#1550
        ("content_invalid", returning({"json": []}), returning({"json": {}}), "messages.2.content.0.toolResult.content.0.json is invalid."),
        # vercel/ai#20366, anomalyco/opencode#48756, aws-samples/generative-ai-use-cases#1685
        ("content_invalid", returning(document("report.txt")), returning(document("my_report (1)")), "The document file name can only"),
        ("content_invalid", saying(document("a  b")), saying(document("a b")), "The document file name can only"),
        ("content_invalid", returning(document(), document()), returning(document(), document("b")), "duplicate document names"),
        ("content_invalid", saying(*map(document, "abcdef")), saying(*map(document, "abcde")), "more than 5 documents"),
        ("parameter_invalid", returning(document(format="json")), returning(document(format="txt")), "toolResult.content.0.document.format"),
        # ag-ui-protocol/ag-ui#1978, maximhq/bifrost#7072
        ("content_invalid", converse(user([document()])), saying(document()), "A text block must be included"),
        ("content_invalid", saying(document(source={"text": "a"})), saying(document(source={"text": "a"}, **CITED)), "must set one of the following keys"),
        ("content_invalid", returning(picture("gif")), returning(picture()), "MIME type image/png does not match the expected type image/gif"),
        # vercel/ai#19851, anomalyco/opencode#36517
        ("cache_mark_invalid", converse(ASKED, assistant([POINT]), ASKED), saying(POINT), "nothing available to cache"),
        ("cache_mark_invalid", converse(ASKED, assistant([REASONING, POINT]), ASKED), converse(ASKED, assistant([REASONING, TEXT, POINT]), ASKED), "after reasoning block"),
        ("content_invalid", saying(REASONING), converse(ASKED, assistant([REASONING, TEXT]), ASKED), "User messages cannot contain reasoning"),
        ("tool_name_invalid", tools(TOOL, TOOL), tools(), "The tool f is already defined at toolConfig.tools.0."),
        ("tool_schema_invalid", offering(inputSchema={"json": {}}), offering(), "json.type must be one of the following: object."),
        ("parameter_invalid", converse(guardrailConfig={"guardrailVersion": "draft"}), converse(guardrailConfig={"guardrailVersion": "DRAFT"}), "regular expression pattern"),

        # Claude has the rules of Messages. livekit/agents#6581
        ("parameter_unsupported", *only(OPUS, tuned(temperature=0), CLAUDE), "errors: `temperature` is deprecated"),
        ("parameter_unsupported", *only(CLAUDE, tuned(temperature=0, topP=1)), "cannot both be specified"),
        ("parameter_unsupported", *only(CLAUDE, tuned(maxTokens=64_001), OPUS), "exceeds the model limit of 64000."),
        ("parameters_conflict", adding(THINKING, tools(toolChoice={"any": {}})), adding(THINKING, tools()), "Thinking may not be enabled"),
        ("parameter_invalid", adding({"thinking": {"type": "enabled", "budget_tokens": 1}}), adding(THINKING), "budget_tokens: Input should be greater"),
        ("tool_schema_invalid", *only(CLAUDE, offering(inputSchema={"json": {**OBJECT, "anyOf": []}})), "at the top level"),
        ("too_many_tools", *only(CLAUDE, strict(21)), "Too many strict tools"),
        ("response_schema_invalid", *only(CLAUDE, answering('{"type": "object"}')), "must be explicitly set to false"),
        ("too_many_cache_marks", *only(CLAUDE, saying(*[TEXT, POINT] * 5)), "Found 5."),
        ("cache_mark_invalid", *only(CLAUDE, saying(POINT, TEXT, {"cachePoint": {"type": "default", "ttl": "1h"}})), "a ttl='1h'"),
        ("content_empty", *only(CLAUDE, converse(user([{"text": " "}]))), "must contain non-whitespace text"),
        ("content_invalid", returning(picture(data=HTML)) | {"model": CLAUDE}, returning(picture()) | {"model": CLAUDE}, "does not appear to be a valid png image"),
        ("parameter_missing", *only(CLAUDE, saying(document(source=S3))), "document.source.type: Field required"),

        # Nova: strands-agents/harness-sdk#2085, NousResearch/hermes-agent#97281, Profiles, a recorded call
        ("content_invalid", *only(NOVA, converse(assistant([TEXT]), ASKED), CLAUDE), "must start with a user message."),
        ("cache_mark_invalid", *only(NOVA, tools(TOOL, POINT), CLAUDE), "#/toolConfig/tools/0: extraneous key [cachePoint]"),
        ("parameter_unsupported", *only(NOVA, tuned(maxTokens=10_001), CLAUDE), "exceeds the model limit of 10000."),
        ("content_invalid", *only(NOVA, saying(document(**CITED)), CLAUDE), "doesn't support citations."),
        ("content_invalid", *only("us.amazon.nova-2-lite-v1:0", returning(document(source=S3)), CLAUDE), "#/messages/2/content/0: extraneous key [toolResult]"),
        ("content_invalid", *only("amazon.nova-micro-v1:0", saying(picture())), "doesn't support the image content block"),

        # Llama: strands-agents/harness-sdk#1223, i-am-bee/beeai-framework#753, langchain-ai/langchain-aws#620
        ("content_invalid", *only(LLAMA, offering(ASKED, uses("a"), results("a"), ASKED)), "messages.2.content: Conversation blocks and tool result blocks"),
        ("prefill_refused", *only(LLAMA, converse(ASKED, assistant([TEXT]))), "requires the last turn"),
        ("parameter_unsupported", *only(LLAMA, tools(toolChoice={"any": {}})), "toolConfig.toolChoice.any field."),
        ("parameter_unsupported", *only(LLAMA, tools(toolChoice={"tool": {"name": "f"}})), "toolConfig.toolChoice.tool field."),

        # Mistral: anomalyco/opencode#48843, Features
        ("id_invalid", one_call("a") | {"model": PIXTRAL}, one_call("tooluse_" + "a" * 24) | {"model": PIXTRAL}, "Tool call id was a but must be"),
        ("parameter_unsupported", *only("mistral.mixtral-8x7b-instruct-v0:1", converse(system=[TEXT]), PIXTRAL), "doesn't support system messages."),

        # DeepSeek: langchain-ai/langchain-aws#401, Features
        ("content_invalid", thought(model=R1), thought(model="deepseek.v3.2"), "cannot contain reasoning content"),
        ("parameter_unsupported", *only(R1, tools(), "deepseek.v3.2"), "doesn't support tool use."),

        # Others: langgenius/dify-official-plugins#1767, activepieces/activepieces#15261, can1357/oh-my-pi#11685, Profiles
        ("parameter_unsupported", *only(QWEN, tuned(stopSequences=["a"])), "Remove stopSequences and try again."),
        ("content_invalid", thought(model=QWEN, signature="a"), thought(model=QWEN), "reasoningText.signature field"),
        ("parameter_unsupported", *only(GPT, tuned(temperature=1), "openai.gpt-oss-120b-1:0"), "the temperature field."),
        ("parameter_unsupported", *only("global.xai.grok-4.6", tuned(topP=1)), "the topP field."),
        ("content_invalid", returning(picture()) | {"model": GPT}, saying(picture()) | {"model": GPT}, "the image field for user messages."),
        # Profiles, and the note of another client that measured it
        ("content_invalid", *only("us.writer.palmyra-x5-v1:0", offering(ASKED, uses("a"), results("a", status="success"))), "the status field."),
    ],
    "converse stream": [
        # earendil-works/pi#3739, n8n-io/n8n#14206
        ("parameter_unsupported", *only(LLAMA, tools()), "tool use in streaming mode."),
    ],
}  # fmt: skip
