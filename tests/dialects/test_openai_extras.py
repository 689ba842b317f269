"""What a request to OpenAI can ask for besides a plain answer."""

import json

import openai
import pytest
from helpers import chat, codes, send
from websockets.sync.client import connect

from llmstub import error, fault, hold, reply

LOGPROBS = {"include": ["message.output_text.logprobs"], "top_logprobs": 2}
ASK = {"model": "m", "input": "hi"}


def client_of(server):
    return openai.OpenAI(
        base_url=f"{server.url}/v1", api_key="k", max_retries=0, _strict_response_validation=True
    )


@pytest.fixture
def client(llmstub):
    with client_of(llmstub) as opened:
        yield opened


@pytest.fixture
def socket(shared):
    with connect(shared.url.replace("http", "ws", 1) + "/v1/responses") as opened:
        yield opened


def last_event(socket, **body):
    socket.send(json.dumps({"type": "response.create", **ASK, "store": False, **body}))
    while (event := json.loads(socket.recv(60)))["type"] not in ("response.completed", "error"):
        pass
    return event


def test_a_background_response_is_queued_and_can_be_fetched_after_a_restart(cli):
    cli.write("script.yaml", {"advance": "history", "steps": [{"tool": "f"}, {"reply": "Done."}]})
    words = "--script", "script.yaml"
    first = cli.serve(*words)
    tools = [{"type": "function", "name": "f"}]
    with client_of(first) as client:
        queued = client.responses.create(**ASK, tools=tools, background=True)
    assert (queued.status, queued.background, queued.output) == ("queued", True, [])
    first.process.kill()
    first.process.wait()
    with client_of(cli.serve(*words)) as client:
        done = client.responses.retrieve(queued.id)
        (call,) = done.output
        assert (done.id, done.status, done.usage.input_tokens) == (queued.id, "completed", 10)
        answer = {"type": "function_call_output", "call_id": call.call_id, "output": "x"}
        after = client.responses.create(model="m", input=[answer], previous_response_id=done.id)
        assert after.output_text == "Done."


def test_a_stored_response_is_fetched_as_it_was_sent_and_no_other_is(llmstub, client):
    allow = ["request_malformed"]
    llmstub.load(
        reply("a", reasoning="Hm."), "reply:b", context_window=999, usage="estimate", allow=allow
    )
    stored = client.responses.create(**ASK)
    assert client.responses.retrieve(stored.id) == stored
    for unknown in (client.responses.create(**ASK, store=False).id, "resp_real"):
        for action in (client.responses.retrieve, client.responses.cancel):
            with pytest.raises(openai.NotFoundError, match=f"Response with id '{unknown}' not"):
                action(unknown)


def test_a_background_stream_that_was_cut_goes_on_where_it_stopped(llmstub, client):
    llmstub.load(fault("truncate", reply="one two three", after=1))
    events = list(client.responses.create(**ASK, background=True, stream=True))
    assert [event.response.status for event in events[:3]] == ["queued", "queued", "in_progress"]
    seen = events[-1].sequence_number
    events += client.responses.retrieve(events[0].response.id, stream=True, starting_after=seen)
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert "".join(getattr(event, "delta", "") for event in events) == "one two three"


def test_a_cancelled_response_stays_so_and_spends_no_step(llmstub, client):
    llmstub.load("reply:a", "reply:b")
    queued = client.responses.create(**ASK, background=True)
    assert client.responses.cancel(queued.id).status == "cancelled"
    assert client.responses.retrieve(queued.id).status == "cancelled"
    assert client.responses.create(**ASK).output_text == "b"
    llmstub.check(fail_on_warning=True)


def test_a_prewarm_generates_nothing(llmstub, client):
    llmstub.load("reply:a")
    assert client.responses.create(**ASK, prompt_cache_options={"prewarm": True}).output == []
    assert client.responses.create(**ASK).output_text == "a"


def test_logprobs_come_when_they_are_asked_for(llmstub, client):
    llmstub.load("reply:one two", then="loop")
    ask = {"model": "m", "messages": [{"role": "user", "content": "a"}], "logprobs": True}
    whole = client.chat.completions.create(**ask, top_logprobs=2).choices[0].logprobs.content
    chunks = client.chat.completions.create(**ask, top_logprobs=2, stream=True)
    assert [
        t for c in chunks if c.choices[0].logprobs for t in c.choices[0].logprobs.content
    ] == whole
    tokens = client.responses.create(**ASK, **LOGPROBS).output[0].content[0].logprobs
    events = client.responses.create(**ASK, **LOGPROBS, stream=True)
    streamed = [event.logprobs[0] for event in events if event.type.endswith("text.delta")]
    asked = {"model": "m", "prompt": "a", "logprobs": 1}
    legacy = send(f"{llmstub.url}/v1/completions", asked).json["choices"][0]["logprobs"]
    assert (legacy["tokens"], legacy["text_offset"]) == (["one", " two"], [0, 3])
    for got in (whole, tokens, streamed):
        assert [(each.token, len(each.top_logprobs)) for each in got] == [("one", 2), (" two", 2)]


def test_a_parameter_that_is_not_honoured_is_told(shared):
    shared.load("reply:a", then="loop")
    chat(shared, modalities=["audio"], audio={"format": "wav", "voice": "alloy"})
    send(f"{shared.url}/v1/responses", {**ASK, "moderation": {"model": "m"}})
    send(f"{shared.url}/v1/completions", {"model": "m", "prompt": "a", "echo": True})
    assert [codes(call.warnings) for call in shared.requests] == [["step_not_applicable"]] * 3


def test_a_text_over_ten_megabytes_is_refused(shared):
    shared.load("reply:a")
    text = "a" * 10_485_761
    for refused in (
        chat(shared, text, model="gpt-4o"),
        send(
            f"{shared.url}/v1/responses",
            {"model": "gpt-4o", "input": [{"role": "user", "content": text}]},
        ),
    ):
        assert refused.json["error"]["code"] == "string_above_max_length"
    assert chat(shared, text, model="llama-3").status == 200


@pytest.mark.parametrize(
    ("more", "store", "is_kept"),
    [({}, False, False), ({}, True, True), ({"stream_id": "fork"}, False, True)],
)
def test_a_failure_on_a_socket_evicts_the_response_before_it(shared, socket, more, store, is_kept):
    shared.load("reply:a", error("rate_limit"), "reply:b")
    previous = {"previous_response_id": last_event(socket, store=store)["response"]["id"]}
    assert last_event(socket, **previous, **more)["status"] == 429
    code = last_event(socket, **previous).get("error", {}).get("code")
    assert code == (None if is_kept else "previous_response_not_found")


def test_steering_is_handed_back_at_once_and_spends_no_step(shared, socket):
    shared.load(hold(reply="a b", after=1), "reply:c")
    socket.send(json.dumps({"type": "response.create", **ASK}))
    steer = {"previous_response_id": json.loads(socket.recv(60))["response"]["id"], "input": "No."}
    socket.send(json.dumps({"type": "response.steer", **steer}))
    while (event := json.loads(socket.recv(60)))["type"] != "response.steer.failed":
        pass
    assert openai.types.responses.ResponseSteerFailedEvent(**event).steer.to_dict() == steer
    assert codes(shared.requests[1].warnings + shared.requests[1].problems) == [
        "step_not_applicable"
    ]
    shared.release()
    while json.loads(socket.recv(60))["type"] != "response.completed":
        pass
    assert last_event(socket)["response"]["output"][0]["content"][0]["text"] == "c"
