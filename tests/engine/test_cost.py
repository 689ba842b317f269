"""What a call costs, counted in calls of Python functions so that no clock is needed."""

import gc
import json
import sys
from itertools import accumulate, count

import pytest
from helpers import assistant, calling, result, user
from hypothesis import given, settings
from hypothesis import strategies as st

from llmstub.core.cursor import Cursor
from llmstub.dialects import sequels
from llmstub.engine.decide import decide
from llmstub.engine.jsonschemas import violation
from llmstub.engine.request import HttpRequest, parse_request
from llmstub.script.loader import from_data

PLAIN = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
BOUNDED = {**PLAIN, "properties": {"n": {"type": "integer", "minimum": 0}}}


def chat(tools, ids):
    messages = [{"role": "user", "content": "hello"}]
    for call_id in ids:
        call = {"id": call_id, "type": "function", "function": {"name": "f0", "arguments": "{}"}}
        messages.append({"role": "assistant", "content": "So.", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call_id, "content": "done"})
    offered = [
        {"type": "function", "function": {"name": f"f{number}", "parameters": schema}}
        for number, schema in enumerate(tools)
    ]
    return {"model": "gpt-4o", "messages": messages, "tools": offered}


def forget_calls():
    sequels._recent.clear()  # noqa: SLF001


def compact(body):
    return json.dumps(body, separators=(",", ":")).encode()


def read(raw, path="/v1/chat/completions", headers=()):
    return parse_request(HttpRequest("POST", path, "", headers, raw))


def answer(script, position, body):
    return decide(script, Cursor(position), read(compact(body)))


def python_calls(action):
    events = []
    gc.disable()  # Hypothesis has a callback on each collection, which would count.
    sys.setprofile(lambda frame, event, argument: events.append(event))
    try:
        action()
    finally:
        sys.setprofile(None)
        gc.enable()
    return events.count("call")


def cost(tools=(PLAIN,), exchanges=10, **more):
    """That of an agent's second call, which has a new step and new ids."""
    script = from_data({"steps": [{"tool": "f0", "args": {"n": n}} for n in range(2)]})
    first, second = (chat(tools, [f"{run}{n}" for n in range(exchanges)]) | more for run in "ab")
    forget_calls()
    answer(script, 0, first)
    decisions = []
    calls = python_calls(lambda: decisions.append(answer(script, 1, second)))
    assert (decisions[0].plan.status, decisions[0].findings.problems) == (200, [])
    return calls


@pytest.mark.parametrize(
    ("case", "most"), [({}, 250), ({"stream": True}, 300), ({"tools": [BOUNDED]}, 350)]
)
def test_a_call_stays_cheap(case, most):
    assert cost(**case) <= most


def test_tools_that_came_before_cost_nothing():
    assert cost(tools=[PLAIN] * 50) == cost(tools=[PLAIN])


def test_each_exchange_costs_little():
    assert cost(exchanges=110) - cost(exchanges=10) <= 100 * 10


def test_a_call_shares_the_messages_of_the_one_that_it_continues():
    calls = [read(compact(chat([PLAIN], ids))) for ids in ("a", "ab", "abc", "abd")]
    assert len({id(call.conversation.messages[1]) for call in calls}) == 1
    assert ["".join(call.conversation.ids[::2]) for call in calls] == ["a", "ab", "abc", "abd"]


USER = b',{"role":"user","content":"go on"}'


@pytest.mark.parametrize(
    ("added", "elsewhere"),
    [
        (USER, {}),
        (USER, {"path": "/openai/deployments/o3/chat/completions"}),
        (USER, {"headers": [(b"user-agent", b"another")]}),
        (b',{"role":"tool","tool_call_id":"a","content":"again"}', {}),
        (b',{"role":"tool"}', {}),
        (b',{"role":"user","content":"\\u00e9"}', {}),
        (b',{"role":"user","content":"","a":%b}' % (b"[" * 251 + b"]" * 251), {}),
        (b',{"role":"user","content":"","a":%b}' % (b"[" * 253 + b"]" * 253), {}),
        (USER + b'],"stop":["x"', {}),
        (USER.replace(b",", b" ", 1), {}),
        (b",", {}),
    ],
    ids=count(),
)
def test_a_call_that_adds_to_an_earlier_one_reads_as_it_does_alone(added, elsewhere):
    first = compact(chat([PLAIN], "a"))
    second = first.replace(b'],"tools"', added + b'],"tools"')
    forget_calls()
    alone = read(second, **elsewhere)
    forget_calls()
    read(first)
    assert read(second, **elsewhere) == alone


CALLS = st.lists(st.sampled_from("ab"), max_size=2).map(lambda ids: calling(*ids))
MESSAGES = st.one_of(
    CALLS,
    st.sampled_from("ab").map(result),
    st.sampled_from([user("go"), assistant("so"), user(None), calling("a", name="not plain")]),
)
EXCHANGES = st.sampled_from([[calling("a"), result("a")], [assistant("so"), user("go")]])


@pytest.mark.parametrize("model", ["gpt-4o", "deepseek-chat", "mistral-large-latest"])
@settings(max_examples=4 * settings().max_examples)
@given(st.lists(EXCHANGES | st.lists(MESSAGES, min_size=1, max_size=2), max_size=6))
def test_a_growing_history_is_refused_just_as_each_call_is_alone(model, additions):
    histories = accumulate(additions, initial=[user("hello")])
    bodies = [compact({"model": model, "messages": history}) for history in histories]
    alone = []
    for body in bodies:
        forget_calls()
        alone.append(read(body).refusals())
    forget_calls()
    assert [read(body).refusals() for body in bodies] == alone


def test_messages_that_have_passed_cost_nothing():
    def calls_made(exchanges):
        forget_calls()
        read(compact(chat([PLAIN], map(str, range(exchanges))))).refusals()
        return python_calls(read(compact(chat([PLAIN], map(str, range(exchanges + 1))))).refusals)

    assert calls_made(100) == calls_made(1)


def test_a_setup_is_not_taken_for_one_that_differs_only_in_a_type():
    script = from_data({"steps": ["reply:a"]})
    bodies = [chat([PLAIN], []) | {"store": store} for store in (True, 1, True, 1)]
    assert [answer(script, 0, body).plan.status for body in bodies] == [200, 400, 200, 400]


def test_a_shared_validator_gives_each_check_its_own_allowance():
    schema = {"type": "array", "items": {"minimum": 0}}
    assert violation(schema, json.dumps([0] * 30_000 + [-1])) is None
    assert "minimum" in violation(schema, "[-1]")


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        ({"type": "integer"}, "true"),
        ({"enum": ["a", 1]}, "true"),
        ({"items": {"type": "string"}}, '["a", 1]'),
        (PLAIN, "{}"),
        (PLAIN, '{"n": "1"}'),
        ({**PLAIN, "additionalProperties": False}, '{"n": 1, "m": 1}'),
        (BOUNDED, '{"n": -1}'),
    ],
)
def test_the_quick_check_passes_no_invalid_value(schema, text):
    assert violation(schema, text)
