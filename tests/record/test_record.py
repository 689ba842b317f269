"""`record`, with another stub as the upstream, and `import`."""

import gzip
import json
import socket
import threading
from contextlib import closing, contextmanager
from pathlib import Path

import brotli
import psutil
import pytest
from helpers import (
    CHAT,
    Cli,
    answer_on,
    assistant,
    begin,
    calling,
    chat,
    chat_body,
    read_until,
    result,
    send,
    until,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from sdks import SDKS, call, each_dialect, plain_and_streamed
from strategies import answers
from tapes import cassette, imported, interaction

from llmstub import Stub, error, fault, hold, status, tool
from llmstub.core import kinds
from llmstub.script import files

KEY = "sk-very-secret-0123456789"


def record(cli, upstream, *more):
    return cli.serve("--name", "rec", "--upstream", upstream, "--quiet", *more, command="record")


def recorded(cli, file="steps/rec.yaml"):
    return files.read_file(str(cli.folder / file)).data


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    """An upstream, a recorder in front of it, and a way to read its newest steps."""
    with Cli(tmp_path_factory.mktemp("rig")) as cli, closing(Stub()) as upstream:
        recorder = record(cli, upstream.url, "--out", "rec.json")
        yield upstream, recorder, lambda count=1: recorded(cli, "rec.json")[-count:]


@each_dialect
@plain_and_streamed
def test_replaying_a_recording_gives_the_same_bytes(rig, shared, dialect, stream):
    upstream, recorder, newest = rig

    @settings(max_examples=max(10, settings().max_examples // 20))
    @given(st.lists(answers | st.sampled_from(kinds.ERRORS).map(error), min_size=1, max_size=3))
    def holds(steps):
        upstream.load(*steps)
        heard = [call(recorder, dialect, stream)[::2] for _ in steps]
        shared.load(*newest(len(steps)))
        assert [call(shared, dialect, stream)[::2] for _ in steps] == heard

    holds()


@each_dialect
@pytest.mark.parametrize(
    "step",
    [
        fault("cut", reply="one two", after=2),
        fault("reset", reply="one two", after=2),
        fault("truncate", reply="one two", after=2),
        error("overloaded", reply="one two", after=2),
        fault("reset"),
        fault("empty"),
        status(418, {"a": 1}),
        {
            "reply": "one",
            "finish_reason": "length",
            "usage": {"prompt": 9, "completion": 8, "cached": 1},
        },
    ],
    ids=lambda step: str(next(iter(step.values()))),
)
def test_a_failure_reaches_the_client_as_it_happened_and_becomes_its_step(rig, dialect, step):
    upstream, recorder, newest = rig
    seen = []
    for url in (upstream.url, recorder.url):
        upstream.load(step)
        with SDKS[dialect](url) as sdk:
            try:
                seen.append((sdk.drain(), sdk.seen))
            except Exception as raised:
                seen.append((type(raised), sdk.seen))
    assert seen[0] == seen[1]
    asked_for_usage = dialect != "chat"
    assert newest() == [{k: v for k, v in step.items() if k != "usage" or asked_for_usage}]


def test_kill_9_leaves_a_pleasant_script_in_the_order_of_the_calls(cli, stub):
    steps = [hold(reply="slow\nand long", after=1), tool("f", {"a": 1}, usage=[7, 8]), "hang:300"]
    upstream = stub(*steps)
    recorder = record(cli, upstream.base_url)
    with begin(recorder, chat_body(stream=True)) as first:
        read_until(first, b'"slow"')
        chat(recorder)
        with begin(recorder):
            upstream.wait_for(count=3)
            upstream.release()
            read_until(first, b"[DONE]")
            recorder.process.kill()
    assert (cli.folder / "steps/rec.yaml").read_text() == (
        "- reply: |-\n    slow\n    and long\n- tool: f\n  args:\n    a: 1\n  usage: [7, 8]\n"
    )
    assert [request.path for request in upstream.requests] == [CHAT] * 3
    assert len(cli.entries("rec")) == 3
    assert (
        "already exists"
        in cli.inline("record", "--name", "rec", "--upstream", upstream.url, code=2).err
    )


@pytest.mark.parametrize("out", ["rec.yaml", "rec.json"])
def test_a_recording_writes_each_step_about_twice_and_leaves_one_file(cli, stub, out):
    texts = [f"{number} {'word ' * 2000}." for number in range(40)]
    recorder = record(cli, stub(*({"reply": text} for text in texts)).url, "--out", f"tape/{out}")
    for number in range(len(texts)):
        if number == 20:
            (cli.folder / "tape" / out).write_text("An editor saved this.")
        chat(recorder)
    written = psutil.Process(recorder.process.pid).io_counters().write_chars
    cli.inline("stop", "--name", "rec")
    recorder.process.wait()
    assert [step["reply"] for step in recorded(cli, f"tape/{out}")] == texts
    assert [path.name for path in (cli.folder / "tape").iterdir()] == [out]
    assert written < 8 * sum(map(len, texts))


@contextmanager
def answering(*answers):
    """A server that is not llmstub. Yields its URL and the requests it got."""
    got = []

    def serve():
        for head, body in answers:
            with listener.accept()[0] as client:
                got.append(read_until(client, b"}]}"))
                client.sendall(f"HTTP/1.1 {head}\r\nconnection: close\r\n\r\n".encode() + body)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}", got


def test_the_key_goes_to_the_upstream_and_nowhere_else(cli, stub, monkeypatch):
    elsewhere = stub()
    packed = gzip.compress(
        json.dumps(
            {"choices": [{"message": {"content": "zipped"}}], "usage": {"prompt_tokens": -1}}
        ).encode()
    )
    quoted = json.dumps({"error": {"message": f"Bad key {KEY}, or sk-very*****6789"}}).encode()
    answers = [
        ("200 OK\r\ncontent-encoding: gzip", packed),
        ("401 No", quoted),
        (f"307 Moved\r\nlocation: {elsewhere.url}{CHAT}", b""),
    ]
    monkeypatch.setenv("HTTP_PROXY", elsewhere.url)
    with answering(*answers) as (url, got):
        recorder = record(cli, url)
        headers = {"authorization": f"Bearer {KEY}", "accept-encoding": "gzip, br"}
        replies = [send(recorder.url + CHAT, chat_body(), headers=headers) for _ in answers]
    assert [reply[::2] for reply in replies] == [(200, packed), (401, quoted), (307, b"")]
    assert KEY.encode() in got[0] and elsewhere.requests == []
    with pytest.raises(ConnectionResetError):
        chat(recorder)
    steps = recorded(cli)
    assert (steps[0]["reply"], steps[-1]) == ("zipped", {"fault": "reset"})
    assert not any(
        b"sk-very" in path.read_bytes() for path in cli.folder.rglob("*") if path.is_file()
    )
    cli.inline("lint", "steps/rec.yaml")


def test_timing_and_a_client_that_gives_up_are_recorded(cli, stub):
    upstream = stub({"hang": 0.1, "reply": "a b c", "tps": 30}, "hang:300")
    recorder = record(cli, upstream.url, "--timing")
    with begin(recorder, chat_body(stream=True)) as client:
        answer_on(client)
    with begin(recorder):
        upstream.wait_for(count=2)
    upstream.wait_for_hangup()
    timed, stalled = until(lambda: len(steps := recorded(cli)) == 2 and steps)
    assert timed["hang"] >= 0.1 and "tps" in timed and stalled == {"hang": 3600}
    assert send(f"{recorder.url}/v1/models").json["data"][0]["id"] == "qa-stub"


@pytest.mark.parametrize(
    "url", ["api.example/v1", "ftp://a.example", f"https://me:{KEY}@a.example"]
)
def test_a_wrong_upstream_is_refused_without_repeating_it(cli, url):
    done = cli.inline("record", "--name", "a", "--upstream", url, code=2)
    assert KEY not in done.err + done.out and list(cli.folder.iterdir()) == []


@each_dialect
@pytest.mark.parametrize("form", ["body", "messages", "log line"])
def test_import_makes_a_step_of_each_assistant_turn(cli, shared, dialect, form):
    steps = [
        {"reasoning": "Hm.", "tool": "weather", "args": {"city": "Oslo"}},
        {"reply": "Two more.", "tools": [tool("weather"), tool("weather", {"city": "Åre"})]},
        {"reply": "Done."},
    ]
    shared.load(*steps)
    with SDKS[dialect](shared.url) as sdk:
        sdk.loop(False), sdk.say("Thanks."), sdk.ask(False)
    body = shared.requests[-1].body
    messages = body.get("messages") or body.get("input") or body["contents"]
    cli.write("saved.json", {"body": body, "messages": messages, "log line": {"body": body}}[form])
    assert cli.inline("import", "saved.json", "--out", "out.yaml").json["steps"] == 3
    assert recorded(cli, "out.yaml") == steps


def test_import_reads_a_cassette(cli, shared):
    shared.load("reply:streamed", error("auth"))
    interactions = [
        {
            "request": {"method": "POST", "uri": f"https://api.example{path}", "body": None},
            "response": {
                "status": {"code": reply.status},
                "headers": {name: [value] for name, value in reply.headers.items()},
                "body": {"string": reply.body.decode()},
            },
        }
        for path, reply in [
            (CHAT, chat(shared, stream=True)),
            ("/other", chat(shared)),
            ("/v1/messages", call(shared, "anthropic")),
        ]
    ]
    cli.inline(
        "import", cli.write("tape.json", {"interactions": interactions}), "--out", "out.yaml"
    )
    assert recorded(cli, "out.yaml") == [{"reply": "streamed"}, {"error": "auth"}]


@pytest.mark.parametrize(
    "content",
    [
        "[1, 2]",
        "{}",
        "plain words",
        '{"interactions": [{}]}',
        '{"a": 1}\n{"a": 2}\n',
        "a,b\n1,2\n",
        b"\x89PNG",
    ],
)
def test_a_file_that_is_not_understood_is_told_what_was_expected(cli, content):
    assert (
        "Expected JSON or YAML"
        in cli.inline("import", cli.write("f", content), "--out", "o.yaml", code=2).err
    )
    assert not (cli.folder / "o.yaml").exists()


def test_import_overwrites_only_with_force(cli):
    saved = cli.write(
        "saved.json", [assistant("Looking."), calling("a", arguments="{bad"), result("a")]
    )
    cli.write("out.yaml", "mine")
    cli.inline("import", saved, "--out", "out.yaml", code=2)
    assert recorded(cli, "out.yaml") == "mine"
    cli.inline("import", saved, "--out", "out.yaml", "--force")
    assert recorded(cli, "out.yaml") == [{"reply": "Looking.", "tool": "f", "args": "{bad"}]


def test_a_recorder_takes_no_script_and_passes_on_what_it_cannot_read(cli):
    odd = json.dumps({"choices": [{"message": calling("a", arguments={"a": 1})}]}).encode()
    with answering(("200 OK", odd)) as (url, _):
        assert chat(record(cli, url)).body == odd
    assert recorded(cli) == [{"status": 200, "body": json.loads(odd)}]
    assert "is recording" in cli.inline("serve", "--name", "rec", "--step", "finish", code=2).err


@pytest.mark.parametrize(
    ("base", "path", "passed_on"),
    [
        ("", CHAT, CHAT),
        ("/v1beta", "/v1beta/models/m:generateContent", "/v1beta/models/m:generateContent"),
        ("/api/v4", CHAT, "/api/v4/chat/completions"),
        ("/v1beta/own", "/v1beta/own/chat/completions", "/v1beta/own/chat/completions"),
        ("/v1/account/gateway", CHAT, f"/v1/account/gateway{CHAT}"),
    ],
)
def test_a_version_prefix_is_not_doubled(cli, base, path, passed_on):
    with answering(("200 OK", b"{}")) as (url, got):
        send(record(cli, url + base).url + path, chat_body())
    assert got[0].split()[1].decode() == passed_on


def test_a_detached_recorder_says_in_a_file_what_it_left_out(cli):
    message = {"content": "packed", "audio": {"data": "AAAA"}}
    body = json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}).encode()
    answers = [
        ("200 OK", b"{}"),
        ("200 OK\r\ncontent-encoding: br", brotli.compress(body)),
        ("200 OK\r\ncontent-encoding: gzip", gzip.compress(bytes(65 * 1024 * 1024), 1)),
    ]
    with answering(*answers) as (url, _):
        words = ("record", "--name", "rec", "--upstream", url, "--detach", "--force")
        started = cli(*words).json
        for path in ("/v1/images/generations", "/chat/completions", "/chat/completions"):
            send(started["url"] + path, chat_body())
    cli(*words, code=3)
    said = [
        "call 0: left out: POST …/generations, which llmstub does not serve",
        "call 1: left out: the field 'audio' of the message",
        "call 2: left out: the whole answer, as it unpacks to more than 64 MB",
    ]
    assert Path(started["messages"]).read_text().splitlines() == [
        f"llmstub: warning: {line}" for line in said
    ]
    cli.inline("stop", "--name", "rec")
    lines = Path(started["out"]).read_text().splitlines()
    assert (lines[:3], lines[-1]) == (
        [f"# {said[0]}", f"# {said[1]}", "- reply: packed"],
        f"# {said[2]}",
    )
    assert len(recorded(cli)) == 1


def test_a_recorder_names_on_stderr_a_call_that_a_replay_would_refuse(cli):
    with answering(("200 OK", b"{}")) as (url, _):
        recorder = record(cli, url)
        send(recorder.url + CHAT, {"model": "m", "messages": [{"role": "narrator"}]})
    assert b"call 0: left out: the whole call" in recorder.process.stderr.readline()
    assert cli.inline("lint", "steps/rec.yaml").json["ok"]


@pytest.mark.parametrize("path", ["/v1/responses", "/v1beta/interactions"])
def test_an_answer_in_the_background_is_recorded_when_it_is_fetched(rig, cli, path):
    upstream, recorder, newest = rig
    upstream.load("reply:Slow.", "reply:Quick.")
    queued = send(recorder.url + path, {"model": "m", "input": "a", "background": True}).json
    quick = send(recorder.url + path, {"model": "m", "input": "b"}).json
    done = send(f"{recorder.url}{path}/{queued['id']}").json
    steps = [{"reply": "Slow."}, {"reply": "Quick."}]
    assert newest(2) == steps
    polls = [interaction(f"{path}/{queued['id']}", body) for body in (queued, done)]
    for poll in polls:
        poll["request"]["method"] = "GET"
    saved = cassette(interaction(path, queued), interaction(path, quick), *polls)
    assert imported(cli, saved) == (steps, [])
