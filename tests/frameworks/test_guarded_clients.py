"""The fixture's guard, with further libraries and real providers' names. Use scripts/isolated."""

import psutil
import pytest
from guard_cases import ROUTES, check_clients, run_project


@pytest.mark.parametrize("route", ROUTES)
def test_no_client_sends_to_the_former_address(pytester, monkeypatch, route):
    clients = ["aiohttp+asyncio", "aiohttp+uvloop", "httpx2", "httpx2+uvloop"]
    check_clients(pytester, monkeypatch, route, clients)


PROJECT = """
import contextlib, socket, urllib.request
import anthropic, httpx, openai, pytest, requests, uvloop, vcr

URL = "https://api.openai.com/v1/models"
TAPE = f'''
version: 1
interactions:
- request: {{method: GET, uri: "{URL}", body: null, headers: {{}}}}
  response: {{status: {{code: 200, message: OK}}, headers: {{}}, body: {{string: taped}}}}
'''
sync = openai.OpenAI(api_key="real", max_retries=0)
concurrent = anthropic.AsyncAnthropic(api_key="real", max_retries=0)
CALLS = {
    "openai": lambda: sync.responses.create(model="m", input="secret"),
    "anthropic": lambda: uvloop.run(concurrent.messages.count_tokens(model="m", messages=[])),
    "urllib": lambda: urllib.request.urlopen("https://API.groq.com./"),
    "socket": lambda: socket.create_connection(("mine.openai.azure.com", 443)),
}

@pytest.mark.parametrize("name", CALLS)
def test_stopped(llmstub, name):
    with contextlib.suppress(Exception):
        CALLS[name]()

def test_another_host_only_meets_the_missing_network(llmstub):
    with pytest.raises(httpx.ConnectError):
        httpx.get("https://shop.invalid")

@pytest.mark.parametrize("library", [httpx, requests])
def test_taped(llmstub, tmp_path, library):
    (tmp_path / "tape.yaml").write_text(TAPE)
    with vcr.use_cassette(tmp_path / "tape.yaml"):
        assert library.get(URL).text == "taped"
"""


def test_providers_are_stopped_by_name_unless_they_are_mocked(pytester):
    links = [name for name, link in psutil.net_if_stats().items() if link.isup]
    assert links == ["lo"], "A broken guard would let these calls out. Use scripts/isolated."
    run = run_project(pytester, PROJECT, "--tb=line")
    run.assert_outcomes(passed=3, failed=4)
    hosts = ["api.openai.com", "api.anthropic.com", "api.groq.com", "mine.openai.azure.com"]
    run.stdout.fnmatch_lines([f"*llmstub stopped a request to {host}:443*" for host in hosts])
