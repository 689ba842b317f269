"""The log says what left the server, so that no view has to work it out from the script."""

import base64
import http.client
import json
import re
from contextlib import suppress
from typing import NamedTuple

import pytest
from golden_cases import DIALECTS
from helpers import begin, chat, chat_body, read_until, rest_of, send, until
from websockets.sync.client import connect

from llmstub import hold
from llmstub.core import kinds
from llmstub.log.state import ServerInfo

WORDS = ["alpha", "bravo", "charlie", "tango"]
LABELS = ("status", "body", "reply")
ANSWER = {
    "reasoning": "Think it over.",
    "reply": "one two three",
    "tool": "f",
    "args": {"a": "b" * 30},
}


def shown(cli):
    return [
        " ".join(line.split()) for line in cli.inline("sink", "show", "--full").out.splitlines()
    ]


def labelled(cli, label):
    return [line.removeprefix(f"{label} ") for line in shown(cli) if line.startswith(f"{label} ")]


class Told(NamedTuple):
    """What the wire or a view says of one call."""

    status: str
    error: str
    reply: str


def on_the_wire(server, call):
    """The status, and all of the body that came."""
    with begin(server, call.data, call.path) as client:
        response, body = http.client.HTTPResponse(client), b""
        with suppress(ConnectionError, http.client.HTTPException), response:
            response.begin()
            while chunk := response.read1():
                body += chunk
    # Bedrock's invoke wraps each event in base64.
    body = re.sub(rb'"bytes":"([^"]*)"', lambda found: base64.b64decode(found[1]), body)
    return response.status if type(response.status) is int else "", body.decode(errors="replace")


def in_the_transcript(cli):
    for call in re.split(r"(?m)^call \d+ ", cli.inline("sink", "show", "--full").out)[1:]:
        rows = (re.search(rf"(?ms)^  → {label} +(.*?)(?=^  \S|\Z)", call) for label in LABELS)
        yield Told(*(" ".join(row[1].split()) if row else "" for row in rows))


def on_the_page(cli):
    cli.inline("sink", "report", "--out", "page.html")
    data = json.loads(re.search('json">(.*)</script>', (cli.folder / "page.html").read_text())[1])
    for turn in data["runs"][0]["turns"]:
        texts = (data["texts"][number] for number in (turn["error"], turn["got"]["text"]))
        assert turn["usage"] is None
        yield Told(turn["status"], *(" ".join(text.split()) for text in texts))


@pytest.mark.parametrize(
    ("dialect", "mode"),
    [
        pytest.param(each, mode, id=f"{each.name}-{mode}")
        for each in DIALECTS
        for mode in getattr(each, "modes", ("plain", "streamed"))
    ],
)
def test_the_views_show_each_error_and_fault_as_it_went_out(cli, stub, dialect, mode):
    steps = [{"error": kind, "retry_after": 7} for kind in kinds.ERRORS]
    steps += [{"error": kind, "reply": " ".join(WORDS), "after": 2} for kind in kinds.ERRORS]
    steps += [{"fault": kind, "reply": " ".join(WORDS)} for kind in kinds.FAULTS]
    server = stub(*steps)
    wires = [on_the_wire(server, dialect.ask(mode)) for _ in steps]
    until(lambda: len(labelled(cli, "ended")) >= len(kinds.FAULTS))
    server.close()
    shown = list(in_the_transcript(cli))
    assert shown == list(on_the_page(cli))
    for step, (status, body), told in zip(steps, wires, shown, strict=True):
        assert told.status == str(status), step
        assert bool(told.error) == ("error" in step or step["fault"] == "error_in_200"), step
        if status != 200:
            assert told.error == " ".join(body.split()), step
        assert all(line in " ".join(body.split()) for line in re.split("(?<=}) (?={)", told.error))
        # A client can make nothing of a broken JSON text, or of what follows a garbled event.
        readable = [] if mode == "plain" else [word for word in WORDS if word in body]
        if step.get("fault") == "malformed":
            readable = [] if mode == "array" else readable[:2]
        assert told.reply.split() == readable, step


@pytest.mark.parametrize(
    "breaks", [{"fault": "cut"}, {"fault": "malformed"}, {"error": "overloaded"}]
)
@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.name)
def test_of_a_broken_stream_only_the_start_is_shown_as_received(cli, stub, dialect, breaks):
    server = stub({"reply": "one two three four", "after": 2, **breaks})
    call = dialect.ask("streamed")
    with begin(server, call.data, call.path) as client:
        client.shutdown(1)
        rest_of(client)
    until(lambda: labelled(cli, "ended"))
    assert labelled(cli, "→ reply") == ["one two"]
    assert labelled(cli, "meant reply") == ["one two three four"]
    assert len(labelled(cli, "→ body")) == ("error" in breaks)


@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.name)
def test_a_stream_may_break_at_any_piece(cli, stub, dialect):
    server = stub(*({**ANSWER, "after": after, "fault": "truncate"} for after in range(11)))
    call = dialect.ask("streamed", tools=["f"])
    for _ in range(11):
        assert send(server.url + call.path, call.data).status == 200
    until(lambda: len(labelled(cli, "ended")) == 11)
    whole = f"f {json.dumps(ANSWER['args'])}".replace(" ", "")
    for got in labelled(cli, "→ tool"):
        assert whole.startswith(got.replace(" ", "")), got


def test_a_stalled_stream_shows_what_has_left_while_it_waits(cli, stub):
    with begin(stub(hold(reply="one two three", after=2)), chat_body(stream=True)) as client:
        read_until(client, b"two")
        assert until(lambda: labelled(cli, "→ reply")) == ["one two"]


def test_an_error_that_was_held_and_never_sent_is_not_shown(cli, stub):
    server = stub({"hang": 300, "error": "overloaded"})
    with begin(server):
        server.wait_for()
    server.wait_for_hangup()
    assert [line for line in shown(cli) if line.startswith("→")] == []


def test_a_refusal_that_no_step_asked_for_shows_its_reason(cli, stub):
    chat(stub(context_window=1), "too many words")
    assert "maximum context length" in labelled(cli, "→ body")[0]
    assert labelled(cli, "→ status") == ["400"]
    assert labelled(cli, "step")[0].endswith("tokens are over the context_window of 1")


def test_run_logs_how_its_command_ended(cli):
    cli("run", "--name", "default", "--", "sh", "-c", "exit 4", code=4)
    assert shown(cli)[-2:] == [
        "── the command exited with code 4 ──",
        "── llmstub run: the command exited with 4: 0 calls, 0 problems, 0 warnings ──",
    ]


@pytest.mark.parametrize("is_resumed", [False, True])
def test_a_call_that_was_held_when_the_server_was_killed_is_lost(cli, is_resumed):
    server = cli.serve("--step", "hold")
    with begin(server):
        assert until(lambda: labelled(cli, "ended")) == ["not yet, as far as the log says"]
        server.process.kill()
        server.process.wait()
    if is_resumed:
        cli.serve("--resume")
    assert labelled(cli, "ended") == ["lost when the stub was killed"]


def test_on_a_socket_it_is_the_frames_that_are_shown(cli, stub):
    server = stub("error:bad_gateway", {"reply": "a b c d", "fault": "truncate"})
    with connect(server.url.replace("http", "ws", 1) + "/v1/responses") as socket:
        for _ in range(2):
            socket.send(json.dumps({"type": "response.create", "model": "m", "input": "hi"}))
        frames = list(socket)
    until(lambda: labelled(cli, "ended"))
    assert labelled(cli, "→ body") == [" ".join(frames[0].split())]
    assert (labelled(cli, "→ status"), labelled(cli, "→ reply")) == (["502"], ["a b"])


def test_a_server_whose_process_is_out_of_sight_has_not_lost_its_calls(cli, monkeypatch):
    server = cli.serve("--step", "hold")
    monkeypatch.setattr(ServerInfo, "has_no_process", True)  # It is so in another container.
    with begin(server):
        assert until(lambda: labelled(cli, "ended")) == ["not yet, as far as the log says"]


def test_a_run_that_could_not_start_says_so(cli):
    cli("run", "--name", "default", "--", "no-such-program", code=2)
    assert shown(cli)[-1] == "── llmstub run: no verdict ──"
