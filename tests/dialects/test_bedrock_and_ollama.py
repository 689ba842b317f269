"""What only Bedrock and Ollama have, through their own clients."""

import json
import math
from contextlib import closing

import pytest
from cloud_and_ollama_sdks import CLAUDE, CLIENTS
from helpers import codes, send, user


def test_a_bedrock_api_key_is_kept_from_the_agent_and_its_aws_keys_are_left(stub, monkeypatch):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "token")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "own")
    env = stub().env
    assert (env.get("AWS_BEARER_TOKEN_BEDROCK"), env["AWS_ACCESS_KEY_ID"]) == (None, "own")


def test_ollamas_client_gets_each_character_that_python_takes_for_a_line_end(llmstub):
    text = "a\x85b\u2028c\u2029d\x0b\x0c\x1c\r\n"
    llmstub.load({"reply": text})
    with CLIENTS["ollama"](llmstub.url) as sdk:
        assert sdk.ask(True).text == text


def test_converse_takes_an_arn_and_counts_tokens_without_spending_a_step(llmstub):
    llmstub.load("reply:first", "reply:second")
    arn = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/abc"
    messages = [user([{"text": "x" * 400}])]
    with CLIENTS["converse"](llmstub.url) as sdk:
        inputs = [
            {"converse": {"messages": messages}},
            {"invokeModel": {"body": json.dumps({"messages": [user("x" * 400)]})}},
        ]
        counts = [sdk.client.count_tokens(modelId=CLAUDE, input=i)["inputTokens"] for i in inputs]
        done = sdk.client.converse(modelId=arn, messages=messages)
    assert counts == [103, 103]
    assert done["output"]["message"]["content"] == [{"text": "first"}]
    assert llmstub.requests[-1].model == arn


@pytest.mark.filterwarnings("ignore:.*guardrails.* got a 404")
def test_bedrocks_models_and_profiles_are_looked_up_at_the_stub(llmstub, aws_keys):
    import boto3

    arn = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/abc"
    with closing(boto3.client("bedrock")) as client:
        assert client.meta.endpoint_url == llmstub.url
        (listed,) = client.list_foundation_models()["modelSummaries"]
        assert client.list_inference_profiles()["inferenceProfileSummaries"] == []
        profile = client.get_inference_profile(inferenceProfileIdentifier=arn)
        assert client.get_foundation_model(modelIdentifier="m")["modelDetails"]["modelId"] == "m"
        with pytest.raises(client.exceptions.ResourceNotFoundException, match="no route GET"):
            client.list_guardrails()
    assert (listed["modelId"], profile["inferenceProfileArn"]) == ("qa-stub", arn)
    assert profile["models"] == [{"modelArn": listed["modelArn"]}]


@pytest.mark.parametrize(
    ("model", "body"),
    [
        ("amazon.nova-pro-v1:0", {"messages": [user([{"text": "a"}])]}),
        ("application-inference-profile/a", {"messages": [], "inferenceConfig": {}}),
        ("openai.gpt-oss-120b-1:0", {"messages": [user("a")]}),
        ("amazon.titan-embed-text-v2:0", {"inputText": "a"}),
    ],
)
def test_invoke_says_that_it_is_llmstub_which_cannot_read_another_model(stub, model, body):
    server = stub()
    refused = send(f"{server.url}/model/{model}/invoke", body)
    assert refused.json["message"].startswith(f"llmstub cannot read this call to '{model}'.")
    assert codes(server.requests[0].problems) == ["request_malformed"]


def test_ollama_lists_shows_and_embeds_without_spending_a_step(llmstub):
    llmstub.load("reply:first", "reply:second")
    with CLIENTS["ollama"](llmstub.url) as sdk:
        assert [model.model for model in sdk.client.list().models] == ["qa-stub"]
        assert "tools" in sdk.client.show("m").capabilities
        vectors = sdk.client.embed("m", ["a", "b"]).embeddings
        assert [math.hypot(*vector) for vector in vectors] == pytest.approx([1, 1], abs=1e-5)
        assert sdk.client.embeddings("m", "a").embedding == vectors[0] != vectors[1]
        assert len(sdk.client.embed("m", "a", dimensions=8).embeddings[0]) == 8
        assert sdk.client.chat("m").done_reason == "load"
        assert sdk.ask(False).text == "first"
    assert send(f"{llmstub.url}/api/version").json == {"version": "0.13.0"}
