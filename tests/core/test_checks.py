"""Each provider rule: that it fires in the provider's words, and that its neighbour passes."""

import json

import pytest
from helpers import (
    assistant,
    calling,
    chat,
    chat_body,
    codes,
    offering,
    result,
    send,
    user,
)
from sdks import simplest

from llmstub.core.kinds import PROVIDER_CODES

HI = user("hi")
OBJECT = {"type": "object", "properties": {"a": {"type": "string"}}}
CLOSED = {**OBJECT, "additionalProperties": False, "required": ["a"]}
MARKED = {"type": "text", "text": "a", "cache_control": {"type": "ephemeral"}}


def with_schema(schema, **more):
    function = {"name": "f", "parameters": schema, **more}
    return chat_body(tools=[{"type": "function", "function": function}])


def nested(inner):
    return {"type": "object", "properties": {"a": {"anyOf": [inner]}}}


def items(*given, **more):
    return {"model": "m", "input": [HI, *given], **more}


def function_call(call_id, **more):
    return {
        "type": "function_call",
        "call_id": call_id,
        "name": "f",
        "arguments": "{}",
        **more,
    }


def output(call_id):
    return {"type": "function_call_output", "call_id": call_id, "output": "x"}


def claude(*messages, **more):
    return {"model": "m", "max_tokens": 9, "messages": list(messages or [HI]), **more}


def use(id):
    return assistant([{"type": "tool_use", "id": id, "name": "f", "input": {}}])


def used(id, *before):
    return user([*before, {"type": "tool_result", "tool_use_id": id, "content": ""}])


def gemini(*turns):
    parts = {
        "c": {"functionCall": {"name": "f"}},
        "r": {"functionResponse": {"name": "f", "response": {}}},
        "t": {"text": "a"},
    }
    roles = ("model" if "c" in turn else "user" for turn in turns)
    return {
        "contents": [
            {"role": r, "parts": [parts[p] for p in t]} for r, t in zip(roles, turns, strict=True)
        ]
    }


THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": []}
SAID = {"type": "message", "id": "msg_1", "role": "assistant", "content": "a"}

# The code, a request that breaks the rule, its nearest valid one, and words of the refusal.
RULES = {
    "chat": [
        ("tool_call_unanswered", chat_body(HI, calling("a", "b"), result("a"), HI), chat_body(HI, calling("a", "b"), result("b"), result("a"), HI), "did not have response messages: b"),
        ("tool_result_orphaned", chat_body(HI, result("a")), chat_body(HI, calling("a"), result("a", "")), "must be a response to a preceeding message"),
        ("tool_result_orphaned", chat_body(HI, calling("a"), result("a"), result("b")), chat_body(HI, calling("b" * 64), result("b" * 64)), "'tool_call_id' of 'b' not found in 'tool_calls'"),
        ("tool_result_duplicated", chat_body(HI, calling("a"), result("a"), result("a")), chat_body(HI, calling("a"), result("a"), calling("a"), result("a")), "of 'a', in messages[2] and messages[3]."),
        ("messages_empty", {"model": "m", "messages": []}, chat_body(max_tokens=None), "Invalid 'messages': empty array."),
        ("content_empty", chat_body(HI, assistant(None), HI), chat_body(HI, assistant(""), HI), "expected a string, got null."),
        ("tool_calls_empty", chat_body(HI, {**assistant("a"), "tool_calls": []}), chat_body(HI, {**assistant("a"), "tool_calls": None}), "Invalid 'messages[1].tool_calls': empty array."),
        ("too_many_tools", chat_body(tools=offering(*map(str, range(129)))), chat_body(tools=offering(*map(str, range(128)))), "an array with length 129"),
        ("tool_name_invalid", chat_body(tools=offering("a", "b.c")), chat_body(tools=offering("b-c_1")), "Invalid 'tools[1].function.name': string does not match"),
        ("tool_name_invalid", chat_body(tools=offering("a" * 65)), chat_body(tools=offering("a" * 64)), "Invalid 'tools[0].function.name'"),
        ("tool_name_invalid", chat_body(HI, calling("a", name="b c"), result("a")), chat_body(HI, calling("a", name="bc"), result("a")), "'messages[1].tool_calls[0].function.name'"),
        ("tool_choice_without_tools", chat_body(tool_choice="auto"), chat_body(tool_choice="auto", tools=offering("f")), "'tool_choice' is only allowed when 'tools' are specified."),
        ("tool_choice_without_tools", chat_body(parallel_tool_calls=False), chat_body(tools=[]), "'parallel_tool_calls' is only allowed"),
        ("tool_schema_invalid", with_schema(nested({"type": "array"})), with_schema(nested({"type": "array", "items": {}})), "In context=('properties', 'a', 'anyOf', '0'), array schema missing items."),
        ("tool_schema_invalid", with_schema({**OBJECT, "required": ["a"]}, strict=True), with_schema(OBJECT), "'additionalProperties' is required to be supplied and to be false."),
        ("tool_schema_invalid", with_schema({**CLOSED, "required": []}, strict=True), with_schema(CLOSED, strict=True), "every key in properties. Missing 'a'."),
        ("stream_options_without_stream", chat_body(stream_options={}), chat_body(stream_options={}, stream=True), "only allowed when 'stream' is enabled."),
        ("json_mode_unprompted", chat_body(response_format={"type": "json_object"}), chat_body("As JSON", response_format={"type": "json_object"}), "must contain the word 'json'"),
    ],
    "responses": [
        ("tool_call_unanswered", items(function_call("a"), HI), items(function_call("a"), HI, output("a")), "No tool output found for function call a."),
        ("tool_result_orphaned", items(output("a")), items(function_call("a"), output("a"), {"type": "novel"}), "function call output with call_id a."),
        ("reasoning_orphaned", items(THOUGHT, HI), items(THOUGHT, SAID, HI), "Item 'rs_1' of type 'reasoning' was provided without"),
        ("previous_response_unknown", items(previous_response_id="resp_1"), items(previous_response_id=None), "Previous response with id 'resp_1' not found."),
        ("id_duplicated", items(SAID, HI, SAID), items(SAID, HI, {**SAID, "id": "msg_2"}), "Duplicate item found with id msg_1."),
        ("id_invalid", items(function_call("a", id="call_a"), output("a")), items(function_call("a", id="fc_a"), output("a")), "Invalid 'input[1].id': 'call_a'. Expected an ID that begins with 'fc'."),
        ("tool_name_invalid", items(tools=[{"type": "function", "name": "a.b"}]), items(tools=[{"type": "web_search"}]), "Invalid 'tools[0].name'"),
        ("tool_schema_invalid", items(tools=[{"type": "function", "name": "f", "parameters": {"type": "array"}}]), items(tools=[{"type": "function", "name": "f", "parameters": OBJECT}]), "array schema missing items."),
    ],
    "anthropic": [
        ("tool_call_unanswered", claude(HI, use("a"), HI), claude(HI, use("a"), use("b"), used("a"), used("b"), HI), "messages.1: `tool_use` ids were found without `tool_result` blocks immediately after: a."),
        ("tool_call_unanswered", claude(HI, use("a"), used("a", {"type": "text", "text": "x"})), claude(HI, use("a"), used("a")), "immediately after: a."),
        ("tool_result_orphaned", claude(HI, assistant("a"), used("a")), claude(HI, HI, assistant(""), HI), "messages.2.content.0: unexpected `tool_use_id` found in `tool_result` blocks: a."),
        ("id_duplicated", claude(HI, use("a"), used("a"), use("a"), used("a")), claude(HI, use("a"), used("a"), use("b"), used("b")), "messages.3.content.0: `tool_use` ids must be unique"),
        ("id_invalid", claude(HI, use("a:0"), used("a:0")), claude(HI, use("a-0"), used("a-0")), "messages.1.content.0.tool_use.id: String should match pattern"),
        ("content_empty", claude(user([{"type": "text", "text": ""}])), claude(user([{"type": "novel"}])), "text content blocks must be non-empty"),
        ("content_empty", claude(user("")), claude(user(" a")), "messages.0: user messages must have non-empty content"),
        ("tool_name_invalid", claude(tools=[{"name": "a" * 129}]), claude(tools=[{"name": "a" * 128}]), "tools.0.custom.name: String should match pattern '^[a-zA-Z0-9_-]{1,128}$'"),
        ("tool_name_invalid", claude(tools=[{"name": "a"}] * 2), claude(tools=[]), "tools: Tool names must be unique."),
        ("max_tokens_missing", {"model": "m", "messages": [HI]}, claude(max_tokens=0), "max_tokens: Field required"),
        ("too_many_cache_marks", claude(user([MARKED] * 4), system=[MARKED]), claude(user([MARKED] * 4)), "may be provided. Found 5."),
        ("lone_surrogate", claude(user("\ud83d")), claude(user("😀 \\ud83d")), "no low surrogate in string: line 1 column"),
    ],
    "gemini": [
        ("tool_call_unanswered", gemini("t", "cc", "r"), gemini("t", "cc", "rr"), "the number of function response parts is equal"),
        ("tool_call_unanswered", gemini("t", "c", "rr"), gemini("t", "c", "c", "rr"), "the number of function response parts is equal"),
        ("tool_result_orphaned", gemini("t", "r"), gemini("t", "c", "r", "t"), "comes immediately after a function call turn."),
        ("messages_empty", gemini(), gemini("t"), "contents is not specified"),
        ("content_empty", gemini("t", ""), gemini("t", "t"), "contents[1].parts: contents.parts must not be empty."),
    ],
}  # fmt: skip
CASES = [
    pytest.param(d, *rule, id=f"{d}-{rule[0]}") for d, rules in RULES.items() for rule in rules
]


@pytest.mark.parametrize(("dialect", "code", "wrong", "right", "words"), CASES)
def test_a_rule_fires_and_its_nearest_valid_request_passes(
    shared, dialect, code, wrong, right, words
):
    url = shared.url + simplest(dialect)[0]
    shared.load("reply:{}", strict=True)
    refused = send(url, wrong)
    assert (refused.status, codes(shared.requests[-1].problems)) == (400, [code])
    assert words in refused.json["error"]["message"]
    assert send(url, right).status == 200
    assert shared.requests[-1].warnings == shared.requests[-1].problems == []


def test_every_code_has_a_case():
    assert {rule[0] for rules in RULES.values() for rule in rules} == set(PROVIDER_CODES)


def test_without_strict_it_is_a_warning_and_allow_waives_it(shared):
    seen = []
    for options in ({}, {"allow": ["tool_result_orphaned"], "strict": True}):
        shared.load("reply:a", **options)
        assert chat(shared, HI, result("a")).status == 200
        seen.append(codes(shared.requests[-1].warnings + shared.requests[-1].problems))
    assert seen == [["tool_result_orphaned"], []]


def test_a_strict_refusal_is_the_providers_whole_envelope(shared):
    shared.load("reply:a", strict=True)
    error = chat(shared, HI, result("a")).json["error"]
    assert {**error, "message": ""} == {
        "message": "",
        "type": "invalid_request_error",
        "param": "messages.[1].role",
        "code": None,
    }


def test_a_response_id_carries_its_open_calls_and_whether_it_was_stored(shared):
    url, found = f"{shared.url}/v1/responses", []
    for store, answered in ((True, True), (True, False), (False, True)):
        shared.load("tool:f", "reply:a", allow=["tool_not_offered"])
        first = send(url, items(store=store)).json
        given = [output(first["output"][0]["call_id"])] if answered else []
        send(url, json.dumps(items(*given, previous_response_id=first["id"])).encode())
        found.append(codes(shared.requests[-1].warnings))
    assert found == [[], ["tool_call_unanswered"], ["previous_response_unknown"]]


def test_a_step_that_calls_a_tool_not_on_offer_is_a_warning_even_under_strict(shared):
    shared.load("tool:search", strict=True)
    assert chat(shared, tools=offering("fetch")).status == 200
    assert shared.requests[-1].warnings == [
        {
            "code": "tool_not_offered",
            "message": "The step calls the tool 'search'; the request offers fetch.",
        }
    ]
