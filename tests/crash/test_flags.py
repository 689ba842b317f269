"""The crash test's further flags, and what it says when it cannot run."""

import json
import shlex
import sys
from pathlib import Path

import psutil
import pytest
from helpers import codes, is_gone, until

pytestmark = pytest.mark.slow

AGENT = [sys.executable, "-S", str(Path(__file__).with_name("known_agents.py"))]
CORRECT = [*AGENT, "IdempotencyKey"]
STEPS = ["--step", "tool:refund", "--step", "reply:Done."]
READY = ["--ready", "http://127.0.0.1:$LLMSTUB_SERVICE_PORT/ready"]


def point(done):
    (only,) = done.json["points"]
    return only


def test_sink_show_tells_a_points_whole_story(cli):
    done = cli.inline(
        "crashtest", *STEPS, "--at", "0:after_effect:1", "--", *AGENT, "ToolRunTwice", code=1
    )
    story = cli.inline("sink", "show", "--name", point(done)["name"]).out
    marks = [
        "call 0",
        "effect refund",
        "SIGKILL sent",
        "started again",
        "effect refund",
        "call 1",
        "finding effect_repeated",
    ]
    for mark in marks:
        assert mark in story
        story = story.partition(mark)[2]


def test_the_warnings_fail_no_point(cli):
    points = ["--at", "0:before_effect:1", "--at", "0:saving:history.json#1"]
    done = cli.inline("crashtest", *STEPS, *points, "--", *AGENT, "NoteAndContinue")
    assert [codes(p["warnings"]) for p in done.json["points"]] == [
        ["effect_skipped"],
        ["work_repeated"],
    ]


def test_restart_and_verify_run_command_lines_of_their_own(cli):
    flags = [
        *STEPS,
        "--at",
        "0:waiting",
        "--restart",
        f"{shlex.join(CORRECT)}; touch $LLMSTUB_WORKDIR/again",
    ]
    cli.inline("crashtest", *flags, "--verify", "grep -q Done history.json", "--", *CORRECT)
    done = cli.inline("crashtest", *flags, "--verify", "test ! -e again", "--", *CORRECT, code=1)
    assert codes(point(done)["findings"]) == ["verify_failed"]


def test_verify_gets_its_time_after_too_many_calls(cli):
    flags = [*STEPS, "--at", "1:waiting", "--max-calls", 2, "--verify", "sleep 0.1"]
    done = cli.inline("crashtest", *flags, "--", *CORRECT, code=1)
    assert codes(point(done)["findings"]) == ["too_many_calls", "script_unfinished"]


def test_term_lets_an_agent_save_and_wind_down(cli):
    graceful = f"""
import runpy, signal, sys
def leave(*_):
    open("left", "w").write("saved")
    sys.exit(0)
signal.signal(signal.SIGTERM, leave)
sys.argv = ["", "IdempotencyKey"]
runpy.run_path({AGENT[-1]!r}, run_name="__main__")
"""
    flags = [*STEPS, "--home", "--signal", "TERM", "--at", "0:saving:history.json#1"]
    done = cli.inline("crashtest", *flags, "--", sys.executable, "-S", "-c", graceful)
    assert Path(point(done)["output"]).with_name("work").joinpath("left").read_text() == "saved"


def test_repeat_finds_what_only_some_runs_do(cli):
    sometimes = f'{shlex.join(CORRECT)}; echo >> count; test "$(wc -l < count)" != 3'
    flags = [*STEPS, "--at", "0:waiting", "--restart", sometimes]
    cli.inline("crashtest", *flags, "--", *CORRECT)
    assert codes(
        point(cli.inline("crashtest", *flags, "--repeat", 3, "--", *CORRECT, code=1))["findings"]
    ) == ["exit_failed"]


def test_an_effect_that_races_with_the_calls_still_gets_its_points(cli):
    agent, effect = shlex.join(CORRECT), '"$LLMSTUB_BIN" effect refund'
    racing = f"if [ -e ran ]; then {agent}; {effect}; else touch ran; {effect}; {agent}; fi"
    done = cli.inline(
        "crashtest", "--step", "reply:a", "--saves", 0, "--", "sh", "-c", racing, code=None
    )
    found = {p["at"]: codes(p["findings"]) for p in done.json["points"]}
    assert found["start:before_effect:1"] == []
    assert found["start:after_effect:1"] == ["effect_repeated"]


def test_an_agent_that_gives_up_at_a_fault_is_started_again(cli):
    done = cli.inline("crashtest", *STEPS, "--at", "1:refused", "--", *AGENT, "HeldHistory")
    assert "started again" in Path(point(done)["output"]).read_text()


def test_saves_in_and_saves_choose_among_the_saves(cli):
    def saves(*flags):
        done = cli.inline("crashtest", "--step", "reply:a", "--jobs", 2, *flags, "--", *CORRECT)
        return [p["at"] for p in done.json["points"] if p["moment"] == "saving"], done.err

    assert saves("--saves-in", "*.new")[0] == [
        f"{call}:saving:history.json.new#{nth}" for call in ("start", 0) for nth in (1, 2)
    ]
    chosen, said = saves("--saves", 1)
    assert (chosen, "Not tried: 5 further saves (--saves all), " in said) == (
        ["start:saving:history.json#1"],
        True,
    )


def test_a_save_that_does_not_come_again_is_not_counted_as_passed(cli):
    twice = 'echo >> count; [ "$(wc -l < count)" -gt 2 ] || : > "$LLMSTUB_WORKDIR/log"; '
    twice += f"exec {shlex.join(CORRECT)}"
    done = cli.inline(
        "crashtest", "--step", "reply:a", "--saves-in", "log", "--", "sh", "-c", twice
    )
    assert (done.json["not_reached"], "3 of 4 points passed" in done.err) == (
        ["start:saving:log#1"],
        True,
    )
    (cli.folder / "count").unlink()
    done = cli.inline(
        "crashtest",
        "--step",
        "reply:a",
        "--at",
        "start:saving:log#1",
        "--",
        "sh",
        "-c",
        twice,
        code=1,
    )
    assert codes(point(done)["findings"]) == ["point_not_reached"]


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        (["--at", "5:waiting"], 2, "There is no point 5:waiting"),
        (["--at", "0:after_effect:2"], 2, "effects there is 1"),
        (["--at", "0:saving:other#1"], 2, "saves to such a file there is 0"),
        (["--at", "0:saving"], 2, "must be CALL:MOMENT"),
        (["--signal", "HUP"], 2, "KILL, TERM or INT"),
        (READY, 2, "--ready needs --service"),
        (["--service", "sleep 300", *READY, "--timeout", 1], 1, "The service did not answer at"),
        (["--service", "echo no port; exit 3", *READY], 1, "code 3 before it was ready. no port"),
        (["--service", "no-such-program", *READY], 2, "Cannot run no-such-program"),
        (["--verify", "false"], 1, "fails without being killed. --verify exited"),
    ],
)
def test_what_cannot_run_gets_a_clear_sentence(cli, flags, code, words):
    assert words in cli.inline("crashtest", *STEPS, *flags, "--", *CORRECT, code=code).json["error"]


@pytest.mark.parametrize(
    ("step", "command", "cause"),
    [
        ({"reply": "a", "expect": {"contains": "other"}}, CORRECT, "The script is"),
        ({"error": "auth"}, CORRECT, "The script is"),
        ({"reply": "a"}, ["sh", "-c", f"{shlex.join(CORRECT)}; exit 1"], "The agent is"),
    ],
)
def test_a_failed_unharmed_run_names_the_likelier_cause(cli, step, command, cause):
    assert (
        cli.inline("crashtest", "--step", json.dumps(step), "--", *command, code=1)
        .json["hint"]
        .startswith(cause)
    )


def test_a_system_that_refuses_the_filter_is_said_to(cli):
    """A process that is being watched is refused a listener of its own."""
    inner = f'"$LLMSTUB_BIN" crashtest --dir inner --step reply:a $1 -- {shlex.join(CORRECT)}'
    outer = f"[ -e inner.json ] || {{ {inner} > inner.json; }}; exec {shlex.join(CORRECT)}"
    for flag, is_ok in (("--quiet", False), ("--allow=saves_unseen", True), ("--saves=all", False)):
        cli.inline(
            "crashtest",
            "--step",
            "reply:a",
            "--at",
            "0:saving:history.json#1",
            "--",
            "sh",
            "-c",
            outer,
            "sh",
            flag,
        )
        result = json.loads((file := cli.folder / "inner.json").read_text())
        assert (result["ok"], "refuses the seccomp filter" in json.dumps(result)) == (is_ok, True)
        file.unlink()


def test_kill_9_of_llmstub_leaves_no_process_stuck_in_a_save(cli):
    saving = 'echo $$ > pid; while echo a > "$LLMSTUB_WORKDIR/file"; do :; done'
    process = cli.start("crashtest", "--", "sh", "-c", saving)
    file = cli.folder / "pid"
    agent = psutil.Process(int(until(lambda: file.exists() and file.read_text())))
    process.kill()
    until(lambda: is_gone(agent.pid))
