"""openai-agents with every kind of tool, and with sub-agents that run at once."""

import asyncio
from contextlib import aclosing
from types import SimpleNamespace

import pytest
from sdks import plain_and_streamed

from llmstub import reply, tool

ROUNDS = 20

either_advance = pytest.mark.parametrize("advance", ["call", "history"])
either_transport = pytest.mark.parametrize("method", ["POST", "WS"])


async def run(make_agent, method, stream):
    from agents import OpenAIProvider, RunConfig, Runner
    from openai import AsyncOpenAI

    async with (
        AsyncOpenAI(max_retries=0) as client,
        aclosing(
            OpenAIProvider(openai_client=client, use_responses_websocket=method == "WS")
        ) as provider,
        asyncio.timeout(60),
    ):
        config = RunConfig(model_provider=provider, tracing_disabled=True)
        if not stream:
            return (await Runner.run(make_agent(config), "hello", run_config=config)).final_output
        result = Runner.run_streamed(make_agent(config), "hello", run_config=config)
        assert [event async for event in result.stream_events()]
        return result.final_output


def methods(stub):
    return {"WS" if "sec-websocket-key" in request.headers else "POST" for request in stub.requests}


def results(request):
    return sorted(message.text for message in request.messages if message.role == "tool")


@either_advance
@either_transport
@plain_and_streamed
def test_every_kind_of_tool(llmstub, stream, method, advance):
    import agents

    ran = []

    def did(kind, *what):
        ran.append((kind, *what))
        return f"{kind} ran"

    def lookup(customer: str) -> str:
        """Look a customer up."""
        return did("lookup", customer)

    def create_file(operation):
        return did("patch", operation.path, operation.diff)

    tools = [
        agents.CustomTool("sql", "Query.", lambda _, text: did("sql", text)),
        agents.ShellTool(executor=lambda call: did("shell", *call.data.action.commands)),
        agents.ApplyPatchTool(editor=SimpleNamespace(create_file=create_file)),
        *agents.tool_namespace(
            name="crm", description="CRM.", tools=[agents.function_tool(lookup)]
        ),
    ]
    agent = agents.Agent(name="a", model="gpt-5.5", tools=tools)
    steps = [
        tool("sql", "select 'Åre'", reasoning="Query first."),
        tool("shell", {"commands": ["ls -l", "pwd"]}),
        {
            "tools": [
                tool("apply_patch", {"type": "create_file", "path": "a.txt", "diff": "+one\n"}),
                tool("lookup", {"customer": "Ada"}),
            ]
        },
        "reply:Done.",
    ]
    for _ in range(ROUNDS):
        ran.clear()
        llmstub.load(*steps, strict=True, then="fail", advance=advance)
        assert asyncio.run(run(lambda _: agent, method, stream)) == "Done."
        assert sorted(ran) == [
            ("lookup", "Ada"),
            ("patch", "a.txt", "+one\n"),
            ("shell", "ls -l", "pwd"),
            ("sql", "select 'Åre'"),
        ]
        llmstub.check(all_played=True, fail_on_warning=True)
    assert results(llmstub.requests[-1]) == ["lookup ran", "patch ran", "shell ran", "sql ran"]
    assert (len(llmstub.requests), methods(llmstub)) == (ROUNDS * len(steps), {method})
    llmstub.wait_for(count=ROUNDS * len(steps), offers_tool="crm.lookup", since="all")


@either_advance
@either_transport
@plain_and_streamed
def test_two_sub_agents_at_once(llmstub, stream, method, advance):
    from agents import Agent, function_tool

    names = ["researcher", "critic"]

    def parent(config):
        both = asyncio.Barrier(len(names))

        async def meet(name: str) -> str:
            """Return only once the other sub-agent is here too."""
            await both.wait()
            return f"{name} was here"

        tools = [
            Agent(
                name=name,
                model="gpt-5.5",
                instructions=f"You are the {name}.",
                tools=[function_tool(meet)],
            ).as_tool(name, f"Ask the {name}.", run_config=config)
            for name in names
        ]
        return Agent(name="parent", model="gpt-5.5", tools=tools)

    sub_agents = {
        name: {
            "when": {"role": "system", "contains": f"You are the {name}."},
            "steps": [
                tool("meet", {"name": name}),
                reply(f"The {name} agrees.", expect={"contains": f"{name} was here"}),
            ],
        }
        for name in names
    }
    steps = [{"tools": [tool(name, {"input": "Well?"}) for name in names]}, "reply:Both agree."]
    for _ in range(ROUNDS):
        llmstub.load(*steps, agents=sub_agents, strict=True, then="fail", advance=advance)
        assert asyncio.run(run(parent, method, stream)) == "Both agree."
        first, *inner, last = llmstub.requests[-6:]
        assert (first.agent, last.agent) == (None, None)
        assert sorted(request.agent for request in inner) == sorted(2 * names)
        assert results(last) == ["The critic agrees.", "The researcher agrees."]
        llmstub.check(all_played=True, fail_on_warning=True)
    assert (len(llmstub.requests), methods(llmstub)) == (6 * ROUNDS, {method})
