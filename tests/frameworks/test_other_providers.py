"""Providers with no dialect of their own, and a tracer, under the stub's variables."""

import sys

import litellm
import pytest
from helpers import user
from pydantic_ai import Agent

LITELLM = (
    "groq mistral codestral deepseek xai together_ai fireworks_ai cerebras perplexity moonshot "
    "sambanova zai openrouter huggingface vercel_ai_gateway litellm_proxy azure_ai"
)


@pytest.mark.parametrize("provider", LITELLM.split())
def test_litellm_arrives(llmstub, provider):
    llmstub.load("reply:here")
    answer = litellm.completion(f"{provider}/m", [user("hi")], max_retries=0)
    assert answer.choices[0].message.content == "here"


@pytest.mark.parametrize("provider", ["gateway/openai", "gateway/anthropic", "moonshotai"])
def test_pydantic_ai_arrives(llmstub, provider):
    llmstub.load("reply:here")
    assert Agent(f"{provider}:m").run_sync("hi").output == "here"


def test_every_switch_of_langsmith_is_turned_off(cli):
    on = {f"LANG{a}_TRACING{b}": "true" for a in ("SMITH", "CHAIN") for b in ("", "_V2")}
    code = """
from langchain_openai import ChatOpenAI
from langsmith.utils import tracing_is_enabled
assert not tracing_is_enabled()
ChatOpenAI(model="m").invoke("hi")
"""
    env = on | {"LANGCHAIN_HANDLER": "langchain"}
    cli("run", "--step", "reply:here", "--", sys.executable, "-c", code, env=env)
