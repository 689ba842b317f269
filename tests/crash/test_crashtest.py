"""`llmstub crashtest`, on the example agent and its bugs."""

import json
import re
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pytest
from helpers import ROOT, assistant, chat_body, codes, is_gone, offering, until, user

pytestmark = pytest.mark.slow

AGENT = [sys.executable, "-S", ROOT / "examples/agent/agent.py"]
SHORT = ["--step", "tool:terminal", "--step", "reply:done"]
POINTS = [f"{call}:{moment}" for call in (0, 1) for moment in ("waiting", "streaming", "answered")]
AT_THE_EFFECT = ["0:before_effect", "0:after_effect"]
REFUSED = ["exit_failed", "tool_call_unanswered"]
FOUND = {
    "": {},
    "unanswered": {
        "0:answered": [*REFUSED, "script_unfinished"],
        "0:before_effect": [*REFUSED, "script_unfinished"],
        "0:after_effect": [*REFUSED, "script_unfinished"],
    },
    "duplicate": {point: ["messages_duplicated"] for point in [*POINTS, *AT_THE_EFFECT]},
    "forgetful": {point: ["messages_lost", "effect_repeated"] for point in POINTS[3:]}
    | {"0:after_effect": ["effect_repeated"]},
}


def failures(done):
    return {
        f"{p['call']}:{p['moment']}": codes(p["findings"])
        for p in done.json["points"]
        if not p["ok"]
    }


def test_each_bug_is_found_at_its_points_and_the_correct_agent_passes(cli):
    def crashtest(bug):
        return cli(
            "crashtest",
            *SHORT,
            "--saves",
            0,
            "--junit",
            f"{bug}.xml",
            "--",
            *AGENT,
            bug,
            code=int(bool(bug)),
        )

    with ThreadPoolExecutor() as pool:
        results = dict(zip(FOUND, pool.map(crashtest, FOUND), strict=True))
    assert {bug: failures(done) for bug, done in results.items()} == FOUND
    assert len(results[""].json["points"]) == 8
    assert re.search(r"(?m)^tool_call_unanswered +3  0:answered, ", results["unanswered"].err)
    assert "5 of 8 points passed." in results["unanswered"].err
    suite = ElementTree.parse(cli.folder / "forgetful.xml").find("testsuite")
    assert (suite.get("tests"), len(suite.findall("testcase/failure"))) == ("8", 4)


def test_at_reruns_one_point_and_allow_waives_a_finding(cli):
    done = cli.inline(
        "crashtest",
        *SHORT,
        "--at",
        "0:waiting",
        "--allow",
        "messages_duplicated",
        "--",
        *AGENT,
        "duplicate",
    )
    assert [(point["call"], point["moment"]) for point in done.json["points"]] == [(0, "waiting")]
    assert (
        "Did you mean 'waiting'"
        in cli.inline("crashtest", "--at", "0:wating", "--", "true", code=2).err
    )
    assert "is not a code" in cli.inline("crashtest", "--allow", "lost", "--", "true", code=2).err


def twice(second):
    """A command that runs the agent at first, and `second` after a restart."""
    first = " ".join(map(str, AGENT))
    return ["sh", "-c", f'cd "$LLMSTUB_WORKDIR"; if mkdir lock; then exec {first}; fi; {second}']


@pytest.mark.parametrize(
    ("second", "found"),
    [
        ("echo stale lock; exit 3", ["exit_failed", "script_unfinished"]),
        ("true", ["script_unfinished"]),
    ],
)
def test_a_second_run_that_fails_or_gives_up_is_found(cli, second, found):
    done = cli.inline(
        "crashtest", "--step", "reply:a", "--at", "0:waiting", "--", *twice(second), code=1
    )
    assert failures(done) == {"0:waiting": found}
    assert ("code 3. stale lock" in done.err) == ("exit_failed" in found)


@pytest.mark.parametrize(("command", "code"), [("false", "exit_failed"), ("true", "never_called")])
def test_a_command_that_fails_unharmed_is_reported_as_that(cli, command, code):
    result = cli.inline("crashtest", "--", command, code=1).json
    assert (result["points"], codes(result["unharmed"]["findings"])[0]) == ([], code)


@pytest.mark.parametrize("interrupted", [None, signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_command_that_never_ends_leaves_no_process_behind(cli, interrupted):
    escape = (
        "import os, time; os.setsid(); os.fork() and os._exit(0);"
        "open('pid', 'w').write(str(os.getpid())); time.sleep(300)"
    )
    command = ["sh", "-c", '"$0" -S -c "$1" & sleep 300', sys.executable, escape]
    process = cli.start("crashtest", "--timeout", 300 if interrupted else 2, "--", *command)
    file = cli.folder / "pid"
    pid = int(until(lambda: file.exists() and file.read_text()))
    if interrupted:
        process.send_signal(interrupted)
    assert (b"timed_out" in process.communicate()[0], process.returncode) == (
        not interrupted,
        130 if interrupted else 1,
    )
    assert is_gone(pid)


REPLAY = """
import json, os, sys, urllib.request as http
path, runs = json.loads(sys.argv[1])
again = os.path.exists(mark := os.environ["LLMSTUB_WORKDIR"] + "/id")
last = open(mark).read() if again else None
for body in runs[again]:
    data = json.dumps({"model": "m", **body}).replace("LAST", last or "").encode()
    answer = json.load(http.urlopen(os.environ["OPENAI_BASE_URL"] + path, data))
    open(mark, "w").write(last := answer["id"])
"""
SYSTEM, TOOLS = {"role": "system", "content": "Be brief."}, {"tools": offering("f")}
ON = {"previous_response_id": "LAST"}


@pytest.mark.parametrize(
    ("path", "first", "second", "found"),
    [
        (
            "/responses",
            [{"input": "task"}, {"input": "b", **ON}],
            {"input": [user("b"), user("task")], **ON},
            "messages_duplicated",
        ),
        (
            "/responses",
            [{"input": "task"}, {"input": "b", **ON}],
            {"input": "c", **ON},
            "messages_lost",
        ),
        (
            "/chat/completions",
            [chat_body(), chat_body(SYSTEM, "hi", assistant("a"), "b")],
            chat_body("hi", assistant("a"), "b"),
            "messages_lost",
        ),
        (
            "/chat/completions",
            [chat_body(), chat_body("hi", assistant("a"), "b", **TOOLS)],
            chat_body("hi", assistant("a"), "b"),
            "tool_not_offered settings_changed",
        ),
    ],
    ids=["task sent again on a held history", "held input changed", "system prompt", "tools"],
)
def test_what_a_restart_lost_is_found(cli, path, first, second, found):
    command = [sys.executable, "-S", "-c", REPLAY, json.dumps([path, [first, [second]]])]
    done = cli.inline(
        "crashtest",
        "--step",
        "reply:a",
        "--step",
        "tool:f" if "tool_not_offered" in found else "reply:b",
        "--at",
        "1:waiting",
        "--",
        *command,
        code=1,
    )
    assert failures(done) == {"1:waiting": found.split()}


def test_a_script_that_no_call_plays_is_no_pass(cli):
    script = cli.write("s.json", {"rules": [{"when": {"contains": "build"}, "reply": "a"}]})
    result = cli.inline("crashtest", "--script", script, "--", *AGENT, code=1).json
    assert codes(result["unharmed"]["findings"]) == ["never_called"]


READER = """
import json, os, sys, urllib.request as http
body = {"model": "m", "messages": [{"role": "user", "content": "hi"}], "stream": True}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
with open(os.environ["LLMSTUB_WORKDIR"] + "/read", "ab", buffering=0) as read:
    read.write(b"a run begins\\n")
    for line in http.urlopen(url, json.dumps(body).encode()):
        read.write(line)
os.replace(read.name, sys.argv[1])
"""


@pytest.mark.parametrize(("moment", "is_begun"), [("waiting", False), ("streaming", True)])
def test_only_the_streaming_point_comes_in_the_middle_of_the_answer(cli, moment, is_begun):
    # The pace gives a busy machine time to read the first words before the kill.
    step = json.dumps({"reply": "first second third fourth fifth last", "tps": 8})
    command = [sys.executable, "-S", "-c", READER, "read"]
    cli.inline("crashtest", "--step", step, "--at", f"0:{moment}", "--", *command)
    _, killed, restarted = (cli.folder / "read").read_text().split("a run begins\n")
    assert ("first" in killed, "last" in killed, "last" in restarted) == (is_begun, False, True)
