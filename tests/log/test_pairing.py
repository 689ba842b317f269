"""Every command pairs a call with the same earlier one."""

import re

import pytest
from helpers import assistant, begin, chat, offering, result, user

from llmstub import tool

TOOLS = {"tools": offering("f")}
SUB_AGENT = {"sub": {"when": {"contains": "other"}, "steps": ["reply:s"]}}


def round_of(server, history, said):
    message = chat(server, *history, **TOOLS).message
    return [*history, message, result(message["tool_calls"][0]["id"], said)]


def two_conversations_with_one_task(stub):
    server = stub("tool:f", advance="history")
    histories = [[user("task")], [user("task")]]
    for _ in range(3):
        for index, history in enumerate(histories):
            histories[index] = round_of(server, history, f"result for {index}")
    return server, {2: 1, 3: 0, 4: 2, 5: 3}  # Calls 0 and 1 are alike, and so are their answers.


def a_retry_between_another_agents_calls(stub):
    server = stub("tool:f", "error:rate_limit", "reply:done", agents=SUB_AGENT)
    history = round_of(server, [user("task")], "a")
    chat(server, "other")
    chat(server, *history, **TOOLS)
    chat(server, "other", assistant("s"), "more")
    chat(server, *history, **TOOLS)
    return server, {2: 0, 3: 1, 4: 2}


def only_the_last_call_and_result(stub):
    server = stub(tool("f", repeat=6))
    histories = [[user("north")], [user("south")]]
    for number in range(3):
        for index, history in enumerate(histories):
            histories[index] = round_of(server, history, f"{index}.{number}")[-2:]
    return server, {2: 0, 3: 1, 4: 2, 5: 3}


@pytest.mark.parametrize(
    ("scenario", "keeps_history"),
    [
        (two_conversations_with_one_task, True),
        (a_retry_between_another_agents_calls, True),
        (only_the_last_call_and_result, False),
    ],
)
def test_show_diff_and_python_agree(cli, stub, scenario, keeps_history):
    server, follows = scenario(stub)
    headings = re.findall(
        r"(?m)^call (\d+) .* (?:from|as) call (\d+)", cli.inline("sink", "show").out
    )
    assert {int(b): int(a) for b, a in headings} == follows
    diffs = cli.inline("sink", "diff", "--all", "--json").json["diffs"]
    assert {diff["b"]: diff["a"] for diff in diffs} == follows
    assert (server.diff().b, server.diff().a) == max(follows.items())
    assert server.snapshot().count("# conversation") == 2
    demands = ("--expect-prefix", "--expect-no-duplicates", "--expect-cacheable")
    cli.inline("sink", "diff", "--all", *demands, code=int(not keeps_history))


@pytest.mark.parametrize("again", ["task", "Continue."])
def test_a_conversation_that_is_given_up_for_a_new_one_has_lost_its_history(cli, stub, again):
    server = stub("tool:f")
    round_of(server, round_of(server, [user("task")], "a"), "b")
    round_of(server, round_of(server, [user(again)], "c"), "d")
    failed = cli.inline("sink", "diff", "--all", "--expect-prefix", code=1)
    assert "Call 2 does not begin with call 1's messages" in failed.err


def test_a_held_call_is_not_what_a_second_client_retries(cli, stub):
    server = stub("hold", "reply:a")
    with begin(server):
        server.wait_for()
        chat(server)
        assert "starts conversation 2" in cli.inline("sink", "show").out
