"""A project whose clients are created at import time, and a decoy that stands for their provider.

The decoy is also a proxy, which ends every tunnel in itself. Nothing is sent off the loopback.
"""

import socket
import ssl
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from helpers import ROOT

PROJECT = """
import asyncio, contextlib, importlib, os
import pytest, uvloop

URL, PROXY = os.environ["OPENAI_BASE_URL"], os.environ.get("PROXY")

def sender(library, loop):
    module = importlib.import_module(library)
    if library == "requests":
        session, proxies = module.Session(), {"http": PROXY, "https": PROXY}
        return lambda text: session.post(URL, text, verify=False, proxies=proxies)
    if loop is None:
        client = module.Client(verify=False, proxy=PROXY)
        return lambda text: client.post(URL, content=text)
    run, made = loop.new_event_loop().run_until_complete, []
    async def post(text):
        if library == "aiohttp":
            made[:] = made or [module.ClientSession()]
            await (await made[0].post(URL, data=text, ssl=False, proxy=PROXY)).read()
        else:
            made[:] = made or [module.AsyncClient(verify=False, proxy=PROXY)]
            await made[0].post(URL, content=text)
    return lambda text: run(post(text))

@pytest.fixture(scope="module", params=os.environ["CLIENTS"].split())
def send(request):
    library, _, loop = request.param.partition("+")
    return sender(library, globals().get(loop))

def test_stopped_with_no_connection(send, llmstub):
    with contextlib.suppress(Exception):
        send("secret")

def test_left_alone(send):
    send("live")

def test_stopped_on_the_open_connection(send, llmstub):
    with contextlib.suppress(Exception):
        send("secret")

def test_left_alone_afterwards(send):
    send("live")
"""
ROUTES = ["http", "https", "http by proxy", "https by proxy"]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def setup(self):
        if self.request.recv(1, socket.MSG_PEEK) == b"\x16":  # A TLS handshake begins so.
            self.request = self.server.tls.wrap_socket(self.request, server_side=True)
        super().setup()

    def finish(self):
        super().finish()
        self.request.close()

    def do_CONNECT(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        super().finish()
        self.setup()
        self.close_connection = False

    def do_POST(self):
        self.server.bodies.append(self.rfile.read(int(self.headers["content-length"])).decode())
        self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")


def _tls(folder):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=decoy")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + timedelta(1))
    pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    (folder / "decoy.pem").write_bytes(
        builder.sign(key, hashes.SHA256()).public_bytes(pem)
        + key.private_bytes(pem, pkcs8, serialization.NoEncryption())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "decoy.pem")
    return context


@contextmanager
def _decoy(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.tls, server.bodies = _tls(folder), []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


def run_project(pytester, code, *options):
    pytester.makeini(f"[pytest]\npythonpath = {ROOT / 'tests'}")
    pytester.makepyfile(code)
    return pytester.runpytest_subprocess("-pno:hypothesispytest", "-pno:anyio", *options)


def check_clients(pytester, monkeypatch, route, clients):
    """A client is a library, and after a ``+`` the loop that it runs on."""
    with _decoy(pytester.path) as decoy:
        scheme, is_proxied, _ = route.partition(" by proxy")
        address = f"127.0.0.1:{decoy.server_port}"
        if is_proxied:
            monkeypatch.setenv("PROXY", f"http://{address}")
        monkeypatch.setenv(
            "OPENAI_BASE_URL", f"{scheme}://{'models.invalid' if is_proxied else address}/v1"
        )
        monkeypatch.setenv("CLIENTS", " ".join(clients))
        run = run_project(pytester, PROJECT, "--tb=line")
    half = 2 * len(clients)
    assert decoy.bodies == ["live"] * half
    run.assert_outcomes(passed=half, failed=half)
    run.stdout.no_fnmatch_line("FAILED *left_alone*")
    run.stdout.fnmatch_lines(["*AssertionError: llmstub stopped *llmstub_shared_url*"] * half)
