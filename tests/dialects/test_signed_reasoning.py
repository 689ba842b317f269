"""An agent that drops or edits what the stub signed is refused, as by the provider."""

import pytest
from helpers import codes, send, user

from llmstub import tool

STEPS = [tool("f", reasoning="Let me see."), "reply:Done."]
OPTIONS = {"strict": True, "allow": ["tool_not_offered"]}


def problems(stub):
    return codes(stub.requests[-1].problems)


@pytest.mark.parametrize(
    ("change", "found"),
    [
        ({}, []),
        ({"thinking": "Let me see"}, ["reasoning_altered"]),
        ({"signature": ""}, ["signature_missing"]),
    ],
)
def test_thinking_must_come_back_as_it_was(shared, change, found):
    shared.load(*STEPS, **OPTIONS)
    url, body = f"{shared.url}/v1/messages", {"model": "m", "max_tokens": 99}
    thinking, call = send(url, body | {"messages": [user("hi")]}).json["content"]
    answer = {"role": "assistant", "content": [thinking | change, call]}
    result = user([{"type": "tool_result", "tool_use_id": call["id"]}])
    send(url, body | {"messages": [user("hi"), answer, result]})
    assert problems(shared) == found


@pytest.mark.parametrize(
    ("change", "found"),
    [
        (lambda signature: signature, []),
        (lambda signature: None, ["signature_missing"]),
        (lambda signature: signature[:40], ["reasoning_altered"]),
    ],
)
def test_gemini_3_wants_the_signature_of_its_call(shared, change, found):
    shared.load(*STEPS, **OPTIONS)
    url = f"{shared.url}/v1beta/models/gemini-3-pro-preview:generateContent"
    task = {"parts": [{"text": "hi"}]}
    answer = send(url, {"contents": [task]}).json["candidates"][0]["content"]
    answer["parts"][1]["thoughtSignature"] = change(answer["parts"][1]["thoughtSignature"])
    result = {"parts": [{"functionResponse": {"name": "f", "response": {}}}]}
    send(url, {"contents": [task, answer, result]})
    assert problems(shared) == found


@pytest.mark.parametrize(
    ("sent_back", "found"),
    [
        (lambda thought, call: [thought, call], []),
        (lambda thought, call: [thought | {"summary": []}, call], []),
        (lambda thought, call: [call | {"id": None}], []),
        (lambda thought, call: [call], ["reasoning_missing"]),
        (
            lambda thought, call: [thought | {"encrypted_content": None}, call],
            ["reasoning_missing"],
        ),
    ],
)
def test_a_call_with_its_id_needs_the_reasoning_that_came_before_it(shared, sent_back, found):
    shared.load(*STEPS, **OPTIONS)
    url, body = f"{shared.url}/v1/responses", {"model": "m", "store": False}
    thought, call = send(url, body | {"input": "hi"}).json["output"]
    result = {"type": "function_call_output", "call_id": call["call_id"], "output": ""}
    send(url, body | {"input": [user("hi"), *sent_back(thought, call), result]})
    assert problems(shared) == found
