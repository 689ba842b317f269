"""Answers are as untidy as the providers', so that a client's bug shows."""

import pytest
from helpers import codes, send, user
from sdks import each_dialect, simplest

from llmstub import reply, tool

CLAUDE = {"model": "m", "max_tokens": 99, "messages": [user("hi")]}
CONTENTS = {"contents": [{"parts": [{"text": "hi"}]}]}


def claude(stub, **more):
    return send(f"{stub.url}/v1/messages", CLAUDE | more)


def gemini(stub, model="gemini-3-flash", stream=False):
    method = "streamGenerateContent?alt=sse" if stream else "generateContent"
    return send(f"{stub.url}/v1beta/models/{model}:{method}", CONTENTS)


def responses(stub, **more):
    return send(f"{stub.url}/v1/responses", {"model": "m", "input": "hi", **more})


def test_a_messages_stream_has_a_ping_and_starts_each_call_with_an_empty_delta(shared):
    shared.load({"tools": [tool("f"), tool("f", {"a": 1})]})
    events = claude(shared, stream=True).events
    assert events[2] == {"type": "ping"}
    deltas = [event for event in events if event["type"] == "content_block_delta"]
    pieces = [(event["index"], event["delta"]["partial_json"]) for event in deltas]
    assert pieces == [(0, ""), (1, ""), (1, '{"a":1}')]


@pytest.mark.parametrize("reason", ["pause_turn", "stop_sequence", "model_context_window_exceeded"])
def test_messages_has_further_stop_reasons(shared, reason):
    shared.load(reply("a", finish_reason=reason))
    ending = {"stop_reason": reason, "stop_sequence": "END" if reason == "stop_sequence" else None}
    assert ending.items() <= claude(shared, stop_sequences=["END"]).json.items()
    assert claude(shared, stop_sequences=["END"], stream=True).events[-2]["delta"] == ending
    assert shared.requests[-1].warnings == []


def test_a_dialect_without_such_a_reason_sends_the_nearest_and_says_if_that_is_another(shared):
    seen = []
    for reason in ("model_context_window_exceeded", "pause_turn"):
        shared.load(reply("a", finish_reason=reason))
        seen.append((responses(shared).json["status"], codes(shared.requests[-1].warnings)))
    assert seen == [("incomplete", []), ("completed", ["step_not_applicable"])]


@pytest.mark.parametrize(
    ("model", "keys"),
    [
        ("gemini-2.0-flash", [(False, False), (False, False)]),
        ("gemini-2.5-pro", [(False, True), (False, False)]),
        ("gemini-3-flash-preview", [(True, True), (True, False)]),
    ],
)
def test_which_gemini_calls_have_an_id_and_a_signature(shared, model, keys):
    shared.load({"tools": [tool("f"), tool("g")]})
    parts = gemini(shared, model).json["candidates"][0]["content"]["parts"]
    assert [("id" in part["functionCall"], "thoughtSignature" in part) for part in parts] == keys


def test_a_gemini_stream_has_crlf_and_usage_in_every_chunk(shared):
    shared.load("reply:a b")
    answer = gemini(shared, stream=True)
    assert answer.body.count(b"\r\n") == answer.body.count(b"\n") == 6
    assert [chunk["usageMetadata"]["totalTokenCount"] for chunk in answer.events] == [10, 10, 15]


@pytest.mark.parametrize(
    ("step", "content", "reason"),
    [
        ({"finish_reason": "length"}, {"role": "model"}, "MAX_TOKENS"),
        ({"finish_reason": "content_filter"}, {}, "SAFETY"),
        ({"finish_reason": "malformed_function_call"}, {}, "MALFORMED_FUNCTION_CALL"),
        (reply("", quirks=["no_parts"]), {"role": "model"}, "STOP"),
    ],
)
def test_a_gemini_answer_can_have_no_parts(shared, step, content, reason):
    shared.load(step)
    candidates = [{"content": content, "finishReason": reason, "index": 0}]
    assert gemini(shared).json["candidates"] == candidates
    assert [chunk["candidates"] for chunk in gemini(shared, stream=True).events] == [candidates]
    assert shared.requests[-2].warnings == []


def test_a_blocked_gemini_prompt_has_no_candidates(shared):
    shared.load(reply("", quirks=["no_candidates"]))
    answer = gemini(shared).json
    assert "candidates" not in answer and answer["promptFeedback"] == {"blockReason": "SAFETY"}


def test_geminis_two_quota_errors_have_the_same_words(shared):
    shared.load("error:rate_limit", "error:insufficient_quota")
    minute, day = gemini(shared).json["error"], gemini(shared).json["error"]
    assert minute["message"] == day["message"]
    assert "PerMinute" in str(minute["details"]) and "RetryInfo" in str(minute["details"])
    assert "PerDay" in str(day["details"])


def test_a_response_has_no_usage_until_it_is_done_and_its_messages_have_a_phase(shared):
    shared.load(tool("f", reasoning="Hm.", reply="Looking."), "reply:Done.")
    first, *_, last = (event.get("response") for event in responses(shared, stream=True).events)
    assert (first["usage"], first["completed_at"]) == (None, None)
    assert last["usage"] and last["completed_at"] and last["output"][0]["encrypted_content"]
    assert last["output"][1]["phase"] == "commentary"
    assert responses(shared).json["output"][0]["phase"] == "final_answer"


def test_reasoning_has_other_encrypted_content_when_it_begins_than_when_it_is_done(shared):
    shared.load(reply("a", reasoning="Hm."))
    items = [event["item"] for event in responses(shared, stream=True).events if "item" in event]
    assert items[0]["encrypted_content"] != items[1]["encrypted_content"]


def test_long_scripted_call_ids_make_no_long_id_and_are_still_followed(shared):
    call_ids = ["a" * 60, "b" * 60]
    step = {"reasoning": "Hm.", "tools": [tool("f", id=call_id) for call_id in call_ids]}
    shared.load(step, "reply:a", context_window=10**6, allow=["tool_not_offered"])
    first = responses(shared).json
    assert max(len(item["id"]) for item in [first, *first["output"]]) <= 64
    results = [{"type": "function_call_output", "call_id": id, "output": "x"} for id in call_ids]
    references = [{"type": "item_reference", "id": item["id"]} for item in first["output"]]
    found = []
    for given in (results[::-1], results[:1]):
        responses(shared, input=given, previous_response_id=first["id"])
        responses(shared, input=references + given)
        found += [codes(request.problems) for request in shared.requests[-2:]]
    assert found == [[], [], ["tool_call_unanswered"], ["tool_call_unanswered"]]


@pytest.mark.parametrize("route", ["input_tokens", "compact"])
def test_counting_and_compacting_need_no_input(shared, route):
    shared.load("reply:a", strict=True)
    assert send(f"{shared.url}/v1/responses/{route}", {"model": "m"}).status == 200


LIMITS = {
    "chat": lambda most, stop: {"max_completion_tokens": most, "stop": stop},
    "responses": lambda most, stop: {"max_output_tokens": most},
    "anthropic": lambda most, stop: {"max_tokens": most, "stop_sequences": [stop]},
    "gemini": lambda most, stop: {
        "generationConfig": {"maxOutputTokens": most, "stopSequences": [stop]}
    },
    "interactions": lambda most, stop: {
        "generation_config": {"max_output_tokens": most, "stop_sequences": [stop]}
    },
}


@each_dialect
def test_a_step_past_max_tokens_or_a_stop_sequence_is_impossible(shared, dialect):
    def warnings(step, most=20, stop="END"):
        shared.load(step)
        path, body = simplest(dialect)[:2]
        send(shared.url + path, body | LIMITS[dialect](most, stop))
        return codes(shared.requests[-1].warnings)

    assert warnings(reply("word " * 21)) == ["answer_impossible"]
    assert warnings(reply("word " * 20)) == []
    assert warnings(reply("word " * 21, finish_reason="length")) == []
    assert warnings("auto", stop=".") == []
    if dialect != "responses":
        assert warnings(reply("The END.")) == ["answer_impossible"]
        assert warnings("auto", most=1) == []
