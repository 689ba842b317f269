"""Which step a call gets."""

import json
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import answer_on, assistant, begin, calling, chat, codes, offering, result, user

from llmstub import finish, reply, tool


@pytest.mark.parametrize(("then", "texts"), [("last", "aabbbb"), ("loop", "aabaab")])
def test_then_says_what_follows_the_last_step(llmstub, then, texts):
    llmstub.load(reply("a", repeat=2), "reply:b", then=then)
    assert "".join(chat(llmstub).text for _ in texts) == texts


def test_a_call_past_then_fail_is_a_problem(stub):
    server = stub("reply:a", then="fail")
    assert [chat(server).status for _ in range(2)] == [200, 400]
    with pytest.raises(AssertionError, match="Call 1: script_spent"):
        server.check()


def test_finish_is_the_tool_if_it_is_offered(llmstub):
    llmstub.load(finish("bye"))
    chat(llmstub), chat(llmstub, tools=offering("finish"))
    assert [r.step for r in llmstub.requests] == [
        {"reply": "bye"},
        {"tool": "finish", "args": {"message": "bye"}},
    ]


def test_a_failed_expect_spends_no_step_and_shows_the_nearest_text(stub):
    server = stub(reply("a", expect={"contains": "A restart occurred"}), "reply:b")
    refused = chat(server, "Note: a restart ocurred here")
    assert (refused.status, refused.headers["x-should-retry"]) == (400, "false")
    assert (
        "wanted the text 'A restart occurred'; the nearest is" in refused.json["error"]["message"]
    )
    assert "a restart ocurred here" in server.requests[0].problems[0]["message"]
    assert chat(server, "A restart occurred").text == "a"


def test_allow_waives_a_failed_expect(llmstub):
    llmstub.load(reply("a", expect={"contains": "never"}), allow=["expect_failed"])
    assert chat(llmstub).text == "a"


def test_capture_takes_the_last_or_nth_match_and_leaves_other_text(stub):
    capture = {"last": r"id=(\S+)", "first": {"regex": r"id=(\S+)", "nth": 1}}
    server = stub(reply("${first} ${last} ${HOME}", capture=capture, headers={"x-id": "${last}"}))
    answer = chat(server, 'id=a"\\', "id=b", "id=${first}é\x01")
    assert (answer.text, answer.headers["x-id"]) == ('a"\\ ${first}é\x01 ${HOME}', "${first}??")
    assert chat(server, "nothing").status == 400
    assert codes(server.requests[1].problems) == ["capture_failed"] * 2


def test_rules_are_tried_in_order_and_run_out(llmstub):
    rules = [
        {"when": {"contains": "x"}, "times": 2, "reply": "1"},
        {"when": {"contains": "x"}, "reply": "2"},
    ]
    llmstub.load("reply:a", "reply:b", rules=rules)
    assert "".join(chat(llmstub, text).text for text in "xhxxh") == "1a12b"


def test_chance_is_seeded(llmstub):
    runs = []
    for seed in (1, 1, 2):
        llmstub.load("reply:.", rules=[{"chance": 0.3, "reply": "!"}], seed=seed)
        runs.append("".join(chat(llmstub).text for _ in range(100)))
    assert runs[0] == runs[1] != runs[2]
    assert 15 < runs[0].count("!") < 45


def test_a_swap_starts_over_unless_told_to_keep_the_position(llmstub):
    llmstub.load("reply:a", "reply:b")
    chat(llmstub)
    llmstub.load("reply:c", "reply:d", keep_position=True)
    assert chat(llmstub).text == "d"
    llmstub.load("reply:e", "reply:f")
    assert chat(llmstub).text == "e"


def test_a_call_in_flight_finishes_on_the_old_script(llmstub):
    llmstub.load(reply("old", hold="gate"))
    with begin(llmstub) as client:
        llmstub.wait_for()
        llmstub.load("reply:new")
        assert chat(llmstub).text == "new"
        llmstub.release("gate")
        assert answer_on(client).text == "old"


def test_50_interleaved_conversations_each_get_their_own_steps(llmstub):
    llmstub.load(*(f"reply:{n}" for n in range(4)), advance="turn")
    together = threading.Barrier(50)

    def converse(number):
        history = [user(f"task {number}")]
        for _ in range(4):
            together.wait()
            history += [assistant(chat(llmstub, *history).text), user("go on")]
        return "".join(message["content"] for message in history[1::2])

    with ThreadPoolExecutor(50) as pool:
        assert list(pool.map(converse, range(50))) == ["0123"] * 50


def test_100_simultaneous_calls_get_each_step_once(llmstub):
    llmstub.load(*(f"reply:{n}" for n in range(100)))
    clients = [begin(llmstub) for _ in range(100)]
    texts = []
    for client in clients:
        with client:
            texts.append(int(answer_on(client).text))
    assert sorted(texts) == list(range(100))
    llmstub.check(all_played=True)


def test_wedged_lock_cites_the_step_ids_of_this_run(llmstub):
    llmstub.load(script="wedged-lock", strict=True)
    history, issued = [user("Why is the pod crashing?")], []
    tools = offering("get_pod_logs", "describe_pod", "get_pod", "conclude")
    while calls := (message := chat(llmstub, *history, tools=tools).message).get("tool_calls"):
        called = calls[0]["function"]
        issued.append(str(uuid.uuid4()))
        history += [message, result(calls[0]["id"], f"[step {issued[-1]}] {called['name']}\n...")]
    evidence = json.loads(called["arguments"])["findings"][0]["evidence"]
    assert [item["step_id"] for item in evidence] == issued[:3]
    assert json.loads(chat(llmstub, "Plan a remedy.").text)["actions"][0]["type"] == "RestartPod"
    llmstub.check(all_played=True)


def test_all_played_names_the_first_step_never_reached(stub):
    server = stub("reply:a", tool("b"), "finish")
    chat(server)
    with pytest.raises(
        AssertionError, match="2 of the script's 3 steps were never reached, from step 2"
    ):
        server.check(all_played=True)


def test_a_kept_position_past_the_end_does_not_count_as_all_played(stub):
    server = stub()
    for _ in range(3):
        chat(server)
    server.load("reply:a", "reply:b", keep_position=True)
    with pytest.raises(AssertionError, match="never reached"):
        server.check(all_played=True)


def test_a_step_played_again_names_the_model_of_each_call(llmstub):
    llmstub.load("reply:a")
    models = ["one", "two", "one"]
    assert [chat(llmstub, model=model).json["model"] for model in models] == models


def test_a_step_played_again_has_the_choices_of_each_call(llmstub):
    llmstub.load("reply:a")
    assert [len(chat(llmstub, n=n).json["choices"]) for n in (1, 3, 2)] == [1, 3, 2]


@pytest.mark.parametrize(
    "script",
    [{"steps": [reply("a", usage="estimate")]}, {"steps": ["reply:a"], "usage": "estimate"}],
    ids=["in the step", "in the script"],
)
def test_a_step_played_again_estimates_the_usage_of_each_call(llmstub, script):
    llmstub.load(**script)
    usages = [chat(llmstub, "x" * size).json["usage"] for size in (40, 400)]
    assert [usage["prompt_tokens"] for usage in usages] == [13, 103]


def test_a_generated_id_avoids_one_that_is_earlier_in_the_history(llmstub):
    def next_id(oldest):
        llmstub.load("tool:f")
        history = ["go", calling(oldest), result(oldest), calling("newest"), result("newest")]
        return chat(llmstub, *history, tools=offering("f")).message["tool_calls"][0]["id"]

    usual = next_id("a")
    assert next_id("b") == usual
    assert next_id(usual) != usual


def test_a_kept_position_keeps_the_counts_of_rules_only_if_they_are_the_same(llmstub):
    def load(text):
        rules = [{"times": 1, "reply": text}]
        llmstub.load("reply:a", "reply:b", "reply:c", rules=rules, keep_position=True)

    load("old")
    assert [chat(llmstub).text for _ in range(2)] == ["old", "a"]
    load("old")
    assert chat(llmstub).text == "b"
    load("new")
    assert [chat(llmstub).text for _ in range(2)] == ["new", "c"]
