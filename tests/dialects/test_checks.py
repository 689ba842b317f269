"""Each provider rule: that it fires in the provider's words, and that its neighbour passes."""

import json
from importlib import import_module
from pathlib import Path

import interactions_rule_cases
import openai_rule_cases
import pytest
import reported_rule_cases
from cloud_and_completions_rule_cases import PATHS, R1, thought
from gemini_and_ollama_rule_cases import DISPUTED_ON_VERTEX
from helpers import CHAT, assistant, chat, chat_body, codes, offering, result, send
from hypothesis import given
from hypothesis import strategies as st
from rule_cases import ENCRYPTED, HI, THOUGHT, claude, items, output
from sdks import simplest

from llmstub.core.kinds import PROVIDER_CODES
from llmstub.dialects import DIALECTS
from llmstub.dialects.rules import Checked
from llmstub.engine.request import HttpRequest, ModelCall, parse_request

CASES = [
    pytest.param(dialect, *rule, id=f"{dialect}-{rule[0]}")
    for file in sorted(Path(__file__).parent.glob("*rule_cases.py"))
    for dialect, rules in import_module(file.stem).RULES.items()
    for rule in rules
]
# The sources of these rules conflict.
DISPUTED = [
    *DISPUTED_ON_VERTEX,
    *interactions_rule_cases.DISPUTED,
    items(THOUGHT, assistant("a"), HI),
    items(ENCRYPTED, assistant("a"), HI),
    claude(HI, assistant([]), HI),
    thought(model=R1),
    *openai_rule_cases.DISPUTED,
    *reported_rule_cases.DISPUTED,
]


def path_for(dialect, body):
    """A case names its model in the body, also where the provider has it in the path."""
    path, model = PATHS.get(dialect) or simplest(dialect)[0], body.get("model", "m")
    return path.replace("/m:", f"/{model}:").replace("/m/", f"/{model}/")


def parsed(dialect, body):
    path = path_for(dialect, body)
    return parse_request(HttpRequest("POST", path, body=json.dumps(body).encode()))


@pytest.mark.parametrize(("dialect", "code", "wrong", "right", "words"), CASES)
def test_a_rule_fires_and_its_nearest_valid_request_passes(
    shared, dialect, code, wrong, right, words
):
    shared.load("reply:{}", allow=["answer_impossible"])
    refused = send(shared.url + path_for(dialect, wrong), wrong)
    if wrong in DISPUTED:
        (warning,) = shared.requests[-1].warnings
        assert (refused.status, shared.requests[-1].problems) == (200, [])
        assert warning["code"] == code and words in warning["message"]
    else:
        assert codes(shared.requests[-1].problems) == [code]
        assert refused.status == (404 if "not persisted" in words else 400)
        error = refused.json.get("error", refused.json)
        assert words in (error if type(error) is str else error["message"])
    assert send(shared.url + path_for(dialect, right), right).status == 200
    assert shared.requests[-1].warnings == shared.requests[-1].problems == []


def test_a_disputed_rule_hides_no_sure_one_of_its_code(shared):
    shared.load("reply:a")
    body = items(THOUGHT, assistant("a"), HI, {**THOUGHT, "id": "rs_2"}, HI)
    assert send(f"{shared.url}/v1/responses", body).status == 400


def test_another_providers_sdk_may_send_values_of_its_own(shared):
    shared.load("reply:a")
    body = chat_body(service_tier="on_demand")
    clients = ("OpenAI/Python 3.76", "Groq/Python 1.0")
    sent = (send(shared.url + CHAT, body, headers={"user-agent": client}) for client in clients)
    assert [answer.status for answer in sent] == [400, 200]


def test_a_caller_with_a_key_must_name_the_version_of_messages(shared):
    shared.load("reply:a")
    url, key = f"{shared.url}/v1/messages", {"x-api-key": "k"}
    refused = send(url, claude(), headers=key)
    assert refused.json["error"]["message"] == "anthropic-version: header is required"
    assert send(url, claude(), headers=key | {"anthropic-version": "2023-06-01"}).status == 200


def test_every_rule_has_a_case():
    # Claude on a cloud shares the table of Messages, and so its cases.
    unfired = {
        (id(dialect.rules.wording), name): (type(dialect).__name__, name)
        for dialect in DIALECTS
        for name in dialect.rules.wording
    }
    for dialect, _, wrong, *_ in (case.values for case in CASES):
        request = parsed(dialect, wrong)
        checked = Checked(request.conversation, wrong, request.path, {"x-api-key": "k"})
        rules = request.dialect.rules
        for name, _ in (mistake for check in rules.checks for mistake in check(checked)):
            unfired.pop((id(rules.wording), name), None)
    assert sorted(unfired.values()) == []


def places_in(value):
    keys = range(len(value)) if type(value) is list else value if type(value) is dict else ()
    for key in keys:
        yield value, key
        yield from places_in(value[key])


@given(st.randoms())
def test_no_wrong_value_makes_a_check_fail(random):
    for dialect, _, wrong, *_ in (case.values for case in CASES):
        body = json.loads(json.dumps(wrong))
        holder, key = random.choice(list(places_in(body)))
        holder[key] = random.choice([None, True, -1, 0.5, "", "{a}", [], [[]], [{}], {}, {"a": []}])
        request = parsed(dialect, body)
        if isinstance(request, ModelCall):
            request.refusals()


def test_every_code_has_a_case():
    assert {case.values[1] for case in CASES} == set(PROVIDER_CODES)


def test_without_strict_it_is_a_warning_and_allow_waives_it(shared):
    seen = []
    for options in ({"strict": False}, {"allow": ["tool_result_orphaned"]}):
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
        found.append(codes(shared.requests[-1].problems))
    assert found == [[], ["tool_call_unanswered"], ["previous_response_unknown"]]


def test_a_step_that_calls_a_tool_not_on_offer_is_a_problem_and_is_answered(shared):
    shared.load("tool:search")
    assert chat(shared, tools=offering("fetch")).status == 200
    assert shared.requests[-1].problems == [
        {
            "code": "tool_not_offered",
            "message": "The step calls the tool 'search'; the request offers fetch.",
        }
    ]
