"""`serve` and the commands around it, as processes."""

import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from helpers import answer_on, begin, chat, is_gone, rest_of, send, until

from llmstub import Stub, __version__
from llmstub.cli import COMMANDS


def test_serve_prints_its_address_and_a_line_a_call(cli):
    server = cli.serve("--name", "qa-f31-tool")
    assert server.info == {
        "ok": True,
        "kind": "llm-stub",
        "name": "qa-f31-tool",
        "path": str(cli.folder / ".llmstub/_state/qa-f31-tool/script.json"),
        "url": f"http://127.0.0.1:{urlsplit(server.url).port}",
        "base_url": f"{server.url}/v1",
        "page": f"{server.url}/_llmstub/",
        "steps": 2,
        "already_running": False,
        "requests_log": str(cli.log("qa-f31-tool")),
        "earlier_requests": 0,
        "pid": server.process.pid,
    }
    assert cli.log("qa-f31-tool").read_bytes() == b""
    chat(server), send(f"{server.url}/%1b[2J%0afake", {})
    first, second = (server.process.stderr.readline().decode() for _ in range(2))
    assert first.startswith('call 0  /v1/chat/completions  tool terminal {"command":"sleep 300"}')
    assert second.startswith("call 1  /\\x1b[2J\\nfake  status 404  [problem route_unknown")
    assert "already served at" in cli("serve", "--name", "qa-f31-tool", code=3).err
    cli("serve", "--name", "qa-f31-tool", "--step", "reply:swapped")
    assert chat(server).text == "swapped"
    cli.inline("serve", "--name", "qa-f31-tool", "--detach", "--port", 1, code=2)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_it_during_a_hang_with_no_answer(cli, number):
    server = cli.serve("--step", "hang:300", "--quiet")
    with begin(server) as client:
        until(cli.entries)
        server.process.send_signal(number)
        assert server.process.communicate(timeout=30) == (b"", b"")
        assert (server.process.returncode, rest_of(client)) == (0, b"")
    assert "dropped when the stub stopped" in cli.inline("sink", "show").out


def test_a_stderr_that_nobody_reads_stalls_nothing(cli):
    server = cli.serve()
    for _ in range(400):
        assert send(f"{server.url}/{'x' * 200}", {}).status == 404
    server.process.terminate()
    assert server.process.wait(30) == 0


def test_ten_detached_at_once_make_one_server_that_keeps_its_port(cli):
    with ThreadPoolExecutor(10) as pool:
        answers = list(pool.map(lambda _: cli("serve", "--detach").json, range(10)))
    assert sorted(answer["already_running"] for answer in answers) == [False] + [True] * 9
    ((url, pid),) = {(answer["url"], answer["pid"]) for answer in answers}
    assert cli.inline("stop").json["stopped"] == ["default"]
    assert cli("serve", "--print-url").out == f"{url}\n"
    until(lambda: is_gone(pid))
    assert [cli.inline("stop", "--all").json["stopped"] for _ in range(2)] == [["default"], []]


def test_resume_goes_on_with_the_swapped_script_and_keeps_its_problems(cli):
    script = {"steps": ["reply:a", "reply:b"], "rules": [{"times": 1, "reply": "rule"}]}
    server = cli.serve("--resume")
    cli.inline("load", "--script", cli.write("s.json", script))
    assert [chat(server).text for _ in range(2)] == ["rule", "a"]
    send(f"{server.url}/nowhere", {})
    server.process.kill(), server.process.wait()
    server = cli.serve("--resume")
    assert (chat(server).text, server.info["earlier_requests"]) == ("b", 3)
    assert "route_unknown" in cli.inline("sink", "check", "--all-played", code=1).err


def test_fresh_sets_the_old_log_aside_on_a_swap_too(cli, stub):
    server = stub()
    for text in ("one", "two"):
        chat(server, text)
        assert cli.inline("serve", "--step", "reply:a", "--fresh").json["earlier_requests"] == 0
    chat(server)
    assert [entry["call"] for entry in cli.entries()] == [0]
    archive = cli.folder / ".llmstub/_state/default/archive"
    assert [b'"two"' in (archive / f"{n}.jsonl").read_bytes() for n in (1, 2)] == [False, True]


def test_a_wrong_script_exits_2_and_changes_nothing(cli, stub):
    assert "Did you mean 'qa-f31-tool'" in cli.inline("serve", "--name", "qa-f31", code=2).err
    assert cli.inline("serve", "--step", "rpely:a", "--print-url", code=2).out == ""
    assert list(cli.folder.iterdir()) == []
    server = stub("reply:a", "reply:b")
    chat(server)
    cli.inline("serve", "--step", "rpely:a", "--fresh", code=2)
    assert (chat(server).text, len(cli.entries())) == ("b", 2)


def test_a_busy_port_and_an_unwritable_folder_get_a_sentence(cli):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        said = cli("serve", "--detach", "--port", port, code=3).json["error"]
    assert said == f"Cannot listen on 127.0.0.1:{port}: Address already in use."
    assert not cli.log().exists()
    assert (
        "Cannot write to" in cli.inline("serve", "--dir", cli.write("file", "") / "a", code=3).err
    )


def test_no_stale_or_damaged_file_blocks_a_start(cli, stub):
    for name in ("lock", "state.json", "script.json", "missing", "events.jsonl", "counters"):
        cli.write(f".llmstub/_state/default/{name}", b"\0\0")
    assert chat(cli.serve("--resume")).text == "stub reply"


def test_a_server_that_took_over_the_port_is_not_taken_for_the_old_one(cli, stub, tmp_path):

    (old := stub()).close()
    with Stub("reply:stranger", port=urlsplit(old.url).port) as stranger:
        assert cli.inline("stop").json["stopped"] == []
        cli.inline("load", "--step", "reply:a", code=3)
        assert chat(stranger).text == "stranger"


def test_names_are_looked_up_in_steps_dir_then_steps_then_the_package(cli, stub):
    server, load = stub(), ["load", "--name", "default"]
    texts = []
    for folder in ("elsewhere", "steps", "given"):
        cli.write(f"{folder}/default.json", [f"reply:{folder}"])
        cli.inline(*load, *(["--steps-dir", folder] if folder == "given" else []))
        texts.append(chat(server).text)
    assert texts == ["stub reply", "steps", "given"]


@pytest.mark.parametrize(
    ("env", "flags", "text"),
    [
        ({"LLMSTUB_STEP": "reply:a\nreply:b"}, [], "a"),
        ({"LLMSTUB_STEP": '["reply:a"]'}, [], "a"),
        ({"LLMSTUB_SCRIPT": "steps:\n- reply: a"}, [], "a"),
        (
            {"LLMSTUB_SCRIPT": "absent.yaml", "LLMSTUB_NAME": "x"},
            ["--step", "reply:b", "--name", "default"],
            "b",
        ),
        ({"LLMSTUB_PORT": "tcp://10.0.0.1:8911", "LLMSTUB_STEP": "reply:a"}, [], "a"),
    ],
)
def test_variables_give_options_and_flags_beat_them(cli, stub, monkeypatch, env, flags, text):
    server = stub()
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    cli.inline("serve", *flags)
    assert chat(server).text == text


def test_load_release_list_and_stop_work_by_folder_and_by_url(cli, stub, monkeypatch):
    server = stub()
    monkeypatch.setenv("HTTP_PROXY", stub("status:500", name="proxy").url)
    for name, way in (("a", ["--url", server.url]), ("b", ["--url", f"{server.url}/stubs/b/v1"])):
        url = cli.inline("load", *way, "--name", name, "--step", "hold:g", "--step", "hold:g").json[
            "url"
        ]
        with begin(url) as first:
            assert cli.inline("release", "g", "--name", name).json["released"] == 1
            assert answer_on(first).text == ""
        with begin(url) as second:
            cli.inline("sink", "read", *way, "--name", name, "--expect-min", 2, "--wait", 60)
            assert (
                "Calls wait at 'g'"
                in cli.inline("release", *way, "--name", name, "--timeout", 0, code=1).err
            )
            (listed,) = cli.inline("list", *way, "--name", name).json["stubs"]
            assert (listed["url"], listed["calls"], listed["waiting"]) == (url, 2, 1)
            cli.inline("stop", "--name", name)
            assert rest_of(second) == b""
    assert cli.entries("proxy") == []
    assert "2 servers run" in cli.inline("load", "--name", "c", "--step", "finish", code=2).err
    cli.inline("stop", "--name", "proxy")
    assert (
        cli.inline("load", "--name", "c", "--step", "finish").json["url"] == f"{server.url}/stubs/c"
    )


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help_with_an_example(cli, command):
    assert (
        f"llmstub {command}" in cli.inline(*command.split(), "--help").out.partition("example:")[2]
    )


def test_version_and_a_misspelt_command(cli):
    assert cli("--version").out == f"llmstub {__version__}\n"
    assert "Did you mean 'sink read'" in cli.inline("sink", "raed", code=2).json["hint"]


def test_a_closed_pipe_shows_no_traceback(cli, stub):
    chat(stub(), "x" * 1_000_000)
    process = cli.start("sink", "read", "--raw", stderr=subprocess.PIPE)
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == (b"", 141)
