"""`llmstub run`."""

import signal
import sys

import pytest
from helpers import is_gone

CALL = """
import os, sys, urllib.request as http
body = b'{"model": "m", "messages": [{"role": "user", "content": "hi"}]}'
try:
    http.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
except OSError:
    pass
print(os.environ["OPENAI_API_KEY"])
sys.exit(int(sys.argv[1]))
"""


@pytest.mark.parametrize(
    ("options", "exits", "code", "verdict"),
    [
        ([], 0, 0, "llmstub: ok: 1 call, 0 problems"),
        (
            ["--step", '{"reply": "a", "expect": {"contains": "bye"}}'],
            0,
            1,
            "FAILED: Call 0: expect_failed",
        ),
        (["--name", "qa-f31-tool", "--all-played"], 7, 7, "never reached, from step 2"),
    ],
)
def test_the_commands_output_passes_through_and_the_check_follows(
    cli, options, exits, code, verdict
):
    done = cli(
        "run",
        *options,
        "--",
        sys.executable,
        "-c",
        CALL,
        exits,
        code=code,
        env={"OPENAI_API_KEY": "real"},
    )
    assert done.out == "llmstub-key\n" and verdict in done.err


def test_an_old_log_cannot_stand_in_for_a_call(cli):
    cli("run", "--name", "default", "--", sys.executable, "-c", CALL, 0)
    assert "got no call" in cli("run", "--name", "default", "--", "true", code=1).err


def test_a_missing_command_is_wrong_usage(cli):
    assert "Cannot run no-such-program" in cli("run", "--", "no-such-program", code=2).err
    assert "no command" in cli.inline("run", code=2).err
    assert "Put -- before" in cli.inline("run", "true", code=2).err


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_reaches_the_command(cli, number):
    process = cli.start("run", "--", "sh", "-c", "echo $$; exec sleep 300")
    pid = int(process.stdout.readline())
    process.send_signal(number), process.send_signal(number)
    assert (process.wait(30), is_gone(pid)) == (128 + number, True)


@pytest.mark.parametrize(
    ("between", "words"),
    [
        (
            'OPENAI_BASE_URL=$LLMSTUB_URL/stubs/parallel-tools; "$@"; "$@"',
            "On the stub parallel-tools",
        ),
        ('"$@"; "$1" -m llmstub load --fresh --step finish; "$@"', "--fresh has since set aside"),
    ],
    ids=["on another stub", "in a log set aside"],
)
def test_a_problem_cannot_hide(cli, between, words):
    command = ["sh", "-c", f'"$@"; {between}', "sh", sys.executable, "-c", CALL, 0]
    assert (
        words
        in cli(
            "run",
            "--script",
            cli.write("s.yaml", "{steps: [finish], then: fail}"),
            "--",
            *command,
            code=1,
        ).err
    )
