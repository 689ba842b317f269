"""The WebSocket mode of Responses."""

import json

import pytest
from helpers import codes, send, until, user
from websockets.exceptions import ConnectionClosedError, ConnectionClosedOK, InvalidStatus
from websockets.sync.client import connect

from llmstub import error, fault, hold, reply
from llmstub.dialects.responses.socket import ResponsesSession

TOOLS = [{"type": "function", "name": "f"}]


def opened(server, path="/v1/responses", **more):
    return connect(server.url.replace("http", "ws", 1) + path, open_timeout=60, **more)


def create(socket, **body):
    socket.send(json.dumps({"type": "response.create", "model": "m", "input": "hi", **body}))


def events(socket):
    """Those of one call."""
    got = [json.loads(socket.recv(60))]
    while got[-1]["type"] not in ("response.completed", "error"):
        got.append(json.loads(socket.recv(60)))
    return got


def answer(socket, **body):
    create(socket, **body)
    return events(socket)[-1].get("response")


def test_a_call_gets_the_events_that_http_would_stream(llmstub):
    llmstub.load(reply("one two", reasoning="hm"), advance="turn")
    with opened(llmstub, additional_headers={"authorization": "Bearer s3cret"}) as socket:
        create(socket)
        over_socket = events(socket)
    body = {"model": "m", "input": "hi", "stream": True}
    assert over_socket == send(f"{llmstub.url}/v1/responses", body).events
    assert llmstub.requests[0].headers["authorization"] == "[redacted]"


@pytest.mark.parametrize("advance", ["call", "turn", "history"])
def test_the_socket_holds_the_history_and_a_warm_up_spends_no_step(llmstub, advance):
    llmstub.load("tool:f", "reply:End.", strict=True, advance=advance, side_calls=True)
    extra = {"type": "additional_tools", "role": "developer", "tools": TOOLS}
    with opened(llmstub) as socket:
        warm = answer(socket, input=[extra], generate=False, store=False)
        first = answer(socket, previous_response_id=warm["id"], store=False)
        done = {
            "type": "function_call_output",
            "call_id": first["output"][0]["call_id"],
            "output": "x",
        }
        last = answer(socket, input=[done], previous_response_id=first["id"], store=False)
    assert (warm["output"], last["output"][0]["content"][0]["text"]) == ([], "End.")
    assert [message.role for message in llmstub.requests[2].messages] == [
        "user",
        "assistant",
        "tool",
    ]
    llmstub.diff().expect_prefix()
    llmstub.check(all_played=True, fail_on_warning=True)


def test_another_socket_does_not_know_an_unstored_response(stub):
    server = stub("reply:a", strict=True)
    with opened(server) as first, opened(server) as second:
        create(second, previous_response_id=answer(first, store=False)["id"])
        (refusal,) = events(second)
    assert (refusal["status"], refusal["error"]["code"]) == (400, "previous_response_not_found")


def test_an_error_is_a_frame_and_the_socket_stays_open(llmstub):
    llmstub.load(error("rate_limit", retry_after=1), "error:bad_gateway", "reply:a")
    with opened(llmstub) as socket:
        create(socket)
        (limit,) = events(socket)
        create(socket)
        assert (limit["status"], limit["headers"]["retry-after"], events(socket)[0]["status"]) == (
            429,
            "1",
            502,
        )
        assert answer(socket)["status"] == "completed"


@pytest.mark.parametrize(
    ("kind", "closed"),
    [
        ("cut", ConnectionClosedError),
        ("reset", ConnectionClosedError),
        ("truncate", ConnectionClosedOK),
    ],
)
def test_a_fault_ends_the_socket(llmstub, kind, closed):
    llmstub.load(fault(kind, reply="one two", after=1))
    with opened(llmstub) as socket, pytest.raises(closed):
        answer(socket)


def test_calls_are_logged_at_once_and_answered_in_order_within_a_lane(llmstub):
    llmstub.load(hold(reply="a"), "reply:b", "reply:c")
    with opened(llmstub) as socket:
        for more in ({}, {}, {"stream_id": "side"}):
            create(socket, **more)
        assert events(socket)[-1]["stream_id"] == "side"
        assert len(llmstub.requests) == 3
        llmstub.release()
        texts = [events(socket)[-1]["response"]["output"][0]["content"][0]["text"] for _ in "ab"]
    assert texts == ["a", "b"]


def test_a_client_that_leaves_a_hang_has_hung_up(llmstub):
    llmstub.load("hang:300")
    with opened(llmstub) as socket:
        create(socket)
    assert llmstub.wait_for_hangup().call == 0
    until(
        lambda: (
            send(f"{llmstub.url.partition('/stubs')[0]}/_llmstub/stubs/{llmstub.name}").json[
                "waiting"
            ]
            == 0
        )
    )


@pytest.mark.parametrize(
    ("message", "words"),
    [
        ("{", "not valid JSON"),
        (b"\xff", "not valid JSON"),
        ("[]", "must be an object"),
        ('{"type": "x"}', "type is 'x'"),
    ],
)
def test_a_wrong_message_gets_an_error_and_a_line(stub, message, words):
    with opened(server := stub()) as socket:
        socket.send(message)
        assert words in events(socket)[0]["error"]["message"]
        assert answer(socket, input=[user("again")])["status"] == "completed"
    assert codes(server.requests[0].problems) == ["request_malformed"]


@pytest.mark.parametrize("megabytes", [1.5, 3])
def test_a_message_past_the_limit_leaves_a_line(cli, megabytes):
    with opened(cli.serve("--max-body", 1)) as socket:
        create(socket, input="x" * int(megabytes * 2**20))
        until(lambda: cli.log().stat().st_size)
    assert [entry["status"] for entry in cli.entries()] == [413]


def test_an_upgrade_that_is_refused_says_why(cli, stub):
    server = stub()
    recorder = cli.serve("--upstream", server.url, "--name", "r", command="record")
    for target, more, status in (
        (server, {"path": "/v1/realtime"}, 404),
        (server, {"origin": "https://elsewhere.example"}, 403),
        (recorder, {}, 426),
    ):
        with pytest.raises(InvalidStatus) as refused:
            opened(target, **more)
        assert refused.value.response.status_code == status
    (warning,) = cli.inline("sink", "check", "--allow-empty").json["warnings"]
    assert "an upgrade of '/v1/realtime'" in warning["message"]


def test_a_socket_forgets_the_oldest_of_many_large_histories():
    session = ResponsesSession()
    for number in range(100):
        call = session.begin({"input": "x" * 2**20})
        call.frame(
            json.dumps({"type": "response.completed", "response": {"id": f"r{number}"}}).encode()
        )
    held = [session.held_history({"previous_response_id": name}) for name in ("r0", "r99")]
    assert [history is None for history in held] == [True, False]
