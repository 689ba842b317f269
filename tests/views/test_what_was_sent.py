"""The log says what left the server, so that no view has to work it out from the script."""

import json

import pytest
from golden_cases import DIALECTS
from helpers import begin, chat, chat_body, read_until, rest_of, send, until

from llmstub import error, hold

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


@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.name)
def test_an_error_is_shown_as_it_went_out(cli, stub, dialect):
    server = stub(error("rate_limit", retry_after=7), error("bad_gateway"), "fault:error_in_200")
    call = dialect.ask("plain")
    bodies = [send(server.url + call.path, call.data).body.decode() for _ in range(3)]
    assert labelled(cli, "→ body") == [" ".join(body.split()) for body in bodies]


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
    assert labelled(cli, "→ body") == []


def test_a_refusal_that_no_step_asked_for_shows_its_reason(cli, stub):
    chat(stub(context_window=1), "too many words")
    assert "maximum context length" in labelled(cli, "→ body")[0]


def test_run_logs_how_its_command_ended(cli):
    cli("run", "--name", "default", "--", "sh", "-c", "exit 4", code=4)
    assert shown(cli)[-1] == "── the command exited with code 4 ──"
