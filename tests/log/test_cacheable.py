"""`sink diff --expect-cacheable` and `Diff.expect_cacheable`."""

import pytest
from helpers import assistant, calling, chat, offering, result, send, user

MARK = {"cache_control": {"type": "ephemeral"}}
TOOLS = offering("f", "g")
HISTORY = [
    {"role": "system", "content": "It is 10:00."},
    user("a"),
    calling("x", arguments='{"n":1}'),
    result("x"),
]
MORE = [assistant("b"), user("c")]


def replaced(index, message):
    return [*HISTORY[:index], message, *HISTORY[index + 1 :], *MORE]


@pytest.mark.parametrize(
    ("messages", "more", "words"),
    [
        (HISTORY + MORE, {"tools": TOOLS[::-1]}, "tools were reordered (g, f)"),
        (HISTORY + MORE, {"tools": TOOLS[:1]}, "tools were removed (g)"),
        (HISTORY + MORE, {"model": "n"}, "the model went from 'm' to 'n'"),
        (replaced(0, {"role": "system", "content": "It is 10:01."}), {"tools": []}, "tools were"),
        (
            replaced(0, {"role": "system", "content": "It is 10:01."}),
            {},
            "the system prompt went from 'It is 10:00.' to",
        ),
        (HISTORY[1:] + MORE, {}, "the system prompt has given its place"),
        (replaced(2, calling("x", arguments='{"n": 1}')), {}, "message 2 went from"),
        (replaced(3, result("x", "[cleared]")), {}, "message 3 went from 'done' to '[cleared]'"),
    ],
)
def test_the_first_difference_that_spoils_the_cache_is_named(cli, stub, messages, more, words):
    server = stub("reply:b")
    chat(server, *HISTORY, tools=TOOLS)
    chat(server, *messages, **{"tools": TOOLS, **more})
    assert words in cli.inline("sink", "diff", "--expect-cacheable", code=1).err
    with pytest.raises(AssertionError, match="Call 1 cannot use all that call 0 cached"):
        server.diff().expect_cacheable()


def test_moved_marks_deferred_tools_other_parameters_and_another_question_do_not(cli, stub):
    url = f"{stub('reply:b').url}/v1/messages"
    tool, text = {"name": "f", "input_schema": {"type": "object"}}, {"type": "text", "text": "a"}
    body = {"model": "m", "max_tokens": 9, "system": "s"}
    send(url, body | {"tools": [tool | MARK], "messages": [user([text | MARK])]})
    deferred = tool | {"name": "g", "defer_loading": True}
    send(url, body | {"tools": [tool, deferred], "messages": [user("a"), *MORE], "max_tokens": 8})
    send(url, body | {"tools": [tool], "messages": [user("another question")]})
    cli.inline("sink", "diff", "--all", "--expect-cacheable")


def test_a_held_history_counts_only_if_the_call_goes_on_from_the_one_before(stub):
    server = stub("reply:b")
    url, body = f"{server.url}/v1/responses", {"model": "m", "instructions": "s", "input": "a"}
    previous = {"previous_response_id": send(url, body).json["id"]}
    for more in (previous, previous | {"instructions": "t"}, {"conversation": "c"}):
        send(url, body | more)
    server.diff(0, 1).expect_cacheable()
    for call, words in ((2, "the system prompt"), (3, "left with the provider")):
        with pytest.raises(AssertionError, match=words):
            server.diff(0, call).expect_cacheable()


def test_a_held_history_is_spoilt_by_a_call_that_skips_a_turn_or_sends_it_anew(stub):
    server = stub("reply:b")
    url, body = f"{server.url}/v1/responses", {"model": "m", "input": "a"}
    for _ in range(3):
        body["previous_response_id"] = send(url, body).json["id"]
    send(url, {"model": "m", "input": [user("a"), *MORE]})
    for a, b in ((0, 2), (1, 3)):
        with pytest.raises(AssertionError, match="left with the provider"):
            server.diff(a, b).expect_cacheable()


def test_a_history_that_ends_sooner_names_the_message_that_is_gone(stub):
    server = stub("reply:b")
    chat(server, "a", *MORE, *MORE), chat(server, "a", *MORE)
    with pytest.raises(AssertionError, match="message 3 is gone"):
        server.diff(0, 1).expect_cacheable()


EXAMPLES = [{"role": "system", "content": "s"}, user("example"), assistant("its answer")]


@pytest.mark.parametrize("start", [EXAMPLES, [user("the same context")]])
def test_conversations_that_begin_alike_do_not_spoil_each_other(cli, stub, start):
    server = stub("reply:b")
    for more in ([], MORE):
        for question in ("one", "two"):
            chat(server, *start, question, *more)
    cli.inline("sink", "diff", "--all", "--expect-cacheable")


def test_held_histories_that_interleave_and_hold_the_system_message_do_not(cli, stub):
    url = f"{stub('reply:b').url}/v1/responses"
    system = {"role": "system", "content": "s"}
    ids = [send(url, {"model": "m", "input": [system, user(text)]}).json["id"] for text in "ab"]
    for previous in ids:
        send(url, {"model": "m", "input": "more", "previous_response_id": previous})
    send(url, {"model": "m", "input": [system, user("another question")]})
    cli.inline("sink", "diff", "--all", "--expect-cacheable")
    assert "lost" not in cli.inline("sink", "show").out


def test_a_call_of_a_sub_agent_in_between_hides_no_change(cli, stub):
    server = stub("reply:b", agents={"sub": {"when": {"contains": "sub"}, "steps": ["reply:s"]}})
    for system, more in (("main", []), ("sub", []), ("main, changed", MORE)):
        chat(server, {"role": "system", "content": system}, "a", *more)
    failed = cli.inline("sink", "diff", "--all", "--expect-cacheable", code=1)
    assert "Call 2 cannot use all that call 0 cached: the system prompt" in failed.err


@pytest.mark.parametrize("later", [[], MORE], ids=["anew", "going on"])
def test_a_call_that_a_rule_failed_hides_no_change(cli, stub, later):
    rule = {"when": {"contains": "changed"}, "times": 1, "error": "rate_limit"}
    server = stub("reply:b", rules=[rule])
    for system, more in (("main", []), ("main, changed", later), ("main, changed", later)):
        chat(server, {"role": "system", "content": system}, "a", *more)
    failed = cli.inline("sink", "diff", "--all", "--expect-cacheable", code=1)
    assert "Call 2 cannot use all that call 0 cached: the system prompt" in failed.err


@pytest.mark.parametrize("retry_goes_to", ["a rule", "an agent"])
def test_another_callers_failed_call_spoils_nothing(cli, stub, retry_goes_to):
    other = {"when": {"contains": "other"}}
    rules, agents = [other | {"times": 1, "error": "rate_limit"}], {}
    if retry_goes_to == "a rule":
        rules.append(other | {"reply": "t"})
    else:
        agents["sub"] = other | {"steps": ["reply:t"]}
    server = stub("reply:b", rules=rules, agents=agents)
    for system, more in (("main", []), ("other", []), ("other", []), ("main", MORE)):
        chat(server, {"role": "system", "content": system}, f"for {system}", *more)
    cli.inline("sink", "diff", "--all", "--expect-cacheable")
