"""The HTTP relay, between raw sockets: the test plays both the agent and the service."""

import gzip
import json
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from helpers import PATIENCE, answer_on, codes, connect, read_until, rest_of, until, wire

from llmstub.backends.backend import Backend, Backends
from llmstub.core.errors import LlmstubError
from llmstub.engine.plan import Pause
from llmstub.script import loader
from llmstub.server.process import Server
from llmstub.server.responder import Responder
from llmstub.server.settings import Settings

STREAM = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n"


def answer(body=b"", status=200, headers=""):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    head = f"HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {len(data)}\r\n"
    return f"{head}{headers}\r\n".encode() + data


def rpc(**fields):
    return {"jsonrpc": "2.0", "id": 1, **fields}


def event(message):
    return b"data: %b\r\n\r\n" % json.dumps(message).encode()


def calling(tool):
    return rpc(method="tools/call", params={"name": tool, "arguments": {}})


class Rig:
    def __init__(self, folder, stack, url):
        self._stack, self.folder = stack, folder
        self.listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.listener.settimeout(PATIENCE)
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        settings = Settings(dir=str(folder), port=0, quiet=True)
        server = Server(settings, loader.from_data({"then": "fail"})).start_thread()
        stack.callback(server.stop)
        self.backends = Backends([Backend("API", url.format(self.address))], server, "run")
        stack.callback(self.backends.close)
        self.url = self.backends.start()["API"]
        self.accept().close()  # The probe.

    def accept(self):
        peer = self._stack.enter_context(self.listener.accept()[0])
        peer.settimeout(PATIENCE)
        return peer

    def ask(self, request):
        agent = self._stack.enter_context(connect(self.url))
        agent.sendall(request)
        return agent

    def begin(self, body, path="/pay"):
        """The agent's socket, and the service's once it has the request."""
        agent, service = self.ask(wire(body, path)), self.accept()
        read_until(service, json.dumps(body).encode())
        return agent, service

    def exchange(self, body, reply, path="/pay"):
        agent, service = self.begin(body, path)
        service.sendall(reply)
        return answer_on(agent)

    def list_tools(self):
        tools = [{"name": "pay"}, {"name": "look", "annotations": {"readOnlyHint": True}}]
        self.exchange(rpc(method="tools/list"), answer(rpc(result={"tools": tools})))

    @property
    def journal(self):
        return next(self.folder.rglob("events.jsonl")).read_text()

    def seen(self, timeout=PATIENCE):
        self.backends.settle(timeout)
        events = map(json.loads, self.journal.splitlines())
        return [f"{e['event']} {e['name']}" for e in events if e["event"] in ("effect", "refusal")]


@pytest.fixture
def make_rig(tmp_path):
    with ExitStack() as stack:
        yield lambda url: Rig(tmp_path, stack, url)


@pytest.fixture
def rig(make_rig):
    return make_rig("http://{}")


def test_both_ways_pass_unchanged(rig):
    body = gzip.compress(b"hello")
    head = "x-a: 1\r\nx-a: 2\r\nconnection: x-hop\r\nx-hop: 1\r\nexpect: 100-continue\r\n"
    agent = rig.ask(wire(body, "//a/../b%2f?q=%zz|", head).removesuffix(body))
    assert b" 100 " in read_until(agent, b"\r\n\r\n")
    agent.sendall(body)
    service = rig.accept()
    assert read_until(service, body) == (
        f"POST //a/../b%2f?q=%zz| HTTP/1.1\r\nHost: {rig.address}\r\n"
        f"content-length: {len(body)}\r\nx-a: 1\r\nx-a: 2\r\n\r\n".encode()
        + body
    )
    service.sendall(answer(body, 201, "content-encoding: gzip\r\n"))
    headers = {"content-length": str(len(body)), "content-encoding": "gzip"}
    assert answer_on(agent) == (201, headers, body)
    agent.sendall(b"GET /events HTTP/1.1\r\n\r\n")
    service = rig.accept()
    service.sendall(STREAM + event("first"))
    read_until(agent, b"first")
    agent.close()
    assert rest_of(service).startswith(b"GET /events")
    assert rig.seen() == ["effect a/../b"]


def test_the_status_decides_and_a_redirect_comes_back(rig):
    for status in (200, 402, 503):
        assert rig.exchange({"a": 1}, answer(status=status), f"/{status}").status == status
    for there, here in [(f"http://{rig.address}", rig.url), ("http://127.0.0.1:1",) * 2, ("", "")]:
        moved = rig.exchange({"a": 1}, answer(status=307, headers=f"Location: {there}/b?c\r\n"))
        assert moved.headers["location"] == f"{here}/b?c"
    assert rig.seen() == ["effect 200", "refusal 402", "effect 503", *["refusal pay"] * 3]


def test_only_a_request_that_was_sent_may_have_happened(rig):
    agent, service = rig.begin({"a": 1}, "/sent")
    service.close()
    assert rest_of(agent) == b""
    rig.listener.close()
    assert rest_of(rig.ask(wire(b"{}", "/unsent"))) == b""
    assert rig.seen() == ["effect sent", "refusal unsent"]


def test_settling_waits_for_the_answer_to_a_dead_agent(rig):
    agent, service = rig.begin({"a": 1}, "/slow")
    agent.close()
    threading.Timer(0.1, service.sendall, [answer(status=402)]).start()
    assert rig.seen() == ["refusal slow"]
    rig.ask(wire(b"{}", "/stuck")).close()
    read_until(rig.accept(), b"{}")
    assert rig.seen(timeout=0.01) == ["refusal slow", "effect stuck"]


def test_no_part_of_the_url_that_may_be_a_token_is_logged(make_rig):
    rig = make_rig("http://me:Secret1@{}/v1/hooks/Secret2?t=Secret3")
    assert rig.url == f"http://me:Secret1@{rig.backends.addresses[0]}/v1/hooks/Secret2?t=Secret3"
    rig.exchange({"a": 1}, answer(), "/v1/hooks/Secret2/send?t=Secret3&api_key=Secret4")
    assert rig.seen() == ["effect v1/hooks/[redacted]/send"]
    assert "Secret" not in rig.journal


def test_the_body_decides_for_mcp_and_graphql(rig):
    rig.list_tools()
    rig.exchange(calling("look"), answer(rpc(result={})))
    for refusal in ({"isError": True}, {"resultType": "input_required"}):
        rig.exchange(calling("pay"), answer(rpc(result=refusal)))
    packed = gzip.compress(json.dumps(rpc(error={"code": -32602})).encode())
    rig.exchange(calling("pay"), answer(packed, headers="content-encoding: gzip\r\n"))
    assert rig.exchange(calling("pay"), answer(rpc(result={}))).json == rpc(result={})
    for result in ({"errors": [{}]}, {"errors": [{}], "data": None}):
        rig.exchange({"query": "mutation M { a }"}, answer(result))
    assert rig.seen() == [*["refusal pay"] * 3, "effect pay", "refusal M", "effect M"]


def test_the_relay_lists_the_tools_if_the_agent_has_not(rig):
    agent = rig.ask(wire(calling("look")))
    look = {"name": "look", "annotations": {"readOnlyHint": True}}
    for wanted, page in [(b"{}}", {"nextCursor": "2"}), (b'"2"}}', {"tools": [look]})]:
        service = rig.accept()
        asked = json.loads(read_until(service, wanted).partition(b"\r\n\r\n")[2])
        service.sendall(answer(rpc(id=asked["id"], result=page)))
    rig.accept().sendall(answer(rpc(result={})))
    assert answer_on(agent).json == rpc(result={})
    assert rig.seen() == []


@pytest.mark.parametrize("approves", [True, False])
def test_an_mcp_servers_question_reaches_the_agent(rig, approves):
    rig.list_tools()
    agent, service = rig.begin(calling("pay"))
    service.sendall(STREAM + event(rpc(method="elicitation/create")))
    read_until(agent, b"elicitation")
    if approves:
        rig.exchange(rpc(result={"action": "accept"}), answer(status=202))
        service.close()
    agent.close()
    assert rig.seen() == ["effect pay" if approves else "refusal pay"]


def test_only_the_result_of_an_mcp_stream_is_held(rig, monkeypatch):
    held = {"after_effect": Pause(gate="kill")}
    monkeypatch.setattr(Responder, "pause_at", lambda _, moment, *facts: held.get(moment))
    rig.list_tools()
    agent, service = rig.begin(calling("pay"))
    service.sendall(STREAM + event({"jsonrpc": "2.0", "method": "notifications/progress"}))
    read_until(agent, b"progress")
    service.sendall(event(rpc(result={})))
    assert until(rig.seen) == ["effect pay"]
    agent.shutdown(socket.SHUT_WR)
    assert b"result" not in rest_of(agent)


def test_the_older_mcp_transport_gets_no_verdict(rig):
    rig.list_tools()
    rig.exchange(calling("pay"), answer(status=202))
    with pytest.raises(LlmstubError, match=r"API speaks MCP's older HTTP\+SSE"):
        rig.backends.check_relayed()


def test_a_websocket_gets_no_verdict(rig):
    agent = rig.ask(
        b"GET / HTTP/1.1\r\nhost: a\r\nconnection: upgrade\r\nupgrade: websocket\r\n"
        b"sec-websocket-version: 13\r\nsec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
    )
    assert answer_on(agent).status == 426
    with pytest.raises(LlmstubError, match="opened a WebSocket to the backend API"):
        rig.backends.check_relayed()


def test_a_large_body_and_many_requests_at_once(rig):
    large = bytes(range(256)) * 20_000
    agent, service = rig.ask(wire(large, "/large")), rig.accept()
    with service.makefile("rb") as received:
        while received.readline() != b"\r\n":
            pass
        assert received.read(len(large)) == large
    threading.Thread(target=service.sendall, args=[answer(large)]).start()
    assert answer_on(agent).body == large
    exchanges = [rig.begin({"number": number}) for number in range(110)]
    for number, (agent, service) in reversed(list(enumerate(exchanges))):
        service.sendall(answer(number))
        assert answer_on(agent).json == number
    assert len(rig.seen()) == 111


class Accepting(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.wfile.write(answer({}))


@contextmanager
def accepting(tls=None):
    with HTTPServer(("127.0.0.1", 0), Accepting) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"API={'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


# It asks the model once, and then makes the refunds that it is given as KEY:CENTS.
AGENT = """
import json, os, sys
sys.tracebacklimit = 0
from urllib.request import ProxyHandler, Request, build_opener
post = lambda url, body, headers={}: build_opener(ProxyHandler({})).open(
    Request(url, json.dumps(body).encode(), headers)
).read()
task = {"model": "m", "messages": [{"role": "user", "content": "Refund."}]}
post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", task)
for key, cents in (word.split(":") for word in sys.argv[1:]):
    post(os.environ["API"] + "/refund", {"cents": cents}, {"PayPal-Request-Id": key})
"""
REFUNDING = ["--", sys.executable, "-S", "-c", AGENT]


@pytest.mark.parametrize(
    ("rule", "refunds", "found"),
    [
        ({"key": "PayPal-Request-Id"}, ["a:5", "b:7"], set()),
        ({}, ["a:5", "b:7"], {"effect_repeated"}),
        ({"key": "PayPal-Request-Id"}, ["a:5", "a:7"], {"key_reused"}),
    ],
)
def test_a_key_of_the_services_own(cli, rule, refunds, found):
    script = cli.write("s.json", {"steps": [{"reply": "Yes."}], "effects": {"refund": rule}})
    with accepting() as backend:
        options = ["--script", script, "--backend", backend, "--at", "0:after_effect:1"]
        done = cli("crashtest", *options, *REFUNDING, *refunds, code=int(bool(found))).json
    (run,) = done["points"] or [done["unharmed"]]
    assert set(codes(run["findings"])) == found


def test_a_certificate_is_verified(cli, tmp_path):
    pem = tmp_path / "own.pem"
    make = (
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=a -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run([*make.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    with accepting(tls) as backend:
        words = ["run", "--step", "reply:Yes.", "--backend", backend, *REFUNDING, "a:5"]
        cli(*words, env={"SSL_CERT_FILE": str(pem), "https_proxy": "http://127.0.0.1:1"})
        refused = cli(*words, code=3)
    assert "API cannot be reached over TLS at 127.0.0.1: self" in refused.out + refused.err
