"""The control routes, their guards, and many stubs on one server."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil
import pytest
from helpers import CHAT, answer_on, begin, chat, chat_body, codes, connect, send, until

from llmstub import Stub, UsageError
from llmstub.core import limits


def test_a_stub_is_made_played_read_and_unloaded(stub):
    server = stub()
    route = f"{server.url}/_llmstub/stubs/a"
    made = send(route, b"- reply: one\n- reply: two", "PUT").json
    assert (made["base_url"], made["steps"], made["already_running"]) == (
        f"{server.url}/stubs/a/v1",
        2,
        False,
    )
    assert [chat(made["url"], text).text for text in ("x", "y")] == ["one", "two"]
    status = send(route).json
    assert [status[key] for key in ("position", "calls", "waiting", "problems")] == [2, 2, 0, 0]
    assert [s["name"] for s in send(f"{server.url}/_llmstub/stubs").json["stubs"]] == [
        "default",
        "a",
    ]
    assert send(route, method="DELETE").status == 200
    assert [
        (line["call"], line["path"]) for line in send(f"{route}/requests?contains=y").lines
    ] == [(1, CHAT)]
    assert (send(route).status, server.requests) == (404, [])


def test_requests_waits_for_a_match(stub):
    server = stub()
    route = f"{server.url}/_llmstub/stubs/default/requests"
    assert send(f"{route}?wait=0.01")[::2] == (200, b"")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(send, f"{route}?contains=late&role=user&wait=60")
        chat(server, "early"), chat(server, "late")
        assert [line["call"] for line in waiting.result().lines] == [1]


@pytest.mark.parametrize(
    ("method", "path", "status", "words"),
    [
        ("GET", "/stubs/default/requests?contain=a", 400, "Did you mean 'contains'"),
        ("GET", "/stubs/default/requests?contains=", 400, "contains is empty"),
        ("GET", "/stubs/default/requests?model=a&model=b", 400, "more than once"),
        ("GET", "/stubs/default/requests?has_tools=maybe", 400, "true or false"),
        ("GET", "/stubs/default/requests?offset=0&contains=a", 400, "not a parameter"),
        ("GET", "/stubs/absent/requests", 404, "no log"),
        ("PUT", "/stubs/default", 400, "is empty"),
        ("PUT", "/stubs/..", 400, "not a valid stub name"),
        ("PUT", "/stubs/default?fersh=1", 400, "Did you mean 'fresh'"),
        ("POST", "/stubs/default/release?gate=g&timeout=0", 409, "No call came to the gate 'g'"),
        ("GET", "/variables?url=http://[", 400, "url must be"),
        ("GET", "/stubs/default/calls?mark=3", 400, "is not a mark"),
        ("GET", "/stubs/default/check?allplayed=1", 400, "Did you mean 'all_played'"),
        ("GET", "/stubs/absent/check?allow_empty=1", 404, "no log"),
        ("POST", "/stubs/default/wait?url=http://stub&count=0", 400, "from 1 up"),
        ("POST", "/stubs/default/wait?url=http://stub&timeout=0", 409, "URL http://stub/v1?"),
        ("GET", "/nowhere", 404, "GET /_llmstub/health"),
    ],
)
def test_a_wrong_control_request_is_told_why(shared, method, path, status, words):
    reply = send(f"{shared.url}/_llmstub{path}", method=method)
    assert (reply.status, reply.json["ok"]) == (status, False)
    assert words in reply.json["error"] + reply.json["hint"]


def test_a_mark_leaves_earlier_calls_out_until_the_log_starts_over(stub):
    server = stub({"reply": "a", "expect": {"contains": "absent"}}, "reply:b")
    route = f"{server.url}/_llmstub/stubs/default"
    chat(server, "early")
    mark = send(f"{route}/mark").json["mark"]
    chat(server, "late")
    assert "expect_failed" in send(f"{route}/check").json["check"]["error"]
    waited = send(f"{route}/wait?mark={mark}&url={server.url}", {}).json["call"]
    assert waited["messages"][0]["text"] == "late"
    assert send(f"{route}/calls?mark={mark}").json["calls"] == [waited]
    send(f"{route}?fresh=1", ["reply:a"], "PUT")
    chat(server, "anew")
    assert [call["call"] for call in send(f"{route}/calls?mark={mark}").json["calls"]] == [0]


def test_a_log_that_has_lost_a_call_gives_no_list_and_no_pass(cli, stub):
    server = stub()
    route = f"{server.url}/_llmstub/stubs/default"
    chat(server)
    server.load({"reply": "a", "expect": {"contains": "absent"}})
    chat(server)
    cli.log().unlink()
    for listed in ("calls", "effects"):
        reply = send(f"{route}/{listed}")
        assert (reply.status, "deleted or rotated" in reply.json["error"]) == (409, True)
    assert "removed from the log" in send(f"{route}/verdict?url={server.url}").json["failure"]


def test_the_variables_leave_out_the_servers_own_proxy_settings(shared, monkeypatch):
    monkeypatch.setenv("no_proxy", "internal.example")
    reply = send(f"{shared.url}/_llmstub/variables?url=http://stub:1/stubs/a")
    assert reply.json["variables"]["OPENAI_BASE_URL"] == "http://stub:1/stubs/a/v1"
    assert "internal.example" not in str(reply.json)


@pytest.mark.parametrize("flags", [(), ("--dir", "kept")])
def test_an_attached_server_ends_with_its_stdin(cli, flags):
    env = {"TMPDIR": str(cli.folder)}
    server = cli.serve("--attached", *flags, env=env, stdin=subprocess.PIPE)
    assert chat(server).status == 200
    server.process.stdin.close()
    assert server.process.wait(60) == 0
    assert [path.name for path in cli.folder.iterdir()] == list(flags[1:])
    assert "both" in cli.inline("serve", "--attached", "--detach", code=2).err


def test_a_script_in_the_steps_folder_is_loaded_on_first_use(cli, stub):
    server = stub()
    assert chat(f"{server.url}/stubs/error-then-reply").status == 429
    assert len(cli.entries("error-then-reply")) == 1
    for name in ("absent", "..%2fdefault"):
        assert chat(f"{server.url}/stubs/{name}").status == 404
    assert [codes(request.problems) for request in server.requests] == [["stub_unknown"]] * 2
    assert server.requests[0].path == f"/stubs/absent{CHAT}"


def test_a_server_has_a_limit_of_stubs(stub, monkeypatch):
    monkeypatch.setattr(limits, "STUBS", 2)
    url = stub().url
    assert [send(f"{url}/_llmstub/stubs/{name}", ["finish"], "PUT").status for name in "aba"] == [
        200,
        503,
        200,
    ]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": "https://other.example"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "http://localhost:3000", "host": "localhost:1"}, 403),
        ({"host": "rebound.example"}, 403),
        ({"host": "127.0.0.1.rebound.example"}, 403),
        ({"origin": "http://localhost:1", "host": "localhost:1"}, 200),
        ({"host": "[::1]:1"}, 200),
    ],
)
def test_other_origins_and_foreign_hosts_are_refused(shared, headers, status):
    for path in ("/", "/stubs/default/requests"):
        assert send(f"{shared.url}/_llmstub{path}", headers=headers).status == status


def test_a_sidecar_with_a_token_cors_and_strict(cli):
    server = cli.serve("--cors", "--strict", env={"LLMSTUB_TOKEN": "open-sesame"})
    control, page = f"{server.url}/_llmstub", {"origin": "https://app.example"}
    paths = ("/health", "/stubs", "/", "/?token=open-sesame", "/stubs?token=open-sesame")
    assert [send(control + path).status for path in paths] == [200, 401, 401, 200, 401]
    with pytest.raises(UsageError, match="The token is wrong"):
        Stub.connect(server.url, token="wrong")
    assert "needs a token" in cli.inline("stop", code=2).err

    preflight = send(
        server.url + CHAT,
        method="OPTIONS",
        headers={**page, "access-control-request-headers": "authorization"},
    )
    assert preflight.headers["access-control-allow-headers"] == "authorization"
    assert (
        send(server.url + CHAT, chat_body(), headers=page).headers["access-control-allow-origin"]
        == "*"
    )
    assert (
        send(f"{control}/stubs", headers={**page, "authorization": "Bearer open-sesame"}).status
        == 403
    )

    connected = Stub.connect(server.url, "a", token="open-sesame")
    connected.load("reply:a")
    assert chat(connected, tool_choice="auto").status == 400
    assert not any(
        b"open-sesame" in path.read_bytes() for path in cli.folder.rglob("*") if path.is_file()
    )


def test_cors_is_off_unless_asked_for(shared):
    assert "access-control-allow-origin" not in chat(shared).headers


def test_a_sidecar_that_resumes_brings_back_its_other_stubs(cli):
    server = cli.serve("--resume")
    for name in ("kept", "unloaded"):
        cli.inline("load", "--name", name, "--step", "reply:a", "--step", "reply:b")
        chat(f"{server.url}/stubs/{name}")
    cli.inline("stop", "--name", "unloaded")
    server.process.kill(), server.process.wait()
    url = cli.serve("--resume").url
    assert (chat(f"{url}/stubs/kept").text, chat(f"{url}/stubs/unloaded").status) == ("b", 404)


def test_a_release_that_was_given_up_frees_no_later_call(stub):
    server = stub("hold")
    with begin(server, b"", "/_llmstub/stubs/default/release?timeout=60"):
        send(f"{server.url}/_llmstub/stubs/default")
    with begin(server):
        server.wait_for()
        assert send(f"{server.url}/_llmstub/stubs/default").json["waiting"] == 1


@pytest.mark.parametrize(
    "flags", [["--token", "t"], ["--cors"], ["--max-body", 1], ["--host", "::1"]]
)
def test_a_swap_cannot_ask_for_what_the_server_lacks(cli, stub, flags):
    stub()
    assert f"not with that {flags[0]}" in cli.inline("serve", "--detach", *flags, code=2).err


@pytest.mark.parametrize("route", ["", "/requests"])
def test_a_control_route_sees_the_calls_that_were_sent_before_it(cli, route):
    server = cli.serve()
    path = f"/_llmstub/stubs/default{route}"
    with ExitStack() as stack:
        asker = stack.enter_context(connect(server))
        question = f"GET {path} HTTP/1.1\r\nhost: localhost\r\n\r\n".encode()
        asker.sendall(question)
        answer_on(asker)
        # While the server is stopped the calls queue up, as they do when it is busy. The question
        # then comes on an open connection, so it is read before they have even been accepted.
        process = psutil.Process(server.process.pid)
        process.suspend()
        until(lambda: process.status() == psutil.STATUS_STOPPED)
        for _ in range(5):
            stack.enter_context(begin(server))
        asker.sendall(question)
        process.resume()
        answer = answer_on(asker)
    assert (len(answer.lines) if route else answer.json["calls"]) == 5
