"""Second kills, two copies, cancels and 400s, on live agents. Each bug has its correct twin."""

import json
import re
import shlex
import sys
from xml.etree import ElementTree

import pytest
from helpers import ROOT, codes

from llmstub import tool

pytestmark = pytest.mark.slow

AGENT = [sys.executable, "-S", str(ROOT / "tests/crash/harmed_agents.py")]
ONE_TURN = [{"tools": [tool("refund", {"order": n}) for n in (1, 2)]}, "reply:Both are refunded."]
TWO_TURNS = [*ONE_TURN, tool("refund", {"order": 3}), "reply:The third is refunded too."]
READY = ["--ready", "http://127.0.0.1:$LLMSTUB_SERVICE_PORT/ready"]


def crashtest(cli, agent, *flags, steps=ONE_TURN, code=None):
    effects = {"refund": {"times": 2 if steps is ONE_TURN else 3}}
    cli.write("script.json", json.dumps({"steps": steps, "effects": effects}))
    words = ["--name", "c", "--script", "script.json", "--jobs", 3, *flags]
    return cli.inline("crashtest", *words, "--", *AGENT, agent, code=code)


def found_at(cli, agent, points, *flags, **how):
    """Only the points that have a finding."""
    result = crashtest(cli, agent, *(f"--at={at}" for at in points), *flags, **how).json
    assert [point["at"] for point in result["points"]] == points
    return {p["at"]: codes(p["findings"]) for p in result["points"] if not p["ok"]}


def at_each(points, *found):
    return {at: list(found) for at in points}


def shown(cli, label):
    return cli.inline("sink", "show", "--name", f"c.{label}").out


def serving(name):
    return ["--service", shlex.join([*AGENT, name])]


# A second kill


@pytest.mark.parametrize(
    ("agent", "second_kills"),
    [
        ("RewritesInPlace", {"0:saving:history.json#2"}),
        ("RewritesAtomically", set()),
    ],
)
def test_a_small_sample_has_the_gap_that_only_a_recovery_makes(cli, agent, second_kills):
    result = crashtest(cli, agent, "--at", "0:after_effect:1", "--twice", "--pairs", 4).json
    failed = [point["at"] for point in result["points"] if not point["ok"]]
    assert {at.removeprefix("0:after_effect:1+") for at in failed} == second_kills


@pytest.mark.parametrize(("agent", "fails"), [("ClaimsForEver", True), ("ClaimsWhileAlive", False)])
def test_the_default_sample_is_half_the_kills_and_says_what_it_left_out(cli, agent, fails):
    done = crashtest(cli, agent, "--twice", "--saves", 0, code=int(fails))
    single = [point for point in done.json["points"] if "+" not in point["at"]]
    assert (len(single), len(done.json["points"])) == (10, 15)
    assert all(point["ok"] for point in single)
    assert re.sub(r"\d+", "N", done.err.splitlines()[-1]) == (
        "Not tried: saves (leave out --saves), N further pairs (--pairs all), "
        "failed calls (--faults), two copies (--overlap), a cancel (--cancel)."
    )


def test_a_pair_is_rerun_by_its_name_and_its_trace_has_three_lives(cli):
    at = "0:after_effect:1+1:waiting"
    assert found_at(cli, "NoLock", [at], "--junit", "out.xml") == {}
    trace = shown(cli, "0-after_effect-1_1-waiting")
    marks = ["at 0:after_effect:1", "life 2: effect", "at 1:waiting", "a third time", "life 3"]
    assert sorted(marks, key=trace.index) == marks
    case = ElementTree.parse(cli.folder / "out.xml").find("testsuite/testcase")
    assert case.get("name") == "call 0: after_effect:1+1:waiting"


@pytest.mark.parametrize(
    ("at", "words"),
    [
        (
            "1:waiting+0:waiting",
            "does not come to 0:waiting before its next answer.\nIt comes to 1:",
        ),
        ("0:waiting+1:waiting", "does not come to 1:waiting before its next answer."),
        ("0:waiting+0:answered", "does not come to 0:answered before its next answer."),
        ("9:waiting+9:waiting", "There is no point 9:waiting"),
        ("0:cancel+0:waiting", "only two kills can make a pair"),
        ("0:waiting+0:waiting+0:waiting", "only two kills can make a pair"),
        ("0:waiting+", "--at must be CALL:MOMENT"),
    ],
)
def test_a_pair_that_cannot_occur_is_refused(cli, at, words):
    assert words in crashtest(cli, "NoLock", "--at", at, code=2).err


# Two copies

PAYS_TWICE = {"0:overlap": ["effect_count", "effect_repeated"]}


@pytest.mark.parametrize(
    ("agent", "found"),
    [
        ("NoLock", PAYS_TWICE),
        ("ReadsBeforeTheLock", PAYS_TWICE),
        ("WaitsForTheLock", {}),
        ("LeavesIfLocked", {}),
        ("Fenced", {}),
    ],
)
def test_two_copies_must_not_both_pay(cli, agent, found):
    assert found_at(cli, agent, ["0:overlap", "0:overlap:2", "1:overlap"]) == found


def test_a_second_copy_gets_the_time_that_a_resume_takes(cli):
    assert found_at(cli, "SlowToResume", ["0:overlap"]) == PAYS_TWICE
    trace = shown(cli, "0-overlap")
    assert trace.index("second copy: effect") < trace.index("goes on")


def test_the_first_copys_other_threads_are_held_too(cli):
    assert found_at(cli, "RemindsMeanwhile", ["0:overlap"]) == {}
    trace = shown(cli, "0-overlap")
    assert trace.index("goes on") < trace.index("effect remind")


def test_the_trace_says_which_copy_did_what(cli):
    found_at(cli, "NoLock", ["0:overlap"])
    trace = shown(cli, "0-overlap")
    marks = ["a second started", "second copy: effect", "goes on", "first copy: effect"]
    assert sorted(marks, key=trace.index) == marks
    calls = [line for line in trace.splitlines() if line.startswith("call ") and "/v1/" in line]
    assert ["second copy" in line for line in calls] == [False, True, True, False]
    assert calls[3].endswith("first copy, 1 kept from call 0")
    assert "with no lock or lease" in trace


def test_the_first_copy_may_not_fail_unless_the_second_took_over(cli):
    fails_after_a_visit = '"$@" || exit; ! test -e "$LLMSTUB_WORKDIR/visit"'
    flags = ["--at", "1:overlap", "--restart", 'touch "$LLMSTUB_WORKDIR/visit"']
    steps = ["--step", "tool:lookup", "--step", "reply:a", "--allow", "effects_unseen"]
    command = ["sh", "-c", fails_after_a_visit, "sh", *AGENT, "NoLock"]
    result = cli.inline("crashtest", *steps, *flags, "--", *command, code=1).json
    assert "The first copy exited with code 1" in result["points"][0]["findings"][0]["message"]


@pytest.mark.parametrize(
    ("service", "flags", "found"),
    [("Service", READY, PAYS_TWICE), ("Service", [], PAYS_TWICE), ("LockedService", READY, {})],
)
def test_a_second_service_gets_the_job_again(cli, service, flags, found):
    assert found_at(cli, "Client", ["0:overlap"], *serving(service), *flags) == found


@pytest.mark.parametrize("ready", [[], ["--ready", "http://127.0.0.1:1/ready"]])
def test_two_copies_of_a_service_need_two_ports(cli, ready):
    flags = ["--step", "reply:a", "--at", "0:overlap", *serving("FixedPortService"), *ready]
    done = cli.inline("crashtest", *flags, "--", *AGENT, "Client", code=2)
    assert "two copies of the service cannot share" in done.err


# A cancel

CANCELS = ["0:cancel", "0:cancel:1", "1:cancel", "2:cancel:1"]
UNANSWERED = ["exit_failed", "tool_call_unanswered", "effect_count", "script_unfinished"]


@pytest.mark.parametrize(
    ("agent", "found"),
    [
        ("ExitsOnCancel", {}),
        ("GoesOn", {}),
        ("DropsTheTurn", {}),
        ("ReportsTheCancel", {}),
        ("ReportsEachTurn", {}),
        ("ClosesHeldCalls", {}),
        ("RunsQueuedTools", at_each(CANCELS[:2], "effect_after_cancel")),
        ("LeavesHeldCallsOpen", at_each(CANCELS[:2], *UNANSWERED)),
        ("SkipsTheNextTurnToo", at_each(CANCELS[:2], "effect_count", "script_unfinished")),
        ("DamagesTheTurnBefore", {"2:cancel:1": ["messages_lost"]}),
    ],
)
def test_a_cancel_ends_its_own_turn_and_no_other(cli, agent, found):
    # The agent must have handled the signal before the release, also on a busy machine.
    assert found_at(cli, agent, CANCELS, "--delay", 0.3, steps=TWO_TURNS) == found


def test_a_cancelled_turn_that_is_taken_up_again_must_be_whole(cli):
    assert found_at(cli, "ResumesWithoutItsResults", ["1:cancel"]) == {
        "1:cancel": ["messages_lost"]
    }


def test_a_wrapper_that_dies_of_the_cancel_does_not_take_the_agent_with_it(cli):
    cli.write("script.json", json.dumps(TWO_TURNS))
    wrapper = "import os, sys; os.spawnv(os.P_WAIT, sys.argv[1], sys.argv[1:])"
    command = [sys.executable, "-S", "-c", wrapper, *AGENT, "RunsQueuedToolsSlowly"]
    result = cli.inline(
        "crashtest", "--script", "script.json", "--at=0:cancel", "--", *command, code=1
    )
    assert codes(result.json["points"][0]["findings"]) == ["effect_after_cancel"]


def test_a_service_that_leaves_on_a_cancel_is_started_again(cli):
    assert found_at(cli, "Client", ["0:cancel:1"], *serving("Service"), *READY) == {}
    assert "life 2: effect refund" in shown(cli, "0-cancel-1")


@pytest.mark.parametrize(
    "questions",
    [
        ["Pay invoice 1 but not invoice 2", "Pay invoice 2"],
        ["Pay for 2026-01-05", "Pay for 2026-02-05"],
        ["next", "next"],
    ],
)
def test_the_next_turn_is_known_though_it_has_no_new_word(cli, questions):
    cli.write("script.json", json.dumps(TWO_TURNS))
    flags = ["--script", "script.json", "--at=0:cancel:1", "--delay", 0.3]
    assert cli.inline("crashtest", *flags, "--", *AGENT, "DropsTheTurn", *questions).json["ok"]


def test_a_sub_agents_task_is_not_taken_for_the_next_turn(cli):
    steps = ["tool:delegate", "reply:A-1.", "reply:It is A-1.", "tool:refund", "reply:Done."]
    flags = [*(f"--step={step}" for step in steps), "--at=0:rejected", "--at=0:cancel", "--jobs=2"]
    questions = ["Look for late orders.", "Which orders are late?"]
    assert cli.inline("crashtest", *flags, "--", *AGENT, "Delegates", *questions).json["ok"]


@pytest.mark.parametrize(("unless", "code"), [("false", 1), ('test -n "$LLMSTUB_UNFINISHED"', 0)])
def test_verify_is_told_that_a_turn_may_be_unfinished(cli, unless, code):
    verify = ["--verify", f"{unless} || ! grep -q Cancelled history.json"]
    done = crashtest(cli, "GoesOn", "--at=0:cancel", *verify, steps=TWO_TURNS, code=code)
    assert ("sees by LLMSTUB_UNFINISHED=1" in done.err) == bool(code)


# A 400


@pytest.mark.parametrize(
    ("agent", "found"),
    [
        ("FailsForGood", {}),
        ("RetriesTheWorkflow", {"1:rejected": ["effect_count", "effect_repeated"]}),
        (
            "SavesTheRefusedTaskTwice",
            at_each(["0:rejected", "1:rejected"], "messages_duplicated"),
        ),
    ],
)
def test_after_a_400_it_may_give_up_but_not_pay_again(cli, agent, found):
    assert found_at(cli, agent, ["0:rejected", "1:rejected"]) == found


def test_a_service_may_give_up_too_and_its_last_words_are_shown(cli):
    done = crashtest(cli, "Client", "--at=1:rejected", *serving("QuittingService"), *READY, code=0)
    (warning,) = done.json["points"][0]["warnings"]
    assert (warning["code"], "The workflow has failed." in warning["message"]) == ("gave_up", True)


def test_each_flag_adds_its_points(cli):
    flags = ["--faults", "--overlap", "--cancel", "--saves", 0, "--delay", 0]
    steps = ["--step", "error:overloaded", "--step", "tool:refund", "--step", "reply:a"]
    done = cli.inline("crashtest", *steps, *flags, "--jobs", 4, "--", *AGENT, "LeavesIfLocked")
    added = [
        p["at"] for p in done.json["points"] if p["moment"] in ("rejected", "overlap", "cancel")
    ]
    assert added == [
        *("1:rejected", "1:overlap", "1:overlap:1", "1:cancel", "1:cancel:1"),
        *("2:rejected", "2:overlap", "2:cancel"),
    ]
    assert done.json["not_tried"] == ["saves (leave out --saves)", "a second kill (--twice)"]


def test_the_help_is_in_groups_and_has_no_idle_flag(cli):
    text = cli.inline("crashtest", "--help").out
    assert text.index("the harms:") < text.index("--twice  ") < text.index("the agent:")
    assert "--fresh" not in text
    assert cli.inline(
        "crashtest", "--fresh", "--step=reply:a", "--at=0:waiting", "--", *AGENT, "NoLock"
    ).json["ok"]
