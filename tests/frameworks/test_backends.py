"""The examples with a service behind `--backend`, killed just after they have paid."""

import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest
from helpers import ROOT, codes, until

EXAMPLES = ROOT / "examples"
PAID_TWICE = ["effect_count", "effect_repeated"]


@contextmanager
def serving(program):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def is_listening():
        assert server.poll() is None
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([sys.executable, EXAMPLES / program, str(port)]) as server:
        try:
            until(is_listening)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def findings(cli, example, backend, *words):
    options = ["--script", EXAMPLES / example / "steps.yaml", "--at", "0:after_effect:1"]
    command = [sys.executable, EXAMPLES / example / "agent.py", *words]
    done = cli("crashtest", *options, "--backend", backend, "--", *command, code=None)
    assert done.json.get("points"), done
    found = sorted(set(codes(done.json["points"][0]["findings"])))
    assert done.code == bool(found), done
    return found


def test_the_script_answers_stripes_sdk(cli):
    # The script's list stays empty, so this also shows a repeat being caught.
    assert findings(cli, "stripe", "STRIPE_URL", "look") == PAID_TWICE
    assert findings(cli, "stripe", "STRIPE_URL", "key") == []


@pytest.mark.parametrize(("how", "found"), [("look", []), ("plain", PAID_TWICE)])
def test_stripes_sdk_in_front_of_a_service(cli, how, found):
    with serving("stripe/service.py") as url:
        assert findings(cli, "stripe", f"STRIPE_URL={url}", how) == found


def test_an_mcp_server(cli):
    with serving("mcp/server.py") as url:
        assert findings(cli, "mcp", f"MCP_URL={url}/mcp") == []
        assert findings(cli, "mcp", f"MCP_URL={url}/mcp", "plain") == PAID_TWICE
