"""A script's `effects`: the answers that tools get, and how often each must happen."""

import sys

import pytest
from helpers import chat, send

from llmstub import ScriptError

EFFECTS = {
    "*": {"key": "X-Request"},
    "v1/refunds": {"body": {"id": "re_1"}, "status": 201, "headers": {"X-Id": 7}},
    "GET /v1/refunds": {"body": {"data": []}},
    "v1/search": {"read": True, "body": "<none/>"},
    "v1/cards/*": {"status": 402},
    "v1/orders": {"key": "order"},
}


def test_the_script_answers_effects_and_reads(stub):
    server = stub("reply:a", effects=EFFECTS)
    url = f"{server.url}/_effects/v1"
    made = send(f"{url}/refunds", {"order": 7})
    assert (made.status, made.json, made.headers["x-id"]) == (201, {"id": "re_1"}, "7")
    assert send(f"{url}/refunds?limit=1").json == {"data": []}
    assert send(f"{url}/search", {}).body == b"<none/>"
    assert send(f"{url}/cards/1", {})[0] == 402
    assert send(f"{url}/other").json == {"ok": True}
    assert [(effect.name, effect.body) for effect in server.effects] == [
        ("v1/refunds", {"order": 7})
    ]


@pytest.mark.parametrize(
    ("name", "headers", "key"),
    [
        ("v1/refunds", {"x-request": "a"}, "a"),
        ("v1/refunds", {"X-Idempotency-Key": "b"}, "b"),
        ("v1/orders", {"x-request": "a"}, "7"),
    ],
)
def test_a_key_is_a_header_or_a_field(stub, name, headers, key):
    server = stub("reply:a", effects=EFFECTS)
    for _ in range(2):
        send(f"{server.url}/_effects/{name}", {"order": 7}, headers=headers)
    assert [effect.key for effect in server.effects] == [key]


@pytest.mark.parametrize(("times", "happens"), [(1, 0), (1, 1), (1, 2), (0, 0), (0, 1)])
def test_times_is_exact(stub, cli, times, happens):
    server = stub("reply:a", effects={"orders/*": {"times": times}})
    chat(server)
    for number in range(happens):
        send(f"{server.url}/_effects/orders/{number}", {})
    is_met = times == happens
    done = cli.inline("sink", "check", code=int(not is_met))
    assert [each["code"] for each in done.json["problems"]] == ["effect_count"] * (not is_met)


@pytest.mark.parametrize(("again", "expected"), [({}, 0), ({"pay": {"times": 1}}, None)])
def test_a_swap_ends_a_count_unless_the_next_script_has_it_too(stub, cli, again, expected):
    server = stub("reply:a", effects={"pay": {"times": 1}})
    chat(server)
    server.load("reply:b", effects=again)
    chat(server)
    send(f"{server.url}/_effects/pay", {})
    done = cli.inline("sink", "check", code=int(expected is not None))
    assert ("'pay' happened 0 times" in done.out) == (expected is not None)


def test_a_count_lasts_through_a_restart_of_the_stub(cli):
    cli.write("s.yaml", "steps: [reply:a]\neffects:\n  pay: {times: 1}\n  mail:\n")
    for flag in ("--fresh", "--resume"):
        server = cli.serve("--script", "s.yaml", flag)
        chat(server)
        send(f"{server.url}/_effects/pay", {})
        cli("stop")
    assert "happened 2 times" in cli.inline("sink", "check", code=1).out


def test_the_fixture_fails_a_test_whose_effect_never_came(pytester):
    pytester.makepyfile("""
        from helpers import chat

        def test_it(llmstub):
            llmstub.load("reply:a", effects={"pay": {"times": 1}})
            chat(llmstub)

        def test_waived(llmstub):
            llmstub.load("reply:a", effects={"pay": {"times": 1}}, allow=["effect_count"])
            chat(llmstub)
    """)
    run = pytester.runpytest_inprocess()
    run.assert_outcomes(passed=1, failed=1)
    run.stdout.fnmatch_lines(["*effect_count: The effect 'pay' happened 0 times*"])


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ({"pay": {"time": 1}}, "effect 'pay', key 'time': there is no such key.\nDid you mean"),
        ({"pay": {"times": -1}}, "effect 'pay', key 'times'"),
        ({"GET pay": {"times": 1}}, "it does nothing for a read"),
        ({"pay": {"times": 1, "repeatable": True}}, "it contradicts repeatable"),
        ({"https://shop.test/pay": {}}, "no host and no query"),
        ({"pay": {"headers": {"content-length": 1}}}, "the server sets it"),
        (["pay"], "it must be a mapping"),
    ],
)
def test_a_mistake_is_named(stub, rule, words):
    with pytest.raises(ScriptError, match=words):
        stub("reply:a", effects=rule)


PAY = "import os, urllib.request as r; r.urlopen(os.environ['PAY'] + '/refund', b'{}')"


def test_a_backend_with_no_url_is_the_effects_url(cli):
    flags = ["--name", "r", "--allow-empty", "--backend", "PAY", "--step", "reply:a"]
    cli("run", *flags, "--", sys.executable, "-c", PAY)
    assert "effect refund" in cli.inline("sink", "show", "--name", "r").out
    assert "never used the backend PAY" in cli("run", *flags, "--", "true", code=2).err


@pytest.mark.parametrize(
    ("backend", "words"),
    [
        ("DB=mysql://me:hunter2@db/x", "cannot stand in front of that kind of URL"),
        ("DB=", "cannot stand in front of that kind of URL"),
        ("DB=rediss://:hunter2@db", "through TLS"),
        ("redis://:hunter2@db", "must begin with the name of a variable"),
        ("OPENAI_BASE_URL", "sets that variable itself"),
    ],
)
def test_a_backend_that_cannot_be_is_refused_without_its_password(cli, backend, words):
    done = cli.inline("run", "--backend", backend, "--", "true", code=2)
    assert words in done.err
    assert "hunter2" not in done.err + done.out
