"""`advance: history`: a call gets the step after the latest whole answer that it carries."""

import json
import time
from itertools import chain

import pytest
import sdks
from helpers import assistant, calling, chat, chat_body, codes, offering, result, send, user
from hypothesis import given
from hypothesis import strategies as st

from llmstub import ScriptError, Stub, tool
from llmstub.core.cursor import Cursor
from llmstub.engine.decide import decide
from llmstub.engine.request import HttpRequest, parse_request
from llmstub.script import loader

SUMMARY_RULE = {"when": {"contains": "Summarise"}, "reply": "<summary>Two files read.</summary>"}


def play(script, messages):
    """The position that a call gets and its answer, with no server."""
    body = json.dumps(chat_body(*messages)).encode()
    lenient = script.model_copy(update={"strict": False})  # Some histories here are broken.
    decision = decide(
        lenient, Cursor(), parse_request(HttpRequest("POST", "/chat/completions", body=body))
    )
    answer = json.loads(decision.plan.chunks_at_once()[0])["choices"][0]["message"]
    return decision.selection.position, answer


def with_results(answer):
    return [answer, *(result(call["id"]) for call in answer.get("tool_calls", ()))]


WORDS = st.text("abc .\n", max_size=8)
FOREIGN = st.one_of(
    WORDS.map(lambda text: [user(text)]),
    WORDS.map(lambda text: [{"role": "system", "content": text}]),
    WORDS.map(lambda text: [assistant(text)]),
    st.just([assistant("Answer")]),
    st.just([user("Answer 1.")]),
    st.just([calling("example", name="read", arguments='{"path":"x"}'), result("example")]),
)
SOME_FOREIGN = st.lists(FOREIGN, max_size=2).map(lambda groups: list(chain(*groups)))
KINDS = st.sampled_from(["same call", "own call", "parallel", "text", "text and call"])


def step_of(kind, number):
    same, own = tool("read", {"path": "a"}), tool("read", {"path": number})
    return {
        "same call": same,
        "own call": own,
        "parallel": {"tools": [same, own]},
        "text": {"reply": f"Answer {number}."},
        "text and call": {**same, "reply": "Looking."},
    }[kind]


@given(st.lists(KINDS, min_size=2, max_size=7), st.data())
def test_foreign_messages_and_a_cut_start_never_change_the_next_step(kinds, data):
    steps = [step_of(kind, number) for number, kind in enumerate(kinds)]
    script = loader.from_steps(steps, {"advance": "history", "then": "fail"})
    turns = []
    for expected in range(len(steps)):
        messages = [user("task")]
        for turn in turns[data.draw(st.integers(0, max(0, len(turns) - 1))) :]:
            messages += data.draw(SOME_FOREIGN) + turn
        messages += data.draw(SOME_FOREIGN)
        position, answer = play(script, messages)
        assert position == expected
        turns.append(with_results(answer))


@pytest.mark.parametrize("then", ["fail", "loop"])
def test_with_rewritten_ids_equal_steps_are_told_apart_by_what_led_up_to_them(then):
    steps = [tool("a"), tool("b", repeat=2), "reply:ok", tool("a"), "reply:ok"]
    script = loader.from_steps(steps, {"advance": "history", "then": then})
    history, positions = [], []
    for number in range(8 if then == "loop" else 6):
        position, answer = play(script, [user("task"), *history[-6:]])
        for call in answer.get("tool_calls", ()):
            call["id"] = f"own-{number}"
        history += [*with_results(answer), user("go on")][:2]
        positions.append(position)
    assert positions == [0, 1, 2, 3, 4, 5, 0, 1][: len(positions)]


def test_half_an_answer_counts_for_nothing():
    steps = [{"tools": [tool("a", {"n": 1}), tool("b")], "reply": "Both."}, "reply:Done."]
    script = loader.from_steps(steps, {"advance": "history"})
    _, answer = play(script, ["task"])
    first, second = answer["tool_calls"]
    emptied = {**first, "function": {"name": "a", "arguments": "{}"}}
    for calls in ([first], [emptied, second]):
        assert play(script, ["task", {**answer, "tool_calls": calls}])[0] == 0
    assert play(script, ["task", assistant("Both.")])[0] == 0
    apart = [
        {**answer, "tool_calls": [first]},
        result(first["id"]),
        {**answer, "tool_calls": [second]},
    ]
    assert play(script, ["task", *apart])[0] == 1


def test_an_answer_is_known_behind_its_inlined_reasoning():
    script = loader.from_steps(["reply:Edited.", "reply:Bye."], {"advance": "history"})
    assert play(script, ["task", assistant("<think>\nHm.\n</think>\n\nEdited."), "so"])[0] == 1


def test_an_answer_with_a_capture_is_known_again():
    steps = [{"reply": "Hello, ${who}.", "capture": {"who": r"I am (\w+)"}}, "reply:Bye."]
    script = loader.from_steps(steps, {"advance": "history"})
    _, answer = play(script, ["I am Åse"])
    assert play(script, ["I am Åse", answer, "so"])[0] == 1


@sdks.plain_and_streamed
@sdks.each_dialect
def test_each_sdk_goes_through_equal_steps(llmstub, dialect, stream):
    llmstub.load(tool("weather", repeat=3), "reply:Sunny now.", "reply:Bye.", advance="history")
    with sdks.SDKS[dialect](llmstub.url) as client:
        assert [len(said.calls) for said in client.loop(stream)] == [1, 1, 1, 0]
        client.say("thanks")
        assert client.ask(stream).text == "Bye."


def test_a_summary_goes_on_from_where_it_was_given_also_after_a_restart(cli):
    script = {
        "advance": "history",
        "steps": ["tool:a", "tool:b", "reply:End."],
        "rules": [SUMMARY_RULE],
    }
    server = cli.serve("--script", cli.write("s.json", script))
    history = ["task", *with_results(chat(server, "task").message)]
    history += with_results(chat(server, *history).message)
    assert "Two files" in chat(server, *history, "Summarise").text
    server.process.kill()
    server.process.wait()
    server = cli.serve("--resume")
    assert chat(server, "task", "So far: Two files read.").text == "End."
    assert chat(server, "task").message["tool_calls"][0]["function"]["name"] == "a"


def respond(server, **body):
    return send(f"{server.url}/v1/responses", {"model": "m", **body})


def text_of(response):
    return response["output"][0]["content"][0]["text"]


@pytest.mark.parametrize("advance", ["history", "turn"])
def test_a_history_that_is_held_or_compacted_keeps_its_place(llmstub, advance):
    llmstub.load("reply:a", "reply:a", "reply:b", "reply:c", advance=advance)
    first = respond(llmstub, input="hi").json
    second = respond(llmstub, input="hi", previous_response_id=first["id"]).json
    references = [{"type": "item_reference", "id": r["output"][0]["id"]} for r in (first, second)]
    history = [user("hi"), references[0], user("hi"), references[1], user("hi")]
    assert text_of(respond(llmstub, input=history).json) == "b"
    (item,) = respond(llmstub, input=[*history, {"type": "compaction_trigger"}]).json["output"]
    third = respond(llmstub, input=[user("hi"), item]).json
    assert text_of(third) == "b"
    body = {"model": "m", "previous_response_id": third["id"]}
    compacted = send(f"{llmstub.url}/v1/responses/compact", body).json
    assert text_of(respond(llmstub, input=compacted["output"]).json) == "c"


@pytest.mark.parametrize("advance", ["history", "turn"])
def test_a_conversation_at_the_provider_is_said_to_be_out_of_sight(stub, advance):
    server = stub("reply:a", "reply:b", advance=advance)
    assert (
        "out of sight"
        in respond(server, input="hi", conversation="conv_1").json["error"]["message"]
    )
    assert codes(server.requests[0].problems) == ["history_unseen"]


def test_the_context_window_counts_a_held_history(llmstub):
    llmstub.load("reply:a", context_window=250)
    statuses, previous = [], None
    for _ in range(3):
        answer = respond(llmstub, input="x" * 400, previous_response_id=previous)
        statuses.append(answer.status)
        previous = answer.json.get("id")
    assert statuses == [200, 200, 400]


@pytest.mark.parametrize("step", ["error:overloaded", "hang:1"])
def test_a_step_that_could_never_be_passed_is_refused(step):
    with pytest.raises(ScriptError, match="advance: history it would repeat for ever"):
        Stub(step, "finish", advance="history")


def test_a_search_that_the_provider_ran_is_no_turn_of_its_own(llmstub):
    llmstub.load("tool:f", "reply:b", "reply:c", advance="turn", strict=True)
    search = {"execution": "server", "call_id": None}
    items = [
        user("hi"),
        {"type": "tool_search_call", "arguments": {}, **search},
        {
            "type": "tool_search_output",
            "tools": [offering("f")[0]["function"] | {"type": "function"}],
            **search,
        },
        {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "a", "output": "x"},
    ]
    assert text_of(respond(llmstub, input=items).json) == "b"
    assert llmstub.requests[0].tools == ["f"]


def test_an_answer_with_a_scripted_id_beside_an_issued_one_is_whole():
    steps = [{"tools": [tool("a", id="mine"), tool("b")]}, "reply:Done."]
    script = loader.from_steps(steps, {"advance": "history"})
    _, answer = play(script, ["task"])
    assert play(script, ["task", *with_results(answer)])[0] == 1
    assert play(script, ["task", {**answer, "tool_calls": answer["tool_calls"][1:]}])[0] == 0


NESTED = {"required": ["o"], "properties": {"o": {"required": ["a", "b"]}}}


@pytest.mark.parametrize(
    "step",
    [
        tool("f", {"o": {"a": 1}}, auto=True),
        tool("shell", {"commands": ["ls"], "timeout_ms": None}),
        tool("local_shell", {"type": "exec", "command": ["ls"], "env": {}}),
    ],
)
def test_a_call_that_llmstub_itself_filled_in_is_known_again(shared, step):
    shared.load(step, "reply:Done.", advance="history", strict=False)
    tools = [
        {"type": "function", "name": "f", "parameters": NESTED},
        {"type": "shell"},
        {"type": "local_shell"},
    ]
    output = respond(shared, input="hi", tools=tools).json["output"]
    respond(shared, input=[user("hi"), *output], tools=tools)
    assert shared.requests[-1].step == {"reply": "Done."}


NOTE = "I was interrupted."


def test_a_reply_that_is_only_a_capture_is_not_any_text_at_all():
    steps = ["tool:a", {"reply": "${who}.", "capture": {"who": r"I am (\w+)"}}, "reply:Bye."]
    script = loader.from_steps(steps, {"advance": "history"})
    assert play(script, [assistant(NOTE), "I am Åse"])[0] == 0
    assert play(script, ["I am Åse", assistant("Åse."), "so"])[0] == 2


def test_a_note_that_reads_like_an_earlier_step_does_not_lead_back():
    script = loader.from_steps(["reply:Ok.", "tool:a", "reply:Bye."], {"advance": "history"})
    history = ["task", assistant("Ok."), "go on"]
    history += with_results(play(script, history)[1])
    assert play(script, [*history, assistant("Ok."), "go on"])[0] == 2


@pytest.mark.parametrize(
    ("step", "pieces"),
    [
        ({"reply": "Hello, ${who}!", "capture": {"who": "(hi)"}}, ["Hello, ", "hi!"]),
        ("auto", ['{"a":', "1}"]),
        ("reply:Hello.", ["Hello."]),
    ],
)
@pytest.mark.parametrize("foreign", [{"text": NOTE}, {"functionCall": {"name": "other"}}])
@pytest.mark.parametrize("order", [1, -1])
def test_an_answer_is_known_beside_foreign_content_in_one_turn(
    shared, step, pieces, foreign, order
):
    shared.load(step, "reply:Bye.", advance="history", strict=False)
    turns = [[{"text": piece} for piece in pieces], [foreign]][::order]
    contents = [
        {"parts": [{"text": "hi"}]},
        *({"role": "model", "parts": parts} for parts in turns),
    ]
    send(f"{shared.url}/v1beta/models/m:generateContent", {"contents": contents})
    assert shared.requests[-1].step == {"reply": "Bye."}


@pytest.mark.parametrize("kind", ["same text", "text", "call"])
def test_a_long_history_with_no_ids_is_placed_quickly(kind):
    steps, history = [], ["task"]
    for number in range(1500):
        text = "Same." if kind == "same text" else f"Answer {number % 750}."
        if kind == "call":
            steps.append(tool("f", {"text": text}))
            history.append(calling(f"own-{number}", name="f", arguments=json.dumps({"text": text})))
        else:
            steps.append({"reply": text})
            history += [user("go on"), assistant(text)]
    script = loader.from_steps([*steps, "reply:End."], {"advance": "history"})
    began = time.process_time()
    assert play(script, history)[0] == 1500
    assert time.process_time() - began < 1.5
