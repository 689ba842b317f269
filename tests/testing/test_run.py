"""`llmstub run`."""

import signal
import sys
from functools import partial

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


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_an_interrupted_run_is_no_pass_and_leaves_nothing_behind(cli, number):
    agent = "trap 'exit 0' TERM HUP INT; sleep 300 >/dev/null 2>&1 & echo $!; wait"
    heed = partial(signal.signal, number, signal.SIG_DFL)  # Under nohup it would be ignored.
    process = cli.start("run", "--allow-empty", "--", "sh", "-c", agent, preexec_fn=heed)
    child = int(process.stdout.readline())
    process.send_signal(number)
    assert (process.wait(30), is_gone(child)) == (128 + number, True)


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


def test_home_and_copy_put_the_command_in_a_work_folder_of_its_own(cli):
    cli.write("project/notes.txt", "kept")
    cli.write("notes.txt", "the user's own")
    cli.write(
        "agent.sh",
        'cat "$1"; echo gone > "$1"; echo; pwd; echo "$HOME"; echo "$XDG_CONFIG_HOME"; '
        'echo "$LLMSTUB_WORKDIR"; env -i "$LLMSTUB_BIN" --version',
    )
    words = ["--step", "finish", "--allow-empty", "--home", "--copy", "project"]
    notes, *folders, version = cli(
        "run", *words, "--", "sh", "agent.sh", "notes.txt"
    ).out.splitlines()
    assert (notes, version.split()[0]) == ("kept", "llmstub")
    assert all(folder.startswith(folders[-1]) for folder in folders)
    assert [(cli.folder / name).read_text() for name in ("project/notes.txt", "notes.txt")] == [
        "kept",
        "the user's own",
    ]


def test_a_copy_of_the_current_folder_leaves_the_logs_out(cli):
    cli.write("a.txt", "")
    words = ["--step", "finish", "--allow-empty", "--copy", "."]
    assert cli("run", *words, "--", "sh", "-c", 'ls -A "$LLMSTUB_WORKDIR"').out == "a.txt\n"
    assert (
        "is not a folder"
        in cli("run", "--step", "finish", "--copy", "no", "--", "true", code=2).err
    )


def test_a_command_that_outlasts_the_timeout_is_killed_with_its_children(cli):
    words = ["--step", "finish", "--allow-empty", "--timeout", 1]
    done = cli("run", *words, "--", "sh", "-c", "sleep 300 & echo $!; wait", code=1)
    assert "did not end within 1 s" in done.err
    assert is_gone(int(done.out))


def test_a_command_that_calls_for_ever_is_stopped(cli):
    forever = """while :; do curl -s "$OPENAI_BASE_URL/responses" -d '{"input":"hi"}'; done"""
    done = cli("run", "--step", "finish", "--max-calls", 3, "--", "sh", "-c", forever, code=1)
    assert "Call 3: too_many_calls" in done.err
