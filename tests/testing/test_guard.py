"""While a test has the fixture, its process cannot reach a real model."""

import pytest
from guard_cases import ROUTES, check_clients, run_project

from llmstub.dialects import environment


@pytest.mark.slow
@pytest.mark.parametrize("route", ROUTES)
def test_no_client_sends_to_the_former_address(pytester, monkeypatch, route):
    clients = ["requests", "httpx", "httpx+asyncio", "httpx+uvloop"]
    check_clients(pytester, monkeypatch, route, clients)


PROJECT = """
import contextlib, os, socket
import pytest
from helpers import chat
from llmstub import Stub
from openai import OpenAI

FORMER = os.environ["FORMER"]
client = OpenAI(api_key="real", max_retries=0)

def test_import_time(llmstub):
    client.responses.create(model="m", input="secret")

def test_skips(llmstub):
    try:
        chat(FORMER.replace("127.0.0.1", "localhost"))
    except OSError:
        pytest.skip("offline")

def test_bare_socket(llmstub):
    with socket.socket() as bare, contextlib.suppress(OSError):
        bare.connect(("127.0.0.1", int(FORMER.rpartition(":")[2])))

@pytest.fixture
def agent(llmstub):
    yield
    with contextlib.suppress(OSError):
        chat(FORMER)

def test_teardown(agent):
    pass

@pytest.fixture
def eager():
    with contextlib.suppress(OSError):
        chat(FORMER)

def test_fixture_that_comes_first(eager, llmstub):
    chat(llmstub)

def test_other_servers(llmstub):
    with Stub("reply:second") as second:
        assert chat(second).text == "second"
    assert chat(llmstub).status == 200
"""


@pytest.fixture
def former(stub, monkeypatch):
    server = stub()
    monkeypatch.setenv("FORMER", server.url)
    monkeypatch.setenv("OPENAI_BASE_URL", server.base_url)
    monkeypatch.setenv("GROQ_BASE_URL", "http://[no url")
    return server


@pytest.mark.slow
@pytest.mark.parametrize("is_shared", [False, True])
def test_the_test_fails_whatever_becomes_of_the_error(pytester, former, is_shared):
    run = run_project(pytester, PROJECT, f"-ollmstub_shared_url={is_shared}")
    assert former.requests == []
    run.assert_outcomes(passed=2 + is_shared, failed=4 - is_shared, errors=1)
    message = "E *AssertionError: llmstub stopped a request to localhost:*llmstub_shared_url*"
    run.stdout.fnmatch_lines(["*teardown of test_teardown*", message, "*_ test_skips _*", message])


@pytest.mark.slow
def test_the_sidecar_may_be_what_the_variables_held(pytester, former, monkeypatch):
    monkeypatch.setenv("LLMSTUB_URL", former.url)
    code = "from helpers import chat\ndef test(llmstub): assert chat(llmstub).status == 200"
    run_project(pytester, code).assert_outcomes(passed=1)


@pytest.mark.parametrize(
    ("value", "url"),
    [
        ("", "localhost:11434"),
        ("gpu", "gpu:11434"),
        (":1", "localhost:1"),
        ("http://a", "http://a"),
    ],
)
def test_ollamas_address_is_completed_as_its_clients_do(value, url):
    assert environment.base_urls({"OLLAMA_HOST": value}) == [url]
