"""The variables that keep an agent from its providers and tracers."""

import os
from fnmatch import fnmatchcase

import boto3
import pytest

from llmstub.dialects import environment

REPLACED = (
    "GROQ_API_KEY MISTRAL_API_KEY DEEPSEEK_API_KEY XAI_API_KEY TOGETHER_API_KEY FIREWORKS_API_KEY "
    "CEREBRAS_API_KEY CO_API_KEY PERPLEXITY_API_KEY HUGGINGFACE_API_KEY AI_GATEWAY_API_KEY "
    "PYDANTIC_AI_GATEWAY_API_KEY CODEX_API_KEY CLAUDE_CODE_OAUTH_TOKEN GOOGLE_VERTEX_API_KEY "
    "LANGSMITH_API_KEY LANGFUSE_SECRET_KEY LOGFIRE_TOKEN BRAINTRUST_API_KEY"
)
KEPT = {"STRIPE_API_KEY", "AWS_SECRET_ACCESS_KEY", "HF_TOKEN"}


def test_only_the_keys_of_providers_and_tracers_are_taken_away(stub, monkeypatch):
    for name in (*REPLACED.split(), *KEPT):
        monkeypatch.setenv(name, "real")
    assert {name for name, value in stub().env.items() if value == "real"} == KEPT


@pytest.mark.parametrize(
    ("upper", "lower", "both"),
    [("a,b", "c,a", "c,a,b,127.0.0.1"), ("", "", "127.0.0.1"), ("*", "a", "*")],
)
def test_both_spellings_of_no_proxy_keep_their_hosts(stub, monkeypatch, upper, lower, both):
    monkeypatch.setenv("NO_PROXY", upper)
    monkeypatch.setenv("no_proxy", lower)
    env = stub().env
    assert (env["NO_PROXY"], env["no_proxy"]) == (both, both)


def test_boto3_takes_the_stubs_address_though_it_was_told_to_ignore_it(
    cli, stub, aws_keys, monkeypatch
):
    config = cli.write("config", "[default]\nignore_configured_endpoint_urls = true")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(config))
    monkeypatch.setenv("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "true")
    server = stub()
    monkeypatch.setattr(os, "environ", server.env)
    assert boto3.Session().client("bedrock-runtime").meta.endpoint_url == server.url


@pytest.mark.parametrize(
    ("host", "is_listed"),
    [
        ("bedrock-runtime.eu-west-1.amazonaws.com", True),
        ("us-east5-aiplatform.googleapis.com", True),
        ("router.huggingface.co", True),
        ("eu.api.smith.langchain.com", True),
        ("s3.eu-west-1.amazonaws.com", False),
        ("storage.googleapis.com", False),
        ("huggingface.co", False),
        ("openaipublic.blob.core.windows.net", False),
    ],
)
def test_hosts_that_serve_other_things_are_not_listed(host, is_listed):
    assert any(fnmatchcase(host, pattern) for pattern in environment.HOSTS) == is_listed
