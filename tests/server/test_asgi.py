"""`create_app` on servers and transports that are not llmstub's own."""

import asyncio
import json
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest
from helpers import CHAT, chat, chat_body, codes, connect, offering, send, until, wire
from starlette.applications import Starlette
from starlette.routing import Mount

from llmstub import LlmstubError, create_app, fault, hold

STEPS = ["tool:search", {"reply": "one two", "tps": 1000}, "hang:300", "reply:last"]
SERVERS = {
    "uvicorn": ["uvicorn", "served:app", "--log-level", "warning", "--fd", "{fd}"],
    "hypercorn": [
        "hypercorn",
        "served:app",
        "-w0",
        "--log-level",
        "warning",
        "--bind",
        "fd://{fd}",
    ],
}


@contextmanager
def serving(cli, server):
    cli.write("served.py", f"import llmstub\napp = llmstub.create_app(*{STEPS}, dir='.llmstub')")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        fd = listener.fileno()
        command = [sys.executable, "-m", *(word.format(fd=fd) for word in SERVERS[server])]
        with subprocess.Popen(
            command, cwd=cli.folder, pass_fds=[fd], stderr=subprocess.PIPE
        ) as process:
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}"
            finally:
                process.terminate()
            assert b"Traceback" not in process.stderr.read()


@pytest.mark.parametrize("server", SERVERS)
def test_a_stock_server_plays_the_script_and_sees_a_client_leave(cli, server):
    with serving(cli, server) as url:
        (call,) = chat(url, tools=offering("search")).message["tool_calls"]
        assert call["function"]["name"] == "search"
        deltas = [event["choices"][0]["delta"] for event in chat(url, stream=True).events]
        assert "".join(delta.get("content", "") for delta in deltas) == "one two"
        with connect(url) as client:
            client.sendall(wire(headers="host: stub\r\n"))
            until(lambda: send(f"{url}/_llmstub/stubs/default").json["waiting"])
        assert cli.inline("sink", "read", "--hung-up", "--wait", 30).json["requests"] == 1
        assert chat(url).text == "last"
    cli.inline("sink", "check", "--all-played")


def with_client(app, scenario, base_url="http://stub"):
    async def run():
        transport = httpx.ASGITransport(app)
        async with httpx.AsyncClient(transport=transport, base_url=base_url) as client:
            return await scenario(client)

    return asyncio.run(run())


async def ask(client, path=CHAT):
    return (await client.post(path, json=chat_body())).json()["choices"][0]["message"]["content"]


async def logged(client):
    lines = (await client.get("/_llmstub/stubs/default/requests")).text.splitlines()
    return list(map(json.loads, lines))


def test_it_works_mounted_under_a_prefix():
    async def scenario(client):
        assert await ask(client) == "first"
        loaded = await client.put("/_llmstub/stubs/other", json=["reply:second"])
        assert loaded.json()["url"] == "http://stub/llm/stubs/other"
        assert await ask(client, f"/stubs/other{CHAT}") == "second"
        assert [entry["path"] for entry in await logged(client)] == [CHAT]

    app = Starlette(routes=[Mount("/llm", create_app("reply:first"))])
    with_client(app, scenario, "http://stub/llm")


def test_one_app_serves_one_event_loop_after_another():
    async def scenario(client):
        held = asyncio.create_task(ask(client))
        assert (await client.post("/_llmstub/stubs/default/release")).json()["released"] == 1
        return await held

    app = create_app(hold(reply="a"), hold(reply="b"))
    assert [with_client(app, scenario), with_client(app, scenario)] == ["a", "b"]


@pytest.mark.parametrize("kind", ["cut", "reset"])
def test_a_fault_that_needs_a_socket_gives_the_whole_answer_and_a_warning(kind):
    async def scenario(client):
        assert await ask(client) == "whole"
        return await logged(client)

    (entry,) = with_client(create_app(fault(kind, reply="whole")), scenario)
    assert codes(entry["warnings"]) == ["step_not_applicable"]


def test_a_cancelled_call_stops_waiting_and_is_no_proof_of_a_hang_up(cli):
    async def scenario(client):
        call = asyncio.create_task(ask(client))
        await client.get("/_llmstub/stubs/default/requests?wait=30")
        call.cancel()
        await asyncio.wait([call])
        assert (await client.get("/_llmstub/stubs/default")).json()["waiting"] == 0

    with_client(create_app("hang:300", dir=cli.folder / ".llmstub"), scenario)
    assert cli.inline("sink", "read", "--hung-up").json["requests"] == 0


def test_a_call_that_is_dropped_never_looks_whole():
    async def scenario(client):
        await client.put("/_llmstub/stubs/other", json=[hold(reply="a b", after=1)])
        call = asyncio.create_task(client.post(f"/stubs/other{CHAT}", json=chat_body(stream=True)))
        await client.get("/_llmstub/stubs/other/requests?wait=30")
        await client.delete("/_llmstub/stubs/other")
        with pytest.raises(ConnectionAbortedError):
            await call
        assert (await client.delete("/_llmstub/stubs/default")).status_code == 400

    with_client(create_app("reply:a"), scenario)


def test_an_app_that_is_only_imported_takes_no_lock(tmp_path):
    imported, served = (create_app("reply:a", dir=tmp_path) for _ in range(2))
    assert with_client(served, ask) == "a"
    with pytest.raises(LlmstubError, match="already served"):
        with_client(imported, ask)


def test_the_script_goes_on_through_several_lifespans(tmp_path):
    async def scenario(client):
        events, replies = asyncio.Queue(), asyncio.Queue()
        lifespan = asyncio.create_task(app({"type": "lifespan"}, events.get, replies.put))
        events.put_nowait({"type": "lifespan.startup"})
        assert await replies.get() == {"type": "lifespan.startup.complete"}
        text = await ask(client)
        events.put_nowait({"type": "lifespan.shutdown"})
        await lifespan
        return text

    app = create_app("reply:a", "reply:b", dir=tmp_path / "logs")
    assert [with_client(app, scenario), with_client(app, scenario)] == ["a", "b"]
    shutil.rmtree(tmp_path / "logs")
    assert with_client(app, ask) == "a"
