"""No verdict that rests on an absence is given from a log that may be incomplete."""

import gzip
import os
import resource
import signal
import sys

import psutil
import pytest
from helpers import CHAT, assistant, begin, chat, chat_body, connect, rest_of, send, until, wire

from llmstub import Stub
from llmstub.log import source
from llmstub.trace import query

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="sets another process's limits")

NO_SECRET = ("sink", "read", "--contains", "secret", "--expect-max", 0)


def limit(server, kind, value):
    resource.prlimit(server.process.pid, kind, (value, resource.RLIM_INFINITY))


def two_calls(to):
    chat(to, "a")
    chat(to, "a", assistant("b"), "c")


@pytest.mark.parametrize("spare_mb", [100, 200])
def test_a_call_that_there_is_no_memory_for_is_told(cli, spare_mb):
    server = cli.serve("--step", "reply:a")
    chat(server)
    used = psutil.Process(server.process.pid).memory_info().vms
    limit(server, resource.RLIMIT_AS, used + (spare_mb << 20))
    refused = chat(server, "secret" + "x" * (60 << 20))
    assert refused.status in (400, 413, 507)
    assert "emory" in refused.json["error"]["message"]
    cli.inline("sink", "check", code=1)
    assert cli.inline(*NO_SECRET, code=None).code in (1, 3)


def test_any_failure_before_the_line_counts_as_missing(cli, stub, monkeypatch):
    chat(server := stub())
    monkeypatch.setattr("llmstub.server.stub_state._entry", lambda *_: 1 / 0)
    assert chat(server, "secret").status == 507
    assert cli.inline("sink", "check", code=1).json["missing"] == 1


@pytest.mark.parametrize("resume", [False, True])
def test_a_late_call_does_not_reload_a_stopped_stub(cli, resume):
    cli.write("steps/mine.json", [{"reply": "a", "expect": {"contains": "password"}}])
    server = cli.serve("--step", "reply:a")
    chat(f"{server.url}/stubs/mine", "no")
    cli.inline("stop", "--name", "mine")
    if resume:
        server.process.kill()
        server.process.wait()
        server = cli.serve("--resume")
    late = chat(f"{server.url}/stubs/mine", "password")
    assert (late.status, "was unloaded" in late.json["error"]["message"]) == (404, True)
    assert "expect_failed" in cli.inline("sink", "check", "--name", "mine", code=1).err


@pytest.mark.parametrize("then", ["nothing", "kill", "resume"])
@pytest.mark.parametrize("how", ["emptied", "cut short", "trimmed", "unwritten"])
def test_every_reader_knows_of_a_loss(cli, how, then):
    server = cli.serve("--step", "reply:b")
    watcher = Stub.connect(server.url)
    two_calls(server)
    size = cli.log().stat().st_size
    if how == "unwritten":
        limit(server, resource.RLIMIT_FSIZE, size)
    chat(server, "secret")
    limit(server, resource.RLIMIT_FSIZE, resource.RLIM_INFINITY)
    if how == "trimmed":
        cli.log().write_bytes(
            cli.log().read_bytes().partition(b"\n")[2].replace(b"secret", b"public")
        )
    else:
        os.truncate(cli.log(), 0 if how == "emptied" else size)
    if then != "nothing":
        server.process.kill()
        server.process.wait()
    if then == "resume":
        two_calls(cli.serve("--resume", "--port", server.url.rpartition(":")[2]))
    assert "cannot be told" in cli.inline(*NO_SECRET, code=3).err
    assert "cannot be told" in cli.inline(*NO_SECRET, "--since", 1, code=3).err
    assert "cannot be told" in cli.inline("sink", "diff", "--expect-prefix", code=3).err
    assert "llmstub: warning" in cli.inline("sink", "show").err
    if then != "kill":
        with pytest.raises(AssertionError, match=r"could not be written|deleted or rotated"):
            watcher.requests  # noqa: B018


@pytest.mark.parametrize("resume", [False, True])
def test_a_problem_outlives_its_line_and_its_server(cli, resume):
    server = cli.serve("--step", "reply:a")
    send(server.url + "/nowhere", {})
    server.process.kill()
    server.process.wait()
    os.truncate(cli.log(), 0)
    if resume:
        chat(cli.serve("--resume"))
    assert "1 problem were removed" in cli.inline("sink", "check", code=1).err


@pytest.mark.parametrize("flags", [[], ["--fresh"]])
def test_a_new_run_owes_nothing_to_a_deleted_log(cli, flags):
    server = cli.serve("--step", "reply:a")
    send(server.url + "/nowhere", {"secret": "secret"})
    server.process.kill()
    server.process.wait()
    cli.log().unlink()
    chat(cli.serve("--step", "reply:a", *flags))
    cli.inline(*NO_SECRET)
    cli.inline("sink", "check")


@pytest.mark.parametrize(
    "why", ["too large", "too large unzipped", "unknown encoding", "long head"]
)
def test_a_body_that_was_not_kept_may_have_had_the_text(cli, why):
    server = cli.serve("--step", "reply:a", "--max-body", 1)
    packed = gzip.compress(str(chat_body("secret" * 200_000)).encode())
    if why == "too large":
        with connect(server) as client:
            client.sendall(f"POST {CHAT} HTTP/1.1\r\ncontent-length: 2000000\r\n\r\n".encode())
            assert b"413" in client.recv(20)
    elif why == "long head":
        with connect(server) as client:
            client.sendall(wire(chat_body("secret"), headers=f"x: {'a' * 262_144}\r\n"))
            assert b"431" in client.recv(20)
    else:
        encoding = "br" if why == "unknown encoding" else "gzip"
        send(server.url + CHAT, packed, headers={"content-encoding": encoding})
    chat(server)
    for way in ([], ["--url", server.url]):
        assert "body of call 0" in cli.inline(*NO_SECRET, *way, code=3).err
        cli.inline(*NO_SECRET, *way, "--since", 1)
        for absence in (["--not-contains", "secret"], ["--has-tools", "false"]):
            assert cli.inline("sink", "read", *way, *absence).json["requests"] == 1
        cli.inline("sink", "read", *way, "--path", "/v1", "--expect-max", 2)


def test_a_diff_in_python_minds_a_body_that_was_not_read(stub):
    two_calls(server := stub())
    send(server.url + CHAT, b"?", headers={"content-encoding": "br"})
    with pytest.raises(AssertionError, match="body of call 2"):
        server.diff()


def test_a_local_read_waits_for_the_server_to_read_what_was_sent(cli, monkeypatch):
    server = cli.serve("--step", "reply:a")
    server.process.send_signal(signal.SIGSTOP)
    with begin(server, chat_body("secret")):
        with monkeypatch.context() as patch:
            patch.setattr(source, "_PATIENCE", 0.1)
            assert "does not answer" in cli.inline(*NO_SECRET, code=3).err
        reader = psutil.Process((reading := cli.start(*NO_SECRET)).pid)
        until(lambda: reading.poll() is not None or reader.net_connections())
        server.process.send_signal(signal.SIGCONT)
        assert reading.wait() == 1


def test_a_watch_that_the_server_did_not_outlast_is_no_pass(cli, monkeypatch):
    server = cli.serve("--step", "reply:a")
    monkeypatch.setattr(
        query.clock, "sleep", lambda _: (server.process.kill(), server.process.wait())
    )
    monkeypatch.setattr(query.clock, "backoff", lambda _: iter([1, 1]))
    assert "stopped while" in cli.inline(*NO_SECRET, "--wait", 5, code=3).err
    cli.inline(*NO_SECRET, "--wait", 5)


def test_a_hang_up_that_could_not_be_written_is_told(cli):
    server = cli.serve("--step", "hang:300")
    with begin(server) as client:
        until(cli.entries)
        events = cli.folder / ".llmstub/_state/default/events.jsonl"
        limit(server, resource.RLIMIT_FSIZE, max(events.stat().st_size, 100))
        client.shutdown(1)
        rest_of(client)
    said = cli.inline("sink", "read", "--hung-up", "--expect-max", 0, code=3).err
    assert "How call 0 ended" in said
    cli.inline("sink", "read", "--expect-max", 1)
