"""What a crash test makes of effects, and of having seen none. Each bug has its correct twin."""

import json
import signal
import sys
from xml.etree import ElementTree

import pytest
from helpers import ROOT, codes, until

from llmstub import tool
from llmstub.crash.effects import UsualEffects
from llmstub.crash.run import Run

AGENT = [sys.executable, "-S", ROOT / "tests/crash/paying_agent.py"]
REFUNDS = [tool("refund", {"order": 7, "cents": 100}), tool("refund", {"order": 8, "cents": 50})]


def crashtest(cli, agent, *flags, code, steps=REFUNDS, **options):
    cli.write("script.json", json.dumps({"steps": [*steps, "reply:Done."], **options}))
    return cli.inline(
        "crashtest", "--script", "script.json", *flags, "--", *AGENT, agent, code=code
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "at", "rule", "found"),
    [
        ("PaysNothingAfterARestart", "0:before_effect", {}, ["effect_altered"]),
        ("PaysNothingAfterARestart", "0:after_effect", {}, ["effect_altered", "key_reused"]),
        ("PaysWithNoise", "0:saving:history.json#1", {}, []),
        ("CountsItsTries", "0:after_effect", {"ignore": ["attempt"]}, []),
        ("PayPal", "0:after_effect", {"times": 2}, ["effect_count", "effect_repeated"]),
        ("PayPal", "0:after_effect", {"times": 2, "key": "paypal-request-id"}, []),
        ("PayPal", "0:after_effect", {"repeatable": True}, []),
    ],
)
def test_an_effect_is_judged_by_what_it_says(cli, agent, at, rule, found):
    done = crashtest(cli, agent, "--at", at, code=int(bool(found)), effects={"refund": rule})
    assert codes(done.json["points"][0]["findings"]) == found
    assert ("In cents, it was 100 and is now 0." in done.err) == ("effect_altered" in found)


@pytest.mark.slow
def test_two_refunds_under_one_key_fail_with_no_kill(cli):
    result = crashtest(cli, "OneKeyForAll", code=1).json
    assert codes(result["unharmed"]["findings"]) == ["key_reused"]
    assert "In order, it was 7 and is now 8." in result["error"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "found"), [("SkipsKnownOrders", ["state_leaked"]), ("SkipsItsOwnOrders", [])]
)
def test_state_that_outlasts_a_run_is_found(cli, agent, found):
    result = crashtest(cli, agent, "--at", "0:waiting", code=len(found)).json
    assert codes(result["findings"]) == found


@pytest.mark.slow
def test_a_test_that_saw_nothing_fails_in_every_form(cli):
    files = ["--junit", "out.xml", "--report", "out.html", "--delay", 0, "--jobs", 2]
    done = crashtest(cli, "Unseen", *files, code=1, steps=REFUNDS[:1])
    unseen = ["effects_unseen", "saves_unseen"]
    assert codes(done.json["findings"]) == unseen
    assert all(point["ok"] for point in done.json["points"])
    suite = ElementTree.parse(cli.folder / "out.xml").find("testsuite")
    assert [failure.get("message") for failure in suite.iter("failure")] == unseen
    assert (suite.get("tests"), suite.get("failures")) == ("8", "2")
    for code in unseen:
        assert f"test FAILED: {code}" in done.err
        assert code in (cli.folder / "out.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "options"),
    [(["--allow", "effects_unseen"], {}), (["--verify", "true"], {}), ([], {"effects": {}})],
)
def test_it_can_be_told_that_there_is_nothing_to_see(cli, flags, options):
    result = crashtest(cli, "Unseen", "--at", "0:waiting", *flags, code=0, **options).json
    assert ("No effect was seen" in str(result["warnings"])) == ("--allow" in flags)


@pytest.mark.slow
def test_alike_conversations_that_both_start_over_have_lost_their_history(cli):
    options = {"advance": "history", "effects": {}}
    done = crashtest(cli, "TwoAlikeThatForget", "--at", "2:waiting", code=1, **options)
    assert "messages_lost" in codes(done.json["points"][0]["findings"])


# Comparing, on runs that are made up


def run_with(*bodies, second=0, name="pay", own=(), **facts):
    """A run that begins that many seconds after noon, and takes two."""
    start, end = (f"2030-01-01T12:{s // 60:02}:{s % 60:02}Z" for s in (second, second + 2))
    effect = {"event": "effect", "call": 0, "name": name, "key": None} | facts
    texts = [body if isinstance(body, str) else json.dumps(body) for body in bodies]
    events = [effect | {"text": text} for text in texts]
    mark = {"at": start, "event": "crashtest", "own": list(own)}
    return Run([], [mark, *events, {"at": end, "event": "outcome"}])


NOON = 1893499200


@pytest.mark.parametrize(
    ("first", "second", "harmed", "is_altered"),
    [
        ({"a": {"b": [1, 2]}}, None, {"a": {"b": [1, 3]}}, True),
        ({"a": [1, 2]}, None, {"a": [1, 2, 2]}, True),
        ({"a": 1, "b": 2}, None, {"a": 1}, True),
        ({"a": 1}, None, {"a": "1"}, True),
        ({"a": 1}, None, {"a": 1, "retried": True}, False),
        ({"a": 1, "id": "x"}, {"a": 1, "id": "y"}, {"a": 1, "id": "z"}, False),
        ({"a": 1, "id": "x"}, {"a": 1, "id": "y"}, {"a": 2, "id": "z"}, True),
        ({"a": [1, 2, 3]}, {"a": [1, 3, 2]}, {"a": [3, 2, 1]}, False),
        ([{"id": 1, "a": 5}], [{"id": 2, "a": 5}], [{"id": 3, "a": 0}], True),
        ("id x\npay 5", "id y\npay 5", "id z\npay 5", False),
        ("id x\npay 5", "id y\npay 5", "id z\npay 0", True),
        ({"at": NOON}, None, {"at": NOON + 91}, False),
        ({"at": NOON * 1000}, None, {"at": (NOON + 91) * 1000}, False),
        ({"at": "2030-01-31T12:00:01Z"}, None, {"at": "2030-01-31T12:01:31Z"}, False),
        ("pay 5 at 12:00", None, "pay 5 at 12:01", False),
        ("pay 5 at 12:00", None, "pay 0 at 12:01", True),
        ({"at": "2030-01-01T12:00:00Z"}, None, {"at": "2030-01-01T13:00:00Z"}, True),
        ({"on": "2030-01-01"}, None, {"on": "2030-01-02"}, True),
        ({"order": NOON}, None, {"order": NOON + 1}, True),
    ],
)
def test_only_noise_may_differ(first, second, harmed, is_altered):
    usual = UsualEffects(run_with(first), run_with(second or first))
    found = codes(usual.findings(run_with(harmed, second=90)))
    assert found == ["effect_altered"] * is_altered


@pytest.mark.parametrize("change", [{"query": "cents=0"}, {"method": "DELETE"}])
def test_the_query_and_the_method_are_compared_too(change):
    usual = UsualEffects(run_with("", query="cents=5"), run_with("", query="cents=5"))
    assert codes(usual.findings(run_with("", **{"query": "cents=5"} | change))) == [
        "effect_altered"
    ]


def test_effects_that_race_are_paired_by_what_they_say():
    one, two = {"order": 1}, {"order": 2}
    usual = UsualEffects(run_with(one, two), run_with(two, one))
    assert codes(usual.findings(run_with(two, one))) == []
    assert codes(usual.findings(run_with(one, {"order": 9}))) == ["effect_altered"]
    assert codes(usual.findings(run_with(one, one))) == ["effect_repeated"]


def test_each_effect_of_the_second_run_is_the_twin_of_only_one():
    def run(*tries):
        return run_with(*({"try": each} for each in tries))

    assert codes(UsualEffects(run(1, 1), run(1, 2)).findings(run(1, 3))) == []


def test_a_changed_text_is_quoted_from_where_it_differs():
    def run(last):
        return run_with({"note": "word " * 50 + last})

    [found] = UsualEffects(run("paid"), run("paid")).findings(run("owed"))
    assert "word paid' and is now" in found["message"]


def test_a_repeat_cannot_stand_in_for_another_effect():
    def run(*orders):
        return run_with(*({"order": order} for order in orders), repeatable=True)

    usual = UsualEffects(run(1, 2), run(1, 2, 2))
    assert [len(list(usual.shortfalls(run(*o)))) for o in ([1, 1, 2], [1, 1])] == [0, 1]


def test_only_a_repeatable_effect_of_the_unharmed_runs_may_come_more_often():
    def run(times, name="beat"):
        return run_with(*[{}] * times, name=name, repeatable=True)

    usual = UsualEffects(run(1), run(1))
    assert codes(usual.findings(run(3))) == []
    assert codes(usual.findings(run(1, "new"))) == ["effect_repeated"]


def test_effects_with_no_key_reuse_none():
    def run():
        return run_with({"order": 1}, {"order": 2})

    assert codes(UsualEffects(run(), run()).reused_keys(run())) == []


def test_a_field_that_is_noise_in_one_request_may_differ_under_a_key():
    def run(second):
        return run_with({"trace": 0}, {"trace": second}, key="k")

    assert codes(UsualEffects(run(1), run(2)).reused_keys(run(3))) == []


def test_a_request_that_a_backend_refused_is_no_effect():
    assert run_with({}, event="refusal").effects == []


def test_a_key_that_a_backend_refused_is_free_again():
    def run():
        mark, first, second, outcome = run_with({"cents": 0}, {"cents": 50}, key="k").events
        return Run([], [mark, first | {"event": "refusal"}, second, outcome])

    assert codes(UsualEffects(run(), run()).reused_keys(run())) == []


def test_an_effect_that_the_second_run_has_less_often_is_compared_all_the_same():
    usual = UsualEffects(run_with({"a": 1}, {"a": 1}), run_with({"a": 1}))
    assert codes(usual.findings(run_with({"a": 2}))) == ["effect_altered"]


def test_the_effects_of_setup_and_teardown_are_not_the_agents():
    mark, effect, outcome = run_with({}).events
    other = {"event": "start", "call": 0}
    assert len(Run([], [other, effect, mark, effect, outcome, effect]).effects) == 1


def test_only_an_effect_that_began_after_the_cancel_is_counted_so():
    mark, effect, outcome = run_with({}).events
    cancel, late = {"event": "cancel", "call": 0}, effect | {"life": 1}
    events = [mark, cancel, effect, late | {"event": "refusal"}, late, outcome]
    assert len(Run([], events).effects_after_cancel) == 1


def test_a_key_is_reused_also_by_a_body_that_only_says_more():
    def run():
        return run_with({"order": 1}, {"order": 1, "cents": 50}, key="k")

    assert codes(UsualEffects(run(), run()).reused_keys(run())) == ["key_reused"]


def test_a_name_may_hold_a_services_id_and_the_runs():
    def run(number):
        own = f"run_{'abc'[number]}"
        return run_with({"for": own}, name=f"{own}/pi_{number}/confirm", own=[own])

    usual = UsualEffects(run(0), run(1))
    assert [*usual.leaks(), *usual.findings(run(2)), *usual.shortfalls(run(2))] == []


def run_of(names):
    """Its effects have those names, and no body."""
    mark, outcome = run_with().events
    return Run([], [mark, *(run_with("", name=name).events[1] for name in names.split()), outcome])


@pytest.mark.parametrize(
    ("first", "second", "harmed", "found"),
    [
        ("a/1/pay b/1/go b/2/go", "a/2/pay b/3/go b/4/go", "a/3/pay b/5/go b/6/go", []),
        ("b/1/go b/2/go", "b/3/go b/4/go", "b/5/go b/5/go", ["effect_repeated"]),
        ("a/100007/re_1", "a/100007/re_2", "a/100007/re_3", []),
        ("a/0/go a/1/go", "a/0/go a/2/go", "a/3/go a/4/go", ["effect_repeated"] * 2),
        ("a/100007/re_1", "a/100007/re_2", "a/999/re_3", ["effect_repeated"]),
    ],
)
def test_only_the_new_ids_in_a_name_may_differ(first, second, harmed, found):
    usual = UsualEffects(run_of(first), run_of(second))
    assert codes([*usual.leaks(), *usual.findings(run_of(harmed))]) == found


@pytest.mark.parametrize("order", [1000000007, 2125550100, 1234567890123])
def test_a_long_number_is_not_taken_for_a_time(order):
    def run():
        return run_with({"order": order}, {"order": order + 1}, key="k")

    assert codes(UsualEffects(run(), run()).reused_keys(run())) == ["key_reused"]


@pytest.mark.slow
def test_a_heartbeat_does_not_take_the_point_of_another_effect(cli):
    options = {"steps": REFUNDS[:1], "effects": {"alive": {"repeatable": True}}}
    result = crashtest(cli, "BeatsAndPaysTwice", "--saves", 0, "--delay", 0, code=1, **options).json
    failed = {point["at"]: codes(point["findings"]) for point in result["points"]}
    assert failed["0:after_effect:4"] == ["effect_repeated"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "found"), [("MovesTheDeadline", ["messages_lost"]), ("TellsTheTime", [])]
)
def test_a_date_in_the_task_may_only_move_with_the_clock(cli, agent, found):
    result = crashtest(cli, agent, "--at", "1:waiting", code=len(found)).json
    assert codes(result["points"][0]["findings"]) == found


# Around each run

NOTE = 'echo {} $LLMSTUB_RUN_ID >> runs; "$LLMSTUB_BIN" effect seed'


@pytest.mark.slow
def test_each_run_has_an_id_of_its_own_from_setup_to_teardown(cli):
    hooks = ["--setup", NOTE.format("up"), "--teardown", NOTE.format("down") + "; exit 4"]
    command = ["sh", "-c", 'echo agent $LLMSTUB_RUN_ID >> runs; exec "$@"', "sh", *AGENT, "Pays"]
    steps = ["--step", "tool:refund", "--step", "reply:Done.", "--at", "0:before_effect"]
    result = cli.inline("crashtest", *steps, *hooks, "--", *command).json
    runs = {}
    for what, run_id in map(str.split, (cli.folder / "runs").read_text().splitlines()):
        assert run_id.isidentifier()
        runs.setdefault(run_id, []).append(what)
    assert list(map(" ".join, runs.values())) == ["up agent down"] * 2 + ["up agent agent down"]
    assert result["warnings"] == ['--teardown exited with code 4. {"ok": true}']


@pytest.mark.slow
def test_a_failing_setup_gives_no_verdict_and_is_torn_down(cli):
    hooks = ["--setup", "echo no login at postgresql://a:hunter2@db; exit 5"]
    done = cli.inline("crashtest", *hooks, "--teardown", "touch down", "--", "touch", "ran", code=3)
    assert "--setup exited with code 5. no login at postgresql://[redacted]@db" in done.err
    assert "points" not in done.json
    assert [(cli.folder / name).exists() for name in ("ran", "down")] == [False, True]


@pytest.mark.slow
def test_an_interrupted_test_is_torn_down(cli):
    hang = ["sh", "-c", "touch began; sleep 300"]
    process = cli.start("crashtest", "--teardown", "touch down", "--", *hang)
    until((cli.folder / "began").exists)
    process.send_signal(signal.SIGINT)
    process.wait()
    assert (cli.folder / "down").exists()


@pytest.mark.slow
def test_a_timeout_quotes_the_last_output(cli):
    command = ["sh", "-c", "echo waiting for the lock; sleep 300"]
    result = cli.inline("crashtest", "--timeout", 1, "--saves", 0, "--", *command, code=1).json
    assert "did not end within 1 s. waiting for the lock" in result["error"]


@pytest.mark.slow
def test_a_worker_with_no_port_that_dies_is_not_waited_for(cli):
    result = cli.inline(
        "crashtest", "--service", "echo no queue; exit 3", "--", "sleep", 300, code=1
    ).json
    assert "The service exited with code 3. no queue" in result["error"]
    flags = ["--service", "true", "--timeout", 1, "--saves", 0]
    result = cli.inline("crashtest", *flags, "--", "sleep", 300, code=1).json
    assert "The service exited with code 0, and the command did not end" in result["error"]
