"""As rule_cases.py, for Bedrock, Vertex AI and the legacy Completions."""

from helpers import assistant, user
from rule_cases import HI, OBJECT, SIGNED, use, used

PATHS = {
    "converse": "/model/m/converse",
    "converse stream": "/model/m/converse-stream",
    "claude on bedrock": "/model/m/invoke",
    "claude on vertex": "/v1/projects/p/locations/l/publishers/anthropic/models/m:rawPredict",
    "completions": "/v1/completions",
    "ollama": "/api/chat",
    "ollama generate": "/api/generate",
}
CLAUDE = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
NOVA = "amazon.nova-pro-v1:0"
R1 = "us.deepseek.r1-v1:0"
TEXT = {"text": "a"}
ASKED = user([TEXT])
VIDEO = user([{"video": {"format": "mp4", "source": {"bytes": "AAAA"}}}])
IN_S3 = user([{"image": {"format": "png", "source": {"s3Location": {"uri": "s3://bucket/k"}}}}])


def converse(*messages, **more):
    return {"messages": list(messages or [ASKED]), **more}


def offering(*messages, **spec):
    tool = {"toolSpec": {"name": "f", "inputSchema": {"json": OBJECT}, **spec}}
    return converse(*messages, toolConfig={"tools": [tool]})


def uses(*ids, **more):
    return assistant(
        [{"toolUse": {"toolUseId": id, "name": "f", "input": {}, **more}} for id in ids]
    )


def results(*ids, **more):
    return user([{"toolResult": {"toolUseId": id, "content": [TEXT], **more}} for id in ids])


def one_call(id="a", **more):
    return offering(ASKED, uses(id, **more), results(id))


def thought(text="Hm.", model=CLAUDE, **more):
    block = {"reasoningContent": {"reasoningText": {"text": text, **more}}}
    return converse(ASKED, assistant([block, TEXT]), ASKED, model=model)


def picture(format="png", data="iVBORw0KGgo="):
    return {"image": {"format": format, "source": {"bytes": data}}}


def tuned(**config):
    return converse(inferenceConfig=config)


def cloud(*messages, **more):
    return {"anthropic_version": "v", "max_tokens": 9, "messages": list(messages or [HI]), **more}


def prompt(**more):
    return {"model": "m", "prompt": "a", **more}


ON_ANY_CLOUD = [
    ("parameter_missing", cloud(anthropic_version=None), cloud(), "anthropic_version: Field required"),
    ("tool_call_unanswered", cloud(HI, use("a"), HI), cloud(HI, use("a"), used("a")), "without `tool_result` blocks immediately after: a."),
]  # fmt: skip

RULES = {
    "converse": [
        ("tool_call_unanswered", offering(ASKED, uses("a", "b"), results("a")), offering(ASKED, uses("a", "b"), results("b", "a")), "Expected toolResult blocks at messages.2.content for the following Ids: b"),
        ("tool_result_orphaned", offering(results("a")), one_call(), "toolResult blocks at messages.0.content exceeds"),
        ("tool_result_orphaned", offering(ASKED, uses("a"), results("a", "b")), one_call(), "toolResult blocks at messages.2.content exceeds"),
        ("tool_result_duplicated", offering(ASKED, uses("a"), results("a", "a")), offering(ASKED, uses("a"), results("a"), uses("a"), results("a")), "contain duplicate Ids: a"),
        ("parameter_missing", converse(ASKED, uses("a"), results("a")), one_call(), "The toolConfig field must be defined"),
        ("parameter_missing", converse(toolConfig={}), offering(), "Value null at 'toolConfig.tools' failed to satisfy constraint: Member must not be null"),
        ("parameter_invalid", tuned(maxTokens="9"), tuned(maxTokens=9), "at 'inferenceConfig.maxTokens'"),
        ("parameter_invalid", tuned(maxTokens=0), tuned(maxTokens=1), "have value greater than or equal to 1"),
        ("parameter_invalid", offering(description=""), offering(description="a"), "have length greater than or equal to 1"),
        ("parameter_invalid", converse(toolConfig={"tools": []}), offering(), "have length greater than or equal to 1"),
        ("parameter_invalid", tuned(temperature=1.5), tuned(temperature=1), "have value less than or equal to 1"),
        ("parameter_invalid", converse(user([picture("jpg", "AAAA")])), converse(user([picture("jpeg", "AAAA")])), "enum value set: ["),
        ("tool_name_invalid", offering(name="a.b"), offering(name="a-b_1"), "Value 'a.b' at 'toolConfig.tools.0.toolSpec.name'"),
        ("tool_name_invalid", one_call(name="a" * 65), one_call(name="a" * 64), "at 'messages.1.content.0.toolUse.name'"),
        ("id_invalid", one_call("a|b"), one_call("a.b:c"), "Value 'a|b' at 'messages.1.content.0.toolUse.toolUseId'"),
        ("messages_empty", {"messages": []}, {"promptVariables": {}}, "must start with a user message."),
        ("content_empty", converse(ASKED, assistant([]), ASKED), converse(ASKED, assistant([TEXT]), ASKED), "Message object at messages.1 is empty."),
        ("content_empty", converse(user([TEXT, {"text": ""}])), converse(user([TEXT, TEXT])), "at messages.0.content.1 is blank."),
        ("content_empty", offering(ASKED, uses("a"), results("a", content=[], status="error")), offering(ASKED, uses("a"), results("a", content=[], status="success")), "messages.2.content.0.toolResult cannot be empty"),
        ("content_invalid", one_call(input="{}"), one_call(), "messages.1.content.0.toolUse.input is invalid."),
        ("content_invalid", converse(VIDEO, model=CLAUDE), converse(VIDEO, model=NOVA), "doesn't support the video content block"),
        ("content_invalid", converse(IN_S3, model=CLAUDE), converse(IN_S3, model=NOVA), "doesn't support the s3Uri field."),
        ("signature_missing", thought(), thought(model=NOVA), "signature: Field required"),
        ("signature_missing", thought(signature=""), thought(signature=SIGNED), "The model returned the following errors: messages.1.content.0: Invalid `signature`"),
        ("reasoning_altered", thought(signature=SIGNED * 2), thought(signature=SIGNED), "Invalid `signature`"),
        ("reasoning_altered", thought("Hm", signature=SIGNED), thought("Hm", signature="EqQBreal"), "cannot be modified"),
        ("prefill_refused", converse(ASKED, assistant([TEXT]), model="anthropic.claude-opus-4-6-v1"), converse(ASKED, assistant([TEXT]), model=CLAUDE), "prefill"),
    ],
    "claude on bedrock": [
        *ON_ANY_CLOUD,
        ("parameter_invalid", cloud(model="m"), cloud(), "model: Extra inputs are not permitted"),
        ("parameter_invalid", cloud(stream=True), cloud(), "stream: Extra inputs are not permitted"),
    ],
    "claude on vertex": ON_ANY_CLOUD,
    "completions": [
        ("parameter_missing", prompt(model=""), prompt(), "Missing required parameter: 'model'."),
        ("parameter_invalid", prompt(top_p="1"), prompt(top_p=1), "Invalid type for 'top_p'"),
        ("parameter_invalid", prompt(service_tier="best"), prompt(service_tier="auto"), "Invalid value: 'best'."),
        ("parameter_invalid", prompt(temperature=-1), prompt(temperature=0), "Expected a value >= 0"),
        ("parameter_invalid", prompt(logprobs=6), prompt(logprobs=5), "Expected a value <= 5"),
        ("parameter_invalid", prompt(stop=list("abcde")), prompt(stop=list("abcd")), "Invalid 'stop': array too long."),
    ],
}  # fmt: skip
