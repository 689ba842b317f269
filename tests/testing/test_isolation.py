"""A stub shares its process with the user's code. Neither may disturb the other."""

import asyncio
import logging
import subprocess
import sys
from unittest.mock import patch

import pytest
from freezegun import freeze_time
from helpers import chat, connect, rest_of, send

from llmstub import Message, ToolCall, reply


def in_a_new_process(code, cli):
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=cli.folder, capture_output=True, text=True, timeout=60
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_waits_end_and_the_log_keeps_real_time_under_freezegun(cli, stub):
    server = stub(reply("late", hang=0.01, tps=1000))
    with freeze_time("2001-02-03"):
        assert chat(server).text == "late"
        with pytest.raises(AssertionError, match=r"Waited 0\.05 s"):
            server.wait_for(count=2, timeout=0.05)
        with pytest.raises(AssertionError, match=r"Waited 0\.05 s"):
            asyncio.run(server.wait_for_async(count=2, timeout=0.05))
        with pytest.raises(AssertionError, match="No call came"):
            server.release(timeout=0.05)
    assert not cli.entries()[0]["at"].startswith("2001")


def test_a_stub_can_be_imported_and_used_while_time_is_frozen(cli):
    code = """
import freezegun
with freezegun.freeze_time("2001-02-03"):
    import llmstub
    with llmstub.Stub("reply:a") as stub:
        try:
            stub.wait_for(timeout=0.05)
        except AssertionError as error:
            print(error)
"""
    assert in_a_new_process(code, cli).startswith("Waited 0.05 s")


def test_patches_of_sleep_do_not_count_the_stubs_waits(stub):
    with patch("asyncio.sleep") as async_sleep, patch("time.sleep") as sync_sleep:
        server = stub({"reply": "a b", "hang": 0.01, "tps": 1000}, "fault:reset")
        assert chat(server, stream=True).status == 200
        with pytest.raises(ConnectionError):
            chat(server)
        with pytest.raises(AssertionError):
            server.wait_for(count=3, timeout=0.02)
        server.close()
    assert (async_sleep.call_count, sync_sleep.call_count) == (0, 0)


def test_a_stub_changes_no_limit_and_patches_no_library(cli):
    code = """
import json, resource, urllib.request, uvicorn, llmstub
resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
handle_exit = uvicorn.Server.handle_exit
with llmstub.Stub({"reply": "a b", "tps": 1000}) as stub:
    body = json.dumps({"model": "m", "input": "hi", "stream": True}).encode()
    urllib.request.urlopen(f"{stub.base_url}/responses", body).read()
print(resource.getrlimit(resource.RLIMIT_NOFILE)[0], uvicorn.Server.handle_exit is handle_exit)
"""
    assert in_a_new_process(code, cli) == "256 True\n"


def test_a_forked_child_that_outlives_a_stubs_process_does_not_keep_its_lock(cli):
    code = """
import os, sys, llmstub
stub = llmstub.Stub("reply:a", dir=".llmstub")
if os.fork() == 0:
    print("forked", flush=True)
    sys.stdin.read()
os._exit(0)
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], cwd=cli.folder, **pipes) as parent:
        assert (parent.stdout.readline(), parent.wait()) == (b"forked\n", 0)
        assert chat(cli.serve("--step", "reply:b")).text == "b"


def test_calls_and_bad_http_stay_out_of_the_programs_logging(stub, caplog):
    caplog.set_level(logging.INFO)
    chat(server := stub())
    with connect(server) as client:
        client.sendall(b"not http\r\n\r\n")
        assert rest_of(client).startswith(b"HTTP/1.1 400")
    server.close()
    logging.getLogger("uvicorn.error").warning("the program's own")
    assert caplog.messages == ["the program's own"]


def test_a_bug_in_a_control_route_is_answered_and_logged(stub, caplog):
    server = stub()
    with patch("llmstub.script.library.available", side_effect=ZeroDivisionError):
        answer = send(f"{server.url}/_llmstub/stubs")
    server.close()
    assert (answer.status, answer.json["error"]) == (500, "Unexpected ZeroDivisionError().")
    assert [record.exc_info[0] for record in caplog.records] == [ZeroDivisionError]


def test_a_message_takes_its_tool_calls_third():
    call = ToolCall("a", "f", "{}")
    assert Message("assistant", "", [call]).tool_calls == [call]
