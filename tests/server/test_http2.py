"""HTTP/2 without TLS. AWS's own SDK for JavaScript is tested among the frameworks."""

import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from h2 import events
from h2.connection import H2Connection
from helpers import CHAT, chat_body, codes, connect, rest_of

from llmstub import fault, hold, reply

BODY = json.dumps(chat_body("marker")).encode()
HEAD = [(":method", "POST"), (":scheme", "http"), (":authority", "localhost"), (":path", CHAT)]
GOAWAY = bytes.fromhex("000008 07 00 00000000 00000000 00000000")
# A frame that may only follow headers which are not yet whole.
CONTINUATION = bytes.fromhex("000000 09 04 00000001")


@pytest.fixture
def client():
    with httpx.Client(http1=False, http2=True, trust_env=False, timeout=60) as made:
        yield made


def ask(client, server, text="hi", **more):
    return client.post(server.url + CHAT, json=chat_body(text, **more))


def begun(*bodies, is_whole=True):
    """A client's connection, with a call for each body that it is about to send."""
    connection = H2Connection()
    connection.initiate_connection()
    for body in bodies:
        stream = connection.get_next_available_stream_id()
        connection.send_headers(stream, HEAD)
        connection.send_data(stream, body, end_stream=is_whole)
    return connection


def heard_until(connection, socket, kind):
    heard = []
    while not any(isinstance(event, kind) for event in heard):
        data = socket.recv(65536)
        assert data
        heard += connection.receive_data(data)
    return heard


def data_in(heard):
    return b"".join(event.data for event in heard if isinstance(event, events.DataReceived))


@pytest.mark.parametrize("stream", [False, True])
def test_the_answer_and_the_line_are_those_of_http_1(stub, client, stream):
    server = stub("reply:one two", advance="turn")
    with httpx.Client(trust_env=False) as older:
        old, new = (ask(each, server, "é" * 200_000, stream=stream) for each in (older, client))
    assert (old.http_version, new.http_version) == ("HTTP/1.1", "HTTP/2")
    assert new.content == old.content
    first, second = server.requests
    assert (second.body, second.headers["host"]) == (first.body, first.headers["host"])


def test_a_large_answer_waits_for_the_clients_window(stub):
    text = "word " * 40_000
    connection = begun(BODY)
    heard = []
    with connect(stub(reply(text))) as socket:
        while not any(isinstance(event, events.StreamEnded) for event in heard):
            socket.sendall(connection.data_to_send())
            news = heard_until(connection, socket, events.DataReceived)
            connection.acknowledge_received_data(len(data_in(news)), 1)
            heard += news
    assert json.loads(data_in(heard))["choices"][0]["message"]["content"] == text


def test_a_held_call_and_a_cut_one_disturb_no_other_on_their_connection(stub):
    server = stub(hold(reply="held"), fault("cut", reply="one two", after=1), "reply:third")
    connection = begun(BODY, BODY, BODY)
    with connect(server) as socket:
        socket.sendall(connection.data_to_send())
        heard = heard_until(connection, socket, events.StreamReset)
        server.release()
        while b"held" not in data_in(heard) or b"third" not in data_in(heard):
            heard += heard_until(connection, socket, events.DataReceived)
    assert [event.stream_id for event in heard if isinstance(event, events.StreamReset)] == [3]


def test_a_reset_ends_the_connection(stub, client):
    server = stub("fault:reset", "reply:again")
    with pytest.raises(httpx.ReadError):
        ask(client, server)
    assert "again" in ask(client, server).text


def test_a_client_that_says_goodbye_early_still_gets_its_answer(stub):
    server = stub(hold(reply="late"))
    connection = begun(BODY)
    with connect(server) as socket:
        for byte in connection.data_to_send() + GOAWAY:
            socket.sendall(bytes([byte]))
        server.release()
        assert b"late" in data_in(heard_until(connection, socket, events.StreamEnded))


@pytest.mark.parametrize("cancels", [False, True], ids=["closes", "cancels"])
def test_a_client_that_leaves_at_once_is_logged_as_hung_up(stub, cancels):
    server = stub("hang:300")
    connection = begun(BODY)
    if cancels:
        connection.reset_stream(1)
    with connect(server) as socket:
        socket.sendall(connection.data_to_send())
        if not cancels:
            socket.close()
        assert server.wait_for_hangup().body == json.loads(BODY)


def test_a_call_that_is_left_unfinished_is_logged_as_far_as_it_came(stub):
    server = stub()
    with connect(server) as socket:
        socket.sendall(begun(BODY[:20], is_whole=False).data_to_send())
    logged = server.wait_for()
    assert (logged.raw, codes(logged.warnings)) == (BODY[:20].decode(), ["request_incomplete"])


@pytest.mark.parametrize("is_whole", [False, True])
def test_a_bad_frame_is_a_problem_and_loses_no_call_before_it(stub, is_whole):
    server = stub()
    with connect(server) as socket:
        socket.sendall(begun(BODY, is_whole=is_whole).data_to_send() + CONTINUATION)
        rest_of(socket)
    assert server.wait_for(contains="marker").path == CHAT
    (problem,) = (problem for request in server.requests for problem in request.problems)
    assert (problem["code"], "HTTP/2" in problem["message"]) == ("request_malformed", True)


def test_a_stub_that_stops_leaves_no_answer_that_looks_whole(stub, client):
    server = stub(hold(reply="one two", after=1))
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(ask, client, server, stream=True)
        server.wait_for()
        server.close()
        with pytest.raises(httpx.TransportError):
            asking.result()


def test_the_control_routes_and_their_guard(stub, client):
    stubs = f"{stub().url}/_llmstub/stubs"
    assert client.get(stubs).json()["own"] == "default"
    assert client.get(stubs, headers={"host": "example.com"}).status_code == 403
