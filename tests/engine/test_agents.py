"""Sub-agents with steps of their own, side calls, and steps that the wrong call took."""

import pytest
from helpers import chat, codes, offering, send

from llmstub import ScriptError, Stub, StubWarning

SCRIPT = {
    "agents": {
        "reader": {"when": {"contains": "You read"}, "steps": ["reply:r1", "reply:r2"]},
        "writer": {"when": {"contains": "You"}, "steps": ["reply:w1", "reply:w2"], "then": "loop"},
    },
    "steps": ["reply:m1", "reply:m2"],
    "rules": [{"when": {"contains": "title"}, "reply": "A title"}],
    "then": "fail",
}


def test_each_agent_has_a_position_of_its_own_and_rules_come_first(stub):
    server = stub(**SCRIPT)
    asked = [
        "You read",
        "go",
        "You write",
        "You read a title",
        "You read",
        "You write",
        "You write",
    ]
    assert [chat(server, text).text for text in asked] == [
        "r1",
        "m1",
        "w1",
        "A title",
        "r2",
        "w2",
        "w1",
    ]
    assert [request.agent for request in server.requests[:4]] == ["reader", None, "writer", None]
    assert server.wait_for(count=2, agent="reader").call == 4
    assert "the agent reader's 2 steps" in chat(server, "You read").json["error"]["message"]


def test_positions_survive_a_kill_and_all_played_covers_every_agent(cli):
    server = cli.serve("--script", cli.write("s.json", SCRIPT), "--side-calls")
    tools = offering("f")
    for text in ("go", "go", "You read", "You write", "You write"):
        chat(server, text, tools=tools)
    assert (
        "1 of the agent reader's 2 steps" in cli.inline("sink", "check", "--all-played", code=1).err
    )
    server.process.kill()
    server.process.wait()
    server = cli.serve("--resume")
    assert "automatic" in chat(server, "no tools").text
    assert chat(server, "You read", tools=tools).text == "r2"
    cli.inline("sink", "check", "--all-played")
    assert cli.inline("sink", "read", "--agent", "writer").json["requests"] == 2
    assert "Did you mean 'writer'" in cli.inline("sink", "read", "--agent", "writre", code=2).err


@pytest.mark.parametrize(
    ("agent", "words"),
    [
        ({"steps": ["finish"]}, "agent 'a': the key 'when' is missing"),
        ({"when": {"model": "m"}, "step": []}, "Did you mean 'steps'"),
        (
            {"when": {"model": "m"}, "steps": ["finish", {"rpely": "a"}]},
            "agent 'a', step 2, key 'rpely'",
        ),
        ({"when": {"agent": "a"}, "steps": ["finish"]}, "key 'when.agent': there is no such key"),
    ],
)
def test_a_wrong_agent_is_named(agent, words):
    with pytest.raises(ScriptError, match=words):
        Stub(agents={"a": agent})


def test_a_side_call_that_takes_a_tool_step_is_a_problem(cli, stub):
    server = stub("tool:search", "reply:done")
    chat(server, "Which model?")
    assert codes(cli.inline("sink", "check", code=1).json["problems"]) == ["tool_not_offered"]
    chat(server, "task", tools=offering("search"))
    found = cli.inline("sink", "check", code=1).json
    assert codes(found["problems"]) == ["tool_not_offered", "step_stolen"]
    assert "--side-calls" in found["error"]
    with pytest.raises(AssertionError, match="Call 0: step_stolen"):
        server.check(all_played=True)


def test_side_calls_leave_the_steps_to_the_calls_with_tools(llmstub):
    llmstub.load("tool:search", side_calls=True)
    assert chat(llmstub, "Which model?").text
    assert chat(llmstub, "task", tools=offering("search")).message["tool_calls"]
    llmstub.check(all_played=True, fail_on_warning=True)


def test_a_get_of_an_unknown_route_is_one_warning_of_this_run(cli, stub):
    server = stub()
    assert [send(f"{server.url}/v1/{path}").status for path in ("files", "files", "models")] == [
        404,
        404,
        200,
    ]
    chat(server)
    (warning,) = cli.inline("sink", "check").json["warnings"]
    assert (warning["code"], "GET of '/v1/files'" in warning["message"]) == ("route_unknown", True)
    assert "'/v1/files' got a 404" in cli.inline("sink", "show").out
    cli.inline("sink", "check", "--fail-on-warning", code=1)
    send(f"{server.url}/v1/batches")
    server.close()
    with pytest.warns(StubWarning, match="route_unknown"):
        server.check()
    chat(stub())
    assert cli.inline("sink", "check").json["warnings"] == []
