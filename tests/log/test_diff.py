"""`sink diff` and `Stub.diff`."""

import pytest
from helpers import assistant, calling, chat, offering, result, send, user
from hypothesis import given
from hypothesis import strategies as st

SYSTEM = {"role": "system", "content": "Be brief."}
PARTS = user([{"type": "text", "text": "a", "cache_control": {"type": "ephemeral"}}])
SAID = assistant("ok")
CALL = [calling("1", arguments='{"a":1,"b":2}'), result("1", "r")]


def summary(diff):
    lists = {key: getattr(diff, key) for key in ("added", "lost", "duplicated")}
    lists["changed"] = [new for _, new in diff.changed]
    return {key: [m.text for m in messages] for key, messages in lists.items() if messages}


@pytest.mark.parametrize(
    ("before", "after", "changes", "is_prefix"),
    [
        (["a"], ["a", *CALL], {"added": ["", "r"]}, True),
        (["a", *CALL], [PARTS, calling("1", arguments='{"b": 2, "a": 1}'), CALL[1]], {}, True),
        (["a", *CALL], ["a"], {"lost": ["", "r"]}, False),
        (["a", *CALL], ["a", CALL[0], result("1", "cut")], {"changed": ["cut"]}, False),
        (["a"], ["a", "a"], {"duplicated": ["a"]}, True),
        (["a", "a"], ["a", "a", "b"], {"added": ["b"]}, True),
        (["a", *CALL], ["a", *CALL, result("1", "again")], {"duplicated": ["again"]}, True),
        (["a", *CALL], ["a", *CALL, calling("2"), result("2", "r")], {"added": ["", "r"]}, True),
        (["a", "b"], ["b", "a"], {}, False),
        (["a", SAID], ["a", SAID, "b", SAID], {"added": ["b", "ok"]}, True),
        (["a", SAID, "b"], [SAID, "c"], {"lost": ["a"], "changed": ["c"]}, False),
        (
            [calling("1", "2"), result("1", "x"), result("2", "y")],
            [calling("1", "2"), result("2", "cut"), result("3", "z")],
            {"lost": ["x"], "changed": ["cut"], "added": ["z"]},
            False,
        ),
        (["a", "b"], ["a", "a"], {"lost": ["b"], "duplicated": ["a"]}, False),
    ],
)
def test_messages_are_told_apart(shared, before, after, changes, is_prefix):
    chat(shared, *before), chat(shared, *after)
    diff = shared.diff(*shared.requests[-2:])
    assert (summary(diff), diff.is_prefix) == (changes, is_prefix)


def test_every_message_is_accounted_for_once(shared):
    histories = st.lists(
        st.sampled_from([user("a"), user("b"), assistant("c"), *CALL]), min_size=1, max_size=6
    )

    @given(histories, histories)
    def holds(before, after):
        chat(shared, *before), chat(shared, *after)
        diff = shared.diff(*shared.requests[-2:])
        both = len(diff.kept) + len(diff.changed)
        assert both + len(diff.lost) == len(before)
        assert both + len(diff.added) + len(diff.duplicated) == len(after)
        assert diff.is_prefix == (after[: len(before)] == before)

    holds()


def test_the_command_compares_the_last_two_calls_of_the_conversation(cli, stub):
    server = stub("reply:a", rules=[{"when": {"contains": "title"}, "reply": "b"}])
    chat(server, SYSTEM, "task", *CALL, tools=offering("f", "g"), temperature=0)
    assert "not two calls" in cli.inline("sink", "diff", "--expect-prefix", code=1).err
    chat(server, "another conversation")
    chat(server, {**SYSTEM, "content": "Be long."}, "task", "task", tools=offering("f", "h"))
    chat(server, "a title please")
    diff = cli.inline("sink", "diff", "--json").json
    assert (diff["a"], diff["b"], diff["kept"], len(diff["lost"])) == (0, 2, 1, 2)
    assert diff["system"] == {"before": "Be brief.", "after": "Be long."}
    assert diff["tools"] == {"added": ["h"], "removed": ["g"]}
    assert diff["parameters"] == {"temperature": {"before": 0, "after": None}}
    assert (
        "lost 2 messages (assistant: f, tool: 'r')"
        in cli.inline("sink", "diff", "--expect-prefix", code=1).err
    )
    assert (
        "repeats 1 message (user: 'task')"
        in cli.inline("sink", "diff", "--expect-no-duplicates", code=1).err
    )
    cli.inline("sink", "diff", 0, 0, "--expect-prefix", "--expect-no-duplicates")
    assert "no call 9" in cli.inline("sink", "diff", 0, 9, code=2).err


def test_a_history_held_by_the_provider_is_not_called_lost(llmstub):
    url = f"{llmstub.base_url}/responses"
    first = send(url, {"model": "m", "input": "a"}).json
    send(url, {"model": "m", "input": "b", "previous_response_id": first["id"]})
    diff = llmstub.diff()
    assert (summary(diff), diff.partial) == ({"added": ["b"]}, True)
    with pytest.raises(AssertionError, match="Cannot tell"):
        diff.expect_prefix()


def test_two_calls_from_one_response_are_compared_by_their_input(llmstub):
    url = f"{llmstub.base_url}/responses"
    first = send(url, {"model": "m", "input": "a"}).json
    for _ in range(2):
        send(url, {"model": "m", "input": "b", "previous_response_id": first["id"]})
    diff = llmstub.diff(1, 2)
    assert (diff.partial, diff.is_prefix) == (False, True)


def test_calls_from_different_responses_or_from_none_are_not_compared(stub):
    server = stub("reply:a")
    url, body = f"{server.url}/v1/responses", {"model": "m", "input": "b"}
    first = send(url, body).json["id"]
    second = send(url, body | {"previous_response_id": first}).json["id"]
    send(url, body | {"previous_response_id": second})
    send(url, body)
    assert [server.diff(1, b).partial for b in (2, 3)] == [True, True]
    assert summary(server.diff(1, 3)) == {}


def test_a_failure_names_only_what_happened_and_shows_a_text_before_its_calls(stub):
    server = stub()
    chat(server, "a", CALL[0] | {"content": "I look."}, CALL[1]), chat(server, "a")
    with pytest.raises(AssertionError) as caught:
        server.diff(0, 1).expect_prefix()
    assert str(caught.value).endswith(": it lost 2 messages (assistant: 'I look.', tool: 'r').")


def test_a_call_with_no_conversation_cannot_be_compared(cli, stub):
    server = stub()
    chat(server), send(f"{server.url}/v1/chat/completions", b"{")
    assert "holds no conversation" in cli.inline("sink", "diff", 0, 1, code=2).err


def test_all_compares_every_pair(cli, stub):
    server = stub()
    for history in (["a", *CALL], ["a"], ["a", *CALL]):
        chat(server, *history)
    cli.inline("sink", "diff", "--expect-prefix")
    done = cli.inline("sink", "diff", "--all", "--expect-prefix", "--json", code=1)
    assert [diff["is_prefix"] for diff in done.json["diffs"]] == [False, True]


@pytest.mark.parametrize(
    ("after", "reordered"), [("bac", True), ("ca", True), ("ac", False), ("xabc", False)]
)
def test_kept_messages_in_another_order_are_called_reordered(cli, stub, after, reordered):
    server = stub()
    chat(server, *"abc"), chat(server, *after)
    assert server.diff(0, 1).reordered is reordered
    assert cli.inline("sink", "diff", 0, 1, "--json").json["reordered"] is reordered


@pytest.mark.parametrize(
    ("change", "is_an_option"),
    [
        ({"strict": True}, False),
        ({"parameters": {"type": "object", "properties": {"b": {}}}}, False),
        ({"name": "g"}, False),
        ({"extra": {}}, True),
        ({"extra": []}, True),
        ({"extra": "f"}, True),
        ({"strict": False, "description": "It is new.", "extra": None}, False),
        ({"extra": {"type": ["a"], "name": ["b"], "strict": True}}, True),
    ],
)
def test_a_change_of_a_tool_is_told_once(stub, change, is_an_option):
    server = stub("reply:a", strict=False)
    usual = {"name": "f", "parameters": {"type": "object", "properties": {"a": {}}}}
    for function in (usual, usual | change):
        chat(server, tools=[{"type": "function", "function": function}])
    diff = server.diff(0, 1)
    assert ("tool options" in diff.parameters, bool(diff.tools)) == (is_an_option, not is_an_option)
