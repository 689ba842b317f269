"""HTTP/2 without TLS. AWS's own SDK for JavaScript is tested among the frameworks."""

import json
from urllib.parse import urlsplit

import httpx
import pytest
from h2 import events
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from helpers import CHAT, chat_body, codes, connect

from llmstub import hold, reply
from llmstub.core import limits

BODY = json.dumps(chat_body("marker")).encode()
HEAD = [(":method", "POST"), (":scheme", "http"), (":authority", "localhost"), (":path", CHAT)]
GOAWAY = bytes.fromhex("000008 07 00 00000000 00000000 00000000")
# A frame that may only follow headers which are not yet whole.
CONTINUATION = bytes.fromhex("000000 09 04 00000001")
# Its one header is an index into a table that has no such entry.
UNREADABLE_HEAD = bytes.fromhex("000001 01 05 00000003 fe")


@pytest.fixture
def client():
    with httpx.Client(http1=False, http2=True, trust_env=False, timeout=60) as made:
        yield made


def ask(client, server, text="hi", **more):
    return client.post(server.url + CHAT, json=chat_body(text, **more))


def begun(*bodies, is_whole=True, headers=()):
    """A client's connection, with a call for each body that it is about to send."""
    connection = H2Connection()
    connection.initiate_connection()
    for body in bodies:
        stream = connection.get_next_available_stream_id()
        connection.send_headers(stream, [*HEAD, *headers])
        connection.send_data(stream, body, end_stream=is_whole)
    return connection


def heard_until(connection, socket, kind):
    heard = []
    while not any(isinstance(event, kind) for event in heard):
        data = socket.recv(65536)
        assert data
        heard += connection.receive_data(data)
    return heard


def is_reset(socket):
    try:
        while socket.recv(65536):
            pass
    except ConnectionResetError:
        return True
    return False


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


def test_a_held_call_holds_up_no_other_on_its_connection(stub):
    server = stub(hold(reply="held"), "reply:second")
    connection = begun(BODY, BODY)
    with connect(server) as socket:
        socket.sendall(connection.data_to_send())
        assert b"second" in data_in(heard_until(connection, socket, events.StreamEnded))
        server.release()
        assert b"held" in data_in(heard_until(connection, socket, events.StreamEnded))


@pytest.mark.parametrize("step", ["fault:reset", "fault:cut", hold(reply="one two", after=1)])
def test_a_fault_or_a_stub_that_stops_resets_the_connection(stub, step):
    """Node takes a plain close for the end of an answer."""
    server = stub(step)
    with connect(server) as socket:
        socket.sendall(begun(BODY).data_to_send())
        if "hold" in server.wait_for().step:
            server.close()
        assert is_reset(socket)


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
        assert is_reset(socket)
    assert server.wait_for(contains="marker").path == CHAT
    (problem,) = (problem for request in server.requests for problem in request.problems)
    assert (problem["code"], "HTTP/2" in problem["message"]) == ("request_malformed", True)


def test_a_protocol_error_is_told_before_the_reset(stub):
    connection = begun()
    with connect(stub()) as socket:
        socket.sendall(connection.data_to_send() + CONTINUATION)
        goodbye = heard_until(connection, socket, events.ConnectionTerminated)[-1]
        assert (goodbye.error_code, is_reset(socket)) == (ErrorCodes.PROTOCOL_ERROR, True)


@pytest.mark.parametrize(
    ("headers", "after"),
    [([], UNREADABLE_HEAD), ([("content-length", "many")], b"")],
    ids=["after a call", "in its own head"],
)
def test_a_protocol_error_is_logged_by_the_stub_that_was_called(llmstub, headers, after):
    llmstub.load("reply:a", allow=["request_malformed", "script_unplayed"])
    connection = begun()
    head = [*HEAD[:-1], (":path", urlsplit(llmstub.url).path + CHAT), *headers]
    connection.send_headers(1, head)
    connection.send_data(1, BODY, end_stream=True)
    with connect(llmstub) as socket:
        socket.sendall(connection.data_to_send() + after)
        assert is_reset(socket)
    assert 400 in [request.status for request in llmstub.requests]


def test_an_upload_that_ends_early_is_no_problem(stub):
    server = stub()
    with connect(server) as socket:
        socket.sendall(begun(BODY, headers=[("content-length", "999")]).data_to_send())
        logged = server.wait_for()
    assert (logged.problems, codes(logged.warnings)) == ([], ["request_incomplete"])


def test_a_head_past_the_limit_is_a_problem_of_the_stub_that_it_was_for(llmstub, client):
    llmstub.load("reply:a", allow=["request_malformed"])
    headers = {"x-large": "0" * (limits.HEAD_BYTES + 1)}
    assert client.post(llmstub.url + CHAT, content=BODY, headers=headers).status_code == 431
    assert llmstub.wait_for().status == 431


def test_a_client_is_asked_to_go_on_and_is_refused_only_once_it_has_sent_all(stub):
    server = stub()
    headers = [("expect", "100-continue"), ("content-length", str(10**9))]
    connection = begun(b"", is_whole=False, headers=headers)
    with connect(server) as socket:
        socket.sendall(connection.data_to_send())
        assert server.wait_for().status == 413
        connection.ping(bytes(8))
        socket.sendall(connection.data_to_send())
        kinds = list(map(type, heard_until(connection, socket, events.PingAckReceived)))
    assert events.InformationalResponseReceived in kinds
    assert events.ResponseReceived not in kinds


def test_the_control_routes_and_their_guard(stub, client):
    stubs = f"{stub().url}/_llmstub/stubs"
    assert client.get(stubs).json()["own"] == "default"
    assert client.get(stubs, headers={"host": "example.com"}).status_code == 403
