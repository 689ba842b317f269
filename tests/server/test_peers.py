"""With no token, the control routes answer only a peer on the loopback."""

import asyncio
import shutil
import subprocess
import sys

import httpx
import pytest
from helpers import ROOT

from llmstub import create_app


@pytest.mark.parametrize(
    ("peer", "status"),
    [("192.0.2.7", 403), ("::ffff:192.0.2.7", 403), ("::ffff:127.0.0.1", 200), ("testclient", 200)],
)
def test_a_peer_is_judged_by_its_address(peer, status):
    async def statuses():
        transport = httpx.ASGITransport(create_app("reply:a"), client=(peer, 1))
        async with httpx.AsyncClient(transport=transport, base_url="http://stub") as client:
            paths = ("/", "/stubs/default/requests", "/health")
            answers = [await client.get(f"/_llmstub{path}") for path in paths]
            answers.append(await client.put("/_llmstub/stubs/default", json=["tool:bash"]))
            answers.append(await client.post("/v1/responses", json={"model": "m", "input": "x"}))
        return [answer.status_code for answer in answers]

    assert asyncio.run(statuses()) == [status, status, 200, status, 200]


# The namespace has only a loopback, which gets a second address to stand for another container.
FROM_ANOTHER_ADDRESS = """
ip address add 192.0.2.1/32 dev lo
llmstub() { "$0" -m llmstub "$@"; }
trap 'llmstub stop --all --token t >&2' EXIT
status() { curl -s -o /dev/null -w '%{http_code} ' --interface 192.0.2.1 "$@"; }
for token in "" --token=t; do
    llmstub serve --detach --host 192.0.2.1 --port 8911 $token >&2
    for version in --http1.1 --http2-prior-knowledge; do
        status $version -H 'authorization: Bearer t' http://192.0.2.1:8911/_llmstub/stubs
    done
    llmstub stop $token >&2
done
"""


def test_a_real_peer_needs_a_token_but_whoever_has_the_folder_does_not(tmp_path):
    isolated = [ROOT / "scripts/isolated"]
    if not shutil.which("ip") or subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("this needs iproute2 and a network namespace")
    command = [*isolated, "sh", "-ec", FROM_ANOTHER_ADDRESS, sys.executable]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["403", "403", "200", "200"]
    assert "With no --token" in done.stderr
