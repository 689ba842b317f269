"""One script through each agent framework, under strict, where a warning fails the test."""

import asyncio
import json
import re
import subprocess
from pathlib import Path

import pytest
from cloud_and_ollama_sdks import CLAUDE
from sdks import SCHEMA, plain_and_streamed

from llmstub import tool

CITIES = ["Lima", "Oslo", "Åre"]
LOOP = [
    tool("weather", {"city": "Oslo"}, reasoning="One city first."),
    {"tools": [tool("weather", {"city": "Lima"}), tool("weather", {"city": "Åre"})]},
    "reply:All sunny.",
]
FUNCTION = {"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}


def weather(city: str) -> str:
    """Look up the weather."""
    return f"Sunny in {city}"


@pytest.fixture
def finished(llmstub):
    llmstub.load(*LOOP, strict=True, then="fail")

    def check(text, path, stream):
        last = llmstub.requests[-1]
        results = sorted(message.text for message in last.messages if message.role == "tool")
        assert (text, results) == ("All sunny.", [weather(city) for city in CITIES])
        assert path in last.path and stream in (
            None,
            bool(last.body.get("stream") or re.search(":stream|-stream$", last.path)),
        )
        assert [request.warnings for request in llmstub.requests] == [[], [], []]
        llmstub.check(all_played=True)

    return check


@plain_and_streamed
@pytest.mark.parametrize(
    ("model", "path"),
    [
        ("openai/gpt-4o", "/chat/completions"),
        ("openai/responses/gpt-5", "/responses"),
        ("anthropic/claude-sonnet-4-5", "/messages"),
        ("gemini/gemini-2.5-flash", "enerateContent"),
        ("openrouter/vendor/model", "/chat/completions"),
    ],
)
def test_litellm(finished, model, path, stream):
    import litellm

    messages = [{"role": "user", "content": "hello"}]
    while True:
        answer = litellm.completion(model, messages, tools=[FUNCTION], stream=stream)
        message = (
            (litellm.stream_chunk_builder(list(answer)) if stream else answer).choices[0].message
        )
        if not message.tool_calls:
            return finished(message.content, path, stream)
        messages.append(message.model_dump(exclude_none=True))
        for call in message.tool_calls:
            said = weather(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": said})


@plain_and_streamed
@pytest.mark.parametrize("api", ["responses", "chat_completions"])
def test_openai_agents(finished, api, stream):
    from agents import Agent, OpenAIProvider, RunConfig, Runner, function_tool
    from openai import AsyncOpenAI

    agent = Agent(name="a", model="gpt-5", tools=[function_tool(weather)])
    # Its shared client would belong to an earlier test's event loop.
    provider = OpenAIProvider(openai_client=AsyncOpenAI(), use_responses=api == "responses")
    config = RunConfig(model_provider=provider)

    async def run():
        if not stream:
            return await Runner.run(agent, "hello", run_config=config)
        result = Runner.run_streamed(agent, "hello", run_config=config)
        assert [event async for event in result.stream_events()]
        return result

    finished(asyncio.run(run()).final_output, api.replace("_", "/"), stream)


@plain_and_streamed
@pytest.mark.parametrize("path", ["/chat/completions", "/responses"])
def test_langchain_openai(finished, path, stream):
    from langchain_core.tools import tool as as_tool
    from langchain_openai import ChatOpenAI

    looker = as_tool(weather)
    model = ChatOpenAI(model="gpt-4o", use_responses_api=path == "/responses", streaming=stream)
    messages = [("user", "hello")]
    while (message := model.bind_tools([looker]).invoke(messages)).tool_calls:
        messages += [message, *map(looker.invoke, message.tool_calls)]
    finished(message.text, path, stream)


@plain_and_streamed
@pytest.mark.parametrize(
    ("model", "path"),
    [
        ("openai:gpt-5", "/responses"),
        ("openai-chat:gpt-4o", "/chat/completions"),
        ("anthropic:claude-sonnet-4-5", "/messages"),
        ("google:gemini-2.5-flash", "enerateContent"),
    ],
)
def test_pydantic_ai(finished, model, path, stream):
    from pydantic_ai import Agent

    agent = Agent(model, tools=[weather])

    async def run():
        if not stream:
            return (await agent.run("hello")).output
        async with agent.run_stream("hello") as result:
            return await result.get_output()

    finished(
        asyncio.run(run()), path, None if path == "/messages" else stream
    )  # It always streams.


@plain_and_streamed
def test_strands(aws_keys, finished, stream):
    import strands
    from strands.models import BedrockModel

    model = BedrockModel(model_id=CLAUDE, streaming=stream)
    agent = strands.Agent(model, tools=[strands.tool(weather)], callback_handler=None)
    finished(str(agent("hello")).strip(), "/converse", stream)


@plain_and_streamed
@pytest.mark.parametrize("path", ["/chat/completions", "/responses"])
@pytest.mark.parametrize("package", ["openai", "ai"])
def test_npm(finished, package, path, stream):
    command = ["node", Path(__file__).with_name("loop.mjs"), package, path, str(stream)]
    finished(subprocess.check_output(command, text=True, timeout=120).strip(), path, stream)


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("AnthropicAWS", {"workspace_id": "w"}),
        ("AnthropicBedrockMantle", {}),
        ("AnthropicFoundry", {}),
        ("AnthropicGoogleCloud", {"token_provider": lambda: "t", "workspace_id": "w"}),
    ],
)
def test_anthropics_other_cloud_clients_reach_the_stub(llmstub, aws_keys, name, given):
    import anthropic

    llmstub.load("reply:Hello.", strict=True)
    with getattr(anthropic, name)(**given) as client:
        assert str(client.base_url).startswith(llmstub.url)
        asked = {"role": "user", "content": "hi"}
        answer = client.messages.create(model="m", max_tokens=9, messages=[asked])
        assert answer.content[0].text == "Hello."


def test_litellms_mantle_provider_reaches_the_stub(llmstub):
    import litellm

    llmstub.load("reply:Hello.", strict=True)
    asked = {"role": "user", "content": "hi"}
    done = litellm.completion("bedrock_mantle/openai.gpt-oss-120b", [asked], api_key="k")
    assert done.choices[0].message.content == "Hello."
