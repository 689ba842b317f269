"""`auto`, and the warnings for a step that does not fit its request."""

import json
import time

import jsonschema
import pytest
from helpers import chat, codes, send

from llmstub import reply, tool
from llmstub.engine.auto import least_value
from llmstub.engine.jsonschemas import UnusableSchema, violation

REFUND = {
    "type": "object",
    "properties": {"order_id": {"type": "integer"}, "why": {"enum": ["late", "broken"]}},
    "required": ["order_id", "why"],
}
TOOLS = [{"type": "function", "function": {"name": "refund", "parameters": REFUND}}]
NODE = {
    "type": "object",
    "properties": {"next": {"anyOf": [{"$ref": "#/$defs/Node"}, {"type": "null"}]}},
    "required": ["next"],
}


def asking_for(schema):
    return {
        "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}
    }


def arguments(answer):
    return json.loads(answer.message["tool_calls"][0]["function"]["arguments"])


@pytest.mark.parametrize(
    ("schema", "least"),
    [
        (REFUND, {"order_id": 1, "why": "late"}),
        ({"type": "object", "properties": {"a": {"type": "string"}}}, {}),
        ({"$defs": {"Node": NODE}, "$ref": "#/$defs/Node"}, {"next": None}),
        (
            {"type": "array", "items": {"type": "string", "minLength": 2}, "minItems": 2},
            ["aa", "aa"],
        ),
        (
            {"type": "array", "items": {"enum": [1, 2, 3]}, "minItems": 2, "uniqueItems": True},
            [1, 2],
        ),
        ({"type": "integer", "exclusiveMinimum": 10, "multipleOf": 5}, 15),
        ({"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1}, 0.5),
        ({"type": "string", "pattern": r"^\d{5}$"}, "11111"),
        ({"type": "string", "format": "date"}, "2026-01-01"),
        (
            {"allOf": [{"required": ["a"]}, {"properties": {"a": {"type": "boolean"}}}]},
            {"a": False},
        ),
        ({"oneOf": [{"type": "integer", "maximum": -3}, {"const": "x"}]}, -3),
    ],
)
def test_auto_gives_the_least_json_that_meets_the_schema(shared, schema, least):
    shared.load("auto")
    assert json.loads(chat(shared, **asking_for(schema)).text) == least
    jsonschema.validate(least, schema)


def test_auto_reads_each_dialects_schema(llmstub):
    llmstub.load("auto")
    upper = {
        "type": "OBJECT",
        "properties": {"n": {"type": "INTEGER", "nullable": True}},
        "required": ["n"],
    }
    lower = {
        "type": "json_schema",
        "name": "n",
        "schema": {"required": ["n"], "properties": {"n": {"type": "integer"}}},
    }
    config = {"responseMimeType": "application/json", "responseSchema": upper}
    history = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "hi"}]}
    for path, body in (
        (
            "models/m:generateContent",
            {"contents": {"parts": {"text": "hi"}}, "generationConfig": config},
        ),
        ("responses", {"model": "m", "input": "hi", "text": {"format": lower}}),
        ("messages", {**history, "output_config": {"format": lower}}),
    ):
        send(f"{llmstub.url}/v1/{path}", body)
    assert [request.step for request in llmstub.requests] == [{"json": {"n": 1}}] * 3


def test_auto_calls_a_forced_tool_and_fills_in_missing_arguments(llmstub):
    llmstub.load("auto", "auto", tool("refund", {"order_id": 7}, auto=True))
    forced = {"type": "function", "function": {"name": "refund"}}
    assert arguments(chat(llmstub, tools=TOOLS, tool_choice=forced)) == {
        "order_id": 1,
        "why": "late",
    }
    assert chat(llmstub, tools=TOOLS).text == "An automatic answer from llmstub."
    assert arguments(chat(llmstub, tools=TOOLS)) == {"order_id": 7, "why": "late"}
    llmstub.check(fail_on_warning=True)


def doubling(levels):
    """A small schema that takes two to the power of ``levels`` steps to walk."""
    arms = {f"n{n}": {"allOf": [{"$ref": f"#/$defs/n{n + 1}"}] * 2} for n in range(levels)}
    return {"$defs": arms | {f"n{levels}": {}}, "$ref": "#/$defs/n0"}


HOSTILE = {
    "remote": ({"$ref": "file:///no/such/schema.json"}, "never fetched"),
    "circular": ({"$ref": "#"}, "has no value"),
    "doubling": (doubling(60), "too much work"),
    "huge": ({"enum": ["x" * 2_000_000]}, "larger than 1 MB"),
    "long array": ({"type": "array", "minItems": 10**12}, "too much work"),
    "long string": ({"type": "string", "minLength": 10**12}, "too much work"),
    "impossible": ({"required": ["a"], "properties": {"a": {"enum": []}}}, "can find at a"),
    "not a schema": ({"properties": 5, "required": ["a"]}, "not a valid JSON Schema"),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_a_schema_that_auto_cannot_meet_is_a_problem_that_says_why(stub, name):
    schema, words = HOSTILE[name]
    server = stub("auto")
    assert words in chat(server, **asking_for(schema)).json["error"]["message"]
    assert codes(server.requests[0].problems) == ["auto_failed"]


@pytest.mark.parametrize("name", ["remote", "circular", "doubling", "huge"])
def test_a_schema_that_cannot_be_checked_gives_no_warning(llmstub, name):
    llmstub.load("tool:f", allow=["tool_schema_invalid"])
    chat(
        llmstub,
        tools=[{"type": "function", "function": {"name": "f", "parameters": HOSTILE[name][0]}}],
    )
    assert llmstub.requests[0].warnings == []


def test_a_pattern_that_backtracks_for_ever_is_still_judged(stub):
    server = stub({"json": "a" * 80 + "!"})
    chat(server, **asking_for({"pattern": "^(a+)+$"}))
    assert "does not match" in server.requests[0].warnings[0]["message"]


VALID = tool("refund", {"order_id": 7, "why": "late"})
OTHER = {"type": "function", "function": {"name": "other"}}


@pytest.mark.parametrize(
    ("step", "more", "code", "words"),
    [
        (tool("refund", {"order": 7}), {}, "arguments_invalid", "is a required property"),
        (tool("refund", '{"order": 7}'), {}, None, ""),
        (VALID, {"tool_choice": "none"}, "answer_impossible", "forbids tool calls"),
        (VALID, {"tool_choice": OTHER}, "answer_impossible", "Call other"),
        (VALID, {"tool_choice": "required", **asking_for(REFUND)}, None, ""),
        (reply("hi"), {"tool_choice": "required"}, "answer_impossible", "demands a call"),
        ({"tools": [VALID] * 2}, {"parallel_tool_calls": False}, "answer_impossible", "2 calls"),
        ({"tools": [VALID] * 2}, {}, None, ""),
        (reply("hi"), asking_for(REFUND), "answer_impossible", "it is not JSON"),
        (
            {"json": {"order_id": "7", "why": "late"}},
            asking_for(REFUND),
            "answer_impossible",
            "order_id",
        ),
        ({"refusal": "No."}, asking_for(REFUND), None, ""),
        (reply('{"or', finish_reason="length"), asking_for(REFUND), None, ""),
    ],
)
def test_a_step_that_does_not_fit_its_request_is_told(shared, step, more, code, words):
    shared.load(step)
    assert chat(shared, tools=TOOLS, **more).status == 200
    request = shared.requests[-1]
    found = request.problems if code == "arguments_invalid" else request.warnings
    assert codes(found) == codes(request.problems + request.warnings) == ([code] if code else [])
    assert all(words in finding["message"] for finding in found)


def function(schema):
    return [{"type": "function", "function": {"name": "f", "parameters": schema}}]


@pytest.mark.parametrize(
    "schema",
    [
        "object",
        5,
        [{}],
        {"required": [1]},
        json.loads('{"items":' * 245 + "{}" + ',"nullable":true}' * 245),
    ],
    ids=["text", "number", "list", "numbered key", "deep"],
)
@pytest.mark.parametrize("auto", [False, True])
def test_what_is_no_schema_is_never_an_internal_error(stub, schema, auto):
    server = stub(tool("f", auto=auto), strict=False, allow=["arguments_invalid"])
    chat(server, tools=function(schema))
    assert codes(server.requests[0].problems) in ([], ["auto_failed"])


COSTLY = {
    "repeated constant": {"type": "array", "minItems": 100, "items": {"const": "x" * 500_000}},
    "negative length": {
        "required": ["a", "b"],
        "properties": {"a": {"minLength": -(10**15)}, "b": {"minLength": 10**7}},
    },
    "unique objects": {"const": [{"a": n} for n in range(5000)], "uniqueItems": True},
    "many arms": {"anyOf": [False] * 150_000},
    "many keys": {
        "required": [str(n) for n in range(40_000)],
        "properties": {f"k{n}": True for n in range(30_000)},
    },
}


@pytest.mark.parametrize("name", COSTLY)
def test_a_small_schema_cannot_ask_for_much_time_or_memory(name):
    began = time.process_time()
    with pytest.raises(UnusableSchema, match="too much work"):
        least_value(COSTLY[name])
    assert time.process_time() - began < 2


def test_a_pattern_is_not_run_on_a_text_so_long_that_it_would_stall():
    assert violation({"pattern": "a[ab]{300}c"}, json.dumps("a" * 5000)) is None


def animal(kind, key):
    return {
        "properties": {"kind": {"const": kind}, key: {"type": "integer"}},
        "required": ["kind", key],
    }


@pytest.mark.parametrize(
    ("schema", "given", "sent", "warned"),
    [
        (
            {"oneOf": [animal("cat", "lives"), animal("dog", "barks")]},
            {"kind": "dog"},
            {"kind": "dog", "barks": 1},
            [],
        ),
        ({"anyOf": [{"type": "string"}, {"type": "object"}]}, {"a": 1}, {"a": 1}, []),
        (
            {"$ref": "#/$defs/Node"},
            {"next": {"next": None, "n": 2}},
            {"next": {"next": None, "n": 2}},
            [],
        ),
        ({"type": "integer"}, {"a": 1}, {"a": 1}, ["arguments_invalid"]),
        ({"const": {"a": 2}}, {"a": 1}, {"a": 1}, ["arguments_invalid"]),
    ],
)
@pytest.mark.parametrize("required", [["v"], []])
def test_auto_keeps_what_the_script_gave(shared, schema, given, sent, warned, required):
    shared.load(tool("f", {"v": given}, auto=True))
    tools = function({"$defs": {"Node": NODE}, "properties": {"v": schema}, "required": required})
    assert arguments(chat(shared, tools=tools)) == {"v": sent}
    assert codes(shared.requests[-1].problems) == warned


@pytest.mark.parametrize(
    ("schema", "least"),
    [
        ({"any_of": [{"type": "INTEGER"}, {"type": "STRING"}]}, 1),
        ({"type": "ARRAY", "min_items": 1, "items": {"type": "STRING", "min_length": 2}}, ["aa"]),
        ({"type": "INTEGER", "format": "enum", "enum": ["101", "201"]}, 101),
        (
            {"type": "array", "items": {"type": "integer"}, "minItems": 3, "uniqueItems": True},
            [1, 0, 2],
        ),
        ({"additionalProperties": {"type": "integer"}, "minProperties": 1}, {"key1": 1}),
        ({"type": "string", "format": "uuid4"}, "00000000-0000-4000-8000-000000000000"),
        ({"type": "string", "pattern": "^..:..:..$"}, "00:00:00"),
        ({"if": {"required": ["a"]}, "else": {"required": ["b"]}}, {"b": {}}),
    ],
)
def test_auto_meets_what_sdks_make_of_common_types(schema, least):
    assert least_value(schema) == least


def test_a_price_is_a_multiple_of_a_cent():
    assert violation({"multipleOf": 0.01}, "19.99") is None
    assert "not a multiple" in violation({"multipleOf": 0.01}, "19.995")


SEARCH = {"type": "web_search"}


@pytest.mark.parametrize("choice", ["required", SEARCH])
@pytest.mark.parametrize("step", ["reply:Found it.", "auto"])
def test_a_tool_that_the_provider_runs_meets_the_demand_for_a_call(llmstub, step, choice):
    llmstub.load(step)
    body = {"model": "m", "input": "hi", "tools": [SEARCH], "tool_choice": choice}
    assert send(f"{llmstub.url}/v1/responses", body).json["output"][0]["type"] == "message"
    llmstub.check(fail_on_warning=True)


def test_a_step_that_calls_the_providers_tool_in_a_namespace_gets_a_warning(stub):
    server = stub("tool:web_search")
    tools = [{"type": "namespace", "name": "web", "tools": [SEARCH]}]
    assert (
        send(f"{server.url}/v1/responses", {"model": "m", "input": "hi", "tools": tools}).status
        == 200
    )
    assert codes(server.requests[0].warnings) == ["step_not_applicable"]


def test_auto_gives_a_patch_its_diff_as_text(llmstub):
    llmstub.load(tool("apply_patch", {"type": "create_file"}, auto=True))
    body = {"model": "m", "input": "hi", "tools": [{"type": "apply_patch"}]}
    assert send(f"{llmstub.url}/v1/responses", body).json["output"][0]["operation"]["diff"] == ""
