"""Mistakes that were reported against other mock servers, where no other file tests them.

test_dialects.py has the stream that differs from the plain answer, bodies such as `[]`, and `n`.
"""

from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import assistant, begin, calling, chat, offering, result, send, user
from sdks import call

from llmstub import ScriptError, tool


def test_the_first_chunk_has_a_role_when_reasoning_comes_first(llmstub):
    llmstub.load({"reasoning": "Hm.", "reply": "a"})
    assert chat(llmstub, stream=True).events[0]["choices"][0]["delta"]["role"] == "assistant"


@pytest.mark.parametrize("reason", ["stop", "length", "content_filter", "tool_calls"])
def test_a_stream_has_its_finish_reason(llmstub, reason):
    llmstub.load({"reply": "a", "finish_reason": reason})
    assert chat(llmstub, stream=True).events[-1]["choices"][0]["finish_reason"] == reason


def test_identical_parallel_calls_do_not_merge(llmstub):
    llmstub.load({"tools": [tool("f"), tool("f")]})
    deltas = [
        e["choices"][0]["delta"] for e in chat(llmstub, stream=True, tools=offering("f")).events
    ]
    opened = [d["tool_calls"][0] for d in deltas if "id" in d.get("tool_calls", [{}])[0]]
    assert [c["index"] for c in opened] == [0, 1] and opened[0]["id"] != opened[1]["id"]


def test_a_responses_stream_has_every_event_and_field(llmstub):
    llmstub.load("reply:a")
    events = call(llmstub, "responses", True).events
    assert [event["type"].removeprefix("response.") for event in events] == [
        "created", "in_progress", "output_item.added", "content_part.added", "output_text.delta",
        "output_text.done", "content_part.done", "output_item.done", "completed",
    ]  # fmt: skip
    assert [event["sequence_number"] for event in events] == list(range(9))
    assert {event["item_id"] for event in events[3:7]} == {events[2]["item"]["id"]}


def test_fields_that_providers_always_send_are_there(llmstub):
    choice = chat(llmstub).json["choices"][0]
    assert (
        choice["logprobs"],
        choice["message"]["refusal"],
        choice["message"]["annotations"],
    ) == (None, None, [])


def test_a_list_of_parts_matches_as_the_string_does(llmstub):
    llmstub.load(
        "reply:step",
        rules=[{"when": {"role": "user", "contains": "hello"}, "reply": "rule"}],
    )
    assert [
        chat(llmstub, user(c)).text for c in ("hello", [{"type": "text", "text": "hello"}])
    ] == ["rule"] * 2


def test_latest_skips_an_old_result_and_sees_one_before_a_user_message(llmstub):
    when = {"role": "tool", "latest": True, "contains": "boom"}
    llmstub.load("reply:step", rules=[{"when": when, "reply": "rule"}])
    old = ["go", calling("a"), result("a", "boom")]
    assert chat(llmstub, *old, calling("b"), result("b")).text == "step"
    assert chat(llmstub, *old, "and be brief").text == "rule"


def test_a_turn_split_into_two_messages_counts_once(llmstub):
    llmstub.load("reply:0", "reply:1", "reply:2", advance="turn")
    assert chat(llmstub, "go", assistant("Looking."), calling("a"), result("a")).text == "1"


def test_a_title_request_eats_no_step(llmstub):
    llmstub.load(
        "reply:first",
        "reply:second",
        rules=[{"when": {"has_tools": False}, "reply": "title"}],
    )
    assert [chat(llmstub).text, chat(llmstub, tools=offering("f")).text] == [
        "title",
        "first",
    ]


def test_max_tokens_null_is_answered(llmstub):
    assert chat(llmstub, max_tokens=None).status == 200


def test_a_typo_is_found_when_the_script_loads(llmstub):
    with pytest.raises(ScriptError, match="Did you mean 'reply'"):
        llmstub.load({"repyl": "a"})
    assert chat(llmstub).text == "stub reply"


def test_the_log_has_no_cap_and_holds_malformed_and_abandoned_calls(stub):
    server = stub("hang:300", "reply:a")
    with begin(server):
        server.wait_for()
    send(server.base_url + "/chat/completions", b"{")
    for _ in range(1100):
        chat(server)
    assert [request.call for request in server.requests] == list(range(1102))
    assert (server.wait_for_hangup().call, server.requests[1].raw) == (0, "{")


@pytest.mark.parametrize(
    "script",
    [
        {"steps": ["status:500", "reply:a"]},
        {"steps": ["reply:a"], "rules": [{"status": 500, "times": 1}]},
    ],
)
def test_of_simultaneous_calls_only_one_gets_a_one_time_error(llmstub, script):
    llmstub.load(**script)
    with ThreadPoolExecutor(20) as pool:
        assert sorted(pool.map(lambda _: chat(llmstub).status, range(20))) == [200] * 19 + [500]
