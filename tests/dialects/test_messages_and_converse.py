"""Messages and Converse: the providers' own request models, and what Bedrock adds to an answer."""

import json
from importlib.metadata import version

import pytest
from cloud_and_completions_rule_cases import ASKED, CLAUDE, cloud, converse, offering, results
from cloud_and_ollama_sdks import CLIENTS
from helpers import send
from messages_rule_cases import image, png, returning
from packaging.version import Version
from request_models import gaps, of_annotation, of_botocore
from rule_cases import claude


def needs(package, least):
    return pytest.mark.skipif(Version(version(package)) < Version(least), reason=f"older {package}")


@needs("anthropic", "2.25")
def test_messages_makes_the_demands_of_the_sdks_types():
    from anthropic.types.message_create_params import MessageCreateParamsBase

    exempt = {
        "*<*_tool_result>*": "only the provider's own tools produce these",
        "*.caller<*>.tool_id required": "only the provider's own tools produce these",
        "*.citations[]*title required": "it may be null",
        "*<server_tool_use>.name enum": "betas add more",
        "thinking<*>.display enum": "betas add more",
        "tools[].type enum": "betas add more",
        "*.properties type": "it is refused as no schema, as is the text that the probe has",
        "*.allowed_callers[] enum": "each version of code execution adds one",
        "user_profile_id type": "the SDK sends it as a header",
        "workspace_id type": "the SDK sends it as a header",
    }
    shape = of_annotation(MessageCreateParamsBase)
    assert gaps(shape, "/v1/messages", claude(max_tokens=2000), exempt) == []


@needs("botocore", "1.45")
def test_converse_makes_the_demands_of_botocores_model():
    import botocore.session

    service = botocore.session.get_session().get_service_model("bedrock-runtime")
    shape = of_botocore(service.operation_model("Converse").input_shape)
    exempt = {
        "*.video.format enum": "a recorded call was accepted with another",
        "*.toolUse.input required": "it is refused as no object, as is the text that the probe has",
    }
    assert gaps(shape, "/model/m/converse", converse(), exempt) == []


def test_an_image_may_have_ten_megabytes_of_base64(shared):
    shared.load("reply:a")
    largest = png().ljust(10 * 2**20, "A")
    url = f"{shared.url}/v1/messages"
    assert send(url, returning(image(largest))).status == 200
    refused = send(url, returning(image(largest + "AAAA")))
    assert "image exceeds 10 MB maximum" in refused.json["error"]["message"]


def test_invoke_tells_the_usage_in_headers_and_at_a_streams_end(llmstub):
    step = {"reply": "a", "usage": {"prompt": 70, "completion": 9, "cached": 30}}
    llmstub.load(step, step)
    call = {"modelId": CLAUDE, "body": json.dumps(cloud())}
    with CLIENTS["converse"](llmstub.url) as sdk:
        plain = sdk.client.invoke_model(**call)
        plain["body"].read()
        *_, last = sdk.client.invoke_model_with_response_stream(**call)["body"]
    headers = plain["ResponseMetadata"]["HTTPHeaders"]
    metrics = json.loads(last["chunk"]["bytes"])["amazon-bedrock-invocationMetrics"]
    told = [
        headers[f"x-amzn-bedrock-{n}-token-count"] for n in ("input", "output", "cache-read-input")
    ]
    assert told == ["40", "9", "30"]
    assert [metrics[f"{n}TokenCount"] for n in ("input", "output", "cacheReadInput")] == [40, 9, 30]


def test_it_is_the_guardrail_that_filters_where_a_request_names_one(llmstub):
    llmstub.load(*[{"reply": "Blocked.", "finish_reason": "content_filter"}] * 3)
    call = {"modelId": CLAUDE, "messages": [ASKED]}
    guarded = call | {"guardrailConfig": {"guardrailIdentifier": "a1", "guardrailVersion": "1"}}
    with CLIENTS["converse"](llmstub.url) as sdk:
        ends = [sdk.client.converse(**call), sdk.client.converse(**guarded)]
        events = sdk.client.converse_stream(**guarded)["stream"]
        ends += [event["messageStop"] for event in events if "messageStop" in event]
    assert [end["stopReason"] for end in ends] == [
        "content_filtered",
        *["guardrail_intervened"] * 2,
    ]


@needs("anthropic", "2.25")
@pytest.mark.parametrize("stream", [False, True])
def test_the_tool_runner_goes_on_without_its_thread(llmstub, stream):
    import anthropic

    @anthropic.beta_tool
    def look() -> str:
        """Look around."""
        return "A door."

    llmstub.load("tool:look", "tool:look", "tool:look", "reply:Done.", advance="history")
    with anthropic.Anthropic() as client:
        runner = client.beta.messages.tool_runner(**claude(), tools=[look], stream=stream)
        assert runner.until_done().content[0].text == "Done."
    assert [request.status for request in llmstub.requests] == [200, 404, 200, 404, 200, 200]
    llmstub.check(all_played=True, fail_on_warning=True)
    assert not llmstub.diff(0, 5).parameters  # A crash test would call that a changed setting.


def test_pixtral_gets_no_call_id_that_it_would_refuse(shared):
    shared.load({"tool": "f", "id": "a"}, "reply:Done.")
    url = f"{shared.url}/model/us.mistral.pixtral-large-2502-v1:0/converse"
    called = send(url, offering(ASKED)).json["output"]["message"]
    call_id = called["content"][0]["toolUse"]["toolUseId"]
    assert send(url, offering(ASKED, called, results(call_id))).status == 200
    assert "the id a was replaced" in shared.requests[-2].warnings[0]["message"]
