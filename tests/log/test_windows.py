"""Which calls a minimum, a maximum and a wait count."""

import asyncio
import shutil

import pytest
from helpers import assistant, begin, chat, send

NOTICE = ("sink", "read", "--contains", "NOTICE")


def the_main_recipe(cli, resumed_with):
    url = cli("fixture", "llm-stub", "--step", "reply:one").json["url"]
    chat(url, "task")
    cli("fixture", "llm-stub", "--step", "reply:two")
    chat(url, resumed_with)


def test_the_first_runs_line_does_not_pass_an_agent_that_forgets_in_the_second(cli):
    the_main_recipe(cli, "NOTICE")
    cli.inline(*NOTICE, "--expect-min", 1)
    the_main_recipe(cli, "task")
    found = cli.inline(*NOTICE, "--expect-min", 1, "--save", "saved", code=1).json
    assert "1 more came before the script was last loaded; --since start" in found["error"]
    assert (found["requests"], (cli.folder / "saved").read_text()) == (0, "")
    cli.inline(*NOTICE, "--wait", 0, code=1)
    cli.inline(*NOTICE, "--expect-min", 1, "--since", "start")
    assert cli.inline(*NOTICE).json["requests"] == 1


def test_a_maximum_counts_the_run_across_swaps_and_resumes(cli):
    the_main_recipe(cli, "NOTICE")
    cli("stop")
    the_main_recipe(cli, "NOTICE")
    found = cli.inline(*NOTICE, "--expect-min", 1, "--expect-max", 1).json
    assert found["requests"] == 1 and "--since all" in found["warnings"][0]
    cli.inline(*NOTICE, "--expect-max", 1, "--since", "all", code=1)
    assert "--since all" in cli.inline(*NOTICE, "--expect-min", 2, code=1).json["error"]

    cli("stop")
    url = cli("serve", "--detach", "--resume").json["url"]
    cli("serve", "--detach", "--resume", "--seed", 3)
    cli.inline(*NOTICE, "--expect-min", 1)
    cli("load", "--step", "reply:three")
    chat(url, "NOTICE")
    found = cli.inline(*NOTICE, "--expect-min", 1, "--expect-max", 1, code=1).json
    assert found["requests"] == 1
    assert "Found 2 requests" in found["error"] and "--since load" in found["error"]


@pytest.mark.parametrize("keep_position", [False, True])
def test_a_wait_takes_no_call_from_before_the_load(stub, keep_position):
    server = stub("reply:a")
    chat(server, "NOTICE")
    server.load("reply:a", keep_position=keep_position)
    with pytest.raises(AssertionError, match=r'1 more came before .* since="all"'):
        server.wait_for(contains="NOTICE", timeout=0)
    assert server.wait_for(contains="NOTICE", since="all").call == 0
    route = f"{server.url}/_llmstub/stubs/default"
    assert [len(send(f"{route}/requests{query}").lines) for query in ("?wait=0", "")] == [0, 1]
    assert send(f"{route}/wait?timeout=0&url={server.url}", {}).status == 409


def test_a_hang_up_counts_from_when_it_happened(cli, stub):
    server = stub("hang:300")
    with begin(server):
        server.wait_for()
    server.wait_for_hangup()
    with begin(server):
        server.wait_for(count=2)
        server.load("reply:a")
        cli.inline("sink", "read", "--hung-up", "--expect-min", 1, code=1)
    assert server.wait_for_hangup().call == 1
    for since in ((), ("--since", "load")):
        assert cli.inline("sink", "read", "--hung-up", "--wait", 9, *since).json["requests"] == 1


def test_a_load_during_a_wait_drops_no_match(stub):
    server = stub("reply:a")
    chat(server)

    async def scenario():
        waiting = asyncio.create_task(server.wait_for_async(count=2))
        await asyncio.sleep(0)  # It looks at the log once, and pauses.
        server.load("reply:b")
        chat(server)
        return await waiting

    assert asyncio.run(scenario()).call == 1


def test_a_log_that_was_copied_alone_is_counted_by_its_last_script(cli, stub):
    server = stub("reply:a")
    chat(server, "NOTICE")
    server.load("reply:b")
    chat(server, "x" * 300_000)
    (cli.folder / "copy").mkdir()
    shutil.copy(cli.log(), cli.folder / "copy")
    cli.inline(*NOTICE, "--dir", "copy", "--expect-min", 1, code=1)
    cli.inline("sink", "read", "--dir", "copy", "--expect-min", 1, "--expect-max", 2)


def test_a_diff_does_not_pass_on_an_earlier_run(cli, stub):
    first = stub("reply:a")
    chat(first, "task")
    chat(first, "task", assistant("a"), "more")
    first.close()
    stub("reply:a")
    cli.inline("sink", "diff", "--expect-prefix", code=1)
    cli.inline("sink", "diff", "--expect-prefix", "--since", "all")


@pytest.mark.parametrize("verdict", [("diff", "--expect-prefix"), ("snapshot", "--check", "snap")])
def test_no_verdict_rests_on_an_earlier_scripts_calls_alone(cli, stub, verdict):
    chat(server := stub("reply:a"), "task")
    chat(server, "task", assistant("a"), "more")
    cli.inline("sink", "snapshot", "--check", "snap", "--update")
    server.load("reply:a")
    assert "no call since its script" in cli.inline("sink", *verdict, code=1).err
    cli.inline("sink", *verdict, "--since", "start")
