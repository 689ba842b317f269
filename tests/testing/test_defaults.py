"""With no flag, what was not checked is never a pass. Each case has its way back."""

import json
import resource
import subprocess
import sys
from contextlib import nullcontext

import pytest
from helpers import CHAT, calling, chat, chat_body, codes, offering, send

from llmstub import Stub, tool

EXPECTING = {"reply": "b", "expect": {"contains": "NOTICE"}}
CALLS = """
import json, os, sys, urllib.error, urllib.request
for body in json.loads(sys.argv[1]) * int(sys.argv[2]):
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    try:
        urllib.request.urlopen(url, json.dumps(body).encode()).close()
    except urllib.error.HTTPError:
        pass
"""
SCHEMA = {"type": "object", "properties": {"q": {"type": "string"}}, "required": ["q"]}
SEARCH = [{"type": "function", "function": {"name": "search", "parameters": SCHEMA}}]
UNANSWERED = chat_body("task", calling("a"), "go on")
ELSEWHERE = {"when": {"contains": "never"}}


def agent(*bodies, times=1):
    return "--", sys.executable, "-c", CALLS, json.dumps(bodies), times


@pytest.mark.parametrize(
    ("code", "script", "bodies"),
    [
        ("expect_unreached", {"steps": ["reply:a", EXPECTING]}, [chat_body()]),
        ("expect_unreached", {"rules": [EXPECTING | ELSEWHERE]}, [chat_body()]),
        ("expect_unreached", {"agents": {"a": {"steps": [EXPECTING], **ELSEWHERE}}}, [chat_body()]),
        ("rule_unplayed", {"rules": [{"reply": "b", "times": 1, **ELSEWHERE}]}, [chat_body()]),
        ("script_unplayed", {}, []),
        ("tool_not_offered", {"steps": [tool("serach")]}, [chat_body(tools=SEARCH)]),
        ("arguments_invalid", {"steps": [tool("search", {"q": 1})]}, [chat_body(tools=SEARCH)]),
        (
            "step_stolen",
            {"steps": ["tool:f", "finish"]},
            [chat_body(), chat_body(tools=SEARCH + offering("f"))],
        ),
        ("tool_call_unanswered", {}, [UNANSWERED]),
    ],
)
def test_run_fails_and_says_how_to_allow_it(cli, code, script, bodies):
    run = ("run", "--quiet", "--script", cli.write("s.json", {"steps": ["reply:a"], **script}))
    failed = cli.inline(*run, *agent(*bodies), code=1).err
    assert f"{code}: " in failed and code in failed.partition("allow: [")[2]
    allowed = ("--allow", code)
    cli.inline(*run, *allowed, *agent(*bodies))


def test_a_plain_step_or_an_optional_rule_may_go_unplayed(stub):
    rule = {**EXPECTING, **ELSEWHERE, "times": 1, "optional": True}
    chat(server := stub("reply:a", "reply:b", rules=[rule]))
    server.check()


def test_an_expect_is_still_owed_after_a_swap_and_a_kill(cli):
    script = cli.write("s.json", ["reply:a", EXPECTING])
    served = cli.serve("--script", script)
    chat(served)
    cli.inline("load", "--step", "reply:c")
    chat(served, "NOTICE")
    served.process.kill()
    served.process.wait()
    cli.serve("--resume")
    assert "swapped out: Step 2 expects" in cli.inline("sink", "check", code=1).err
    cli.inline("sink", "check", "--since", "load")


def test_an_expect_that_was_reached_is_not_owed_again(cli):
    script = cli.write("s.json", [EXPECTING, "reply:a", EXPECTING])
    served = cli.serve("--script", script)
    chat(served, "NOTICE")
    cli.inline("load", "--script", script, "--keep-position")
    chat(served)
    cli.inline("stop")
    served = cli.serve("--resume")
    with Stub.connect(served.url) as connected:
        chat(served, "NOTICE")
        connected.check()
    with Stub.connect(served.url) as late:
        late.check(allow_empty=True)
    cli.inline("sink", "check", "--all-played")


@pytest.mark.parametrize("loss", ["none", "log", "script"])
def test_check_knows_the_expects_of_a_stubs_first_script(cli, stub, loss):
    chat(server := stub("reply:a", EXPECTING))
    if loss == "log":
        cli.log().unlink()
        assert "expect_unreached" in cli.inline("sink", "check", "--url", server.url, code=1).err
        return
    if loss == "script":
        server.load("reply:c")
        chat(server)
    for checked in (server, Stub.connect(server.url))[: 1 if loss == "script" else 2]:
        with pytest.raises(AssertionError, match=r"expect_unreached: .*Step 2 expects"):
            checked.check(allow_empty=True)


def test_a_side_call_alone_does_not_play_the_script(cli):
    run = ("run", "--quiet", "--step", "tool:search", "--side-calls", *agent(chat_body()))
    assert "script_unplayed" in cli.inline(*run, code=1).err


@pytest.mark.parametrize(("advance", "is_owed"), [("history", False), ("call", True)])
def test_a_conversation_that_goes_on_through_a_swap_owes_no_expect_twice(stub, advance, is_owed):
    steps = [EXPECTING | {"reply": text} for text in "ab"]
    answer = chat(server := stub(*steps, advance=advance), "NOTICE").message
    server.load(*steps, advance=advance)
    chat(server, "NOTICE", answer, "more")
    with pytest.raises(AssertionError, match="Step 2 expects") if is_owed else nullcontext():
        server.check()


def test_the_fixture_takes_a_tests_word_that_no_call_need_come(llmstub):
    llmstub.load("reply:a")
    llmstub.check(allow_empty=True)


def test_a_stub_that_the_command_loads_must_get_a_call_too(cli):
    load = '"$LLMSTUB_BIN" load --name other --step reply:b && exec "$@"'
    command = ("--", "sh", "-c", load, "sh", *agent(chat_body())[1:])
    assert "On the stub other: script_unplayed" in cli("run", *command, code=1).err


def test_a_swap_keeps_the_servers_flags(cli):
    for flags, status in (
        ((), 400),
        (("--no-strict",), 200),
        (("--allow", "tool_call_unanswered"), 200),
    ):
        url = cli("fixture", "llm-stub", "--step", "reply:a", *flags).json["url"]
        said = cli("fixture", "llm-stub", "--step", "reply:b").err
        assert (f"started with {' '.join(flags)}" in said) == bool(flags)
        assert send(url + CHAT, UNANSWERED).status == status
        cli.inline("stop")
    assert "Did you mean" in cli.inline("serve", "--allow", "step_stole", code=2).err


def test_leaving_with_raises_on_a_swallowed_problem_once():
    with pytest.raises(AssertionError, match="expect_failed"), Stub(EXPECTING) as swallowed:
        chat(swallowed)
    with pytest.raises(KeyError), Stub(EXPECTING) as interrupted:
        chat(interrupted)
        raise KeyError
    with Stub(EXPECTING) as checked:
        chat(checked)
        with pytest.raises(AssertionError):
            checked.check()
    with Stub(EXPECTING, allow=["expect_failed"]) as allowed, Stub(EXPECTING):
        chat(allowed)


def test_run_stops_a_command_that_loops(cli):
    failed = cli.inline("run", "--quiet", *agent(chat_body(), times=1100), code=1).err
    assert "more than 1000 calls" in failed and "--max-calls" in failed


def test_a_crash_test_does_not_start_from_an_expect_that_never_ran(cli):
    script = cli.write("s.json", ["reply:a", EXPECTING])
    failed = cli.inline(
        "crashtest", "--script", script, "--saves", 0, *agent(chat_body()), code=1
    ).json
    assert codes(failed["unharmed"]["findings"]) == ["expect_unreached"]


IMAGE = {"LLMSTUB_RESUME": "1"}


def restarted(cli, *flags, **env):
    """What a start with --resume says, and the text of its first answer."""
    started = cli("serve", "--detach", *flags, env=IMAGE | env).json
    check = cli.inline("sink", "check", "--name", started["name"], code=None)
    text = chat(started["url"]).text
    cli.inline("stop", "--all")
    return "new run" in str(started.get("warnings")), check.code, text


def test_resuming_with_another_script_begins_a_new_run(cli):
    first = "reply:a\nreply:b\nreply:c"
    assert restarted(cli, LLMSTUB_STEP=first) == (False, 1, "a")
    assert restarted(cli, "--seed", 1, LLMSTUB_STEP=first) == (False, 0, "b")
    assert restarted(cli, LLMSTUB_STEP="reply:x\nreply:y") == (True, 1, "x")
    assert restarted(cli, LLMSTUB_SCRIPT="steps: [reply:x, reply:y]\nthen: last") == (False, 0, "y")
    lenient = "steps: [reply:x, reply:y]\nstrict: false"
    assert restarted(cli, LLMSTUB_SCRIPT=lenient) == (True, 1, "x")


def test_resuming_after_a_swap_takes_the_first_script_or_the_present_one(cli):
    cli("serve", "--detach", "--step", "reply:first", "--no-strict")
    chat(cli.inline("load", *(f"--step=reply:{n}" for n in range(4))).json["url"])
    cli.inline("stop")
    assert restarted(cli, "--step", "reply:first") == (False, 0, "1")
    assert restarted(cli, *(f"--step=reply:{n}" for n in range(4))) == (False, 0, "2")
    assert restarted(cli) == (False, 0, "3")


def test_resuming_notices_an_edit_to_the_script_of_its_name(cli):
    cli.write("steps/n.yaml", "[reply:a, reply:b]")
    assert [restarted(cli, "--name", "n")[2] for _ in "ab"] == ["a", "b"]
    cli.write("steps/n.yaml", "[reply:x]")
    assert restarted(cli, "--name", "n") == (True, 1, "x")
    restarted(cli, "--name", "n", "--step", "reply:given")
    assert restarted(cli, "--name", "n") == (False, 0, "given")


def test_a_body_too_large_for_the_memory_is_logged_or_fails_the_check(cli):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (512 << 20, 512 << 20))

    served = cli.serve("--quiet", preexec_fn=limit)
    chat(served)
    body = json.dumps(chat_body("x" * (28 << 20) + "😀"), ensure_ascii=False).encode()
    status = send(served.url + CHAT, body).status
    assert (status, cli.inline("sink", "check", code=None).code) in ((200, 0), (507, 1))
    assert chat(served).status == 200


DIES_PARSING = """
import json, os, sys
from llmstub.cli import main
loads = json.loads
json.loads = lambda text, **how: os._exit(9) if len(text) > 1 << 20 else loads(text, **how)
main(["serve", "--port", "0"])
"""


def test_a_server_that_dies_of_a_large_body_leaves_it_missing(cli):
    with subprocess.Popen(
        [sys.executable, "-c", DIES_PARSING], cwd=cli.folder, stdout=subprocess.PIPE
    ) as server:
        try:
            url = json.loads(server.stdout.readline())["url"]
            chat(url)
            with pytest.raises(ConnectionError):
                chat(url, "x" * (3 << 20))
        finally:
            server.kill()
    for _ in ("dead", "resumed"):
        assert cli.inline("sink", "check", code=1).json["missing"] == 1
        cli.inline("sink", "read", "--contains", "x", "--expect-max", 0, code=3)
        cli("serve", "--detach", "--resume")
