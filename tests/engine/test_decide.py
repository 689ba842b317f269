"""What a call gets, from its bytes to its plan, with no server."""

import gzip
import json

import pytest

from llmstub.core.cursor import Cursor
from llmstub.engine.decide import decide
from llmstub.engine.plan import Pause
from llmstub.engine.request import HttpRequest, Rejection, parse_request
from llmstub.script.loader import from_data

CHAT = "/v1/chat/completions"
START = Cursor()
ORPHAN = {"role": "tool", "tool_call_id": "gone", "content": "x"}


def call(text="hi", *more_messages, **keys):
    messages = [{"role": "user", "content": text}, *more_messages]
    body = json.dumps({"model": "m", "messages": messages, **keys}).encode()
    return HttpRequest("POST", CHAT, body=body)


def decided(http, *steps, cursor=START, **options):
    return decide(from_data({"steps": list(steps), **options}), cursor, parse_request(http))


def text_of(decision):
    return json.loads(decision.plan.chunks_at_once()[0])["choices"][0]["message"]["content"]


def codes(findings):
    return [finding["code"] for finding in findings]


def test_deciding_spends_nothing_and_names_the_next_cursor():
    script = from_data({"steps": ["reply:a", "reply:b"]})
    request = parse_request(call())
    first = decide(script, START, request)
    assert decide(script, START, request).plan == first.plan
    assert text_of(first) == "a"
    assert text_of(decide(script, first.selection.cursor, request)) == "b"


@pytest.mark.parametrize(("then", "text"), [("last", "b"), ("loop", "a")])
def test_then_says_what_follows_the_last_step(then, text):
    assert text_of(decided(call(), "reply:a", "reply:b", cursor=Cursor(2), then=then)) == text


def test_a_call_too_many_is_a_problem_that_no_sdk_retries():
    decision = decided(call(), "reply:a", cursor=Cursor(1), then="fail")
    assert codes(decision.findings.problems) == ["script_spent"]
    assert (decision.plan.status, decision.plan.headers["x-should-retry"]) == (400, "false")


def test_a_rule_plays_its_times_without_moving_the_script():
    rules = [{"when": {"contains": "title"}, "reply": "side", "times": 1}]
    first = decided(call("title"), "reply:a", "reply:b", rules=rules)
    assert text_of(first) == "side"
    cursor = first.selection.cursor
    assert text_of(decided(call("title"), "reply:a", "reply:b", rules=rules, cursor=cursor)) == "a"


def test_an_unmet_expectation_keeps_its_step_unless_it_is_allowed():
    step = {"reply": "a", "expect": {"contains": "bye"}}
    refused = decided(call(), step)
    assert (codes(refused.findings.problems), refused.selection) == (["expect_failed"], None)
    allowed = decided(call(), step, allow=["expect_failed"])
    assert (codes(allowed.findings.waived), text_of(allowed)) == (["expect_failed"], "a")


def test_without_strict_a_providers_refusal_is_a_warning():
    lenient = decided(call("hi", ORPHAN), "reply:a", strict=False)
    strict = decided(call("hi", ORPHAN), "reply:a")
    assert (lenient.plan.status, strict.plan.status) == (200, 400)
    assert strict.findings.problems == lenient.findings.warnings != []


def test_a_capture_is_filled_in():
    step = {"reply": "job ${id}", "capture": {"id": r"id=(\d+)"}}
    assert text_of(decided(call("id=1 id=42"), step)) == "job 42"


def test_a_hang_comes_before_the_answer_or_after_some_pieces():
    assert decided(call(), {"reply": "a", "hang": 5}).plan.before == Pause(5)
    plan = decided(call(stream=True), {"chunks": ["one", "two"], "hang": 5, "after": 1}).plan
    sent = b"".join(plan.parts[: plan.parts.index(Pause(5))])
    assert (plan.before, b'"one"' in sent, b'"two"' in sent) == (None, True, False)


def test_a_cut_needs_a_server_that_can_cut():
    step = {"reply": "whole", "fault": "cut"}
    assert decided(call(), step).plan.ending == "cut"
    decision = decided(call()._replace(can_cut=False), step)
    assert text_of(decision) == "whole"
    assert codes(decision.findings.warnings) == ["step_not_applicable"]


def test_a_compressed_body_is_read_up_to_the_limit():
    headers = [(b"content-encoding", b"gzip")]
    http = HttpRequest("POST", CHAT, headers=headers, body=gzip.compress(call().body))
    assert text_of(decided(http, "reply:a")) == "a"
    assert parse_request(http, max_body=len(call().body) - 1).rejection.status == 413


@pytest.mark.parametrize(
    ("http", "status", "problems"),
    [
        (HttpRequest("POST", CHAT, body=b"{"), 400, ["request_malformed"]),
        (HttpRequest("POST", CHAT, body=b"[]"), 400, ["request_malformed"]),
        (HttpRequest("POST", "/v1/other", body=b"{}"), 404, ["route_unknown"]),
        (HttpRequest("POST", CHAT, defect=Rejection("request_incomplete", "It left.")), 400, []),
        (HttpRequest("GET", "/v1/models"), 200, []),
    ],
)
def test_what_is_no_call_to_a_model_plays_no_step(http, status, problems):
    decision = decided(http, "reply:a")
    assert (decision.plan.status, codes(decision.findings.problems)) == (status, problems)
    assert decision.selection is None
