"""`sink show` and what goes into `sink report`."""

import os
import pty

from helpers import begin, chat, chat_body, offering, rest_of, result, user

from llmstub import fault, hold

SYSTEM = {"role": "system", "content": "Be brief."}


def test_show_tells_only_what_is_new_and_how_calls_ended(cli, stub):
    with stub("tool:f", "hang:300") as first:
        message = chat(first, SYSTEM, "task", tools=offering("f")).message
        history = [
            SYSTEM,
            user("task"),
            message,
            result(message["tool_calls"][0]["id"], "one\ntwo"),
        ]
        with begin(first, {"model": "m", "messages": history, "tools": offering("f")}):
            first.wait_for(count=2)
        first.wait_for_hangup()
    (second := stub()).load("tool:f")
    chat(second, *history, "\x1b[2Jgo\rcall 9")
    shown = [" ".join(line.split()) for line in cli.inline("sink", "show").out.splitlines()]
    assert [
        line[:6] if line.startswith("call") else line.partition(" after")[0] for line in shown
    ] == [
        "── stub started (2 steps) ──",
        "call 0",
        "system Be brief.",
        "user task",
        "→ tool f {}",
        "call 1",
        "tool f one",
        "two",
        "step hang 300 s",
        "ended the client hung up",
        "── stub restarted (1 step) ──",
        "── script loaded (1 step) ──",
        "call 2",
        "user \\x1b[2Jgo\\rcall 9",
        "note tools removed: f",
        "→ tool f {} (the same call 2 times now)",
        "problem tool_not_offered: The step calls the tool 'f'; the request offers no tools.",
    ]


def test_follow_tails_the_log_in_colour_on_a_terminal(cli, stub):
    server, (ours, theirs) = stub(), pty.openpty()
    cli.start("sink", "show", "--follow", stdout=theirs, env={"TERM": "xterm", "NO_COLOR": ""})
    os.close(theirs)
    with open(ours, "rb") as terminal:
        assert terminal.readline().startswith("\x1b[36m── stub started".encode())
        for text in ("first", "second"):
            chat(server, text)
            assert text.encode() in b"".join(terminal.readline() for _ in range(3))


def test_a_report_stores_each_message_once_as_text_and_once_as_json(cli, stub):
    server, history = stub(), [user("the one task </script>")]
    for number in range(50):
        history += [chat(server, *history).message, user(f"message {number}.")]
    assert cli.inline("sink", "report", "--out", "ci/trace.html").json["requests"] == 50
    page = (cli.folder / "ci/trace.html").read_text()
    assert [
        page.count(text) for text in ("the one task", "message 7.", "stub reply", "</script>")
    ] == [2, 2, 2, 2]


def test_show_tells_what_the_agent_got_of_a_broken_or_held_answer(cli, stub):
    server = stub(fault("cut", reply="one two three four"), hold(reply="never"))
    with begin(server, chat_body(stream=True)) as client:
        rest_of(client)
    with begin(server, chat_body(stream=True)):
        server.wait_for(count=2)
    server.wait_for_hangup()
    shown = [" ".join(line.split()) for line in cli.inline("sink", "show").out.splitlines()]
    assert "the same messages as call 0" in shown[8]
    assert [line.partition(" after")[0] for line in shown[3:8] + shown[9:]] == [
        "step fault cut",
        "→ status 200",
        "→ reply one two",
        "ended the connection was cut",
        "meant reply one two three four",
        "step hold default",
        "ended the client hung up",
        "meant reply never",
    ]


def test_arguments_that_were_edited_in_the_latest_answer_are_a_change(cli, stub):
    server = stub({"tool": "w", "args": {"x": 1}}, "reply:b")
    message = chat(server, "a").message
    (call,) = message["tool_calls"]
    call["function"]["arguments"] = '{"x":2}'
    chat(server, "a", message, result(call["id"]))
    shown = " ".join(cli.inline("sink", "show").out.split())
    assert 'changed assistant w {"x":2} was w {"x":1} tool w done' in shown


def test_a_slow_answer_is_not_shown_as_received_before_it_has_ended(cli, stub):
    server = stub({"reply": "one two three", "tps": 0.01})
    with begin(server, chat_body(stream=True)):
        server.wait_for(count=1)
        shown = cli.inline("sink", "show").out
    assert "meant reply" in shown
    assert "→ reply" not in shown


def test_a_slow_answer_that_has_ended_is_shown_as_received(cli, stub):
    with stub({"reply": "one two", "tps": 1000}) as server:
        chat(server, "a")
        chat(server, "b", stream=True)
    assert cli.inline("sink", "show").out.count("→ reply") == 2
