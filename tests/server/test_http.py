"""Clients that speak HTTP in less usual ways, or leave."""

import gzip
import json
import socket
import zlib

import pytest
from helpers import (
    CHAT,
    answer_on,
    begin,
    chat,
    chat_body,
    codes,
    connect,
    read_until,
    rest_of,
    send,
    until,
    wire,
)

BODY = json.dumps(chat_body("marker")).encode()


def test_a_chunked_body_that_comes_a_byte_at_a_time_blocks_no_other(stub):
    server = stub()
    chunks = b"".join(b"1\r\n%c\r\n" % byte for byte in BODY)
    with connect(server) as client:
        client.sendall(f"POST {CHAT} HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n".encode())
        for byte in chunks:
            client.sendall(bytes([byte]))
        assert chat(server).status == 200
        client.sendall(b"0\r\n\r\n")
        assert answer_on(client).status == 200
    assert server.requests[1].body == json.loads(BODY)


@pytest.mark.parametrize(
    ("encoding", "data", "status"),
    [
        ("gzip", gzip.compress(BODY, mtime=0), 200),
        ("deflate", zlib.compress(BODY), 200),
        ("gzip", gzip.compress(BODY, mtime=0)[:-9], 400),
        ("gzip", gzip.compress(BODY, mtime=0) + gzip.compress(b"", mtime=0), 400),
        ("br", b"\x8b\x00\x80", 415),
    ],
    ids=["gzip", "deflate", "cut gzip", "two members", "brotli"],
)
def test_a_compressed_body_is_read_or_kept_as_it_came(cli, stub, encoding, data, status):
    assert send(stub().url + CHAT, data, headers={"content-encoding": encoding}).status == status
    (entry,) = cli.entries()
    assert entry["body"] == json.loads(BODY) if status == 200 else entry["raw_base64"]


def test_expect_100_continue(stub):
    with connect(stub()) as client:
        client.sendall(wire(BODY, headers="expect: 100-continue\r\n").removesuffix(BODY))
        assert read_until(client, b"\r\n\r\n").startswith(b"HTTP/1.1 100")
        client.sendall(BODY)
        assert answer_on(client).status == 200


def test_an_h2c_upgrade_is_declined_and_its_body_read(stub):
    server = stub()
    with connect(server) as client:
        for _ in range(2):
            client.sendall(
                wire(BODY, headers="connection: Upgrade, HTTP2-Settings\r\nupgrade: h2c\r\n")
            )
            assert answer_on(client).text == "stub reply"
    assert [request.body for request in server.requests] == [json.loads(BODY)] * 2


def test_a_half_closed_client_gets_its_answer(stub):
    with begin(stub()) as client:
        client.shutdown(socket.SHUT_WR)
        assert b"stub reply" in rest_of(client)


@pytest.mark.parametrize("abruptly", [False, True])
def test_clients_that_send_and_vanish_are_all_logged(stub, abruptly):
    server = stub()
    for _ in range(30):
        with connect(server) as client:
            client.sendall(wire(BODY) * 3)
            if abruptly:
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, b"\1\0\0\0\0\0\0\0")
    assert server.wait_for(count=90, contains="marker").call == 89


def test_a_client_that_leaves_mid_body_leaves_a_line_and_spends_no_step(stub):
    server = stub("reply:a", "reply:b")
    with connect(server) as client:
        client.sendall(wire(BODY)[:-5])
    request = server.wait_for()
    assert (request.raw, codes(request.warnings)) == (BODY[:-5].decode(), ["request_incomplete"])
    assert chat(server).text == "a"


@pytest.mark.parametrize("size", [10, 1_000_000])
def test_a_hanging_call_is_logged_at_once_blocks_nobody_and_ends_with_its_client(stub, size):
    server = stub("hang:300", "reply:b")
    status = f"{server.url}/_llmstub/stubs/default"
    with begin(server, chat_body("x" * size)):
        assert server.wait_for().step == {"hang": 300.0}
        assert (chat(server).text, send(status).json["waiting"]) == ("b", 1)
        with pytest.raises(AssertionError, match="whose client hung up; 0 came"):
            server.wait_for_hangup(timeout=0)
    assert server.wait_for_hangup().call == 0
    until(lambda: send(status).json["waiting"] == 0)


def test_a_body_past_the_limit_is_refused_before_it_is_read_and_leaves_a_line(cli):
    server = cli.serve("--max-body", 1)
    with connect(server) as client:
        client.sendall(f"POST {CHAT} HTTP/1.1\r\ncontent-length: {10**12}\r\n\r\n".encode())
        assert answer_on(client).status == 413
    with connect(server) as client:
        head = f"POST {CHAT} HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n".encode()
        client.sendall(head + b"200000\r\n" + bytes(0x200000))
        assert answer_on(client).status == 413
    bomb = send(
        server.url + CHAT, gzip.compress(bytes(20 << 20)), headers={"content-encoding": "gzip"}
    )
    assert "larger than 1 MB" in bomb.json["error"]["message"]
    assert [entry["status"] for entry in cli.entries()] == [413] * 3


def test_what_is_not_http_gets_a_400_and_prints_nothing(stub, capfd):
    server = stub()
    for data in (b"\x16\x03\x01 hello\r\n\r\n", b"CONNECT a.invalid:443 HTTP/1.1\r\n\r\n"):
        with connect(server) as client:
            client.sendall(data)
            assert rest_of(client).startswith(b"HTTP/1.1 400")
    assert capfd.readouterr().err == ""


def test_an_unknown_route_is_a_404_that_lists_the_routes(stub):
    server = stub()
    for reply in (send(f"{server.url}/v1/rerank", {}), send(f"{server.url}/v1")):
        assert reply.status == 404 and "/chat/completions" in reply.json["error"]["message"]
    assert [codes(request.problems) for request in server.requests] == [["route_unknown"]]


def test_an_answer_has_no_header_that_shows_the_clock_or_the_server(llmstub):
    assert set(chat(llmstub).headers) == {"content-type", "content-length", "x-request-id"}


@pytest.mark.parametrize(
    "data",
    [
        wire(path=f"/deployments/my model{CHAT}?key=s3cret"),
        wire(headers="x-api-key: s3cret\n\0\r\n"),
        f"POST {CHAT} HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\nzz\r\n".encode(),
    ],
    ids=["space in the path", "broken header", "broken chunk"],
)
def test_a_post_that_is_not_valid_http_is_a_problem_too(cli, stub, data):
    with connect(server := stub()) as client:
        client.sendall(data)
        assert rest_of(client).startswith(b"HTTP/1.1 400")
    (request,) = server.requests
    assert codes(request.problems) == ["request_malformed"]
    assert request.path.endswith(CHAT) and b"s3cret" not in cli.log().read_bytes()


def test_a_paced_stream_is_the_same_from_the_command_and_from_python(cli, stub):
    step = {"reply": "one two three", "tps": 1000, "quirks": ["keepalive"]}
    served = cli.serve("--name", "command", "--step", json.dumps(step))
    answer = chat(served, stream=True)
    assert answer.body.endswith(b"data: [DONE]\n\n")
    assert answer == chat(stub(step), stream=True)


def test_the_command_sees_a_client_leave_a_paced_stream(cli):
    served = cli.serve("--step", json.dumps({"reply": "one two", "tps": 0.01}))
    with begin(served, chat_body(stream=True)) as client:
        read_until(client, b'"role"')
    cli.inline("sink", "read", "--hung-up", "--wait", 30)


def test_requests_behind_a_hanging_one_are_logged_when_the_client_leaves(stub):
    server = stub({"reply": "a b", "hang": 300, "after": 1})
    with connect(server) as client:
        client.sendall(wire(BODY) * 3)
    assert server.wait_for(count=3).call == 2
